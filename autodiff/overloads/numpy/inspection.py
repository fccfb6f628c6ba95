"""Functions that describe an array, or find indices and truths in it. They lose no gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete, descriptive, discrete
from autodiff.overloads.table import overload, overload_each
from autodiff.overloads.tools import spelled
from autodiff.tape import (
    as_operand,
    concretise_unguarded,
    is_watched,
    note_equality,
    note_extreme,
    note_search,
)
from autodiff.tape.arguments import Holds, replace_tensors, scan

descriptive("numpy", "shape ndim size isscalar iterable iscomplexobj isrealobj isfortran")
descriptive("numpy", "result_type can_cast common_type finfo may_share_memory shares_memory")
descriptive("numpy", "diag_indices_from tril_indices_from triu_indices_from einsum_path")
discrete("numpy", "nanargmax nanargmin argpartition lexsort")
discrete("numpy", "isneginf isposinf iscomplex isreal linalg.matrix_rank min_scalar_type")


def _spelling(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return spelled(args, call_discrete(function, *args, **kwargs))


overload_each("numpy", "array2string array_repr array_str", _spelling, reason="flat")
overload_each("numpy", "format_float_positional format_float_scientific", _spelling, reason="flat")


def _joined(a: Any) -> Any:
    """A list as one operand, so that a solver can see where its entries pass each other."""
    return as_operand(a) if type(a) in (list, tuple) else a


@overload("numpy.argsort", reason="flat")
def argsort(a: Any, *args: Any, **kwargs: Any) -> Any:
    return call_discrete(np.argsort, _joined(a), *args, **kwargs)


def _finding_extreme(function: Callable[..., Any], sign: int, a: Any, *args: Any, **kw: Any) -> Any:
    result = call_discrete(function, _joined(a), *args, **kw)
    if not np.ndim(result):
        note_extreme(a, sign)
    return result


overload("numpy.argmin", reason="flat")(partial(_finding_extreme, np.argmin, 1))
overload("numpy.argmax", reason="flat")(partial(_finding_extreme, np.argmax, -1))


@overload("numpy.searchsorted", reason="flat")
def searchsorted(a: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    a = _joined(a)
    result = call_discrete(np.searchsorted, a, v, *args, **kwargs)
    note_search(a, v)
    return result


@overload("numpy.digitize", reason="flat")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    result = call_discrete(np.digitize, x, bins, right)
    note_search(bins, x)
    return result


@overload("numpy.copysign")
def copysign(x1: Any, x2: Any, /) -> Any:
    """Note the test of the sign of `x2` on the tape, and leave the value to the ufunc."""
    if is_watched(x2):
        np.signbit(x2)
    return NotImplemented


@overload("numpy.heaviside")
def heaviside(x1: Any, x2: Any, /) -> Any:
    return copysign(x2, x1)


def _testing_for_zero(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    result = call_discrete(function, a, *args, **kwargs)
    note_equality(a, 0.0)
    return result


overload_each(
    "numpy", "all any nonzero flatnonzero argwhere count_nonzero", _testing_for_zero, reason="flat"
)


def _testing_equality(function: Callable[..., Any], a1: Any, a2: Any, *args: Any, **kw: Any) -> Any:
    result = call_discrete(function, a1, a2, *args, **kw)
    if concretise_unguarded(result):
        note_equality(a1, a2)
    return result


overload_each("numpy", "array_equal array_equiv", _testing_equality, reason="flat")


@overload("numpy.isin", reason="flat")
def isin(element: Any, test_elements: Any, *args: Any, **kwargs: Any) -> Any:
    result = call_discrete(np.isin, element, test_elements, *args, **kwargs)
    if scan((element, test_elements)) is Holds.WATCHED:
        left, right = np.ravel(element), np.ravel(test_elements)
        _, i, j = np.intersect1d(
            concretise_unguarded(left), concretise_unguarded(right), return_indices=True
        )
        note_equality(left[i], right[j])
    return result


def _testing_closeness(
    function: Callable[..., Any],
    a: Any,
    b: Any,
    rtol: Any = 1e-05,
    atol: Any = 1e-08,
    equal_nan: bool = False,
) -> Any:
    result = call_discrete(function, a, b, rtol, atol, equal_nan)
    if scan((a, b)) is Holds.WATCHED and (function is np.isclose or concretise_unguarded(result)):
        note_equality(a, b, *replace_tensors((rtol, atol), concretise_unguarded))
    return result


overload_each("numpy", "isclose allclose", _testing_closeness, reason="flat")
