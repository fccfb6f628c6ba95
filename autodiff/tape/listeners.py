"""Listeners: monitors that hear of each use of a tracked value, whichever recorder tracks it."""

from autodiff.tape.context import Monitor, context
from autodiff.tape.node import Recorder


class Listener(Monitor):
    def hear(self, tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
        """Values with these recorders are being used. Returns the recorders of the result."""
        raise NotImplementedError


def announce(tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
    """Let each listener of this thread `hear` of a use."""
    for monitor in context.monitors:
        if isinstance(monitor, Listener):
            tapes = monitor.hear(tapes)
    return tapes
