"""`jit`: replay a recording if one fits; otherwise record, or run eagerly."""

import ctypes
import gc
import threading
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar

from autodiff.compiler.loops.policy import Experience, LoopReport
from autodiff.compiler.miss import Miss
from autodiff.follow import follow
from autodiff.follow.scope import scoped
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import context, monitoring, open_recorders, placing, unfollowed
from autodiff.wrapper import Transformed
from gradients.errors import Line, Site, calling_site
from gradients.origins import INSTALLED

P = ParamSpec("P")
R = TypeVar("R")

FREE_RECORDINGS = 8
CALLS_FOR_ANOTHER = 32
"""Beyond the free ones, a recording has to be earned by this many compiled calls."""

_KEPT = 16
_TRIES = 2  # the first call may only have been filling a cache
_LONG_LOOPS = 20_000  # operations, which cost the eager tape more than staging them again
_FIRST_PAUSE = 16  # eager calls before the next try; each pause is four times the last
_PATIENCE = 30.0  # seconds to wait for another thread's recording, which may wait for this thread
_MOVE_IT_OUT = "Do this outside the function, and pass in what comes of it as an argument."


class EagerWarning(UserWarning):
    """`jit` cannot compile a function, and runs it eagerly: the result is right, but slower.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        ...     ad.jit(lambda x: x + eval("1"))(1.0)
        Traceback (most recent call last):
        autodiff.EagerWarning: jit(<lambda>) runs eagerly, because it calls eval...
    """

    __module__ = "autodiff"


