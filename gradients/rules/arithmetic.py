"""Arithmetic, selection and the parts of a complex number."""

import numpy as np

from gradients.formulas import constant, elementwise, unchanged
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register

elementwise("add", unchanged, unchanged, finite=True)
elementwise("subtract", unchanged, lambda g: -g, finite=True)
elementwise("positive", unchanged, finite=True)
elementwise("negative", lambda g: -g, finite=True)
elementwise("multiply", lambda g, y: g * y, lambda g, x: g * x, holomorphic=True)
# Not -g * x / y**2: the square overflows long before the gradient does.
elementwise("divide", lambda g, y: g / y, lambda g, y, out: -(g / y) * out, holomorphic=True)
elementwise("reciprocal", lambda g, out: -g * out * out, holomorphic=True)
elementwise("square", lambda g, x: g * (2 * x), holomorphic=True)
elementwise("sqrt", lambda g, out: g / (2 * out), holomorphic=True)
elementwise("cbrt", lambda g, out: g / (3 * out * out))
constant("floor", "ceil", "trunc", "rint", "around", "floor_divide", "stop_gradient")


def _power_by_base(g: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):
        if y == 0:
            return np.zeros_like(g)
        power = x if y == 2 else np.power(x, y - 1)
        return g * y * power if g.dtype.char in "dD" else g * (y * power)  # or g * y may overflow
    y = cast(y, g.dtype)
    # x**0 is flat at 0 too, where the formula would give 0 * inf.
    return g * y * np.power(x, np.where((y == 0) & (x == 0), 1, y - 1))


def _power_by_exponent(g: Array, x: Array, out: Array) -> Array:
    return g * out * np.log(cast(np.where(x == 0, 1, x), g.dtype))


elementwise("power", _power_by_base, _power_by_exponent, holomorphic=True)
elementwise(
    "float_power",
    lambda g, x, y: _power_by_base(g, cast(x, g.dtype), y),
    _power_by_exponent,
    holomorphic=True,
)


_ZERO = np.float64(0)


def only(chosen: Array, g: Array) -> Array:
    """`np.where(chosen, g, 0)`, whose branches are slow on a large and irregular plain mask."""
    if type(chosen) is np.bool and type(g) is np.float64:
        return g if chosen else _ZERO
    if type(g) is type(chosen) is np.ndarray and chosen.dtype == bool and chosen.size > 1000:
        if g.dtype.char in "fd":
            return (g.view(f"i{g.itemsize}") * chosen).view(g.dtype)
    return np.where(chosen, g, 0)


def _share(g: Array, wins: Array, ties: Array) -> Array:
    if ties is np.False_ or (type(ties) is np.ndarray and not np.count_nonzero(ties)):
        return only(wins, g)
    return np.where(wins, g, np.where(ties, 0.5 * g, 0))


elementwise(
    "maximum",
    lambda g, x, y: _share(g, x > y, x == y),
    lambda g, x, y: _share(g, y > x, x == y),
    finite=True,
)
elementwise(
    "minimum",
    lambda g, x, y: _share(g, x < y, x == y),
    lambda g, x, y: _share(g, y < x, x == y),
    finite=True,
)
elementwise(
    "fmax",
    lambda g, x, y: _share(g, (x > y) | (np.isnan(y) & (x == x)), x == y),
    lambda g, x, y: _share(g, (y > x) | (np.isnan(x) & (y == y)), x == y),
    finite=True,
)
elementwise(
    "fmin",
    lambda g, x, y: _share(g, (x < y) | (np.isnan(y) & (x == x)), x == y),
    lambda g, x, y: _share(g, (y < x) | (np.isnan(x) & (y == y)), x == y),
    finite=True,
)

round_to = Primitive("around", np.round)
where = Primitive("where", np.where)
elementwise("where", None, lambda g, x: only(x, g), lambda g, x: np.where(x, 0, g), finite=True)


def silence(product: Array, grad: Array) -> Array:
    """`product`, which is `grad` times a slope, with 0 where `grad` is 0 and it is NaN.

    For rules that add such terms up, where the engine cannot reach them. Use it only if a slope
    is infinite just where the value is, so that a zero cotangent there means an unused result.
    """
    return np.where(np.isnan(product) & (grad == 0), 0, product)[()]


cone_root = Primitive("cone_root", np.sqrt)
"""The root of a sum of squares, with the subgradient 0 at the tip."""


def _cone_slope(g: Array, out: Array) -> Array:
    tip = out == 0
    if type(tip) in (np.ndarray, np.bool) and not tip.any():
        return g / (2 * out)
    return np.where(tip, 0, g / np.where(tip, 1, 2 * out))[()]


elementwise("cone_root", _cone_slope, finite=True)

elementwise("conjugate", lambda g: np.conjugate(g), finite=True)


@primitive("stop_gradient")
def stop_gradient(x: Array) -> Array:
    return x.copy("K") if type(x) is np.ndarray else x


def _slope_of_absolute(g: Array, x: Array) -> Array:
    # To an outer tape the real slope is a constant. The engine sees to its jump at 0.
    is_tracked_real = hasattr(type(x), "__apply_primitive__") and x.dtype.kind == "f"
    return g * np.sign(stop_gradient(x) if is_tracked_real else x)


for _name in ("absolute", "fabs"):
    elementwise(_name, _slope_of_absolute)


@register("sign", unused_outputs=(0,), elementwise=True)
def sign_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """Flat for real numbers. The complex x / |x| turns with x."""
    (x,) = op.inputs
    if grad.dtype.kind != "c":
        return (None,)
    unit = np.sign(x)
    return (np.where(x == 0, 0, 1j * unit * np.imag(np.conjugate(unit) * grad) / np.abs(x)),)


real = Primitive("real", np.real, aliases=True)
imag = Primitive("imag", np.imag, aliases=True)
elementwise("real", unchanged, finite=True)


@primitive("complex")
def make_complex(real: Array, imag: Array) -> Array:
    """real + 1j * imag, without the NaN that 1j * inf would put in the real part."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, 1j))
    result.real, result.imag = real, imag
    return result[()]


elementwise("imag", lambda g: make_complex(0.0, g), finite=True)
elementwise("complex", lambda g: np.real(g), lambda g: np.imag(g), finite=True)


@primitive("astype")
def astype(x: Array, *, dtype: np.dtype) -> Array:
    """A new array or NumPy scalar of that dtype."""
    return x.astype(dtype) if hasattr(x, "astype") else dtype.type(x)


@primitive("item")
def item(x: Array) -> Array:
    """The Python number of a scalar, which yields to an array's dtype in arithmetic."""
    return np.asarray(x).item()


elementwise("astype", unchanged, finite=True)
elementwise("item", unchanged, finite=True)


def cast(x: Array, dtype: np.dtype) -> Array:
    """`x` in that dtype, dropping an imaginary part if it is real. No copy if it fits already."""
    if getattr(x, "dtype", None) is dtype:
        return x
    if np.iscomplexobj(x) and dtype.kind not in "cb":
        x = real(x)
    return x if hasattr(x, "dtype") and x.dtype == dtype else astype(x, dtype=dtype)
