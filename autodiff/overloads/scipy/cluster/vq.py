"""Vector quantisation."""

from typing import Any

import numpy as np
from scipy.cluster import vq

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from autodiff.tape import read
from gradients.operation import Array
from gradients.rules.arithmetic import cone_root


@overload("scipy.cluster.vq.vq", reason="compiled")
def quantise(obs: Any, code_book: Any, check_finite: bool = True) -> tuple[Array, Array]:
    obs, code_book = inexact(obs), inexact(code_book)
    code = call_discrete(_nearest, obs, code_book, check_finite)
    offsets = (obs - read(code_book, code)).reshape(len(obs), -1)
    return code, cone_root(np.sum(offsets * offsets, 1))


def _nearest(*args: Any) -> np.ndarray:
    return vq.vq(*args)[0]
