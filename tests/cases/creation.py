"""Making and converting arrays, padding, and the methods that deal with memory."""

import copy

import numpy as np

from tests.cases import Case, positive, real

S, V, M = real(), real(3), real(2, 3)
COPYING_MODES = ("edge", "wrap", "reflect", "symmetric")


def filled_like(make):
    def function(x):
        y = make(x, shape=(2, 3))
        y[...] = x
        y[0] *= x
        return y

    return function


def reshaped_in_place(x):
    y = x * x
    row = y[0]
    y.shape = (3, -1)
    row *= 2
    return y


def resized_in_place(x):
    y, z = x * x, np.asfortranarray(np.sin(x))
    y.resize(2, 4, refcheck=False)
    z.resize((2, 2), refcheck=False)
    return y, z


def through_real_view(x):
    z = x * (1 + 2j)
    z.view(z.real.dtype)[1::2] *= x
    return z, (x * x)[:2].view(z.dtype)


def through_base(x):
    row = (x * x)[1]
    row.base[1, 0] *= x[0, 0]
    return row, row.base


def with_nditer(x, y):
    squares = x * x
    with np.nditer([squares.T, y], ["multi_index"], [["readwrite"], ["readonly"]]) as entries:
        for square, factor in entries:
            square[...] *= factor + entries.multi_index[0]
    return squares, [2 * entry for entry in np.nditer(x.T)]


def mirrored_ends(vector, widths, axis, options):
    vector[0] = vector[1] * vector[-1]


CASES = [
    Case("np.array", lambda x, s: np.array([[s, 1, x[0]], x], ndmin=3), V, S, complex=True),
    Case("np.asarray", lambda x: (np.asarray(x, complex), np.asarray(list(x), order="F")), M),
    Case("np.asanyarray", lambda s: np.asanyarray(s), S),
    Case("np.ascontiguousarray", lambda x: np.ascontiguousarray(x.T).ravel("K"), M),
    Case("np.asfortranarray", lambda x: np.asfortranarray(x).ravel("K"), M),
    Case("np.asarray_chkfinite", lambda x: np.asarray_chkfinite(x), V),
    Case("np.require", lambda x: np.require(x.T, float, ["C", "W"]), M),
    Case("np.copy", lambda x: np.copy(x.T).ravel("K"), M, complex=True),
    Case("ndarray.copy", lambda x, s: (x.T.copy().ravel("K"), s.copy()), M, S),
    Case("copy.deepcopy", lambda x: (copy.copy(x), copy.deepcopy([x])), V),
    Case("np.astype", lambda x: np.astype(x, complex), V),
    Case("ndarray.astype", lambda x: x.astype(float) * x.astype(int), real(3, low=1.1, high=1.9)),
    Case("np.float64", lambda x, s: (np.float64(s), np.complex128(x)), V, S),
    Case("ndarray.item", lambda x: x.item(4) * x.item(0, 1) * x[:1, :1].item(), M, float32=False),
    Case("ndarray.tolist", lambda x: x.tolist(), M, float32=False),
    Case("np.fromiter", lambda x: np.fromiter((v * v for v in x), float, 2), V),
    Case("np.fromfunction", lambda s: np.fromfunction(lambda i, j: s * i + j, (2, 2)), S),
    Case("np.full", lambda x, s: (np.full((2, 3), x), np.full(2, s)), V, S),
    Case("np.full_like", lambda x, s: np.full_like(x, s), V, S),
    Case("np.zeros_like", filled_like(np.zeros_like), V),
    Case("np.ones_like", filled_like(np.ones_like), V),
    Case("np.empty_like", filled_like(np.empty_like), V),
    Case("np.linspace", lambda a, b: np.linspace(a, b, 4, retstep=True), S, S, complex=True),
    Case("np.linspace axis", lambda x: np.linspace(0, x, 3, endpoint=False, axis=-1), V),
    Case("np.logspace", lambda a, b: np.logspace(a, 1, 3, base=b), S, positive()),
    Case("np.geomspace", lambda a, b: np.geomspace(-a, -b, 4), positive(), positive(2)),
    Case("np.arange", lambda a, h: np.arange(a, a + 3.5 * h, h), S, positive()),
    Case("np.meshgrid", lambda x, y: np.meshgrid(x, y, [1.0, 2.0]), V, real(2)),
    Case("np.mgrid", lambda a: (np.mgrid[0:a:3j], np.mgrid[a:1:2j, 0:2]), S, float32=False),
    Case("np.ogrid", lambda a: np.ogrid[a:1:2j, 0:a:3j], S, float32=False),
    Case("np.vander", lambda x: (np.vander(x), np.vander(x, 4, increasing=True)), V, complex=True),
    Case("np.apply_along_axis", lambda x: np.apply_along_axis(lambda v: v[::-1] * v, 0, x), M),
    Case("np.apply_over_axes", lambda x: np.apply_over_axes(np.sum, x, [0]), M),
    Case("np.pad", lambda x, s: (np.pad(x, 1), np.pad(x, (1, 2), constant_values=(s, 2))), M, S),
    *(
        Case(f"np.pad {mode}", lambda x, mode=mode: np.pad(x, ((1, 0), (2, 5)), mode), M)
        for mode in (*COPYING_MODES, "maximum", "minimum", "mean", "median")
    ),
    Case("np.pad odd", lambda x: np.pad(x, 4, "reflect", reflect_type="odd"), V),
    Case("np.pad linear_ramp", lambda x, s: np.pad(x, 2, "linear_ramp", end_values=s), V, S),
    Case("np.pad empty", lambda x: np.pad(x, 1, "empty")[1:-1], V),
    Case("np.pad function", lambda x: np.pad(x, (1, 0), mirrored_ends), V),
    Case("ndarray.shape assigned", reshaped_in_place, M),
    Case("ndarray.resize", resized_in_place, M),
    Case("ndarray.view", lambda x: (x.view(), x.view(np.ndarray)), V),
    Case("ndarray.view real and complex", through_real_view, V),
    Case("ndarray.base", through_base, M),
    Case("ndarray.to_device", lambda x: x.to_device("cpu"), V),
    Case("np.nditer", with_nditer, M, real(2)),
]
