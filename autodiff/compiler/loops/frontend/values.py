"""The abstract values that the interpreter computes with.

A value that is the same in every iteration stands for itself, and so does a tuple of abstract
values. A scalar that varies is a `Number`. The other kinds are here.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.loops.ir import Int, Region
from autodiff.compiler.loops.numbers import Number, is_number
from gradients.regions import Order

Key = Hashable
"""The name of something that the loop makes or uses. It is the same in each pass."""

Shape = tuple[Int, ...]

Names = tuple[Hashable, ...] | None
"""The keys of a dict or the attributes of an instance. None for a tuple."""


class Mark(Enum):
    """Values and names of slots that no program can spell."""

    DEAD = "a value that nothing will read"
    UNBOUND = "no value"
    KEYS = "the length of a list, or the keys of a dict"
    JUMP = "the pending break, continue or return"
    RESULT = "the value of a call, of a branch or of a comprehension"


DEAD, UNBOUND, KEYS, JUMP, RESULT = Mark


class Abstract:
    """The base of the abstract values that do not stand for themselves."""


class Slot(NamedTuple):
    """Something that can be assigned: a variable, an attribute, or an item of a list or dict."""

    owner: Hashable
    name: Hashable


@dataclass(frozen=True)
class Made(Abstract):
    """A list, a dict or an instance that is made inside `depth` loops. Slots hold its contents."""

    cls: type
    key: Key
    depth: int


@dataclass(frozen=True, eq=False)
class Record(Abstract):
    """A dict or an instance that has outlasted the iteration that made it, or lies in a list.

    Like a tuple, it is nothing but its parts, so it cannot be changed.
    """

    cls: type
    names: tuple[Hashable, ...]
    parts: tuple[Any, ...]


class Field(NamedTuple):
    """One part of a Row: a number, or with a `shape` an array."""

    kind: type
    shape: tuple[int, ...] = ()


class Row(NamedTuple):
    """How a tuple or a Record lies in a list: its fields one after another, as doubles."""

    cls: type
    names: Names
    fields: tuple[Field, ...]


class ListForm(NamedTuple):
    """How a list lies in memory, as an array whose first axes have the types `levels`.

    Its entries are scalars of `kind`, which is None until an item is known. If it `grows`, the
    word before its first entry holds its length. With a `row`, each item is one vector.
    """

    levels: tuple[type, ...] = (list,)
    inner: tuple[int, ...] = ()  # the shape of one item
    kind: type | None = None
    grows: bool = False
    row: Row | None = None
    has_gaps: bool = False  # a NaN stands for None, as in `[None] * n`


@dataclass(frozen=True)
class View(Abstract):
    """An array in the arena, or with `listed` a list. It lies in one of the buffers `keys`."""

    keys: frozenset[Key]
    region: Region
    offset: Int
    shape: Shape
    strides: Shape
    dtype: np.dtype
    writeable: bool = True
    carried: bool = False  # it may have been made in an earlier iteration
    listed: ListForm | None = None


@dataclass(eq=False)
class Formula(Abstract):
    """A new array that is not computed yet, so that a whole expression becomes one sweep.

    Attributes:
        at: Emits the code of one entry.
        reads: The views that it reads, and whether each is read only at that same index.
        fastest: The axis along which those are nearest to contiguous.
        cuts: For an axis, where its pieces meet. `at` takes only indices within one piece.
        order: Its axes from slowest to fastest, as NumPy would lay it out. None for C order.
        view: Where it has been stored, once that was necessary.
    """

    shape: Shape
    dtype: np.dtype
    at: Callable[[Shape], Number]
    reads: list[tuple[View, bool]] = field(default_factory=list)
    fastest: int = -1
    cuts: dict[int, set[int]] = field(default_factory=dict)
    order: Order = None
    view: View | None = None


Array = View | Formula


@dataclass(frozen=True, eq=False)
class Either(Abstract):
    """The option at position `tag`, for values whose types differ from path to path."""

    tag: Int
    options: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Steps(Abstract):
    """An iterable of `count` items. If it is `static`, `item` takes only a known index."""

    count: Int
    item: Callable[[Int], Any]
    static: bool = False
    is_range: bool = False  # any other is used up by one loop
    checks: tuple[Callable[[], None], ...] = ()  # that `count` still holds, after an unrolled step


@dataclass(frozen=True, eq=False)
class Method(Abstract):
    """A function with its first argument."""

    function: Any
    owner: Any


@dataclass(frozen=True, eq=False)
class Handler(Abstract):
    """A callable that the interpreter implements itself. It takes the Context first."""

    function: Callable[..., Any]


def is_array(value: Any) -> bool:
    return type(value) is Formula or (type(value) is View and value.listed is None)


def is_list(value: Any) -> bool:
    kind = type(value)
    if kind is View:
        return value.listed is not None
    return kind is list or (kind is Made and value.cls is list)


def is_static(value: Any) -> bool:
    """Whether it is a real object, all the way down."""
    if issubclass(type(value), tuple):
        return all(map(is_static, value))
    if type(value) is slice:
        return is_static((value.start, value.stop, value.step))
    return not issubclass(type(value), Abstract | Number)


def taken_apart(value: Any) -> tuple[type, Names, tuple[Any, ...]]:
    """The class, the names and the parts of a tuple or a Record."""
    if type(value) is Record:
        return value.cls, value.names, value.parts
    return type(value), None, tuple(tuple.__iter__(value))


def put_together(cls: Any, names: Names, parts: Iterable[Any]) -> Any:
    return tuple.__new__(cls, parts) if names is None else Record(cls, names, tuple(parts))


def same(a: Any, b: Any) -> bool:
    """Whether two abstract values are surely equal."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is Number:
        return a.kind is b.kind and a.parts == b.parts
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if is_number(a):
        return repr(a) == repr(b)
    return type(a) in (View, Made, str, range) and bool(a == b)
