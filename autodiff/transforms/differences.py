"""`differences`: a derivative for compiled code, by central differences of that one call."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from autodiff.follow.escape import check_escape
from autodiff.overloads.standins.base import is_subclass
from autodiff.overloads.table import name_of
from autodiff.tape import (
    Tensor,
    apply,
    concretise_unguarded,
    is_watched,
    lift,
    parameters,
    same_bytes,
    snapshot,
)
from autodiff.tape.arguments import scan
from autodiff.tape.context import context, unfollowed
from autodiff.wrapper import transformed
from gradients.errors import refusal
from gradients.operation import Array
from gradients.rules.differences import black_box

P = ParamSpec("P")
R = TypeVar("R")


def differences(function: Callable[P, R]) -> Callable[P, R]:
    """`function` as a black box, whose derivative is taken by central differences.

    For compiled code that has no derivative. The rest of the program stays exact. A ufunc costs
    two more calls for each watched input, and any other function two for each watched entry.
    Entries smaller than 0.5 may take two more. Expect 7 to 10 digits in double precision, if the
    function is smooth and depends on its arguments alone. Second derivatives are refused.

    Examples:
        >>> from scipy.special import cython_special
        >>> gamma = ad.differences(cython_special.gammaln)
        >>> round(ad.grad(lambda x: gamma(x**2))(2.0), 6)
        np.float64(5.024471)
    """
    return transformed(_differences, function)


class _BlackBox:
    """One call of a function, as a function of the arrays and Tensors among its arguments."""

    def __init__(self, function: Any, args: Any, kwargs: Any) -> None:
        self.function = function
        leaves, self._arguments = parameters.flatten((tuple(args), kwargs))
        self._leaves = list(map(lift, leaves))
        self._originals = [snapshot(concretise_unguarded(x)) for x in self._leaves]
        self._places = [i for i, leaf in enumerate(self._leaves) if _is_operand(leaf)]
        self.inputs = [self._leaves[place] for place in self._places]
        for place in self._places:
            self._leaves[place] = None
        self.constants = [leaf for leaf in self._leaves if leaf is not None]
        self.structure: Any = None  # of the result

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        leaves, copies = list(self._leaves), list(map(snapshot, inputs))
        for place, copy in zip(self._places, copies):
            leaves[place] = copy
        args, kwargs = parameters.instantiate(self._arguments, leaves, self._originals)
        results, self.structure = parameters.flatten(unfollowed(self.function, *args, **kwargs))
        if not all(same_bytes(np.asarray(x), np.asarray(y)) for x, y in zip(inputs, copies)):
            self._refuse("writes to an argument", "passes it a copy, and returns that copy")
        results = [float(x) if _is_foreign_number(x) else x for x in results]
        if not all(np.asarray(result).dtype.kind in "biufc" for result in results):
            self._refuse("returns more than numbers", "returns only the arrays that you need")
        # Copies, since compiled code may return a buffer that its next call overwrites.
        return tuple(np.array(x) if type(x) is np.ndarray else np.array(x)[()] for x in results)

    def _refuse(self, fault: str, remedy: str) -> None:
        raise refusal(
            f"{name_of(self.function)} {fault}, which ad.differences cannot pass on.",
            f"Wrap a function that {remedy}.",
        )


def _is_foreign_number(result: Any) -> bool:
    """Whether it is a number that NumPy has no dtype for, such as mpmath's or a Decimal."""
    return hasattr(type(result), "__float__") and np.asarray(result).dtype.hasobject


def _is_operand(leaf: Any) -> bool:
    if type(leaf) is np.ndarray:
        return leaf.dtype.kind in "biufc"
    return issubclass(type(leaf), Tensor)


def _differences(function: Any, args: Any, kwargs: Any) -> Any:
    if not context.recorders and not scan((args, kwargs)):
        return function(*args, **kwargs)
    box = _BlackBox(function, args, kwargs)
    if any(is_subclass(x) and is_watched(x) for x in box.constants):
        box._refuse("was given a subclass of ndarray", "takes plain arrays")
    objects = [function]
    scan(box.constants, objects)
    check_escape(function, "is differentiated by differences of its arguments alone", objects)
    if context.tracer is not None:
        context.tracer.captures.specialise(box.constants)
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    each = is_elementwise and not kwargs and len(box.inputs) <= len(args) == function.nin
    each = each and all(np.ndim(x) == 0 or _is_operand(lift(x)) for x in args)
    results = apply(black_box, box.inputs, {"call": box, "each": each})
    return box.structure.unflatten(results)
