"""The loop over the examples as a staged loop, in which each example takes its own branches."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from autodiff.tape.context import context, present_follower
from autodiff.tape.protocols import Loops, Tracer


class NotStaged(BaseException):
    """The compiler has declined the loop, before any example was run."""


def can_stage() -> bool:
    tracer = context.tracer
    return tracer is not None and tracer.loops is not None and context.follower is not None


def staged_results(
    function: Callable[..., Any], arguments: Sequence[Any], mapped: Sequence[bool], size: int
) -> list[Any] | None:
    """What `function` returns for each example, or None if that loop would be unrolled."""
    tracer = context.tracer
    assert tracer is not None and tracer.loops is not None
    each, loops = present_follower().source(_each), tracer.loops
    try:
        tracer.loops = _Insisting(tracer, loops)  # type: ignore[assignment]
        return each(function, tuple(arguments), tuple(mapped), size)  # type: ignore[no-any-return]
    except NotStaged:
        return None
    finally:
        tracer.loops = loops


def _each(function: Any, arguments: Any, mapped: Any, size: int) -> list[Any]:
    return [function(*[x[i] if m else x for x, m in zip(arguments, mapped)]) for i in range(size)]


class _Insisting:
    """Takes the place of the tracer's `Loops` until the first loop is offered."""

    def __init__(self, tracer: Tracer, loops: Loops) -> None:
        self._tracer, self._loops = tracer, loops

    def stage(self, frame: FrameType, place: tuple[int, ...], cursor: Any) -> bool:
        self._tracer.loops = self._loops
        if not self._loops.stage(frame, place, cursor):
            raise NotStaged
        return True
