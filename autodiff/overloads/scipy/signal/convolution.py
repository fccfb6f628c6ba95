"""Direct convolution in any number of dimensions. The Fourier kind is followed."""

from functools import partial
from typing import Any

import numpy as np
from scipy import signal

from autodiff.overloads.scipy.ndimage.borders import extended
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, followed
from autodiff.tape import concretise_shape
from gradients.operation import Array
from gradients.rules.arithmetic import cast
from gradients.rules.filters import sliding_dot

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}
_BOUNDARIES.update(pad="constant", circular="wrap", symmetric="reflect")


def _direct(
    x: Array, kernel: Array, mode: str, beyond: str = "constant", cval: Array = 0, late: int = 0
) -> Array:
    """`late` moves the centre of an even kernel in mode "same" by one sample."""
    if x.ndim != kernel.ndim:
        raise ValueError("volume and kernel should have the same dimensionality")
    dtype = np.result_type(x.dtype, kernel.dtype)
    x, kernel = cast(x, dtype), cast(kernel, dtype)
    if x.ndim == 1 and mode in ("full", "valid") and dtype.kind in "fc":
        return np.convolve(x, kernel, mode)  # its gradient multiplies no padding
    if mode == "full":
        widths = [(k - 1, k - 1) for k in kernel.shape]
    elif mode == "same":
        widths = [((k - late) // 2, (k - 1 + late) // 2) for k in kernel.shape]
    elif mode == "valid":
        widths = [(0, 0)] * x.ndim
        if not np.all(np.greater_equal(x.shape, kernel.shape)):
            x, kernel = kernel, x
        if not np.all(np.greater_equal(x.shape, kernel.shape)):
            raise ValueError("For 'valid' mode, one must be as large as the other in every axis")
    else:
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    return sliding_dot(extended(x, widths, beyond, cval), np.flip(kernel))


@overload("scipy.signal.convolve", reason="speed")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    x, kernel = as_array(in1), as_array(in2)
    if not x.ndim and not kernel.ndim:
        return x * kernel
    if method == "auto":
        method = signal.choose_conv_method(concretise_shape(x), concretise_shape(kernel), mode)
    if method == "fft":
        return cast(followed(signal.fftconvolve)(x, kernel, mode), np.result_type(x, kernel))
    if method != "direct":
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    return _direct(x, kernel, mode)


@overload("scipy.signal.correlate", reason="compiled")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.conjugate(np.flip(as_array(in2))), mode, method)


def _planar(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Array = 0,
    *,
    correlates: bool,
) -> Array:
    x, kernel = as_array(in1), as_array(in2)
    if x.ndim != 2 or kernel.ndim != 2:
        raise ValueError("Both inputs must be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise ValueError(f"Acceptable boundary flags are {list(_BOUNDARIES)}.")
    if correlates and mode == "valid" and np.any(np.less(x.shape, kernel.shape)):
        x, kernel = np.conjugate(x), np.flip(kernel)  # SciPy conjugates the smaller one
    elif correlates:
        kernel = np.conjugate(np.flip(kernel))
    return _direct(x, kernel, mode, _BOUNDARIES[boundary], fillvalue, late=int(correlates))


overload("scipy.signal.convolve2d", reason="compiled")(partial(_planar, correlates=False))
overload("scipy.signal.correlate2d", reason="compiled")(partial(_planar, correlates=True))


@overload("scipy.signal.medfilt2d", reason="compiled")
def medfilt2d(input: Any, kernel_size: Any = 3) -> Array:
    if np.ndim(input) != 2:
        raise ValueError("The input must be a 2-D array")
    return followed(signal.medfilt)(input, kernel_size)
