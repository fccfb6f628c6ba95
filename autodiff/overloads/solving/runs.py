"""Run: one run of a solver, which decides who answers each call of a callback.

Until something tracked turns up, the callback itself answers. After that its programs do, which is
faster, for as long as nobody could tell. If its calls have side effects that add up, the run goes
*live*: the callback is called each time, and its programs only have to agree with it.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.dispatch import is_foreign
from autodiff.overloads.solving.callbacks import Callback, Effects, agree
from autodiff.overloads.solving.captured_state import CapturedState
from autodiff.overloads.solving.iterates import Iterates
from autodiff.overloads.tools import operand
from autodiff.staging.callers import Caller
from autodiff.staging.function import Function
from autodiff.staging.program import same_value
from autodiff.tape import (
    Tensor,
    as_operand,
    concretise_unguarded,
    is_watched,
    lift,
    snapshot,
    walker,
)
from autodiff.tape.arguments import Holds, replace_tensors, scan
from autodiff.tape.context import context, is_tracing, note_effect, will_call_back
from autodiff.tape.extend import Listener, Recorder
from gradients.errors import AutodiffError
from gradients.operation import Array

_CHECKED = 64  # calls before anything was tracked, which the programs have to agree with as well


class Uses(Listener):
    """A listener that notices a use of a watched value, even in a comparison."""

    def __init__(self) -> None:
        self.tapes = [tape for tape in context.recorders if tape.differentiates and tape.active]
        self.found = False

    def hear(self, tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
        self.found = self.found or any(tape in self.tapes for tape in tapes)
        return tapes


class _Bound:
    """A function of the user's with its extra arguments. Calling it follows it."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.args = function, tuple(map(lift, args))
        self.kwargs = {name: lift(value) for name, value in (kwargs or {}).items()}
        self.convert: Callable[[Any], Any] | None = None  # applied to each result
        self.follower = context.follower  # which the solver itself runs without

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = context.follower
        try:
            context.follower = before or self.follower
            result = context.follow(self.function)(*args, *self.args, **self.kwargs, **kwargs)
            result = _numbers_of(result) if is_foreign(result) else result
            return result if self.convert is None else self.convert(result)
        finally:
            context.follower = before

    def arrays(self, several: bool, *args: Any) -> list[Array]:
        result = self(*args)
        return list(map(operand, result if several else [result]))


def _numbers_of(result: Any) -> Any:
    """The array in a Series, say. A scalar quantity stays, since `float` may scale its unit."""
    may_have_unit = hasattr(result.__class__, "__array_function__")
    return result if may_have_unit and not getattr(result, "ndim", 0) else as_operand(result)


