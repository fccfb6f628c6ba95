"""Root finders as native routines, with the iterates of SciPy's. They abort where SciPy would fail.

The bracketing methods and MINPACK's are SciPy's own compiled code, called on a compiled function.
"""

import ctypes
import math

import numpy as np

from autodiff.overloads.private import private
from autodiff.overloads.solving.drivers import DECLINED, EMPTY, NONE, Driver, new_list
from autodiff.overloads.solving.scalars import Compiled, root_between
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import (
    Abort,
    Floats,
    Ints,
    Record,
    address,
    c_callback,
    call_c,
    floats,
    floats_at,
    ints,
    ints_at,
    python_api,
)

SECANT, NEWTON, HALLEY, DIFFERENCES = range(4)
"""The methods of `newton`. The last takes Newton's steps with a forward difference."""

_EPS = float(np.finfo(float).eps)


def bracketed(
    function: Floats,
    captured: Floats,
    method: int,
    a: float,
    b: float,
    xtol: float,
    rtol: float,
    most: int,
    out: Floats,
    counts: Ints,
) -> None:
    """The root and the last argument; and the numbers of iterations and of calls."""
    f = Compiled(function, captured)
    out[0] = root_between(method, f, a, b, xtol, rtol, most, counts)
    out[1] = f.function.x[0]


def newton(
    function: Floats,
    captured: Floats,
    slope: Floats,
    slope_captured: Floats,
    curvature: Floats,
    curvature_captured: Floats,
    method: int,
    is_joint: bool,
    x0: float,
    x1: float,
    tol: float,
    rtol: float,
    most: int,
    out: Floats,
    counts: Ints,
) -> None:
    """Results as for `bracketed`. If `is_joint`, the function returns its derivatives too."""
    f = Compiled(function, captured)
    if method == SECANT:
        out[0] = _secant(f, x0, x1, tol, rtol, most, counts)
        out[1] = f.function.x[0]
        return
    first, second, x = Compiled(slope, slope_captured), Compiled(curvature, curvature_captured), x0
    for _ in range(most):
        value, out[0], out[1] = f.at(x), x, x
        counts[1] += 1
        if value == 0:
            return
        if method == DIFFERENCES:
            out[1] = x + (1 if x >= 0 else -1) * math.sqrt(_EPS) * max(1.0, abs(x))
            rise = (f.at(out[1]) - value) / (out[1] - x)
        else:
            rise = f.function.entry.result[1] if is_joint else first.at(x)
        if rise == 0:
            break
        step = value / rise
        if method == HALLEY:
            bend = step * (f.function.entry.result[2] if is_joint else second.at(x)) / rise / 2
            step = step / (1 - bend) if abs(bend) < 1 else step
        counts[0], out[0] = counts[0] + 1, x - step
        counts[1] += 0 if is_joint else 2 if method == HALLEY else 1
        if _is_close(out[0], x, tol, rtol):
            return
        x = out[0]
    raise Abort(DECLINED)


def _is_close(new: float, old: float, tol: float, rtol: float) -> bool:
    return abs(new - old) <= tol + rtol * abs(old) and math.isfinite(old)


def _secant(
    f: Compiled, old: float, new: float, tol: float, rtol: float, most: int, counts: Ints
) -> float:
    """`new` is NaN if no second point was given."""
    if math.isnan(new):
        new = old * (1 + 1e-4)
        new += 1e-4 if new >= 0 else -1e-4
    f_old, f_new = f.at(old), f.at(new)
    if abs(f_new) < abs(f_old):
        old, new, f_old, f_new = new, old, f_new, f_old
    for i in range(most):
        if f_new == f_old:
            break
        if abs(f_new) > abs(f_old):
            x = (old - f_old / f_new * new) / (1 - f_old / f_new)
        else:
            x = (new - f_new / f_old * old) / (1 - f_new / f_old)
        if _is_close(x, new, tol, rtol):
            counts[0], counts[1] = i + 1, i + 2
            return x
        old, f_old, new, f_new = new, f_new, x, f.at(x)
    raise Abort(DECLINED)


def _evaluate(f: Evaluator, x: Floats, n: int, out: Floats) -> None:
    _copy(x, n, f.x)
    _copy(f.evaluate(), n, out)


def _copy(source: Floats, n: int, out: Floats) -> None:
    for i in range(n):
        out[i] = source[i]


def newton_on_each(
    function: Floats,
    captured: Floats,
    slope: Floats,
    slope_captured: Floats,
    curvature: Floats,
    curvature_captured: Floats,
    method: int,
    x0: Floats,
    n: int,
    tol: float,
    most: int,
    x: Floats,
    last: Floats,
) -> None:
    """`newton` on an array, whose entries are independent unknowns."""
    f = Evaluator(function, captured)
    _copy(x0, n, x)
    if method == SECANT:
        _secant_on_each(f, n, tol, most, x)
        _copy(f.x, n, last)
        return
    first, second = Evaluator(slope, slope_captured), Evaluator(curvature, curvature_captured)
    values, rises, bends = floats(n), floats(n), floats(n)
    for _ in range(most):
        _copy(x, n, last)
        _evaluate(f, x, n, values)
        _evaluate(first, x, n, rises)
        if method == HALLEY:
            _evaluate(second, x, n, bends)
        goes_on = False
        for i in range(n):
            if rises[i] == 0:
                raise Abort(DECLINED)
            step = values[i] / rises[i]
            if method == HALLEY:
                step /= 1 - 0.5 * step * bends[i] / rises[i]
            x[i], goes_on = x[i] - step, goes_on or abs(step) >= tol
        if not goes_on:
            return
    raise Abort(DECLINED)


