"""Muting a dry run: only the calls that SciPy makes of a callback may print, log or write."""

import csv
import io
import itertools
import logging
import os
import queue
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from autodiff.overloads.table import unsupported
from autodiff.tape.context import context

_LEVELS = {
    name: getattr(logging, name.upper())
    for name in ("debug", "info", "warning", "error", "critical")
} | {"exception": logging.ERROR}

_Rows = type(csv.writer(io.StringIO()))
_WRITERS = (
    *(print, io.TextIOWrapper.write, io.BufferedWriter.write, io.StringIO.write),
    *(_Rows.writerow, _Rows.writerows),
    *(queue.Queue.put, queue.Queue.put_nowait, queue.SimpleQueue.put),
)


class Muting:
    """Replacements, in one followed call, for the callables whose effects cannot be undone.

    Attributes:
        iterators: The ids of captured iterators, which must not advance.
        has_muted: Whether the call would have made any output.
    """

    def __init__(self, iterators: Collection[int]) -> None:
        self.iterators, self.has_muted = iterators, False
        table: dict[Any, Callable[..., Any]] = dict.fromkeys(_WRITERS, self._skip)
        table |= {open: self._open, next: self._next}
        for name, level in (*_LEVELS.items(), ("log", None)):
            table[getattr(logging.Logger, name)] = partial(self._log, level)
            table[getattr(logging, name)] = partial(self._log, level, logging.root)
        self._table = {id(callee): (callee, instead) for callee, instead in table.items()}

    def start(self) -> None:
        """Mute the rest of the present followed call."""
        assert context.follower is not None
        self._follower = context.follower
        for resolved in self._follower.resolved:
            resolved.update(self._table)

    def close(self) -> None:
        """Break the cycles, which would keep the call's Tensors alive."""
        vars(self).pop("_follower", None)
        self._table.clear()

    def _skip(self, /, *args: Any, **kwargs: Any) -> None:
        self.has_muted = True

    def _log(self, level: int | None, logger: logging.Logger, /, *args: Any, **kwargs: Any) -> None:
        if context.follow(logger.isEnabledFor)(args[0] if level is None else level):
            self._skip()

    def _open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if "r" in mode:
            return self._unmuted(open, file, mode, *args, **kwargs)
        self._skip()
        return open(os.devnull, mode.replace("x", "w"), *args, **kwargs)

    def _next(self, iterator: Any, /, *default: Any) -> Any:
        """A `count` cannot be put back, so it is not advanced."""
        shown = repr(iterator)[len("count(") : -1] if type(iterator) is itertools.count else ""
        if shown.isdigit():
            self._skip()
            return int(shown)
        if id(iterator) in self.iterators:
            unsupported(
                "A solver's callback that advances an iterator from outside",
                "The derivative has to call it again. Index a list with a counter instead.",
            )
        return self._unmuted(next, iterator, *default)

    def _unmuted(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        for resolved in self._follower.resolved:
            del resolved[id(callee)]
        usual = self._follower.resolve(callee)
        self.start()
        return usual(*args, **kwargs)
