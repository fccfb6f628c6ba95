"""The part of `explain` that says what became of each Python loop."""

from collections.abc import Iterator, Sequence

from autodiff.compiler.loops.ir import Call, Failure, walk
from autodiff.compiler.loops.policy import LoopReport
from autodiff.compiler.loops.printer import text_of
from autodiff.debug.text import counted
from gradients.errors import Line
from gradients.origins import USER, file_origin

_LONG = 100  # iterations, from which a library's loop, or one that was not examined, is listed


def loop_lines(reports: Sequence[LoopReport]) -> Iterator[str]:
    for report in reports:
        is_users = file_origin[report.line.filename] is USER
        if report.staged:
            yield f"This loop runs natively: {report.line}"
        if report.unrolled >= _LONG or (report.unrolled and report.failure and is_users):
            reason = report.failure.reason if report.failure else "that is the faster way for it"
            count = counted(report.unrolled, "iteration")
            yield f"This loop is unrolled for {count}, because {reason}:"
            yield f"  {report.line}"
            if report.failure and report.failure.line not in (0, report.line.number):
                yield f"  {_place(report.failure)}"


def loop_callbacks(reports: Sequence[LoopReport]) -> Iterator[str]:
    """The calls into NumPy from inside native loops."""
    for native in (native for report in reports for native in report.natives):
        for statement in walk(native.procedure.body):
            if type(statement) is Call:
                yield f"  {statement.name}, at {_place(statement.failure)}"


def loop_listings(reports: Sequence[LoopReport]) -> Iterator[str]:
    for report in reports:
        for native in report.natives[:1]:
            yield f"loop at {report.line}"
            yield text_of(native.procedure)


def _place(failure: Failure) -> Line:
    return Line(failure.filename, failure.line, "the loop")
