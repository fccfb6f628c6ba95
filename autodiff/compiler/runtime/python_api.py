"""Python's C API from native code: builtins written in LLVM IR, and the layouts that they read."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.writer import Writer

# Where CPython keeps an object's type and a tuple's items, and NumPy the fields of an array.
_TYPE, FIRST_ITEM = object.__basicsize__ - 8, tuple.__basicsize__
_DATA, _NDIM, _SHAPE, _STRIDES, _, _DTYPE = range(
    object.__basicsize__, object.__basicsize__ + 48, 8
)
_NUMBER = object.__basicsize__  # of a float, and of a float64
_METH_FASTCALL = 0x80
_DOUBLES = 0.1, np.float64(0.2)
_NAME = ctypes.create_string_buffer(b"native")


@cache
def knows_the_layouts() -> bool:
    """A self-test: whether floats, tuples and arrays keep their fields where native code looks."""
    arrays = np.empty(1), np.empty((4, 3), np.float32)[1:].T

    def words(address: int, count: int = 1) -> tuple[int, ...]:
        return tuple((ctypes.c_int64 * count).from_address(address))

    numbers = [ctypes.c_double.from_address(id(x) + _NUMBER).value for x in _DOUBLES]
    return (
        ctypes.sizeof(ctypes.c_void_p) == 8
        and numbers == list(_DOUBLES)
        and all(
            words(id(arrays) + FIRST_ITEM + 8 * i) == (id(x),)
            and words(id(x) + _TYPE) == (id(np.ndarray),)
            and words(id(x) + _DATA) == (x.ctypes.data,)
            and words(id(x) + _DTYPE) == (id(x.dtype),)
            and ctypes.c_int.from_address(id(x) + _NDIM).value == x.ndim
            and words(words(id(x) + _SHAPE)[0], x.ndim) == x.shape
            and words(words(id(x) + _STRIDES)[0], x.ndim) == x.strides
            for i, x in enumerate(arrays)
        )
    )


def data_of(out: Writer, value: str) -> str:
    """A pointer to the numbers of an array, a float or a float64."""
    kind = out.load("i64", out.shifted(value, _TYPE))
    first, second = (out.let(f"icmp eq i64 {kind}, {id(type(x))}") for x in _DOUBLES)
    inside, data = out.shifted(value, _NUMBER), out.load("ptr", out.shifted(value, _DATA))
    return out.let(f"select i1 {out.let(f'or i1 {first}, {second}')}, ptr {inside}, ptr {data}")


def api(name: str) -> str:
    """A function of Python's C API, as LLVM text."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return f"inttoptr (i64 {address} to ptr)"


def immortal(code: str, *needed: Any) -> int:
    """The address of a function that is never freed, and neither is what it needs."""
    (native,) = llvm.host().compile([code])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((native, needed)))
    return native.address


def as_bool(out: Writer, flag: str) -> str:
    """The code of a builtin that returns `flag`. Its arguments are the Writer's operands."""
    result = out.let(f"call ptr {api('PyBool_FromLong')}(i64 {out.let(f'zext i1 {flag} to i64')})")
    return out.function(result, "ptr %self, ptr %operands, i64 %count", "ptr")


def builtin(code: str, bound: Any = None) -> Callable[..., Any]:
    """A Python function that runs `code` with `bound` as its `%self`. It checks no arguments."""
    word, python_object = ctypes.c_void_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(python_object, word, python_object, word)
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(_method_definition(code), bound, None)  # type: ignore[no-any-return]


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef, which is part of its stable ABI."""

    _fields_ = (
        ("name", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


@cache
def _method_definition(code: str) -> int:
    definition = _MethodDefinition(ctypes.addressof(_NAME), None, _METH_FASTCALL)
    definition.function = immortal(code, definition, _NAME)
    return ctypes.addressof(definition)


def array_test(dtype: np.dtype, shape: Any, strides: Any) -> Callable[[Any], bool]:
    """A fast test for an ndarray with this shape, these strides and this very dtype object."""
    words = np.array([len(shape), *shape, *strides], np.int64)
    return builtin(array_test_code(), (dtype, words))


@cache
def array_test_code() -> str:
    out = Writer()
    same, array = out.variable("i1", "false"), out.operand(0)

    def word(pointer: str, offset: int, kind: str = "ptr") -> str:
        return out.load(kind, out.shifted(pointer, offset))

    def require(kind: str, first: str, second: str) -> None:
        equal = out.let(f"icmp eq {kind} {first}, {second}")
        out.store("i1", out.let(f"and i1 {out.load('i1', same)}, {equal}"), same)

    with out.when(out.let(f"icmp eq i64 {word(array, _TYPE, 'i64')}, {id(np.ndarray)}")):
        out.store("i1", "true", same)
        words = word(word("%self", FIRST_ITEM + 8), _DATA)
        ndim = word(words, 0, "i64")
        require("ptr", word(array, _DTYPE), word("%self", FIRST_ITEM))
        require("i64", out.let(f"sext i32 {word(array, _NDIM, 'i32')} to i64"), ndim)
        has_axes = out.let(f"icmp sgt i64 {ndim}, 0")
        with (
            out.when(out.let(f"and i1 {out.load('i1', same)}, {has_axes}")),
            out.loop(ndim) as axis,
        ):
            shape = out.shifted(words, 8)
            for field, expected in ((_SHAPE, shape), (_STRIDES, out.stepped(shape, ndim, 8))):
                found = out.load("i64", out.stepped(word(array, field), axis, 8))
                require("i64", found, out.load("i64", out.stepped(expected, axis, 8)))
    return as_bool(out, out.load("i1", same))
