"""numpy.fft along one axis. NumPy's other transforms are followed down to these."""

from functools import partial
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import inexact, setting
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


def along_many(transform: Primitive, a: Array, s: Any, axes: Any, norm: Any) -> Array:
    """`transform` along the last of `axes`, and its complex form along the others."""
    s = [None] * len(axes) if s is None else s
    others = fourier.fft if transform in (fourier.fft, fourier.rfft) else fourier.ifft
    steps = [(others, a.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes)]
    if transform is not others or steps:
        steps[-1] = (transform, *steps[-1][1:])
    for step, n, axis in steps if transform is fourier.irfft else steps[::-1]:
        a = along_one(step, a, n, axis, norm)
    return a


for _transform in (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft):
    overload(f"numpy.fft.{_transform.name}", reason="compiled")(partial(along_one, _transform))
