"""Splitting data along its first axis, and choosing a worker for each piece."""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from autodiff.extras import require
from autodiff.parallel import worker
from autodiff.parallel.tasks import Batch, submit
from autodiff.tape import Tensor, concretise_or_refuse, parameters
from gradients.errors import refusal


class Data:
    """A pytree of arrays that have the same number of rows."""

    def __init__(self, pytree: Any) -> None:
        self.leaves, self.nesting = plain_leaves(pytree)
        shapes: list[Any] = [getattr(leaf, "shape", ()) for leaf in self.leaves]
        if not shapes or not all(shapes):
            raise refusal(
                "The data must be arrays with a first axis to split along.",
                "Convert lists with np.array, and let the loss close over single values.",
                also=TypeError,
            )
        lengths = [shape[0] for shape in shapes]
        if any(length != length for length in lengths):
            raise refusal(
                "A Dask array in the data has an unknown number of rows.",
                "Call its compute_chunk_sizes() first.",
                also=ValueError,
            )
        if len(set(lengths)) > 1 or not lengths[0]:
            raise refusal(
                f"The data's arrays must have the same number of rows, at least one: {lengths}.",
                "Let the loss close over arrays that are not to be split.",
                also=ValueError,
            )
        self.rows: int = lengths[0]
        self._lazy = [leaf for leaf in self.leaves if _is_dask_array(leaf)]

    def sizes(self, shards: int | None, workers: int) -> list[int]:
        """The rows in each shard. No shard is empty."""
        if shards is None and self._lazy:
            return [size for size in self._lazy[0].chunks[0] if size]
        count = min(shards or workers, self.rows)
        size, longer = divmod(self.rows, count)
        return [size + (number < longer) for number in range(count)]

    def send(self, client: Any, sizes: Sequence[int], workers: Sequence[str]) -> Batch:
        """A future for each shard. The scheduler keeps what it takes to make one again."""
        bounds = pairwise(accumulate(sizes, initial=0))
        pieces = [[leaf[start:stop] for leaf in self.leaves] for start, stop in bounds]
        if self._lazy:
            join = require("dask", "parallel").delayed(worker.join, pure=False)
            return Batch(client.compute([join(*piece) for piece in pieces]), [])
        homes = place([()] * len(pieces), workers)
        shards = [
            submit(client, worker.hold, worker.Leaves(piece), on=home)
            for piece, home in zip(pieces, homes)
        ]
        return Batch(shards, [shard.key for shard in shards])


def place(holders: Sequence[Sequence[str]], workers: Sequence[str]) -> list[str]:
    """A worker for each shard: one of its `holders`, as far as an even load allows."""
    share, extra = divmod(len(holders), len(workers))
    load = Counter(dict.fromkeys(workers, 0))
    homes: dict[int, str] = {}
    for limit, most in ((share, len(holders)), (share + 1, extra)):
        for number, held_by in enumerate(holders):
            free = [name for name in held_by if name in load and load[name] < limit]
            if free and most and number not in homes:
                homes[number] = free[0]
                load[free[0]] += 1
                most -= 1
    for number in range(len(holders)):
        if number not in homes:
            homes[number] = min(workers, key=load.__getitem__)
            load[homes[number]] += 1
    return [homes[number] for number in range(len(holders))]


def plain_leaves(pytree: Any) -> tuple[list[Any], Any]:
    leaves, nesting = parameters.flatten(pytree)
    return [
        concretise_or_refuse(x, "sent to workers") if isinstance(x, Tensor) else x for x in leaves
    ], nesting


def _is_dask_array(leaf: Any) -> bool:
    arrays = sys.modules.get("dask.array")
    return arrays is not None and isinstance(leaf, arrays.Array)
