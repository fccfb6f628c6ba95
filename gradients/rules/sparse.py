"""Products, systems and eigenpairs of sparse matrices.

A matrix is passed as its stored `values`, with the `rows` and `columns` that they stand at.
Entries at the same place add up.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from gradients.formulas import constant
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules import bases
from gradients.rules.solves import conjugate, resolution


@primitive("sparse_matmul")
def sparse_matmul(values: Array, rows: Array, columns: Array, x: Array, *, height: int) -> Array:
    """`x` is a dense vector or matrix."""
    product = scipy.sparse.coo_array((values, (rows, columns)), (height, len(x))) @ x
    return np.asarray(product).reshape(height, *x.shape[1:])


@register("sparse_matmul", reads=[(1, 2, 3), (), (), (0, 1, 2)], holomorphic=True)
def sparse_matmul_grad(op: ForwardOperation, grad: Array) -> tuple[Array, ...]:
    (values, rows, columns, x), skipped = op.inputs, op.skip_input_indices
    by_values = None if 0 in skipped else _sampled(grad, rows, x, columns)
    by_x = None if 3 in skipped else sparse_matmul(values, columns, rows, grad, height=x.shape[0])
    return by_values, None, None, by_x


def _sampled(left: Array, rows: Array, right: Array, columns: Array) -> Array:
    """The entries of `left @ right.T` at those places."""
    products = left[rows] * right[columns]
    return products if left.ndim == 1 else np.sum(products, 1)


def factor_of(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> Any:
    """The LU factors, or None if the matrix is singular."""
    places = np.array([rows, columns], np.intc).tobytes()
    return _factor(values.tobytes(), values.dtype, places, size)


@lru_cache(maxsize=2)  # the backward pass, and each step in time, solve with the same matrix
def _factor(values: bytes, dtype: np.dtype, places: bytes, size: int) -> Any:
    entries = np.frombuffer(values, dtype), tuple(np.frombuffer(places, np.intc).reshape(2, -1))
    try:
        return scipy.sparse.linalg.splu(scipy.sparse.csc_array(entries, (size, size)))
    except RuntimeError:
        return None


@primitive("sparse_solve")
def sparse_solve(
    values: Array, rows: Array, columns: Array, b: Array, *, transposed: bool = False
) -> Array:
    """NaN if the matrix is singular."""
    dtype = np.result_type(values, b, np.float32)
    factor = factor_of(values.astype(dtype, copy=False), rows, columns, len(b))
    if factor is None:
        return np.full(b.shape, np.nan, dtype)
    return factor.solve(b.astype(dtype, copy=False), "T" if transposed else "N")


@register("sparse_solve", reads=[(0, 1, 2, -1), (), (), (0, 1, 2)], holomorphic=True)
def sparse_solve_grad(op: ForwardOperation, grad: Array) -> tuple[Array, ...]:
    (values, rows, columns, _), transposed = op.inputs, op.attrs.get("transposed", False)
    by_b = sparse_solve(values, rows, columns, grad, transposed=not transposed)
    if 0 in op.skip_input_indices:
        return None, None, None, by_b
    if transposed:
        rows, columns = columns, rows
    return -_sampled(by_b, rows, op.outputs[0], columns), None, None, by_b


@primitive("factored_solve")
def factored_solve(b: Array, *, factor: Any, trans: str) -> Array:
    """With a constant matrix that SuperLU has factored already. `trans` is "N" or "T"."""
    return factor.solve(b, trans)


@register("factored_solve", unused_inputs=(0,), unused_outputs=(0,), holomorphic=True)
def factored_solve_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    trans = "T" if op.attrs["trans"] == "N" else "N"
    return (factored_solve(grad, factor=op.attrs["factor"], trans=trans),)


@primitive("eigenpairs")
def eigenpairs(
    a: Array, mass: Array, rows: Array, columns: Array, values: Array, vectors: Array
) -> tuple[Array, Array]:
    """Some solutions of the Hermitian A v = λ M v with vᴴ M v = 1, as functions of A and M."""
    return values.copy(), vectors.copy()


@register("eigenpairs", unused_inputs=(4, 5), default_zeros=False)
def eigenpairs_grad(op: ForwardOperation, by_values: Array, by_vectors: Array) -> tuple[Array, ...]:
    (_, _, rows, columns, _, _), (values, vectors) = op.inputs, op.outputs
    if not values.size:
        return (None,) * 6
    left, stretch = 0, 0
    if by_values is not None:
        left = vectors * bases.shared(by_values, values)
    if by_vectors is not None:
        if vectors.dtype.kind == "c":
            torque = bases.torque_on(vectors, by_vectors)
            bases.require_phase_free(op, torque, by_vectors, np.True_)
        moves = [_deflated_solve(op, j, by_vectors[:, j]) for j in range(len(values))]
        left = left - np.stack(moves, 1)
        stretch = 0.5 * np.real(np.sum(conjugate(vectors) * by_vectors, 0))

    def hermitian_part(factor: Array) -> Array:
        first = _sampled(factor, rows, conjugate(vectors), columns)
        return 0.5 * (first + _sampled(vectors, rows, conjugate(factor), columns))

    by_mass = None
    if 1 not in op.skip_input_indices:
        by_mass = -hermitian_part(left * values + vectors * stretch)
    return hermitian_part(left), by_mass, None, None, None, None


def _deflated_solve(op: ForwardOperation, j: int, grad: Array) -> Array:
    """Solve with A - λ M away from its null vector, by bordering it with M v."""
    (a, mass, rows, columns, _, _), (values, vectors) = op.inputs, op.outputs
    n = len(vectors)
    border = sparse_matmul(mass, rows, columns, vectors[:, j], height=n)
    along, last = np.arange(n), np.full(n, n)
    bordered = (
        np.concatenate([a - values[j] * mass, border, conjugate(border)]),
        np.concatenate([rows, along, last]),
        np.concatenate([columns, last, along]),
    )
    if is_singular(*bordered, a, size=n + 1):
        if np.any(grad != 0):
            bases.refuse_repeated(op, "eigenvalue")
        return np.zeros(n, grad.dtype)
    return sparse_solve(*bordered, np.concatenate([grad, np.zeros(1, grad.dtype)]))[:n]


@primitive("general_eigenpair")
def general_eigenpair(
    a: Array, mass: Array, rows: Array, columns: Array, anchor: Array, value: Array, vector: Array
) -> tuple[Array, Array]:
    """A solution of A v = λ M v, as a function of A and M that keeps `anchor` · v fixed."""
    return value.copy(), vector.copy()


@register("general_eigenpair", unused_inputs=(5, 6), holomorphic=True)
def general_eigenpair_grad(
    op: ForwardOperation, by_value: Array, by_vector: Array
) -> tuple[Array, ...]:
    """From [[A - λ M, -M v], [anchor, 0]] [dv; dλ] = [-(dA - λ dM) v; 0]."""
    (a, mass, rows, columns, anchor, _, _), (value, vector) = op.inputs, op.outputs
    n = len(vector)
    along, last = np.arange(n), np.full(n, n)
    border = sparse_matmul(mass, rows, columns, vector, height=n)
    bordered = (
        np.concatenate([a - value * mass, -border, anchor]),
        np.concatenate([rows, along, last]),
        np.concatenate([columns, last, along]),
    )
    if is_singular(*bordered, a, size=n + 1):
        bases.refuse_repeated(op, "eigenvalue")
    left = sparse_solve(*bordered, np.append(by_vector, by_value), transposed=True)
    by_a = -left[rows] * vector[columns]
    return by_a, -value * by_a, None, None, None, None, None


@primitive("is_singular")
def is_singular(values: Array, rows: Array, columns: Array, a: Array, *, size: int) -> Array:
    """Whether a bordered matrix magnifies some vector beyond what rounding in `a` can resolve."""
    probe = np.sin(np.arange(size, 0, -1.0) ** 2).astype(values.dtype)
    probe[-1] = 0
    growth = np.max(np.abs(sparse_solve(values, rows, columns, probe)[:-1]))
    return ~(growth * np.max(np.abs(a), initial=0) * resolution(values.dtype) < 1)


constant("is_singular")
