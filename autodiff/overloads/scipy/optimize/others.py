"""Searches that have no derivative here.

Followed, they would seem to work: a search that only compares values has a gradient of zero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from scipy import optimize
from scipy.optimize import elementwise

from autodiff.overloads.private import private
from autodiff.overloads.solving.calls import call_unwatched
from autodiff.overloads.table import overload

_MINIMISERS = (
    "basinhopping brute differential_evolution direct dual_annealing shgo "
    "fmin_cobyla fmin_ncg fmin_slsqp fmin_tnc"
)
_ROOT_FINDERS = "diagbroyden excitingmixing linearmixing"


def _refuse(module: Any, names: str, instead: Callable[..., Any]) -> None:
    way_out = (
        "Run it on values held by ad.stop_gradient, and start "
        f"scipy.optimize.{instead.__name__} from its result."
    )
    for name in names.split():
        solver = private(f"{module.__name__}.{name}")
        overload(solver, reason="refusal", always=True)(partial(call_unwatched, solver, way_out))


_refuse(optimize, _MINIMISERS, optimize.minimize)
_refuse(optimize, _ROOT_FINDERS, optimize.root)
_refuse(elementwise, "find_root", optimize.newton)
_refuse(elementwise, "find_minimum", optimize.minimize)
