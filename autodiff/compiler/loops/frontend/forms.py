"""Forms: the types of abstract values, and the cells through which such values cross a join.

Where two paths meet, or an iteration ends, each slot that differs gets a form that covers all its
values. Each path stores its value into the form's cells, and the code after them loads it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import INDEX
from autodiff.compiler.loops.frontend import lists
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.values import (
    DEAD,
    Either,
    Key,
    ListForm,
    Made,
    Mark,
    Names,
    Record,
    View,
    is_list,
    is_static,
    put_together,
    same,
    taken_apart,
)
from autodiff.compiler.loops.ir import Address, If, Int, Unstageable
from autodiff.compiler.loops.numbers import (
    Number,
    common_kind,
    convert,
    is_number,
    kind_of,
    part_dtypes,
)

_MOST_OPTIONS = 16


@dataclass(frozen=True, eq=False)
class Fixed:
    """One known object."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and same(self.value, other.value)


@dataclass(frozen=True)
class Scalar:
    """A number."""

    kind: type


@dataclass(frozen=True)
class Pointer:
    """A View. A length or a stride that is None varies, and so does the offset."""

    keys: frozenset[Key]
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    dtype: np.dtype
    writeable: bool
    carried: bool
    listed: ListForm | None


@dataclass(frozen=True)
class Parts:
    """A tuple, or with `names` a Record."""

    cls: type
    names: Names
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Options:
    """Any of several forms that have no common one. With none, there is no value."""

    forms: tuple[Form, ...]


Form = Fixed | Scalar | Pointer | Parts | Options
NOTHING = Options(())


def form_of(t: Context, value: Any) -> Form:
    kind = type(value)
    if value is DEAD:
        return NOTHING
    if kind is Number:
        return Scalar(value.kind)
    if kind is View:
        shape, strides = (
            tuple(n if type(n) is int else None for n in row)
            for row in (value.shape, value.strides)
        )
        options = value.dtype, value.writeable, value.carried, value.listed
        return Pointer(value.keys, shape, strides, *options)
    if kind is Either:
        return widened(t, NOTHING, *value.options)
    if issubclass(kind, tuple) or kind is Record:
        cls, names, parts = taken_apart(value)
        return Parts(cls, names, tuple(form_of(t, part) for part in parts))
    if is_static(value) or kind in (Made, Mark) or getattr(kind, "is_fixed", False):
        return Fixed(value)
    raise Unstageable("it keeps an iterator, a slice or a method from one path for another")


def widened(t: Context, form: Form, *values: Any) -> Form:
    """A form that covers `form` and these values."""
    for value in values:
        form = _union(t, form, form_of(t, value))
    return form


def _union(t: Context, a: Form, b: Form) -> Form:
    options = list(_options(a))
    for new in _options(b):
        for i, old in enumerate(options):
            if (both := _merged(t, old, new)) is not None:
                options[i] = both
                break
        else:
            options.append(new)
    if len(options) > _MOST_OPTIONS:
        raise Unstageable("a variable in it takes values of too many types")
    return options[0] if len(options) == 1 else Options(tuple(options))


def _options(form: Form) -> tuple[Form, ...]:
    return form.forms if type(form) is Options else (form,)


def _merged(t: Context, a: Any, b: Any) -> Form | None:
    """The common form of two that are not Options, if they have one."""
    if a == b:
        return a  # type: ignore[no-any-return]
    if (x := _number(a)) is not None and (y := _number(b)) is not None:
        is_apart = t.facts.tells_types and _kind(x) is not _kind(y)
        kind = None if is_apart else common_kind(x, y)
        return None if kind is None else Scalar(kind)
    if type(a) is type(b) is Parts and (a.cls, a.names) == (b.cls, b.names):
        if len(a.forms) == len(b.forms):
            return replace(a, forms=tuple(_union(t, x, y) for x, y in zip(a.forms, b.forms)))
    _unify_lists(t, a, b)
    if type(a) is type(b) is Pointer and _family(a) == _family(b):
        shape, strides = (
            tuple(m if m == n else None for m, n in zip(*rows))
            for rows in ((a.shape, b.shape), (a.strides, b.strides))
        )
        carried = a.carried or b.carried
        return replace(a, keys=a.keys | b.keys, shape=shape, strides=strides, carried=carried)
    return None


def _kind(number: Any) -> type:
    return number if isinstance(number, type) else kind_of(number)


