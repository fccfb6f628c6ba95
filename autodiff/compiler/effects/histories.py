"""Histories: captured lists and deques that the function appends to, such as one of losses.

A guard on their contents would fail at every call. So once a recording has seen one grow, later
ones give the function a Proxy in its place, and guard only what it reads: the length, or an entry
near an end. Any other use *exposes* the history, and the recording is void.
"""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from autodiff.compiler.effects.substitutes import convert, release, substitute, value_of
from autodiff.compiler.guards.captured_state import CapturedState, is_number
from autodiff.compiler.guards.check import Path
from autodiff.follow.scalars import lifted_scalars
from autodiff.tape.context import captures, context

_APPEND = (list.append, deque.append)
_EXTEND = (list.extend, deque.extend, operator.iadd)


class History:
    """One such list or deque in one recording."""

    def __init__(self, state: CapturedState, real: Any, path: Path) -> None:
        self.state, self.real, self.path = state, real, path
        self.initial, self.added = list(real), list[Any]()
        self.is_exposed = False
        self.proxy = substitute(real, self._listen)
        self._room = getattr(real, "maxlen", None)
        self._entries: dict[int, Any] = {}
        self._length: Any = None
        state.guards.same_type(path, real)
        if type(real) is deque:
            state.guards.require(f"{path.name}.maxlen == {self._room}", path)
        lifted_scalars[id(real)] = self._seen

    def close(self) -> None:
        release(self.proxy)
        lifted_scalars.pop(id(self.real), None)

    def has_only_grown(self) -> bool:
        expected = deque([*self.initial, *self.added], self._room)
        return not self.is_exposed and list(map(id, expected)) == list(map(id, self.real))

    def use(self, function: Callable[..., Any], args: Any) -> Any:
        """`function(history, *args)`, or NotImplemented if that needs all of it."""
        if self.is_exposed or context.tracer is not self.state.tracer or self._room == 0:
            return NotImplemented
        if len(args) == 1 and (function in _APPEND or function in _EXTEND):
            if function in _EXTEND:
                captures().stepped(args[0])
            new = list(args if function in _APPEND else args[0])
            self.added += new
            self.real.extend(new)
            return self.proxy if function is operator.iadd else None
        if (function is bool and not args) or (function is convert and args[0] is bool):
            return bool(self.added) or self._has(1)
        if function is len and not args:
            return self._traced_length()
        return self._near_an_end(*args) if function is operator.getitem else NotImplemented

    def _seen(self) -> Any:
        """What followed code loads in the place of the list."""
        if context.tracer is self.state.tracer:
            return self.proxy
        self.is_exposed |= self.state.tracer in context.recorders
        return self.real

    def _listen(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = self.use(function, args[1:]) if args[0] is self.proxy else NotImplemented
        if result is NotImplemented:
            self.is_exposed = True
            result = function(*map(value_of, args), **kwargs)
        return result

    def _traced_length(self) -> Any:
        if self._length is None:
            fetched = self.state.guards.fetch(f"len({self.path.name})", self.path.text)
            self._length = self.state.lift(len(self.initial), fetched)
        length = self._length + len(self.added)
        return length if self._room is None or length < self._room else self._room

    def _has(self, count: int) -> bool:
        """Whether the call found at least so many entries. That becomes a guard."""
        answer = len(self.initial) >= count
        if self.state.once(self.path, count):
            self.state.guards.require(f"(len({self.path.name}) >= {count}) is {answer}", self.path)
        return answer

    def _near_an_end(self, index: Any) -> Any:
        """`history[index]`, for an index such as 0, -1 or `-5:`."""
        if type(index) is slice and type(self.real) is list:
            start = index.start
            if type(start) is int and start < 0 and index.stop is None and index.step is None:
                older = range(-start - len(self.added), 0, -1)
                return [self._entry(-i) for i in older if self._has(i)] + self.added[start:]
        elif type(index) is int and -len(self.real) <= index < 0:
            is_new = -index <= len(self.added)
            return self.added[index] if is_new else self._entry(index + len(self.added))
        elif type(index) is int and self._room is None and 0 <= index < len(self.initial):
            return self._entry(index)
        return NotImplemented

    def _entry(self, index: int) -> Any:
        """One of the entries that the call found. A number is an input."""
        if index not in self._entries:
            expression, text = f"{self.path.name}[{index}]", f"{self.path.text}[{index}]"
            self._entries[index] = self._lifted(self.initial[index], expression, text)
        return self._entries[index]

    def _lifted(self, value: Any, expression: str, text: str) -> Any:
        if is_number(value):
            return self.state.lift(value, self.state.guards.fetch(expression, text))
        if type(value) is not tuple:
            self.state.capture(value, expression, text)
            return value
        row = self.state.guards.fetch(expression, text)
        self.state.guards.require(
            f"type({row.name}) is tuple and len({row.name}) == {len(value)}", row
        )
        return tuple(self._lifted(x, f"{row.name}[{i}]", text) for i, x in enumerate(value))
