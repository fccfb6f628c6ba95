"""Calling a ufunc on Tensors, with its keywords and its methods."""

import gc
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.overloads.dispatch import FOREIGN, find_wrapper, is_foreign, override_ufunc, wrapped
from autodiff.overloads.standins.base import is_subclass, lifted
from autodiff.overloads.table import OVERLOADS, catch_up, invoke, unsupported
from autodiff.overloads.tools import NO_VALUE, as_array, followed, operand, scalar_if_0d
from autodiff.tape import Tensor, apply, as_operand, assign, concretise_shape, fast_paths
from autodiff.tape.arguments import scan
from gradients.operation import Array
from gradients.primitive import ufunc_primitive
from gradients.rules.arithmetic import cast
from gradients.rules.arithmetic import where as choose

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and so on. Each takes the ufunc, then that method's arguments."""

# The parameters of each method that are inputs, and the options that may follow them by position.
_POSITIONAL = {
    "reduce": (1, ("axis", "dtype", "out", "keepdims", "initial", "where")),
    "accumulate": (1, ("axis", "dtype", "out")),
    "reduceat": (2, ("axis", "dtype", "out")),
}


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    for value in (*inputs, *_outs(kwargs), kwargs.get("where")) if kwargs else inputs:
        if FOREIGN[type(value)]:
            return _call_on_foreign(ufunc, method, *_normalised(ufunc, method, inputs, kwargs))
    if ufunc.ntypes == 1 and ufunc.types[0].endswith("O"):
        return _call_on_objects(ufunc, method, inputs, kwargs)
    if kwargs and isinstance(kwargs.get("dtype"), type(np.dtype)):  # such as `type(x.dtype)`
        kwargs["dtype"] = kwargs["dtype"].type
    if method != "__call__":
        if method not in UFUNC_METHODS:
            unsupported(f"{ufunc.__name__}.{method}")
        return UFUNC_METHODS[method](ufunc, *inputs, **kwargs)
    if kwargs or len(inputs) != ufunc.nin:
        return _with_keywords(ufunc, inputs, **kwargs)
    catch_up()
    composed = OVERLOADS.get(id(ufunc))
    result = NotImplemented if composed is None else invoke(composed, inputs, {})
    return _applying(ufunc)(*inputs) if result is NotImplemented else result


@cache
def _applying(ufunc: np.ufunc) -> Callable[..., Any]:
    primitive = ufunc_primitive(ufunc)
    return fast_paths.for_ufunc(ufunc, lambda *inputs: apply(primitive, inputs))


def _outs(kwargs: dict[str, Any]) -> tuple[Any, ...]:
    out = kwargs.get("out")
    return out if type(out) is tuple else (out,)


def _normalised(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The inputs and keywords as NumPy hands them to `__array_ufunc__`."""
    count, names = _POSITIONAL.get(method, (len(args), ()))
    kwargs = dict(zip(names, args[count:])) | kwargs
    if method == "__call__" and len(args) > ufunc.nin:
        count, kwargs["out"] = ufunc.nin, (*args, *[None] * ufunc.nout)[ufunc.nin : ufunc.nargs]
    if kwargs.get("initial") is NO_VALUE:
        del kwargs["initial"]
    outs = _outs(kwargs)
    kwargs.pop("out", None)
    given = any(out is not None and out is not ... for out in outs)
    return args[:count], kwargs | {"out": outs} if given else kwargs


def _call_on_foreign(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """Overrides come first. Without one, the numbers are computed and then wrapped."""
    result = override_ufunc(ufunc, method, inputs, kwargs)
    if result is not NotImplemented:
        return result
    outs = kwargs.pop("out", (None,) * ufunc.nout)
    if any(out is not None for out in outs):
        kwargs["out"] = tuple(_numbers(out) if is_subclass(out) else out for out in outs)
        if any(map(is_foreign, kwargs["out"])):
            raise TypeError("return arrays must be of ArrayType")
    if "where" in kwargs:
        kwargs["where"] = _numbers(kwargs["where"])
    result = call_ufunc(ufunc, method, *map(_numbers, inputs), **kwargs)
    if method == "at":
        return None
    reduces = method in _POSITIONAL
    wrapper = find_wrapper(inputs[:1] if reduces else inputs) if kwargs.get("subok", True) else None
    arguments = (*inputs, *outs) if "out" in kwargs else tuple(inputs)

    def finish(position: int, value: Any) -> Any:
        call, out = None if reduces else (ufunc, arguments, position), outs[position]
        if out is not None:
            return wrapped(out, out, call) if is_subclass(out) and not reduces else out
        return value if wrapper is None else wrapped(wrapper, as_array(value), call)

    return tuple(map(finish, range(ufunc.nout), result)) if ufunc.nout > 1 else finish(0, result)


def _numbers(value: Any) -> Any:
    if is_subclass(value):
        return lifted(value).__numbers__()
    return as_operand(value) if is_foreign(value) else value


def _call_on_objects(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """What `np.frompyfunc` makes. Its results are arrays of objects, here of scalar Tensors."""
    if method == "at" or scan(kwargs.values()) or len(inputs) > ufunc.nin:
        unsupported(f"This form of the ufunc {ufunc.__name__!r}", "Use np.vectorize instead.")
    function = followed(gc.get_referents(ufunc)[0])  # no attribute leads to it
    identity = {} if ufunc.identity is None else {"identity": ufunc.identity}
    rebuilt = np.frompyfunc(function, ufunc.nin, ufunc.nout, **identity)
    return getattr(rebuilt, method)(*map(boxed, inputs), **kwargs)


def boxed(value: Any) -> Any:
    """A Tensor as an array of objects, which NumPy's loops treat as Python numbers."""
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
    values = [concretise_shape(as_operand(x)) for x in inputs]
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