def _number(form: Form) -> Any:
    """The number, or the type of the numbers, that a form stands for. None for any other."""
    if type(form) is Fixed and is_number(form.value):
        return form.value
    return form.kind if type(form) is Scalar else None


def _family(form: Pointer) -> tuple[Any, ...]:
    return len(form.shape), form.dtype, form.writeable, form.listed


def _unify_lists(t: Context, *forms: Any) -> None:
    """Two lists that meet lie in memory in one form, if they can."""
    keys: set[Key] = set()
    listed = ListForm()
    try:
        for form in forms:
            if type(form) is Fixed and is_list(form.value):
                own, more = lists.form_of(t, form.value), lists.keys_of(form.value)
            elif type(form) is Pointer and form.listed and lists.is_whole(t, form):
                own, more = form.listed, form.keys
            else:
                return
            listed, keys = lists.merged(listed, own), keys | more
        lists.require(t, keys, listed)
    except Unstageable:
        pass  # they stay apart, as options


class Cells:
    """The variables that hold a value of one form. Those of the outermost loop are `lasting`."""

    def __init__(self, t: Context, form: Any, lasting: bool = False) -> None:
        self.t, self.form = t, form
        self.parts = [Cells(t, part, lasting) for part in getattr(form, "forms", ())]
        dtypes = [INDEX] * (type(form) is Options and bool(form.forms))
        if type(form) is Scalar:
            dtypes = part_dtypes(np.dtype(form.kind))
        elif type(form) is Pointer:
            dtypes = [INDEX] * (1 + (form.shape + form.strides).count(None))
            self.region, *others = (t.buffer(key).region for key in form.keys)
            for other in others:
                self.region.join(other)
        self.cells: list[tuple[Address, np.dtype]] = [(t.cell(x, lasting), x) for x in dtypes]

    def store(self, value: Any) -> None:
        t, form = self.t, self.form
        if value is DEAD:
            return
        if type(value) is Either:
            for i, option in enumerate(value.options):
                with t.out.inside(t.out.new_block("branch")) as arm:
                    self.store(option)
                chosen = t.out.value(t.out.test("equal", value.tag, i))
                t.out.append(If(chosen, arm, t.out.new_block("branch")))
            return
        words: list[Any] = []
        if type(form) is Scalar:
            words = list(convert(t.out, value, form.kind).parts)
        elif type(form) is Pointer:
            pairs = zip(form.shape + form.strides, value.shape + value.strides)
            words = [value.offset, *[n for known, n in pairs if known is None]]
        elif type(form) is Parts:
            for cells, part in zip(self.parts, taken_apart(value)[2]):
                cells.store(part)
        elif type(form) is Options:
            own = form_of(t, value)
            fitting = [i for i, x in enumerate(form.forms) if _merged(t, x, own) == x]
            exact = Scalar(kind_of(value)) if is_number(value) else own
            words = [min(fitting, key=lambda i: form.forms[i] not in (own, exact))]
            self.parts[words[0]].store(value)
        for (address, _), word in zip(self.cells, words):
            t.out.store(address, t.out.value(word))

    def load(self, carried: bool = False) -> Any:
        t, form = self.t, self.form
        words = [t.out.load(*cell) for cell in self.cells]
        parts = [cells.load(carried) for cells in self.parts]
        if type(form) is Fixed:
            return form.value
        if type(form) is Scalar:
            return Number(form.kind, *words)
        if type(form) is Parts:
            return put_together(form.cls, form.names, parts)
        if type(form) is Options:
            return Either(words[0], tuple(parts)) if parts else DEAD
        varying = iter(words[1:])
        shape: list[Int] = [
            t.out.assume(next(varying), 0, 2**40) if n is None else n for n in form.shape
        ]
        strides = [next(varying) if n is None else n for n in form.strides]
        options = form.dtype, form.writeable, carried or form.carried, form.listed
        return View(form.keys, self.region, words[0], tuple(shape), tuple(strides), *options)


def parts_of(value: Any) -> list[Any]:
    """The values that `value` is made of, through tuples, records and options."""
    if type(value) is Either:
        return [leaf for option in value.options for leaf in parts_of(option)]
    if type(value) is Record or issubclass(type(value), tuple):
        return [leaf for part in taken_apart(value)[2] for leaf in parts_of(part)]
    return [value]


def forms_in(forms: Iterable[Any]) -> list[Any]:
    """These forms, and those inside them."""
    return [x for form in forms for x in (form, *forms_in(getattr(form, "forms", ())))]
