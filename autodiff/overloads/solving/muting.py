"""Printing, logging and writing, which only the calls that SciPy makes may do."""

import csv
import io
import itertools
import logging
import os
import queue
from collections.abc import Callable
from functools import partial
from typing import Any

from autodiff.overloads.table import unsupported
from autodiff.tape.context import context

_LEVELS = {
    name: getattr(logging, name.upper())
    for name in ("debug", "info", "warning", "error", "critical")
} | {"exception": logging.ERROR}


def _skip(*args: Any, **kwargs: Any) -> None:
    context.tracer.skipped_output = True


def _log(level: int | None, logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
    if context.follow(logger.isEnabledFor)(args[0] if level is None else level):
        _skip()


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if "r" in mode:
        return _as_usual(open, file, mode, *args, **kwargs)
    _skip()
    return open(os.devnull, mode.replace("x", "w"), *args, **kwargs)


def _next(iterator: Any, /, *default: Any) -> Any:
    """A `count` cannot be put back, so it is not advanced."""
    shown = repr(iterator)[len("count(") : -1] if type(iterator) is itertools.count else ""
    if not shown.isdigit():
        if id(iterator) in context.tracer.iterators:
            unsupported(
                "A solver's callback that advances an iterator from outside",
                "The derivative has to call it again. Index a list with a counter instead.",
            )
        return _as_usual(next, iterator, *default)
    _skip()
    return int(shown)


def _as_usual(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    for resolved in context.follower.resolved:
        del resolved[id(callee)]
    usual = context.follower.resolve(callee)
    mute_output()
    return usual(*args, **kwargs)


def _table() -> dict[int, tuple[Any, Callable[..., Any]]]:
    rows = type(csv.writer(io.StringIO()))
    found: dict[Any, Callable[..., Any]] = dict.fromkeys(
        (print, io.TextIOWrapper.write, io.BufferedWriter.write, rows.writerow, rows.writerows),
        _skip,
    )
    queues = queue.Queue.put, queue.Queue.put_nowait, queue.SimpleQueue.put
    found.update(dict.fromkeys((*queues, io.StringIO.write), _skip))
    found.update({open: _open, next: _next})
    for name, level in (*_LEVELS.items(), ("log", None)):
        found[getattr(logging.Logger, name)] = partial(_log, level)
        found[getattr(logging, name)] = partial(_log, level, logging.root)
    return {id(callee): (callee, instead) for callee, instead in found.items()}


_SKIPPED = _table()


def mute_output() -> None:
    """For the rest of this followed call, output is noted on the ProgramRecorder and not made."""
    for resolved in context.follower.resolved:
        resolved.update(_SKIPPED)
