"""Indexing, views, writes and user-defined gradients."""

import numpy as np

import autodiff as ad
from tests.cases import Case, real

INDICES = {
    "integer": (1, 2),
    "row": -1,
    "slices": np.s_[::-1, 1::2],
    "new axis": np.s_[None, ..., 0],
    "repeated": ([0, 0, 2], [1, 1, 3]),
    "array and slice": np.s_[1:, [3, 0, 3]],
    "mask": np.arange(12).reshape(3, 4) % 3 == 0,
    "empty": np.s_[:0],
}


def written(x, value, index):
    y = x * x
    y[index] = value * np.ones(np.shape(y[index])) * np.sin(y[index])
    return y * x


def added(x, value, index):
    y = x * x
    y[index] += value
    return y * x


def through_views(x):
    y = np.copy(x.T)
    row, flat = y[1], y.T.reshape(-1)
    flat[::2] *= flat[1::2]
    row += np.sin(y[0])
    return y * flat[3], row


def through_complex_parts(x):
    z = np.zeros(x.shape, complex)
    z.real, z.imag = x, x * x
    z.imag[0] = z.real[1]
    return z * z


def overlapping_view(x):
    y = x * x
    wide = np.broadcast_to(y, (2, 3))
    y[0] = y[1] * y[2]
    return wide * wide


@ad.custom_gradient
def cube(x):
    return x**3, lambda grad: 3 * grad * x**2


CASES = [
    *(
        case
        for name, i in INDICES.items()
        for case in (
            Case(f"x[i] {name}", lambda x, i=i: x[i], real(3, 4), complex=True),
            Case(f"x[i] = v {name}", lambda x, v, i=i: written(x, v, i), real(3, 4), real()),
            Case(f"x[i] += v {name}", lambda x, v, i=i: added(x, v, i), real(3, 4), real()),
        )
    ),
    Case("writes through views", through_views, real(2, 4), complex=True),
    Case("writes through real and imag", through_complex_parts, real(3)),
    Case("a broadcast view after a write", overlapping_view, real(3)),
    Case("ad.custom_gradient", lambda x: np.sin(cube(x)), real(3, low=-1, high=1)),
    Case(
        "ad.recompute_grad", lambda x, w: ad.recompute_grad(lambda y: y * y * w)(x), real(3), real()
    ),
]
