"""Handover: gives the results of a staged loop to the frame and the objects that it has changed."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.loops.frontend import records
from autodiff.compiler.loops.frontend.context import Outside
from autodiff.compiler.loops.frontend.translate import Translation
from autodiff.compiler.loops.frontend.values import DEAD, UNBOUND, Key, ListForm, Row, Slot
from autodiff.compiler.loops.plans import Block, Object, Plan, Reference, Result
from autodiff.follow import hooks
from autodiff.tape import (
    Tensor,
    assign,
    concretise,
    concretise_shape,
    detached,
    listed,
    take_ownership,
    view_as,
    wrap,
)
from autodiff.tape.context import remembered
from autodiff.tape.extend import raw_storage
from gradients.errors import refusal
from gradients.operation import Array


class Handover:
    """Builds the values that a Plan describes from the `results` of its run, and assigns them.

    Attributes:
        copies: The lists and objects that it has parted from another name of theirs.
    """

    def __init__(
        self, translation: Translation, fixed: list[Any], plan: Plan, results: Sequence[Array]
    ) -> None:
        self.translation, self.fixed, self.plan, self.results = translation, fixed, plan, results
        self.buffers = translation.context.buffers
        self.made: dict[Any, Any] = {}  # each array and list, by where it lies
        # Dicts and instances by their class and names: the single ones, and those in lists.
        self.objects: list[tuple[Any, Any]] = []
        self.rows: list[tuple[Any, list[Any]]] = []
        self.copies: list[Any] = []
        self.wholes = [self._whole(block) for block in plan.blocks]

    def run(self, dead: Collection[Slot]) -> Any:
        """Assigns all but the `dead` slots. Returns the value of the loop's `return`, if any."""
        t, slots = self.translation.context, list(self.translation.carried.cells)
        edited = {key for write in t.writes if not write.appends for key in write.keys}
        for reference in self.plan.values[len(slots) :]:
            if reference.listed:
                self._update(reference, self.plan.blocks[reference.block].key in edited)
        planned = {slot: x for slot, x in zip(slots, self.plan.values) if slot not in dead}
        values = {slot: self._value(x) for slot, x in planned.items()}
        for slot, value in values.items():
            if type(slot.owner) is Outside and value is not DEAD and value is not UNBOUND:
                slot.owner.write(slot.name, value)
        self._protect_copies([x for value in planned.values() for x in _references(value)])
        return values.get(t.result_slot)

    def _whole(self, block: Block) -> Any:
        buffer = self.buffers[block.key]
        result = None if block.position is None else self.results[block.position]
        if type(buffer.source) in (Tensor, np.ndarray):
            if result is not None:
                assign(_tensor(buffer.source), ..., result)
            return hooks.lift(buffer.source)
        if buffer.source is not None:
            self._remember(block, buffer.source, 0, buffer.slab)
        return _writable(result)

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
        if type(planned) is Object:
            made = records.made_of(planned.cls, planned.names, [*map(self._value, planned.parts)])
            self.objects += [(planned[:2], made)] * (planned.names is not None)
            return made
        if planned is DEAD:
            return DEAD
        if planned.listed:
            return self._list(planned)
        if planned not in self.made or planned.block < 0:
            own = self._item_from_outside(planned)
            self.made[planned] = self._array(planned) if own is None else own
        return self.made[planned]

    def _item_from_outside(self, reference: Reference) -> Any:
        """The array that a list from outside has at this place, or None."""
        key = self.plan.blocks[reference.block].key if reference.block >= 0 else None
        form, buffer = self.translation.context.facts.lists.get(key), self.buffers.get(key)
        if not (form and buffer and buffer.slab) or form.row or form.levels[1:]:
            return None
        index, rest = divmod(reference.offset, buffer.slab.strides[0])
        layout = buffer.slab.shape[1:], buffer.slab.strides[1:]
        is_item = not rest and (reference.shape, reference.strides) == layout
        return (
            hooks.lift(buffer.source[index]) if is_item and index < buffer.slab.shape[0] else None
        )

    def _array(self, reference: Reference) -> Array:
        if reference.block < 0:
            return _writable(np.empty(reference.shape, reference.dtype))
        whole = self.wholes[reference.block]
        if self.plan.blocks[reference.block].key in self.translation.context.facts.lists:
            reference = reference._replace(writeable=True)  # it was only a copy that was not
        layout = reference.shape, reference.strides, reference.dtype
        data = concretise_shape(whole)
        if not reference.offset and (data.shape, data.strides, data.dtype) == layout:
            return whole
        return view_as(whole, partial(_onto, reference))

    # Lists.

    def _list(self, reference: Reference) -> Any:
        if self._place(reference) not in self.made:
            self.made[self._place(reference)] = _form(reference).levels[0](self._items(reference))
        return self.made[self._place(reference)]

    def _place(self, reference: Reference) -> tuple[int, int, int]:
        return self.plan.blocks[reference.block].start, reference.offset, len(reference.shape)

    def _items(self, reference: Reference, first: int = 0) -> list[Any]:
        form, count = _form(reference), reference.shape[0]
        if count == first:
            return []
        if form.row:
            return self._records(reference, form.row, first)
        if len(form.levels) == 1:
            array = self._array(reference._replace(listed=None))
            items = listed(array, form.kind or float, first)
            gaps = concretise(np.isnan(detached(array)[first:])) if form.has_gaps else ()
            for gap in np.flatnonzero(gaps):
                items[gap] = None
            return items
        if len(reference.shape) > 2 or not (width := reference.shape[1]):
            return [self._list(row) for row in _rows(reference)[first:]]
        flat = reference._replace(shape=(count * width,), strides=reference.strides[1:])
        entries = iter(listed(self._array(flat), form.kind, first * width))
        start, offset, _ = self._place(reference)
        return [
            self.made.setdefault((start, offset + i * reference.strides[0], 1), form.levels[1](row))
            for i, row in enumerate(zip(*[entries] * width), first)
        ]

    def _records(self, reference: Reference, row: Row, first: int) -> list[Any]:
        columns = []
        for (kind, shape), offset, strides in records.places(row):
            layout = (reference.shape[0], *shape), (reference.strides[0], *strides)
            at = reference.block, reference.offset + offset
            column = self._array(Reference(*at, *layout, reference.dtype, True, None))
            if np.dtype(kind) != column.dtype:
                column = (column if np.dtype(kind).kind == "f" else detached(column)).astype(kind)
            columns.append(listed(column, kind, first))
        if row.cls is tuple:
            return list(zip(*columns))
        made = [records.made_of(row.cls, row.names, parts) for parts in zip(*columns)]
        self.rows.append((row[:2], made))
        return made

    def _update(self, reference: Reference, is_edited: bool) -> None:
        """Change a list from outside in place."""
        real = self._list(reference)
        known = len(real)
        if is_edited and len(_form(reference).levels) > 1:
            for row in _rows(reference)[:known]:
                self._update(row, is_edited)
        elif is_edited and len(reference.shape) == 1 and type(real) is not tuple:
            hooks.call(real.clear)()
            known = 0
        if reference.shape[0] > known:
            hooks.call(real.extend)(self._items(reference, known))

    # A list in memory holds copies, where Python's would hold the arrays and lists themselves.

    def _protect_copies(self, references: list[Reference]) -> None:
        """Refuse a later write that would have to show in two places."""
        t, blocks = self.translation.context, self.plan.blocks
        ranks = self._shared({blocks[x.block].key for x in references if x.block >= 0})
        for block, whole in zip(blocks, self.wholes):
            is_taken = block.has_rows_taken and block.source is not None
            if (block.key in ranks or is_taken) and type(whole) is Tensor:
                _refuse_writes(whole)
        starts = {block.start: ranks.get(block.key, 0) for block in blocks}
        for place, value in self.made.items():
            if type(value) is list and place[2] <= starts[place[0]]:
                self.copies.append(value)
        for key in ranks.keys() & {key for copy in t.aliases for key in copy.keys}:
            if key in self.buffers and (slab := self.buffers[key].slab):
                self._protect(self.buffers[key].source, len(slab.shape) - ranks[key])
            elif key in t.facts.owners:
                self.copies.append(t.facts.owners[key].holder)
        # Two objects that look alike may be one, or the one that a list has.
        looks = Counter(look for look, _ in self.objects)
        looks.update(x.row[:2] for x in t.facts.lists.values() if x.row)
        self.copies += [x for look, x in self.objects if looks[look] > 1]
        self.copies += [x for look, rows in self.rows if look in dict(self.objects) for x in rows]

    def _shared(self, named: set[Key]) -> dict[Key, int]:
        """The buffers with parts that have another name, and the highest rank of such a part."""
        t, ranks = self.translation.context, dict[Key, int]()
        uses = Counter(key for copy in t.aliases for key in copy.keys)
        for copy in t.aliases:
            is_new = all(t.depths.get(key) == len(copy.loops) for key in copy.keys)
            is_only = is_new and not copy.carried and all(uses[key] == 1 for key in copy.keys)
            if not (is_only and copy.keys.isdisjoint(named | ranks.keys())):
                ranks |= {key: max(ranks.get(key, 0), copy.rank) for key in copy.keys | copy.into}
        return ranks

    def _protect(self, value: Any, depth: int) -> None:
        """The arrays in something from outside, and its lists from that `depth` on."""
        if type(value) in (Tensor, np.ndarray):
            if type(concretise_shape(value)) is np.ndarray:
                _refuse_writes(_tensor(value))
        elif type(value) in (list, tuple, deque):
            self.copies += [value] * (depth <= 0)
            for part in value:
                self._protect(part, depth - 1)


