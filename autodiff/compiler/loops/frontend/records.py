"""Records: dicts and instances that are held by value, and lists of those or of tuples.

A history of `(k, residual)` or a table of dicts lies in memory as one matrix of doubles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, outside
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.values import (
    KEYS,
    UNBOUND,
    Either,
    Field,
    ListForm,
    Made,
    Names,
    Record,
    Row,
    Slot,
    View,
    is_array,
    put_together,
    taken_apart,
)
from autodiff.compiler.loops.ir import Unstageable
from autodiff.compiler.loops.numbers import Number, convert, is_number, kind_of, promoted
from autodiff.tape import walker
from gradients.origins import FOLLOWED, origin_of

MOST_FIELDS = 16

_DOUBLE = np.dtype(float)


def frozen(t: Context, value: Any, depth: int) -> Any:
    """`value`, with a Record for each dict and instance that was made inside `depth` loops."""
    if type(value) is Either:
        return Either(value.tag, tuple(frozen(t, x, depth) for x in value.options))
    if issubclass(type(value), tuple):
        return tuple.__new__(type(value), [frozen(t, x, depth) for x in tuple.__iter__(value)])
    if type(value) is not Made or value.cls is list or value.depth < depth:
        return value
    if value.cls is dict:
        names = t.state[Slot(value, KEYS)]
    else:
        names = tuple(x.name for x in t.state if x.owner == value and x.name is not KEYS)
    parts = [t.state[Slot(value, name)] for name in names]
    if any(x is UNBOUND or x is value for part in parts for x in getattr(part, "options", [part])):
        raise Unstageable("it keeps an object that holds itself, or whose attributes vary")
    return Record(value.cls, names, tuple(frozen(t, part, depth) for part in parts))


def part(record: Record, name: Any) -> Any:
    if name is KEYS:
        return record.names
    return record.parts[record.names.index(name)] if name in record.names else UNBOUND


def made_of(cls: Any, names: Names, parts: Sequence[Any]) -> Any:
    """The real object."""
    if names is None:
        return tuple.__new__(cls, parts)
    if cls is dict:
        return dict(zip(names, parts))
    instance = object.__new__(cls)
    for name, value in zip(names, parts):
        object.__setattr__(instance, str(name), value)
    return instance


# Rows.


def list_form(cls: type, names: Names, forms: Sequence[ListForm]) -> ListForm | None:
    """That of a list of such items, from that of a list of each part. None if no Row fits."""
    fields = tuple(Field(form.kind or object, form.inner) for form in forms)
    for form, (kind, shape) in zip(forms, fields):
        is_real = kind is np.float64 if shape else np.dtype(kind).kind in "biuf"
        if not is_real or form.row or form.levels[1:]:
            return None
    if not 0 < len(fields) <= MOST_FIELDS:
        return None
    width = sum(prod(field.shape) for field in fields)
    return ListForm((list,), (width,), np.float64, row=Row(cls, names, fields))


def merged(a: Row | None, b: Row | None) -> Row | None:
    """The Row that covers two, if there is one."""
    if not (a and b) or a[:2] != b[:2] or [x.shape for x in a[2]] != [x.shape for x in b[2]]:
        return None
    pairs = zip(a.fields, b.fields)
    return a._replace(fields=tuple(Field(promoted(x.kind, y.kind), x.shape) for x, y in pairs))


def places(row: Row) -> Iterator[tuple[Field, int, Any]]:
    """Each field, with its offset in bytes and its strides."""
    offset = 0
    for field in row.fields:
        yield field, offset, arrays.c_strides(field.shape, _DOUBLE)
        offset += prod(field.shape) * _DOUBLE.itemsize


def fields_in(row: Row, vector: View) -> list[View]:
    return [
        replace(vector, offset=vector.offset + offset, shape=field.shape, strides=strides)
        for field, offset, strides in places(row)
    ]


def load(t: Context, row: Row, vector: View) -> Any:
    parts = [
        view if shape else convert(t.out, arrays.load(t, view, view.offset), kind)
        for view, (kind, shape) in zip(fields_in(row, vector), row.fields)
    ]
    return put_together(row.cls, row.names, parts)


def parts_to_store(t: Context, value: Any) -> tuple[Any, ...]:
    """The parts of an item that is put into a Row. An object must not change afterwards."""
    if type(value) is Made:
        if value.depth < len(t.loops) or value in t.listed:
            raise Unstageable("it may put one object into lists more than once")
        t.listed.add(value)
    elif type(value) is Record:
        raise Unstageable("it may put one object into lists more than once")
    parts = taken_apart(frozen(t, value, 0))[2]
    for x in parts:
        if not is_array(x) and np.dtype(kind_of(x)).kind in "iu":
            size: Number = abs(convert(t.out, x, float))
            t.check(known((size < 2**53).value), "an integer in a list has more than 53 bits")
    return parts


def as_array(t: Context, row: Row, matrix: View) -> Any:
    """What `np.array` makes of the list."""
    shapes = {field.shape for field in row.fields}
    if row.names is not None or len(shapes) > 1:
        raise Unstageable("it makes an array of objects")
    inner = len(row.fields), *shapes.pop()
    strides = matrix.strides[0], *arrays.c_strides(inner, _DOUBLE)
    view = replace(matrix, shape=(matrix.shape[0], *inner), strides=strides)
    return arrays.copied(t, view, np.result_type(*[field.kind for field in row.fields]))


def columns_of(items: Sequence[Any]) -> tuple[type, Names, list[Sequence[Any]]] | None:
    """The class, the names and the columns of real tuples, dicts or instances that are alike."""
    cls, *others = set(map(type, items))
    if others or is_number(items[0]):
        return None
    if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        are_alike = len(set(map(len, items))) == 1 and len(items[0]) <= MOST_FIELDS
        return (cls, None, list(zip(*items))) if are_alike else None
    if cls is dict:
        names, *rest = set(map(tuple, items))
        return None if rest else (cls, names, [[x[key] for x in items] for key in names])
    if origin_of(cls) not in FOLLOWED or cls.__new__ is not object.__new__:
        return None
    names, *rest = {tuple(walker.attributes(x)) for x in items}
    if rest or any(isinstance(getattr(cls, name, None), property) for name in names):
        return None
    return cls, names, [[outside.read_attribute(x, name) for x in items] for name in names]
