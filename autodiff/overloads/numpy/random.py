"""Random draws, as functions of their parameters while the generator's stream stays fixed.

Each makes the draw that NumPy would with standard parameters, and then reshapes it as NumPy does.
So the numbers are NumPy's, and so is the generator's state afterwards.

A draw by rejection is no smooth function of its shapes for a fixed stream. It moves so as to keep
its quantile instead, which gives the mean of any function of it the right slope.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator, RandomState

from autodiff.overloads.table import deliver, overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, followed, operand, setting
from autodiff.tape import assign, concretise_shape, detached, is_tracked
from autodiff.tape.arguments import Holds, replace_tensors, scan
from autodiff.tape.context import captures, is_tracing
from gradients.operation import Array
from gradients.rules.arithmetic import item
from gradients.rules.special.incomplete import same_quantile
from gradients.rules.special.tools import revalue, sp

Random: TypeAlias = Generator | RandomState


def _methods(name: str) -> list[Any]:
    return [getattr(kind, name, None) for kind in (Generator, RandomState)]


def _draw(rng: Random, name: str, *args: Any, **kwargs: Any) -> Any:
    """A draw that no tape watches. It is followed, so that the compiler learns of its effect."""

    def plainly(rng: Random, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = concretise_tree((args, kwargs))
        return followed(getattr(rng, name))(*args, **kwargs)

    if is_tracing():
        args, kwargs = replace_tensors((args, kwargs), detached)
    return captures().perform(getattr(type(rng), name), (rng, *args), kwargs, plainly)


def _take(values: Array, places: Array, axis: int | None = None) -> Array:
    """NumPy would not dispatch on the `places` alone, which `jit` may trace."""
    return (followed(np.take) if is_tracked(places) else np.take)(values, places, axis)


def _floats(size: Any, *parameters: Any) -> tuple[Any, ...]:
    """The shape of a draw, None for a lone number, and then its parameters in float64."""
    values = [operand(value).astype(float, casting="same_kind") for value in parameters]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    if size is None:
        return shape or None, *values
    size = np.broadcast_shapes(setting(size))
    if np.broadcast_shapes(size, shape) != size:
        raise ValueError(f"Output size {size} is not compatible with parameters of shape {shape}")
    return size, *values


def _result(values: Array, size: Any) -> Array:
    return item(values) if size is None else as_array(values)


def _reject(invalid: Array, message: str) -> None:
    if np.any(invalid):
        raise ValueError(message)


def _located(name: str, rng: Random, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    size, loc, scale = _floats(size, loc, scale)
    _reject(scale < 0, "scale < 0")
    return _result(loc + scale * _draw(rng, name, size=size), size)


def _scaled(name: str, rng: Random, scale: Any = 1.0, size: Any = None) -> Array:
    return _located(name, rng, 0.0, scale, size)


for _name in ("normal", "laplace", "logistic", "gumbel"):
    overload(*_methods(_name))(partial(_located, _name))
for _name in ("exponential", "rayleigh"):
    overload(*_methods(_name))(partial(_scaled, _name))


@overload(*_methods("lognormal"))
def lognormal(rng: Random, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
    size, mean, sigma = _floats(size, mean, sigma)
    return _result(np.exp(_located("normal", rng, mean, sigma, size)), size)


@overload(*_methods("uniform"))
def uniform(rng: Random, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    size, low, high = _floats(size, low, high)
    width = high - low
    if not np.all(np.isfinite(width)):
        raise OverflowError("Range exceeds valid bounds")
    if isinstance(rng, Generator):
        _reject(width < 0, "high - low < 0")
    return _result(low + width * _draw(rng, "uniform", size=size), size)


@overload(*_methods("triangular"))
def triangular(rng: Random, left: Any, mode: Any, right: Any, size: Any = None) -> Array:
    size, left, mode, right = _floats(size, left, mode, right)
    _reject((left > mode) | (mode > right) | (left == right), "left, mode and right must increase")
    chance, base = _draw(rng, "uniform", size=size), right - left
    rising = left + np.sqrt(chance * ((mode - left) * base))
    falling = right - np.sqrt((1 - chance) * ((right - mode) * base))
    return _result(np.where(chance <= (mode - left) / base, rising, falling), size)


def _log(draw: Array) -> Array:
    """The logarithm, without a warning for a draw that has rounded to 0."""
    return np.where(draw == 0, -np.inf, np.log(np.where(draw == 0, 1.0, draw)))


def _as_drawn(formula: Array, draw: Array, size: Any) -> Array:
    """NumPy's own numbers, with the derivatives of a `formula` that equals them up to rounding."""
    return _result(revalue(formula, as_array(draw)), size)


