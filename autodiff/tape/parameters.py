"""Parameters: pytrees in which dataclasses and tables are nodes too.

The leaves of a dataclass are the floats and float arrays in its fields, and the rest passes
through. Transforms flatten their arguments and results in this way. The arguments of a library
call are flattened by `pytrees`, for which such an object is a leaf.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from autodiff.tape import pytrees, walker
from autodiff.tape.context import captures, context
from autodiff.tape.tensor import Tensor, is_watched
from autodiff.tape.values.linking import detached
from gradients.errors import refusal
from gradients.origins import is_generated

Test = Callable[[Any], bool]

_COMMON = frozenset({Tensor, np.ndarray, *walker.ATOMS})


class Template(Protocol):
    """An object without its leaves. Like a `Structure`, it answers as a PyTreeSpec does."""

    @property
    def num_leaves(self) -> int: ...

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """An object with these leaves. None of the user's code runs."""

    def flatten_up_to(self, other: Any) -> Sequence[Any]:
        """What an object of the same form, such as a tangent, has in the place of each leaf."""

    def paths(self) -> list[tuple[Any, ...]]: ...


OPENERS: dict[Test, Callable[[Any], tuple[list[Any], Template]]] = {}
"""Other nodes than dataclasses: a test for one, and what gives its leaves and its template."""


class Structure(NamedTuple):
    """A PyTreeSpec, some of whose leaves were opened further."""

    outer: Any
    templates: tuple[Any, ...]

    @property
    def num_leaves(self) -> int:
        return sum(template.num_leaves for template in self.templates)

    def split(self, leaves: Iterable[Any]) -> list[list[Any]]:
        remaining = iter(leaves)
        return [list(islice(remaining, template.num_leaves)) for template in self.templates]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        parts = zip(self.templates, self.split(leaves))
        return self.outer.unflatten([template.unflatten(part) for template, part in parts])

    def flatten_up_to(self, other: Any) -> list[Any]:
        parts = zip(self.templates, pytrees.leaves_like(self.outer, other, "The value"))
        return [
            leaf
            for template, part in parts
            for leaf in (
                [None] * template.num_leaves if part is None else template.flatten_up_to(part)
            )
        ]

    def paths(self) -> list[tuple[Any, ...]]:
        parts = zip(self.outer.paths(), self.templates)
        return [(*start, *rest) for start, template in parts for rest in template.paths()]


_LEAF = pytrees.flatten(0)[1]


def everything(_: Any) -> bool:
    return True


def flatten(
    pytree: Any, opens: Test = everything, chosen: Test | None = None
) -> tuple[list[Any], Any]:
    """The leaves, and a PyTreeSpec or a Structure.

    Args:
        opens: Whether an object is taken apart, if it can be.
        chosen: The leaves in any attribute of a dataclass. By default, the floats in its fields.
    """
    leaves, outer = pytrees.flatten(pytree)
    if _COMMON.issuperset(map(type, leaves)):
        return leaves, outer
    parts = [_opened(leaf, opens, chosen) or ([leaf], _LEAF) for leaf in leaves]
    if all(template is _LEAF for _, template in parts):
        return leaves, outer
    found, templates = zip(*parts)
    return [leaf for part in found for leaf in part], Structure(outer, templates)


def _opened(value: Any, opens: Test, chosen: Test | None) -> Any:
    if type(value) in _COMMON:
        return None
    if is_dataclass(value) and opens(value):
        return _Fields.of(value, lambda x: x is not value and opens(x), chosen)  # against cycles
    return next((OPENERS[test](value) for test in OPENERS if test(value) and opens(value)), None)


def map_leaves(function: Callable[[Any], Any], pytree: Any, **options: Any) -> Any:
    leaves, structure = flatten(pytree, **options)
    return structure.unflatten(map(function, leaves))


def instantiate(structure: Any, leaves: Iterable[Any], originals: Sequence[Any]) -> Any:
    """Unflatten values to compute with: what a dataclass derives from them is derived again.

    The `originals` are the leaves that `flatten` returned with this structure.
    """
    if type(structure) is _Fields:
        return structure.instantiate(list(leaves), originals)
    if type(structure) is not Structure:
        return structure.unflatten(leaves)
    parts = structure.templates, structure.split(leaves), structure.split(originals)
    return structure.outer.unflatten(map(instantiate, *parts))


