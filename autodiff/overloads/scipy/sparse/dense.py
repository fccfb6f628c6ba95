"""The dense results of the `*_matrix` classes, which are of the class np.matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.standins.base import unwrapped
from autodiff.overloads.standins.subclasses import view_as_class
from autodiff.overloads.tools import concretise_tree, operand
from autodiff.tape import is_tracked
from gradients.operation import Array


def dense_like(like: Any, values: Array) -> Any:
    if not isinstance(like, sparse.spmatrix) or not values.ndim:
        return values
    values = values if values.ndim == 2 else values.reshape(1, -1)
    values = values if is_tracked(values) else np.array(concretise_tree(values))
    return view_as_class(values, np.matrix)


def as_dense(value: Any) -> Array:
    return operand(unwrapped(value) if isinstance(value, np.matrix) else value)
