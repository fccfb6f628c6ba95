"""Library calls that need no gradient: on constants, or with integers and booleans as results."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import isfunction
from typing import Any

import numpy as np

from autodiff.overloads.table import deliver, name_of, overload_each
from autodiff.tape import (
    PYTHON_DTYPES,
    Tensor,
    borrow,
    concretise,
    concretise_shape,
    concretise_unguarded,
    kind_of,
    lift,
    pytrees,
    raw_value,
    same_bytes,
    snapshot,
)
from autodiff.tape.arguments import Holds, claimed, replace_tensors, scan
from autodiff.tape.context import captures, context, is_tracing, unfollowed
from autodiff.tape.extend import record, unpack
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import OPERAND, filled


def call_plain(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `function` with the memory of constant Tensors in their place."""
    borrowed: dict[int, Tensor] = {}

    def unwrap(tensor: Tensor) -> Array:
        borrowed[id(raw_value(tensor))] = tensor
        return borrow(tensor)

    captures().read([*args, *kwargs.values()])
    args, kwargs = replace_tensors((args, kwargs), unwrap)
    holder = [unfollowed(function, *args, **kwargs)]
    if type(holder[0]) is np.ndarray and id(holder[0]) in borrowed:
        return borrowed[id(holder[0])]
    if context.follower is None:
        return pytrees.map_leaves(_as_constant, holder[0])
    return claimed(holder)


def _as_constant(value: Any) -> Any:
    inexact = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc"
    return Tensor(value) if inexact else value


@dataclass(frozen=True)
class Call:
    """A library call with a gap for each array, which compiled code can make again."""

    function: Callable[..., Any]
    structure: Any
    leaves: tuple[Any, ...]

    def __call__(self, *arrays: Array) -> Any:
        args, kwargs = self.structure.unflatten(filled(self.leaves, arrays))
        return self.function(*args, **kwargs)


_library_call = Primitive(
    "library_call", lambda *arrays, call: tuple(pytrees.flatten(call(*arrays))[0]), builtin=False
)


_TRACED_BY_SOURCE = frozenset(
    """angle append asarray_chkfinite astype average cov cumulative_prod cumulative_sum dstack
    fft.fft2 fft.ifft2 fft.fftn fft.ifftn fft.rfft2 fft.irfft2 fft.rfftn fft.irfftn
    fliplr flipud full full_like kron matrix_transpose nancumprod nancumsum nanprod nansum
    polyval ptp resize rollaxis split take_along_axis trapezoid tril triu vander""".split()  # noqa: SIM905
)
"""NumPy's functions whose source compiles to native loops, which beats calling back."""

# Likewise, as SciPy's interpolators call them.
_CHECKS = ("_asarray_validated", "asarray", "issparse", "isMaskedArray")
_TABLES = tuple(
    f"scipy.interpolate.{name}." for name in ("_Interpolator1D", "interp1d", "_PPolyBase", "PPoly")
)  # and the methods of these


def call_traced(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `function` as one operation without a gradient, which the compiler can replay.

    Returns NotImplemented if it turns out to write to an argument or to return a view of one,
    or if its source had better be followed.
    """
    name = name_of(function)
    if name.removeprefix("numpy.") in _TRACED_BY_SOURCE or name.startswith(_TABLES):
        return NotImplemented
    if name.rpartition(".")[2] in _CHECKS and isfunction(function):
        return NotImplemented
    leaves, structure = pytrees.flatten((tuple(args), kwargs))
    leaves = [replace_tensors(x, concretise) if type(x) is slice else lift(x) for x in leaves]
    is_operand = [isinstance(leaf, Tensor) or is_numeric(leaf) for leaf in leaves]
    nodes, values, tapes = unpack([leaf for leaf, used in zip(leaves, is_operand) if used])
    values = list(map(concretise_unguarded, values))
    call = Call(function, structure, tuple(OPERAND if u else x for x, u in zip(leaves, is_operand)))
    copies = list(map(snapshot, values))
    try:
        result = unfollowed(call, *copies)
    except Exception:
        replace_tensors(leaves, concretise)  # if the caller catches this, its path depends on them
        raise

    parts, nesting = pytrees.flatten(result)
    for value, given in zip(values, copies):
        if type(value) is np.ndarray and (
            not same_bytes(value, given)
            or any(type(part) is np.ndarray and np.may_share_memory(part, given) for part in parts)
        ):
            return NotImplemented
    tracers = tuple(tape for tape in tapes if not tape.differentiates)
    if not all(map(_is_number, parts)):
        replace_tensors(leaves, concretise)  # an object: it stays as it is while the arguments do
        return result
    parts = list(map(snapshot, parts))
    outputs = record(_library_call, nodes, values, parts, {"call": call}, tracers)
    # `is True` cannot be overloaded.
    return nesting.unflatten(concretise(x) if kind_of(x) is bool else x for x in outputs)


def is_numeric(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "biufc"


def _is_number(x: Any) -> bool:
    return type(x) in PYTHON_DTYPES or is_numeric(x) or isinstance(x, np.number | np.bool_)


def call_discrete(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function whose results are constants to any tape, such as `np.argsort`."""
    out = kwargs.pop("out", None)
    result = NotImplemented
    if is_tracing() and scan((args, kwargs)) >= Holds.TRACED:
        result = call_traced(function, args, kwargs)
    if result is NotImplemented:
        args, kwargs = replace_tensors((args, kwargs), lambda tensor: snapshot(concretise(tensor)))
        result = unfollowed(function, *args, **kwargs)
    return deliver(result, out)


_BLIND_TO_LENGTH = frozenset({np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type})


def call_descriptive(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that reads only the type, shape or layout of its arguments."""
    if function in _BLIND_TO_LENGTH and not kwargs and all(type(x) is Tensor for x in args):
        return function(*[raw_value(x) for x in args])  # fast, and leaves a selection's length free
    args, kwargs = replace_tensors((args, kwargs), concretise_shape)
    return unfollowed(function, *args, **kwargs)


def discrete(owner: str, names: str) -> None:
    """Declare functions whose results are flat in their arguments: indices, counts, truths."""
    overload_each(owner, names, call_discrete, reason="flat")


def descriptive(owner: str, names: str) -> None:
    """Declare functions that never read the numbers in their arguments."""
    overload_each(owner, names, call_descriptive, reason="flat")
