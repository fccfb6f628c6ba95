"""What all stand-ins share, and the ways into them."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn

import numpy as np

from autodiff.overloads.arguments import Holds, scan
from autodiff.overloads.opaque import call_plain
from autodiff.overloads.table import name_of, unsupported
from autodiff.tape import nests
from autodiff.tape.adoption import owner_of, see
from autodiff.tape.context import context
from autodiff.tape.tensor import Tensor
from gradients.operation import Array

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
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
    """`_array` holds the numbers. Other names are private, or those of the imitated class."""

    _imitates: ClassVar[tuple[str, str]]  # its package and its name
    _way_out: ClassVar[str]
    _array: Array
    __array_priority__ = 1000.0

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
    def _call_method(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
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

    def _as_array(self) -> Array:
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
        return np.array(self._as_array(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            function = ufunc if method == "__call__" else getattr(ufunc, method)
            return self.__array_function__(function, (), inputs, kwargs)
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

    def _update(self, name: str, other: Any) -> Any:
        self[...] = getattr(operator, name)(self, other)  # type: ignore[index]
        return self


for _name, _ufunc in (_ARITHMETIC | COMPARISONS).items():
    setattr(StandIn, f"__{_name}__", lambda a, b, f=_ufunc: a._operate(f, a, b))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(StandIn, f"__r{_name}__", lambda a, b, f=_ufunc: a._operate(f, b, a))
    setattr(StandIn, f"__i{_name}__", lambda a, b, name=_name: a._update(name, b))
for _name, _ufunc in _UNARY.items():
    setattr(StandIn, f"__{_name}__", lambda a, f=_ufunc: a._operate(f, a))


class _Kinds(dict[type, type[StandIn] | None]):
    def __missing__(self, kind: type) -> type[StandIn] | None:
        name = str(kind.__module__).partition(".")[0], kind.__name__
        matches = (x for x in StandIn.__subclasses__() if x is kind or x._imitates == name)
        return self.setdefault(kind, next(matches, None))


STAND_INS = _Kinds()
"""For a class, the class of its stand-ins, or None. A stand-in's class maps to itself."""


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def is_array(value: Any) -> bool:
    return bool(STAND_INS[type(value)]) or isinstance(
        value, np.ndarray | np.generic | complex | float | int
    )


def lifted(value: Any) -> Any:
    """The stand-in for `value`, if its class has one. Else `value`."""
    kind = STAND_INS[type(value)]
    if kind is None or kind is type(value):
        return value
    if context.tracer is not None:
        context.tracer.captures.whole([value])
    return kind._of(value)


def seen(value: Any) -> Any:
    """`lifted(value)` if a watched value was written into its memory. Else `value`."""
    written = type(value) is np.matrix and id(owner_of(value)) in context.adopted
    return lifted(value) if written else see(value)


def is_needed(values: Iterable[Any], holds: Holds) -> bool:
    """Whether plain NumPy cannot do a call on `values`, whose Tensors are `holds`."""
    return holds >= Holds.TRACED or any(is_stand_in(seen(value)) for value in values)


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator or a ufunc, one of whose operands has a stand-in or is one."""
    if not is_needed(operands, scan(operands)):
        return call_plain(function, operands, {})
    return function(*map(lifted, operands))


def unwrapped(nest: Any) -> Any:
    """`nest`, with the bare numbers of each array that has a stand-in."""
    return nests.map_leaves(lambda x: lifted(x)._as_array() if STAND_INS[type(x)] else x, nest)


def call_on_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = unwrapped((args, kwargs))
    return context.follow(function)(*args, **kwargs)