def is_dataclass(value: Any) -> bool:
    """Whether this is an instance of one, and keeps all its state in attributes."""
    kind: Any = type(value)
    return dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__


def is_float(value: Any) -> bool:
    """Whether `value` is a real or complex floating-point number or array."""
    if issubclass(type(value), float | complex):
        return True
    return isinstance(value, Tensor | np.ndarray | np.generic) and value.dtype.kind in "fc"


def holds_watched(value: Any) -> bool:
    return any(map(is_watched, _numbers_in(value)))


@dataclasses.dataclass(eq=False)
class _Fields:
    """The template of a dataclass."""

    cls: Any
    names: list[str]  # of the attributes that have leaves
    inner: Any  # the structure of those attributes
    places: list[int]  # which leaves of `inner` are ours
    others: list[Any]  # its leaves, with None for ours
    attributes: dict[str, Any]  # likewise

    @classmethod
    def of(cls, instance: Any, opens: Test, chosen: Test | None) -> tuple[list[Any], "_Fields"]:
        attributes = given = attributes_of(instance)
        if chosen is None:
            given = {
                field.name: _as_declared(attributes[field.name], field.type)
                for field in dataclasses.fields(instance)
                if field.name in attributes
            }
        is_ours = chosen or is_float
        opened = {
            name: x
            for name, x in given.items()
            if chosen is everything or any(map(is_ours, flatten(x, opens, chosen)[0]))
        }
        leaves, inner = flatten(list(opened.values()), opens, chosen)
        places = [i for i, leaf in enumerate(leaves) if is_ours(leaf)]
        others = [None if is_ours(leaf) else leaf for leaf in leaves]
        blank = attributes | dict.fromkeys(opened)
        template = cls(type(instance), list(opened), inner, places, others, blank)
        return [leaves[place] for place in places], template

    @property
    def num_leaves(self) -> int:
        return len(self.places)

    def __eq__(self, other: object) -> bool:
        """Whether all but the leaves are the same."""
        if type(other) is not _Fields or (self.cls, self.inner) != (other.cls, other.inner):
            return False
        (a, first), (b, second) = (pytrees.flatten([x.others, x.attributes]) for x in (self, other))
        return first == second and all(
            x is y or (type(x) in walker.ATOMS and type(y) is type(x) and x == y)
            for x, y in zip(a, b)
        )

    def _with(self, leaves: Sequence[Any]) -> list[Any]:
        filled = list(self.others)
        for place, leaf in zip(self.places, leaves):
            filled[place] = leaf
        return filled

    def _attributes_for(self, values: Sequence[Any]) -> dict[str, Any]:
        return self.attributes | dict(zip(self.names, values))

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return assembled(self.cls, self._attributes_for(self.inner.unflatten(self._with(leaves))))

    def flatten_up_to(self, other: Any) -> list[Any]:
        if type(other) is not self.cls:
            raise refusal(
                f"Expected a {self.cls.__name__}, not a {type(other).__name__}.",
                "Pass one entry for each value, nested in the same way.",
                also=ValueError,
            )
        attributes = attributes_of(other)
        values = [attributes.get(name) for name in self.names]
        leaves = pytrees.leaves_like(self.inner, values, f"The fields of {self.cls.__name__}")
        return [leaves[place] for place in self.places]

    def paths(self) -> list[tuple[Any, ...]]:
        paths = self.inner.paths()
        return [(Field(self.names[paths[i][0]]), *paths[i][1:]) for i in self.places]

    def instantiate(self, leaves: Sequence[Any], originals: Sequence[Any]) -> Any:
        before = self._with(originals)
        attributes = self._attributes_for(instantiate(self.inner, self._with(leaves), before))
        given = [field.name for field in dataclasses.fields(self.cls) if field.init]
        names = [x for x in attributes if x not in given and _numbers_in(attributes[x])]
        may_derive = names and not set(given).isdisjoint(self.names)
        floats = [x for x in names if any(map(is_float, _numbers_in(attributes[x])))]
        if may_derive and (initialise := _initialiser(self.cls, given, floats)):
            old = self._attributes_for(self.inner.unflatten(before))
            again, new = (_initialised(self.cls, initialise, x) for x in (old, attributes))
            for name in names:
                if name in self.names and holds_watched(leaves) and not holds_watched(new[name]):
                    continue  # a parameter of its own, which was only given its first value
                if _are_close(again[name], old[name]):  # else it was set in another way
                    attributes[name] = new[name]
                elif name not in self.names and holds_watched(new[name]):
                    raise refusal(
                        f"{self.cls.__name__} derives {name} from its fields, but would now "
                        "derive another value than the one that it holds.",
                        "Change fields with dataclasses.replace, or build the object inside the "
                        "function.",
                    )
        return assembled(self.cls, attributes)


