"""numpy.fft. A transform over several axes is one along each."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.numpy.selection import roll
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, inexact, setting
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules import fourier


def checked_norm(norm: Any) -> str:
    if norm is not None and norm not in fourier.OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def along_one(
    transform: Primitive, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
) -> Array:
    a = inexact(a)
    axis = normalize_axis_index(setting(axis), a.ndim)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if transform is fourier.irfft else a.shape[axis]
    return deliver(transform(a, n=setting(n), axis=axis, norm=checked_norm(norm)), out)


def along_many(
    transform: Primitive, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Array:
    """`transform` along the last of `axes`, and its complex form along the others."""
    a, s, axes = inexact(a), setting(s), setting(axes)
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    s = [None] * len(axes) if s is None else s
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    others = fourier.fft if transform in (fourier.fft, fourier.rfft) else fourier.ifft
    steps = [(others, a.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes)]
    if transform is not others or steps:
        steps[-1] = (transform, *steps[-1][1:])
    for step, n, axis in steps if transform is fourier.irfft else steps[::-1]:
        a = along_one(step, a, n, axis, norm)
    return deliver(a, out)


def _along_two(
    transform: Primitive,
    a: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    out: Any = None,
) -> Array:
    return along_many(transform, a, s, axes, norm, out)


for _transform in (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft):
    for _suffix, _form in (("", along_one), ("2", _along_two), ("n", along_many)):
        overload(getattr(np.fft, _transform.name + _suffix))(partial(_form, _transform))


@overload(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    norm = fourier.OPPOSITE_NORM[checked_norm(norm)]
    return along_one(fourier.irfft, np.conjugate(inexact(a)), n, axis, norm, out)


@overload(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    norm = fourier.OPPOSITE_NORM[checked_norm(norm)]
    return deliver(np.conjugate(along_one(fourier.rfft, a, n, axis, norm)), out)


def shift(direction: int, x: Any, axes: Any = None) -> Array:
    x = as_array(x)
    axes = range(x.ndim) if axes is None else np.atleast_1d(setting(axes))
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


overload(np.fft.fftshift)(partial(shift, 1))
overload(np.fft.ifftshift)(partial(shift, -1))
