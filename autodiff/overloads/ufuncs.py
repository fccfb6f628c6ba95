"""Calling a ufunc on Tensors, with its keywords and its methods."""

import gc
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.arguments import scan
from autodiff.overloads.standins.base import STAND_INS, lifted
from autodiff.overloads.table import OVERLOADS, catch_up, invoke, unsupported
from autodiff.overloads.tools import followed, operand, scalar_if_0d
from autodiff.tape.forward import apply, as_operand
from autodiff.tape.indexing import assign
from autodiff.tape.tensor import Tensor, data_of
from gradients.operation import Array
from gradients.primitive import ufunc_primitive
from gradients.rules.arithmetic import cast
from gradients.rules.arithmetic import where as choose

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and so on. Each takes the ufunc, then that method's arguments."""


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if ufunc.ntypes == 1 and ufunc.types[0].endswith("O"):
        return _call_on_objects(ufunc, method, inputs, kwargs)
    for value in inputs:
        if STAND_INS[type(value)]:
            return lifted(value).__array_ufunc__(ufunc, method, *inputs, **kwargs)
    if method != "__call__":
        if method not in UFUNC_METHODS:
            unsupported(f"{ufunc.__name__}.{method}")
        return UFUNC_METHODS[method](ufunc, *inputs, **kwargs)
    if kwargs or len(inputs) != ufunc.nin:
        return _with_keywords(ufunc, inputs, **kwargs)
    catch_up()
    composed = OVERLOADS.get(id(ufunc))
    result = NotImplemented if composed is None else invoke(composed, inputs, {})
    return apply(ufunc_primitive(ufunc), inputs) if result is NotImplemented else result


def _call_on_objects(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """What `np.frompyfunc` makes. Its results are arrays of objects, here of scalar Tensors."""
    if method == "at" or scan(kwargs.values()) or len(inputs) > ufunc.nin:
        unsupported(f"This form of the ufunc {ufunc.__name__!r}", "Use np.vectorize instead.")
    function = followed(gc.get_referents(ufunc)[0])  # no attribute leads to it
    identity = {} if ufunc.identity is None else {"identity": ufunc.identity}
    twin = np.frompyfunc(function, ufunc.nin, ufunc.nout, **identity)
    return getattr(twin, method)(*map(_boxed, inputs), **kwargs)


def _boxed(value: Any) -> Any:
    array = as_operand(value)
    if not isinstance(array, Tensor):
        return value
    return np.fromiter(np.ravel(array).tolist(), object, array.size).reshape(array.shape)


def _with_keywords(
    ufunc: np.ufunc,
    inputs: tuple[Any, ...],
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
    **axes: Any,
) -> Any:
    """`axes` are the keywords of a generalised ufunc, which its overload may take."""
    if not ufunc.nin <= len(inputs) <= ufunc.nargs or (axes and ufunc.signature is None):
        raise TypeError(f"{ufunc.__name__}() got the wrong arguments")
    inputs, outs = inputs[: ufunc.nin], inputs[ufunc.nin :]
    if out is not None and out is not ...:
        outs = out if isinstance(out, tuple) else (out,)
    if ufunc.signature and _has_open_size(ufunc.signature):
        unsupported(f"The compiled function {ufunc.__name__!r}")
    if isinstance(dtype, type) and issubclass(dtype, np.dtype):
        dtype = dtype.type  # type: ignore[attr-defined] # np.dtype would take such a class for an object
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    if signature is not None or casting != "same_kind":
        inputs = _cast_for_loop(ufunc, inputs, signature, casting)

    if axes:
        result = _along_axes(ufunc, inputs, axes)
    elif where is True:
        result = call_ufunc(ufunc, "__call__", *inputs)
    else:
        where = as_operand(where)
        with np.errstate(all="ignore"):  # NumPy never computes the entries that are left out
            result = call_ufunc(ufunc, "__call__", *inputs)
    results = list(result) if ufunc.nout > 1 else [result]
    for position, value in enumerate(results):
        target = outs[position] if position < len(outs) else None
        if target is not None:
            _write(ufunc, operand(value), target, where, casting)
            results[position] = target
        elif where is not True:
            results[position] = scalar_if_0d(choose(where, value, np.zeros((), value.dtype)))
        elif out is ... or (order in ("C", "F") and np.ndim(value) > 1):
            results[position] = np.copy(value, order=order)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _has_open_size(signature: str) -> bool:
    """Whether a generalised ufunc learns the length of a result from `out` alone."""
    given, made = (set(re.findall(r"[^\W\d]\w*", side)) for side in signature.split("->"))
    return not made <= given


def _cast_for_loop(
    ufunc: np.ufunc, inputs: tuple[Any, ...], signature: Any, casting: Any
) -> tuple[Array, ...]:
    """The inputs in the dtypes of the loop that NumPy would choose."""
    values = [data_of(as_operand(x)) for x in inputs]
    given = [type(x) if type(x) in (int, float, complex) else np.result_type(x) for x in values]
    options = {} if signature is None else {"signature": signature}
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **options)
    return tuple(cast(operand(x), dtype) for x, dtype in zip(inputs, dtypes))


def _along_axes(ufunc: np.ufunc, inputs: tuple[Any, ...], axes: dict[str, Any]) -> Array:
    """A generalised ufunc with `axis`, `axes` or `keepdims`: its core axes are moved last."""
    arrays = [operand(x) for x in inputs]
    blanks = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in arrays]
    shape = np.shape(ufunc(*blanks, **axes))  # NumPy's own errors
    places = axes.get("axes") or [axes.get("axis", -1)] * ufunc.nargs
    cores = [(place,) if np.ndim(place) == 0 else tuple(place) for place in places]
    moved = [np.moveaxis(x, core, range(-len(core), 0)) for x, core in zip(arrays, cores)]
    result = call_ufunc(ufunc, "__call__", *moved)
    if ufunc.signature.endswith("()"):
        return np.reshape(result, shape) if shape else result
    return np.moveaxis(result, range(-len(cores[-1]), 0), cores[-1])


def _write(ufunc: np.ufunc, value: Array, target: Any, where: Any, casting: Any) -> None:
    if not isinstance(target, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    if value.dtype != target.dtype and not np.can_cast(value.dtype, target.dtype, casting):
        raise TypeError(
            f"Cannot cast ufunc {ufunc.__name__!r} output from {value.dtype!r} to "
            f"{target.dtype!r} with casting rule {casting!r}"
        )
    if value.ndim > target.ndim:
        raise ValueError(f"out has shape {target.shape}, but the result has {value.shape}")
    value = cast(value, target.dtype)
    assign(target, ..., value if where is True else choose(where, value, as_operand(target)))
