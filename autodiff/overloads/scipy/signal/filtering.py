"""Recursive filters. `filtfilt`, `decimate` and the designs are followed down to these."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, inexact
from autodiff.tape import read
from gradients.operation import Array
from gradients.rules import filters
from gradients.rules.arithmetic import cast


def _fitted(x: Array, length: int, at_end: bool = True) -> Array:
    """`x` with that length along its last axis: cut, or filled with zeros, at one end."""
    missing = length - x.shape[-1]
    if missing <= 0:
        return x[..., :length] if at_end else x[..., -missing:]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing) if at_end else (missing, 0)])


def _from_state(b: Array, a: Array, x: Array, state: Array) -> tuple[Array, Array]:
    """The result and the final state of a filter along the last axis, in transposed form II."""
    count, order = x.shape[-1], max(b.size, a.size) - 1
    if state.shape[-1] != order:
        raise ValueError(f"Unexpected shape for zi: expected {order} delays, found {state.shape}.")
    state = np.broadcast_to(state, (*x.shape[:-1], order))
    y = filters.lfilter(b, a, x) + filters.lfilter(a[:1], a, _fitted(state, count))

    def carried(taps: Array, past: Array) -> Array:
        """What the last samples have yet to add to the results that would follow."""
        recent = _fitted(_fitted(past, order, at_end=False), 2 * order)
        return filters.lfilter(taps, a[:1], recent)[..., order:]

    return y, carried(b, x) - carried(a, y) + _fitted(state[..., count:], order)


@overload("scipy.signal.lfilter", reason="compiled")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    given = [as_array(value) for value in (b, a, x, *([] if zi is None else [zi]))]
    dtype = np.result_type(*[value.dtype for value in given])
    b, a, x, *state = (inexact(cast(value, dtype)) for value in given)
    if b.ndim > 1 or a.ndim > 1:
        raise ValueError("The coefficients of a filter must be one-dimensional.")
    b, a, x = np.ravel(b), np.ravel(a), np.moveaxis(x, axis, -1)
    if not state:
        return np.moveaxis(filters.lfilter(b, a, x), -1, axis)
    if state[0].ndim != x.ndim:
        raise ValueError("Dimensions of parameters x and zi must match.")
    results = _from_state(b, a, x, np.moveaxis(state[0], axis, -1))
    return tuple(np.moveaxis(result, -1, axis) for result in results)


@overload("scipy.signal.sosfilt", reason="compiled")
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections = np.atleast_2d(as_array(sos))
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    if np.any(sections[:, 3] != 1):
        raise ValueError("sos[:, 3] should be all ones")
    if zi is not None and len(zi) != len(sections):
        raise ValueError("Invalid zi shape: it needs one state for each section.")
    states = []
    for i, section in enumerate(sections):
        a = np.concatenate([np.ones(1, section.dtype), section[4:]])  # SciPy never reads a[0]
        x = lfilter(section[:3], a, x, axis, None if zi is None else zi[i])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@overload("scipy.signal.upfirdn", reason="compiled")
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Array:
    taps, x = inexact(h), np.moveaxis(inexact(x), axis, -1)
    up, down = int(up), int(down)
    if taps.ndim != 1 or not taps.size or min(up, down) < 1:
        raise ValueError("h must be 1-D with non-zero length, and both up and down must be >= 1")
    count = ((x.shape[-1] - 1) * up + taps.size - 1) // down + 1
    reach = -(-taps.size // up)
    phases = np.reshape(_fitted(taps, reach * up), (reach, up))
    wide = _beyond(x, reach, mode, cval)
    # Each result meets one phase of the taps, so no product with an inserted zero is formed.
    newest, phase = np.divmod(np.arange(count) * down, up)
    windows = read(wide, (..., reach + newest - np.arange(reach)[:, None]))
    return np.moveaxis(np.sum(windows * phases[:, phase], axis=-2), -1, axis)


def _beyond(x: Array, reach: int, mode: str, cval: Array) -> Array:
    widths = [(0, 0)] * (x.ndim - 1) + [(reach, reach)]
    if mode == "constant":
        return np.pad(x, widths, constant_values=cval)
    if mode in ("symmetric", "reflect", "edge", "wrap"):
        return np.pad(x, widths, mode)
    if mode == "antireflect":
        return np.pad(x, widths, "reflect", reflect_type="odd")
    if mode not in ("line", "smooth"):
        unsupported(f"scipy.signal.upfirdn with mode={mode!r}", "Extend the signal with np.pad.")
    first, last, steps = x[..., :1], x[..., -1:], np.arange(1, reach + 1, dtype=np.float32)
    slopes = [(last - first) / (x.shape[-1] - 1)] * 2
    if mode == "smooth":
        slopes = [x[..., 1:2] - first, last - x[..., -2:-1]]
    return np.concatenate([first - slopes[0] * steps[::-1], x, last + slopes[1] * steps], axis=-1)
