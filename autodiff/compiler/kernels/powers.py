"""Powers, and logarithms to other bases, through a logarithm that has extra digits.

A double is extended to a pair, of a short part whose products are exact and of the rest. That
needs no fused multiply-add. A float is simply computed as a double. A result that a double can
hold exactly, such as 10 ** 2 or log2(8), comes out exactly.
"""

from fractions import Fraction
from math import log
from typing import Any

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.steps import DOUBLE
from autodiff.compiler.kernels import elementary
from autodiff.compiler.kernels.elementary import (
    LN2,
    economised,
    fma,
    is_double,
    magic,
    polynomial,
    shortened,
    split_constant,
)

LN10 = Fraction("2.302585092994045684017991454684364207601101488628773")

Pair = tuple[Any, Any]


def _artanh_term(n: int) -> float:
    return 2 / (2 * n + 5)


def _log(x: Expression) -> Pair:
    """Of a positive, finite double. As in `logarithm`, but artanh s = artanh r + artanh u.

    r is so short that its cube is exact, and u = (s - r) / (1 - s r) is tiny.
    """
    k, f = elementary.log_parts(x)
    r, leading = shortened(f / (f + 2), 17), shortened(f, 35)
    u = (((f - (r + r)) - r * leading) - r * (f - leading)) / (fma(-r, f, f) + 2)
    z = r * r
    twice_cube = (r + r) * z
    third = twice_cube * (1 / 3)
    small = ((twice_cube - (third + third)) - third + (u + u) * u * u) * (1 / 3) + (u + u)
    small = fma(r * z * z, polynomial(z, economised(_artanh_term, 8, 0.0, 0.02944)), small)
    ln2_high, ln2_low = split_constant(LN2, 32, 2)
    total, small = k * ln2_high, fma(k, ln2_low, small)
    for term in (r + r, third):
        total, small = total + term, small + ((total - (total + term)) + term)
    high = shortened(total + small, 26)
    return high, (total - high) + small


def _exp(x: Expression, low: Expression) -> Expression:
    """exp(x + low), rounded once."""
    x, low = elementary.clamped(x, -750, 715), (abs(x) < 750).choose(low, 0)
    rounded = fma(x, 1 / log(2), magic(x))
    k, (ln2_high, ln2_low) = rounded - magic(x), split_constant(LN2, 32, 2)
    x, low = fma(k, -ln2_high, x), fma(k, -ln2_low, low)
    r = x + low
    lost, leading = (x - r) + low, 1 + r
    series = polynomial(r, economised(elementary.exp_term, 11, -0.3467, 0.3467))
    rest = fma(r * r, series, fma(lost, leading, (1 - leading) + r))
    first, second = elementary.two_factors(rounded)
    return (leading + rest) * first * second


def _pair(x: Expression | Fraction) -> Pair:
    if isinstance(x, Fraction):
        high, low = split_constant(x, 24, 2)
        return high, low
    short = shortened(x + 0, 26)  # the sum makes a NaN quiet, so that it survives the cut
    return short, x - short


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0], fma(a[0], b[1], a[1] * (b[0] + b[1]))


def _raised(size: Expression, y: Expression | Fraction) -> Expression:
    """`size ** y`, for a `size` that is not negative. It is NaN where y log(size) is."""
    if not is_double(size):
        wide = float(y) if isinstance(y, Fraction) else y.to(DOUBLE)
        return elementary.exp(elementary.logarithm(size.to(DOUBLE)) * wide).to(size.dtype)
    high, low = _log(size)
    return _exp(*_times((elementary.with_log_limits(size, high), low), _pair(y)))


def power(x: Expression, y: Expression) -> Expression:
    size, whole = abs(x), y.apply("rint").equals(y)
    # A subnormal exponent has no short part, which an infinite logarithm would need.
    result = _raised(size, (abs(y) < 1e-30).choose(y.like(1e-30).apply("copysign", y), y))
    result = (size.equals(1) & y.equals(y) | x.equals(1) | y.equals(0)).choose(1, result)
    odd = whole & (y * 0.5).apply("rint").differs(y * 0.5)
    undefined = (x < 0) & (x > -np.inf) & ~whole
    return undefined.choose(np.nan, odd.choose(result.apply("copysign", x), result))


def cbrt(x: Expression) -> Expression:
    return _raised(abs(x), Fraction(1, 3)).apply("copysign", x)


def exponential(x: Expression, log_of_base: Fraction) -> Expression:
    if not is_double(x):
        return elementary.exp(x.to(DOUBLE) * float(log_of_base)).to(x.dtype)
    return _exp(*_times(_pair(x), _pair(log_of_base)))


def logarithm(x: Expression, log_of_base: Fraction) -> Expression:
    if not is_double(x):
        return (elementary.logarithm(x.to(DOUBLE)) * float(1 / log_of_base)).to(x.dtype)
    high, low = _times(_log(x), _pair(1 / log_of_base))
    return elementary.with_log_limits(x, high + low)
