"""Searches: runs of comparisons on one line whose margins shrink geometrically, as in bisection."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from autodiff.tape.context import placing
from autodiff.tape.node import Node
from gradients.errors import Site
from gradients.operation import Array, ForwardOperation

ROUNDING = 1e-12  # the margin of an exact tie, relative to the numbers that were compared
_CLEAR = 1e4  # a margin this far above the last of its streak is no rounding error
_SAMPLES = 16  # the entries of an array in which a search is looked for
# A search: `_STREAK` margins in a row lie below `_DROP` of an earlier one, which fades by `_FADE`.
_STREAK, _DROP, _FADE = 3, 1e-2, 0.9

Ordering = tuple[Node | None, Node | None, tuple[int, ...], Any]
"""Left, right, their shape, and the gaps in a sample of the entries. A tuple is quickest."""


def searches(
    runs: dict[Site, list[Ordering]], operations: Sequence[ForwardOperation]
) -> Iterator[tuple[Any, ...]]:
    """The comparisons that end a search: the site, left, right, the entries and their margins."""
    runs = {site: list(run) for site, run in runs.items() if len(run) > _STREAK}
    _unscale([*runs.values()], operations)
    for site, run in runs.items():
        yield from _last_of_streaks(site, run)


def _unscale(runs: list[list[Ordering]], operations: Sequence[ForwardOperation]) -> None:
    """Take each test of a quotient for one of its numerator, since a search may scale its gaps.

    The sign of `f(middle) / f(low)` is one such test, and the floor of `(x - low) / width` another.
    """
    tested = {left for run in runs for left, right, *_ in run if right is None}
    makers = {op.outputs[0]: op for op in operations if op.outputs[0] in tested} if tested else {}
    for run in runs if makers and not placing else ():
        for i, (left, right, shape, gap) in enumerate(run):
            op = makers.get(left) if right is None else None  # type: ignore[arg-type]
            if op is None or op.op_name not in ("divide", "multiply"):
                continue
            top, other = op.inputs
            if op.op_name == "multiply" and 0 in op.skip_input_indices:
                top, other = other, top
            elif 0 in op.skip_input_indices:
                continue
            if top.shape != shape or top.dtype.kind != "f":
                continue
            if not op.skip_input_indices:  # by a watched divisor, only the sign is the numerator's
                if op.op_name == "multiply" or np.any(sample(op.outputs[0].value, shape) != gap):
                    continue
            with np.errstate(all="ignore"):
                factor = sample(getattr(other, "value", other), shape)
                gap = gap * factor if op.op_name == "divide" else np.divide(gap, factor)
            run[i] = top, None, shape, gap


def is_array(value: Array) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def sample(value: Array, shape: tuple[int, ...]) -> Array:
    if not is_array(value):
        return value
    entries = value if value.shape == shape else np.broadcast_to(value, shape)
    return entries.flat[:: _stride(entries.size)]


def _stride(size: int) -> int:
    return size // _SAMPLES | 1  # odd, so that it does not stay in one column


def _last_of_streaks(site: Site, run: list[Ordering]) -> Iterator[tuple[Any, ...]]:
    """The last comparison of each streak whose margins have shrunk geometrically."""
    by_shape = defaultdict(list)
    for ordering in run:
        by_shape[ordering[2]].append(ordering)
    for shape, orderings in by_shape.items():
        count = len(orderings)
        if count <= _STREAK:
            continue
        margins = np.abs([ordering[3] for ordering in orderings], dtype=float).reshape(count, -1)
        margins[~np.isfinite(margins)] = np.nan
        starts = count - _STREAK + 1
        recent = reduce(np.maximum, [margins[i : i + starts] for i in range(_STREAK)])
        if not np.count_nonzero(recent < _DROP * np.fmax.reduce(margins)):
            continue
        fading = np.arange(count)[:, None] * np.log(_FADE)
        with np.errstate(all="ignore"):
            peaks = np.exp(np.fmax.accumulate(np.log(margins) - fading) + fading)
        close = (recent > 0) & (recent < _DROP * peaks[: len(recent)])
        if not close.any():
            continue
        # The end of a streak may be all rounding errors, so it is also taken where it is clear of
        # them. A product, as in f(low) * f(middle) < 0, has a telling slope only there.
        last, rows = _ends(close), np.arange(len(close))[:, None]
        next_end = np.minimum.accumulate(np.where(last, rows, rows[-1])[::-1])[::-1]
        clear = _ends(close & (recent > _CLEAR * np.take_along_axis(recent, next_end, 0)))
        ends = last | clear
        recent = np.where(clear, recent, np.maximum(recent, ROUNDING * peaks[: len(recent)]))
        for row in np.flatnonzero(ends.any(axis=1)):
            left, right, *_ = orderings[row + _STREAK - 1]
            where, margin = np.zeros(shape, bool), np.ones(shape)
            where.flat[:: _stride(where.size)] = ends[row]
            margin.flat[:: _stride(where.size)] = recent[row]
            yield site, left, right, where, margin


def _ends(streaks: Array) -> Array:
    return streaks & ~np.vstack([streaks[1:], np.zeros_like(streaks[:1])])
