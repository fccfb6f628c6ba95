"""Wording that the debugging tools share."""

import numpy as np

from autodiff.tape import dtype_of
from gradients.operation import Array


class Report(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def type_of(value: Array) -> str:
    """As in `float64[2, 3]`."""
    shape = np.shape(value)
    return f"{dtype_of(value)}{list(shape) if shape else ''}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
