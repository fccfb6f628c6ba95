"""After a recording with effects: plain values in the place of the Tensors that it left behind."""

from collections import deque
from typing import Any

from autodiff.compiler.tracing import objects
from autodiff.compiler.tracing.arguments import Arguments, is_namedtuple
from autodiff.compiler.tracing.captures import Captures
from autodiff.follow.source import original_of
from autodiff.follow.swaps import unswapped_code
from autodiff.tape.tensor import Tensor

_DEEPEST = 8


class Leftovers:
    """Looks only where the function may have stored something, and within what it put there."""

    def __init__(self, captures: Captures) -> None:
        self.captures, self.older = captures, captures.older
        self._seen = set(self.older.objects)

    def clear(self, arguments: Arguments) -> None:
        for value, _ in self.older.objects.values():
            self._items(value, 0)
        for given, *_ in arguments.containers:
            self._items(given, 0)
        for (_, name), owner in self.captures.attributes.items():
            self._attribute(owner, name, 0)
        for function in self.older.functions:
            names = objects.globals_used(original_of(unswapped_code(function)))
            self._entries(function.__globals__, function.__globals__.keys() & names, 0)
            for cell in filter(objects.is_filled, function.__closure__ or ()):
                if (plain := self.plain(cell.cell_contents)) is not cell.cell_contents:
                    cell.cell_contents = plain

    def plain(self, value: Any, depth: int = 0) -> Any:
        if id(value) in self._seen or depth > _DEEPEST:
            return value
        if type(value) is Tensor:
            return value._plain
        if type(value) is tuple or is_namedtuple(value):
            items = [self.plain(item, depth + 1) for item in value]
            same = all(new is old for new, old in zip(items, value))
            return value if same else getattr(type(value), "_make", tuple)(items)
        if issubclass(type(value), list | deque | dict):
            self._seen.add(id(value))
            self._items(value, depth + 1)
        elif objects.is_record(value) and not issubclass(type(value), Tensor):
            self._seen.add(id(value))
            for name in objects.state_names(value):
                self._attribute(value, name, depth + 1)
        return value

    def _items(self, container: Any, depth: int) -> None:
        if issubclass(type(container), dict):
            self._entries(container, list(container), depth)
        elif issubclass(type(container), list | deque):
            self._entries(container, range(len(container)), depth)

    def _entries(self, container: Any, keys: Any, depth: int) -> None:
        for key in keys:
            value = container[key]
            if (plain := self.plain(value, depth)) is not value:
                container[key] = plain

    def _attribute(self, owner: Any, name: str, depth: int) -> None:
        if name in objects.own_attributes(owner) or name in objects.state_names(owner):
            value = getattr(owner, name, None)
            if (plain := self.plain(value, depth)) is not value:
                (type if isinstance(owner, type) else object).__setattr__(owner, name, plain)  # type: ignore[attr-defined]
