"""The StandIn base class, and the functions that find or make the stand-in for a value."""

import sys
from collections.abc import Callable, Iterable
from dis import opmap
from typing import Any, ClassVar, NoReturn

import numpy as np

from autodiff.overloads.opaque import call_plain
from autodiff.overloads.table import name_of, unsupported
from autodiff.tape import Tensor, lift, owner_of, pytrees
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import captures, context, unfollowed
from gradients.operation import Array

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
}
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute}


class StandIn:
    """Base class of the stand-ins. `_array` holds the numbers.

    Its own names are private, so that they cannot hide those of the class that it replaces.
    """

    _imitates: ClassVar[tuple[str, str]]  # its package and its name
    _way_out: ClassVar[str]
    __follows_class__: ClassVar[bool] = False  # it runs that class's methods, and imitates none
    _array: Array
    __array_priority__ = 1000.0

    @classmethod
    def _serves(cls, kind: type) -> bool:
        """Whether it stands in for the instances of `kind`."""
        return cls._imitates == (str(kind.__module__).partition(".")[0], kind.__name__)

    @classmethod
    def _of(cls, value: Any) -> "StandIn":
        """The stand-in for an instance of the imitated class."""
        raise NotImplementedError

    @classmethod
    def _elementwise(cls, ufunc: np.ufunc, *operands: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def _call(cls, function: Any, args: Any, kwargs: Any) -> Any:
        """A call of a NumPy or SciPy function. NotImplemented leaves it to the usual route."""
        raise NotImplementedError

    @classmethod
    def __call_method__(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A method of arrays. Its owner or an argument has a stand-in."""

        def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if type(owner) is np.ndarray and scan((args, kwargs)):
                return getattr(Tensor, name)(owner, *args, **kwargs)
            return getattr(owner, name)(*args, **kwargs)

        method.__name__ = method.__qualname__ = name
        result = cls._call(method, args, kwargs)
        return cls._refuse(f"The method {name}") if result is NotImplemented else result

    @classmethod
    def _refuse(cls, what: str) -> NoReturn:
        unsupported(f"{what} of a {' '.join(cls._imitates)} with watched values", cls._way_out)

    def __unlift__(self) -> Any:
        """A real instance of the imitated class, for when nothing tracks the numbers any more."""
        raise NotImplementedError

    def __numbers__(self) -> Array:
        """What np.asarray makes of it."""
        return self._array

    shape = property(lambda self: self._array.shape)
    dtype = property(lambda self: self._array.dtype)
    ndim = property(lambda self: self._array.ndim)
    size = property(lambda self: self._array.size)

    def __len__(self) -> int:
        return len(self._array)

    def __bool__(self) -> bool:
        self._refuse("The truth")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.__numbers__(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            function = ufunc if method == "__call__" else getattr(ufunc, method)
            return self.__array_function__(function, (), inputs, kwargs)
        if (name := passed_over(ufunc, inputs)) is not None:
            return getattr(self, f"__r{name}__")(inputs[0])
        return self._elementwise(ufunc, *map(lifted, inputs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = self._call(function, args, kwargs)
        return self._refuse(name_of(function)) if result is NotImplemented else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        self._refuse(f"The attribute {name}")

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if any(hasattr(x, "__array_priority__") and not is_array(x) for x in operands):
            return NotImplemented  # a sparse matrix or a data frame has the say
        return self._elementwise(ufunc, *map(lifted, operands))


for _name, _ufunc in (_ARITHMETIC | COMPARISONS).items():
    setattr(StandIn, f"__{_name}__", lambda a, b, f=_ufunc: a._operate(f, a, b))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(StandIn, f"__r{_name}__", lambda a, b, f=_ufunc: a._operate(f, b, a))
    setattr(StandIn, f"__i{_name}__", lambda a, b, name=_name: a._update(name, b))
for _name, _ufunc in _UNARY.items():
    setattr(StandIn, f"__{_name}__", lambda a, f=_ufunc: a._operate(f, a))


class _Kinds(dict[type, type[StandIn] | None]):
    """A cache of the stand-in class that serves each class."""

    def __missing__(self, kind: type) -> type[StandIn] | None:
        matches = (x for x in StandIn.__subclasses__() if x is kind or x._serves(kind))
        return self.setdefault(kind, next(matches, None))


STAND_INS = _Kinds()
"""For a class, the class of its stand-ins, or None. A stand-in's class maps to itself."""


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def is_subclass(value: Any) -> bool:
    """Whether it is of a subclass of ndarray whose methods are followed, or stands in for one."""
    kind = STAND_INS[type(value)]
    return kind is not None and kind.__follows_class__


def class_of(value: Any) -> Any:
    """The class that `value` has in plain NumPy."""
    return value.__class__ if issubclass(type(value), Tensor | StandIn) else type(value)


def passed_over(ufunc: np.ufunc, inputs: Any) -> str | None:
    """For `__array_ufunc__`: the operator's name, if its caller is `array <operator> stand_in`.

    Python would have asked an instance of a real subclass first.
    """
    if len(inputs) != 2 or type(inputs[0]) is not np.ndarray:
        return None
    frame = sys._getframe(2)
    if frame.f_code.co_code[frame.f_lasti] != opmap["BINARY_OP"]:
        return None
    return next((name for name, known in _ARITHMETIC.items() if known is ufunc), None)


def is_array(value: Any) -> bool:
    return bool(STAND_INS[type(value)]) or isinstance(
        value, np.ndarray | np.generic | complex | float | int
    )


def lifted(value: Any) -> Any:
    """The stand-in for `value`, if its class has one. Else `value`."""
    kind = STAND_INS[type(value)]
    if kind is None or kind is type(value):
        return value
    captures().whole([value])
    return kind._of(value)


def lifted_if_owned(value: Any) -> Any:
    """`lifted(value)` if a watched value was written into its memory. Else `value`."""
    if is_subclass(value) and not is_stand_in(value):
        owner = unfollowed(owner_of, value)  # the class may have its own `__getattribute__`
        return lifted(value) if id(owner) in context.owned else value
    return lift(value)


def is_needed(values: Iterable[Any], holds: Holds) -> bool:
    """Whether plain NumPy cannot do a call on `values`, whose Tensors are `holds`."""
    return holds >= Holds.TRACED or any(
        is_stand_in(lifted_if_owned(x))
        or (is_subclass(x) and scan(getattr(x, "__dict__", {}).values()))
        for x in values
    )


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator or a ufunc, one of whose operands has a stand-in or is one."""
    if not is_needed(operands, scan(operands)):
        return call_plain(function, operands, {})
    return function(*map(lifted, operands))


def unwrapped(pytree: Any) -> Any:
    """`pytree`, with the bare numbers of each array that has a stand-in."""
    return pytrees.map_leaves(
        lambda x: lifted(x).__numbers__() if STAND_INS[type(x)] else x, pytree
    )


def call_on_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = unwrapped((args, kwargs))
    return context.follow(function)(*args, **kwargs)
