"""The arguments of a recorded call: arrays and floats among them become traced Tensors."""

from typing import Any

import numpy as np

from autodiff.compiler.tracing.guards import Path
from autodiff.compiler.tracing.older import Older, is_number, is_numeric
from autodiff.tape.tensor import Tensor, wrap
from gradients.errors import refusal
from gradients.regions import is_compact


class Arguments:
    def __init__(self, older: Older) -> None:
        self.older = older
        self.arrays: list[tuple[np.ndarray, Tensor, int]] = []
        # The caller's list or dict, the twin that the function gets, its entries, and its text.
        self.containers: list[tuple[Any, Any, list[Any], str]] = []

    def traced(self, value: Any, path: Path) -> Any:
        older, guards, v, kind = self.older, self.older.guards, path.name, type(value)
        if is_numeric(value):
            compact = is_compact(value)
            guards.like(path, value, strides=compact)
            data = value if compact else np.array(value, order="C")
            node = older.add_input(v if compact else f"array({v}, order='C')", data, v)
            self.arrays.append((value, wrap(data, node), node.place[0][0]))
            older.arguments[id(self.arrays[-1][1])] = value, path
            return self.arrays[-1][1]
        # A known integer makes better code, so it is an input only once it has changed.
        if older.varies(value, path.text) if kind is int else is_number(value):
            return older.number(value, path)
        if kind not in (list, dict, tuple) and not is_namedtuple(value):
            older.capture(value, v, path.text)
            return value
        guards.require(f"type({v}) is {guards.name(kind)} and len({v}) == {len(value)}", path)
        keys = list(value) if kind is dict else range(len(value))
        if kind is dict and value:
            guards.require(f"list({v}) == {guards.name(keys)}", path)
        items = []
        for key in keys:
            step = f"{v}[{guards.name(key) if kind is dict else key}]"
            items.append(self.traced(value[key], guards.fetch(step, f"{path.text}[{key!r}]")))
        if isinstance(value, tuple):
            return getattr(kind, "_make", tuple)(items)
        twin = dict(zip(keys, items)) if kind is dict else items
        if v != "kwargs":
            self.containers.append((value, twin, _entries(twin), path.text))
        return twin

    def hand_back(self) -> None:
        """What the function did to its copies of the arguments, it did for the caller."""
        tracer = self.older.tracer
        for given, tensor, buffer in self.arrays:
            if buffer in tracer.written and tensor._plain is not given:
                given[...] = tensor._plain
        originals = {id(tensor): given for given, tensor, _ in self.arrays}
        originals |= {id(twin): given for given, twin, _, _ in self.containers}
        for given, twin, before, text in self.containers:
            if list(map(id, _entries(twin))) != list(map(id, before)):
                tracer.effect(f"it changes {text}")
                items = twin.values() if type(twin) is dict else twin
                plain = [originals.get(id(item), item) for item in items]
                given.clear()
                given.update(zip(twin, plain)) if type(given) is dict else given.extend(plain)

    def refuse_overlaps(self) -> None:
        written = self.older.tracer.written
        arrays = [(given, buffer) for given, _, buffer in self.arrays] + self.older.arrays
        for first, buffer in arrays if written else ():
            if buffer in written and any(
                other != buffer and np.shares_memory(first, second) for second, other in arrays
            ):
                raise refusal(
                    "The function writes to an argument that overlaps another array that it uses.",
                    "Pass a copy of one of them.",
                )


def is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_make")


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)