class Field(str):
    """In a path: the name of a field, as opposed to a key."""


def assembled(cls: Any, attributes: dict[str, Any]) -> Any:
    """An instance of a dataclass with these attributes. Its `__init__` does not run."""
    instance = object.__new__(cls)
    for name, value in attributes.items():
        walker.set_attribute(instance, name, value)
    return instance


def attributes_of(instance: Any) -> dict[str, Any]:
    """What a dataclass stores, but for cached properties, which a copy computes again."""
    stored = walker.attributes(instance)
    for name in list(stored):
        if type(getattr(type(instance), name, None)) is cached_property:
            del stored[name]
    return captures().fields(instance, stored)


def _as_declared(value: Any, annotation: Any) -> Any:
    """`value` with floats for its integers, if its field is declared to hold floats alone."""

    def as_float(leaf: Any) -> Any:
        is_array = isinstance(leaf, Tensor | np.ndarray | np.generic)
        return leaf * 1.0 if type(leaf) is int or (is_array and leaf.dtype.kind in "iu") else leaf

    text = str(annotation)
    if re.search(r"\bfloat(64)?\b", text) and not re.search(r"\bu?int", text):
        return walker.mapped(value, as_float, skip=())
    return value


def _initialiser(cls: Any, given: list[str], floats: list[str]) -> Callable[[Any], None] | None:
    """The user's code that completes an instance from the `given` fields, if any.

    If it cannot run again, no other attribute may hold `floats`, whose gradients would be lost.
    """

    def run(method: Any, instance: Any, **arguments: Any) -> None:
        (context.follow(method) if context.recorders else method)(instance, **arguments)

    if type(cls.__init__) is FunctionType and not is_generated(cls.__init__):
        if sorted(list(inspect.signature(cls.__init__).parameters)[1:]) != sorted(given):
            if floats:
                raise refusal(
                    f"{cls.__name__}.__init__ may derive {floats[0]} from the fields, and cannot "
                    "run again, since its arguments are not just the fields.",
                    f"Make {floats[0]} an ordinary field or a property, or build the object inside "
                    "the function.",
                )
            return None
        return lambda x: run(cls.__init__, x, **{name: getattr(x, name) for name in given})
    if not hasattr(cls, "__post_init__"):
        return None
    if wanted := list(inspect.signature(cls.__post_init__).parameters)[1:]:
        raise refusal(
            f"{cls.__name__}.__post_init__ may derive attributes from the fields, and cannot run "
            f"again without the InitVar {wanted[0]}.",
            "Make that an ordinary field, or build the object inside the function.",
        )
    return partial(run, cls.__post_init__)


def _initialised(cls: Any, initialise: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    def copied(leaf: Any) -> Any:
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    scratch = assembled(cls, pytrees.map_leaves(copied, attributes))
    initialise(scratch)
    return walker.attributes(scratch)


def _numbers_in(value: Any) -> list[Any]:
    """The numbers and arrays that `value` holds at any depth, also inside objects and closures."""

    def is_number(x: Any) -> bool:
        is_array = isinstance(x, Tensor | np.ndarray | np.generic)
        return x.dtype.kind in "biufc" if is_array else isinstance(x, int | float | complex)

    def inside(holder: Any) -> list[Any]:
        if is_number(holder) or issubclass(type(holder), type | ModuleType):
            return []
        return [*(walker.items(holder) or ()), *walker.attributes(holder).values()]

    return [x for holder in walker.walk([[value]], inside) for x in inside(holder) if is_number(x)]


def _are_close(first: Any, second: Any) -> bool:
    a, b = _numbers_in(first), _numbers_in(second)
    if list(map(np.shape, a)) != list(map(np.shape, b)):
        return False
    return all(np.allclose(detached(x), detached(y), 1e-6, 0, True) for x, y in zip(a, b))
