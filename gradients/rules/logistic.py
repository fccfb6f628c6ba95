"""tanh and the logistic function, whose values round to a limit in the tails.

A slope computed from such a value would round to 0, so there it is computed from the argument. Each
slope is a primitive, which keeps the next derivative from cancelling or underflowing in turn.
"""

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array
from gradients.primitive import primitive

_PLAIN = frozenset({np.ndarray, np.float64})
_FEW = 256  # entries, up to which the number of calls costs more than a cosh of each


@primitive("expit")
def expit(x: Array) -> Array:
    """SciPy's function, without the import."""
    return 1 / (1 + np.exp(-x))


def _tail(value: np.ndarray) -> float:
    """The slope below which subtracting `value` from 1 would leave too few digits."""
    return 1e-3 if value.itemsize >= 8 else 0.05


@primitive("tanh_slope")
def tanh_slope(x: Array, value: Array) -> Array:
    """The slope at `x`, where tanh has that `value`."""
    if np.iscomplexobj(x):  # a cosh that overflows has NaN in its reciprocal
        return np.where(np.abs(np.real(x)) > 400, 0, np.square(1 / np.cosh(x)))[()]
    if np.size(x) <= _FEW:
        return np.square(1 / np.cosh(x))
    slope = 1 - value * value
    tail = np.nonzero(slope < _tail(value))
    slope[tail] = np.square(1 / np.cosh(x[tail]))
    return slope


@primitive("expit_slope")
def expit_slope(x: Array, value: Array) -> Array:
    """The slope at `x`, where expit has that `value`."""
    if np.size(x) <= _FEW:
        return 0.5 / (1 + np.cosh(x))
    rest = 1 - value
    tail = np.nonzero(rest < _tail(value))
    rest[tail] = expit(-x[tail])
    return rest * value


# Small plain values go without the primitives, which saves half of the calls.


def _tanh_grad(g: Array, x: Array, out: Array) -> Array:
    if type(x) in _PLAIN and x.size <= _FEW and x.dtype.kind == "f":
        cosh = np.cosh(x)
        return g / cosh / cosh
    return g * tanh_slope(x, out)


def _expit_grad(g: Array, x: Array, out: Array) -> Array:
    if type(x) in _PLAIN and x.size <= _FEW:
        half = np.cosh(x) + 1.0
        return g / (half + half)
    return g * expit_slope(x, out)


elementwise("tanh", _tanh_grad, holomorphic=True)
elementwise("tanh_slope", lambda g, y, out: g * (-2 * y * out), None, holomorphic=True)
elementwise("expit", _expit_grad)
elementwise("expit_slope", lambda g, x, out: g * (-out * np.tanh(x / 2)), None)
