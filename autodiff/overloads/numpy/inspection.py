"""Functions that describe an array, or find indices and truths in it. They lose no gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete, descriptive, discrete
from autodiff.overloads.table import overload
from autodiff.overloads.tools import spelled
from autodiff.tape import concretise_unguarded, is_watched, note_equality, note_extreme
from autodiff.tape.arguments import Holds, replace_tensors, scan

descriptive(
    np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj,
    np.result_type, np.can_cast, np.common_type, np.finfo, np.may_share_memory,
    np.shares_memory, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from,
    np.einsum_path, getattr(np, "isfortran", None),
)  # fmt: skip
discrete(
    np.nanargmax, np.nanargmin, np.argsort, np.argpartition,
    np.lexsort, np.searchsorted, np.digitize, np.isneginf,
    np.isposinf, np.iscomplex, np.isreal, np.linalg.matrix_rank, np.min_scalar_type,
)  # fmt: skip


def _spelling(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return spelled(args, call_discrete(function, *args, **kwargs))


for _function in (
    np.array2string, np.array_repr, np.array_str, np.format_float_positional,
    np.format_float_scientific,
):  # fmt: skip
    overload(_function)(partial(_spelling, _function))


def _finding_extreme(function: Callable[..., Any], sign: int, a: Any, *args: Any, **kw: Any) -> Any:
    result = call_discrete(function, a, *args, **kw)
    if not np.ndim(result):
        note_extreme(a, sign)
    return result


overload(np.argmin)(partial(_finding_extreme, np.argmin, 1))
overload(np.argmax)(partial(_finding_extreme, np.argmax, -1))


@overload(np.copysign)
def copysign(x1: Any, x2: Any, /) -> Any:
    """Only shows the tape the test of the sign. The ufunc itself does the rest."""
    if is_watched(x2):
        np.signbit(x2)
    return NotImplemented


@overload(np.heaviside)
def heaviside(x1: Any, x2: Any, /) -> Any:
    return copysign(x2, x1)


def _testing_for_zero(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    result = call_discrete(function, a, *args, **kwargs)
    note_equality(a, 0.0)
    return result


for _function in (np.all, np.any, np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero):
    overload(_function)(partial(_testing_for_zero, _function))


def _testing_equality(function: Callable[..., Any], a1: Any, a2: Any, *args: Any, **kw: Any) -> Any:
    result = call_discrete(function, a1, a2, *args, **kw)
    if concretise_unguarded(result):
        note_equality(a1, a2)
    return result


for _function in (np.array_equal, np.array_equiv):
    overload(_function)(partial(_testing_equality, _function))


@overload(np.isin)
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


for _function in (np.isclose, np.allclose):
    overload(_function)(partial(_testing_closeness, _function))
