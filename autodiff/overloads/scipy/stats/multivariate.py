"""What the multivariate distributions and gaussian_kde need beyond their own source."""

from math import log, pi
from typing import Any

import numpy as np
from scipy import special

from autodiff.overloads.private import private
from autodiff.overloads.scipy.special.exponentials import logsumexp
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, attributes, concretise_tree, followed, inexact
from autodiff.tape import detached, is_watched
from autodiff.tape.context import unfollowed
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules import solves

_PSD = private("scipy.stats._multivariate._PSD")
_eigvalsh_to_eps = private("scipy.stats._multivariate._eigvalsh_to_eps")
_bvnu = private("scipy.stats._qmvnt._bvnu")  # the normal distribution function in two dimensions


def _whitening(factor: Array) -> Array:
    """The inverse of a lower Cholesky factor."""
    return solves.solve_triangular(factor, np.eye(len(factor), dtype=factor.dtype), lower=True)


def _log_det(factor: Array) -> Array:
    return 2 * np.sum(np.log(np.diagonal(factor, 0, -2, -1)), axis=-1)


@overload(_PSD, reason="kink")
def factorized(
    M: Any,
    cond: Any = None,
    rcond: Any = None,
    lower: bool = True,
    check_finite: bool = True,
    allow_singular: bool = True,
) -> Any:
    """A covariance matrix by its Cholesky factor: SciPy's eigenvectors are rough where they tie."""
    M = inexact(M)
    cutoff = _eigvalsh_to_eps(np.ones(1, M.dtype), cond, rcond)
    try:
        factor = solves.cholesky(M if lower else M.T)
        inverse = _whitening(factor)
        # The product of the two traces bounds the condition number.
        is_regular = np.trace(detached(M)) * np.sum(np.square(detached(inverse))) * cutoff < 1
    except np.linalg.LinAlgError:
        is_regular = False
    if not is_regular:
        exact = unfollowed(
            _PSD, concretise_tree(M), cond, rcond, lower, check_finite, allow_singular
        )
        if not is_watched(M):
            return exact
        if exact.rank < len(M):
            unsupported(
                "A distribution with a singular covariance matrix",
                "Add a small multiple of the identity, or hold it constant with ad.stop_gradient.",
            )
    psd = object.__new__(_PSD)
    psd._M, psd.U, psd.log_pdet, psd.rank = M, inverse.T, _log_det(factor), len(M)
    psd.V, psd.eps, psd._pinv = np.zeros((len(M), 0)), cutoff, None
    return psd


overload(_bvnu, reason="compiled")(Primitive("normal_orthant", lambda *x: np.float64(_bvnu(*x))))


@overload("scipy.stats._multivariate.invwishart_gen._logpdf", reason="compiled")
def invwishart_logpdf(dist: Any, x: Array, dim: int, df: Any, log_det_scale: Any, C: Any) -> Array:
    factors = solves.cholesky(np.moveaxis(x, -1, 0))
    trace = np.sum(np.square(solves.solve_triangular(factors, C, lower=True)), axis=(1, 2))
    constant = df / 2 * (log_det_scale - dim * log(2)) - followed(special.multigammaln)(df / 2, dim)
    return constant - trace / 2 - (df + dim + 1) / 2 * _log_det(factors)


def _log_kernels(kde: Any, points: Any) -> Array:
    """A row for each point, with the log of each kernel there."""
    dataset, factor = attributes(kde, "dataset cho_cov")
    points, factor, size = np.atleast_2d(as_array(points, float)), as_array(factor), len(dataset)
    if len(points) != size:
        if points.shape != (1, size):
            raise ValueError(f"points have dimension {len(points)}, dataset has dimension {size}")
        points = points.T
    inverse = _whitening(factor)
    gaps = (inverse @ points)[:, :, None] - (inverse @ dataset)[:, None, :]
    return -(np.sum(np.square(gaps), axis=0) + _log_det(factor) + size * log(2 * pi)) / 2


@overload("scipy.stats.gaussian_kde.evaluate", reason="compiled")
def kde_evaluate(kde: Any, points: Any) -> Array:
    return np.exp(_log_kernels(kde, points)) @ attributes(kde, "weights")[0]


@overload("scipy.stats.gaussian_kde.logpdf", reason="compiled")
def kde_logpdf(kde: Any, x: Any) -> Array:
    return logsumexp(_log_kernels(kde, x), axis=1, b=attributes(kde, "weights")[0])
