"""Lists in a staged loop.

A short list that is used only at known positions has a slot for each item. Any other lies in
memory, as an array with a `ListForm`. A pass that finds out that a list must, restarts.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autodiff.compiler.ir.steps import INDEX
from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, indexing, outside, records
from autodiff.compiler.loops.frontend.context import ROOM, Context, Restart
from autodiff.compiler.loops.frontend.values import (
    KEYS,
    Formula,
    Key,
    ListForm,
    Made,
    Record,
    Slot,
    Steps,
    View,
    is_array,
    is_list,
    taken_apart,
)
from autodiff.compiler.loops.ir import Address, Int, Slab, Unstageable
from autodiff.compiler.loops.numbers import (
    Number,
    calculate,
    is_native,
    is_number,
    kind_of,
    promoted,
)
from autodiff.follow import hooks
from autodiff.tape import concretise_shape, kinds_in

SHORT = 16
"""A longer list of numbers or arrays always lies in memory."""

MOST_OBJECTS = 64
"""Other items, up to which a loop over them is unrolled."""

_MOST_BYTES = 2**25  # that are set aside for a list whose length is only a guess
_DOUBLES = (float, np.float64)
_MIXED = "a list in it holds things other than numbers or arrays of one shape"


# Forms.


def merged(a: ListForm, b: ListForm) -> ListForm:
    """The form that covers the items of both, for a container like the first."""
    traits: Any = {"grows": a.grows or b.grows, "has_gaps": a.has_gaps or b.has_gaps}
    b = b._replace(levels=(a.levels[0], *b.levels[1:]))
    if traits["has_gaps"] and any(x.inner or x.kind not in (None, *_DOUBLES) for x in (a, b)):
        raise Unstageable(_MIXED)
    if a.kind is None or b.kind is None:
        return (b if a.kind is None else a)._replace(**traits)
    row = records.merged(a.row, b.row)
    if a[:2] != b[:2] or (_holds_arrays(a) and a.kind is not b.kind):
        raise Unstageable(_MIXED)
    if row is None and (a.row or b.row):
        raise Unstageable(_MIXED)
    return a._replace(kind=promoted(a.kind, b.kind), row=row, **traits)


def _holds_arrays(form: ListForm) -> bool:
    return len(form.inner) >= len(form.levels)


def _holding(t: Context, item: Any, is_inner: bool = False) -> ListForm:
    """The form of a list of such items. One that `is_inner` to another has no Rows."""
    if is_number(item):
        return ListForm(kind=kind_of(item))
    if is_array(item) and item.shape and arrays.is_fixed(item.shape):
        return ListForm(inner=item.shape, kind=item.dtype.type)
    item = item if is_inner else records.frozen(t, item, 0)
    if not is_inner and (type(item) is Record or issubclass(type(item), tuple)):
        cls, names, parts = taken_apart(item)
        if form := records.list_form(cls, names, [_holding(t, x, True) for x in parts]):
            return form
    if type(item) is View and item.listed is not None and arrays.is_fixed(item.shape):
        own, count = item.listed, item.shape[0]  # of one that grows, as many as are expected
    elif type(item) is tuple or (is_list(item) and type(item) is not View):
        values = items(t, item)
        forms = [_holding(t, x, True) for x in values]
        if len({np.dtype(form.kind).kind for form in forms}) > 1:
            if type(item) is tuple or any(
                type(x) is Number and x.dtype.kind != "f" for x in values
            ):
                raise Unstageable(_MIXED)  # an index would become a float
        own = reduce(merged, forms, ListForm((tuple if type(item) is tuple else list,)))
        count = len(values)
    else:
        raise Unstageable(_MIXED)
    if own.row or own.has_gaps or own.levels[0] is deque:
        raise Unstageable(_MIXED)
    return ListForm((list, *own.levels), (arrays.likely(count), *own.inner), own.kind)


class Found(NamedTuple):
    """A real sequence: its form, the objects in it, and with Rows the column of each field."""

    sequence: Any
    form: ListForm
    inner: list[Any]
    columns: Sequence[Any] = ()


def _found(sequence: Any) -> Found:
    inner: list[Any] = []
    if type(sequence) is list and type(None) in kinds_in(sequence):
        numbers = _form_outside([x for x in sequence if x is not None], inner)
        return Found(sequence, merged(numbers, ListForm(has_gaps=True)), inner)
    if sequence and (table := records.columns_of(sequence)):
        cls, names, columns = table
        if form := records.list_form(cls, names, [_form_outside(x, inner) for x in columns]):
            inner += () if names is None else sequence
            return Found(sequence, form._replace(levels=(type(sequence),)), inner, columns)
        inner.clear()
    return Found(sequence, _form_outside(sequence, inner), inner)


def _form_outside(sequence: Sequence[Any], inner: list[Any]) -> ListForm:
    """The form of a real sequence. The containers and arrays in it are added to `inner`."""
    kinds = kinds_in(sequence)
    if kinds.isdisjoint((list, tuple, np.ndarray)):
        if not all(kind in (bool, int, float, complex) or _is_numpys(kind) for kind in kinds):
            raise Unstageable(_MIXED)
        return ListForm((type(sequence),), (), promoted(*kinds) if kinds else None)
    inner += sequence
    if kinds == {np.ndarray}:
        layouts = {(x.shape, x.dtype) for x in map(concretise_shape, sequence)}
        shape, dtype = layouts.pop()
        if not layouts and shape and _is_numpys(dtype.type):
            return ListForm((type(sequence),), shape, dtype.type)
    elif len(kinds) == 1 == len(set(map(len, sequence))):
        own = _form_outside(list(chain.from_iterable(sequence)), inner)
        levels = type(sequence), *kinds, *own.levels[1:]
        return ListForm(levels, (len(sequence[0]), *own.inner), own.kind)
    raise Unstageable(_MIXED)


def _is_numpys(kind: type) -> bool:
    return issubclass(kind, np.number | np.bool_) and is_native(kind(0))


def require(t: Context, keys: Iterable[Key], form: ListForm) -> None:
    """See to it that these lists lie in memory, in a form at least so wide."""
    known = t.facts.lists
    wider = {key: merged(known.get(key, form), form) for key in keys}
    if any(known.get(key) != form for key, form in wider.items()):
        known.update(wider)
        raise Restart


def form_of(t: Context, value: Any) -> ListForm:
    if type(value) is View:
        assert value.listed is not None
        return value.listed
    is_outside = type(value) is list
    forms = [
        ListForm(has_gaps=True) if x is None and is_outside else _holding(t, x)
        for x in items(t, value)
    ]
    return reduce(merged, forms, ListForm())


def is_whole(t: Context, listed: Any) -> bool:
    """Whether a list in memory is not one inside another."""
    return all(len(t.facts.lists[key].inner) == len(listed.listed.inner) for key in listed.keys)


def keys_of(value: Any) -> frozenset[Key]:
    return value.keys if type(value) is View else frozenset([outside.items_key(value)])


def to_memory(t: Context, value: Any, grows: bool = False) -> NoReturn:
    require(t, keys_of(value), form_of(t, value)._replace(grows=grows))
    raise Unstageable(_MIXED)


# Making lists.


def new(t: Context, parts: Sequence[Any]) -> Made | View:
    key, parts = t.key(), arrays.stored(t, tuple(parts))
    if key in t.facts.lists:
        view = reserved(t, len(parts), key)
        for i, part in enumerate(parts):
            place(t, view, i, part, fresh=False)
        return view
    made = t.made(list, key, len(parts))
    t.state.update({Slot(made, i): part for i, part in enumerate(parts)})
    return made


def reserved(t: Context, count: Int, key: Key) -> View:
    """A list in memory whose `count` items are yet to be put in their places."""
    form = t.facts.lists.setdefault(key, ListForm())
    dtype, room = np.dtype(form.kind or float), count
    if form.grows:
        most = max(_MOST_BYTES // (dtype.itemsize * prod(form.inner) or 1), SHORT)
        room = arrays.likely(count) + min(t.facts.appends.get(key, 0), most)
        if t.facts.remedies[ROOM]:
            room = max(8 * room, most) * 8 ** (t.facts.remedies[ROOM] - 1)
    view = replace(arrays.allocate(t, (room, *form.inner), dtype, key), listed=form)
    if form.grows:
        t.check(t.out.test("less_equal", count, room), "a list is too long", ROOM)
        t.out.store(length_address(t, view), t.out.value(count))
    return view


def built(t: Context, count: Int, at: Callable[[Int], Any]) -> View:
    """A list in memory of the items that `at` reads."""
    view = reserved(t, count, t.key())
    t.count(arrays.likely(count))
    for (index,) in arrays.each(t, (count,), None):
        place(t, view, index, at(index), fresh=False)
    return view


def imported(t: Context, sequence: Any) -> Any:
    """A list, a tuple or a deque from outside. NotImplemented unless it has to lie in memory."""
    key, facts = outside.items_key(sequence), t.facts
    is_required = key in facts.lists or type(sequence) is deque
    if not is_required and len(sequence) <= SHORT:
        return NotImplemented
    if key not in facts.found:
        try:
            facts.found[key] = _found(sequence)
        except Unstageable:
            if is_required:
                raise
            return NotImplemented
    _, own, inner, columns = facts.found[key]
    are_objects = own.has_gaps or (own.row is not None and own.row.names is not None)
    if are_objects and not is_required and len(sequence) <= MOST_OBJECTS:
        return NotImplemented  # the loop may want to change them
    form = facts.lists[key] = merged(own, facts.lists.get(key, own))
    t.nested += [part for part in inner if type(part) is list]
    t.exposed += [hooks.lift(part) for part in inner if type(part) not in (list, tuple)]
    loops, t.loops = t.loops, ()
    with t.out.inside(t.out.new_block("branch")):  # Python fills it, its length included
        view = reserved(t, len(sequence), key)
    t.loops, buffer = loops, t.buffer(key)
    shape, strides = (len(sequence), *form.inner), tuple(map(arrays.likely, view.strides))
    buffer.source = sequence
    buffer.slab = slab = Slab(view.region, buffer.start, shape, strides, view.dtype)
    if form.grows:
        word = Slab(view.region, buffer.start - INDEX.itemsize, (), (), INDEX, int)
        t.inputs.append((len(sequence), word))
    if form.row:
        for column, (field, offset, steps) in zip(columns, records.places(form.row)):
            place = slab.offset + offset, (shape[0], *field.shape), (strides[0], *steps)
            t.inputs.append((column, Slab(view.region, *place, view.dtype)))
    elif sequence:
        numbers = [np.nan if x is None else x for x in sequence] if form.has_gaps else sequence
        t.inputs.append((list(numbers), slab))
    return view


# Reading.


def length_address(t: Context, view: View) -> Address:
    return t.out.address(view.region, view.offset - INDEX.itemsize)


def length(t: Context, value: Any) -> Int:
    if issubclass(type(value), tuple):
        return len(value)
    if type(value) is not View:
        return t.peek(Slot(outside.items_of(t, value), KEYS))  # type: ignore[no-any-return]
    if value.listed is None or not value.listed.grows:
        return value.shape[0]
    count = t.out.load(length_address(t, value), INDEX)
    return t.out.assume(count, 0, arrays.likely(value.shape[0], 2**40))


def entries(t: Context, view: View) -> View:
    """The array that a list in memory is just now."""
    return replace(view, shape=(length(t, view), *view.shape[1:]), listed=None)


def item(t: Context, value: Any, index: Int) -> Any:
    """The item at a position that is in range. For a list in slots it has to be known."""
    if issubclass(type(value), tuple):
        return value[index]
    if type(value) is not View:
        return t.peek(Slot(outside.items_of(t, value), index))
    form, offset = value.listed, value.offset + index * value.strides[0]
    assert form is not None
    if not form.inner:
        return _no_gap(t, form, Number(form.kind or float, *arrays.load(t, value, offset).parts))
    row = replace(value, offset=offset, shape=value.shape[1:], strides=value.strides[1:])
    if len(form.levels) == 1:
        row = replace(row, listed=None, writeable=_owns_its_rows(t, value))
        return records.load(t, form.row, row) if form.row else row
    listed = ListForm(form.levels[1:], form.inner[1:], form.kind)
    row = replace(row, listed=listed, writeable=_owns_its_rows(t, value))
    is_short_tuple = listed.levels[0] is tuple and form.inner[0] <= SHORT
    return tuple(items(t, row)) if is_short_tuple else row


def _no_gap(t: Context, form: ListForm, number: Any) -> Any:
    if form.has_gaps:
        is_there = calculate(t.out, "equal", number, number).value
        t.check(known(is_there), "it meets None or NaN in a list that began with None")
    return number


def _owns_its_rows(t: Context, view: View) -> bool:
    """Whether a write to an item would show only through this list."""
    holds_arrays = view.listed is not None and _holds_arrays(view.listed)
    from_outside = any(t.buffer(key).source for key in view.keys)
    return not (holds_arrays and from_outside) and t.facts.sharing.isdisjoint(view.keys)


def items(t: Context, value: Any) -> list[Any]:
    count = length(t, value)
    if type(count) is not int or (type(value) is View and count > 4 * SHORT):
        raise Unstageable("it takes apart a list that is long, or whose length varies")
    return [item(t, value, i) for i in range(count)]


def steps(t: Context, value: Any) -> Steps:
    """To iterate over a list or a tuple, whose length must then stay."""

    def at(index: Int) -> Any:
        if type(value) is View and type(index) is not int:
            t.iterated[t.loops[-1].key].append(value.keys)
        return item(t, value, index)

    def check() -> None:
        t.check(t.out.test("equal", length(t, value), count), "a list grows as it is iterated over")

    count = length(t, value)
    return Steps(count, at, static=type(value) is not View, checks=(check,))


def as_array(t: Context, value: Any) -> View | Formula:
    """A list in memory, for an operation that reads it as an array."""
    if value.listed.has_gaps:
        view = entries(t, value)
        at = lambda index: item(t, value, *index)
        return arrays.formula(t, view.shape, view.dtype, at, [view])
    if value.listed.row:
        return records.as_array(t, value.listed.row, entries(t, value))
    return arrays.copied(t, entries(t, value))


# Writing.


def place(t: Context, view: View, index: Int, value: Any, fresh: bool) -> None:
    """Put an item into a list in memory. Unless it is `fresh`, others may refer to it."""
    assert view.listed is not None
    form = _holding(t, value, is_inner=not is_whole(t, view))
    if not is_whole(t, view):
        for key in view.keys:
            whole = t.facts.lists[key]
            require(t, [key], whole._replace(kind=merged(view.listed, form).kind))
    else:
        require(t, view.keys, form._replace(levels=(view.listed.levels[0], *form.levels[1:])))
    offset = view.offset + index * view.strides[0]
    _no_gap(t, view.listed, value)
    if view.listed.row is None:
        return _put(t, _item_at(view, offset), value, fresh)
    fields = records.fields_in(view.listed.row, _item_at(view, offset))
    for field, part in zip(fields, records.parts_to_store(t, value)):
        _put(t, field, part, fresh=False)


def _item_at(view: View, offset: Int) -> View:
    return replace(view, offset=offset, shape=view.shape[1:], strides=view.strides[1:], listed=None)


def _put(t: Context, row: View, value: Any, fresh: bool) -> None:
    if is_number(value):
        return arrays.put(t, row, row.offset, value)
    if not fresh and type(value) not in (tuple, Formula):
        carried = type(value) is View and value.carried
        t.note_copy(keys_of(value), carried, len(row.shape), row.keys)
        if not t.facts.sharing.issuperset(row.keys):
            t.facts.sharing.update(row.keys)
            t.facts.changed = True
    if type(value) is View and value.listed is not None:
        value = entries(t, value)
        t.check(t.out.test("equal", value.shape[0], row.shape[0]), "lists differ in length")
    if is_array(value):
        return arrays.fill(t, row, value)
    for i, part in enumerate(items(t, value)):
        _put(t, _item_at(row, row.offset + i * row.strides[0]), part, fresh=False)


def set_item(t: Context, value: Any, index: Any, new_item: Any) -> None:
    at = indexing.position(t, indexing.as_int(t, index), length(t, value))
    if type(value) is not View and type(at) is not int:
        to_memory(t, value)
    t.note_write(keys_of(value), type(value) is View and value.carried)
    if type(value) is not View:
        t.state[Slot(outside.items_of(t, value), at)] = arrays.stored(t, new_item)
    elif not is_number(new_item) or not value.writeable or form_of(t, value).levels[0] is tuple:
        raise Unstageable("it replaces an array or a list inside a list")
    else:
        arrays.settle(t)
        place(t, value, at, new_item, fresh=True)


def pop(t: Context, value: Any, index: Any) -> Any:
    """Take a number out of a list, and move up those after it."""
    if type(value) is not View or value.listed is None or not value.listed.grows:
        to_memory(t, value, grows=True)
    _before_resize(t, value)
    if len(value.shape) > 1:
        raise Unstageable("it pops an array or a list from a list")
    arrays.settle(t)
    t.note_write(value.keys, value.carried)
    count = length(t, value)
    at = indexing.position(t, indexing.as_int(t, index), count)
    popped = item(t, value, at)
    for (i,) in arrays.each(t, (count - 1 - at,), None):
        place(t, value, at + i, item(t, value, at + i + 1), fresh=True)
    t.out.store(length_address(t, value), t.out.value(count - 1))
    return popped


def _before_resize(t: Context, value: Any) -> None:
    if type(value) is View and (not is_whole(t, value) or form_of(t, value).levels[0] is tuple):
        raise Unstageable("it changes the length of a list inside a list")
    if any(keys_of(value) & read for loop in t.loops for read in t.iterated[loop.key]):
        raise Unstageable("it changes the length of a list that it iterates over")


def insert(t: Context, value: Any, index: Any, number: Any) -> None:
    """Put a number into a list, and move down those after it."""
    if not is_number(number):
        raise Unstageable("it inserts an array or a list into a list")
    append(t, value, number)
    if type(value) is not View:
        to_memory(t, value, grows=True)
    t.note_write(value.keys, value.carried)
    last = length(t, value) - 1
    at, moved, _ = indexing.sliced(t, slice(index, None), last)
    for (i,) in arrays.each(t, (moved,), None):
        place(t, value, last - i, item(t, value, last - i - 1), fresh=True)
    place(t, value, at, number, fresh=True)


def append(t: Context, value: Any, new_item: Any, fresh: bool = False) -> None:
    keys, facts = keys_of(value), t.facts
    if type(value) is Made and value.depth == len(t.loops):
        count = length(t, value)
        t.note_write(keys)
        t.state[Slot(value, count)] = arrays.stored(t, new_item)
        t.state[Slot(value, KEYS)] = count + 1
        return
    _before_resize(t, value)
    for key in keys:
        t.appends[key] += prod([loop.trips for loop in t.loops[t.depths.get(key, 0) :]])
        if t.appends[key] > facts.appends.get(key, 0):
            facts.appends[key], facts.changed = t.appends[key], True
    require(t, keys, merged(form_of(t, value), _holding(t, new_item))._replace(grows=True))
    t.note_write(keys, value.carried, appends=True)
    count = length(t, value)
    t.check(t.out.test("less", count, value.shape[0]), "a list is too long", ROOM)
    place(t, value, count, new_item, fresh)
    t.out.store(length_address(t, value), t.out.value(count + 1))
