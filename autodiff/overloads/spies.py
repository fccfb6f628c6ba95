"""Calling a library function on foreign arrays that do not override it.

Many functions use such an argument for its numbers alone, and perhaps give the result its class.
Others call its methods and operators, and then only their source says what happens. A first call
on *spies* tells which. A spy holds a copy of the numbers, and stops the call as soon as the
library uses a member that the foreign class defines.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from autodiff.overloads.dispatch import is_foreign, wrapped
from autodiff.overloads.standins.base import (
    STAND_INS,
    class_of,
    is_subclass,
    lifted,
)
from autodiff.overloads.table import lookup, name_of, unsupported
from autodiff.overloads.tools import NO_VALUE, as_array
from autodiff.tape import Tensor, concretise_unguarded, lift, pytrees, snapshot
from autodiff.tape.context import context, unfollowed
from gradients.errors import AutodiffError
from gradients.operation import Array

_OPTIONS = (
    type(None),
    type(...),
    type(NO_VALUE),
    str,
    int,
    float,
    complex,
    slice,
    range,
    type,
    np.dtype,
)
_DESCRIPTIONS = ("shape", "ndim", "size", "dtype", "__array_priority__")
# Members that decide nothing about a result, or that a spy imitates.
_PASSED = frozenset(
    """__class__ __dict__ __weakref__ __slots__ __getattribute__ __getattr__ __setattr__ __delattr__
    __del__ __dir__ __hash__ __repr__ __len__ __new__ __init__ __array__ __array_finalize__
    __array_interface__ __array_struct__ __buffer__ __init_subclass__ __class_getitem__
    __subclasshook__""".split()  # noqa: SIM905
).union(_DESCRIPTIONS)


class _Consulted(BaseException):
    """The library has used a member that a foreign class defines."""


def call_foreign(function: Any, args: Any, kwargs: Any) -> Any:
    """Call `function` by its overload if only the numbers matter, or else by its source.

    Returns NotImplemented if neither serves.
    """
    source = getattr(function, "_implementation", function)
    result = NotImplemented if lookup(function) is None else call_on_numbers(source, args, kwargs)
    if result is NotImplemented and type(source) is FunctionType and context.follower is not None:
        return context.follower.source(source)(*args, **kwargs)
    return result


def call_on_numbers(function: Any, args: Any, kwargs: Any) -> Any:
    """The result of `function`, or NotImplemented if it runs code of a foreign argument."""
    leaves, structure = pytrees.flatten((tuple(args), kwargs))
    trial = _Trial()
    try:
        numbers = [trial.numbers(x) if is_foreign(x) else lift(x) for x in leaves]
    except _Consulted:
        return NotImplemented

    def run() -> Any:
        args, kwargs = structure.unflatten(numbers)
        if getattr(function, "__objclass__", None) is np.ndarray:
            return context.follow(getattr(args[0], function.__name__))(*args[1:], **kwargs)
        return context.follow(function)(*args, **kwargs)

    if not all(map(_can_be_used_twice, numbers)):
        # NumPy's Python may keep a class. Solvers, generators and SciPy's objects convert at once.
        keeps = type(function) is FunctionType and function.__module__.startswith("numpy")
        if function is np.vectorize.__call__:  # it begins with np.asanyarray
            keeps = any(map(is_subclass, leaves))
        return NotImplemented if keeps else run()
    spies = [trial.spy(x, _copy(n)) if is_foreign(x) else _copy(n) for x, n in zip(leaves, numbers)]
    plain_args, plain_kwargs = structure.unflatten(spies)
    try:
        with np.errstate(all="ignore"):
            models = pytrees.flatten(unfollowed(function, *plain_args, **plain_kwargs))[0]
    except (_Consulted, Exception):
        if trial.consulted:
            return NotImplemented
        run()  # the library's own error
        unsupported(f"This call of {name_of(function)}", "Pass it plain arrays.")
    if trial.consulted or not trial.wraps.keys() <= set(map(id, models)):
        return NotImplemented
    for i, leaf in enumerate(leaves):
        if id(leaf) in trial.conversions:
            numbers[i] = context.follow(trial.conversions[id(leaf)])(leaf)
    result = run()
    given = {id(spy): x for spy, x in zip(spies, leaves) if is_foreign(x)}
    if not any(id(x) in given or id(x) in trial.wraps or isinstance(x, _Spy) for x in models):
        return result

    def like(model: Any, found: Any) -> Any:
        if id(model) in given:
            return given[id(model)]
        if id(model) in trial.wraps:
            return wrapped(trial.wraps[id(model)][0], as_array(found))
        if not isinstance(model, _Spy):
            return found
        return STAND_INS[model.kind]._new(model.kind, found, model.parent)

    parts, nesting = pytrees.flatten(result)
    return nesting.unflatten([like(*pair) for pair in zip(models, parts, strict=True)])


def _can_be_used_twice(value: Any) -> bool:
    """Whether a trial call on `value` leaves it as it was."""
    return isinstance(value, (Tensor, np.ndarray, np.generic, *_OPTIONS))


def _copy(value: Any) -> Any:
    return snapshot(concretise_unguarded(value))


class _Spy(np.ndarray):
    """A spy for an instance of the subclass `kind`, derived from the argument `parent`."""

    kind: type
    parent: Any

    def __array_finalize__(self, source: Any) -> None:
        self.parent = getattr(source, "parent", source)  # np.ma passes attributes on too


class _Trial:
    """The spies of one call, and what the library did with them."""

    def __init__(self) -> None:
        self.consulted = False  # compiled code may swallow the exception
        self.conversions: dict[int, type] = {}  # by an argument's id: float or complex
        self.wraps: dict[int, tuple[Any, Any]] = {}  # by a result's id: its wrapper, and itself
        self._classes: dict[type, type] = {}

    def numbers(self, value: Any) -> Array:
        """What np.asarray makes of a foreign value."""
        if is_subclass(value):
            return lifted(value).__numbers__()
        if not hasattr(type(value), "__array__"):
            self._stop()
        try:
            array = context.follow(value.__array__)()
        except AutodiffError:
            raise
        except Exception:  # it may yet have the method that the library asks for
            self._stop()
        return self.numbers(array) if is_foreign(array) else array

    def spy(self, value: Any, data: np.ndarray) -> Any:
        kind = class_of(value)
        if kind not in self._classes:
            self._classes[kind] = self._spy_class(kind)
        spy = data.view(self._classes[kind]) if is_subclass(value) else self._classes[kind]()
        vars(spy).update(parent=value, _numbers=data)
        return spy

    def _spy_class(self, kind: type) -> type:
        derived = issubclass(kind, np.ndarray)
        names = {
            name for base in kind.__mro__ if base not in (np.ndarray, object) for name in vars(base)
        }
        members: dict[str, Any] = {"kind": kind}
        for name in names - _PASSED:
            if name.startswith("__"):
                if callable(getattr(kind, name, None)) or name == "__array_ufunc__":
                    members[name] = self._stop
            elif hasattr(np.ndarray, name):
                members[name] = property(self._stop)
        for convert in (float, complex):
            if f"__{convert.__name__}__" in names:
                members[f"__{convert.__name__}__"] = self._conversion(convert)
        if "__array_wrap__" in names:
            members["__array_wrap__"] = lambda *args: self._wrap(*args)
        if isinstance(getattr(kind, "__array_priority__", None), int | float):
            members["__array_priority__"] = kind.__array_priority__  # type: ignore[attr-defined]
        if derived:
            return type(kind.__name__, (_Spy,), members | {"__new__": self._stop})
        members["__array__"] = lambda spy, *args, **kwargs: spy._numbers.__array__(*args, **kwargs)
        for name in (*_DESCRIPTIONS[:-1], "__len__"):
            if hasattr(kind, name):
                members[name] = property(lambda spy, name=name: getattr(spy._numbers, name))  # type: ignore[misc]
        return type(kind.__name__, (), members)

    def _stop(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.consulted = True
        raise _Consulted

    def _conversion(self, convert: type) -> Callable[[Any], Any]:
        """NumPy converts the scalars in a list through `float`."""

        def method(spy: Any) -> Any:
            if "_numbers" not in vars(spy):
                self._stop()
            self.conversions[id(spy.parent)] = convert
            return convert(spy._numbers)

        return method

    def _wrap(self, spy: Any, array: np.ndarray, ufunc_call: Any = None, *_: Any) -> np.ndarray:
        if ufunc_call is not None:  # the class may read its operands, as for their masks
            self._stop()
        array = np.asarray(array)
        self.wraps[id(array)] = spy.parent, array
        return array
