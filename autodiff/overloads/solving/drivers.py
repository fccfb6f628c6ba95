"""Calling SciPy's compiled drivers, such as QUADPACK's and MINPACK's, from a native routine.

They export no C symbols, so they are called as Python objects. No Python code runs for that.
"""

import ctypes

from autodiff.staging.subset import (
    INTERRUPTED,
    Abort,
    Floats,
    Ints,
    Record,
    aborted,
    call_c,
    call_c_float,
    call_c_int,
    floats_at,
    ints,
    postpone_error,
    python_api,
)

DECLINED = 1
"""The code of an Abort: SciPy has to run after all, to give its own warning or error."""

_ENSURE, _RELEASE = python_api("PyGILState_Ensure"), python_api("PyGILState_Release")
_NEW_LIST, _SET_ITEM = python_api("PyList_New"), python_api("PyList_SetItem")
_APPEND, _AS_TUPLE = python_api("PyList_Append"), python_api("PyList_AsTuple")
_FROM_FLOAT, _TO_FLOAT = python_api("PyFloat_FromDouble"), python_api("PyFloat_AsDouble")
_FROM_INT, _ITEM = python_api("PyLong_FromLongLong"), python_api("PyTuple_GetItem")
_BORROW, _GIVE_BACK = python_api("PyObject_GetBuffer"), python_api("PyBuffer_Release")
_CALL, _DECREF = python_api("PyObject_CallObject"), python_api("Py_DecRef")
_MATCHES, _CLEAR = python_api("PyErr_ExceptionMatches"), python_api("PyErr_Clear")
_ENTRY = python_api("PyDict_GetItem")
_EXCEPTION = id(Exception)
_BUFFER_WORDS = 10  # of a Py_buffer, which starts with the address of the numbers

NONE, EMPTY = id(None), id(())


def pointer_in(capsule: object) -> int:
    """The address of a function that Cython exports."""
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(python_api("PyCapsule_GetName"))
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(kind(python_api("PyCapsule_GetPointer"))(capsule, name(capsule)))


def new_list(numbers: Floats, count: int) -> int:
    made = call_c(_NEW_LIST, count)
    for i in range(count):
        call_c(_SET_ITEM, made, i, call_c(_FROM_FLOAT, numbers[i]))
    return made


class Driver(Record):
    """A call of a driver: `begin`, add its arguments, `call`, read its results, and `end`.

    It holds the GIL in between, so nothing but a callback may abort there. Objects are addresses.
    """

    state: int
    arguments: int
    returned: int
    code: int
    buffer: Ints

    def __init__(self) -> None:
        self.buffer = ints(_BUFFER_WORDS)

    def begin(self) -> None:
        self.state = call_c_int(_ENSURE)
        self.arguments, self.code = call_c(_NEW_LIST, 0), 0

    def add(self, borrowed: int) -> None:
        call_c(_APPEND, self.arguments, borrowed)

    def add_new(self, made: int) -> None:
        self.add(made)
        call_c(_DECREF, made)

    def add_float(self, number: float) -> None:
        self.add_new(call_c(_FROM_FLOAT, number))

    def add_int(self, number: int) -> None:
        self.add_new(call_c(_FROM_INT, number))

    def call(self, function: int) -> bool:
        """Returns whether there are results."""
        packed = call_c(_AS_TUPLE, self.arguments)
        self.returned = call_c(_CALL, function, packed)
        if self.returned == 0 and call_c_int(_MATCHES, _EXCEPTION) != 0:
            call_c(_CLEAR)
            self.code = DECLINED
        elif self.returned == 0:
            postpone_error()
            self.code = INTERRUPTED
        call_c(_DECREF, packed)
        return self.returned != 0

    def number(self, position: int) -> float:
        return call_c_float(_TO_FLOAT, self.result(position))

    def result(self, position: int) -> int:
        return call_c(_ITEM, self.returned, position)

    def entry(self, position: int, key: int) -> int:
        """An item of the dict at that position among the results."""
        return call_c(_ENTRY, self.result(position), key)

    def read(self, array: int, count: int, out: Floats) -> None:
        """Copy the entries of a contiguous array of floats."""
        if array == 0 or call_c_int(_BORROW, array, self.buffer, 0) != 0:
            call_c(_CLEAR)
            self.code = DECLINED
            return
        for i in range(count):
            out[i] = floats_at(self.buffer[0])[i]
        call_c(_GIVE_BACK, self.buffer)

    def end(self) -> None:
        call_c(_DECREF, self.returned)
        call_c(_DECREF, self.arguments)
        call_c(_RELEASE, self.state)
        if aborted() != 0 or self.code != 0:
            raise Abort(aborted() if aborted() != 0 else self.code)
