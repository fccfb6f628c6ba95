"""The arguments of a recorded call: arrays and floats among them become traced Tensors."""

from typing import Any

import numpy as np

from autodiff.compiler.guards.captured_state import (
    CapturedState,
    Input,
    is_number,
    is_passed_by_value,
)
from autodiff.compiler.guards.check import Path
from autodiff.compiler.guards.strided import Padding, View
from autodiff.overloads.opaque import is_numeric
from autodiff.tape import Tensor, Variable, owner_of, raw_value, walker, wrap
from gradients.errors import refusal
from gradients.regions import is_compact


class Arguments:
    """Makes traced copies of a call's arguments, and hands writes to them back to the caller."""

    def __init__(self, state: CapturedState) -> None:
        self.state = state
        self.arrays: list[tuple[np.ndarray, Tensor, int]] = []
        # The caller's list or dict, the copy that the function gets, and its first contents.
        self.containers: list[tuple[Any, Any, list[Any]]] = []

    def traced(self, value: Any, path: Path) -> Any:
        state, v, kind = self.state, path.name, type(value)
        if is_numeric(value):
            return self._array(value, path)
        # A known integer makes better code, so it is an input only once it has changed.
        if state.should_lift(value, path.text) if kind is int else is_number(value):
            return state.lift(value, path)
        if not is_passed_by_value(value) or path.text in state.stores.changing:
            state.capture(value, v, path.text)
            return value
        items = [self.traced(x, state.guards.fetch(*at)) for x, *at in state.parts(value, path)]
        copy = walker.rebuilt(value, items)
        if not isinstance(value, walker.FIXED) and v != "kwargs":
            self.containers.append((value, copy, walker.contents(copy)))
            state.stores.container(copy, path, items, is_copy=True)
        return copy

    def _array(self, array: np.ndarray, path: Path) -> Tensor:
        state, v = self.state, path.name
        state.guards.like(path, array)
        if is_compact(array):
            node = state.add_input(v, array, v)
            tensor = wrap(array, node)
        else:
            padding = Padding(array)
            block = padding(array)
            node = state.add_input(f"{state.guards.name(padding)}({v})", block, v, padding)
            tensor = wrap(block, node)[padding.index]
        self.arrays.append((array, tensor, node.place[0][0]))
        state.arguments[id(tensor)] = array, path
        return tensor

    def located(self, item: Input, data: np.ndarray) -> tuple[np.ndarray, View | None]:
        """The caller's array for an input, and where in it `data` lies unless they are the same."""
        if item.padding is None:
            return item.data, None if data is item.data else View.between(item.data, data)
        given, tensor = next(entry[:2] for entry in self.arrays if entry[2] == item.place[0])
        return given, None if data is raw_value(tensor) else item.padding.view(item.data, data)

    def plain(self, tensor: Tensor) -> Any:
        """What the caller gets for a Tensor in the result."""
        data = raw_value(tensor)
        if isinstance(tensor, Variable) or type(data) is not np.ndarray:
            return tensor if isinstance(tensor, Variable) else data
        owner = owner_of(data)
        for item in self.state.inputs:
            if item.padding is not None and owner_of(item.data) is owner:
                given, view = self.located(item, data)
                return given if view is None else view.of(given)
            if item.origin is None and item.data is owner:
                return data.copy("K")  # a Variable's own memory
        return data

    def hand_back(self) -> None:
        """What the function did to its copies of the arguments, it did for the caller."""
        tracer = self.state.tracer
        for given, tensor, buffer in self.arrays:
            if buffer in tracer.written and raw_value(tensor) is not given:
                given[...] = raw_value(tensor)
        originals = {id(tensor): given for given, tensor, _ in self.arrays}
        originals |= {id(copy): given for given, copy, _ in self.containers}
        for given, copy, before in self.containers:
            if list(map(id, walker.contents(copy))) != list(map(id, before)):
                plain = [originals.get(id(item), item) for item in walker.items(copy) or ()]
                given.clear()
                given.update(zip(copy, plain)) if type(given) is dict else given.extend(plain)

    def refuse_overlaps(self) -> None:
        written = self.state.tracer.written
        arrays = [(given, buffer) for given, _, buffer in self.arrays] + self.state.arrays
        for first, buffer in arrays if written else ():
            if buffer in written and any(
                other != buffer and np.shares_memory(first, second) for second, other in arrays
            ):
                raise refusal(
                    "The function writes to an argument that overlaps another array that it uses.",
                    "Pass a copy of one of them.",
                )
