"""Sparse Jacobians and Hessians: their numbers, their patterns, and what they fit into."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, optimize, signal, sparse, special
from scipy.sparse.linalg import spsolve

import autodiff as ad
import gradients

both_ways = pytest.mark.parametrize("prepare", [lambda f: f, ad.jit], ids=["eager", "compiled"])
N = 12
X = np.random.default_rng(0).uniform(0.5, 1.5, N)
DIFFERENCES = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(N - 1, N)).tocsr()
PAIRS = sparse.block_diag([np.array([[2.0, 1.0], [0.5, 3.0]])] * (N // 2), format="csc")
GROUPS = np.arange(N) // 3


def bratu(x):
    side = round(x.size**0.5)
    u = np.zeros((side + 2, side + 2))
    u[1:-1, 1:-1] = x.reshape(side, side)
    middle = u[1:-1, 1:-1]
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return np.ravel(around - 4 * middle + np.exp(middle) / side**2)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def filled_in_a_loop(x):
    out = np.empty(x.size)
    for i in range(x.size):
        out[i] = x[i] * x[i - 1] if i % 2 else np.sin(x[i])
    return out


def overwritten(x):
    y = x * np.sum(x)
    y[1:] = x[:-1] ** 2
    y[::2] += x[::2]
    return y


def assembled(x):
    out = np.zeros(4)
    np.add.at(out, GROUPS, x**2)
    return out


@ad.custom_gradient
def own_differences(x):
    return np.diff(x) ** 2, lambda g: -np.diff(2 * np.diff(x) * g, prepend=0, append=0)


@ad.primitive("pair_products")
def pair_products(x):
    return x[::2] * x[1::2]


@gradients.default_registry.register("pair_products")
def pair_products_grad(op, grad):
    return (np.ravel(grad[:, None] * op.inputs[0].reshape(-1, 2)[:, ::-1]),)


EXACT = {
    "stencil": lambda x: bratu(x[:9]),
    "loop": filled_in_a_loop,
    "overwritten": overwritten,
    "add.at": assembled,
    "bincount": lambda x: np.bincount(GROUPS, x**2),
    "roll and pad": lambda x: np.roll(x, 2) * np.pad(x, 1, mode="edge")[2:],
    "gradient": lambda x: np.gradient(x**2),
    "cumsum": lambda x: np.cumsum(x.reshape(3, 4) ** 2, axis=1),
    "norms": lambda x: np.linalg.norm(x.reshape(4, 3), axis=1),
    "softmax": lambda x: special.softmax(x.reshape(4, 3), axis=1),
    "einsum": lambda x: np.einsum("ij,ij->i", x.reshape(4, 3), x.reshape(4, 3)),
    "stacked solve": lambda x: np.linalg.inv(x.reshape(3, 2, 2) + 2 * np.eye(2)),
    "sparse product": lambda x: DIFFERENCES @ x**2,
    "constant with zeros": lambda x: DIFFERENCES.toarray() @ x**2,
    "sparse solve": lambda x: spsolve(PAIRS, x**2),
    "convolve": lambda x: np.convolve(x**2, [1.0, 2.0, 3.0], "same"),
    "lfilter": lambda x: signal.lfilter([1.0, 2.0], [1.0], x**2),
    "lfilter with feedback": lambda x: signal.lfilter([1.0], [1.0, -0.5], x.reshape(3, 4)),
    "laplace": lambda x: ndimage.laplace(x**2),
    "interp": lambda x: np.interp([0.5, 7.5], np.arange(N), x**2),
    "dense row and column": lambda x: np.append(x[1:] * x[0], np.sum(x**2)),
    "custom_gradient": own_differences,
    "recompute_grad": ad.recompute_grad(lambda x: np.diff(x) ** 2),
    "primitive": pair_products,
    "vmap": lambda x: ad.vmap(np.prod)(x.reshape(4, 3)),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_that_of_a_generic_point(name):
    found = ad.jacobian(EXACT[name], sparse=True)(X)
    _, pullback = ad.vjp(lambda x: np.ravel(EXACT[name](x)), X)
    wanted = np.array([pullback(unit)[0] for unit in np.eye(found.shape[0])])
    assert type(found) is sparse.csr_array and found.has_canonical_format
    assert_allclose(found.toarray(), wanted, atol=1e-13)
    assert found.nnz == np.count_nonzero(wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::autodiff.EagerWarning")
@pytest.mark.parametrize("name", EXACT)
def test_compiled_equals_eager(name):
    eager = ad.jacobian(EXACT[name], sparse=True)
    compiled = ad.jit(eager)
    for x in (X, X[::-1] + 0.1):
        assert_allclose(compiled(x).toarray(), eager(x).toarray(), atol=1e-12)


@both_ways
def test_the_pattern_follows_branches_and_indices_but_not_zeros(prepare):
    def f(x, picks):
        return x[picks] * (x[0] if x[0] >= 0 else x[-1]) + np.where(x[1] > 0, x[1], x[2])

    slopes = prepare(ad.jacobian(f, sparse=True))
    for x, picks in [(0 * X, [3, 4]), (X, [3, 4]), (-X, [3, 4]), (X, [5, 5])]:
        found = slopes(x, np.array(picks))
        assert_allclose(found.toarray(), ad.jacobian(f)(x, np.array(picks)))
        assert found.nnz == 8


def test_a_compiled_pattern_follows_the_zeros_of_a_matrix():
    slopes = ad.jit(ad.jacobian(lambda x, a: a @ x, sparse=True))
    for a in (np.eye(N), np.eye(N)[::-1].copy()):
        assert_allclose(slopes(X, a).toarray(), a)


def test_a_matrix_that_is_watched_keeps_its_zeros():
    def total(a):
        return ad.jacobian(lambda x: a @ x, sparse=True)(X[:3]).sum()

    assert_allclose(ad.grad(total)(np.eye(3)), np.ones((3, 3)))


def test_a_compiled_function_may_use_the_matrix():
    def f(x):
        return abs(-ad.jacobian(bratu, sparse=True)(x)).T @ x

    compiled = ad.jit(f)
    for x in (X[:9], X[3:]):
        assert_allclose(compiled(x), f(x))
    assert len(compiled.replays) == 1


def test_compiled_results_share_no_memory():
    slopes = ad.jit(ad.jacobian(np.diff, sparse=True))
    for _ in range(3):
        found = slopes(X)
        assert_allclose(found.toarray(), DIFFERENCES.toarray())
        found.data[0] = 0
        found.eliminate_zeros()


@both_ways
def test_hessians(prepare):
    def arrow(x):
        return rosenbrock(x[1:]) + np.sum(np.exp(x[0] * x[1:]))

    found = prepare(ad.hessian(arrow, sparse=True))(X)
    assert_allclose(found.toarray(), ad.hessian(arrow)(X), atol=1e-12)
    assert found.nnz == 5 * N - 6


def test_an_infinite_slope_spoils_no_other_entry():
    x = np.array([4.0, 0.0, 1.0, 9.0])
    found = ad.jacobian(lambda x: np.sqrt(x[1:]) + x[:-1], sparse=True)(x)
    assert_allclose(found.toarray(), [[1, np.inf, 0, 0], [0, 1, 0.5, 0], [0, 0, 1, 1 / 6]])


def test_a_rule_that_is_not_linear_gets_each_row_alone():
    @ad.custom_gradient
    def clipped(x):
        return x, lambda g: g / max(np.linalg.norm(g), 1)

    found = ad.jacobian(lambda x: 3 * clipped(x), sparse=True)(X)
    assert_allclose(found.toarray(), np.eye(N))


def test_pytrees_dtypes_and_aux():
    def f(p, b):
        return {"y": p["a"] * b, "z": np.exp(1j * p["a"])}, "aux"

    a = np.float32([1, 2])
    found, aux = ad.jacobian(f, (0, 1), has_aux=True, sparse=True)({"a": a}, 3.0)
    assert aux == "aux"
    assert_allclose(found["y"][0]["a"].toarray(), np.float32([[3, 0], [0, 3]]), strict=True)
    assert_allclose(found["y"][1].toarray(), [[1], [2]])
    assert_allclose(found["z"][0]["a"].diagonal(), 1j * np.exp(1j * a), rtol=1e-6, strict=True)
    assert (found["z"][1].shape, found["z"][1].nnz) == ((2, 1), 0)


def test_nothing_to_find():
    assert ad.jacobian(lambda x: np.ones(3), sparse=True)(X).nnz == 0
    assert ad.jacobian(lambda x: x[:0], sparse=True)(X).shape == (0, N)
    assert ad.hessian(np.sum, sparse=True)(X).nnz == 0


def test_a_newton_step_can_be_differentiated():
    def step(x, is_sparse):
        slopes = ad.jacobian(bratu, sparse=is_sparse)(x)
        return np.sum((spsolve if is_sparse else np.linalg.solve)(slopes, bratu(x)) ** 2)

    assert_allclose(ad.grad(step)(X[:9], True), ad.grad(step)(X[:9], False))


def test_results_go_straight_into_scipy():
    slopes = pickle.loads(pickle.dumps(ad.jacobian(bratu, sparse=True)))
    root = optimize.least_squares(bratu, np.zeros(9), slopes).x
    assert_allclose(spsolve(slopes(root), bratu(root)), 0, atol=1e-7)

    rate = lambda t, y: bratu(y)
    jac = ad.jacobian(rate, argnums=1, sparse=True)
    settled = integrate.solve_ivp(rate, (0, 50), np.zeros(9), "BDF", jac=jac).y[:, -1]
    assert_allclose(settled, root, atol=1e-4)

    options = {"jac": ad.grad(rosenbrock), "hess": ad.hessian(rosenbrock, sparse=True)}
    assert_allclose(optimize.minimize(rosenbrock, X, method="trust-constr", **options).x, 1, 1e-5)


@pytest.mark.parametrize("derivative", [ad.jacobian(np.sin), ad.hessian(rosenbrock)])
def test_a_dense_matrix_that_cannot_fit_is_refused(derivative):
    with pytest.raises(ad.AutodiffError, match="sparse=True"):
        derivative(np.ones(1_000_000))


def test_a_pattern_that_cannot_fit_is_refused():
    with pytest.raises(ad.AutodiffError, match="not sparse enough"):
        ad.jacobian(lambda x: x - np.mean(x), sparse=True)(np.ones(300_000))
