"""A watched value never leaves the tape unnoticed."""

import array
import contextvars
import ctypes
import decimal
import fractions
import json
import math
import pickle
import struct
import types
import warnings
import zlib

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import lapack

import autodiff as ad
from tests.follow.tools import POINT, check

EXITS = {
    "pickle": lambda x: pickle.dumps(x),
    "pickle of a holder": lambda x: pickle.dumps(types.SimpleNamespace(x=x)),
    "memoryview": lambda x: memoryview(x),
    "zlib": lambda x: zlib.crc32(x),
    "struct": lambda x: struct.pack("d", x[0]),
    "array": lambda x: array.array("d", x),
    "json": lambda x: json.dumps(x.tolist()),
    "fraction": lambda x: fractions.Fraction(x[0]),
    "decimal": lambda x: decimal.Decimal(x[0]),
    "ratio": lambda x: x[0].as_integer_ratio(),
    "hex": lambda x: float(x[0]).hex(),
    "ctypes number": lambda x: ctypes.c_double(x[0]),
}


@pytest.mark.parametrize("leave", EXITS.values(), ids=EXITS)
def test_an_exit_is_refused_and_a_constant_may_take_it(leave):
    def loss(x, hold):
        leave(hold(x))
        return x.sum()

    with pytest.raises(ad.AutodiffError, match=r"test_library\.py") as caught:
        ad.grad(loss)(POINT, lambda x: x)
    assert not isinstance(caught.value, TypeError | ValueError | AttributeError)
    assert_array_equal(ad.grad(loss)(POINT, ad.stop_gradient), np.ones(3))


@pytest.mark.parametrize("leave", EXITS.values(), ids=EXITS)
def test_a_swallowed_refusal_is_raised_by_the_tape(leave):
    def loss(x):
        try:
            leave(x)
        except Exception:
            return x[0]

    with pytest.raises(ad.AutodiffError):
        ad.grad(loss)(POINT)


def test_a_refusal_that_a_library_rewords_comes_through():
    def loss(x):
        try:
            return pickle.dumps(x)
        except Exception:
            raise ValueError("bad input") from None

    with pytest.raises(ad.AutodiffError, match="pickled"):
        ad.grad(loss)(1.0)


DOUBLE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
OBJECT = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.py_object)
compiled_sinh = DOUBLE(math.sinh)


class Dispatcher(DOUBLE):
    """Like numba's: an object whose `__call__` is compiled."""

    _flags_, _argtypes_, _restype_ = DOUBLE._flags_, DOUBLE._argtypes_, DOUBLE._restype_


@pytest.mark.parametrize(
    "call",
    [
        lambda x: compiled_sinh(x[0]),
        lambda x: Dispatcher(math.sinh)(x[0]),
        lambda x: sum(map(compiled_sinh, x)),
        lambda x: lapack.dlange("F", x[None]),  # f2py
        lambda x: np.random.SeedSequence(x).entropy,  # Cython
    ],
)
def test_a_compiled_callee_is_refused_by_name(call):
    with pytest.raises(ad.AutodiffError, match=r"is compiled code|cannot be differentiated"):
        ad.grad(call)(POINT)


def test_a_type_error_of_compiled_code_becomes_a_refusal():
    typed = pytest.importorskip("pandas._libs.lib").maybe_convert_objects  # in Cython
    with pytest.raises(ad.AutodiffError, match=r"(?s)compiled code.*\.run\("):
        ad.grad(lambda x: contextvars.copy_context().run(typed, x) * x[0])(POINT)


def test_a_compiled_callee_writes_into_a_constant_array():
    def loss(x):
        scale = np.zeros(3)
        ctypes.memmove(scale.ctypes.data, POINT.ctypes.data, POINT.nbytes)
        return compiled_sinh(scale[0]) * (scale @ x)

    check(loss)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: OBJECT(lambda holder: holder.x)(types.SimpleNamespace(x=x)),
        lambda x: OBJECT(lambda closure: closure())(lambda: x),
    ],
)
def test_compiled_code_cannot_take_a_value_out_of_an_object_or_a_closure(call):
    with pytest.raises(ad.AutodiffError):
        ad.grad(lambda x: x + call(x))(1.0)


def test_ordinary_comparisons_draw_no_warning():
    def loss(x):
        assert np.allclose(x / x, np.ones(3)) and (x == x).all() and x[0] == POINT[0]
        return x.sum()

    with warnings.catch_warnings(action="error"):
        assert_array_equal(ad.grad(loss)(POINT), np.ones(3))


def test_a_tensor_that_outlives_the_call_is_a_constant():
    kept = []
    ad.grad(lambda x: kept.append(2 * x) or x.sum())(POINT)
    assert_array_equal(np.asarray(kept[0]), 2 * POINT)
    assert_array_equal(ad.grad(lambda x: x @ kept[0])(POINT), 2 * POINT)


def test_a_closure_that_scipy_makes_is_searched_for_watched_values():
    entropy = scipy.stats.poisson.entropy
    slope = (entropy(2.0001) - entropy(1.9999)) / 2e-4
    with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
        assert_allclose(ad.jit(ad.grad(entropy))(2.0), slope, rtol=1e-6)
