"""Splines of one variable: `BSpline`, its makers, and the interfaces of FITPACK."""

import inspect
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline

from autodiff.overloads.scipy.interpolate import basis
from autodiff.overloads.scipy.interpolate.basis import checked, masked, spline_at
from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import as_array, attributes, followed, inexact
from gradients.operation import Array

_NAMED_ENDS = {"natural": [(2, 0.0)], "clamped": [(1, 0.0)]}


def widened(value: Any) -> Array:
    value = as_array(value)
    return as_array(value, np.result_type(value.dtype, float))


@overload("scipy.interpolate._fitpack_impl.splder", reason="jit")
def splder(tck: Any, n: int = 1, xp: Any = None) -> Any:
    """SciPy's source finds repeated knots by a floating-point error, which `jit` cannot replay."""
    t, c, k = tck
    if not 0 <= n <= k:
        return NotImplemented
    t, c = as_array(t), as_array(c)
    for degree in range(k, k - n, -1):
        spans = t[degree + 1 : -1] - t[1 : -degree - 1]
        if np.any(spans == 0):
            raise ValueError(f"The spline has repeated inner knots and no derivative of order {n}")
        slopes = np.diff(c[: -degree - 1], axis=0) * degree / spans.reshape(-1, *[1] * (c.ndim - 1))
        t, c = t[1:-1], np.concatenate([slopes, np.zeros((degree, *c.shape[1:]))])
    return t, c, k - n


@overload("scipy.interpolate.BSpline.__call__", reason="compiled")
def bspline_call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
    t, c, k = attributes(self, "t c k")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x = as_array(x, float)
    places, low, high = np.ravel(x), t[k], t[len(t) - k - 1]
    if extrapolate == "periodic":
        places = low + (places - low) % (high - low)
    values = spline_at([t], c, [k], [places], [nu])
    if not extrapolate:
        values = masked(values, (places >= low) & (places <= high))
    values = np.reshape(values, x.shape + c.shape[1:])
    return np.moveaxis(values, range(x.ndim), range(self.axis, self.axis + x.ndim))


def within(x: Array, low: Array, high: Array) -> Array:
    """Like `np.clip`, but a place at an end still moves in full."""
    return np.where(x < low, low, np.where(x > high, high, x))


@overload("scipy.interpolate.BSpline.integrate", reason="compiled")
def bspline_integrate(self: Any, a: Array, b: Array, extrapolate: Any = None) -> Array:
    t, c, k = attributes(self, "t c k")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    ends, low, high = widened([a, b]), t[k], t[len(t) - k - 1]
    if extrapolate != "periodic":
        return as_array(basis.integral(t, c, k, ends if extrapolate else within(ends, low, high)))
    turns = np.floor((ends - low) / (high - low))
    whole = basis.integral(t, c, k, widened([low, high]))
    rest = basis.integral(t, c, k, ends - turns * (high - low))
    return as_array((turns[1] - turns[0]) * whole + rest)


def _spline_like(model: Any, knots: Array, coefficients: Array) -> Any:
    options = model.k, model.extrapolate, model.axis
    return followed(BSpline.construct_fast)(knots, coefficients, *options)


@overload("scipy.interpolate.make_interp_spline", reason="compiled")
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    if k == 0 or (k == 1 and t is None):
        return NotImplemented
    model = checked(interpolate.make_interp_spline, x, y, k, t, bc_type, axis, check_finite)
    x, y = widened(x), np.moveaxis(widened(y), axis, 0)
    if bc_type == "periodic":
        t = basis.periodic_knots(x, k)
        return _spline_like(model, t, basis.interpolating_periodic(t, k, x, y))
    ends = [None] * 2 if bc_type in (None, "not-a-knot") else bc_type
    ends = [ends] * 2 if isinstance(ends, str) else ends
    first, last = (_NAMED_ENDS[end] if isinstance(end, str) else end or [] for end in ends)
    if t is None:
        t = basis.clamped(x[1:-1], x[0], x[-1], k) if first or last else basis.not_a_knot(x, k)
    t = widened(t)
    return _spline_like(model, t, basis.interpolating(t, k, x, y, first, last))


@overload("scipy.interpolate.make_lsq_spline", reason="compiled")
def make_lsq_spline(
    x: Any, y: Any, t: Any, k: int = 3, w: Any = None, axis: int = 0, *args: Any, **kwargs: Any
) -> Any:
    model = checked(interpolate.make_lsq_spline, x, y, t, k, w, axis, *args, **kwargs)
    t, y, w = widened(t), np.moveaxis(widened(y), axis, 0), None if w is None else widened(w)
    return _spline_like(model, t, basis.least_squares(t, k, widened(x), y, w))


def refuse_smoothing(name: str) -> None:
    unsupported(
        f"scipy.interpolate.{name} with smoothing, which chooses its knots from the data,",
        "Pass s=0, or fit with fixed knots: scipy.interpolate.make_lsq_spline.",
    )


