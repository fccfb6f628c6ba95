"""What the code from `decompile` calls for instructions that no Python syntax expresses alone."""

import builtins
import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from autodiff.tape.context import note_effect

_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyErr_SetHandledException", ctypes.pythonapi)
)


def handle(error: BaseException | None) -> BaseException | None:
    """Make `error` what `sys.exception` and a bare `raise` find. Returns what they found before."""
    before = sys.exception()
    _set_handled(error)
    return before


def history_of(error: BaseException) -> tuple[Any, Any]:
    return error.__traceback__, error.__context__


def restore_history(error: BaseException, history: tuple[Any, Any]) -> None:
    error.__traceback__, error.__context__ = history


def own_locals(found: Any, cells: tuple[str, ...]) -> dict[str, Any]:
    """What `locals` has `found`, without our variables, and with the contents of the `cells`."""
    own = {name: value for name, value in found.items() if not name.startswith(".")}
    for name in own.keys() & cells:
        with suppress(ValueError):  # it is empty
            own[name] = own.pop(name).cell_contents
    return own


def make_function(
    code: CodeType, closure: Any = None, defaults: Any = None, **attributes: Any
) -> FunctionType:
    function = FunctionType(code, sys._getframe(1).f_globals, None, defaults, closure)
    for name, value in attributes.items():
        if name == "annotations":  # names and values in turn
            value = dict(zip(value[::2], value[1::2]))
        setattr(function, f"__{name}__", value)
    return function


def build_class(body: FunctionType, name: str, /, *bases: Any, **options: Any) -> Any:
    note_effect(
        f"the body of class {name} has no source, and is not followed\n"
        "Define the class outside the function."
    )
    return builtins.__build_class__(body, name, *bases, **options)


def cell_of(reader: Any) -> CellType:
    """The cell of the one variable that the lambda `reader` closes over."""
    return reader.__closure__[0]  # type: ignore[no-any-return]


def special_method(manager: Any, name: str) -> Callable[..., Any]:
    """`__enter__` or `__exit__`, called as `with` calls it: not through the follower."""
    if not hasattr(type(manager), name):
        raise TypeError(f"{type(manager).__name__!r} object is not a context manager")
    method = getattr(manager, name)
    return lambda *args: method(*args)


def exit_with(leave: Callable[..., Any], error: BaseException) -> Any:
    return leave(type(error), error, error.__traceback__)


def import_name(name: str, level: int, names: Any) -> ModuleType:
    return __import__(name, sys._getframe(1).f_globals, None, names, level)


def import_from(module: ModuleType, name: str) -> Any:
    if hasattr(module, name):
        return getattr(module, name)
    return import_module(f"{module.__name__}.{name}")


def is_sequence(subject: Any) -> bool:
    match subject:
        case [*_]:
            return True
    return False


def is_mapping(subject: Any) -> bool:
    match subject:
        case {}:
            return True
    return False


def values_under(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    absent = object()
    values = tuple(subject.get(key, absent) for key in keys)
    return None if any(value is absent for value in values) else values
