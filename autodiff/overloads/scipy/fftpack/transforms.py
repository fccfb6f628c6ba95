"""The transforms of scipy.fftpack, in terms of those of scipy.fft."""

from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.scipy.fft.transforms import cosine_transform, fourier_transform
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, inexact, setting
from gradients.operation import Array
from gradients.rules.arithmetic import make_complex
from gradients.rules.fourier import resized


def _fourier_1(name: str, x: Any, n: Any = None, axis: int = -1) -> Array:
    return fourier_transform(name, x, n, axis)


def _fourier_n(name: str, x: Any, shape: Any = None, axes: Any = None) -> Array:
    return fourier_transform(name, x, shape, axes)


def _cosine_n(
    name: str, x: Any, type: int = 2, shape: Any = None, axes: Any = None, norm: Any = None
) -> Array:
    if name.startswith("i"):  # here an inverse is not scaled either
        name, type = name[1:], {2: 3, 3: 2}.get(type, type)
    return cosine_transform(name, x, type, shape, axes, norm)


def _cosine_1(
    name: str, x: Any, type: int = 2, n: Any = None, axis: int = -1, *rest: Any, **more: Any
) -> Array:
    return _cosine_n(name, x, type, n, axis, *rest, **more)


for _name in ("fft", "ifft"):
    overload(f"scipy.fftpack.{_name}", reason="compiled")(partial(_fourier_1, _name))
    overload(f"scipy.fftpack.{_name}n", reason="compiled")(partial(_fourier_n, _name))
for _name in ("dct", "idct", "dst", "idst"):
    overload(f"scipy.fftpack.{_name}", reason="compiled")(partial(_cosine_1, _name))
    overload(f"scipy.fftpack.{_name}n", reason="compiled")(partial(_cosine_n, _name))


@overload("scipy.fftpack.rfft", reason="compiled")
def rfft(x: Any, n: Any = None, axis: int = -1) -> Array:
    """The real and imaginary parts of the spectrum in turn, without those that are always zero."""
    x = np.moveaxis(inexact(x), axis, -1)
    spectrum = fourier_transform("rfft", x, n, -1)
    parts = np.stack([spectrum.real, spectrum.imag], -1)
    parts = parts.reshape(*x.shape[:-1], 2 * spectrum.shape[-1])
    packed = np.concatenate([parts[..., :1], parts[..., 2 : (n or x.shape[-1]) + 1]], -1)
    return np.moveaxis(packed, -1, axis)


@overload("scipy.fftpack.irfft", reason="compiled")
def irfft(x: Any, n: Any = None, axis: int = -1) -> Array:
    x = np.moveaxis(inexact(x), axis, -1)
    if x.dtype.kind == "c":
        raise TypeError("x must be a real sequence")
    n, last = x.shape[-1] if n is None else setting(n), x.ndim - 1
    x = resized(x, n, last)
    parts = np.concatenate([resized(x[..., :1], 2, last), x[..., 1:]], -1)
    parts = resized(parts, 2 * (n // 2 + 1), last)
    spectrum = make_complex(parts[..., ::2], parts[..., 1::2])
    return np.moveaxis(fourier_transform("irfft", spectrum, n, -1), -1, axis)


@overload("scipy.fftpack.convolve.convolve")
def periodic_convolution(
    inout: Any, omega: Any, swap_real_imag: Any = False, overwrite_x: Any = False
) -> Array:
    """What `diff`, `hilbert` and their relatives call, with a kernel packed like the spectrum."""
    product = rfft(as_array(inout, float)) * omega
    if swap_real_imag:
        places = np.arange(len(product))
        partners = np.where(places % 2, places + 1, places - 1)
        product = product[np.clip(partners, 0, len(product) - 1)]
    return irfft(product) * len(product)


@overload("scipy.fftpack.convolve.convolve_z")
def complex_convolution(
    inout: Any, omega_real: Any, omega_imag: Any, overwrite_x: Any = False
) -> Array:
    return periodic_convolution(inout, omega_real) + periodic_convolution(inout, omega_imag, True)
