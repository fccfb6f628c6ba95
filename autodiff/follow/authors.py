"""Who wrote a callable, which decides how it is treated."""

import sys
from enum import Enum, auto
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autodiff.tape.walker import instance_dict
from gradients.errors import ENGINE, NUMERIC, USER, author_of

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_flags_of = vars(type)["__flags__"].__get__
_module_of = vars(type)["__module__"].__get__
# Parts of the standard library that compute, and so are followed like anyone's Python.
_COMPUTING = ("statistics", "colorsys")
# What a singledispatchmethod binds to, where that is an object and not a function.
_DISPATCHERS = ("_singledispatchmethod_get.__call__",)


class Author(Enum):
    ENGINE = auto()  # ours: called as it is
    NUMERIC = auto()  # NumPy or SciPy: overloaded, or followed if an argument is tracked
    STANDARD = auto()  # the standard library: left alone
    PYTHON = auto()  # anyone else's Python: followed
    COMPILED = auto()  # anyone else's compiled code: refused a watched value


def package_of(callee: Any) -> str:
    """The top-level package that defines `callee`, or its class. Empty if it does not say."""
    if type(callee) is FunctionType:
        name = callee.__globals__.get("__name__")
    elif issubclass(type(callee), ModuleType):
        name = instance_dict(callee).get("__name__")  # a lazy module stays unloaded
    elif issubclass(type(callee), type):
        name = _module_of(callee)
    elif _intercepts_attributes(type(callee)):
        name = _module_of(type(callee))
    else:
        name = getattr(getattr(callee, "__objclass__", callee), "__module__", None)
        if not isinstance(name, str):
            holder = getattr(callee, "__self__", callee)
            name = (holder if isinstance(holder, type) else type(holder)).__module__
            # The types of f2py and pybind11 name no module, which reads as "builtins".
            of_class = type(callee) is BuiltinFunctionType and isinstance(holder, type | None)
            if name == "builtins" and not of_class:
                name = ""
    return str(name).partition(".")[0]


def _intercepts_attributes(kind: type) -> bool:
    """Whether asking an instance for an attribute may run Python code, and give any answer."""
    if not _flags_of(kind) & _HEAP_TYPE:
        return False
    spaces = [instance_dict(cls) for cls in kind.__mro__]
    names = "__getattr__", "__getattribute__"
    return any(type(space.get(name)) is FunctionType for space in spaces for name in names)


def author(callee: Any) -> Author:
    if type(callee) is np.ufunc:
        return Author.NUMERIC
    if type(callee) is FunctionType:
        by_file = author_of[callee.__code__.co_filename]
        if by_file in (ENGINE, NUMERIC):
            return Author.ENGINE if by_file == ENGINE else Author.NUMERIC
        if _parses_distribution_arguments(callee):
            return Author.NUMERIC
    package = package_of(callee)
    if package in ("autodiff", "gradients"):
        return Author.ENGINE
    if type(callee) is not FunctionType and package_of(type(callee)) == "autodiff":
        return Author.ENGINE
    if package in ("numpy", "scipy"):
        return Author.NUMERIC
    if package in ("ctypes", "_ctypes"):
        return Author.COMPILED
    if _is_standard(package):
        # A decorator's wrapper, such as contextmanager's, leads to the user's own function.
        wraps = type(callee) is FunctionType and hasattr(callee, "__wrapped__")
        wraps = wraps or (type(callee) is FunctionType and callee.__qualname__ in _DISPATCHERS)
        return Author.PYTHON if wraps else Author.STANDARD
    if issubclass(type(callee), type):
        in_python = callee.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        return Author.PYTHON if in_python else Author.COMPILED
    return Author.PYTHON if type(callee) is FunctionType else Author.COMPILED


def constructor_author(cls: type) -> Author:
    """Who runs when a class is called: a Python class may inherit a compiled constructor."""
    who = author(cls)
    if who is Author.PYTHON and not has_python_constructor(cls):
        for base in cls.__mro__:
            if "__init__" in vars(base) or "__new__" in vars(base):
                return who if author(base) is Author.STANDARD else Author.COMPILED
    return who


def has_python_constructor(cls: type) -> bool:
    return FunctionType in (type(cls.__init__), type(cls.__new__))  # type: ignore[misc]


def is_generated(function: FunctionType) -> bool:
    """Whether dataclasses, namedtuple or SciPy wrote it. Such a method only moves its arguments."""
    if function.__name__ == "__repr__":
        function = getattr(function, "__wrapped__", function)
    code = function.__code__
    if code.co_filename != "<string>":
        return False
    by_python = "__create_fn__" in code.co_qualname or "_tuple_new" in function.__globals__
    return by_python or _parses_distribution_arguments(function)


def _parses_distribution_arguments(function: FunctionType) -> bool:
    code = function.__code__
    return code.co_filename == "<string>" and code.co_name.startswith("_parse_args")


@cache
def _is_standard(package: str) -> bool:
    if package not in sys.stdlib_module_names or package in _COMPUTING:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or author_of[file] != USER  # a user's own `profile.py`
