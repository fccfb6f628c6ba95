"""Functions whose results are flat in their arguments. Each scales the array that it examines."""

import numpy as np

from tests.cases import Case, real

M = real(2, 2)
STEPS = np.array([-0.95, 0.03, 1.05])

OF_ONE_ARRAY = """shape ndim size isscalar iterable iscomplexobj isrealobj isfortran
    diag_indices_from tril_indices_from triu_indices_from all any argmax argmin nanargmax nanargmin
    argsort lexsort nonzero flatnonzero argwhere count_nonzero isneginf isposinf iscomplex
    isreal""".split()  # noqa: SIM905
OF_TWO_ARRAYS = """may_share_memory shares_memory isclose allclose array_equal array_equiv
    isin""".split()  # noqa: SIM905
OTHERS = {
    "np.argpartition": lambda x: np.argpartition(x, 1),
    "np.searchsorted": lambda x: np.searchsorted(STEPS, x),
    "np.digitize": lambda x: np.digitize(x, STEPS),
    "np.linalg.matrix_rank": lambda x: np.linalg.matrix_rank(x),
    "np.result_type": lambda x: np.result_type(x, 1j).kind == "c",
    "np.can_cast": lambda x: np.can_cast(x, complex),
    "np.common_type": lambda x: np.common_type(x) is np.float64,
    "np.einsum_path": lambda x: len(np.einsum_path("ij,jk", x, x)[0]),
    "ndarray.all": lambda x: x.all(),
    "ndarray.any": lambda x: x.any(axis=0),
    "ndarray.argmax": lambda x: x.argmax(),
    "ndarray.argmin": lambda x: x.argmin(axis=1),
    "ndarray.argsort": lambda x: x.argsort(),
    "ndarray.argpartition": lambda x: x.argpartition(0),
    "ndarray.nonzero": lambda x: x.nonzero(),
    "ndarray.searchsorted": lambda x: STEPS.searchsorted(x),
}


def scaled_by(name, examine):
    def function(x):
        return x[..., None] * (1 + np.ravel(examine(x)))

    return Case(name, function, M, float32=False)


def with_transpose(function):
    return lambda x: function(x, x.T)


CASES = [
    *(scaled_by(f"np.{name}", getattr(np, name)) for name in OF_ONE_ARRAY),
    *(scaled_by(f"np.{name}", with_transpose(getattr(np, name))) for name in OF_TWO_ARRAYS),
    *(scaled_by(name, examine) for name, examine in OTHERS.items()),
]
