"""Running tasks on chosen workers, any of which may die.

A task whose worker is gone moves to another. But if no worker is left at that moment, Dask holds
the task back for the one that it names, for ever. Such tasks are submitted again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.extras import require
from gradients.errors import AutodiffError, refusal

_ATTEMPTS = 3
_POLL_SECONDS = 0.5


class Batch(NamedTuple):
    futures: list[Any]
    pinned: list[Any]  # the keys of tasks that name a worker; futures would keep their results


def submit(client: Any, task: Any, *args: Any, on: str | None = None) -> Any:
    """Run `task` on the worker `on`, or on another if that one is gone."""
    where = {"workers": [on], "allow_other_workers": True} if on else {}
    return client.submit(task, *args, pure=False, **where)


def unpin(client: Any, futures: Sequence[Any]) -> None:
    """Let any worker run these tasks again, should their results be lost."""
    client.sync(client.scheduler.set_restrictions, worker={future.key: [] for future in futures})


def live_workers(client: Any, patience: float | None) -> list[str]:
    """Their addresses. While there is none it waits, for at most `patience` seconds."""
    while not (workers := client.nthreads()):
        try:
            client.wait_for_workers(1, timeout=patience)
        except TimeoutError:
            raise _deaths(f"Every worker died and none came back in {patience} s") from None
    return sorted(workers)


def completed(
    client: Any, start: Callable[[list[str]], Batch], patience: float | None
) -> list[Any]:
    """The futures of `start(workers)`, once all are done. Their results are not fetched."""
    for _ in range(_ATTEMPTS):
        workers = live_workers(client, patience)
        batch = start(workers)
        try:
            if _finish(client, batch, workers):
                return batch.futures
        except require("distributed", "parallel").KilledWorker as error:
            raise _deaths("Worker after worker died on the same task") from error
        client.cancel(batch.futures)
    raise _deaths("Worker after worker died on the same task")


def _finish(client: Any, batch: Batch, workers: Sequence[str]) -> bool:
    """Wait for the futures, and raise any error. False if they are stranded."""
    for future in batch.futures:
        while future.status != "finished":
            try:
                error = future.exception(_POLL_SECONDS)
            except TimeoutError:
                if _is_stranded(client, batch.pinned, workers):
                    return False
            else:
                if error is not None:
                    future.result()
                break
    return True


def _is_stranded(client: Any, keys: Sequence[Any], workers: Sequence[str]) -> bool:
    alive = client.nthreads()
    if alive.keys() >= set(workers):
        return False
    states = client.sync(client.scheduler.get_task_status, keys=keys)
    return not alive or "no-worker" in states.values()


def _deaths(what: str) -> AutodiffError:
    return refusal(
        f"{what}, perhaps for lack of memory.",
        "Look at the workers' logs. More shards need less memory each.",
    )
