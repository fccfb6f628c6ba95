"""The stand-in for instances of subclasses of ndarray, such as masked arrays and quantities.

Members that the subclass defines are followed, with the stand-in as `self`. Those that it inherits
from ndarray are the functions below, which also take a real instance.
"""

import copy
import operator
import sys
from collections.abc import Callable
from dis import opmap
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from autodiff.overloads import operators
from autodiff.overloads.dispatch import call_method, is_foreign, overrides, reflects_first
from autodiff.overloads.private import private
from autodiff.overloads.spies import call_on_numbers
from autodiff.overloads.standins.base import (
    StandIn,
    class_of,
    is_subclass,
    lifted,
    unwrapped,
)
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import (
    Tensor,
    assign,
    borrow,
    concretise,
    concretise_shape,
    concretise_unguarded,
    is_tracked,
    lift,
    read,
    walker,
)
from autodiff.tape.context import captures, context, present_follower, unfollowed
from gradients.operation import Array

_get, _set = object.__getattribute__, object.__setattr__
_ABSENT: Any = object()
_VIEWS = ("T", "mT", "real", "imag")
_OURS = frozenset(
    """__dict__ __array__ __numbers__ __is_tracked__ __unlift__ _stand_in_array _stand_in_class
    _stand_in_for""".split()  # noqa: SIM905
)


