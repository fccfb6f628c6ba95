"""NumPy's dispatch protocols (NEP 13 and NEP 18), for other people's array types.

A *foreign* type is a subclass of ndarray or a duck array. NumPy would consult it before computing,
so we do too, in the same order. Its methods are followed, and get Tensors where NumPy would pass
arrays. `spies` deals with the functions that a type does not override.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from autodiff.overloads.standins.base import STAND_INS, StandIn, class_of
from autodiff.overloads.table import name_of
from autodiff.tape import Tensor, pytrees
from autodiff.tape.context import captures, context, present_follower, unfollowed
from gradients.operation import Array

_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__", "__array_wrap__")
_SCALAR_PRIORITY = -1e6


class _Foreign(dict[type, bool]):
    """A cache of whether each class is a foreign array type."""

    def __missing__(self, kind: type) -> bool:
        if STAND_INS[kind] or issubclass(kind, StandIn):
            return self.setdefault(kind, True)
        known = str(kind.__module__).partition(".")[0] in ("numpy", "scipy")
        foreign = not known and not issubclass(kind, Tensor | np.generic)
        return self.setdefault(kind, foreign and any(hasattr(kind, x) for x in _PROTOCOLS))


FOREIGN = _Foreign()
"""For a class, whether it has a stand-in or speaks one of NumPy's array protocols."""


def is_foreign(value: Any) -> bool:
    return FOREIGN[type(value)]


def overrides(value: Any, protocol: str) -> bool:
    """Whether `value` has a method `protocol` that is not ndarray's."""
    default = getattr(np.ndarray, protocol)
    return is_foreign(value) and getattr(class_of(value), protocol, default) is not default


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a foreign object, followed."""
    return context.follow(_call_method)(owner, name, args, kwargs)


def _call_method(owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    present_follower().instrument_class(class_of(owner))
    captures().attribute(owner, name)
    return present_follower().resolve(getattr(owner, name))(*args, **kwargs)


def _in_dispatch_order(values: Iterable[Any]) -> list[Any]:
    """The first value of each class: subclasses before their bases, and otherwise as given."""
    ordered: list[Any] = []
    for value in values:
        kinds = list(map(class_of, ordered))
        if class_of(value) not in kinds:
            bases = (i for i, kind in enumerate(kinds) if issubclass(class_of(value), kind))
            ordered.insert(next(bases, len(kinds)), value)
    return ordered


def override_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """What an operand's `__array_ufunc__` returns. NotImplemented if none has its own."""
    operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
    found = _in_dispatch_order(x for x in operands if overrides(x, "__array_ufunc__"))
    for kind in map(class_of, found):
        if kind.__array_ufunc__ is None:
            raise TypeError(f"operand {kind.__name__!r} does not support ufuncs")
    for value in found:
        result = call_method(value, "__array_ufunc__", ufunc, method, *inputs, **kwargs)
        if result is not NotImplemented:
            return result
    if found:
        names = ", ".join(repr(class_of(x).__name__) for x in inputs)
        raise TypeError(
            f"operand type(s) all returned NotImplemented from __array_ufunc__({ufunc!r}, "
            f"{method!r}): {names}"
        )
    return NotImplemented


def override_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What an argument's `__array_function__` returns. NotImplemented if NumPy's code is to run."""
    leaves = pytrees.flatten((args, kwargs))[0] if hasattr(function, "_implementation") else ()
    if not any(overrides(leaf, "__array_function__") for leaf in leaves):
        return NotImplemented
    firsts = {class_of(leaf): leaf for leaf in reversed(leaves)}
    found = _in_dispatch_order(firsts[kind] for kind in _relevant_types(function, args, kwargs))
    types = tuple(map(class_of, found))
    for value in found:
        if overrides(value, "__array_function__"):
            result = call_method(value, "__array_function__", function, types, args, kwargs)
            if result is not NotImplemented:
                return result
        elif all(issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented
    if found:
        raise TypeError(
            f"no implementation found for {name_of(function)!r} on types that implement "
            f"__array_function__: {list(types)}"
        )
    return NotImplemented


class _Dispatched(BaseException):
    """Stops a call on markers. Its arguments are the types that NumPy dispatched on."""


class _Marker:
    """A dummy argument of the type `kind`, which reveals whether a function dispatches on it."""

    kind: type

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        raise _Dispatched(*[marker.kind for marker in types if issubclass(marker, _Marker)])

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise _Dispatched

    def __iter__(self) -> Any:
        return iter((self,))


@cache
def _marker(kind: type) -> _Marker:
    return type("Marker", (_Marker,), {"kind": kind})()  # type: ignore[no-any-return]


def _relevant_types(function: Any, args: Any, kwargs: Any) -> Sequence[type]:
    """The types of the arguments that `function` dispatches on, which only a call reveals."""

    def marked(leaf: Any) -> Any:
        return _marker(class_of(leaf)) if hasattr(class_of(leaf), "__array_function__") else leaf

    args, kwargs = pytrees.map_leaves(marked, (args, kwargs))
    try:
        unfollowed(function, *args, **kwargs)
    except _Dispatched as stop:
        return stop.args
    except Exception:  # NumPy's own code ran, and met a marker
        pass
    return ()


def priority(value: Any, default: float = 0.0) -> float:
    kind = class_of(value)
    if kind is np.ndarray:
        return 0.0
    if kind in (bool, int, float, complex) or issubclass(kind, np.generic):
        return _SCALAR_PRIORITY
    return getattr(value, "__array_priority__", default)


def defers(array: Any, other: Any, in_place: bool = False) -> bool:
    """Whether an operator of the NumPy array or scalar `array` leaves the work to `other`."""
    kind = class_of(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None and not in_place
    if issubclass(kind, class_of(array)):
        return False
    return priority(array) < priority(other, _SCALAR_PRIORITY)


def find_wrapper(inputs: Iterable[Any]) -> Any:
    """The input whose `__array_wrap__` gets the result of a ufunc, or None."""
    candidates = [x for x in inputs if hasattr(class_of(x), "__array_wrap__")]
    best = max(candidates, key=lambda x: (priority(x), is_foreign(x)), default=None)
    return best if is_foreign(best) else None


def wrapped(wrapper: Any, array: Array, call: Any = None) -> Any:
    """`wrapper.__array_wrap__(array, ...)`. As in NumPy, the method may take fewer arguments."""
    args = [array, call, not array.ndim]
    while True:
        try:
            return call_method(wrapper, "__array_wrap__", *args)
        except TypeError:
            if len(args) == 1:
                raise
            args.pop()


def reflects_first(left: Any, right: Any, reflected: str) -> bool:
    """Whether Python asks the right operand first: it is of a subclass with its own method."""
    base, kind = class_of(left), class_of(right)
    derived = kind is not base and issubclass(kind, base)
    return derived and getattr(kind, reflected, None) is not getattr(base, reflected, None)


def call_special(owner: Any, name: str, *args: Any) -> Any:
    """A special method as Python calls it, but followed. NotImplemented if there is none."""
    if getattr(class_of(owner), name, None) is None:
        return NotImplemented
    return call_method(owner, name, *args)
