"""Running one of SciPy's solvers, as it is, on tracked operands and callbacks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.arguments import Holds, replace_tensors, scan
from autodiff.overloads.solving.callbacks import Callback, NewPath, confirm
from autodiff.overloads.solving.transcriber import snapshot
from autodiff.overloads.table import name_of, unsupported
from autodiff.overloads.tools import operand
from autodiff.tape import nests, walker
from autodiff.tape.context import context, unfollowed
from autodiff.tape.forward import record, unpack
from autodiff.tape.linking import detached, link
from autodiff.tape.tensor import Tensor, escape, is_watched, numbers_of
from gradients.formulas import constant
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import OPERAND, filled


class _Tracked(Exception):
    """A callback turned out to depend on something that is being recorded."""


@contextmanager
def _noticing_use() -> Iterator[list[str]]:
    """Note each use of a watched value, even a comparison, which leaves no mark on its result."""
    uses: list[str] = []

    def noted(name: str, method: Callable[..., Any], *args: Any) -> Any:
        uses.append(name)
        return method(*args)

    tapes = [tape for tape in context.recorders if tape.differentiates]
    with ExitStack() as stack:
        for tape, name in product(tapes, ("record", "note", "observe")):
            method = getattr(tape, name)
            own = name in vars(tape)
            stack.callback(*((setattr, tape, name, method) if own else (delattr, tape, name)))
            setattr(tape, name, partial(noted, name, method))
        yield uses


class UserFunction:
    """A callback, with the extra arguments that the solver hands on to it.

    Args:
        count: How many arguments the solver itself passes.
        watched: Those of them by which the derivative differentiates.
        several: It returns a tuple, such as a value and its gradient.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        *,
        count: int = 1,
        watched: Collection[int] = (0,),
        several: bool = False,
    ) -> None:
        self.function, self.several = function, several
        self.args, self.kwargs = replace_tensors((tuple(args), kwargs or {}), lambda x: x)
        self.callback = Callback(self._arrays, count, watched)
        self.follower = context.follower

    def __call__(self, *args: Any) -> Any:
        """Call the function itself, followed, even from inside the solver."""
        before = context.follower
        context.follower = before or (self.follower if self.callback.open else None)
        try:
            return context.follow(self.function)(*args, *self.args, **self.kwargs)
        finally:
            context.follower = before

    def _arrays(self, *args: Any) -> list[Array]:
        result = self(*args)
        return list(map(operand, result if self.several else [result]))

    def untracked(self, *args: Any) -> Any:
        with _noticing_use() as uses:
            result = self(*args)
        if uses or scan((result,)) >= Holds.TRACED:
            raise _Tracked
        return replace_tensors(result, lambda tensor: snapshot(numbers_of(tensor)))

    def replayed(self, captured: Sequence[Array] | None, *args: Any) -> Any:
        captured = self.callback.values() if captured is None else captured
        arrays = [np.array(x) if isinstance(x, list | tuple) else x for x in args]
        results = tuple(map(snapshot, self.callback(*arrays, *captured)))
        return results if self.several else results[0]

    def dressed(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        """`plain`, with the attributes that a solver reads from an event."""
        return wraps(self.function, ("terminal", "direction"), ())(lambda *args: plain(*args))


class Solution(NamedTuple):
    """SciPy's result. If it is `tracked`, its numbers still lack their derivatives."""

    result: Any
    tracked: bool


@dataclass(frozen=True, eq=False)
class _Call:
    """A call of a solver, with gaps for the arrays in it, which compiled code can make again."""

    solver: Callable[..., Any]
    nesting: Any
    leaves: tuple[Any, ...]

    def __call__(self, arrays: Sequence[Array], bind: Callable[[UserFunction], Any]) -> Any:
        leaves = filled(self.leaves, list(map(snapshot, arrays)))
        args, kwargs = self.nesting.unflatten(
            leaf.dressed(bind(leaf)) if type(leaf) is UserFunction else leaf for leaf in leaves
        )
        return unfollowed(self.solver, *args, **kwargs)

    def functions(self) -> list[UserFunction]:
        return list(dict.fromkeys(leaf for leaf in self.leaves if type(leaf) is UserFunction))


def _call_again(*inputs: Array, call: _Call, recorded: Any) -> tuple[Array, ...]:
    """Whether the result has the recorded form, and then its numbers."""
    start = count = sum(leaf is OPERAND for leaf in call.leaves)
    captured = {}
    for function in call.functions():
        end = start + len(function.callback.captures)
        captured[function], start = inputs[start:end], end
    numbers, form = recorded
    try:
        found = _taken_apart(call(inputs[:count], lambda f: partial(f.replayed, captured[f])))
    except NewPath:
        found = None
    fits = found is not None and found[1] == form
    return np.bool_(fits), *map(snapshot, found[0] if found and fits else numbers)


_solver_call = Primitive("solver_call", _call_again, builtin=False)
constant("solver_call")


def solve(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Solution:
    """Call `solver`. Its arguments may hold Tensors and UserFunctions, at any depth."""
    leaves, nesting = nests.flatten((args, kwargs))
    leaves = [replace_tensors(leaf, lambda x: x) for leaf in leaves]
    arrays = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    call = _Call(solver, nesting, tuple(OPERAND if isinstance(x, Tensor) else x for x in leaves))
    if scan(arrays) < Holds.TRACED:
        try:
            return Solution(call(list(map(numbers_of, arrays)), lambda f: f.untracked), False)
        except _Tracked:
            pass
    try:
        result = call(list(map(numbers_of, arrays)), lambda f: partial(f.replayed, None))
    finally:
        for function in call.functions():
            function.callback.open = False

    arrays += [x for function in call.functions() for x in function.callback.tensors()]
    nodes, values, tapes = unpack(list(map(detached, arrays)))
    numbers, form = _taken_apart(result)
    attrs = {"call": call, "recorded": (list(map(snapshot, numbers)), form)}
    results = [np.True_, *map(snapshot, numbers)]
    fits, *outputs = record(_solver_call, nodes, values, results, attrs, tapes)
    confirm(fits)
    remaining = iter(outputs)
    return Solution(_map_parts(result, lambda x: next(remaining) if _is_number(x) else x), True)


def _is_number(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "iufc"
    return type(value) in (int, float, complex)


def _map_parts(result: Any, change: Callable[[Any], Any]) -> Any:
    return walker.mapped(result, change, skip=())


def _taken_apart(result: Any) -> tuple[list[Array], list[Any]]:
    """The numbers in a result, and all else about it in a form that can be compared."""
    parts: list[Any] = []
    _map_parts(result, parts.append)
    form = [
        (type(x), np.shape(x)) if _is_number(x) else x.tolist() if type(x) is np.ndarray else x
        for x in parts
    ]
    return [part for part in parts if _is_number(part)], form


def _holds_watched(values: Any) -> bool:
    """Also inside SciPy's own objects: bounds, constraints and sparse matrices."""
    objects: list[Any] = []
    return scan(values, objects) is Holds.WATCHED or any(
        _holds_watched(walker.attributes(each).values())
        for each in objects
        if type(each).__module__.startswith(("scipy.optimize._constraints", "scipy.sparse"))
    )


def call_unwatched(solver: Callable[..., Any], way_out: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a solver that has no derivative. Refused if it meets a watched value in any way."""
    if context.tracer is not None:
        context.tracer.effect(f"it calls {name_of(solver)}")

    def check() -> None:
        if uses or _holds_watched((args, kwargs)):
            unsupported(name_of(solver), way_out)

    def plainly(function: UserFunction, *values: Any) -> Any:
        result = function(*values)
        check()
        return replace_tensors(result, lambda x: escape(x, f"returned to {name_of(solver)}"))

    def prepared(name: Any, value: Any) -> Any:
        if callable(value) and name in (0, 1, "func", "fun", "f", "F", "bc"):
            return partial(plainly, UserFunction(value))
        return replace_tensors(value, numbers_of)

    with _noticing_use() as uses:
        check()
        named = {name: prepared(name, value) for name, value in kwargs.items()}
        result = unfollowed(solver, *starmap(prepared, enumerate(args)), **named)
        check()
    return result


def by_product(name: str, value: Any, solution: Array) -> Any:
    """Something that a solver estimated on its way, such as a Hessian. Its gradient is refused."""
    if not is_watched(solution) or not (isinstance(value, Tensor) or _is_number(value)):
        return value
    return link(name, [solution], [value], {})[0] if np.result_type(value).kind in "fc" else value


def note_effect(name: str, function: Any) -> None:
    """A callback that only reports progress has to run in each call."""
    if function is not None and context.tracer is not None:
        context.tracer.effect(f"{name} has a callback")
