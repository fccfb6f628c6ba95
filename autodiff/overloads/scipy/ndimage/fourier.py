"""Filters that multiply a spectrum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.scipy.ndimage.borders import delivered, per_axis
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, operand
from gradients.operation import Array


def _filtered(
    gain: Callable[[Array], Array], input: Any, sizes: Any, n: int, axis: int, output: Any
) -> Array:
    """`gain` takes the frequencies of one axis, times its size. A real transform has `n` >= 0."""
    result = spectrum = inexact(input)
    for i, size in enumerate(per_axis(operand(sizes), spectrum.ndim)):
        length, halved = spectrum.shape[i], n >= 0 and i == axis % spectrum.ndim
        frequencies = np.arange(length) / n if halved else np.fft.fftfreq(length)
        result = result * gain(size * frequencies.reshape(-1, *[1] * (spectrum.ndim - 1 - i)))
    return delivered(result, output, spectrum)


@overload("scipy.ndimage.fourier_shift", reason="compiled")
def fourier_shift(input: Any, shift: Any, n: int = -1, axis: int = -1, output: Any = None) -> Array:
    return _filtered(lambda f: np.exp(-2j * np.pi * f), input, shift, n, axis, output)


@overload("scipy.ndimage.fourier_gaussian", reason="compiled")
def fourier_gaussian(
    input: Any, sigma: Any, n: int = -1, axis: int = -1, output: Any = None
) -> Array:
    return _filtered(lambda f: np.exp(-2 * (np.pi * f) ** 2), input, sigma, n, axis, output)


@overload("scipy.ndimage.fourier_uniform", reason="compiled")
def fourier_uniform(
    input: Any, size: Any, n: int = -1, axis: int = -1, output: Any = None
) -> Array:
    return _filtered(np.sinc, input, size, n, axis, output)
