"""What the rules of special functions share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gradients.errors import lacking, refusal
from gradients.formulas import elementwise
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import default_registry, register
from gradients.rules.arithmetic import silence

_BLOCK = 128  # points at a time, so that their terms stay in the cache
_WAY_OUT = (
    "Hold that argument constant with ad.stop_gradient, "
    "or give the call a derivative with ad.custom_gradient."
)


class _Ufuncs:
    """SciPy's bare ufuncs, loaded on first use. SCIPY_ARRAY_API wraps the public ones."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        bare = getattr(scipy.special, "_ufuncs", None)
        found = getattr(bare, name, None) or getattr(scipy.special, name, None)
        self.__dict__[name] = found or partial(_refuse, f"scipy.special's {name}")
        return self.__dict__[name]


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise lacking(name)


sp = _Ufuncs()


def partly(name: str, *formulas: Callable[..., Array] | str, holomorphic: bool = False) -> None:
    """Like `elementwise`. A string names an input whose gradient is refused if it is needed."""
    elementwise(name, *[None if isinstance(f, str) else f for f in formulas])
    known: Any = default_registry.lookup(name)

    @register(name, override=True, holomorphic=holomorphic, elementwise=True)
    def rule(op: ForwardOperation, grad: Array) -> Any:
        for position, formula in enumerate(formulas):
            if isinstance(formula, str):
                require_constant(op, position, formula)
        return known(op, grad)


def require_constant(op: ForwardOperation, position: int, argument: str) -> None:
    if position not in op.skip_input_indices:
        raise refusal(
            f"scipy.special.{op.op_name.lstrip('_')} cannot be differentiated by {argument}.",
            _WAY_OUT,
            sites=op.site and [op.site],
        )


def several(name: str, slopes: Callable[..., Sequence[Array]], *fixed: str) -> None:
    """Register a holomorphic ufunc with several results, by its last input.

    `slopes` takes the inputs, then the results. `fixed` names the inputs before the last.
    """

    @register(name, holomorphic=True, default_zeros=False)
    def rule(op: ForwardOperation, *grads: Array) -> list[Array]:
        for position, argument in enumerate(fixed):
            require_constant(op, position, argument)
        return [*[None] * len(fixed), weighted(grads, slopes(*op.inputs, *op.outputs))]


def weighted(grads: Sequence[Array], slopes: Sequence[Array]) -> Array:
    """The sum of cotangent times slope, over the results that have a cotangent."""
    return sum(silence(g * slope, g) for g, slope in zip(grads, slopes) if g is not None)


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, where 0 / 0 is 0."""
    return top / np.where((top == 0) & (bottom == 0), 1, bottom)


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The lowest power comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def near_zero(
    x: Array, radius: float, series: Sequence[float], formula: Callable[[Array], Array]
) -> Array:
    """`formula(x)`, or its power series where the formula would cancel or give 0 / 0."""
    near = np.abs(x) < radius
    if type(near) in (np.ndarray, np.bool_) and not near.any():  # not while it is being compiled
        return formula(x)
    return np.where(near, polynomial(np.where(near, x, 0), series), formula(np.where(near, 1, x)))


def raised(orders: tuple[Any, ...], axis: int, by: int = 1) -> tuple[Any, ...]:
    return tuple(order + by * (i == axis) for i, order in enumerate(orders))


def summed(terms: Callable[..., np.ndarray], *inputs: Array) -> Array:
    """A series or a quadrature at each point of plain, real inputs, in double precision.

    `terms` takes each input as a column, and returns a row of terms for each point.
    """
    points = np.array(np.broadcast_arrays(*inputs), float)
    columns = points.reshape(len(points), -1, 1)
    result = np.empty(columns.shape[1])
    with np.errstate(all="ignore"):
        for start in range(0, len(result), _BLOCK):
            block = slice(start, start + _BLOCK)
            result[block] = terms(*columns[:, block]).sum(axis=-1)
    return result.reshape(points.shape[1:])[()]


def refuse_if(outside: Any, what: str) -> None:
    """Refuse a derivative whose formula does not hold at these plain arguments."""
    if np.any(outside):
        raise refusal(f"{what} cannot be differentiated.", _WAY_OUT)


@primitive("revalue")
def revalue(formula: Array, value: Array) -> Array:
    """`value`, with the derivatives of `formula`, which is a rougher way to compute the same."""
    return value.copy()


elementwise("revalue", lambda g: g, None, finite=True)
