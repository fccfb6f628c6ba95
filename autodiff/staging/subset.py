"""The subset of Python in which native routines, such as the solvers' steppers, are written.

`compiler/routines.py` translates it to machine code. Code that calls no C function also
runs as plain Python, which is how to debug it.

- Values are `float`, `int` and `bool`, the vectors `Floats` and `Ints`, and `Record`s. Parameters,
  results and fields are annotated. A local has the type of its first assignment.
- A vector is a bare pointer: it has no length, no bounds check and no negative index. `a[k:]` is
  the same memory from entry `k` on. New memory is zeroed, and freed when the outermost call ends.
- Statements are assignments, `if`, `while`, `for` over a `range`, `break`, `continue`, `return`
  and `raise Abort(code)`. An Abort cannot be caught, and ends the outermost call.
- Arithmetic follows IEEE 754 and never raises. `abs`, `min`, `max`, `int`, `float` and the
  functions of `math` work, and so do other functions in the subset, but for recursion.
- Global numbers and arrays are read once, when the routine is compiled.
"""

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

OUT_OF_MEMORY, INTERRUPTED = -1, -2
"""Codes of an Abort. A routine's own codes are positive."""


class Abort(Exception):
    """A routine gave up, for the reason that `code` gives. Its `results` are as it left them."""

    def __init__(self, code: int, results: tuple[np.ndarray, ...] = ()) -> None:
        super().__init__(code)
        self.code, self.results = code, results


class Record:
    """An object whose fields are annotated in its class. Only an `abstractmethod` is dispatched on
    the object's own class. A parameter of type `type[Base]` can be called to make a subclass."""


def floats(count: int) -> Floats:
    return np.zeros(count)


def ints(count: int) -> Ints:
    return np.zeros(count, np.int64)


def address(vector: Floats | Ints | Record) -> int:
    raise NotImplementedError("only in native code")


def floats_at(address: int) -> Floats:
    raise NotImplementedError("only in native code")


def ints_at(address: int) -> Ints:
    raise NotImplementedError("only in native code")


def call_c(function: int | str, *arguments: Any) -> int:
    """Call the C function with that address or name. It returns a pointer or a 64-bit integer."""
    raise NotImplementedError("only in native code")


def call_c_int(function: int | str, *arguments: Any) -> int:
    """Like `call_c`, for a function that returns a C `int`."""
    raise NotImplementedError("only in native code")


def call_c_float(function: int | str, *arguments: Any) -> float:
    """Like `call_c`, for a function that returns a `double`."""
    raise NotImplementedError("only in native code")


def c_callback(function: Callable[..., Any]) -> int:
    """The address of `function` with C's calling convention. Its last parameter is a Record.

    C cannot unwind. So after an Abort it returns zero, and the caller of C asks `aborted`.
    """
    raise NotImplementedError("only in native code")


def aborted() -> int:
    """The code of an Abort inside a `c_callback`, or zero."""
    raise NotImplementedError("only in native code")


def python_api(name: str) -> int:
    """The address of a function of Python's C API."""
    return int(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)


_ENSURE, _RELEASE = python_api("PyGILState_Ensure"), python_api("PyGILState_Release")
_FROM_INT, _TO_INT = python_api("PyLong_FromLongLong"), python_api("PyLong_AsLongLong")
_CALL, _DECREF = python_api("PyObject_CallOneArg"), python_api("Py_DecRef")
_FETCH, _RESTORE = python_api("PyErr_Fetch"), python_api("PyErr_Restore")
_SCHEDULE = python_api("Py_AddPendingCall")
_PENDING = np.zeros(3, np.int64)  # the type, value and traceback of an interrupt


def call_python(function: int, argument: int) -> int:
    """Call the Python function whose `id` is given. It must catch its own exceptions.

    Any that escapes is an interrupt. That is raised again as soon as Python runs on.
    """
    state = call_c_int(_ENSURE)
    boxed = call_c(_FROM_INT, argument)
    returned, result = call_c(_CALL, function, boxed), 0
    if returned == 0:
        postpone_error()
    else:
        result = call_c(_TO_INT, returned)
    call_c(_DECREF, returned)
    call_c(_DECREF, boxed)
    call_c(_RELEASE, state)
    if returned == 0:
        raise Abort(INTERRUPTED)
    return result


def postpone_error() -> None:
    """Take Python's present exception away, and raise it as soon as Python runs on."""
    call_c(_FETCH, _PENDING, _PENDING[1:], _PENDING[2:])
    call_c(_SCHEDULE, c_callback(_raise_pending), 0)


def _raise_pending(_: int) -> int:
    call_c(_RESTORE, _PENDING[0], _PENDING[1], _PENDING[2])
    return -1


def _do_nothing(_: int) -> int:
    return 0


_DO_NOTHING = id(_do_nothing)
_POLLS_FOR_A_LOOK = 32  # at the clock
_PATIENCE = 0.05  # seconds


class Signals(Record):
    """Lets Python run its signal handlers now and then, so that Ctrl-C stops a long routine."""

    clock: Ints
    polls: int
    due: float

    def __init__(self) -> None:
        self.clock, self.polls, self.due = ints(2), 0, 0.0

    def poll(self) -> None:
        self.polls += 1
        if self.polls == _POLLS_FOR_A_LOOK:
            call_c_int("timespec_get", self.clock, 1)
            self.polls, now = 0, self.clock[0] + 1e-9 * self.clock[1]
            if self.due == 0:
                self.due = now + _PATIENCE
            elif now > self.due:
                self.due = 0.0
                call_python(_DO_NOTHING, 0)
