"""The transforms of scipy.fft."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.overloads.numpy.fft import along_many, checked_norm
from autodiff.overloads.private import private
from autodiff.overloads.table import overload
from autodiff.overloads.tools import followed, inexact, setting
from gradients.operation import Array
from gradients.rules import fourier
from gradients.rules.arithmetic import cast


def _as_tuple(option: Any) -> Any:
    return None if option is None else tuple(np.atleast_1d(setting(option)).tolist())


def _prepared(x: Any, s: Any, axes: Any) -> tuple[Array, Any, tuple[int, ...]]:
    x, s, axes = inexact(x), _as_tuple(s), _as_tuple(axes)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return cast(x, np.promote_types(x.dtype, np.float32)), s, normalize_axis_tuple(axes, x.ndim)


def fourier_transform(
    name: str, x: Any, s: Any = None, axes: Any = None, norm: Any = None, *, plan: None = None
) -> Array:
    if plan is not None:
        raise NotImplementedError("Passing a precomputed plan is not yet supported")
    x, s, axes = _prepared(x, s, axes)
    opposite = fourier.OPPOSITE_NORM[checked_norm(norm)]
    if name == "hfft":
        return along_many(fourier.irfft, np.conjugate(x), s, axes, opposite)
    if name == "ihfft":
        return np.conjugate(along_many(fourier.rfft, x, s, axes, opposite))
    return along_many(getattr(fourier, name), x, s, axes, norm)


def _fourier_1(name: str, x: Any, n: Any = None, axis: int = -1, *rest: Any, **more: Any) -> Array:
    return fourier_transform(name, x, _length(n), axis, *rest, **more)


def _fourier_2(
    name: str, x: Any, s: Any = None, axes: Any = (-2, -1), *rest: Any, **more: Any
) -> Array:
    return fourier_transform(name, x, s, axes, *rest, **more)


def _length(n: Any) -> Any:
    if n is not None and n < 1:
        raise ValueError(f"invalid number of data points ({n}) specified")
    return n


def cosine_transform(
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    orthogonalize: Any = None,
) -> Array:
    """`name` is that of a cosine or sine transform, or of an inverse."""
    x, s, axes = _prepared(x, s, axes)
    norm, type = checked_norm(norm), setting(type)
    if name.startswith("i"):
        norm, type = fourier.OPPOSITE_NORM[norm], fourier.TRANSPOSED_TYPE.get(type, type)
    orthogonalize = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    attrs = {"sine": name.endswith("dst"), "type": type, "orthogonalize": orthogonalize}
    for n, axis in zip(s or [-1] * len(axes), axes):
        x = x if n == -1 else fourier.resized(x, _length(n), axis)
        x = fourier.dct(x, axis=axis, norm=norm, **attrs)
    return x


def _cosine_1(
    name: str, x: Any, type: int = 2, n: Any = None, axis: int = -1, *rest: Any, **more: Any
) -> Array:
    return cosine_transform(name, x, type, _length(n), axis, *rest, **more)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    overload(f"scipy.fft.{_name}", reason="compiled")(partial(_fourier_1, _name))
    overload(f"scipy.fft.{_name}2", reason="compiled")(partial(_fourier_2, _name))
    overload(f"scipy.fft.{_name}n", reason="compiled")(partial(fourier_transform, _name))
for _name in ("dct", "idct", "dst", "idst"):
    overload(f"scipy.fft.{_name}", reason="compiled")(partial(_cosine_1, _name))
    overload(f"scipy.fft.{_name}n", reason="compiled")(partial(cosine_transform, _name))


# The public names are compiled dispatchers. The Python functions behind them can be followed.
_fht = private("scipy.fft._fftlog_backend.fht")
_ifht = private("scipy.fft._fftlog_backend.ifht")


@overload("scipy.fft.fht", reason="compiled")
def fht(*args: Any, **kwargs: Any) -> Array:
    return followed(_fht)(*args, **kwargs)


@overload("scipy.fft.ifht", reason="compiled")
def ifht(*args: Any, **kwargs: Any) -> Array:
    return followed(_ifht)(*args, **kwargs)
