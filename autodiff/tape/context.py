"""The state of this thread: its open recorders, and the parts of higher rooms that are at work."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from autodiff.tape.memory import tuning
from autodiff.tape.protocols import NO_CAPTURES, Captures, Devices, Follow, Follower, Scope, Tracer
from autodiff.tape.recorder import Recorder, Recorders, Values
from gradients.errors import AutodiffError
from gradients.operation import ForwardOperation

if TYPE_CHECKING:
    from autodiff.tape.mutation.ownership import Owned
    from autodiff.tape.mutation.storage import Storage
    from autodiff.tape.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

FAST_PATHS = os.environ.get("AUTODIFF_FAST_PATHS") != "0"


class Monitor:
    """A debugging tool's view of both passes on this thread, while its `with` block lasts."""

    def forward(self, op: ForwardOperation, values: Values, results: Values) -> None:
        """A tape has recorded `op`, which made the plain `results` from the plain `values`."""

    def backward(self, op: ForwardOperation, grads: Values, rule: Callable[[], R]) -> R:
        """Run the rule of `op`, and return what it returns."""
        return rule()

    def solver_arguments(
        self, solver: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        """Followed code calls one of SciPy's solvers. Returns the arguments to call it with."""
        return args, kwargs

    def __enter__(self) -> Self:
        context.monitors.append(self)
        monitoring.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        context.monitors.remove(self)
        monitoring.remove(self)


class Listener(Monitor):
    """A monitor that hears of each use of a tracked value, whichever recorder tracks it."""

    def hear(self, recorders: Recorders) -> Recorders:
        """Values with these recorders are being used. Returns the recorders of the result."""
        raise NotImplementedError


def announce(recorders: Recorders) -> Recorders:
    """Let each listener of this thread `hear` of a use."""
    for monitor in context.monitors:
        if isinstance(monitor, Listener):
            recorders = monitor.hear(recorders)
    return recorders


class Context(threading.local):
    """The state of one thread. `protocols` says what may be asked of the higher rooms in it."""

    follow: Follow
    """Set by `autodiff.follow`: makes a version of a function whose calls are followed."""

    devices: Devices
    """Set by `autodiff.devices`: runs operations and moves numbers while `placing` is not empty."""

    def __init__(self) -> None:
        self.recorders: list[Recorder] = []
        # Set by the layers above: the call follower, and the compiler's tracer.
        self.follower: Follower | None = None
        self.tracer: Tracer | None = None
        # The outermost call of a transform, and what its Tensors refer to: see `follow.scope`.
        self.scope: Scope | None = None
        self.mark: object = None
        # The memory that the tape has taken ownership of, by the id of the array that holds it.
        self.owned: dict[int, Owned] = {}
        # Storages whose plain memory was handed to library code, by the same key.
        self.borrowed: MutableMapping[int, Storage] | None = None
        # Inside custom_gradient: the values that left the tape. Elsewhere that is refused.
        self.leaked: list[Tensor] | None = None
        self.monitors: list[Monitor] = []


context = Context()

open_recorders: list[Recorder] = []
"""The recorders of every thread."""

monitoring: list[Monitor] = []
"""The monitors of every thread."""

selecting: list[Recorder] = []
"""The tracers that let the length of `x[mask]` vary. They must hear of each shape that is read."""

placing: list[Recorder] = []
"""The devices in use on every thread, but for the CPU. While it is empty, arrays hold numbers."""

lifting: set[int] = set()
"""The threads on which a plain array may have to be lifted to a Tensor. Usually none."""


def enter(recorder: Recorder) -> None:
    """Open `recorder` on this thread."""
    tuning.keep_freed_memory()
    tuning.raise_limits()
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
    release_limits()
    release_owned()


def release_limits() -> None:
    """Undo `tuning.raise_limits`. A transform waits for its end, when its tape has been freed."""
    if not open_recorders and context.scope is None:
        tuning.restore_limits()


class State(NamedTuple):
    """The part of a thread's Context that an exception may leave wrong."""

    recorders: list[Recorder]
    monitors: list[Monitor]
    follower: Follower | None
    tracer: Tracer | None
    leaked: list[Tensor] | None
    variables: contextvars.Context


def state() -> State:
    c, variables = context, contextvars.copy_context()
    return State(c.recorders[:], c.monitors[:], c.follower, c.tracer, c.leaked, variables)


def restore(before: State, error: BaseException) -> None:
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
    """Note that a rule may run the user's code again, so the Tensors that it holds must stay."""
    for recorder in context.recorders:
        recorder.calls_back = True


def release_owned() -> None:
    """Give owned arrays back, unless a recorder or a followed call still needs them."""
    if not context.recorders and context.follower is None:
        context.owned.clear()
        context.borrowed = None
        lifting.discard(threading.get_ident())


def mark_iteration() -> None:
    """Tell the compiler that an iteration begins or ends, so that iterations can share code."""
    if context.tracer is not None:
        context.tracer.cut()


@contextmanager
def unrolled_loops() -> Iterator[None]:
    """A block in which each operation of a loop is recorded, also under `jit`."""
    loops = context.tracer and context.tracer.loops
    if loops:
        loops.unrolling += 1
    try:
        yield
    finally:
        if loops:
            loops.unrolling -= 1


def is_tracing() -> bool:
    """Whether what runs now will be replayed on other numbers."""
    return context.tracer is not None


def captures() -> Captures:
    """Where to report a use of state from before the call. Without a tracer, nobody listens."""
    return NO_CAPTURES if context.tracer is None else context.tracer.captures


def present_follower() -> Follower:
    """The follower, for code that runs only while calls are followed."""
    assert context.follower is not None
    return context.follower


def note_effect(reason: str) -> None:
    """Tell the tracer, if there is one, of something that a replay would not do."""
    if context.tracer is not None:
        context.tracer.effect(reason)


def unfollowed(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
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
