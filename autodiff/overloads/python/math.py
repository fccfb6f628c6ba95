"""The `math` module: NumPy's functions on Python floats, with Python's exceptions."""

import cmath
import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.overloads.python.functional import steppable
from autodiff.overloads.python.numbers import DOUBLES, plainly, to_float
from autodiff.overloads.python.replacements import replacement
from autodiff.overloads.table import overload
from autodiff.overloads.tools import concretise_tree, operand
from autodiff.tape import Tensor, apply, concretise, concretise_unguarded, lift, stacked
from autodiff.tape.context import context, is_tracing
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.arithmetic import item
from gradients.rules.exact import exact_sum

_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
NUMPY_NAMES = {f"a{name}": f"arc{name}" for name in _INVERSES} | {
    name: name for name in ("exp", "log10", "sqrt", *_INVERSES)
}
"""For the functions that `math` and `cmath` share."""
_RENAMED = {"fabs": "absolute", "pow": "float_power", "atan2": "arctan2"}
_SAME = ("cbrt", "copysign", "degrees", "exp2", "expm1", "fmod", "log1p", "log2", "radians")
_HOT = ("cos", "exp", "log", "sin", "sqrt", "tanh")
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def like_python(
    original: Callable[..., Any], convert: Callable[[Any], Array], function: Callable[..., Array]
) -> Callable[..., Array]:
    """`function` in the manner of `original`, which raises where NumPy gives inf or NaN."""

    def call(*args: Any) -> Array:
        value = plainly(original, *args)
        numbers = [x if type(concretise_unguarded(x)) is np.float64 else convert(x) for x in args]
        if not any(isinstance(x, Tensor) for x in numbers):
            return value
        if cmath.isfinite(value):
            result = function(*numbers)
        else:
            concretise_tree(numbers)  # at other points without a finite result, Python may raise
            with np.errstate(all="ignore"):
                result = function(*numbers)
        if is_tracing():
            concretise(np.isfinite(result))  # so that compiled code leaves the raising to Python
        return item(result)

    return call


def _define(name: str, function: Callable[..., Array]) -> None:
    original = getattr(math, name, None)  # some are newer than Python 3.11
    if original is not None:
        general = like_python(original, to_float, function)
        overload(original)(_in_one_step(original, general) if name in _HOT else general)


def _in_one_step(original: Any, general: Callable[..., Array]) -> Callable[..., Array]:
    """The tape records Python's own function under NumPy's name, as one operation."""
    primitive = Primitive(original.__name__, original)

    def call(*args: Any) -> Array:
        if len(args) == 1 and type(concretise_unguarded(args[0])) in DOUBLES and not is_tracing():
            return apply(primitive, args)
        return general(*args)

    return call


def _special(name: str, x: Array) -> Array:
    return getattr(scipy.special, name)(x)


def logarithm(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _norm(*coordinates: Array) -> Array:
    return reduce(np.hypot, coordinates) if len(coordinates) > 1 else np.absolute(*coordinates)


def _remainder(x: Array, y: Array) -> Array:
    if np.isinf(y):
        return np.positive(x)
    x = np.fmod(x, 2 * y)  # exact, and keeps the parity that decides a tie
    return x - np.rint(x / y) * y


for _name, _numpy_name in (NUMPY_NAMES | _RENAMED | dict(zip(_SAME, _SAME))).items():
    _define(_name, getattr(np, _numpy_name))
for _name, _scipy_name in _SPECIAL.items():
    _define(_name, partial(_special, _scipy_name))
_define("log", logarithm)
_define("hypot", _norm)
_define("remainder", _remainder)
_define("fma", lambda x, y, z: x * y + z)
_define("fmax", np.fmax)
_define("fmin", np.fmin)


def _is_normal(x: Array) -> Array:
    return np.isfinite(x) & (np.absolute(x) >= sys.float_info.min)


def _is_subnormal(x: Array) -> Array:
    return np.not_equal(x, 0) & (np.absolute(x) < sys.float_info.min)


def holds(predicate: Callable[[Array], Array], convert: Any, x: Any, /) -> bool:
    return bool(predicate(convert(x)))


for _name, _predicate in {
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "signbit")},
    "isnormal": _is_normal,
    "issubnormal": _is_subnormal,
}.items():
    overload(getattr(math, _name, None))(partial(holds, _predicate, to_float))


def is_close(
    original: Any, convert: Any, /, a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0
) -> bool:
    plainly(original, a, b, rel_tol=rel_tol, abs_tol=abs_tol)
    a, b = convert(a), convert(b)
    with np.errstate(all="ignore"):
        gap = np.absolute(np.subtract(a, b))
        allowed = np.maximum(rel_tol * np.maximum(np.absolute(a), np.absolute(b)), abs_tol)
        return bool(np.equal(a, b) | (np.isfinite(gap) & (gap <= allowed)))


overload(math.isclose)(partial(is_close, math.isclose, to_float))


@overload(math.ulp)
def ulp(x: Any, /) -> float:
    return math.ulp(concretise(x))


@overload(math.nextafter)
def nextafter(x: Any, y: Any, /, **steps: Any) -> Array:
    return to_float(x) + (
        math.nextafter(concretise(x), concretise(y), **steps) - float(concretise(x))
    )


@overload(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Array:
    exponent = max(-4000, min(operator.index(i), 4000))  # NumPy takes a C int
    return like_python(partial(_ldexp, concretise(i)), to_float, lambda x: np.ldexp(x, exponent))(x)


def _ldexp(exponent: int, x: float) -> float:
    return math.ldexp(x, exponent)


@overload(math.frexp)
def frexp(x: Any, /) -> tuple[Array, int]:
    math.frexp(concretise_unguarded(x))
    mantissa, exponent = np.frexp(to_float(x))
    return item(mantissa), int(exponent)


@overload(math.modf)
def modf(x: Any, /) -> tuple[Array, Array]:
    math.modf(concretise_unguarded(x))
    fraction, whole = np.modf(to_float(x))
    return item(fraction), item(whole)


@replacement(math.fsum)
def fsum(seq: Any, /) -> Array:
    seq = lift(seq) if (whole := stacked(seq, operand)) is None else whole
    if not (isinstance(seq, Tensor) and seq.ndim == 1 and seq.dtype.kind == "f"):
        seq = list(map(lift, steppable(seq)))
        if not any(isinstance(x, Tensor) for x in seq):
            return math.fsum(seq)
        plainly(math.fsum, seq)
        seq = operand(list(map(to_float, seq)))
    return exact_sum(seq)


@replacement(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    multiply = context.follower.resolve(operator.mul) if context.follower else operator.mul
    return reduce(multiply, steppable(iterable), start)


def _pairs(original: Callable[..., Any], p: Any, q: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """The plain result, which Python has checked, and the pairs if any of them holds a Tensor."""
    p, q = list(map(lift, steppable(p))), list(map(lift, steppable(q)))
    value = original(list(map(concretise_unguarded, p)), list(map(concretise_unguarded, q)))
    return value, list(zip(p, q)) if any(isinstance(x, Tensor) for x in p + q) else []


@replacement(math.dist)
def dist(p: Any, q: Any, /) -> Array:
    value, pairs = _pairs(math.dist, p, q)
    return item(_norm(*[to_float(a) - to_float(b) for a, b in pairs])) if pairs else value


@replacement(getattr(math, "sumprod", None))
def sumprod(p: Any, q: Any, /) -> Array:
    value, pairs = _pairs(math.sumprod, p, q)  # type: ignore[attr-defined]
    return sum(a * b for a, b in pairs) if pairs else value