def _fitpack_form(
    x: Any, y: Any, w: Any, box: Any, k: int, inner: Any, periodic: bool = False
) -> tuple[Array, Array]:
    """Knots and coefficients as FITPACK keeps them: equally many, with zeros at the end."""
    x, y = widened(x), widened(y)
    ends = [own if given is None else widened(given) for own, given in zip((x[0], x[-1]), box)]
    if periodic:
        if inner is not None or not k % 2:
            unsupported("A periodic FITPACK spline with given knots or of even degree")
        t = basis.periodic_knots(x, k)
        c = basis.interpolating_periodic(t, k, x, y)
    elif inner is None:
        t = basis.clamped(basis.not_a_knot(x, k)[k + 1 : -k - 1], ends[0], ends[1], k)
        c = basis.interpolating(t, k, x, y)
    else:
        t = basis.clamped(widened(inner), ends[0], ends[1], k)
        c = basis.least_squares(t, k, x, y, None if w is None else widened(w))
    return t, np.concatenate([c, np.zeros((k + 1, *c.shape[1:]))])


@overload("scipy.interpolate.splrep", reason="compiled")
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    if t is None and (w is not None if s is None else s != 0):
        refuse_smoothing("splrep")
    if full_output:
        unsupported("scipy.interpolate.splrep with full_output", "Leave full_output out.")
    checked(interpolate.splrep, x, y, w, xb, xe, k, task, s, t, 0, per, quiet)
    return *_fitpack_form(x, y, w, (xb, xe), k, t, bool(per)), k


@overload("scipy.interpolate.splprep", reason="compiled")
def splprep(
    x: Any,
    w: Any = None,
    u: Any = None,
    ub: Any = None,
    ue: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    nest: Any = None,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    if s is None or s != 0 or task:
        refuse_smoothing("splprep")
    if full_output:
        unsupported("scipy.interpolate.splprep with full_output", "Leave full_output out.")
    points = widened(x)
    checked(interpolate.splprep, points, w, u, ub, ue, k, 0, 0, t, 0, nest, per, quiet)
    if per:
        points = np.concatenate([points[:, :-1], points[:, :1]], axis=1)
    if u is None:
        lengths = np.cumsum(np.linalg.norm(np.diff(points), axis=0))
        u, ub, ue = np.concatenate([[0.0], lengths / lengths[-1]]), None, None
    t, c = _fitpack_form(u, points.T, None, (ub, ue), k, None, bool(per))
    return [t, list(c[: -k - 1].T), k], widened(u)


@overload("scipy.interpolate._fitpack_impl.splev", reason="compiled")
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = tck
    if np.ndim(c[0]):
        return [splev(x, (t, part, k), der, ext) for part in c]
    if not 0 <= der <= k or ext not in (0, 1, 2, 3):
        raise ValueError(f"0<=der={der}<=k={k} must hold, and ext={ext} be in (0, 1, 2, 3)")
    t, x = widened(t), as_array(x, float)
    places, low, high = np.ravel(x), t[k], t[len(t) - k - 1]
    inside = ~((places < low) | (places > high))
    if ext == 2 and not np.all(inside):
        raise ValueError("Found x value not in the domain")
    if ext == 3 and not der:  # FITPACK extrapolates a derivative in this mode
        places = within(places, low, high)
    values = spline_at([t], widened(c), [k], [places], [der])
    return np.reshape(masked(values, inside, 0.0) if ext == 1 else values, x.shape)


@overload("scipy.interpolate._fitpack_impl.splint", reason="compiled")
def splint(a: Array, b: Array, tck: Any, full_output: int = 0) -> Any:
    t, c, k = tck
    if full_output:
        unsupported("scipy.interpolate.splint with full_output", "Leave full_output out.")
    if np.ndim(c[0]):
        return [splint(a, b, (t, part, k)) for part in c]
    t = widened(t)
    return basis.integral(t, widened(c), k, within(widened([a, b]), t[k], t[len(t) - k - 1]))


def _univariate(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(cls).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    if given.get("s", 0) != 0:
        refuse_smoothing(cls.__name__)
    spline, k = checked(cls, *args, **kwargs), given["k"]
    t, c = _fitpack_form(given["x"], given["y"], given["w"], given["bbox"], k, given.get("t"))
    residual = spline._data[10]
    if "t" in given:
        misfit = splev(given["x"], (t, c, k)) - widened(given["y"])
        residual = np.sum((misfit if given["w"] is None else misfit * widened(given["w"])) ** 2)
    spline._eval_args = t, c, k
    spline._data = (*spline._data[:8], t, c, residual, *spline._data[11:])
    return spline


overload_each(
    "scipy.interpolate",
    "UnivariateSpline InterpolatedUnivariateSpline LSQUnivariateSpline",
    _univariate,
    reason="compiled",
)


@overload("scipy.interpolate.interp1d._call_linear", reason="kink")
def call_linear(self: Any, x_new: Array) -> Array:
    sites, values = attributes(self, "x _y")
    # Mirrored, since at a repeated site SciPy takes the piece on the left.
    knots = basis.not_a_knot(-inexact(sites)[::-1], 1)
    found = spline_at([knots], values[::-1], [1], [-inexact(x_new)], [0])
    return as_array(found, np.result_type(sites, values, x_new, 1.0))
