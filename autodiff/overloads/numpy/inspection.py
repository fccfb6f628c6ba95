"""Functions that describe an array, or find indices and truths in it. They lose no gradient."""

import numpy as np

from autodiff.overloads.opaque import descriptive, discrete

descriptive(
    np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj,
    np.isfortran, np.result_type, np.can_cast, np.common_type, np.finfo, np.may_share_memory,
    np.shares_memory, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from,
    np.einsum_path,
)  # fmt: skip
discrete(
    np.all, np.any, np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition,
    np.lexsort, np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted,
    np.digitize, np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin, np.isneginf,
    np.isposinf, np.iscomplex, np.isreal, np.linalg.matrix_rank, np.array2string, np.array_repr,
    np.array_str, np.min_scalar_type, np.format_float_positional, np.format_float_scientific,
)  # fmt: skip
