"""Outputs: prints, log records, warnings and writes to streams, which a replay makes in order."""

import csv
import io
import logging
import pprint
import sys
import warnings
from functools import partial
from typing import Any

from autodiff.compiler.effects.recipes import Call, Fixed
from autodiff.compiler.effects.texts import NotData, Texts, plain
from autodiff.compiler.guards import effects
from autodiff.overloads.tools import spelled
from autodiff.tape.context import context, unfollowed
from gradients.errors import calling_frame, relay_at
from gradients.origins import ENGINE

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_STREAMS = (io.TextIOWrapper, io.StringIO)
_ROWS = type(csv.writer(io.StringIO()))
_PRINTS = (print, pprint.pprint, pprint.pp)

# Those whose first argument is where the output goes.
_METHODS = frozenset(
    {
        *(getattr(kind, name) for kind in _STREAMS for name in ("write", "writelines", "flush")),
        *(getattr(kind, x) for kind in (logging.Logger, logging.LoggerAdapter) for x in _LEVELS),
        *(_ROWS.writerow, _ROWS.writerows, io.TextIOWrapper.close),
    }
)
OUTPUTS = _METHODS | {*_PRINTS, warnings.warn, open, *(getattr(logging, x) for x in _LEVELS)}


class Outputs:
    """The outputs of one recording, as the `calls` that make them."""

    def __init__(self, texts: Texts) -> None:
        self.texts, self.recipes, self.tracer = texts, texts.recipes, texts.tracer
        self.calls: list[Call] = []
        self._streams = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._filters = warnings.filters
        self._opened: list[Any] = []

    def make(self, callee: Any, args: Any, kwargs: Any) -> Any:
        """Make the call, and record it. NotImplemented if a replay could not repeat it."""
        if not self._is_repeatable(callee, args, kwargs):
            return NotImplemented
        if effects.deciding_query(callee, args, kwargs):  # the logger is off, which is a guard
            return self.tracer.captures.call(callee, args, kwargs)
        frame, kwargs, first = calling_frame(ENGINE), dict(kwargs), int(callee in _METHODS)
        if callee is warnings.warn and len(args) == 3:
            args, kwargs["stacklevel"] = args[:2], args[2]
        for _ in range(kwargs.pop("stacklevel", 1) - 1):
            frame = frame.f_back or frame
        named = {name: kwargs.pop(name) for name in ("file", "stream") if kwargs.get(name)}
        targets = list(map(self._target, (*args[:first], *named.values())))
        if None in targets:
            return NotImplemented
        if callee is print:
            args = tuple(map(context.follow(str), args))
        varying: list[Any] = []
        try:
            data, options = self.texts.frozen((tuple(args[first:]), kwargs), varying)
        except (NotData, RecursionError):
            return NotImplemented
        self._close_files()
        relay = relay_at(frame)
        try:
            result = unfollowed(
                relay, callee, *args[:first], *plain(data), **plain(options), **named
            )
        except Exception as error:
            self.tracer.effect(effects.after_error(error))
            raise
        if first:  # `sys.stdout` may be of another class by then
            callee = partial(_method, relay, callee.__name__)
        function = self.texts.as_now(callee if first else partial(relay, callee), varying)
        call = Call(
            function, (*targets[:first], *data), options | dict(zip(named, targets[first:]))
        )
        self.calls.append(call)
        if first and type(args[0]) is _ROWS:
            spelled(args, str(plain(data)))
        if callee is open:
            self._opened.append(result)
            self.recipes.origins[id(result)] = result, call
        elif varying and result is not None:  # how much was written
            return self.texts.add(result, call, varying, self.texts.use)
        return result

    def finish(self) -> list[Call]:
        self._close_files()
        if self._opened:
            self.tracer.effect("it leaves a file open\nOpen it in a `with` block, or beforehand.")
        return self.calls

    def _is_repeatable(self, callee: Any, args: Any, kwargs: Any) -> bool:
        if callee is open:
            mode = kwargs.get("mode", args[1] if args[1:] else "r")
            return bool(args) and type(mode) is str and mode.strip("t") in ("w", "a")
        if callee is warnings.warn:
            return warnings.filters is self._filters and not effects.is_librarys_call()
        if callee in _PRINTS:
            return sys.stdout is self._streams["stdout"]
        return bool(args or callee not in _METHODS) and not (
            kwargs.get("exc_info") or kwargs.get("stack_info")
        )

    def _target(self, target: Any) -> Any:
        """How a replay finds a stream or a logger. None if this call has made it."""
        state = self.recipes.state
        names = [name for name, stream in self._streams.items() if stream is target]
        if (path := state.path(target)) is not None:
            for name in filter(partial(state.once, "stream"), names):  # either name may be meant
                state.guards.require(f"{state.guards.name(sys)}.{name} is {path.name}", path)
            return target
        if isinstance(target, logging.Logger):
            return Fixed(target) if target is logging.getLogger(target.name) else None
        if id(target) in self.recipes.origins:
            return target
        return Call(getattr, (sys, names[0]), {}) if names else None

    def _close_files(self) -> None:
        """Record what the ends of `with` blocks have done, which no hook sees."""
        self.calls += [Call(type(file).close, (file,), {}) for file in self._opened if file.closed]
        self._opened = [file for file in self._opened if not file.closed]


def _method(relay: Any, name: str, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    return relay(getattr(target, name), *args, **kwargs)
