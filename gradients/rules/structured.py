"""Banded and Toeplitz systems, never made dense. The right-hand side is one matrix."""

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register


@primitive("solve_banded")
def solve_banded(band: Array, b: Array, *, lower: int, upper: int, definite: bool = False) -> Array:
    """`band[upper + i - j, j]` is A[i, j]. With `definite`, A is Hermitian and must be positive."""
    dtype = np.result_type(band, b)
    band, b = band.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if definite:
        return scipy.linalg.solveh_banded(band[: upper + 1], b, check_finite=False)
    return scipy.linalg.solve_banded((lower, upper), band, b, check_finite=False)


@register("solve_banded", reads=[(0, -1), (0,)], holomorphic=True)
def solve_banded_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    lower, upper = op.attrs["lower"], op.attrs["upper"]
    flipped = transposed_band(op.inputs[0], lower, upper)
    by_b = solve_banded(flipped, grad, lower=upper, upper=lower)
    if 0 in op.skip_input_indices:
        return None, by_b
    rows, inside = _rows_of_band(len(grad), lower, upper)
    return np.where(inside, -np.sum(by_b[rows] * op.outputs[0], -1), 0), by_b


def _rows_of_band(n: int, lower: int, upper: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix row of each entry of a band, and whether it lies inside the matrix."""
    rows = np.arange(-upper, lower + 1)[:, None] + np.arange(n)
    inside = (rows >= 0) & (rows < n)
    return np.where(inside, rows, 0), inside


def transposed_band(band: Array, lower: int, upper: int) -> Array:
    columns, inside = _rows_of_band(band.shape[1], upper, lower)
    return np.where(inside, band[np.arange(lower + upper, -1, -1)[:, None], columns], 0)


@primitive("solve_toeplitz")
def solve_toeplitz(diagonals: Array, b: Array) -> Array:
    """`diagonals[n - 1 + i - j]` is A[i, j]."""
    middle = len(diagonals) // 2
    return scipy.linalg.solve_toeplitz((diagonals[middle:], diagonals[middle::-1]), b, False)


@register("solve_toeplitz", reads=[(0, -1), (0,)], holomorphic=True)
def solve_toeplitz_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    by_b = solve_toeplitz(op.inputs[0][::-1], grad)
    if 0 in op.skip_input_indices:
        return None, by_b
    return -sum(np.convolve(g, x[::-1]) for g, x in zip(by_b.T, op.outputs[0].T)), by_b
