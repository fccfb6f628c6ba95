"""scipy.sparse.linalg: a few eigenpairs or singular triplets, and norms."""

import inspect
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.overloads.numpy.linalg import squared
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.eigenvalues import matching
from autodiff.overloads.scipy.sparse.arithmetic import aligned_entries
from autodiff.overloads.scipy.sparse.entries import Entries, added_at
from autodiff.overloads.scipy.sparse.linalg.least_squares import bordered
from autodiff.overloads.scipy.sparse.linalg.solvers import (
    entries_of,
    identity_like,
    is_constant,
    plain_matrix,
)
from autodiff.overloads.table import overload, unsupported
from autodiff.tape import link
from gradients.operation import Array
from gradients.rules.arithmetic import cast, cone_root
from gradients.rules.bases import aligned
from gradients.rules.solves import adjoint
from gradients.rules.sparse import eigenpairs, general_eigenpair


@overload("scipy.sparse.linalg.eigsh", reason="compiled")
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    v0: Any = None,
    ncv: Any = None,
    maxiter: Any = None,
    tol: Any = 0,
    return_eigenvectors: bool = True,
    **options: Any,
) -> Any:
    if isinstance(A, linalg.LinearOperator) and is_constant(A, M):
        return NotImplemented
    has_inverse = options.get("Minv") is not None or options.get("OPinv") is not None
    if has_inverse or options.get("mode", "normal") != "normal":
        unsupported("scipy.sparse.linalg.eigsh with mode, Minv or OPinv", "Leave them out.")
    a, mass = entries_of(A, "eigsh"), None if M is None else entries_of(M, "eigsh")
    settings = sigma, which, v0, ncv, maxiter, tol
    found = call_discrete(_eigsh, a, k, mass, settings, bool(return_eigenvectors), options)
    a, mass = aligned_entries(a, identity_like(a) if mass is None else mass)
    values, vectors = eigenpairs(a.values, mass.values, *a.coords, *found)
    return (values, vectors) if return_eigenvectors else values


def _eigsh(a: Entries, k: int, mass: Any, settings: Any, vectors_too: bool, options: Any) -> Any:
    problem = plain_matrix(a), k, mass and plain_matrix(mass), *settings
    values, vectors = linalg.eigsh(*problem, **options)
    if not vectors_too:  # SciPy then gives another order
        ranks = np.argsort(np.argsort(linalg.eigsh(*problem, False, **options)))
        order = np.argsort(values)[ranks]
        values, vectors = values[order], vectors[:, order]
    weighed = vectors if mass is None else problem[2] @ vectors
    return values, vectors / np.sqrt(np.sum(vectors.conj() * weighed, 0).real)


@overload("scipy.sparse.linalg.eigs", reason="compiled")
def eigs(*args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(linalg.eigs).bind(*args, **kwargs).arguments
    A, M = options.pop("A"), options.pop("M", None)
    if isinstance(A, linalg.LinearOperator) and is_constant(A, M):
        return NotImplemented
    if options.get("Minv") is not None or options.get("OPinv") is not None:
        unsupported("scipy.sparse.linalg.eigs with Minv or OPinv", "Leave them out.")
    a, mass = entries_of(A, "eigs"), None if M is None else entries_of(M, "eigs")
    values, found = call_discrete(_eigs, a, mass, options)
    a, mass = aligned_entries(a, identity_like(a) if mass is None else mass)
    problem = cast(a.values, found.dtype), cast(mass.values, found.dtype), *a.coords
    pairs = [general_eigenpair(*problem, np.conj(v), w, v) for w, v in zip(values, found.T)]
    values, vectors = (np.stack(part, -1) for part in zip(*pairs))
    if not options.get("return_eigenvectors", True):
        return values
    if M is not None:  # their lengths then depend on ARPACK's mode
        return values, link("the vectors of eigs with M", [vectors], [found], {})[0]
    return values, aligned(vectors / cone_root(np.sum(squared(vectors), 0)), found)


def _eigs(a: Entries, mass: Any, options: dict[str, Any]) -> tuple[Array, Array]:
    solve = partial(linalg.eigs, plain_matrix(a), M=mass and plain_matrix(mass), **options)
    values, vectors = solve(return_eigenvectors=True)
    if options.get("return_eigenvectors", True):
        return values, vectors
    order = matching(solve(), values)  # SciPy then gives another order
    return values[order], vectors[:, order]


@overload("scipy.sparse.linalg.svds", reason="speed")
def svds(*args: Any, **kwargs: Any) -> Any:
    """A singular triplet is the eigenpair (s, [u; v] / √2) of [[0, A], [Aᴴ, 0]]."""
    options = inspect.signature(linalg.svds).bind(*args, **kwargs).arguments
    if isinstance(options["A"], linalg.LinearOperator) and is_constant(options["A"]):
        return NotImplemented
    a = entries_of(options.pop("A"), "svds", square=False)
    wanted = options.pop("return_singular_vectors", True)
    values, vectors = call_discrete(_svds, a, options)
    if np.any(values <= np.sqrt(np.finfo(values.dtype).eps) * np.max(values)):
        unsupported("A singular value of zero from scipy.sparse.linalg.svds", "Ask for fewer.")
    system = bordered(a, 0, 0)
    system, mass = aligned_entries(system, identity_like(system))
    values, vectors = eigenpairs(system.values, mass.values, *system.coords, values, vectors)
    if not wanted:
        return values
    left, right = vectors[: a.shape[0]] * 2**0.5, adjoint(vectors[a.shape[0] :]) * 2**0.5
    return None if wanted == "vh" else left, values, None if wanted == "u" else right


def _svds(a: Entries, options: dict[str, Any]) -> tuple[Array, Array]:
    left, values, right = linalg.svds(plain_matrix(a), **options)
    return values, np.concatenate([left, right.conj().T]) / 2**0.5


@overload("scipy.sparse.linalg.norm", reason="speed")
def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    a = entries_of(x, "norm", square=False).summed()
    if axis is None and ord in (None, "fro", "f"):
        return cone_root(np.sum(squared(a.values)))
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(norm(x, 1, 0 if ord in (1, -1) else 1))
    if axis not in (0, 1, -1, -2) or ord not in (None, 1, 2):
        unsupported(f"scipy.sparse.linalg.norm with ord={ord!r} and axis={axis!r}")
    kept = 1 - axis % 2
    terms = np.abs(a.values) if ord == 1 else squared(a.values)
    total = added_at(a.shape[kept], a.coords[kept], terms)
    return total if ord == 1 else cone_root(total)
