"""Finding the paths that the examples of a batch take, while that is cheaper than a loop."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.tape import concretise_unguarded
from autodiff.tape.context import context, is_tracing, mark_iteration, unfollowed
from autodiff.transforms.vmap.paths import Path, merged, taken
from autodiff.transforms.vmap.purity import MustLoop
from gradients.operation import Array
from gradients.rules.shapes import concatenate

Part = tuple[np.ndarray, list[Array]]
"""Some rows of the batch, and the outputs for those."""

FEWEST_TRACED = 2  # examples for each path under `jit`, which would record each turn of a loop
_FEW_PATHS, _FREE_PATHS, _MOST_PATHS = 16, 64, 256
_RARE = 3  # examples, whose path suggests that the next batch will have another
_LIVE_ENTRIES = 2**22  # in one part of the batch. Compiled code fuses, and gets four times as many.


def run_paths(
    record: Callable[[int], Path], batch: Sequence[Array], fewest: int, is_choosy: bool
) -> tuple[list[Path], list[Array]]:
    """The paths of all examples, and their outputs. `record` gives the path of one row.

    One that `is_choosy` has a staged loop to fall back on, and takes only a few, steady paths.
    """
    size = len(batch[0])
    if not is_tracing():
        paths, parts = _explore(record, batch, fewest, is_choosy)
        rows, results = _joined(parts)
    else:  # the paths are found on plain numbers, and then run in view of the tracer
        numbers = list(map(concretise_unguarded, batch))
        paths, parts = _explore(record, numbers, FEWEST_TRACED, is_choosy)
        if is_choosy and _may_change(parts):
            raise MustLoop
        rows, results = _run(merged(paths), batch, np.arange(size))
    if len(rows) < size:
        raise MustLoop
    if np.any(np.diff(rows) < 0):
        results = [taken(x, np.argsort(rows)) for x in results]
    return paths, results


def _explore(
    record: Callable[[int], Path], batch: Sequence[Array], fewest: int, is_choosy: bool
) -> tuple[list[Path], list[Part]]:
    """Record and run paths until each example has one, or too few examples share them."""
    paths: list[Path] = []
    size, is_traced, parts = len(batch[0]), is_tracing(), []
    waiting = np.arange(size)
    while waiting.size:
        if len(paths) >= _FREE_PATHS:  # judge by the examples that these paths have served
            is_hopeless = len(paths) * max(fewest, size / _MOST_PATHS) > size - waiting.size
        else:
            is_hopeless = not is_traced and len(paths) * fewest > size
        if is_hopeless or (is_choosy and len(paths) >= _FEW_PATHS):
            raise MustLoop
        paths.append(path := record(int(waiting[0])))
        if is_traced and path.is_unconditional:
            break
        rows, results = _run(path.plain() if is_traced else path, batch, waiting)
        if not len(rows) or rows[0] != waiting[0]:
            raise MustLoop  # it was rounded differently in the batch
        parts.append((rows, results))
        waiting = np.delete(waiting, np.searchsorted(waiting, rows))
    return paths, parts


def _may_change(parts: list[Part]) -> bool:
    """Whether a batch has brought a new path before, and this one has a rare one."""
    loops = context.tracer and context.tracer.loops
    return bool(loops and loops.has_missed) and any(len(rows) <= _RARE for rows, _ in parts)


def _run(path: Path, batch: Sequence[Array], rows: np.ndarray) -> Part:
    """`path.run` on these rows, as many at a time as memory allows."""
    batch = batch if len(rows) == len(batch[0]) else [taken(x, rows) for x in batch]
    budget = _LIVE_ENTRIES * (4 if is_tracing() else 1)
    width, parts = max(1, budget // (path.peak() or 1)), []
    for start in range(0, len(rows), width):
        passed, results = unfollowed(path.run, [x[start : start + width] for x in batch])
        parts.append((rows[start + passed], results))
        if width < len(rows):
            mark_iteration()
    return _joined(parts)


def _joined(parts: list[Part]) -> Part:
    parts = [part for part in parts if len(part[0])] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    rows, results = zip(*parts)
    return np.concatenate(rows), [concatenate(*each, axis=0) for each in zip(*results)]
