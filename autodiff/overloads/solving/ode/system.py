"""System: an equation as the routines take it, with its method and its tolerances."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.solving.ode.newton_matrix import layout_for
from autodiff.staging.compiled import Paths
from autodiff.staging.function import Derived, Function
from autodiff.staging.program import Program
from autodiff.staging.sparsity import jacobian_pattern
from autodiff.staging.subset import Floats, Ints
from autodiff.staging.templates import Form
from autodiff.tape import concretise_unguarded, is_watched
from autodiff.tape.extend import linearize
from gradients.operation import Array
from gradients.rules.arithmetic import cast

EXPLICIT = ("RK23", "RK45", "DOP853")
SMALL = 16  # unknowns, up to which a Jacobian counts as dense
_MOST_PATHS = 8  # whose patterns are joined
_TINY = 1e-30


@dataclass(eq=False)
class System:
    """y' = function(t, y, *captured), as `solve_ivp` was asked to solve it.

    Attributes:
        state: The form of y, which is flat. A complex entry counts as two unknowns.
        time_first: The order of the function's arguments.
        column: It takes y as a matrix of one column.
        pattern: Where its Jacobian may have nonzeros, if the user said.
    """

    function: Function
    state: Form
    method: str
    rtol: Any
    atol: Any
    max_step: float = np.inf
    time_first: bool = True
    column: bool = False
    pattern: Any = None
    _patterns: dict[Program, Any] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return self.state.words

    @cached_property
    def paths(self) -> Paths:
        y = np.zeros(self.state.shape + (1,) * self.column, self.state.dtype)
        order = (0, 1) if self.time_first else (1, 0)
        return Paths(self.function, [np.float64(0), y], order, self.state)

    def arguments(self, t: Array, y: Array) -> tuple[Array, Array]:
        y = y[:, None] if self.column else y
        return (t, y) if self.time_first else (y, t)

    def rates(self, t: Array, y: Array, *captured: Array) -> list[Array]:
        """For inputs that may be Tensors."""
        (found,) = self.function.inline(*self.arguments(t, y), *captured)
        return [cast(np.broadcast_to(np.ravel(found), y.shape), y.dtype)]

    def like(self, body: Any, **changes: Any) -> "System":
        """Another equation, whose rates `body(t, y, ...)` are made from these."""
        function = Derived(self.function, body)
        return replace(self, function=function, time_first=True, column=False, **changes)

    def for_each_unknown(self, tolerance: Any) -> Floats:
        entries = np.broadcast_to(np.asarray(tolerance, float), self.state.shape)
        return np.repeat(entries, 2 if self.state.dtype.kind == "c" else 1)

    def settings(self, first_step: float = 0.0) -> Floats:
        """See `values.py`."""
        tolerances = map(self.for_each_unknown, (self.rtol, self.atol))
        return np.concatenate([(self.size, first_step, self.max_step), *tolerances])

    def trace_at(self, t: Array, y: Array, captured: Sequence[Array]) -> None:
        """Make sure that one path is known."""
        if not self.function.programs:
            t, y, *plain = map(concretise_unguarded, (t, y, *captured))
            self.function.find([*self.arguments(np.float64(t), y), *plain])

    def layout(self, t: Array, y: Array, captured: Sequence[Array]) -> Ints:
        """Of the NewtonMatrix. An entry that is missing from it only slows Newton's method."""
        if self.size <= SMALL:
            return _dense(self.size)
        pattern = self._traced_pattern(t, y, captured) if self.pattern is None else self.pattern
        if self.state.dtype.kind == "c":
            return layout_for(sparse.kron(pattern, np.ones((2, 2))))
        return layout_for(pattern)

    def _traced_pattern(self, t: Array, y: Array, captured: Sequence[Array]) -> Any:
        """That of the paths which are known. A zero in a watched matrix may not stay one."""
        t, y, *plain = map(concretise_unguarded, (t, y, *captured))
        plain = [x + _TINY * (x == 0) if is_watched(own) else x for own, x in zip(captured, plain)]

        def along(program: Program, y: Array) -> list[Array]:
            rates = program.inline([*self.arguments(t, y), *plain])[program.outputs[0]]
            return [np.broadcast_to(np.ravel(rates), y.shape)]

        for _, program in self.function.programs[:_MOST_PATHS]:
            if program not in self._patterns:
                try:
                    with np.errstate(all="ignore"):
                        linear = linearize(partial(along, program), [y], [0])
                    self._patterns[program] = jacobian_pattern(linear).matrix()
                except (ArithmeticError, LookupError, ValueError):  # not at this point
                    self._patterns[program] = sparse.eye_array(len(y), dtype=bool)
        return reduce(add, self._patterns.values())


@cache
def _dense(size: int) -> Ints:
    return layout_for(np.ones((size, size)))
