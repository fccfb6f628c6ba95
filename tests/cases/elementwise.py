"""Ufuncs, and the other functions that work entry by entry."""

import math

import numpy as np

from tests.cases import Case, positive, real, unit

FAULTS = np.array([0, np.nan, np.inf, -np.inf], np.float32)


def each(names, *inputs, **options):
    return [Case(f"np.{name}", getattr(np, name), *inputs, **options) for name in names.split()]


def flat_part(name, *args):
    """A function without a slope, as a factor of one that has."""
    return Case(f"np.{name}", lambda x: x * getattr(np, name)(x, *args), real(3))


def ramp(x, slope, *, shift):
    return (slope * math.sin(x) if x > 0 else 0.0), x + shift


def mended_in_place(x):
    y = x + FAULTS
    np.nan_to_num(y[:3], copy=False, posinf=2)
    return y[:3]


CASES = [
    *each("add subtract multiply", real(2, 3), real(3), complex=True),
    *each("divide power float_power", positive(2, 1), positive(3), complex=True),
    *each("maximum minimum hypot arctan2 logaddexp logaddexp2 copysign", real(2, 1), real(3)),
    *each("remainder fmod divmod", real(4, low=-5, high=5), positive()),
    *each("positive negative square conjugate absolute real imag", real(3), complex=True),
    *each("exp exp2 expm1 sin cos sinh cosh tanh arctan arcsinh sinc", real(3), complex=True),
    *each("reciprocal sqrt log log2 log10 log1p", positive(3), complex=True),
    *each("tan arcsin arccos arctanh", unit(3), complex=True),
    *each("arccosh", real(3, low=1.2, high=3), complex=True),
    *each("fabs cbrt deg2rad radians rad2deg degrees modf frexp i0", real(4)),
    *map(flat_part, ("floor", "ceil", "trunc", "rint", "fix", "round", "spacing")),
    *map(flat_part, ("isfinite", "isinf", "isnan", "signbit", "logical_not")),
    *(flat_part(name, 0.1) for name in ("less", "less_equal", "greater", "greater_equal")),
    *(flat_part(name, 0.1) for name in ("equal", "not_equal")),
    *(
        flat_part(name, [True, False, True])
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    flat_part("around", 1),
    flat_part("floor_divide", 0.7),
    flat_part("nextafter", np.inf),
    flat_part("ldexp", [-1, 0, 3]),
    Case("ndarray.round", lambda x: x * x.round(1), real(3)),
    Case("ndarray.conj", lambda x: x.conj(), real(3), complex=True),
    Case("ndarray.conjugate", lambda x: x.conjugate(), real(), complex=True),
    Case("np.sign", lambda x: x * np.sign(x), real(4), complex=True),
    Case("np.power number", lambda x: x**2 + x**-1.5 + x**0 + 2**x, positive(3), complex=True),
    Case("np.fmax", lambda x, y: np.fmax(x + FAULTS[[0, 1, 0]], y), real(3), real(3)),
    Case("np.fmin", lambda x, y: np.fmin(x, y + FAULTS[[0, 1, 0]]), real(3), real(3)),
    Case("np.heaviside", lambda y: np.heaviside([-1.0, 0.0, 1.0], y), real()),
    Case("np.sinc near zero", np.sinc, real(3, low=-0.1, high=0.1), complex=True),
    Case("np.kaiser", lambda beta: np.kaiser(4, beta), positive(), float32=False),
    Case("np.where", lambda x, y: np.where(x > 0, x, y), real(4), real(2, 1)),
    Case("np.clip", lambda x, bound: np.clip(x, -bound, bound), real(6), unit()),
    Case("ndarray.clip", lambda x: x.clip(max=0.3), real(4)),
    Case("np.angle", lambda x: np.angle(x + 1j * x**2, deg=True), positive(3), complex=True),
    Case("np.nan_to_num", lambda x, y: np.nan_to_num(x + FAULTS, True, y, 2, -y), real(4), real()),
    Case("np.nan_to_num in place", mended_in_place, real(4), complex=True),
    Case("np.select", lambda x, y: np.select([x < -1, x < 1], [x * x, y], -x), real(5), real()),
    Case(
        "np.piecewise",
        lambda x, y: np.piecewise(x, [x < -1, x > 1], [np.sin, y, lambda t: t * y]),
        real(4),
        real(),
    ),
    Case("np.vectorize", lambda x, y: np.vectorize(ramp)(x, y, shift=y), real(2), real(2, 1)),
    Case(
        "np.vectorize signature",
        lambda x, y: np.vectorize(lambda row: row * row[0] * y, signature="(n)->(n)")(x),
        real(2, 2),
        real(),
    ),
    Case("np.frompyfunc", lambda x: np.frompyfunc(math.sin, 1, 1)(x).astype(float), real(3)),
    Case("np.real_if_close", lambda x: np.real_if_close(x * x + 0j), real(3)),
    Case("np.unwrap", lambda x, period: np.unwrap(x, period=period), real(4), positive()),
    *(
        Case(f"np.emath.{name}", getattr(np.emath, name), real(4))
        for name in ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh")
    ),
    Case("np.emath.logn", np.emath.logn, real(low=2, high=3), real(4)),
    Case("np.emath.power", np.emath.power, real(4), real()),
]
