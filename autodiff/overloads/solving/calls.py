"""Solver calls: running one of SciPy's solvers, unchanged, on tracked operands and callbacks.

The tapes take its results for constants. A tracer gets one `solver_call` operation to replay.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.solving.callbacks import Effects
from autodiff.overloads.solving.runs import Native, Responder, Run, UserFunction, Uses
from autodiff.overloads.table import name_of, unsupported
from autodiff.staging.function import confirm
from autodiff.staging.program import HELD
from autodiff.tape import (
    Tensor,
    concretise,
    concretise_or_refuse,
    concretise_unguarded,
    detached,
    is_watched,
    link,
    pytrees,
    snapshot,
    walker,
)
from autodiff.tape.arguments import Holds, replace_tensors, scan
from autodiff.tape.context import note_effect, unfollowed
from autodiff.tape.extend import record, unpack
from gradients.errors import calling_frame, relay_at
from gradients.formulas import constant
from gradients.operation import Array
from gradients.origins import ENGINE
from gradients.primitive import Primitive
from gradients.regions import OPERAND, filled


class Solution(NamedTuple):
    """SciPy's result. If it is `tracked`, its numbers still lack their derivatives."""

    result: Any
    tracked: bool


@dataclass(frozen=True, eq=False)
class _SolverCall:
    """A call of a solver, with gaps for the arrays in it, which compiled code can make again."""

    solver: Callable[..., Any]
    nesting: Any
    leaves: tuple[Any, ...]

    def __call__(self, arrays: Sequence[Array], bind: Callable[[UserFunction], Any]) -> Any:
        leaves = filled(self.leaves, list(map(snapshot, arrays)))
        args, kwargs = self.nesting.unflatten(
            leaf.wrap(bind(leaf)) if isinstance(leaf, UserFunction) else leaf for leaf in leaves
        )
        return unfollowed(self.solver, *args, **kwargs)

    def functions(self) -> list[UserFunction]:
        return list(dict.fromkeys(leaf for leaf in self.leaves if isinstance(leaf, UserFunction)))


def from_callers_line(solver: Callable[..., Any]) -> Callable[..., Any]:
    """`solver`, whose warnings name the line that is calling us now, as they would without us."""
    return partial(relay_at(calling_frame(ENGINE)), solver)


def _call_again(
    *inputs: Array, call: _SolverCall, recorded: Any, pinned: bool
) -> tuple[Array, ...]:
    """Replay a solver call. Returns whether its result has the recorded form, then its numbers.

    A call that made real calls of its callbacks is `pinned`: only ever replayed on the same inputs.
    """
    numbers, form = recorded
    if pinned:
        return np.True_, *map(snapshot, numbers)
    start = count = sum(leaf is OPERAND for leaf in call.leaves)
    responders = {}
    for function in call.functions():
        end = start + len(function.callback.captures)
        responders[function], start = Responder(function, True, inputs[start:end]), end
    try:
        result = call(inputs[:count], responders.__getitem__)
        found = _taken_apart((result, [responder.last for responder in responders.values()]))
    except Exception:  # Python runs again, and finds the new path or handles the error
        found = None
    fits = found is not None and found[1] == form
    fits &= all(function.callback.effects < Effects.ACCUMULATE for function in responders)
    return np.bool_(fits), *map(snapshot, found[0] if found and fits else numbers)


_solver_call = Primitive("solver_call", _call_again, builtin=False)
constant("solver_call")
HELD.add("solver_call")


def solve(
    solver: Callable[..., Any], /, *args: Any, native: Native | None = None, **kwargs: Any
) -> Solution:
    """Call `solver`. Its arguments may hold Tensors and UserFunctions, at any depth."""
    leaves, nesting = pytrees.flatten((args, kwargs))
    leaves = [replace_tensors(leaf, lambda x: x) for leaf in leaves]
    arrays = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    gaps = tuple(OPERAND if isinstance(x, Tensor) else x for x in leaves)
    call = _SolverCall(from_callers_line(solver), nesting, gaps)
    run = Run(call.functions(), arrays)

    def inputs() -> list[Tensor]:
        return [*arrays, *[x for function in run.responders for x in function.callback.tensors()]]

    try:
        if native is not None and (found := run.natively(native)) is not None:
            return Solution(found, True)
        result = call(
            list(map(concretise_unguarded, arrays)), lambda function: partial(run.call, function)
        )
    except Exception:
        for tensor in inputs():
            concretise(tensor)  # if the caller catches this, its path depends on these numbers
        run.catch_up()
        raise
    finally:
        run.close()
    if not run.tracked:
        return Solution(result, False)

    # The arguments of a last call that has yet to be made are results too, for compiled code.
    result = result, [responder.last for responder in run.responders.values()]
    nodes, values, tapes = unpack(list(map(detached, inputs())))
    numbers, form = _taken_apart(result)
    attrs = {"call": call, "recorded": (list(map(snapshot, numbers)), form), "pinned": run.pinned}
    results = [np.True_, *map(snapshot, numbers)]
    fits, *outputs = record(_solver_call, nodes, values, results, attrs, tapes)
    confirm(fits)
    remaining = iter(outputs)
    result, lasts = walker.mapped(
        result, lambda x: next(remaining) if _is_number(x) else x, skip=()
    )
    for responder, last in zip(run.responders.values(), lasts):
        responder.last = last
    run.catch_up()
    return Solution(result, True)


def _is_number(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "iufc"
    return type(value) in (int, float, complex)


def _taken_apart(result: Any) -> tuple[list[Array], list[Any]]:
    """The numbers in a result, and all else about it in a form that can be compared."""
    parts: list[Any] = []
    walker.mapped(result, parts.append, skip=())
    form = [
        (type(x), np.shape(x)) if _is_number(x) else x.tolist() if type(x) is np.ndarray else x
        for x in parts
    ]
    return [part for part in parts if _is_number(part)], form


def _holds_watched(values: Any) -> bool:
    """Whether `values` hold a watched value, if only in SciPy's bounds, constraints or matrices."""
    objects: list[Any] = []
    return scan(values, objects) is Holds.WATCHED or any(
        _holds_watched(walker.attributes(each).values())
        for each in objects
        if type(each).__module__.startswith(("scipy.optimize._constraints", "scipy.sparse"))
    )


def call_unwatched(solver: Callable[..., Any], way_out: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a solver that has no derivative. Refused if it meets a watched value in any way."""
    note_effect(f"it calls {name_of(solver)}")

    def check() -> None:
        if uses.found or _holds_watched((args, kwargs)):
            unsupported(name_of(solver), way_out)

    def plainly(function: UserFunction, *values: Any) -> Any:
        result = function.bound(*values)
        check()
        return replace_tensors(
            result, lambda x: concretise_or_refuse(x, f"returned to {name_of(solver)}")
        )

    def prepared(name: Any, value: Any) -> Any:
        if callable(value) and name in (0, 1, "func", "fun", "f", "F", "bc"):
            return partial(plainly, UserFunction(value))
        return replace_tensors(value, concretise_unguarded)

    with Uses() as uses:
        check()
        named = {name: prepared(name, value) for name, value in kwargs.items()}
        result = unfollowed(from_callers_line(solver), *starmap(prepared, enumerate(args)), **named)
        check()
    return result


def by_product(name: str, value: Any, solution: Array) -> Any:
    """Something that a solver estimated on its way, such as a Hessian. Its gradient is refused."""
    if not is_watched(solution) or not (isinstance(value, Tensor) or _is_number(value)):
        return value
    return link(name, [solution], [value], {})[0] if np.result_type(value).kind in "fc" else value
