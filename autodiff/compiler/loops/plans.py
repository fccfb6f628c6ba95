"""Plans: where a staged loop has left its variables, attributes, arrays and lists.

After each run a `Plan` is read from the arena. It names the memory that holds the results, and
says how they fit together: which option each variable has, and which arrays are views of one
another. A replay holds only while that `structure` is the recorded one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.steps import extent
from autodiff.compiler.loops.frontend.forms import Cells, Fixed, Options, Parts, Pointer, Scalar
from autodiff.compiler.loops.frontend.translate import Translation
from autodiff.compiler.loops.frontend.values import DEAD, Key, ListForm, Names
from autodiff.compiler.loops.ir import Region, Slab


class Exit(NamedTuple):
    """The cells of one value, without the pass that made them. Their places count words."""

    form: Any
    places: tuple[int, ...]
    regions: tuple[Region, ...]
    parts: tuple["Exit", ...]

    @classmethod
    def of(cls, cells: Cells, fixed: list[Any]) -> "Exit":
        form, regions = cells.form, tuple(address.region for address, _ in cells.cells)
        if type(form) is Fixed:  # a replay must not keep the object
            fixed.append(form.value)
            form = len(fixed) - 1
        elif type(form) in (Parts, Options):
            form = Options if type(form) is Options else Object(form.cls, form.names, ())
        parts = tuple(cls.of(part, fixed) for part in cells.parts)
        return cls(form, tuple(x.spans[0][0] // 8 for x in regions), regions, parts)


class Result(NamedTuple):
    """A scalar: the result of the loop at this position."""

    position: int


class Reference(NamedTuple):
    """An array or a list, `offset` bytes into one of the plan's blocks. An empty array has -1."""

    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    writeable: bool
    listed: ListForm | None


class Object(NamedTuple):
    """A tuple of that class, or with `names` a dict or an instance."""

    cls: type
    names: Names
    parts: tuple[Any, ...]


@dataclass
class Block:
    """One place of a buffer, of which `size` bytes are needed. `regions` decide its contents."""

    key: Key
    start: int
    regions: set[Region]
    source: Key  # its key if it is from outside, and otherwise None
    size: int = 0
    has_rows_taken: bool = False  # it is a list, and a result is an array inside it
    position: int | None = None  # among the results; None for unchanged memory from outside


@dataclass
class Plan:
    """The results of one run. Beside each slab are the regions that it depends on."""

    slabs: list[Slab] = field(default_factory=list)
    regions: list[set[Region]] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)  # of the slots, and then the changed lists
    jump: int = 0

    @property
    def structure(self) -> Any:
        return self.jump, self.values, [(x.size, x.position, x.source) for x in self.blocks]


class Layout(NamedTuple):
    """Where a buffer lies. One from outside has the `slab` of its source."""

    region: Region
    start: int
    size: int
    places: int
    dtype: np.dtype
    slab: Slab | None
    listed: ListForm | None


class Planner:
    """Reads Plans. It holds nothing of the recorded call but the forms of its values."""

    def __init__(self, translation: Translation, fixed: list[Any]) -> None:
        t = translation.context
        self.exits = [Exit.of(cells, fixed) for cells in translation.carried.cells.values()]
        self.jump, written = translation.control.jump, translation.written
        self.layouts = {
            key: Layout(
                x.region.root, x.start, x.size, x.count, x.dtype, x.slab, t.facts.lists.get(key)
            )
            for key, x in t.buffers.items()
        }
        self.changed = [key for key, x in self.layouts.items() if x.slab and key in written]

    def _all_exits(self) -> list[Exit]:
        found = list(self.exits)
        for each in found:
            found += each.parts
        return found

    def regions(self) -> set[Region]:
        """All that a Plan may read."""
        keys = [key for x in self._all_exits() if type(x.form) is Pointer for key in x.form.keys]
        cells = {region for each in self._all_exits() for region in each.regions}
        return cells | {self.layouts[key].region for key in (*keys, *self.changed)}

    def pointers(self) -> set[Region]:
        """The cells that say where an array or a list lies."""
        return {cell for x in self._all_exits() if type(x.form) is Pointer for cell in x.regions}

    def __call__(self, words: Sequence[int]) -> Plan:
        plan = Plan(jump=words[self.jump])
        plan.values = [self._value(plan, each, words) for each in self.exits]
        for key in self.changed:
            slab, listed = self.layouts[key][-2:]
            assert slab is not None
            form = Pointer(
                frozenset([key]), slab.shape, slab.strides, slab.dtype, True, False, listed
            )
            plan.values.append(self._reference(plan, form, [slab.offset], (), words))
        for block in plan.blocks:
            region, *_, dtype, slab, listed = self.layouts[block.key]
            if slab is None or (listed and (block.key in self.changed or block.has_rows_taken)):
                slab = Slab(
                    region, block.start, (block.size // dtype.itemsize,), (dtype.itemsize,), dtype
                )
            elif block.key not in self.changed:
                continue
            block.position = len(plan.slabs)
            plan.slabs.append(slab)
            plan.regions.append(block.regions)
        return plan

    def _value(self, plan: Plan, each: Exit, words: Sequence[int]) -> Any:
        form = each.form
        if type(form) is Scalar:
            place = each.regions[0], 8 * each.places[0], (), (), np.dtype(form.kind), form.kind
            plan.slabs.append(Slab(*place))
            plan.regions.append(set(each.regions))
            return Result(len(plan.slabs) - 1)
        if type(form) is Pointer:
            return self._reference(plan, form, [words[i] for i in each.places], each.regions, words)
        if form is Options:
            chosen = each.parts and each.parts[words[each.places[0]]]
            return self._value(plan, chosen, words) if chosen else DEAD
        if type(form) is int:
            return form
        return form._replace(parts=tuple(self._value(plan, part, words) for part in each.parts))

    def _reference(
        self, plan: Plan, form: Pointer, held: list[int], cells: Any, words: Sequence[int]
    ) -> Any:
        offset, *given = held
        varying = iter(given)
        shape, strides = (
            tuple(next(varying) if n is None else n for n in row)
            for row in (form.shape, form.strides)
        )
        if not offset:  # its cells have never been stored
            return DEAD
        if form.listed and form.listed.grows:
            shape = words[offset // 8 - 1], *shape[1:]
        if 0 in shape and not form.listed:
            return Reference(-1, 0, shape, strides, form.dtype, form.writeable, None)
        key, layout = next(
            (key, x)
            for key in form.keys
            if 0 <= offset - (x := self.layouts[key]).start < x.size * x.places
        )
        start = offset - (offset - layout.start) % layout.size
        number = next((i for i, x in enumerate(plan.blocks) if x.start == start), len(plan.blocks))
        if number == len(plan.blocks):
            plan.blocks.append(Block(key, start, {layout.region}, layout.slab and key))
        block = plan.blocks[number]
        if 0 not in shape:
            end = offset - start + extent(shape, strides)[1] + form.dtype.itemsize
            block.size = max(block.size, -(-end // layout.dtype.itemsize) * layout.dtype.itemsize)
        block.regions.update(cells)
        block.has_rows_taken |= bool(layout.listed and not form.listed)
        return Reference(
            number, offset - start, shape, strides, form.dtype, form.writeable, form.listed
        )
