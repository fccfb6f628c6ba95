"""Calling native routines, which are functions in the Python `subset`.

A call is one primitive without a derivative. Under `jit` it is a row of the table, so it runs no
Python. The machine code comes from the compiler, which puts itself into `backend`.
"""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, get_type_hints

import numpy as np

from autodiff.staging.program import HELD, Program
from autodiff.staging.subset import OUT_OF_MEMORY, Abort, Floats, Ints
from autodiff.tape import address, concretise_unguarded, detached
from autodiff.tape.context import is_tracing
from autodiff.tape.extend import record, unpack
from gradients.formulas import constant
from gradients.operation import Array
from gradients.primitive import Primitive

Routine = Callable[..., None]

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)


class MachineCode(Protocol):
    """A compiled Program from two vectors of floats to one."""

    address: int
    """Of `int (double *, double *, double *result, void *scratch)`, which returns zero unless a
    guard fails. It is 0 if some operation needs Python."""

    scratch: int
    """In bytes."""

    def run(self, first: Floats, second: Floats, result: Floats) -> bool:
        """The same call from Python. Returns whether the guards passed."""


class Backend(Protocol):
    """What native routines ask of the compiler."""

    def kernel(self, routine: Routine) -> int:
        """The address of `int (void **operands, int64 unused)`, which returns an Abort's code."""

    def class_table(self, record: type) -> int:
        """The address that stands for a subclass of Record."""

    def machine_code(self, program: Program, inputs: Sequence[Floats]) -> MachineCode:
        """Compile `program`, given inputs that pass its guards."""


backend: Backend = None  # type: ignore[assignment]


class Result(NamedTuple):
    """Stands for an argument that the routine fills. It starts as zeros."""

    shape: tuple[int, ...]


@dataclass(eq=False)
class Linked:
    """An argument that holds addresses of code.

    Attributes:
        numbers: The vector that the routine gets.
        owners: What keeps that code alive.
    """

    numbers: Floats
    owners: tuple[Hashable, ...]

    def begin(self) -> Floats:
        """The vector for a call that is made now, and not by compiled code."""
        return self.numbers

    def end(self) -> None:
        """After that call, even if it aborted. It may raise."""


def call(routine: Routine, *arguments: Any) -> list[Array]:
    """Run `routine`, and return its Results, which are its last arguments. It may raise Abort.

    The others are numbers and arrays, which may be Tensors; subclasses of Record; and Linked.
    """
    shapes = tuple(x.shape for x in arguments if type(x) is Result)
    given = arguments[: len(arguments) - len(shapes)]
    linked = [(i, x) for i, x in enumerate(given) if isinstance(x, Linked)]
    nodes, values, recorders = unpack(list(map(_operand, given)))
    attrs = {
        "kernel": _kernel(routine),
        "shapes": shapes,
        "owners": tuple(x.owners for _, x in linked),
    }

    inputs = values.copy()
    for i, each in linked:
        inputs[i] = each.begin()
    try:
        results = list(_run(*inputs, **attrs))  # type: ignore[arg-type]
    except Abort:
        for _, each in linked:
            each.end()
        raise
    for _, each in linked:
        each.end()
    return record(native_call, nodes, values, results, attrs, recorders) if recorders else results


def _operand(argument: Any) -> Array:
    if isinstance(argument, Linked):
        return argument.numbers
    if type(argument) is int:
        return argument
    return backend.class_table(argument) if isinstance(argument, type) else held(argument)


def held(value: Array) -> Array:
    """`value` without a gradient. It stays a Tensor only if a tracer has to know its origin."""
    return detached(value) if is_tracing() else concretise_unguarded(value)


class _Kernel(NamedTuple):
    """A compiled routine, with the dtype that each of its operands points to."""

    name: str
    address: int
    dtypes: tuple[np.dtype, ...]


@cache
def _kernel(routine: Routine) -> _Kernel:
    special = {float: np.float64, Floats: np.float64, bool: np.bool_, Ints: np.int64}
    kinds = list(get_type_hints(routine).values())[:-1]
    dtypes = tuple(np.dtype(special.get(kind, np.int64)) for kind in kinds)
    return _Kernel(routine.__name__, backend.kernel(routine), dtypes)


def _run(
    *inputs: Array, kernel: _Kernel, shapes: Sequence[tuple[int, ...]], owners: Any
) -> tuple[np.ndarray, ...]:
    dtypes = kernel.dtypes
    results = tuple(map(np.zeros, shapes, dtypes[len(inputs) :]))
    operands = [*map(np.ascontiguousarray, inputs, dtypes), *results]
    assert len(operands) == len(dtypes)
    pointers = np.array(list(map(address, operands)))
    code = _KERNEL(kernel.address)(address(pointers), 0)
    if code:
        raise MemoryError if code == OUT_OF_MEMORY else Abort(code, results)
    return results


native_call = Primitive("native_call", _run)
constant("native_call")
HELD.add("native_call")
