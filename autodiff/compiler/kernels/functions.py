"""The table of functions that kernels compute themselves, in the place of the C library's.

All give NumPy's and SciPy's results at infinities, NaN and zeros, and take subnormal numbers.
"""

from collections.abc import Callable
from functools import partial

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.kernels import elementary, powers, special
from autodiff.compiler.kernels.elementary import LN2, arctan2, circular, other_leg
from autodiff.compiler.kernels.powers import LN10

_TABLE: dict[str, tuple[Callable[..., Expression], int]] = {
    "exp": (elementary.exp, 2),
    "expm1": (elementary.expm1, 3),
    "log": (elementary.logarithm, 2),
    "log1p": (elementary.log1p, 2),
    "sin": (partial(circular, name="sin"), 3),
    "cos": (partial(circular, name="cos"), 3),
    "tan": (lambda x: circular(x, "sin") / circular(x, "cos"), 5),
    "arcsin": (lambda x: arctan2(x, other_leg(x)), 5),
    "arccos": (lambda x: arctan2(other_leg(x), x), 5),
    "arctan": (lambda x: arctan2(x, x.like(1)), 3),
    "arctan2": (arctan2, 3),
    "sinh": (elementary.sinh, 4),
    "cosh": (elementary.cosh, 4),
    "tanh": (elementary.tanh, 4),
    "arcsinh": (elementary.arcsinh, 3),
    "arccosh": (elementary.arccosh, 3),
    "arctanh": (elementary.arctanh, 3),
    "power": (powers.power, 1),
    "cbrt": (powers.cbrt, 1),
    "exp2": (partial(powers.exponential, log_of_base=LN2), 1),
    "exp10": (partial(powers.exponential, log_of_base=LN10), 1),
    "log2": (partial(powers.logarithm, log_of_base=LN2), 1),
    "log10": (partial(powers.logarithm, log_of_base=LN10), 1),
    "erf": (special.erf, 3),
    "erfc": (special.erfc, 6),
    "erfcx": (special.erfcx, 6),
    "ndtr": (special.ndtr, 8),
    "log_ndtr": (special.log_ndtr, 8),
    "gammaln": (special.gammaln, 8),
    "psi": (special.psi, 8),
}

OUR_OWN = {name: function for name, (function, _) in _TABLE.items()}
"""By the name of NumPy's or SciPy's ufunc."""

ERRORS = {name: ulps for name, (_, ulps) in _TABLE.items()}
"""Bounds on the error in ulp, in both precisions, which the tests hold against mpmath."""
