"""The derivative of a root with many unknowns stays matrix-free."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.sparse import linalg

import autodiff as ad

SIZE = 1500
LOAD = np.sin(np.arange(SIZE) / 40)


def stencil(y, p):
    return (2 + p) * y - np.roll(y, 1) - np.roll(y, -1)


def operator(p):
    product = lambda y: stencil(y, p)
    return linalg.LinearOperator((SIZE, SIZE), product, product, dtype=float)


def by_fourier(p, load=LOAD):
    spectrum = 2 + p - 2 * np.cos(2 * np.pi * np.arange(SIZE) / SIZE)
    return np.fft.ifft(np.fft.fft(load) / spectrum).real


SOLVERS = {
    "newton_krylov": lambda p: optimize.newton_krylov(
        lambda y: stencil(y, p) - LOAD, np.zeros(SIZE), f_tol=1e-11
    ),
    "cg": lambda p: linalg.cg(operator(p), LOAD, rtol=1e-12)[0],
    "bicg": lambda p: linalg.bicg(operator(p), LOAD, rtol=1e-12, M=operator(9 * p))[0],
    "minres": lambda p: linalg.minres(operator(0), LOAD, rtol=1e-13, shift=-p)[0],
    "lsqr": lambda p: linalg.lsqr(operator(p), LOAD, atol=1e-13, btol=1e-13)[0],
}


@pytest.mark.parametrize("name", SOLVERS)
def test_no_matrix_is_formed(name):
    slope = ad.grad(lambda p: SOLVERS[name](p) @ LOAD)
    slope(0.5)
    tracemalloc.start()
    try:
        assert slope(0.5) == pytest.approx(ad.grad(lambda p: by_fourier(p) @ LOAD)(0.5), rel=1e-8)
        assert tracemalloc.get_traced_memory()[1] < 4 * SIZE**2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["newton_krylov", "cg"])
def test_second_derivatives_and_jit(name):
    curvature = lambda solve: ad.grad(ad.grad(lambda p: np.sum(solve(p) ** 2)))
    compiled = ad.jit(curvature(SOLVERS[name]))
    with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        for p in (0.5, 0.6):
            assert compiled(p) == pytest.approx(curvature(by_fourier)(p), rel=1e-7)


def test_an_operator_with_a_load_of_zero():
    found = ad.grad(lambda load: linalg.cg(operator(0.5), load)[0] @ LOAD)(np.zeros(SIZE))
    assert_allclose(found, by_fourier(0.5), atol=1e-9)


def test_a_complex_operator():
    def total(p):
        product = lambda y: stencil(y, 1 + 1j * p)
        return linalg.gmres(linalg.LinearOperator((400, 400), product), np.ones(400), rtol=1e-12)[0]

    assert ad.grad(lambda p: total(p)[3].imag)(2.0) == pytest.approx(3 / 25)


def test_a_root_that_is_not_unique_is_refused():
    rows = np.array([[0.1, 0.7], [0.3, 2.1]])
    root = lambda p: optimize.root(lambda x: rows @ (x - p), [1.0, 1.0], method="lm").x[0]
    with pytest.raises(ad.AutodiffError, match="unique"):
        ad.grad(root)(1.0)
