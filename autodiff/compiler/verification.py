"""Comparing a recording's first replay with the recording, so that a compiler fault costs speed.

The two differ by rounding, which an ill-conditioned function amplifies without limit. So a
difference counts only if it is also large beside what a tiny change of the inputs does.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.miss import Miss

Arrays = Sequence[np.ndarray]

_NOISE = 1024  # what rounding may be worth, in units in the last place
_MARGIN = 16  # how much larger than its response to such noise a difference may be
_TRIALS = 4
_MOST_ALONE = 8
_BLOCK = 2**14  # entries


def agrees(
    run: Callable[[Arrays], Arrays | Miss],
    inputs: Arrays,
    found: Arrays,
    expected: Arrays,
    epsilon: float,
) -> bool:
    """Whether `found`, which is `run(inputs)`, is `expected` but for rounding by `epsilon`."""
    with np.errstate(all="ignore"):
        errors = {i: _distance(*pair) for i, pair in enumerate(zip(found, expected))}
        errors = {
            i: error
            for i, error in errors.items()
            if error and error > _tolerance(expected[i], epsilon)
        }
        if not errors:
            return True
        floor = _NOISE * epsilon * max(map(_size, (*inputs, *expected)))  # after a cancellation
        errors = {i: error for i, error in errors.items() if error > floor}
        trials = _nearby_results(run, inputs, _NOISE * epsilon)
        while errors and (nearby := next(trials, None)) is not None:
            errors = {
                i: error
                for i, error in errors.items()
                if error > _MARGIN * _distance(nearby[i], found[i])
            }
    return not errors


def _tolerance(array: np.ndarray, epsilon: float) -> float:
    return epsilon**0.5 * _size(array)


def _size(array: np.ndarray) -> float:
    """The largest finite magnitude. Integers are exact, and so count as nothing."""
    if array.dtype.kind not in "fc":
        return 0.0
    sizes = (np.max(np.abs(x), initial=0, where=np.isfinite(x)) for x, _ in _blocks(array, array))
    return float(max(sizes, default=0))


def _blocks(first: np.ndarray, second: np.ndarray) -> Any:
    """Matching parts of two arrays, so that comparing them makes no large temporaries."""
    if first.size <= _BLOCK:
        return [(first, second)]
    return np.nditer([first, second], ["external_loop", "buffered"], buffersize=_BLOCK)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference. Infinite where integers differ, or only one value is finite."""
    return max(_largest_gap(*pair) for pair in _blocks(first, second))


def _largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    differs = first != second
    if not differs.any():
        return 0.0
    if first.dtype.kind not in "fc":
        return np.inf
    gaps = np.abs(first - second)
    largest = gaps.max()
    if largest < np.inf:
        return float(largest)
    # Which of inf and NaN comes out may depend on the order of a sum.
    finite = np.isfinite(first)
    if np.any(finite != np.isfinite(second)):
        return np.inf
    return float(np.max(gaps, initial=0, where=finite))


def _nearby_results(
    run: Callable[[Arrays], Arrays | Miss], inputs: Arrays, step: float
) -> Iterator[Arrays]:
    """Results for slightly changed inputs: all at once, or singly if that fails a check."""
    rng = np.random.default_rng(0)
    inexact = [i for i, array in enumerate(inputs) if array.dtype.kind in "fc"]
    for chosen in (inexact, *([i] for i in inexact[:_MOST_ALONE])):
        for _ in range(_TRIALS):
            changed = list(inputs)
            for i in chosen:
                changed[i] = array = inputs[i].copy("K")
                array += step * rng.uniform(-1, 1, array.shape) * np.where(array == 0, step, array)
            results = run(changed)
            if isinstance(results, Miss):
                break
            yield results
        else:
            if chosen is inexact:
                return
