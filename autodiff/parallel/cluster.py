"""The cluster of local processes that a step starts when it is given no client."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autodiff.extras import require
from gradients.errors import refusal

_SETTINGS = {
    # Dask samples each process hundreds of times a second for its dashboard, on the workers' cores.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    # With this set, glibc hands each large temporary back to the system and faults in the next.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_PARENT_MARKS = ("DASK_PARENT", "__DASK_PARENT_PID")  # the name depends on the release


class _Environment:
    """Puts back the variables that Dask's Nanny sets in this process for a worker to inherit.

    Workers start side by side, so that waits until the last of them has started.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting = 0
        self._before: dict[str, str | None] = {}

    @contextmanager
    def restoring(self, names: Iterable[str]) -> Iterator[None]:
        with self._lock:
            self._starting += 1
            self._before = {name: os.environ.get(name) for name in names} | self._before
        try:
            yield
        finally:
            with self._lock:
                self._starting -= 1
                while self._before and not self._starting:
                    name, value = self._before.popitem()
                    if value is None:
                        os.environ.pop(name, None)
                    else:
                        os.environ[name] = value


_environment = _Environment()


def local_cluster(workers: int) -> Any:
    dask, distributed = require("dask", "parallel"), require("distributed", "parallel")

    class Nanny(distributed.Nanny):  # type: ignore[name-defined]
        async def instantiate(self) -> Any:
            """Starts a worker: at first, and again whenever one has died."""
            with _environment.restoring([*self.pre_spawn_env, *_PARENT_MARKS]):
                return await super().instantiate()

    try:
        with dask.config.set(_SETTINGS):
            return distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                worker_class=Nanny,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # near Dask's limit a worker pauses, and the step would hang
            )
    except RuntimeError as error:
        raise refusal(
            f"The worker processes did not start: {error}",
            'Each imports your script, so put its work under `if __name__ == "__main__":`.',
            also=RuntimeError,
        ) from error
