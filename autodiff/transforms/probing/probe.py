"""Probe: further calls of a function, at and around the point of its first call."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from numbers import Number
from typing import Any

import numpy as np

from autodiff.follow import follow
from autodiff.follow.scope import release
from autodiff.tape import as_operand, concretise_unguarded, parameters
from autodiff.tape.context import context
from autodiff.tape.extend import doubt_eraser, scale_of, unrecorded
from autodiff.transforms.evaluation import Evaluation
from autodiff.transforms.probing.draws import Draws
from gradients.operation import Array
from gradients.rules.arithmetic import cast

EVICTING_STEP = 0.03
"""Far enough that a warm start iterates until its slope has converged too."""

SHORTEST_STEP, STEP_RATIO = 1e-4, 3

_nudges = count(1)  # an earlier nudge may be in the cache by now

Entry = tuple[dict[Any, Any], Any]
Offsets = list[Array]
"""How far to move each source."""


class Probe:
    """Further calls of the function that `first` recorded. `forget` drops outer tapes' doubts."""

    def __init__(self, first: Evaluation, forget: Callable[[], None], reach: float = 0.0) -> None:
        self.first, self.forget = first, forget
        # A long step goes away from zero, since it could pass it.
        self._evicting_step = -3 * reach if 3 * reach > EVICTING_STEP else EVICTING_STEP
        release(first.tape.recorder)
        self.values = arrays_of(first.output)
        self.draws = Draws(first.function, first.args, first.kwargs)
        self.noise = np.random.default_rng(0)
        # One number that is sensitive to every entry of the results, whatever its unit.
        self.weights = [self._random(x) / _size(x) for x in self.values]
        self.away = self.direction()
        # Entries that no further recording is to find, by the id of the dict and the key.
        self.hidden: dict[tuple[int, Any], Entry] = {}

    @cached_property
    def neighbours(self) -> list[Evaluation]:
        """Recordings at three growing steps, if they have no doubt and lead back to the value."""
        precision = max(np.finfo(x.dtype).eps for x in self.first.point)
        step = max(SHORTEST_STEP, np.sqrt(precision))
        runs = []
        for power in range(3):
            run = self.beside([step * STEP_RATIO**power * offset for offset in self.away])
            if run is None or run.doubts():
                return []
            runs.append(run)
        totals = [self.total(x) for x in (self.values, *(arrays_of(x.output) for x in runs))]
        here, near, _, far = np.array(totals, float)
        return runs if abs(near - here) <= abs(far - near) + 100 * precision else []

    def restore(self) -> None:
        """Call the function at the true point once more, so that what it stores is from there."""
        self.at(self.away, 0, plain=False)

    def evict(self) -> float | None:
        """Call the function some way off, which replaces a one-entry cache or a warm start."""
        far = self.at(self.away, self._evicting_step)
        return self.at(self.away, -self._evicting_step) if far is None else far

    def direction(self, scales: Sequence[Array] | None = None) -> Offsets:
        points = self.first.point
        steps = map(_inward, points, scales or map(scale_of, points))
        return [step * self._random(x, signed=False) for x, step in zip(points, steps)]

    def _random(self, like: Array, signed: bool = True) -> Array:
        parts = self.noise.uniform(0.5, 1.5, (2, *np.shape(like)))
        if signed:
            parts *= self.noise.choice([-1, 1], parts.shape)
        return parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]

    def record(self, offsets: Offsets | None = None) -> Evaluation:
        """Record another call. At the true point, its doubts replace the outer tapes' last ones."""
        self.draws.rewind()
        if offsets is None:
            self.forget()
        with without(self.hidden.values()):
            run = self.first.again(offsets)
            release(run.tape.recorder)
        return run

    def nudged(self, size: float) -> Evaluation | None:
        noise = np.random.default_rng(next(_nudges))
        return self.beside([size * noise.uniform(1, 2, x.shape) * x for x in self.away])

    def beside(self, offsets: Offsets) -> Evaluation | None:
        self.evict()
        forget = doubt_eraser()
        try:
            with np.errstate(all="ignore"):
                return self.record(offsets)
        except Exception:
            return None
        finally:
            forget()

    def at(self, direction: Offsets, step: float, plain: bool = True) -> float | None:
        """The weighted result of the plain function. None where it has none."""
        first = self.first
        function = follow(first.function) if context.recorders else first.function
        args = first.moved([step * offset for offset in direction], plain)
        self.draws.rewind()
        forget = doubt_eraser()
        try:
            with np.errstate(all="ignore"):
                output = function(*args, **first.kwargs)
                return self.total(arrays_of(output[0] if first.has_aux else output))
        except Exception:
            return None
        finally:
            forget()

    def total(self, values: list[Array]) -> float | None:
        if list(map(np.shape, values)) != list(map(np.shape, self.values)):
            return None
        total = 0.0
        for value, weight, model in zip(values, self.weights, self.values):
            total += np.sum(np.real(np.conj(weight) * value), where=np.isfinite(model))
        return float(total) if np.isfinite(total) else None

    def slope(self, run: Evaluation, direction: Offsets, gain: float = 1.0) -> float:
        """The slope of the weighted result along `direction`, as the tape of `run` gives it.

        A `gain` changes nothing but the rounding errors of the backward pass.
        """
        weights = [
            np.where(np.isfinite(x), gain * w, 0)[()] for x, w in zip(self.values, self.weights)
        ]
        with unrecorded():
            linearization = run.linearize()
            seeds = [cast(w, port.dtype) for w, port in zip(weights, linearization.targets)]
            grads = linearization.pullback(seeds)
        terms = (
            np.conj(concretise_unguarded(g)) * d for g, d in zip(grads, direction) if g is not None
        )
        return float(sum(np.sum(np.real(term)) for term in terms)) / gain


@contextmanager
def without(entries: Collection[Entry]) -> Iterator[None]:
    """A block in which these entries are missing. Their dicts are put back as they were."""
    mappings = {id(mapping): mapping for mapping, _ in entries}.values()
    saved = [(mapping, list(mapping.items())) for mapping in mappings]
    try:
        for mapping, key in entries:
            mapping.pop(key, None)
        yield
    finally:
        for mapping, items in saved:
            mapping.clear()
            for key, value in items:
                mapping[key] = value


def _inward(point: Array, scale: Array) -> Array:
    """A step toward zero, or up from zero, which leaves a function's domain least often."""
    return np.where(np.real(point) > 0, -1, 1) * scale


def arrays_of(output: Any) -> list[Array]:
    leaves = [x for x in parameters.flatten(output)[0] if isinstance(x, Number | np.ndarray)]
    arrays = (np.array(concretise_unguarded(as_operand(leaf))) for leaf in leaves)
    return [x if x.dtype.kind in "fc" else x.astype(float) for x in arrays]


def _size(value: Array) -> float:
    return float(np.max(np.abs(value), where=np.isfinite(value), initial=0)) or 1.0