def jit(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn` as native code. Typically `ad.jit(ad.value_and_grad(f))`, but any function will do.

    The first call records `fn` and compiles what it did. Later calls check that shapes, branches
    and everything that `fn` read from outside are still the same, and otherwise record again.
    Counters, histories, stores, prints, clocks and random draws happen at every call. A function
    that cannot be replayed runs eagerly with an `EagerWarning`. `ad.debug.explain` shows why.

    Examples:
        >>> gradient = ad.jit(ad.grad(lambda x: np.sum(x**2)))
        >>> gradient(np.array([1.0, 2.0]))
        array([2., 4.])
    """
    return Jitted(jit, fn)


class Jitted(Transformed):
    """A function from `jit`: its replays, and the policy of when to record another."""

    def __init__(self, run: Any, function: Any) -> None:
        super().__init__(run, function)
        self.replays: list[Any] = []  # the last one used comes first
        self.history: deque[str] = deque(maxlen=_KEPT)  # why it was recorded again
        self.eager_reason: str | None = None
        self._recordings = self._failures = self._hits = self._eager_calls_left = 0
        self._scalars: dict[Any, Any] = {}  # those that the recordings read
        self._experience = Experience()
        self.loops: list[LoopReport] = []  # of the last recording
        self._changing: dict[str, int] = {}  # what they changed
        self.lessons = 0  # recordings that only found out what the function changes
        self._warned = self._masked_shapes = False
        self._turn = threading.RLock()  # held by a recording, and by a replay that has effects
        self._eager_threads: list[int] = []  # those that are in the plain function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if open_recorders or monitoring or placing:
            if placing or _is_observed(args, kwargs):
                return scoped(_run_followed, self._function, args, kwargs)
        miss, tried = None, self.replays
        for replay in tried:
            result = replay.run(args, kwargs)
            if type(result) is not Miss:
                self._hits += 1
                if miss is not None:
                    self.replays = [replay, *[r for r in self.replays if r is not replay]]
                return result
            if miss is None or (miss.site is None and result.site is not None):
                miss = result
        return self._record_or_run(miss, tried, args, kwargs)

    def _record_or_run(self, miss: Miss | None, tried: list[Any], args: Any, kwargs: Any) -> Any:
        """A recording undoes and redoes its effects, so no other thread's call may overlap it."""
        thread = threading.get_ident()
        has_turn = self._turn.acquire(timeout=_PATIENCE)
        try:
            has_new_replays = self.replays is not tried
            if not has_new_replays:
                may_record = self._may_record(miss)
                is_alone = {thread}.issuperset(self._eager_threads)
                if is_alone and may_record:
                    return self._record_without_collecting(miss, args, kwargs)
                if is_alone and sum(loop.operations for loop in self.loops) >= _LONG_LOOPS:
                    # Long loops still run natively, under a tracer whose recording is dropped.
                    return scoped(lambda *given: self._traced(*given).result, args, kwargs)
                self._eager_threads.append(thread)
        finally:
            if has_turn:
                self._turn.release()
        if has_new_replays:
            return self(*args, **kwargs)
        try:
            return self._function(*args, **kwargs)
        finally:
            self._eager_threads.remove(thread)

    def _may_record(self, miss: Miss | None) -> bool:
        if miss is not None:
            self._masked_shapes |= miss.length
            if miss.site is not None:
                self._experience.note_miss(Line.at(miss.site), self.loops)
            if self._recordings >= FREE_RECORDINGS + self._hits // CALLS_FOR_ANOTHER:
                reason = f"it was recorded {self._recordings} times, and again {miss.reason}"
                self._warn(f"{reason}\n{miss.way_out}", miss.site)
                return False
        if self._eager_calls_left > 0:
            self._eager_calls_left -= 1
            return False
        return True

    def _record_without_collecting(self, miss: Miss | None, args: Any, kwargs: Any) -> Any:
        """A recording makes objects by the million and no cycles, so looking for those is waste."""
        collecting = gc.isenabled()
        try:
            gc.disable()
            return scoped(self._record, miss, args, kwargs)
        finally:
            if collecting:
                gc.enable()

    def _traced(self, args: Any, kwargs: Any) -> Any:
        from autodiff.compiler.recording import record_call

        options = self._scalars, self._changing, self._masked_shapes, self._experience
        call = record_call(self._function, args, kwargs, *options)
        self.loops = call.loops
        return call

    def _record(self, miss: Miss | None, args: Any, kwargs: Any) -> Any:
        call = self._traced(args, kwargs)
        if call.effect is not None:
            self._fail(call.effect[0], call.effect[1], call.may_settle)
            return call.result
        if call.lesson is not None:
            self.lessons += 1
            if self.lessons > FREE_RECORDINGS:
                reason = (
                    f"it keeps changing other places, now {call.lesson}\nKeep them in an array."
                )
                self._fail(reason, call.start, may_settle=False)
            return call.result
        if (replay_of := unfollowed(_back_end)) is None:
            reason = (
                "this build of Python or NumPy lays its objects out in an unknown way\n"
                "Use a standard build of CPython and NumPy."
            )
            self._fail(reason, call.start, may_settle=False)
            return call.result
        assert context.scope is not None
        context.scope.exact = False  # the replay may keep Tensors
        self._scalars = self._scalars | call.scalars
        if call.epilogue is not None:
            call.epilogue.lock = self._turn
        replay = unfollowed(replay_of, call)
        result = unfollowed(replay.repeat, call)
        if type(result) is Miss:
            if result.site is None:
                reason = (
                    "its compiled code gives other numbers than NumPy (please report this)\n"
                    "Leave out ad.jit for now."
                )
            else:
                reason = (
                    "its path depends on how numbers are rounded, or on an unsorted table\n"
                    "Give that test a margin, or choose with np.where. Sort what is searched."
                )
            self._fail(reason, result.site or call.start, may_settle=result.site is not None)
            return call.result
        self._recordings += 1
        self._failures, self.eager_reason = 0, None
        if miss is not None:
            self.history.append(miss.reason + (f", at {Line.at(miss.site)}" if miss.site else ""))
        self.replays = [replay, *self.replays[: _KEPT - 1]]
        return result

    def _fail(self, reason: str, site: Site, may_settle: bool) -> None:
        """A recording was of no use. A later one may be: a cache fills, `verbose` is turned off."""
        self._failures += 1
        if self._failures >= _TRIES:
            self._eager_calls_left = _FIRST_PAUSE * 4 ** (self._failures - _TRIES)
        if self._eager_calls_left or not may_settle:
            self._warn(reason, site)

    def _warn(self, reason: str, site: Site | None) -> None:
        line = Line.at(site or calling_site(INSTALLED))
        reason, _, way_out = reason.partition("\n")
        self.eager_reason = f"{reason}.\n  {line}\n{way_out or _MOVE_IT_OUT}"
        if not self._warned:
            self._warned = True
            message = f"{self!r} runs eagerly, because {self.eager_reason}"
            warnings.warn_explicit(message, EagerWarning, line.filename, line.number)


@cache
def _back_end() -> Any:
    """`replay_of`, or None if it cannot work here. This loads LLVM, which nobody else needs.

    The first recording's temporaries go back to the system before, so that the peaks do not add up.
    """
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    from autodiff.compiler.replay import replay_of
    from autodiff.compiler.runtime.python_api import knows_the_layouts

    return replay_of if knows_the_layouts() else None


def _run_followed(function: Any, args: Any, kwargs: Any) -> Any:
    return follow(function)(*args, **kwargs)


def _is_observed(args: Any, kwargs: Any) -> bool:
    """Whether a tape, an outer `jit` or a debugging tool has to see each operation."""
    return bool(context.recorders or context.monitors or scan((args, kwargs)) >= Holds.TRACED)
