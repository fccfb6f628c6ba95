"""Stager: decides which loops of one recording run natively, and what follows when one gives up."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from traceback import walk_stack
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from autodiff.compiler.loops.ir import Failure, Stopped, Unstageable
from autodiff.compiler.loops.policy import (
    Estimate,
    Experience,
    LoopReport,
    is_examined,
    is_worthwhile,
    known_length,
)
from autodiff.compiler.loops.trial import Trial, looks_plain
from autodiff.follow.loops import Composed, Cursor, Ending, Outcome, Place, loop_at
from autodiff.follow.source import definition_of, is_instrumented, original_of
from autodiff.tape.context import context
from autodiff.tape.extend import Recording
from gradients import default_registry
from gradients.errors import Line

if TYPE_CHECKING:
    from autodiff.compiler.loops.staged import Staged
    from autodiff.compiler.tracing.tracer import Tracer

STRICT = False
"""For tests: a fault of our own is raised, where otherwise it only costs speed."""

_MOST_REMEDIES = 6  # for one attempt
_MOST_FAILURES, _SOON = 3, 16  # in a row, each within so many iterations
_NEVER = 2**62


class Stager:
    """The loops of one recording. Other rooms know it as the `Loops` of `tape/protocols.py`."""

    def __init__(self, tracer: Tracer, experience: Experience) -> None:
        self.tracer, self.experience = tracer, experience
        self.reports: dict[Any, LoopReport] = {}
        self._trials: dict[tuple[int, Place], Trial] = {}
        self.unrolling = 0
        self.cursor: Cursor | None = None
        self.outcome = Outcome(Ending.NONE)
        self._copies: dict[int, Any] = {}  # by id; see `Handover.copies`

    def before_change(self, value: Any) -> None:
        if id(value) in self._copies:
            from autodiff.compiler.loops.handover import refuse_write

            refuse_write()

    def offered(self, function: FunctionType, usual: Callable[..., Any]) -> Callable[..., Any]:
        """What runs in the place of a function of the user's."""
        wholes = self.experience.wholes
        if wholes and original_of(function.__code__) in wholes:
            return partial(self._call, function, usual)
        return usual

    def _call(self, function: Any, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        code, staged = original_of(function.__code__), None
        report = LoopReport(Line(code.co_filename, code.co_firstlineno, code.co_name))
        if code in self.experience.wholes and context.tracer is self.tracer:
            try:
                if self._has_ordinary_tapes() and (definition := definition_of(code)):
                    call = Composed(function, *args, **kwargs)
                    staged = self._tried_out(
                        report, None, definition, definition, sys._getframe(), call
                    )
            except Exception as error:
                report.failure = _failure_of(error, report.line)
        if staged is None:
            self.experience.wholes.discard(code)
            return usual(*args, **kwargs)
        return self._record(staged, self.reports.setdefault(code, report)).value

    def _record(self, staged: Staged, report: LoopReport) -> Outcome:
        report.staged += 1
        report.operations += staged.translation.context.operations
        report.natives.append(staged.native)
        outcome, copies = staged.record()
        self._copies.update(zip(map(id, copies), copies))
        return outcome

    @property
    def has_missed(self) -> bool:
        return self.experience.has_missed

    def stage(self, frame: FrameType, place: Place, cursor: Cursor | None) -> bool:
        """An iteration is about to begin. Returns whether native code has taken its place."""
        code = frame.f_code
        report = self.reports.get((id(code), place))
        if report is None:
            line = Line(code.co_filename, place[0], code.co_name)
            stack = [caller.f_code for caller, _ in walk_stack(frame)]
            callers = list(map(original_of, filter(is_instrumented, stack)))
            report = self.reports[id(code), place] = LoopReport(line, callers)
        if report.unrolled >= report.resumes_at and (cursor is None or cursor.is_due):
            if self._attempt(frame, place, cursor, report):
                return True
        report.unrolled += 1
        return False

    def _attempt(
        self, frame: FrameType, place: Place, cursor: Cursor | None, report: LoopReport
    ) -> bool:
        try:
            if cursor is not None and cursor.remaining is None:
                raise Unstageable(f"it iterates over a {type(cursor.iterable).__name__}")
            if not is_examined(report.estimate, cursor, report.unrolled, self.experience):
                return False
            if cursor is not None and self._is_on_trial(frame, place, cursor, report):
                cursor.retry_at = cursor.position + 1
                return False
            if not self._has_ordinary_tapes():
                report.failure = Failure(
                    "something has to see each of its operations", *report.line[:2]
                )
                return False
            if (syntax := loop_at(frame.f_code, place)) is None:
                raise Unstageable("its source is not known")
            progress = (cursor.iterable, cursor.position) if cursor else ()
            staged = self._tried_out(report, cursor, *syntax, frame, *progress)
        except Exception as error:
            report.failure, report.resumes_at = _failure_of(error, report.line), _NEVER
            return False
        if staged is None:
            return False
        self.outcome = self._record(staged, report)
        if cursor is not None and self.outcome.ending is Ending.NONE:
            cursor.skip_to = None if staged.is_whole else staged.native.stop
            self.outcome = Outcome(Ending.CONTINUE)
        return self.outcome.ending is not Ending.NONE

    def _is_on_trial(
        self, frame: FrameType, place: Place, cursor: Cursor, report: LoopReport
    ) -> bool:
        trial, count = self._trials.pop((id(frame), place), None), cursor.remaining or 0
        if cursor.position:
            trial = trial if trial and trial.goes_on(count) else None
        elif report.estimate or self.has_missed:
            trial = None
        else:
            syntax = loop_at(frame.f_code, place)
            trial = Trial(self.tracer.trace) if syntax and looks_plain(syntax[0], count) else None
        if trial:
            self._trials[id(frame), place] = trial
        return trial is not None

    def _has_ordinary_tapes(self) -> bool:
        """Native code has the built-in rules, and shows nobody its operations."""
        if self.unrolling or context.monitors or not default_registry.has_built_in_rules():
            return False
        others = (recorder for recorder in context.recorders if recorder is not self.tracer)
        return all(type(x) is Recording and x.registry is default_registry for x in others)

    def _tried_out(self, report: LoopReport, cursor: Cursor | None, *asked: Any) -> Staged | None:
        """The loop of `Request(*asked)`, or its first iterations, if native code has run them."""
        # These load LLVM, which most recordings need only when they are over.
        from autodiff.compiler.loops.frontend.translate import Request, Translation, translate
        from autodiff.compiler.loops.staged import Staged

        def may_pay(translation: Translation, is_decided: bool | None = None) -> bool:
            t, count = translation.context, known_length(cursor) or translation.trips
            if is_decided is None:
                is_decided = t.has_branches or bool(t.decisions)
            report.estimate = Estimate.of(t, count or 1, is_decided)
            return is_worthwhile(report.estimate, cursor, report.unrolled)

        request = Request(*asked)
        remedies = self.experience.remedies[request.node]
        for _ in range(_MOST_REMEDIES):
            translation = translate(request, remedies, may_pay)
            if translation is None:
                return None
            staged = Staged(request, translation)
            is_decided = staged.is_decided(self.experience)
            if not may_pay(translation, is_decided):
                return None
            if not is_decided and known_length(cursor) and translation.count > request.first + 1:
                if staged.leaves_an_alias():  # a list then gets the real thing from Python
                    staged.native.stop -= 1
            stopped = staged.try_out()
            if stopped is None or stopped.failure.remedy is None:
                break
            remedies[stopped.failure.remedy] += 1
        if stopped is not None and not _cut_short(staged, stopped, cursor, report):
            return None
        staged.test_derivatives()
        return staged


def _cut_short(staged: Staged, stopped: Stopped, cursor: Cursor | None, report: LoopReport) -> bool:
    """Leave the iteration that has failed to Python. Returns whether those before it are staged."""
    if stopped.failure.is_doubt:
        raise stopped
    done = stopped.iteration - staged.request.first
    report.failure, report.failures = stopped.failure, report.failures + 1 if done < _SOON else 0
    report.resumes_at = _NEVER if report.failures >= _MOST_FAILURES else report.unrolled + 1
    if cursor is not None:
        cursor.retry_at = stopped.iteration + 1
    staged.native.stop = stopped.iteration
    return done > 0 and staged.try_out() is None


def _failure_of(error: Exception, line: Line) -> Failure:
    if type(error) is Stopped:
        return error.failure
    if type(error) is Unstageable:
        return error.failure or Failure(str(error), *line[:2])
    if STRICT:
        raise error
    return Failure(f"staging it fails with {error!r} (please report this)", *line[:2])
