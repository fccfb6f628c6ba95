"""System: an equation as the routines take it, with its method and its tolerances."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.solving.ode.crossings import USUAL, Surfaces
from autodiff.overloads.solving.ode.newton_matrix import layout_for
from autodiff.overloads.solving.switches import show_switches, with_every_kink
from autodiff.staging.compiled import Paths
from autodiff.staging.function import Derived, Function
from autodiff.staging.program import Program
from autodiff.staging.sparsity import jacobian_pattern
from autodiff.staging.subset import Floats, Ints
from autodiff.staging.templates import Form, packed, unpacked
from autodiff.tape import concretise_unguarded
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
        surfaces: The switches at which a derivative stops.
        open_end: A switch at the very end does not count: the solve is meant to stop before it.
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
    surfaces: Surfaces = USUAL
    open_end: bool = False
    _patterns: dict[Program, Any] = field(default_factory=dict, init=False)

    @cached_property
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

    def show_kinks(self, t: Array, y: Array, *captured: Array) -> None:
        """To the Program of a derivative, which jumps there although its rules hold the sides."""
        program, inputs = self.trace_at(t, y, captured), [*self.arguments(t, y), *captured]
        show_switches(program, with_every_kink(program, [0, 1], poles=False), inputs)

    def margin(self, path: int, index: int) -> Callable[..., list[Array]]:
        """That of one switch, as a function of the time, the state and the captured values."""
        instance = self.paths.instances[path]
        template = instance.template

        def margin(t: Array, y: Array, *inputs: Array) -> list[Array]:
            words = np.concatenate([packed(inputs)[instance.words], instance.constants])
            given = y.reshape(template.arguments[1].shape), *unpacked(words, template.pieces)
            return self.surfaces.margin_of(template, index, t, *given)

        return margin

    def like(self, body: Any, **changes: Any) -> "System":
        """Another equation, whose rates `body(t, y, ...)` are made from these."""
        function = Derived(self.function, body)
        return replace(self, function=function, time_first=True, column=False, **changes)

    def settings(self, rtol: Any, atol: Any, first_step: float = 0.0) -> Floats:
        """See `values.py`."""
        settings = np.empty(3 + 2 * self.size)
        settings[:3] = self.size, first_step, self.max_step
        for_rtol, for_atol = settings[3:].reshape(2, *self.state.shape, -1)
        for_rtol.T[...], for_atol.T[...] = rtol, atol  # a complex entry takes two places
        return settings

    def trace_at(self, t: Array, y: Array, captured: Sequence[Array]) -> Program:
        """The path that the function takes there."""
        t, y, *plain = map(concretise_unguarded, (t, y, *captured))
        return self.function.find([*self.arguments(np.float64(t), y), *plain])[0]

    def layout(
        self, t: Array, y: Array, captured: Sequence[Array], watched: Collection[int]
    ) -> Ints:
        """Of the NewtonMatrix. An entry that is missing from it only slows Newton's method."""
        if self.size <= SMALL:
            return _dense(self.size)
        if (pattern := self.pattern) is None:  # a zero in a watched matrix may not stay one
            captured = [x + _TINY * (x == 0) if i in watched else x for i, x in enumerate(captured)]
            pattern = self._traced_pattern(
                concretise_unguarded(t), concretise_unguarded(y), captured
            )
        if self.state.dtype.kind == "c":
            return layout_for(sparse.kron(pattern, np.ones((2, 2))))
        return layout_for(pattern)

    def _traced_pattern(self, t: Array, y: Array, captured: Sequence[Array]) -> Any:
        """The sparsity pattern of the Jacobian, over the paths that are known."""

        def along(program: Program, y: Array) -> list[Array]:
            rates = program.inline([*self.arguments(t, y), *captured])[program.outputs[0]]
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
