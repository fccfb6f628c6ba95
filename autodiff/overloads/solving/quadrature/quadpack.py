"""SciPy's QUADPACK on a compiled integrand, so that values and errors are those of `quad`."""

import ctypes
import math

from scipy import LowLevelCallable

from autodiff.overloads.private import private
from autodiff.overloads.solving.drivers import DECLINED, EMPTY, Driver, new_list
from autodiff.overloads.solving.scalars import Compiled, Scalar, value_at
from autodiff.staging.subset import (
    Abort,
    Floats,
    Record,
    address,
    c_callback,
    call_c,
    floats,
    python_api,
)

_DRIVERS = [private(f"scipy.integrate._quadpack._{name}") for name in ("qagse", "qagie", "qagpe")]
FINITE, _INFINITE, _WITH_POINTS = map(id, _DRIVERS)

# A driver reads the function and its context when it starts, so one callable serves every call.
_CALLABLE = LowLevelCallable(ctypes.CFUNCTYPE(*[ctypes.c_double] * 2, ctypes.c_void_p)(max))
_CALLABLE_ID, _CAPSULE = id(_CALLABLE), id(tuple.__getitem__(_CALLABLE, 0))
_SET_POINTER, _SET_CONTEXT = python_api("PyCapsule_SetPointer"), python_api("PyCapsule_SetContext")


class Quadpack(Record):
    """Integrates a function. Then it has the `value`, the `error` and QUADPACK's `status`."""

    driver: Driver
    limit: int
    value: float
    error: float
    status: int

    def __init__(self, limit: int) -> None:
        self.driver, self.limit = Driver(), limit

    def between(self, method: int, f: Scalar, a: float, b: float, atol: float, rtol: float) -> None:
        """`method` is FINITE, or another Python function with the arguments of that one."""
        self.begin(f, a)
        self.driver.add_float(b)
        self.finish(method, atol, rtol)

    def begin(self, f: Scalar, start: float) -> None:
        self.driver.begin()
        call_c(_SET_POINTER, _CAPSULE, c_callback(value_at))
        call_c(_SET_CONTEXT, _CAPSULE, address(f))
        self.driver.add(_CALLABLE_ID)
        self.driver.add_float(start)

    def finish(self, method: int, atol: float, rtol: float) -> None:
        driver = self.driver
        driver.add(EMPTY)
        driver.add_int(0)
        driver.add_float(atol)
        driver.add_float(rtol)
        driver.add_int(self.limit)
        if driver.call(method):
            self.value, self.error = driver.number(0), driver.number(1)
            self.status = int(driver.number(2))
        driver.end()


def points_between(points: Floats, count: int, low: float, high: float, out: Floats) -> int:
    """Copy those of the sorted `points` that lie inside, each once. Returns their number."""
    found = 0
    for i in range(count):
        if (low if found == 0 else out[found - 1]) < points[i] < high:
            out[found] = points[i]
            found += 1
    return found


def quad(
    function: Floats,
    captured: Floats,
    a: float,
    b: float,
    points: Floats,
    count: int,
    epsabs: float,
    epsrel: float,
    limit: int,
    out: Floats,
) -> None:
    """The value, the error, and the last argument. `count` is -1 if no `points` were given."""
    if a == b:
        return
    f, quadpack, inside = Compiled(function, captured), Quadpack(limit), floats(count + 2)
    low, high = min(a, b), max(a, b)
    if math.isnan(b - a) or (count >= 0 and high - low == math.inf):
        raise Abort(DECLINED)
    if count >= 0:
        size = points_between(points, count, low, high, inside) + 2  # QUADPACK needs that room
        quadpack.begin(f, low)
        quadpack.driver.add_float(high)
        quadpack.driver.add_new(new_list(inside, size))
        quadpack.finish(_WITH_POINTS, epsabs, epsrel)
    elif high - low < math.inf:
        quadpack.between(FINITE, f, low, high, epsabs, epsrel)
    else:
        quadpack.begin(f, low if low > -math.inf else high if high < math.inf else 0.0)
        quadpack.driver.add_int(1 if low > -math.inf else -1 if high < math.inf else 2)
        quadpack.finish(_INFINITE, epsabs, epsrel)
    if quadpack.status != 0:
        raise Abort(DECLINED)
    out[0], out[1] = quadpack.value if a < b else -quadpack.value, quadpack.error
    out[2] = f.function.x[0]
