"""Our own exp, log, tanh, sin and cos, as arithmetic that vectorises.

Each reduces its argument exactly and evaluates a polynomial: a Taylor series, economised with
Chebyshev polynomials. All are within 4 ulp, and give NumPy's results at inf, NaN and subnormals.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import factorial, log, pi, sqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.steps import DOUBLE

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_LARGEST_ANGLE = 1e6  # beyond it, a multiple of pi/2 takes more than 20 bits


def _split(number: Fraction, bits: int, count: int) -> list[float]:
    """Parts that add up to `number`. All but the last are short, so their multiples are exact."""
    parts = []
    for i in range(1, count):
        parts.append(Fraction(int(number * 2 ** (bits * i)), 2 ** (bits * i)))
        number -= parts[-1]
    return [*map(float, parts), float(number)]


@cache
def _economised(term: Callable[[int], float], count: int, low: float, high: float) -> list[float]:
    """`count` coefficients that stand for the series of `term` on an interval."""
    tail = Polynomial([0.0] * count + [term(n) for n in range(count, count + 6)])
    absorbed = tail.convert(kind=Chebyshev, domain=[low, high]).truncate(count)
    return [term(n) + c for n, c in enumerate(absorbed.convert(kind=Polynomial).coef)]


def _fma(a: Expression, b: Expression | float, c: Expression | float) -> Expression:
    return a.apply("fma", b, c)


def _polynomial(x: Expression, coefficients: list[float]) -> Expression:
    """Even and odd terms apart, which halves the chain of dependent operations."""
    square = x * x
    halves = []
    for terms in (coefficients[::2], coefficients[1::2]):
        total = x.like(terms[-1])
        for coefficient in terms[-2::-1]:
            total = _fma(total, square, coefficient)
        halves.append(total)
    return _fma(halves[1], x, halves[0])


def _is_double(x: Expression) -> bool:
    return x.dtype == DOUBLE


def _bits(x: Expression) -> Expression:
    return x.apply("bits", dtype=np.dtype(f"i{x.dtype.itemsize}"))


def _magic(x: Expression) -> float:
    """Adding this rounds to an integer, and leaves that integer in the lowest bits."""
    return float(1.5 * 2.0 ** np.finfo(x.dtype).nmant)


def _power_of_two(rounded: Expression) -> Expression:
    """2**k, from k plus the magic number."""
    info = np.finfo(rounded.dtype)
    exponent = (_bits(rounded) + (info.maxexp - 1)).apply("shift_left", info.nmant)
    return exponent.apply("bits", dtype=rounded.dtype)


def _exp_term(n: int) -> float:
    return 1 / factorial(n + 2)


def _exp_parts(x: Expression) -> tuple[Expression, Expression]:
    """k plus the magic number, and q, such that exp(x) = 2**k * (1 + q)."""
    rounded = _fma(x, 1 / log(2), _magic(x))
    k, r = rounded - _magic(x), x
    for part in _split(_LN2, 32 if _is_double(x) else 12, 2):
        r = _fma(k, -part, r)
    series = _economised(_exp_term, 10 if _is_double(x) else 5, -0.3466, 0.3466)
    return rounded, _fma(r * r, _polynomial(r, series), r)


def _clamped(x: Expression, low: float, high: float) -> Expression:
    x = (x < low).choose(low, x)  # NaN passes
    return (x > high).choose(high, x)


def exp(x: Expression) -> Expression:
    rounded, q = _exp_parts(_clamped(x, *((-746, 710) if _is_double(x) else (-105, 89))))
    # 2**k in two factors, since it may be too large or too small by itself.
    info = np.finfo(x.dtype)
    both = _bits(rounded) + 2 * (info.maxexp - 1)
    half = both.apply("shift_right", 1)
    first, second = (
        exponent.apply("shift_left", info.nmant).apply("bits", dtype=x.dtype)
        for exponent in (half, both - half)
    )
    return _fma(q, first, first) * second


def _small_expm1(x: Expression) -> Expression:
    rounded, q = _exp_parts(x)
    scale = _power_of_two(rounded)
    return _fma(q, scale, scale - 1)


def expm1(x: Expression) -> Expression:
    small = x.equals(0).choose(x, _small_expm1(_clamped(x, -40, 40)))
    return (x > 40).choose(exp(x), small)


def tanh(x: Expression) -> Expression:
    size = abs(x)
    grown = _small_expm1((size > 20).choose(40, size + size))
    return (grown / (grown + 2)).apply("copysign", x)


def _log_term(n: int) -> float:
    return 2 / (2 * n + 3)


def logarithm(x: Expression, correction: Expression | float = 0.0) -> Expression:
    """With x = 2**k * m and m near 1, log(m) = 2 artanh(s), where s = (m - 1) / (m + 1)."""
    info = np.finfo(x.dtype)
    subnormal = x < info.smallest_normal
    bits = _bits(subnormal.choose(x * 2.0**info.nmant, x))
    one, low = (int(np.array(v, x.dtype).view(bits.dtype)) for v in (1, sqrt(0.5)))
    bits = bits + (one - low)
    f = ((bits & (2**info.nmant - 1)) + low).apply("bits", dtype=x.dtype) - 1
    magic = int(np.array(_magic(x), x.dtype).view(bits.dtype))
    biased = (bits.apply("shift_right", info.nmant) | magic).apply("bits", dtype=x.dtype)
    bias = _magic(x) + info.maxexp - 1
    k = biased - subnormal.choose(x.like(bias + info.nmant), bias)
    s = f / (f + 2)
    z = s * s
    rest = z * _polynomial(z, _economised(_log_term, 7 if _is_double(x) else 3, 0.0, 0.02944))
    high, small = _split(_LN2, 32 if _is_double(x) else 12, 2)
    result = _fma(k, high, f - _fma(s, f - rest, -_fma(k, small, correction)))
    special = x.equals(0).choose(x.like(-np.inf), (x < 0).choose(np.nan, x))
    return ((x > 0) & (x < np.inf)).choose(result, special)


def log1p(x: Expression) -> Expression:
    rounded = x + 1
    return x.equals(0).choose(x, logarithm(rounded, (x - (rounded - 1)) / rounded))


def _sin_term(n: int) -> float:
    return (-1) ** (n + 1) / factorial(2 * n + 3)


def _cos_term(n: int) -> float:
    return (-1) ** (n + 1) / factorial(2 * n + 2)


def _circular(x: Expression, name: str) -> Expression:
    wide = x.to(DOUBLE)
    rounded = _fma(wide, 2 / pi, _magic(wide))
    k, r = rounded - _magic(wide), wide
    for part in _split(_HALF_PI, 32, 4 if _is_double(x) else 2):
        r = _fma(k, -part, r)
    r = r.to(x.dtype)
    z, count = r * r, 6 if _is_double(x) else 3
    sine = _fma(r * z, _polynomial(z, _economised(_sin_term, count, 0.0, 0.617)), r)
    cosine = _fma(z, _polynomial(z, _economised(_cos_term, count + 1, 0.0, 0.617)), 1)
    quarter = _bits(rounded).to(_bits(x).dtype) + int(name == "cos")
    result = (quarter & 1).equals(0).choose(sine, cosine)
    flip = (quarter & 2).apply("shift_left", 8 * x.dtype.itemsize - 2)
    result = _bits(result).apply("xor", flip).apply("bits", dtype=x.dtype)
    if name == "sin":
        result = x.equals(0).choose(x, result)
    return result.apply(f"rarely {name}", abs(x) > _LARGEST_ANGLE, x)


OUR_OWN: dict[str, Callable[[Expression], Expression]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": logarithm,
    "log1p": log1p,
    "sin": lambda x: _circular(x, "sin"),
    "cos": lambda x: _circular(x, "cos"),
}

FROM_LIBM = {
    name: name.replace("arc", "a")
    for name in """tan sinh cosh arcsin arccos arctan arctan2 arcsinh arccosh arctanh log2 log10
    exp2 cbrt erf erfc""".split()  # noqa: SIM905
}
"""NumPy's name, and the C library's. These are called for one entry at a time."""
