"""Tightening the solvers that a function calls, to tell their errors from those of a gradient."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from autodiff.tape.context import Monitor
from gradients.errors import Line, calling_site

_TIGHT = 1e-12
_KEYWORDS = ("rtol", "atol", "btol", "xtol", "ftol", "gtol", "tol", "f_tol", "epsabs", "epsrel")
# The tolerances of those solvers whose signatures do not show them.
_HIDDEN: dict[str, dict[str, Any]] = {
    "solve_ivp": {"rtol": _TIGHT, "atol": _TIGHT},
    "curve_fit": {"xtol": _TIGHT, "ftol": _TIGHT},
}
_BUDGETS = {"mxstep": 100_000, "limit": 1000}  # a tighter solve takes more steps


class Tightening(Monitor):
    """Gives each solver that followed code calls tight tolerances.

    Attributes:
        solvers: For each call that was tightened, its name, its line, and the keywords it got.
    """

    def __init__(self) -> None:
        self.solvers: dict[str, None] = {}

    def solver_arguments(
        self, solver: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        signature = inspect.signature(solver)
        tight = _HIDDEN.get(solver.__name__) or {
            name: _TIGHT for name in signature.parameters if name in _KEYWORDS
        }
        given = dict(zip(signature.parameters, args), **kwargs)
        changed = {name: x for name, x in tight.items() if not _is_below(given.get(name), x)}
        if isinstance(options := given.get("options"), Mapping):  # these come before `tol`
            if loose := [name for name in options if name.endswith("tol")]:
                changed["options"] = {**options, **dict.fromkeys(loose, _TIGHT)}
        if solver.__name__ == "nquad":  # which `dblquad` and `tplquad` call
            if isinstance(options := given.get("opts") or {}, Mapping):
                changed["opts"] = {**options, "epsabs": _TIGHT, "epsrel": _TIGHT}
        if not changed:
            return args, kwargs
        listed = ", ".join(f"{name}={value!r}" for name, value in changed.items())
        self.solvers[f"{solver.__name__}({listed})\n  {Line.at(calling_site())}"] = None
        budgets = {name: x for name, x in _BUDGETS.items() if name in signature.parameters}
        return (), budgets | given | changed


def _is_below(tolerance: Any, limit: float) -> bool:
    return isinstance(tolerance, float) and tolerance <= limit