class UserFunction:
    """A callback, with the extra arguments that the solver hands on to it.

    Args:
        count: How many arguments the solver itself passes. None for a function that only reports
            progress, which is never traced.
        watched: Those arguments by which the derivative differentiates. None if the derivative
            does not use this function at all, as with a Jacobian.
        several: It returns a tuple, such as a value and its gradient.
        sample: Arguments to trace it with, should the solver never call it.
    """

    iterates: Iterates  # set when the solve turns out to be tracked

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        *,
        count: int | None = 1,
        watched: Collection[int] | None = (0,),
        several: bool = False,
        sample: Sequence[Array] = (),
    ) -> None:
        self.function, self.several, self.sample = function, several, sample
        self.bound = _Bound(function, args, kwargs)
        self.reports, self.differentiated = count is None, watched is not None and bool(count)
        self.callback = Callback(partial(self.bound.arrays, several), count or 0, watched or ())

    def wrap(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        """`plain`, with the signature and the attributes that a solver reads."""
        decorate = wraps(self.function, ("terminal", "direction"), ())
        return decorate(lambda *args, **kwargs: plain(*args, **kwargs))


class Responder:
    """The object that answers SciPy's calls of one callback from its Programs.

    Attributes:
        last: The arguments of the last call, if the callback has yet to make its side effects.
        caller: Runs the Programs as machine code, if it `compiles`.
    """

    def __init__(
        self, function: UserFunction, compiles: bool, captured: Sequence[Array] | None = None
    ) -> None:
        callback, self.function = function.callback, function
        self.captured = callback.values if captured is None else lambda: captured
        self.caller = Caller(callback, self.captured) if compiles else None
        self.last: list[Array] | None = None
        self.buffer: np.ndarray | None = None

    def __call__(self, *args: Any) -> Any:
        return self.answer(args, *self.find(args))

    def find(self, args: Sequence[Any]) -> Any:
        return self.caller.find(_as_arrays(args)) if self.caller else self.interpreted(args)

    def interpreted(self, args: Sequence[Any]) -> Any:
        return self.function.callback.find([*_as_arrays(args), *self.captured()])

    def buffered(self, result: np.ndarray) -> np.ndarray:
        """`result` in the array of the last one. The solver may hold that, and see it change."""
        if self.buffer is None or self.buffer.shape != result.shape:
            self.buffer = snapshot(result)
        self.buffer[...] = result
        return self.buffer  # type: ignore[return-value]

    def answer(self, args: Sequence[Any], program: Any, slots: list[Array]) -> Any:
        callback = self.function.callback
        results = [snapshot(slots[slot]) for slot in program.outputs]
        if callback.effects:
            self.last = list(map(snapshot, _as_arrays(args)))
            if callback.reuses_result:
                results[0] = self.buffered(results[0])
        for position, slot in program.rewritten.items():
            args[position][...] = slots[slot]
        return tuple(results) if self.function.several else results[0]


class Native(NamedTuple):
    """A native routine that can take a solver's place, if the callbacks are pure.

    Attributes:
        first: The arguments of the solver's first call of its first callback. The others can be
            traced with them too.
        solve: Returns the solver's result, and the arguments of its last call of that callback.
            It raises an exception if the solver itself has to run.
        applies: Asked about the Programs that are known, before and after.
    """

    first: Sequence[Array]
    solve: Callable[[], tuple[Any, Sequence[Array]]]
    applies: Callable[[], bool]


class Run:
    """The callbacks of one call of a solver, and the arrays among its other arguments."""

    def __init__(self, functions: Sequence[UserFunction], arrays: Sequence[Tensor]) -> None:
        compiles = is_tracing() and not any(function.reports for function in functions)
        self.responders = {function: Responder(function, compiles) for function in functions}
        self.arrays = arrays
        self.tracked = self.live = self.pinned = False
        self._earlier: list[tuple[UserFunction, Sequence[Any], Any]] = []
        self._ahead: dict[UserFunction, tuple[Any, Any, Any]] = {}  # see `natively`
        self._reviewed: dict[UserFunction, int] = {}
        self._largest: dict[UserFunction, float] = {}
        if scan(arrays) >= Holds.TRACED:
            self._track()

    def call(self, function: UserFunction, /, *args: Any, **kwargs: Any) -> Any:
        """Answer one call that SciPy makes of `function`."""
        if function in self._ahead:
            given, left, result = self._ahead.pop(function)
            if all(map(same_value, args, given)):
                _write_back(args, left)
                return result
        if not self.tracked:
            return self._untracked(function, args, kwargs)
        if function.reports:
            return self._report(function, args, kwargs)
        if self.live:
            return self._checked(function, args)
        responder = self.responders[function]
        try:
            found = responder.find(args)
        except AutodiffError:
            raise
        except Exception:
            found = None
        if function.callback.effects or found is None:
            self._review(function, failed=found is None)
        if found is None or self.live:  # a real call raises the real exception
            return self._checked(function, args)
        return responder.answer(args, *found)

    def natively(self, native: Native) -> Any:
        """The result of a native routine, or None if SciPy has to run after all.

        Only a real call shows whether anything is tracked. SciPy then gets that call's answer.
        """
        main = next(iter(self.responders))
        if not self.tracked:
            args = list(map(snapshot, native.first))
            self._ahead[main] = native.first, args, self.call(main, *args)
        if not self.tracked or self.live or not self._is_pure(native, tracing=True):
            return None
        try:
            result, last = native.solve()
        except AutodiffError:
            raise
        except Exception:
            return None
        if not self._is_pure(native, tracing=False):
            return None
        self.responders[main].last = list(last) if main.callback.effects else None
        self.catch_up()
        return result

    def _is_pure(self, native: Native, tracing: bool) -> bool:
        """Whether only the first callback has effects, and no more than its last call's."""
        for rank, function in enumerate(self.responders):
            if tracing and not function.callback.programs:
                if self._expected(function, native.first) is None:
                    return False
            self._review(function)
            if self.live or (rank and function.callback.effects):
                return False
        return native.applies()

    def real_call(self, function: UserFunction, args: Sequence[Any], kwargs: Any = None) -> Any:
        """Call the function itself, on iterates that it may keep."""
        self._iterates.calls[function.callback] = self._iterates.calls.get(function.callback, 0) + 1
        sources: list[Array] = []
        spans: dict[Function, range] = {}
        for each in self.responders:
            start = len(sources)
            sources += each.callback.tensors()
            spans[each.callback] = range(start, len(sources))
        sources += self.arrays
        moving = any(map(is_watched, sources))

        def given(value: Any) -> Any:
            if not isinstance(value, float | complex | np.inexact | np.ndarray):
                return value
            if moving and np.result_type(value).kind in "fc":
                return self._iterates.watched(value, function.callback, sources, spans)
            return snapshot(value)

        copies, named = walker.mapped((args, kwargs or {}), given, skip=())
        escapes = context.leaked
        try:
            context.leaked = []  # what the derivative needs has been checked in a dry run
            result = function.bound(*copies, **named)
        finally:
            context.leaked = escapes
        _write_back(args, copies)
        return replace_tensors(result, concretise_unguarded)

    def catch_up(self) -> None:
        """Make the last call of each callback whose side effects are missing."""
        for function, responder in self.responders.items():
            if responder.last is not None:
                args, responder.last = responder.last, None
                self.real_call(function, args)

    def close(self) -> None:
        """End the run. From now on its callbacks can gain no further captures."""
        for function in self.responders:
            callback = function.callback
            if self.tracked and function.sample and not callback.programs:
                self._expected(function, list(map(concretise_unguarded, function.sample)))
            callback.open, function.bound.follower = False, None

    def _track(self) -> None:
        will_call_back()
        self.tracked, self._iterates = True, Iterates()
        for function in self.responders:
            roots = function.function, function.bound.args, function.bound.kwargs
            function.callback.state, function.iterates = CapturedState(roots), self._iterates

    def _untracked(self, function: UserFunction, args: Sequence[Any], kwargs: Any) -> Any:
        """Make a real call, and start tracking if it used a tracked value."""
        copies = list(map(snapshot, args))  # which can take a watched value
        with Uses() as uses:
            result = function.bound(*copies, **kwargs)
        tracked = uses.found or scan((result, copies)) >= Holds.TRACED
        result = replace_tensors(result, concretise_unguarded)
        if not function.reports and (tracked or is_tracing() or len(self._earlier) < _CHECKED):
            self._earlier.append((function, list(map(snapshot, args)), _copied(result)))
        _write_back(args, copies)
        if tracked:
            self._track()
            for each, its_args, its_result in self._earlier:
                if each.differentiated or not self.live:
                    each.callback.compared = True
                    expected = self._expected(each, its_args)
                    self._compare(each, its_result, expected)
                    first = its_result[0] if each.several else its_result
                    if expected is None or not agree(np.asarray(first), expected):
                        self._go_live()
                    self._review(each)
            if not function.reports and not self.live and function.callback.effects:
                responder = self.responders[function]
                responder.last = _as_arrays(self._earlier[-1][1])
                if function.callback.reuses_result and not function.several:
                    result = responder.buffered(np.asarray(result))
        return result

    def _report(self, function: UserFunction, args: Sequence[Any], kwargs: Any) -> Any:
        self._pin("a solver has a callback that reports its progress\nLeave that callback out.")
        try:
            return self.real_call(function, args, kwargs)
        finally:
            others = [each for each in self.responders if not each.reports]
            if not self.live and any(each.callback.state.differing() for each in others):
                self._go_live()

    def _review(self, function: UserFunction, failed: bool = False) -> None:
        """Go live, if the latest dry runs of `function` call for it."""
        state = function.callback.state
        if function.callback.effects is Effects.ACCUMULATE or (failed and state.changed):
            self._go_live()
        elif len(state.changed) > self._reviewed.get(function, 0):
            self._reviewed[function] = len(state.changed)
            others = [each.callback.state for each in self.responders if each is not function]
            if any(other.reads_changes_of(state) for other in others):
                self._go_live()

    def _pin(self, reason: str) -> None:
        """Give up replaying: `jit` runs eagerly, and an outer Program holds only at this point."""
        self.pinned = True
        note_effect(reason)

    def _go_live(self) -> None:
        if not self.live:
            self.live = True
            self._pin(
                "a solver's callback keeps state between its calls, or makes output\n"
                "Keep it pure, and read nfev or the like from the solver's result."
            )
            self.catch_up()

    def _checked(self, function: UserFunction, args: Sequence[Any]) -> Any:
        """Make a real call, and compare it with its Program."""
        if not function.differentiated:
            return self.real_call(function, args)
        expected = self._expected(function, args)
        result = self.real_call(function, args)
        self._compare(function, result, expected)
        responder = self.responders[function]
        is_held = responder.buffer is not None and type(result) is np.ndarray
        return responder.buffered(result) if is_held else result

    def _expected(self, function: UserFunction, args: Sequence[Any]) -> Array | None:
        """The first result of its program, or None if the function raises."""
        try:
            with np.errstate(all="ignore"):
                program, slots = self.responders[function].interpreted(args)
        except AutodiffError:
            raise
        except Exception:
            return None
        return snapshot(slots[program.outputs[0]])

    def _compare(self, function: UserFunction, result: Any, expected: Array | None) -> None:
        """Note if a real call differs from its Program by more than a warm start would explain."""
        if not function.differentiated:
            return
        found = np.asarray(result[0] if function.several else result)
        if expected is None or found.shape != np.shape(expected):
            function.callback.repeatable = False
            return
        sizes = np.abs(found)
        largest = float(sizes.max(initial=self._largest.get(function, 0.0), where=sizes < np.inf))
        self._largest[function] = largest
        if not (found == expected).all():
            tolerance = 1e-7 * largest + 1e-5 * min(largest, 1)
            function.callback.repeatable &= np.allclose(found, expected, 0, tolerance, True)


def _as_arrays(args: Sequence[Any]) -> list[Array]:
    return [np.array(x) if isinstance(x, list | tuple) else x for x in args]


def _copied(result: Any) -> Any:
    return snapshot(result) if type(result) is np.ndarray else walker.mapped(result, snapshot)


def _write_back(args: Sequence[Any], copies: Sequence[Any]) -> None:
    """Pass on what a callback wrote into its arguments, since the solver may go on from there."""
    for own, copy in zip(args, copies):
        if (
            type(own) is np.ndarray
            and own.tobytes() != (data := concretise_unguarded(copy)).tobytes()
        ):
            own[...] = data
