"""`value_and_grad`, and the Step that it gives."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import Any, Self

from autodiff.extras import require
from autodiff.parallel import worker
from autodiff.parallel.cluster import local_cluster
from autodiff.parallel.shards import Data, place, plain_leaves
from autodiff.parallel.shipping import Shipment, pack, users_rules
from autodiff.parallel.tasks import Batch, completed, live_workers, submit, unpin
from gradients.errors import refusal

_PATIENCE = 30  # seconds for a worker to come back after all have died


def value_and_grad(
    loss: Callable[[Any, Any], Any],
    data: Any,
    client: Any = None,
    *,
    shards: int | None = None,
    workers: int | None = None,
) -> "Step":
    """Gives `step(params) -> (value, gradient)`, summed over shards of `loss(params, shard)`.

    `loss` and `data` are sent once, as they are on entry. Each worker compiles the gradient.

    Args:
        data: An array, a Dask array, or a pytree of them, to be split along the first axis.
        client: A `dask.distributed.Client`. Without one, a cluster of processes runs on the
            loopback address until the block ends; a script then needs a `__main__` guard.
        shards: How many shards. By default one for each worker, or for each chunk of a Dask array.
        workers: How many processes to start without a client. By default one for each core.

    Examples:
        >>> def loss(mean, shard):
        ...     return np.sum((shard - mean) ** 2)
        >>> with ad.parallel.value_and_grad(loss, np.arange(4.0), workers=1, shards=2) as step:
        ...     step(1.0)
        (np.float64(6.0), np.float64(-4.0))
    """
    require("distributed", "parallel")
    _check_arguments(loss, client, shards, workers)
    return Step(loss, Data(data), client, shards, workers)


class Step:
    """What `ad.parallel.value_and_grad` gives: open it in a `with` block, then call `step(params)`.

    It returns `(value, gradient)`, so it fits `scipy.optimize`'s `fun` with `jac=True`.

    Attributes:
        shard_sizes (tuple[int, ...]): The rows in each shard, once the `with` block has begun.
    """

    def __init__(
        self, loss: Any, data: Data, client: Any, shards: int | None, workers: int | None
    ) -> None:
        self._arguments = loss, data, client, shards, workers
        # The user may add workers to a cluster at any time, but not to one of ours.
        self._patience = _PATIENCE if client is None else None
        self._shards: list[Any] = []
        self._warned: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        loss, data, client, shards, workers = self._arguments
        program = pack((loss, data.nesting, users_rules()), "The loss")
        with ExitStack() as stack:
            if client is None:
                cores = require("dask.system", "parallel").CPU_COUNT
                count = workers or min(cores, len(data.sizes(shards, cores)))
                cluster = stack.enter_context(local_cluster(count))
                connect = require("distributed", "parallel").Client
                client = stack.enter_context(connect(cluster, set_as_default=False))
            self._client, self._token = client, uuid.uuid4().hex
            stack.callback(self._leave_workers)
            self._send(program, data, shards)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def __call__(self, params: Any) -> tuple[Any, Any]:
        """The summed value, and its gradient nested like `params`."""
        if not self._shards:
            raise refusal(
                "The step was called outside its `with` block, so the workers have no data.",
                "Write `with ad.parallel.value_and_grad(loss, data) as step:`, and call it there.",
                also=RuntimeError,
            )
        leaves, nesting = plain_leaves(params)
        given = worker.Params(leaves, pack(nesting, "The parameters"))
        total = completed(self._client, partial(self._submit, given), self._patience)[0].result()
        for message, category, filename, line in dict.fromkeys(total.warned):
            warnings.warn_explicit(message, category, filename, line, registry=self._warned)
        value, *gradient = total.terms
        return value, nesting.unflatten(gradient)

    def _send(self, program: Shipment, data: Data, shards: int | None) -> None:
        client = self._client
        self.shard_sizes = tuple(data.sizes(shards, len(live_workers(client, self._patience))))
        with _large_tasks():
            self._program = submit(client, worker.hold, program)
            self._shards = completed(
                client, partial(data.send, client, self.shard_sizes), _PATIENCE
            )
        unpin(client, self._shards)
        self._workers: list[str] = []
        self._homes: list[str] = []

    def _submit(self, params: worker.Params, workers: list[str]) -> Batch:
        client, homes = self._client, self._placed(workers)
        with _large_tasks():
            inputs = submit(client, worker.hold, params)
        sums = [
            submit(client, worker.evaluate, self._token, self._program, inputs, shard, n, on=home)
            for n, (shard, home) in enumerate(zip(self._shards, homes))
        ]
        pinned = [part.key for part in sums]
        # Neighbours are added level by level, so the order depends only on the number of shards.
        while len(sums) > 1:
            pairs = [submit(client, worker.add, *pair) for pair in zip(sums[::2], sums[1::2])]
            sums = pairs + sums[2 * len(pairs) :]
        return Batch(sums, pinned)

    def _placed(self, workers: list[str]) -> list[str]:
        """The worker for each shard, which changes only when workers come or go."""
        if workers != self._workers:
            holders = self._client.who_has(self._shards)
            self._homes = place([holders.get(shard.key, ()) for shard in self._shards], workers)
            self._workers = workers
        return self._homes

    def _leave_workers(self) -> None:
        self._shards, self._program = [], None  # Dask frees a value with its last future
        if self._client.status == "running":
            self._client.run(worker.forget, self._token, on_error="ignore")


@contextmanager
def _large_tasks() -> Iterator[None]:
    """Data goes through the scheduler on purpose: that is the copy that outlives a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _check_arguments(loss: Any, client: Any, shards: Any, workers: Any) -> None:
    if not callable(loss):
        raise refusal(
            f"Expected a function, not {type(loss).__name__}.",
            "Write ad.parallel.value_and_grad(loss, data).",
            also=TypeError,
        )
    if client is not None and not isinstance(client, require("distributed", "parallel").Client):
        raise refusal(
            f"client must be a dask.distributed.Client, not {type(client).__name__}.",
            "Pass Client(address) or Client(cluster). For local processes, pass workers=count.",
            also=TypeError,
        )
    for name, count in (("shards", shards), ("workers", workers)):
        if count is not None and not (isinstance(count, Integral) and int(count) > 0):
            raise refusal(
                f"{name} must be a positive integer, not {count!r}.",
                "Pass a count, or leave it out.",
                also=ValueError,
            )
    if client is not None and workers is not None:
        raise refusal(
            "workers= starts local processes, but the client has a cluster of its own.",
            "Pass one of the two.",
            also=ValueError,
        )