def _gamma(name: str, rng: Random, shape: Any, size: Any, *dtype: Any) -> Array:
    """A gamma draw of scale 1, or a chi-square draw, which is twice one of half the shape."""
    size, shape = _floats(size, shape)
    draw, factor = _draw(rng, name, shape, size, *dtype), 2 if name == "chisquare" else 1
    if not is_tracked(shape):
        return draw
    u = same_quantile(_log(draw / factor), shape / factor, family="gamma")
    return _as_drawn(factor * np.exp(u), draw, size)


@overload(*_methods("gamma"))
def gamma(rng: Random, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
    size, shape, scale = _floats(size, shape, scale)
    _reject(scale < 0, "scale < 0")
    return _result(scale * _gamma("standard_gamma", rng, shape, size), size)


@overload(*_methods("standard_gamma"))
def standard_gamma(
    rng: Random, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
) -> Array:
    size = np.shape(out) if size is None and out is not None else size
    narrow = () if np.dtype(dtype) == np.float64 else (dtype,)  # a RandomState takes no dtype
    return deliver(_gamma("standard_gamma", rng, shape, size, *narrow), out)


@overload(*_methods("chisquare"))
def chisquare(rng: Random, df: Any, size: Any = None) -> Array:
    return _gamma("chisquare", rng, df, size)


@overload(*_methods("beta"))
def beta(rng: Random, a: Any, b: Any, size: Any = None) -> Array:
    size, a, b = _floats(size, a, b)
    draw = _draw(rng, "beta", a, b, size)
    return _as_drawn(sp.expit(same_quantile(sp.logit(draw), a, b, family="beta")), draw, size)


@overload(*_methods("f"))
def f(rng: Random, dfnum: Any, dfden: Any, size: Any = None) -> Array:
    """A draw times dfnum / dfden is the odds of a beta draw."""
    size, dfnum, dfden = _floats(size, dfnum, dfden)
    draw, ratio = _draw(rng, "f", dfnum, dfden, size), dfnum / dfden
    u = same_quantile(_log(draw * concretise_tree(ratio)), dfnum / 2, dfden / 2, family="beta")
    return _as_drawn(np.exp(u) / ratio, draw, size)


@overload(*_methods("standard_t"))
def standard_t(rng: Random, df: Any, size: Any = None) -> Array:
    """The square of a draw, over df, is the odds of a beta draw."""
    size, df = _floats(size, df)
    draw = _draw(rng, "standard_t", df, size)
    u = 2 * _log(np.abs(draw)) - np.log(concretise_tree(df))
    u = same_quantile(u, 0.5, df / 2, family="beta")
    return _as_drawn(np.sign(draw) * np.sqrt(df) * np.exp(u / 2), draw, size)


@overload(*_methods("dirichlet"))
def dirichlet(rng: Random, alpha: Any, size: Any = None) -> Array:
    """Each entry's share of what those before it have left is an independent beta draw."""
    alpha = as_array(alpha, float)
    draw = _draw(rng, "dirichlet", alpha, size)
    after = lambda x: np.cumsum(x[..., :0:-1], -1)[..., ::-1]
    own, rest = draw[..., :-1], after(draw)
    u = _log(own) - _log(np.where(own == 0, 1.0, rest))
    u = same_quantile(u, alpha[:-1], after(alpha), family="beta")
    whole = np.ones_like(draw[..., :1])
    left = np.cumprod(np.concatenate([whole, sp.expit(-u)], -1), -1)
    return _as_drawn(left * np.concatenate([sp.expit(u), whole], -1), draw, draw.shape)


def _powered(
    name: str, formula: Callable[..., Array], rng: Random, a: Any, size: Any = None
) -> Array:
    size, a = _floats(size, a)
    _reject(a <= 0, "a <= 0")
    return _result(formula(_draw(rng, name, 1.0, size), a), size)


for _name, _formula in (
    ("weibull", lambda draw, a: draw ** (1 / a)),
    ("power", lambda draw, a: draw ** (1 / a)),
    ("pareto", lambda draw, a: np.expm1(np.log1p(draw) / a)),
):
    overload(*_methods(_name))(partial(_powered, _name, _formula))


@overload(*_methods("multivariate_normal"))
def multivariate_normal(
    rng: Random, mean: Any, cov: Any, size: Any = None, *args: Any, **kwargs: Any
) -> Array:
    mean, cov, size = as_array(mean, float), as_array(cov, float), setting(size)
    if not is_tracked(cov):
        noise = _draw(rng, "multivariate_normal", np.zeros(mean.shape), cov, size, *args, **kwargs)
        return mean + noise
    # NumPy's own errors and warnings, from a generator that nobody else uses.
    spare = (Generator if isinstance(rng, Generator) else RandomState)(np.random.PCG64(0))
    spare.multivariate_normal(np.zeros(mean.shape), concretise_tree(cov), 0, *args, **kwargs)
    shape = () if size is None else np.broadcast_shapes(size)
    noise = _draw(rng, "standard_normal", (*shape, len(mean)))
    method = kwargs.get("method", "svd")
    if method == "cholesky":
        return mean + noise @ np.linalg.cholesky(cov).T
    if method == "eigh":
        variances, axes = np.linalg.eigh(cov)
    else:
        left, variances, right = np.linalg.svd(cov)
        axes = left if isinstance(rng, Generator) else right.T
    return mean + noise @ (axes * np.sqrt(np.abs(variances))).T


def _by_rejection(name: str, rng: Random, *args: Any, **kwargs: Any) -> Array:
    if scan((args, kwargs)) is Holds.WATCHED:
        unsupported(
            f"A draw from np.random's {name}, which is made by rejection,",
            "Draw uniform numbers and pass them to the distribution's ppf in scipy.stats, "
            "or hold that parameter constant with ad.stop_gradient.",
        )
    return _draw(rng, name, *args, **kwargs)


def _counts(name: str, rng: Random, *args: Any, **kwargs: Any) -> Any:
    """Whole numbers, which are flat in their parameters wherever they do not jump."""
    return _draw(rng, name, *args, **kwargs)


for _name in ("noncentral_chisquare", "noncentral_f", "vonmises", "wald"):
    overload(*_methods(_name))(partial(_by_rejection, _name))
for _name in (
    "binomial", "geometric", "logseries", "multinomial", "negative_binomial", "poisson", "zipf",
):  # fmt: skip
    overload(*_methods(_name))(partial(_counts, _name))


@overload(*_methods("choice"))
def choice(
    rng: Random,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    **options: Any,
) -> Any:
    a = operand(a)
    places = _draw(rng, "choice", a.shape[axis] if a.ndim else a, size, replace, p, **options)
    return _take(a, places, axis) if a.ndim else places


@overload(*_methods("permutation"))
def permutation(rng: Random, x: Any, axis: int = 0) -> Array:
    x = operand(x)
    if not x.ndim:
        return _draw(rng, "permutation", x)
    return _take(x, _draw(rng, "permutation", x.shape[axis]), axis)


@overload(*_methods("shuffle"))
def shuffle(rng: Random, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        assign(x, ..., permutation(rng, x, axis))
    else:
        x[:] = [x[place] for place in _draw(rng, "permutation", len(x))]


@overload("numpy.random.Generator.permuted")
def permuted(rng: Generator, x: Any, *, axis: Any = None, out: Any = None) -> Array:
    x = as_array(x)
    places = np.empty_like(
        concretise_shape(x), np.intp
    )  # the layout decides the order of the draws
    places[...] = np.arange(x.size).reshape(x.shape)
    return deliver(_take(x, _draw(rng, "permuted", places, axis=axis)), out)
