"""NumPy's second names for its functions."""

from functools import partial

import numpy as np

from tests.cases import Case, invertible, positive, real, unit

double = partial(Case, float32=False)

CASES = [
    double("np.add dtype class", lambda x: np.add(x, x, dtype=type(x.dtype)), real(2)),
    double("np.abs", lambda x: np.abs(x), real(6)),
    double("np.acos", lambda u: np.acos(u), unit(6)),
    double("np.acosh", lambda p: np.acosh(p + 1), positive(6)),
    double("np.asin", lambda u: np.asin(u), unit(6)),
    double("np.asinh", lambda x: np.asinh(x), real(6)),
    double("np.atan", lambda x: np.atan(x), real(6)),
    double("np.atan2", lambda x, y: np.atan2(x, y), real(6), real(6)),
    double("np.atanh", lambda u: np.atanh(u), unit(6)),
    double("np.concat", lambda x, y: np.concat([x, y]), real(6), real(6)),
    double("np.conj", lambda x, y: np.conj(x + 1j * y), real(6), real(6)),
    double("np.mod", lambda p, x: np.mod(x, p), positive(6), real(6)),
    double("np.permute_dims", lambda m: np.permute_dims(m, (1, 0)), real(4, 3)),
    double("np.pow", lambda p, x: np.pow(p, x), positive(6), real(6)),
    double("np.true_divide", lambda p, x: np.true_divide(x, p), positive(6), real(6)),
    double("np.double", lambda x: np.double(x), real(6)),
    double("np.complex128", lambda x: np.complex128(x), real(6)),
    double("np.cdouble", lambda s: np.cdouble(s), positive()),
    double("np.longdouble", lambda x: np.longdouble(x), real(6)),
    double("np.linalg.cross", lambda b, v: np.linalg.cross(v, b), real(3, 3), real(3)),
    double("np.linalg.diagonal", lambda b: np.linalg.diagonal(b, offset=1), real(3, 3)),
    double("np.linalg.matmul", lambda a, b: np.linalg.matmul(a, b), invertible(3, 3), real(3, 3)),
    double("np.linalg.matrix_transpose", lambda m: np.linalg.matrix_transpose(m), real(4, 3)),
    double("np.linalg.outer", lambda v, x: np.linalg.outer(x, v), real(3), real(6)),
    double(
        "np.linalg.tensordot",
        lambda a, b: np.linalg.tensordot(a, b, axes=1),
        invertible(3, 3),
        real(3, 3),
    ),
    double("np.linalg.trace", lambda b: np.linalg.trace(b), real(3, 3)),
    double(
        "np.linalg.vecdot",
        lambda a, b: np.linalg.vecdot(a, b, axis=0),
        invertible(3, 3),
        real(3, 3),
    ),
]
