"""Frozen univariate distributions, and their moments and entropy."""

from math import comb
from typing import Any

import numpy as np
from scipy import integrate
from scipy.stats import rv_continuous, rv_discrete

from autodiff.overloads.opaque import call_plain
from autodiff.overloads.private import private
from autodiff.overloads.scipy.stats.formulas import refuse_at_seams
from autodiff.overloads.scipy.stats.univariate import DOUBLE, Parameters, is_builtin
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, followed, from_source, scalar_if_0d, setting
from autodiff.tape import is_tracked
from gradients.operation import Array
from gradients.rules.special.tools import sp

_CONTINUOUS_FROZEN = private("scipy.stats._distn_infrastructure.rv_continuous_frozen")
_DISCRETE_FROZEN = private("scipy.stats._distn_infrastructure.rv_discrete_frozen")
_check_random_state = private("scipy.stats._distn_infrastructure.check_random_state")


# rv_continuous and rv_discrete inherit these methods from one class.
@overload("scipy.stats.rv_continuous.freeze", "scipy.stats.rv_continuous.__call__", reason="speed")
def freeze(dist: Any, *args: Any, **kwargs: Any) -> Any:
    """SciPy builds the distribution afresh, docstring and all. A shallow copy does as well."""
    kind = _DISCRETE_FROZEN if isinstance(dist, rv_discrete) else _CONTINUOUS_FROZEN
    if not (is_builtin(dist) and kind and _check_random_state):
        return NotImplemented
    frozen = object.__new__(kind)
    frozen.args, frozen.kwds, frozen.dist = args, kwargs, object.__new__(type(dist))
    vars(frozen.dist).update(vars(dist), _random_state=_check_random_state(None))
    shapes = dist._parse_args(*args, **kwargs)[0]
    frozen.a, frozen.b = followed(dist._get_support)(*shapes)
    return frozen


def _of_shapes(p: Parameters, name: str, *args: Any, **kwargs: Any) -> Any:
    """A public method of the standard distribution, by SciPy's own source."""
    method = getattr(rv_continuous, name)
    if any(map(is_tracked, p.shapes)):
        return from_source(method, p.dist, *args, *p.shapes, **kwargs)
    return call_plain(method, (p.dist, *args, *p.shapes), kwargs)


def _checked(p: Parameters, value: Array) -> Array:
    valid = p.valid() & (p.loc == p.loc)
    return scalar_if_0d(as_array(np.where(valid, value, p.dist.badvalue), DOUBLE))


@overload("scipy.stats.rv_continuous.stats", reason="jit")
def stats(dist: Any, *args: Any, moments: str = "mv", **kwargs: Any) -> Any:
    if not is_builtin(dist) or len(args) > dist.numargs + 2:
        return NotImplemented
    p = Parameters.of(dist, args, kwargs)
    letters = "".join(letter for letter in "mvsk" if letter in moments)
    refuse_at_seams(dist, p.shapes, "mvsk".find(letters[-1:]) + 1)
    standard = _of_shapes(p, "stats", moments=letters)
    found = dict(zip(letters, standard if len(letters) != 1 else [standard]))
    if "m" in found:
        found["m"] = found["m"] * p.scale + p.loc
    if "v" in found:
        found["v"] = found["v"] * p.scale * p.scale
    results = tuple(_checked(p, value) for value in found.values())
    return results[0] if len(results) == 1 else results


@overload("scipy.stats.rv_continuous.moment", reason="kink")
def moment(dist: Any, order: Any, *args: Any, **kwargs: Any) -> Array:
    """SciPy's source leaves the location out where it is 0, and with it that slope."""
    p, order = Parameters.of(dist, args, kwargs), setting(order)
    refuse_at_seams(dist, p.shapes, int(order))
    total = _of_shapes(p, "moment", order) * p.scale**order
    for k in range(int(order)):
        lower = _of_shapes(p, "moment", k)
        term = comb(int(order), k) * p.loc ** (order - k) * p.scale**k
        total = total + term * np.where((p.loc == 0) & ~np.isfinite(lower), 0, lower)
    return _checked(p, total)


@overload("scipy.stats.rv_continuous.entropy", reason="jit")
def entropy(dist: Any, *args: Any, **kwargs: Any) -> Array:
    p = Parameters.of(dist, args, kwargs)
    with np.errstate(all="ignore"):
        if any(map(is_tracked, p.shapes)):
            shapes = np.broadcast_arrays(*p.shapes)
            places = np.ndindex(shapes[0].shape)
            each = [followed(dist._entropy)(*[s[place] for s in shapes]) for place in places]
            standard = as_array([as_array(x, DOUBLE) for x in each]).reshape(shapes[0].shape)
        else:
            standard = _of_shapes(p, "entropy")
        return _checked(p, standard + np.log(p.scale))


@overload("scipy.stats.rv_continuous._entropy", reason="jit")
def entropy_by_quadrature(dist: Any, *shapes: Array) -> Array:
    """Where the density has underflowed, the infinite slope of entr must not count."""

    def integrand(x: Array, *shapes: Array) -> Array:
        density = followed(dist._pdf)(x, *shapes)
        return sp.entr(np.where(density > 1e-150, density, 1))

    return followed(integrate.quad)(integrand, *followed(dist._get_support)(*shapes), shapes)[0]
