"""sin(pi x) / (pi x), whose slope by the quotient rule would cancel near zero."""

from math import factorial, pi

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.special.tools import polynomial

sinc = Primitive("sinc", np.sinc)

# The slope of sin(y) / y is y times this series in y**2.
_SERIES = [(-1) ** k * 2 * k / factorial(2 * k + 1) for k in range(1, 9)]


def _slope(y: Array) -> Array:
    is_near = np.abs(y) < 0.5
    near, far = np.where(is_near, y, 0), np.where(is_near, 1, y)
    series = near * polynomial(near * near, _SERIES)
    return np.where(is_near, series, (np.cos(far) - np.sin(far) / far) / far)


elementwise("sinc", lambda g, x: g * (pi * _slope(pi * x)), holomorphic=True)
