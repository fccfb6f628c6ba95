"""What is going on in this thread: open recorders, call following, and owned arrays."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from autodiff.tape import memory
from autodiff.tape.node import Recorder
from gradients.errors import AutodiffError
from gradients.operation import ForwardOperation

P = ParamSpec("P")
R = TypeVar("R")


class Monitor:
    """A debugging tool's view of both passes on this thread, while its `with` block lasts."""

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        """A tape has recorded `op`, which made the plain `results` from the plain `values`."""

    def backward(self, op: ForwardOperation, grads: Sequence[Any], rule: Callable[[], Any]) -> Any:
        """Run the rule of `op`, and return what it returns."""
        return rule()

    def __enter__(self) -> Self:
        context.monitors.append(self)
        monitoring.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        context.monitors.remove(self)
        monitoring.remove(self)


class _Context(threading.local):
    follow: Any = None
    """Set by `autodiff.follow`: makes a version of a function whose calls are followed."""

    devices: Any = None
    """Set by `autodiff.devices`: runs operations and moves numbers while `placing` is not empty."""

    def __init__(self) -> None:
        self.recorders: list[Recorder] = []
        # Set by the layers above: the call follower, and the compiler's tracer.
        self.follower: Any = None
        self.tracer: Any = None
        # The outermost call of a transform, and what its Tensors refer to: see `follow.scope`.
        self.scope: Any = None
        self.mark: object = None
        # Plain arrays that stand for Tensors, by the id of the array that owns their memory.
        self.owned: dict[int, Any] = {}
        # Storages whose plain memory was handed to library code, by the same key.
        self.borrowed: Any = None
        # Inside custom_gradient: the values that left the tape. Elsewhere that is refused.
        self.leaked: list[Any] | None = None
        self.monitors: list[Monitor] = []
        # The open blocks of `ad.devices.use`, outermost first.
        self.placements: tuple[Any, ...] = ()


context = _Context()

open_recorders: list[Recorder] = []
"""Those of every thread."""

monitoring: list[Monitor] = []
"""Those of every thread."""

selecting: list[Recorder] = []
"""The tracers that let the length of `x[mask]` vary. They must hear of each look at a shape."""

placing: list[Recorder] = []
"""The devices in use on every thread, but for the CPU. While it is empty, arrays hold numbers."""

lifting: set[int] = set()
"""The threads that have adopted an array. While it is empty, no plain array needs a look."""


def enter(recorder: Recorder) -> None:
    memory.keep_freed_memory()
    memory.collect_rarely()
    memory.recurse_deeper()
    recorder.mark = context.mark
    context.recorders.append(recorder)
    open_recorders.append(recorder)


def leave(recorder: Recorder) -> None:
    """The reverse of `enter`. It may be repeated, if it was interrupted."""
    recorder.mark = None
    for recorders in (selecting, open_recorders, context.recorders):
        if recorder in recorders:
            recorders.remove(recorder)
    _settle()


def _settle() -> None:
    if not open_recorders:
        memory.collect_as_usual()
        memory.recurse_as_usual()
    release_owned()


def state() -> tuple[Any, ...]:
    """What `restore` needs."""
    c = context
    return c.recorders[:], c.monitors[:], c.follower, c.tracer, c.leaked, copy_context()


def restore(before: tuple[Any, ...], error: BaseException) -> None:
    """Go back to an earlier `state` of this thread, after an exception.

    Ctrl-C can cut any `finally` short, so the calls that users make end with this as well.
    """
    recorders, monitors, context.follower, context.tracer, context.leaked, variables = before
    if not isinstance(error, Exception):  # it may have cut an `np.errstate` short
        np.seterr(**variables.run(np.geterr))
    for recorder in [r for r in context.recorders if r not in recorders]:
        recorder.active = False
        leave(recorder)
    for monitor in [m for m in context.monitors if m not in monitors]:
        Monitor.__exit__(monitor)
    _settle()


def restoring(function: Callable[P, R]) -> Callable[P, R]:
    """Decorator: if the call raises, the thread's state is as it was."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        before = state()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            restore(before, error)
            raise

    return call


def will_call_back() -> None:
    """A rule may run the user's code again, so the Tensors that it closes over have to stay."""
    for recorder in context.recorders:
        recorder.calls_back = True


def release_owned() -> None:
    """Give owned arrays back, unless a recorder or a followed call still needs them."""
    if not context.recorders and context.follower is None:
        context.owned.clear()
        context.borrowed = None
        lifting.discard(threading.get_ident())


def mark_iteration() -> None:
    """Tell the compiler that a turn of a loop begins or ends, so that turns can share code."""
    if context.tracer is not None:
        context.tracer.cut()


def note_effect(reason: str) -> None:
    """Tell the tracer, if there is one, of something that a replay would not do."""
    if context.tracer is not None:
        context.tracer.effect(reason)


def unfollowed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` on plain values, even if it uses a class whose methods are being followed."""
    follower, context.follower = context.follower, None
    try:
        return function(*args, **kwargs)
    finally:
        context.follower = follower


def remembered(error: AutodiffError, tapes: Iterable[Recorder] = ()) -> AutodiffError:
    """`error`, noted on the tapes that it concerns. If a library swallows it, they raise it."""
    for tape in tapes or context.recorders:
        if tape.active and tape.refusal is None:
            tape.refusal = error
    return error