class Subclass(StandIn):
    """An instance of a subclass of ndarray, with a Tensor for its numbers.

    Its `__dict__` is that of the instance, so its own state is in slots.
    """

    __slots__ = ("_stand_in_array", "_stand_in_class", "_stand_in_for")
    __follows_class__ = True
    __array_priority__ = 1000.0
    _stand_in_array: Array
    _stand_in_class: type
    _stand_in_for: Any  # the real instance with the same memory and attributes, or None

    def __init__(self, kind: type, array: Array, real: Any = None) -> None:
        _set(self, "_stand_in_class", kind)
        _set(self, "_stand_in_array", array)
        _set(self, "_stand_in_for", real)

    @classmethod
    def _serves(cls, kind: type) -> bool:
        """Whether `kind` needs a stand-in. A memmap does not: it computes as a plain array."""
        return kind is cls or (issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap))

    @classmethod
    def _of(cls, value: Any) -> "Subclass":
        self = cls(type(value), np.asarray(value), value)
        _set(self, "__dict__", _attributes(value))
        return self

    @classmethod
    def _new(cls, kind: type, array: Array, parent: Any) -> Any:
        """A view of `array` as a `kind`, finalised from `parent`. Real if nothing tracks it."""
        self = cls(kind, as_array(unwrapped(array))[...])
        call_special(self, "__array_finalize__", parent)
        return self if is_tracked(self.__numbers__()) else concrete(self, borrow)

    @classmethod
    def __call_method__(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The method `name` of ndarray, whatever the class of its owner makes of that name."""
        if name in _METHODS:
            return _METHODS[name](*args, **kwargs)
        result = call_on_numbers(getattr(np.ndarray, name), args, kwargs)
        if result is NotImplemented and name in _BY_UFUNCS:
            return _BY_UFUNCS[name](*args, **kwargs)
        if result is NotImplemented:
            kind = class_of(next(filter(is_foreign, (*args, *kwargs.values())), args[0]))
            unsupported(
                f"The method {name}, where it runs code of the class {kind.__name__},",
                "Make it a plain array first, with np.asarray(...).",
            )
        return result

    def __numbers__(self) -> Array:
        return lift(self._stand_in_array)

    def __unlift__(self) -> Any:
        return concrete(self, concretise_unguarded)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.__numbers__(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = None if kwargs else _passed_over(ufunc, inputs)
        if name is not None and reflects_first(*inputs, f"__r{name}__"):  # type: ignore[call-arg]
            return operators.operate_with(name, *inputs)
        return call_ufunc(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return context.follow(function)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name in _OURS:
            return _get(self, name)
        if name == "__class__":
            return self._stand_in_class
        return call_special(self, "__getattribute__", name)

    def __getattr__(self, name: str) -> Any:
        if name == "numpy" and context.follower is None:  # in a tape's block, as of a Tensor
            return lambda: with_class_of(self.__numbers__().numpy(), self)
        if _find(self._stand_in_class, "__getattr__")[1] is _ABSENT:
            raise AttributeError(
                f"{self._stand_in_class.__name__!r} object has no attribute {name!r}"
            )
        return call_special(self, "__getattr__", name)


@overload(Subclass.__array__, always=True)
def _array_method(self: Any, dtype: Any = None, copy: Any = None) -> Array:
    """Followed code gets the Tensor. NumPy itself, which needs an ndarray, gets a refusal."""
    return context.follow(np.array)(self.__numbers__(), dtype, copy=copy)


def _passed_over(ufunc: np.ufunc, inputs: Any) -> str | None:
    """For `__array_ufunc__`: the operator's name, if its caller is `array <operator> stand_in`.

    Python would have asked an instance of a real subclass first.
    """
    if len(inputs) != 2 or type(inputs[0]) is not np.ndarray:
        return None
    frame = sys._getframe(2)
    if frame.f_code.co_code[frame.f_lasti] != opmap["BINARY_OP"]:
        return None
    return next((name for name, known in operators.BINARY.items() if known is ufunc), None)


def _attributes(real: Any) -> dict[str, Any]:
    """The `__dict__` of a real instance; or a copy of it, if there are slots to add."""
    own, stored = walker.instance_dict(real), walker.attributes(real)
    return own if type(own) is dict and len(own) == len(stored) else stored


def concrete(value: Any, plain: Callable[[Tensor], np.ndarray]) -> Any:
    """The real instance for a stand-in, around the array that `plain` gives for its Tensor."""
    if value._stand_in_for is not None:
        return value._stand_in_for
    array = value.__numbers__()
    array = plain(array) if isinstance(array, Tensor) else array
    real = unfollowed(array.view, value._stand_in_class)
    for name, item in value.__dict__.items():
        walker.set_attribute(real, name, item)
    return real


def without_class(value: Any) -> Any:
    """The numbers of an instance of a subclass. Any other value stays itself."""
    return lifted(value).__numbers__() if is_subclass(value) else value


def with_class_of(array: Array, model: Any) -> Any:
    """`array` with the class and attributes of `model`, if that is of a subclass."""
    if not is_subclass(model):
        return array
    self = Subclass(class_of(model), as_array(array))
    self.__dict__.update(lifted(model).__dict__)
    return self if is_tracked(array) else concrete(self, borrow)


def construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """Call a subclass. Python would not initialise a stand-in that its `__new__` returns."""
    instance = kind(*args, **kwargs)
    if type(instance) is Subclass and isinstance(instance, kind):
        instance.__init__(*args, **kwargs)  # type: ignore[misc]
    return instance


def original(value: Any) -> Any:
    """The real instance that `value` was made for, so that `is` and stores see no difference."""
    real = value._stand_in_for if type(value) is Subclass else None
    return value if real is None else real


# Attribute look-up, as Python does it


def _find(kind: type, name: str, after: type | None = None) -> tuple[type, Any]:
    """The first class that defines `name` and its member, in the bases `after` one if given."""
    order = kind.__mro__
    for base in order[order.index(after) + 1 if after else 0 :]:
        if name in vars(base):
            return base, vars(base)[name]
    return object, _ABSENT


def _bound(self: Subclass, name: str, base: type, member: Any) -> Any:
    if member is _ABSENT or type(member) is MemberDescriptorType:  # a slot that is not set
        raise AttributeError(name)
    if base not in (np.ndarray, object):
        captures().attribute(self._stand_in_class, name)
        if type(member) is FunctionType:
            return MethodType(partial(_run, member), self)
        if getattr(member, "__objclass__", None) is base:
            return _compiled(self, name, member)
        if hasattr(type(member), "__get__"):
            return _run(lambda self: member.__get__(self, self._stand_in_class), self)
        return member
    if callable(member):
        return partial(Subclass.__call_method__, name, self)
    if name == "__array_priority__":
        return 0.0
    found = getattr(self.__numbers__(), name)
    if name == "real" and found.dtype == self.__numbers__().dtype:
        return self
    return _from_template(self, found) if name in _VIEWS else found


def _compiled(self: Subclass, name: str, member: Any) -> Any:
    """A member of a compiled subclass. Indexing serves if it only chooses the result's class."""
    refuse = partial(
        unsupported,
        f"{member.__objclass__.__name__}.{name}, which is compiled code,",
        "Make it a plain array first, with np.asarray(...).",
    )

    def getitem(index: Any) -> Any:
        model = unfollowed(
            member, concrete(self, concretise_unguarded), concretise_tree(unwrapped(index))
        )
        part = without_class(_getitem(self, index))
        if not np.array_equal(np.asarray(model), concretise_unguarded(part), equal_nan=True):
            refuse()
        return with_class_of(part, model)

    return getitem if name == "__getitem__" else refuse()


def _run(function: Any, self: Subclass, /, *args: Any, **kwargs: Any) -> Any:
    """Call code of the subclass, followed even if the caller is not."""

    def followed() -> Any:
        present_follower().instrument_class(self._stand_in_class)
        return present_follower().resolve(function)(self, *args, **kwargs)

    return context.follow(followed)() if context.follower is None else followed()


def call_special(self: Subclass, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _bound(self, name, *_find(self._stand_in_class, name))(*args, **kwargs)


def _is_data_descriptor(member: Any) -> bool:
    return hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType


def _get_attribute(self: Any, name: str) -> Any:
    self = lifted(self)
    base, member = _find(self._stand_in_class, name)
    if name in self.__dict__ and not _is_data_descriptor(member):
        return self.__dict__[name]
    return _bound(self, name, base, member)


def _set_attribute(self: Any, name: str, value: Any) -> None:
    self = lifted(self)
    base, member = _find(self._stand_in_class, name)
    if base is np.ndarray and name == "shape" and self._stand_in_for is None:
        _set(self, "_stand_in_array", np.reshape(self.__numbers__(), value, copy=False))
    elif base is np.ndarray and _is_data_descriptor(member):
        setattr(self.__numbers__(), name, unwrapped(value))
    elif _is_data_descriptor(member):
        _run(lambda self: member.__set__(self, value), self)
    elif self._stand_in_for is not None:
        _set(self._stand_in_for, name, value)
        self.__dict__[name] = value
    else:
        self.__dict__[name] = value


def _delete_attribute(self: Any, name: str) -> None:
    if lifted(self).__dict__.pop(name, _ABSENT) is _ABSENT:
        raise AttributeError(name)


class Super:
    """Takes the place of `super()` for a stand-in, to which ndarray's own members do not bind."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattribute__(self, name: str) -> Any:
        real = _get(self, "real")
        owner = real.__self__
        return _bound(owner, name, *_find(owner._stand_in_class, name, real.__thisclass__))


# The methods of ndarray


def _from_template(parent: Any, array: Array) -> Any:
    return Subclass._new(class_of(parent), array, parent) if is_subclass(parent) else array


def view_as_class(self: Any, dtype: Any = _ABSENT, type: Any = None) -> Any:
    """`ndarray.view`, where the array or the view is of a subclass."""
    if isinstance(dtype, _CLASS) and issubclass(dtype, np.ndarray):
        dtype, type = _ABSENT, dtype
    array = without_class(self)
    array = array.view() if dtype is _ABSENT else array.view(dtype)
    kind = type or class_of(self)
    if Subclass._serves(kind):
        return Subclass._new(kind, array, self)
    return array if kind is np.ndarray else array.view(kind)


_CLASS = type


def _getitem(self: Any, index: Any) -> Any:
    array, index = without_class(self), unwrapped(index)
    part = array[index] if type(index) is str else read(array, index)
    return _from_template(self, part) if isinstance(part, np.ndarray) else part


def _getfield(self: Any, *args: Any, **kwargs: Any) -> Any:
    array = without_class(self)
    if array.dtype.names:  # only an owned array has fields, and those are owned too
        return _from_template(self, lift(concretise_shape(array).getfield(*args, **kwargs)))
    return _from_template(self, array.getfield(*args, **kwargs))


def _setitem(self: Any, index: Any, value: Any) -> None:
    array = without_class(self)
    if type(index) is str:
        array, index = array[index], ...
    elif is_subclass(self) and index is not ... and _gives_view(array, index):
        # NumPy writes into `self[index]`, to which the class may give another shape.
        array, index = without_class(call_method(self, "__getitem__", index)), ...
    assign(array, unwrapped(index), value if is_foreign(value) else unwrapped(value))


def _gives_view(array: Array, index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    integers = sum(isinstance(part, int | np.integer) and type(part) is not bool for part in parts)
    others = sum(part is None or part is ... or type(part) is slice for part in parts)
    return integers + others == len(parts) and bool(others or integers < array.ndim)


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
    if any(overrides(x, "__array_ufunc__") for x in operands):
        return NotImplemented
    return call_ufunc(ufunc, method, *inputs, **kwargs)


def _array_function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not all(issubclass(kind, np.ndarray | Tensor | Subclass) for kind in types):
        return NotImplemented
    return context.follow(getattr(func, "_implementation", func))(*args, **kwargs)


def _array_wrap(self: Any, array: Any, call: Any = None, return_scalar: bool = False) -> Any:
    if return_scalar and not array.ndim and not is_subclass(self):
        return array[()]
    return (
        array if class_of(array) is class_of(self) else _from_template(self, without_class(array))
    )


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: context.follow(function)(without_class(self), *args)


def _as_text(name: str) -> Callable[..., Any]:
    return lambda self, *args: unfollowed(
        getattr(np.ndarray, name), concrete(lifted(self), concretise), *args
    )


def _in_python(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The methods that NumPy has written in Python, out of ufuncs."""
    return context.follow(private(f"numpy._core._methods.{name}"))(*args, **kwargs)


def _accumulate(
    ufunc: np.ufunc, self: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    array = Subclass.__call_method__("ravel", self) if axis is None else self
    return call_ufunc(ufunc, "accumulate", array, axis=axis or 0, dtype=dtype, out=out)


def _trace(
    self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    diagonal = Subclass.__call_method__("diagonal", self, offset, axis1, axis2)
    return call_ufunc(np.add, "reduce", diagonal, axis=-1, dtype=dtype, out=out)


_CONVERSIONS = {"__float__": float, "__complex__": complex, "__int__": int, "__bool__": bool}
_METHODS: dict[str, Callable[..., Any]] = {
    "getfield": _getfield,
    "view": view_as_class,
    "__getattribute__": _get_attribute,
    "__setattr__": _set_attribute,
    "_set_shape": lambda self, shape: _set_attribute(self, "shape", shape),
    "__delattr__": _delete_attribute,
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__iter__": lambda self: map(partial(call_method, self, "__getitem__"), range(len(self))),
    "__len__": lambda self: len(without_class(self)),
    "__contains__": lambda self, value: bool(concretise_tree(unwrapped(self == value)).any()),
    "__index__": _on_numbers(operator.index),
    "__copy__": lambda self: _from_template(self, copy.copy(without_class(self))),
    "__deepcopy__": lambda self, memo: _from_template(self, copy.copy(without_class(self))),
    "__reduce_ex__": lambda self, protocol: concrete(lifted(self), np.asarray).__reduce_ex__(
        protocol
    ),
    "__init__": lambda self, *args, **kwargs: None,
    "__array_finalize__": lambda self, parent: None,
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__array_wrap__": _array_wrap,
    **{name: _on_numbers(convert) for name, convert in _CONVERSIONS.items()},
    **{name: _as_text(name) for name in ("__repr__", "__str__", "__format__")},
    **operators.array_methods(),
}
# Compiled methods that call ufuncs, and so reach the class's `__array_ufunc__`.
_BY_UFUNCS: dict[str, Callable[..., Any]] = {
    "cumsum": partial(_accumulate, np.add),
    "cumprod": partial(_accumulate, np.multiply),
    "trace": _trace,
    "conj": np.conjugate,
    "conjugate": np.conjugate,
    "max": partial(_in_python, "_amax"),
    "min": partial(_in_python, "_amin"),
    **{
        name: partial(_in_python, f"_{name}")
        for name in ("sum", "prod", "any", "all", "mean", "var", "std", "clip")
    },
}


def _forwarded(name: str) -> Callable[..., Any]:
    """A special method of the stand-in's own class, which is where Python looks for it."""
    convert = _CONVERSIONS.get(name, lambda result: result)
    return lambda self, *args, **kwargs: convert(call_special(self, name, *args, **kwargs))


for _name in _METHODS:
    if _name.startswith("__") and not _name.startswith(("__array", "__init__", "__getattribute__")):
        setattr(Subclass, _name, _forwarded(_name))
for _name in ("__round__", "__hash__"):
    setattr(Subclass, _name, _forwarded(_name))
_METHODS["__hash__"] = _on_numbers(hash)
