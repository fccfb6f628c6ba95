"""np.matrix, masked arrays and Series keep their own arithmetic beside watched values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

import autodiff as ad
from tests.follow.tools import POINT, check, check_compiled

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

SQUARE = np.array([[2.0, 0.3, 0.1], [0.5, 3.0, 0.2], [0.7, 0.4, 1.5]])
MATRIX = SQUARE.view(np.matrix)
GAPS = np.array([[0, 1, 0], [0, 1, 0], [1, 1, 0]], bool)
MASKED = np.ma.array(np.where(GAPS, np.nan, SQUARE), mask=GAPS)


def assembled(x):
    stiffness = np.matrix(np.eye(3))
    kept = [stiffness]
    stiffness[0, 0] = x[0]
    stiffness[np.ix_([1, 2], [1, 2])] += x[1] * np.matrix("1 -1; -1 1")
    stiffness[:, 2] = MATRIX * x[:, None]
    return (kept[0] * stiffness.I.T * np.bmat([kept]) ** 2).sum()


def updated(x):
    total = MATRIX.copy()
    total += x[0] * MATRIX
    total *= MATRIX
    return total[1, 2]


def written(x):
    grid = np.ma.array(SQUARE, mask=GAPS) * x
    grid[0, 0], grid[1, 1] = np.ma.masked, x[0] ** 2
    grid += x
    grid[grid > 3] = x[2]
    return (grid**2).sum()


def filled_in(x):
    row = np.ma.masked_all(3)
    row[0], row[2] = x[0] * x[1], x[2]
    return row.mean()


CASES = {
    "matrix products": lambda x: (np.matrix(x) * MATRIX * x[:, None] + x[0] * MATRIX).sum(),
    "array times matrix": lambda x: (np.outer(x, x) * MATRIX)[0, 1] + (x @ MATRIX)[0, 2],
    "plain array times matrix": lambda x: (SQUARE * (MATRIX + x))[0, 1],
    "masked entry": lambda x: np.sum(x) * (x[0] + MASKED[0, 1] is np.ma.masked),
    "matrix ufuncs": lambda x: np.sum(np.sin(np.multiply(x, MATRIX)) * MATRIX),
    "matrix axes": lambda x: (np.sum(MATRIX + x, 0) * (MATRIX / x).mean(1)).item(),
    "matrix dot": lambda x: (x.dot(MATRIX) * MATRIX.dot(x).T + SQUARE.dot(MATRIX - x))[0, 0],
    "matrix linalg": lambda x: np.trace(np.linalg.inv(MATRIX + x) * linalg.expm(x[0] * MATRIX)),
    "matrix factors": lambda x: (np.linalg.qr(MATRIX + x).R * MATRIX)[0, 1],
    "matrix assembled": assembled,
    "matrix updated": updated,
    "matrix from sparse": lambda x: (sparse.diags(x).todense() * MATRIX).I.sum(1).A1 @ x,
    "constant times matrix": lambda x: (np.ones((3, 3)) * MATRIX).A[0] @ x,
    "masked on the left": lambda x: ((MASKED - x) ** 2).sum(),
    "masked on the right": lambda x: (x * MASKED).mean(0).std(ddof=1) + np.max(x / MASKED),
    "masked ufuncs": lambda x: np.mean(np.log(np.multiply(MASKED, x) + 0.5)),
    "masked by value": lambda x: np.ma.masked_less(x, 0.5).var() + np.ma.sqrt(MASKED * x).min(),
    "masked by hand": lambda x: np.ma.array(x, mask=[0, 1, 0]).prod() * (MASKED * x)[1, 2],
    "masked average": lambda x: np.ma.average(MASKED, 1, x).sum(),
    "masked filled": lambda x: (MASKED * x).filled(2.0).prod() + (MASKED + x).compressed()[1],
    "masked written": written,
    "masked filled in": filled_in,
    "under the mask": lambda x: np.nansum(np.asarray(MASKED * x)) + np.nansum((x / MASKED).data),
    "masked median": lambda x: np.ma.median(MASKED * x) + np.ma.median(MASKED * x, 1).sum(),
    "masked scans": lambda x: (MASKED * x).cumsum(0).sum() + np.ma.diff(MASKED + x**2, 1, 0).sum(),
    "masked joined": lambda x: np.ma.concatenate([MASKED * x, np.ma.where(GAPS, x, MASKED)]).std(),
    "masked clipped": lambda x: (MASKED * x).clip(0.2, 1).sum() + np.ma.dot(MASKED * x, x).sum(),
    "masked outside a domain": lambda x: np.ma.log(x - 0.5).sum(),
    "masked statistics": lambda x: stats.mstats.skew((MASKED * x).ravel()) + 0.0,
    "ufunc of sparse": lambda x: np.conj(sparse.diags(x * (1 + 1j)).tocsr()).sum().imag,
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    check(CASES[name])
    check_compiled(CASES[name])


@pytest.mark.parametrize("source", [MATRIX, MASKED], ids=["matrix", "masked"])
def test_compiled_code_sees_edits(source):
    held = source.copy()

    def total(x):
        return (held * x[0]).sum()

    compiled = ad.jit(ad.grad(total))
    compiled(POINT)
    held[0, 0] = 9.0
    assert_allclose(compiled(POINT), [held.sum(), 0, 0])


def test_a_tensor_does_not_show_its_data_to_duck_typing():
    def total(x):
        try:
            values = x._data
        except AttributeError:
            values = x
        return np.sum(values**2)

    check(total)


def test_a_written_matrix_in_an_older_list_is_noticed():
    def listed(x):
        matrices = [MATRIX.copy()]
        matrices[0][0, 0] = x[1]
        return matrices

    check(lambda x: np.sum(listed(x)) + sum(listed(x)).sum())
    check(lambda x: np.sum(x * listed(x)))
