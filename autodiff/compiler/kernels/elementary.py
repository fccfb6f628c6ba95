"""Exponentials, logarithms, circular and hyperbolic functions, as arithmetic that vectorises.

Each reduces its argument exactly and evaluates a polynomial: a Taylor series that is economised
with Chebyshev polynomials, or one from `coefficients`. `functions` lists their errors.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import factorial, log, pi, sqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.steps import DOUBLE
from autodiff.compiler.kernels.coefficients import ARCTAN

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_LARGEST_ANGLE = 1e6  # beyond it, a multiple of pi/2 takes more than 20 bits


def split_constant(number: Fraction, bits: int, count: int) -> list[float]:
    """Parts that add up to `number`. All but the last are short, so their multiples are exact."""
    parts = []
    for i in range(1, count):
        parts.append(Fraction(int(number * 2 ** (bits * i)), 2 ** (bits * i)))
        number -= parts[-1]
    return [*map(float, parts), float(number)]


@cache
def economised(term: Callable[[int], float], count: int, low: float, high: float) -> list[float]:
    """`count` coefficients that stand for the series of `term` on an interval."""
    tail = Polynomial([0.0] * count + [term(n) for n in range(count, count + 6)])
    absorbed = tail.convert(kind=Chebyshev, domain=[low, high]).truncate(count)
    return [term(n) + c for n, c in enumerate(absorbed.convert(kind=Polynomial).coef)]


def fma(a: Expression, b: Expression | float, c: Expression | float) -> Expression:
    return a.apply("fma", b, c)


def polynomial(x: Expression, coefficients: list[float]) -> Expression:
    """Even and odd terms apart, which halves the chain of dependent operations."""
    square = x * x
    halves = []
    for terms in (coefficients[::2], coefficients[1::2]):
        total = x.like(terms[-1])
        for coefficient in terms[-2::-1]:
            total = fma(total, square, coefficient)
        halves.append(total)
    return fma(halves[1], x, halves[0])


def fitted(x: Expression, table: tuple[list[float], list[float]]) -> Expression:
    """One of the polynomials in `coefficients`, for the precision of `x`."""
    return polynomial(x, table[not is_double(x)])


def shortened(x: Expression, bits: int) -> Expression:
    """`x` cut off after so many significant bits, so that products of such parts are exact."""
    mask = -(1 << (np.finfo(x.dtype).nmant + 1 - bits))
    return (bits_of(x) & mask).apply("bits", dtype=x.dtype)


def is_double(x: Expression) -> bool:
    return x.dtype == DOUBLE


def bits_of(x: Expression) -> Expression:
    return x.apply("bits", dtype=np.dtype(f"i{x.dtype.itemsize}"))


def magic(x: Expression) -> float:
    """Adding this rounds to an integer, and leaves that integer in the lowest bits."""
    return float(1.5 * 2.0 ** np.finfo(x.dtype).nmant)


def _power_of_two(rounded: Expression) -> Expression:
    """2**k, from k plus the magic number."""
    info = np.finfo(rounded.dtype)
    exponent = (bits_of(rounded) + (info.maxexp - 1)).apply("shift_left", info.nmant)
    return exponent.apply("bits", dtype=rounded.dtype)


def exp_term(n: int) -> float:
    return 1 / factorial(n + 2)


def _exp_parts(x: Expression, low: Expression | None = None) -> tuple[Expression, Expression]:
    """k plus the magic number, and q, such that exp(x + low) = 2**k * (1 + q)."""
    rounded = fma(x if low is None else x + low, 1 / log(2), magic(x))
    k, r = rounded - magic(x), x
    for part in split_constant(LN2, 32 if is_double(x) else 12, 2):
        r = fma(k, -part, r)
    r = r if low is None else r + low
    series = economised(exp_term, 10 if is_double(x) else 5, -0.3466, 0.3466)
    return rounded, fma(r * r, polynomial(r, series), r)


def clamped(x: Expression, low: float, high: float) -> Expression:
    x = (x < low).choose(low, x)  # NaN passes
    return (x > high).choose(high, x)


def exp(x: Expression, low: Expression | None = None) -> Expression:
    """`low` is a small addition to `x`, which would be lost in their sum."""
    rounded, q = _exp_parts(clamped(x, *((-746, 710) if is_double(x) else (-105, 89))), low)
    first, second = two_factors(rounded)
    return fma(q, first, first) * second


def two_factors(rounded: Expression) -> tuple[Expression, Expression]:
    """Those of 2**k, which may be too large or too small itself, from k plus the magic number."""
    info = np.finfo(rounded.dtype)
    both = bits_of(rounded) + 2 * (info.maxexp - 1)
    half = both.apply("shift_right", 1)
    first, second = (
        exponent.apply("shift_left", info.nmant).apply("bits", dtype=rounded.dtype)
        for exponent in (half, both - half)
    )
    return first, second


def _small_expm1(x: Expression) -> Expression:
    rounded, q = _exp_parts(x)
    scale = _power_of_two(rounded)
    return fma(q, scale, scale - 1)


def expm1(x: Expression) -> Expression:
    small = x.equals(0).choose(x, _small_expm1(clamped(x, -40, 40)))
    return (x > 40).choose(exp(x), small)


def tanh(x: Expression) -> Expression:
    size = abs(x)
    grown = _small_expm1((size > 20).choose(40, size + size))
    return (grown / (grown + 2)).apply("copysign", x)


def _sinh_term(n: int) -> float:
    return 1 / factorial(2 * n + 3)


def _hyperbolic(x: Expression, sign: int) -> Expression:
    """(exp |x| + sign * exp -|x|) / 2. In two factors, it overflows no sooner than it has to."""
    size = abs(x)
    large = size > 80
    grown = exp(large.choose(size * 0.5, size))
    return large.choose(grown * 0.5 * grown, fma(grown, 0.5, 0.5 * sign / grown))


def cosh(x: Expression) -> Expression:
    return _hyperbolic(x, 1)


def sinh(x: Expression) -> Expression:
    z = x * x
    series = economised(_sinh_term, 7 if is_double(x) else 4, 0.0, 1.0)
    small = fma(x * z, polynomial(z, series), x)
    return (z < 1).choose(small, _hyperbolic(x, -1)).apply("copysign", x)


def _log_term(n: int) -> float:
    return 2 / (2 * n + 3)


def log_parts(x: Expression) -> tuple[Expression, Expression]:
    """k and f, such that x = 2**k * (1 + f) and 1 + f lies between sqrt(1/2) and sqrt(2)."""
    info = np.finfo(x.dtype)
    subnormal = x < info.smallest_normal
    bits = bits_of(subnormal.choose(x * 2.0**info.nmant, x))
    one, low = (int(np.array(v, x.dtype).view(bits.dtype)) for v in (1, sqrt(0.5)))
    bits = bits + (one - low)
    f = ((bits & (2**info.nmant - 1)) + low).apply("bits", dtype=x.dtype) - 1
    offset = int(np.array(magic(x), x.dtype).view(bits.dtype))
    biased = (bits.apply("shift_right", info.nmant) | offset).apply("bits", dtype=x.dtype)
    bias = magic(x) + info.maxexp - 1
    return biased - subnormal.choose(x.like(bias + info.nmant), bias), f


def logarithm(x: Expression, correction: Expression | float = 0.0) -> Expression:
    """log(1 + f) is 2 artanh(s), where s = f / (f + 2)."""
    k, f = log_parts(x)
    s = f / (f + 2)
    z = s * s
    rest = z * polynomial(z, economised(_log_term, 7 if is_double(x) else 3, 0.0, 0.02944))
    high, small = split_constant(LN2, 32 if is_double(x) else 12, 2)
    return with_log_limits(x, fma(k, high, f - fma(s, f - rest, -fma(k, small, correction))))


def with_log_limits(x: Expression, result: Expression) -> Expression:
    """`result` where `x` is positive and finite, and otherwise the logarithm of `x`."""
    special = x.equals(0).choose(x.like(-np.inf), (x < 0).choose(np.nan, x))
    return ((x > 0) & (x < np.inf)).choose(result, special)


def log1p(x: Expression) -> Expression:
    rounded = x + 1
    return x.equals(0).choose(x, logarithm(rounded, (x - (rounded - 1)) / rounded))


def arcsinh(x: Expression) -> Expression:
    size, square = abs(x), x * x
    return _log1p_or_doubled(size, size + square / (1 + (1 + square).apply("sqrt"))).apply(
        "copysign", x
    )


def arccosh(x: Expression) -> Expression:
    t = x - 1
    return (x < 1).choose(np.nan, _log1p_or_doubled(x, t + (t * (t + 2)).apply("sqrt")))


def _log1p_or_doubled(x: Expression, excess: Expression) -> Expression:
    """log(1 + excess); but log(2 x) for a large `x`, where they agree and `excess` may overflow."""
    large = x > 1e9
    return log1p(large.choose(x - 1, excess)) + large.choose(x.like(log(2)), 0)


def arctanh(x: Expression) -> Expression:
    size = abs(x)
    return (log1p((size + size) / (1 - size)) * 0.5).apply("copysign", x)


def _sin_term(n: int) -> float:
    return (-1) ** (n + 1) / factorial(2 * n + 3)


def _cos_term(n: int) -> float:
    return (-1) ** (n + 1) / factorial(2 * n + 2)


def circular(x: Expression, name: str) -> Expression:
    wide = x.to(DOUBLE)
    rounded = fma(wide, 2 / pi, magic(wide))
    k, r = rounded - magic(wide), wide
    for part in split_constant(_HALF_PI, 32, 4 if is_double(x) else 2):
        r = fma(k, -part, r)
    r = r.to(x.dtype)
    z, count = r * r, 6 if is_double(x) else 3
    sine = fma(r * z, polynomial(z, economised(_sin_term, count, 0.0, 0.617)), r)
    cosine = fma(z, polynomial(z, economised(_cos_term, count + 1, 0.0, 0.617)), 1)
    quarter = bits_of(rounded).to(bits_of(x).dtype) + int(name == "cos")
    result = (quarter & 1).equals(0).choose(sine, cosine)
    flip = (quarter & 2).apply("shift_left", 8 * x.dtype.itemsize - 2)
    result = bits_of(result).apply("xor", flip).apply("bits", dtype=x.dtype)
    if name == "sin":
        result = x.equals(0).choose(x, result)
    return result.apply(f"rarely {name}", abs(x) > _LARGEST_ANGLE, x)


def arctan2(y: Expression, x: Expression) -> Expression:
    """The angle within one octant, measured from its nearer edge, and then mirrored."""
    steep = abs(y) > abs(x)
    small, large = steep.choose(abs(x), abs(y)), steep.choose(abs(y), abs(x))
    diagonal = small > large * (sqrt(2) - 1)
    scale = (large > 1).choose(x.like(0.5), 1)  # so that their sum is finite
    above, below = small * scale, large * scale
    t = diagonal.choose(above - below, small) / diagonal.choose(above + below, large)
    z = t * t
    angle = fma(t * z, fitted(z, ARCTAN), t) + diagonal.choose(x.like(pi / 4), 0)
    angle = small.equals(large).choose(small.equals(0).choose(small, pi / 4), angle)
    angle = steep.choose(pi / 2 - angle, angle)
    return (bits_of(x) < 0).choose(pi - angle, angle).apply("copysign", y)


def other_leg(x: Expression) -> Expression:
    """sqrt(1 - x**2), without cancellation."""
    return ((1 - x) * (1 + x)).apply("sqrt")
