"""Handover: gives the results of a staged loop to the frame and the objects that it has changed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.loops.frontend.context import Buffer, Outside
from autodiff.compiler.loops.frontend.translate import Translation
from autodiff.compiler.loops.frontend.values import DEAD, UNBOUND, ListForm
from autodiff.compiler.loops.plans import Block, Plan, Reference, Result, Tuple
from autodiff.follow import hooks
from autodiff.tape import Tensor, assign, concretise_shape, listed, take_ownership, view_as, wrap
from autodiff.tape.context import remembered
from autodiff.tape.extend import raw_storage
from gradients.errors import refusal
from gradients.operation import Array


class Handover:
    """Builds the values that a Plan describes from the `results` of its run, and assigns them."""

    def __init__(
        self, translation: Translation, fixed: list[Any], plan: Plan, results: Sequence[Array]
    ) -> None:
        self.translation, self.fixed, self.plan, self.results = translation, fixed, plan, results
        self.buffers = translation.context.buffers
        self.made: dict[Any, Any] = {}  # each array and list, by where it lies
        self.wholes = [self._whole(block) for block in plan.blocks]

    def run(self) -> Any:
        """Returns the value of the loop's `return`, if it has one."""
        t, slots = self.translation.context, list(self.translation.carried.cells)
        edited = {key for x in t.accesses if x.is_write and not x.appends for key in x.keys}
        for reference in self.plan.values[len(slots) :]:
            if reference.listed:
                self._update(reference, self.plan.blocks[reference.block].key in edited)
        values = dict(zip(slots, map(self._value, self.plan.values)))
        for slot, value in values.items():
            if type(slot.owner) is Outside and value is not DEAD and value is not UNBOUND:
                slot.owner.write(slot.name, value)
        for access in t.accesses:
            for key in () if access.is_write else access.keys & self.buffers.keys():
                if type(self.buffers[key].source) in (Tensor, np.ndarray):
                    _refuse_writes(self._tensor(self.buffers[key]))
        return values.get(t.result_slot)

    def _whole(self, block: Block) -> Any:
        buffer = self.buffers[block.key]
        result = None if block.position is None else self.results[block.position]
        if type(buffer.source) in (Tensor, np.ndarray):
            if result is not None:
                assign(self._tensor(buffer), ..., result)
            return hooks.lift(buffer.source)
        if buffer.source is not None:
            self._remember(block, buffer.source, 0, buffer.slab)
        result = _writable(result)
        if block.is_copied and type(result) is Tensor:
            _refuse_writes(result)
        return result

    @staticmethod
    def _tensor(buffer: Buffer) -> Any:
        source = buffer.source
        return source if type(source) is Tensor else take_ownership(source)

    def _remember(
        self, block: Block, sequence: Any, offset: int, slab: Any, depth: int = 0
    ) -> None:
        """A list from outside, and those inside it, stay the objects that they are."""
        self.made[block.start, offset, len(slab.shape) - depth] = sequence
        if depth + 1 < len(slab.shape) and sequence and type(sequence[0]) is list:
            for i, part in enumerate(sequence):
                self._remember(block, part, offset + i * slab.strides[depth], slab, depth + 1)

    def _value(self, planned: Any) -> Any:
        if type(planned) is int:
            return self.fixed[planned]
        if type(planned) is Result:
            return self.results[planned.position]
        if type(planned) is Tuple:
            return tuple.__new__(planned.cls, map(self._value, planned.parts))
        if planned is DEAD:
            return DEAD
        if planned.listed:
            return self._list(planned)
        if planned not in self.made or planned.block < 0:
            self.made[planned] = self._array(planned)
        return self.made[planned]

    def _array(self, reference: Reference) -> Array:
        if reference.block < 0:
            return _writable(np.empty(reference.shape, reference.dtype))
        whole = self.wholes[reference.block]
        layout = reference.shape, reference.strides, reference.dtype
        data = concretise_shape(whole)
        if not reference.offset and (data.shape, data.strides, data.dtype) == layout:
            return whole
        return view_as(whole, partial(_onto, reference))

    def _list(self, reference: Reference) -> Any:
        place = self.plan.blocks[reference.block].start, reference.offset, len(reference.shape)
        if place not in self.made:
            assert reference.listed is not None
            self.made[place] = reference.listed.levels[0](self._items(reference))
        return self.made[place]

    def _items(self, reference: Reference, first: int = 0) -> list[Any]:
        form, count = reference.listed, reference.shape[0]
        assert form is not None
        if count == first:
            return []
        if len(form.levels) == 1:
            return listed(self._array(reference._replace(listed=None)), form.kind, first)
        return [self._list(row) for row in _rows(reference)[first:]]

    def _update(self, reference: Reference, is_edited: bool) -> None:
        """Change a list from outside in place."""
        real = self._list(reference)
        known = len(real)
        if is_edited and len(reference.listed.levels) > 1:  # type: ignore[union-attr]
            for row in _rows(reference)[:known]:
                self._update(row, is_edited)
        elif is_edited and len(reference.shape) == 1 and type(real) is list:
            hooks.items(real)[:] = self._items(reference)
            return
        if reference.shape[0] > known:
            hooks.call(real.extend)(self._items(reference, known))


def _writable(array: Any) -> Any:
    """A plain array of floats becomes a constant Tensor, which can take a watched value."""
    return wrap(array) if type(array) is np.ndarray and array.dtype.kind in "fc" else array


def _rows(reference: Reference) -> list[Reference]:
    form, (count, *shape), (stride, *strides) = reference.listed, reference.shape, reference.strides
    assert form is not None
    listed = ListForm(form.levels[1:], form.inner[1:], form.kind)
    row = reference._replace(shape=tuple(shape), strides=tuple(strides), listed=listed)
    return [row._replace(offset=row.offset + i * stride) for i in range(count)]


def _onto(reference: Reference, whole: np.ndarray) -> np.ndarray:
    _, offset, shape, strides, dtype, writeable, _ = reference
    view = np.ndarray(shape, dtype, whole.ravel("K"), offset, strides)
    view.flags.writeable &= writeable
    return view


def _refuse_writes(array: Tensor) -> None:
    def refuse() -> None:
        raise remembered(
            refusal(
                "This writes to an array that a compiled loop has put into a list, or read from "
                "one. The list holds a copy, which would not change with it.",
                "Append a copy in that loop, or write to a copy here.",
            )
        )

    raw_storage(array[...]).before_write(refuse)
