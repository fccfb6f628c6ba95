"""The error function, the logarithm of the gamma function and their kin, as vector arithmetic."""

from math import log, pi, sqrt

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.kernels import coefficients
from autodiff.compiler.kernels.elementary import exp, fitted, fma, is_double, logarithm, shortened

_ROOT_OF_PSI = 1.4616321449683622, 9.549995429965697e-17  # and what a double leaves out
_FAR = 8  # from here on, asymptotic series serve


def _scaled_tail(size: Expression) -> Expression:
    """erfcx of a number that is not negative. (x + 1/2) erfcx(x) is smooth in x / (x + 4)."""
    bounded = size.apply("minimum", 1e30)
    return fitted(fma(bounded / (bounded + 4), 2, -1), coefficients.ERFCX) / (size + 0.5)


def _gaussian(x: Expression, factor: float) -> Expression:
    """exp(factor * x**2) for a power of two as `factor`, with the square taken exactly."""
    size = abs(x).apply("minimum", 40 if is_double(x) else 15) + 0
    short = shortened(size, 26 if is_double(x) else 12)
    return exp(short * short * factor, (size - short) * (size + short) * factor)


def _tail(x: Expression) -> Expression:
    return _scaled_tail(abs(x)) * _gaussian(x, -1)


def erf(x: Expression) -> Expression:
    z = x * x
    return (z < 1).choose(fma(x, fitted(z, coefficients.ERF), x), 1 - _tail(x)).apply("copysign", x)


def erfc(x: Expression) -> Expression:
    return x.equals(0).choose(1, (x < 0).choose(2 - _tail(x), _tail(x)))


def erfcx(x: Expression) -> Expression:
    scaled = _scaled_tail(abs(x))
    return x.equals(0).choose(1, (x < 0).choose(2 * _gaussian(x, 1) - scaled, scaled))


def _normal_tail(x: Expression) -> tuple[Expression, Expression]:
    """ndtr(-|x|), and that over exp(-x**2 / 2)."""
    scaled = x.equals(0).choose(0.5, _scaled_tail(abs(x) * sqrt(0.5)) * 0.5)
    return scaled * _gaussian(x, -0.5), scaled


def ndtr(x: Expression) -> Expression:
    tail, _ = _normal_tail(x)
    return (x < 0).choose(tail, 1 - tail)


def log_ndtr(x: Expression) -> Expression:
    tail, scaled = _normal_tail(x)
    below, rounded = x < 0, 1 - tail
    lost = below.choose(0, ((1 - rounded) - tail) / rounded)
    result = logarithm(below.choose(scaled, rounded), lost) - below.choose(x * 0.5 * x, 0)
    return result.apply("copysign", -1)


def gammaln(x: Expression) -> Expression:
    """Below `_FAR`, the recurrence leads to 2 + t. Where x is not positive, SciPy answers."""
    t, far = x - x.apply("rint"), x >= _FAR
    t, small = (x < 1.5).choose((x < 0.5).choose(x, x - 1), t), x < 1.5
    product = small.choose((x < 0.5).choose(fma(x, x, x), x), 1)
    for k in range(2, _FAR):
        product = (t + k < x - 0.5).choose(product * (t + k), product)
    logged = logarithm(far.choose(x, product))
    near = fma(t, fitted(t, coefficients.GAMMALN), small.choose(-logged, logged))
    inverse = 1 / x
    rest = fma(inverse, fitted(inverse * inverse, coefficients.STIRLING), (log(2 * pi) - 1) / 2)
    result = far.choose(fma(x - 0.5, logged - 1, rest), near + 0)
    return result.apply("rarely scipy.special.gammaln", x <= 0, x)


def psi(x: Expression) -> Expression:
    """Below `_FAR`, the recurrence leads into [1, 2]. Where x is not positive, SciPy answers."""
    fraction, inverse = x - x.apply("floor"), 1 / x
    high, low = _ROOT_OF_PSI
    leading = float(x.dtype.type(high))
    from_root = (fraction - (leading - 1)) - (high - leading + low)
    above, below = x.like(0), x.like(1)  # the sum of 1 / (fraction + k), as one quotient
    for k in range(1, _FAR - 1):
        passed = x >= k + 1
        above = passed.choose(fma(above, fraction + k, below), above)
        below = passed.choose(below * (fraction + k), below)
    steps = (x < 1).choose(-inverse, above / below)
    near = fma(from_root, fitted(fraction - 0.5, coefficients.PSI), steps)
    series = fma(inverse, fitted(inverse * inverse, coefficients.FAR_PSI), 0.5)
    result = (x < _FAR).choose(near, fma(-inverse, series, logarithm(x)))
    return result.apply("rarely scipy.special.psi", x <= 0, x)
