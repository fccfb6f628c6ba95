"""The matrix exponential as a routine in the Python subset: scaling, a Taylor series, squaring.

The series is evaluated after Paterson and Stockmeyer. The scale comes from the norms of powers,
as in Al-Mohy and Higham (2009), so that a matrix which is far from normal is not scaled too much.
A complex entry is `parts` = 2 doubles. BLAS multiplies.
"""

import math

import numpy as np

from autodiff.staging.subset import Abort, Floats, Ints, Record, call_c, floats, ints

_BLOCKS = 5  # of four terms
_TAYLOR = np.array([1 / math.factorial(k) for k in range(4 * _BLOCKS + 1)])
_LARGEST_NORM = 1.4  # for which the series has full precision
_ONE_AND_ZERO = np.array([1.0, 0.0, 0.0, 0.0])
_AS_GIVEN = np.array([ord("N")], np.int64)


class _Matrices(Record):
    """Arithmetic on square matrices of one size."""

    gemm: int
    side: Ints  # Fortran takes it by reference; either width of integer finds it at this address
    parts: int
    size: int

    def __init__(self, gemm: int, n: int, parts: int) -> None:
        self.gemm, self.side, self.parts, self.size = gemm, ints(1), parts, n * n * parts
        self.side[0] = n

    def multiply(self, a: Floats, b: Floats, result: Floats) -> None:
        n, one, zero = self.side, _ONE_AND_ZERO, _ONE_AND_ZERO[2:]
        call_c(self.gemm, _AS_GIVEN, _AS_GIVEN, n, n, n, one, a, n, b, n, zero, result, n)

    def norm(self, a: Floats) -> float:
        """An upper bound on the largest sum of magnitudes in a row. NaN counts as infinite."""
        width, largest = self.side[0] * self.parts, 0.0
        for row in range(self.side[0]):
            total = 0.0
            for i in range(row * width, (row + 1) * width):
                total += abs(a[i])
            largest = math.inf if math.isnan(total) else max(largest, total)
        return largest


def expm(count: int, n: int, parts: int, gemm: int, stack: Floats, results: Floats) -> None:
    matrices = _Matrices(gemm, n, parts)
    size = matrices.size
    square = floats(4 * size)
    cube, fourth, spare = square[size:], square[2 * size :], square[3 * size :]
    for position in range(count):
        a, total = stack[position * size :], results[position * size :]
        matrices.multiply(a, a, square)
        matrices.multiply(square, a, cube)
        matrices.multiply(square, square, fourth)
        reach = max(matrices.norm(cube) ** (1 / 3), matrices.norm(fourth) ** 0.25)
        if not reach < 1e15:
            raise Abort(1)
        h, squarings = 1.0, 0
        while h * reach > _LARGEST_NORM:
            h, squarings = h / 2, squarings + 1
        for i in range(size):
            fourth[i] *= h * h * h * h
            spare[i] = _TAYLOR[4 * _BLOCKS] * fourth[i]
        for block in range(_BLOCKS - 1, -1, -1):
            terms = _TAYLOR[4 * block :]
            first, second, third = terms[1] * h, terms[2] * h * h, terms[3] * h * h * h
            for i in range(size):
                total[i] = spare[i] + third * cube[i] + second * square[i] + first * a[i]
            for i in range(n):
                total[i * (n + 1) * parts] += terms[0]
            if block > 0:
                matrices.multiply(total, fourth, spare)
        for _ in range(squarings):
            matrices.multiply(total, total, spare)
            for i in range(size):
                total[i] = spare[i]
