"""Constant Tensors that followed code stored in objects, which outlive the call.

They are only there so that watched values can be written into them. Left in a cache, they would
make later plain calls return Tensors, so they become plain arrays again.
"""

from contextlib import suppress
from typing import Any
from weakref import ref

from autodiff.tape.adoption import lend
from autodiff.tape.tensor import Tensor, node_of


class Leftovers:
    def __init__(self) -> None:
        self._attributes: dict[tuple[int, str], ref[Any]] = {}
        self._dicts: dict[int, dict[Any, Any]] = {}

    def note_attribute(self, owner: Any, name: str) -> None:
        known = self._attributes.get((id(owner), name))
        if (known is None or known() is None) and type(owner).__weakrefoffset__:
            self._attributes[id(owner), name] = ref(owner)

    def note_dict(self, owner: dict[Any, Any]) -> None:
        self._dicts[id(owner)] = owner

    def clear_up(self) -> None:
        for (_, name), reference in self._attributes.items():
            with suppress(AttributeError):  # it is gone, or has slots
                space = object.__getattribute__(reference(), "__dict__")
                if type(space) is dict and name in space:
                    space[name] = _plain(space[name])
        for owner in self._dicts.values():
            _plain(owner)


def _plain(value: Any, depth: int = 3) -> Any:
    kind = type(value)
    if kind is Tensor:
        return lend(value) if node_of(value) is None else value
    if depth and kind in (list, dict, tuple):
        places = list(value) if kind is dict else range(len(value))
        changed = {
            at: new for at in places if (new := _plain(value[at], depth - 1)) is not value[at]
        }
        if kind is tuple:
            return tuple(changed.get(at, value[at]) for at in places) if changed else value
        for at, new in changed.items():
            value[at] = new
    return value