def _tensor(array: Any) -> Any:
    return array if type(array) is Tensor else take_ownership(array)


def _form(reference: Reference) -> ListForm:
    assert reference.listed is not None
    return reference.listed


def _references(planned: Any) -> Iterator[Reference]:
    if type(planned) is Reference:
        yield planned
    for part in planned.parts if type(planned) is Object else ():
        yield from _references(part)


def _writable(array: Any) -> Any:
    """A plain array of floats becomes a constant Tensor, which can take a watched value."""
    return wrap(array) if type(array) is np.ndarray and array.dtype.kind in "fc" else array


def _rows(reference: Reference) -> list[Reference]:
    form, (count, *shape), (stride, *strides) = _form(reference), reference.shape, reference.strides
    listed = ListForm(form.levels[1:], form.inner[1:], form.kind)
    row = reference._replace(shape=tuple(shape), strides=tuple(strides), listed=listed)
    return [row._replace(offset=row.offset + i * stride) for i in range(count)]


def _onto(reference: Reference, whole: np.ndarray) -> np.ndarray:
    _, offset, shape, strides, dtype, writeable, _ = reference
    view = np.ndarray(shape, dtype, whole.ravel("K"), offset, strides)
    view.flags.writeable &= writeable
    return view


def refuse_write() -> None:
    raise remembered(
        refusal(
            "This changes something that has two names: a compiled loop has put it into a list, "
            "read it from one, or kept it twice. One name has a copy, which would not change.",
            "Append a copy in that loop, or change a copy here.",
        )
    )


def _refuse_writes(array: Tensor) -> None:
    raw_storage(array[...]).before_write(refuse_write)
