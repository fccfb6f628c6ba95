"""Functions of one number, as native routines and SciPy's C code call them."""

import math
from abc import abstractmethod

from autodiff.overloads.private import private
from autodiff.overloads.solving.drivers import DECLINED, pointer_in
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import (
    Abort,
    Floats,
    Ints,
    Record,
    aborted,
    address,
    c_callback,
    call_c,
    floats_at,
    ints,
)

_EXPORTED = private("scipy.optimize.cython_optimize._zeros.__pyx_capi__") or {}
_HALF_WORD = 2**32

BRACKETING = {name: pointer_in(capsule) for name, capsule in _EXPORTED.items()}
"""The addresses of SciPy's `brentq` and its kin, by name."""


class Scalar(Record):
    """A function of one number."""

    @abstractmethod
    def at(self, x: float) -> float: ...


class Compiled(Scalar):
    """The first result of a NativeFunction."""

    function: Evaluator

    def __init__(self, function: Floats, captured: Floats) -> None:
        self.function = Evaluator(function, captured)

    def at(self, x: float) -> float:
        self.function.x[0] = x
        return self.function.evaluate()[0]


def value_at(x: float, f: Scalar) -> float:
    """For `c_callback`."""
    return f.at(x)


def _number_at(x: float, f: Scalar) -> float:
    value = f.at(x)
    if math.isnan(value):
        raise Abort(DECLINED)
    return value


def root_between(
    method: int, f: Scalar, a: float, b: float, xtol: float, rtol: float, most: int, counts: Ints
) -> float:
    """A root by one of the BRACKETING methods. `counts` gets its iterations and its calls."""
    report = ints(3)  # three C ints, the last an error number, and the root
    if method != 0:
        call_c(method, c_callback(_number_at), a, b, f, xtol, rtol, most, report)
    if aborted() != 0:
        raise Abort(aborted())
    if method == 0 or report[1] % _HALF_WORD != 0:
        raise Abort(DECLINED)
    counts[0], counts[1] = report[0] // _HALF_WORD, report[0] % _HALF_WORD
    return floats_at(address(report))[2]
