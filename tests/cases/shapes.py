"""Reshaping, joining and splitting."""

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.cases import Case, real

V, M, CUBE = real(4), real(2, 3), real(2, 3, 2)

CASES = [
    Case("np.reshape", lambda x: (np.reshape(x, -1), np.reshape(x, (3, 2), order="F")), M),
    Case("ndarray.reshape", lambda x: x.T.reshape(2, -1), M, complex=True),
    Case("np.ravel", lambda x: [np.ravel(x.T, order) for order in "CFAK"], M),
    Case("ndarray.ravel", lambda x: x[:, ::2].ravel(), M),
    Case("ndarray.flatten", lambda x: (x.flatten(), x.flatten("F")), M),
    Case("np.transpose", lambda x: (np.transpose(x), np.transpose(x, (1, -1, 0))), CUBE),
    Case("ndarray.transpose", lambda x: (x.transpose(2, 0, 1), x.transpose()), CUBE),
    Case("ndarray.T", lambda x: x.T, M, complex=True),
    Case("ndarray.mT", lambda x: x.mT, CUBE),
    Case("np.matrix_transpose", np.matrix_transpose, CUBE),
    Case("np.swapaxes", lambda x: np.swapaxes(x, 0, -2), CUBE),
    Case("ndarray.swapaxes", lambda x: x.swapaxes(0, 1), M),
    Case("np.moveaxis", lambda x: np.moveaxis(x, (0, 1), (-1, 0)), CUBE),
    Case("np.rollaxis", lambda x: np.rollaxis(x, 2, 1), CUBE),
    Case("np.expand_dims", lambda x: np.expand_dims(x, (0, -1)), M),
    Case("np.squeeze", lambda x: (np.squeeze(x), np.squeeze(x, -1)), real(1, 3, 1)),
    Case("ndarray.squeeze", lambda x: x.squeeze(0), real(1, 3)),
    Case("np.atleast_1d", lambda x, s: np.atleast_1d(x, s, [s, 1]), V, real()),
    Case("np.atleast_2d", np.atleast_2d, V),
    Case("np.atleast_3d", np.atleast_3d, V, M),
    Case("np.broadcast_to", lambda x: np.broadcast_to(x, (2, 2, 3)), real(2, 1), complex=True),
    Case("np.broadcast_arrays", lambda x, y: np.broadcast_arrays(x, y, 2), real(2, 1), V),
    Case("np.flip", lambda x: (np.flip(x), np.flip(x, (0, -1))), CUBE),
    Case("np.fliplr", np.fliplr, M),
    Case("np.flipud", np.flipud, M),
    Case("np.rot90", lambda x: [np.rot90(x, k, (2, 1)) for k in range(4)], CUBE),
    Case(
        "np.lib.stride_tricks.sliding_window_view",
        lambda x: (sliding_window_view(x, (2, 2)), sliding_window_view(x.T[::-1], 2, axis=0)),
        real(3, 4),
        complex=True,
    ),
    Case(
        "np.lib.stride_tricks.as_strided",
        lambda x: as_strided(x[1:], (2, 3), (2 * x.itemsize, x.itemsize)),
        real(6),
    ),
    Case("np.concatenate", lambda x, y: np.concatenate([x, y, x], -1), M, M, complex=True),
    Case("np.concatenate flat", lambda x, s: np.concatenate([x, [s, 1], []], None), M, real()),
    Case("np.stack", lambda x, y: np.stack([x, y, np.ones((2, 3))], 1), M, M, complex=True),
    Case("np.hstack", lambda x, s: (np.hstack([x, x]), np.hstack([s, x[0], 1])), M, real()),
    Case("np.vstack", lambda x, y: np.vstack([x, y]), M, real(3)),
    Case("np.dstack", lambda x, y: np.dstack([x, y]), M, CUBE),
    Case("np.column_stack", lambda x, y: np.column_stack([x, y, [1, 2]]), M, real(2)),
    Case("np.append", lambda x, y: (np.append(x, 1.0), np.append(x, [y], 0)), M, real(3)),
    Case("np.block", lambda x, s: np.block([[x, np.eye(2)], [s, x[0], 0]]), M, real()),
    Case("np.r_", lambda x, s: np.r_[0.0, x, s, [1, 2]], V, real()),
    Case("np.r_ slices", lambda x, s: (np.r_[x, s:2:3j, 0:2], np.r_["0,2", x, x]), V, real()),
    Case("np.c_", lambda x, y: np.c_[x, y, np.ones(2)], M, real(2)),
    Case("np.split", lambda x: (np.split(x, 2), np.split(x, [1, 5], axis=1)), M),
    Case("np.array_split", lambda x: np.array_split(x, 3), real(5)),
    Case("np.hsplit", lambda x: np.hsplit(x, 3), M),
    Case("np.vsplit", lambda x: np.vsplit(x, 2), M),
    Case("np.dsplit", lambda x: np.dsplit(x, 2), CUBE),
    Case("np.unstack", lambda x: np.unstack(x, axis=1), M),
]