def _secant_on_each(f: Evaluator, n: int, tol: float, most: int, out: Floats) -> None:
    """An entry whose two values are equal moves to the middle once, and then rests."""
    old, new, f_old, f_new = out, floats(n), floats(n), floats(n)
    has_converged, rests, shift = ints(n), ints(n), _EPS**0.33
    for i in range(n):
        new[i] = old[i] * (1 + shift) + (shift if old[i] >= 0 else -shift)
    _evaluate(f, old, n, f_old)
    for _ in range(most):
        _evaluate(f, new, n, f_new)
        goes_on, converged = False, 0
        for i in range(n):
            if f_new[i] != f_old[i]:
                step = f_new[i] * (new[i] - old[i]) / (f_new[i] - f_old[i])
                old[i], has_converged[i] = new[i] - step, int(not abs(step) >= tol)
                goes_on = goes_on or abs(step) >= tol
            elif rests[i] == 0:
                old[i], rests[i] = (new[i] + old[i]) / 2, 1
            converged += has_converged[i]
        if not goes_on:
            if converged < n:
                break
            _copy(old, n, out)
            return
        old, new, f_old, f_new = new, old, f_new, f_old
    raise Abort(DECLINED)


_HYBRD = private("scipy.optimize._minpack._hybrd")
_HYBRD_ID, _NAME = id(_HYBRD), ctypes.create_string_buffer(b"residuals")
_NAME_ADDRESS, _ONE_ARGUMENT = ctypes.addressof(_NAME), 8  # the flag METH_O
_KEYS = "fvec", "fjac", "r", "qtf"
_FVEC, _FJAC, _R, _QTF = map(id, _KEYS)
_NEW_FUNCTION, _DECREF = python_api("PyCFunction_NewEx"), python_api("Py_DecRef")
_FROM_INT, _TO_INT = python_api("PyLong_FromLongLong"), python_api("PyLong_AsLongLong")


class _System(Record):
    """The residuals of `n` equations, for a driver that calls a Python function."""

    function: Evaluator
    driver: Driver
    n: int
    calls: int

    def __init__(self, function: Evaluator, n: int) -> None:
        self.function, self.driver, self.n = function, Driver(), n


def _residuals(array: int, system: _System) -> int:
    system.calls += 1
    system.driver.read(array, system.n, system.function.x)
    return address(system.function.evaluate())


def _answer(own: int, array: int) -> int:
    """The body of that Python function. After an Abort it returns zeros, which end the solve."""
    system = ints_at(call_c(_TO_INT, own))
    found = call_c(c_callback(_residuals), array, system[0])
    return new_list(floats_at(found if found != 0 else system[2]), system[1])


def fsolve(
    function: Floats,
    captured: Floats,
    x0: Floats,
    n: int,
    xtol: float,
    most: int,
    band: Ints,
    epsfcn: float,
    factor: float,
    reports: bool,
    x: Floats,
    last: Floats,
    calls: Ints,
    fvec: Floats,
    fjac: Floats,
    r: Floats,
    qtf: Floats,
) -> None:
    """MINPACK's `hybrd`. The last four results are filled only if it `reports`."""
    system, own, method = _System(Evaluator(function, captured), n), ints(3), ints(4)
    own[0], own[1], own[2] = address(system), n, address(floats(n))
    method[0], method[1], method[2] = _NAME_ADDRESS, c_callback(_answer), _ONE_ARGUMENT
    driver, status = system.driver, 0.0
    driver.begin()
    boxed = call_c(_FROM_INT, address(own))
    driver.add_new(call_c(_NEW_FUNCTION, method, boxed, 0))
    call_c(_DECREF, boxed)
    driver.add_new(new_list(x0, n))
    driver.add(EMPTY)
    driver.add_int(int(reports))
    driver.add_float(xtol)
    driver.add_int(most)
    driver.add_int(band[0])
    driver.add_int(band[1])
    driver.add_float(epsfcn)
    driver.add_float(factor)
    driver.add(NONE)
    if driver.call(_HYBRD_ID):
        driver.read(driver.result(0), n, x)
        status = driver.number(2 if reports else 1)
        if reports:
            driver.read(driver.entry(1, _FVEC), n, fvec)
            driver.read(driver.entry(1, _FJAC), n * n, fjac)
            driver.read(driver.entry(1, _R), n * (n + 1) // 2, r)
            driver.read(driver.entry(1, _QTF), n, qtf)
    driver.end()
    if status != 1:
        raise Abort(DECLINED)
    _copy(system.function.x, n, last)
    calls[0] = system.calls
