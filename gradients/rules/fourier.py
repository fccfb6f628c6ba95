"""Fourier, cosine and sine transforms along one non-negative `axis`.

Each is linear, and its adjoint is another of them. `norm` is never None.
"""

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import ALL, register
from gradients.rules.shapes import concatenate

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

fft = Primitive("fft", np.fft.fft)
ifft = Primitive("ifft", np.fft.ifft)
rfft = Primitive("rfft", np.fft.rfft)
irfft = Primitive("irfft", np.fft.irfft)


def resized(x: Array, length: int, axis: int) -> Array:
    """`x` cut off, or filled up with zeros, to that length."""
    if x.shape[axis] >= length:
        return x if x.shape[axis] == length else x[(*(slice(None),) * axis, slice(length))]
    shape = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
    return concatenate(x, np.broadcast_to(np.zeros((), x.dtype), shape), axis=axis)


def _adjoint(transform: Primitive, op: ForwardOperation, grad: Array) -> Array:
    n, axis, norm = op.attrs["n"], op.attrs["axis"], op.attrs["norm"]
    return transform(grad, n=n, axis=axis, norm=OPPOSITE_NORM[norm])


def _as_long_as_input(op: ForwardOperation, grad: Array) -> tuple[Array]:
    axis = op.attrs["axis"]
    return (resized(grad, op.inputs[0].shape[axis], axis),)


def _weights(like: Array, axis: int, usual: float, single: list[int]) -> np.ndarray:
    """A factor for each place along `axis`: 1 at the `single` places, and `usual` elsewhere."""
    weights = np.full(like.shape[axis], usual, np.finfo(like.dtype).dtype)
    weights[single] = 1
    return weights.reshape(-1, *(1,) * (like.ndim - 1 - axis))


def _unpaired_bins(n: int) -> list[int]:
    """The bins of a real signal's spectrum that are their own mirror images."""
    return [0] if n % 2 else [0, -1]


@register("fft", unused_inputs=ALL, unused_outputs=ALL)
def fft_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return _as_long_as_input(op, _adjoint(ifft, op, grad))


@register("ifft", unused_inputs=ALL, unused_outputs=ALL)
def ifft_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return _as_long_as_input(op, _adjoint(fft, op, grad))


@register("rfft", unused_inputs=ALL, unused_outputs=ALL)
def rfft_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    halves = _weights(grad, op.attrs["axis"], 0.5, _unpaired_bins(op.attrs["n"]))
    return _as_long_as_input(op, _adjoint(irfft, op, grad * halves))


@register("irfft", unused_inputs=ALL, unused_outputs=ALL)
def irfft_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    spectrum = _adjoint(rfft, op, grad)
    doubles = _weights(spectrum, op.attrs["axis"], 2, _unpaired_bins(op.attrs["n"]))
    return _as_long_as_input(op, spectrum * doubles)


@primitive("dct")
def dct(x: Array, *, sine: bool, type: int, axis: int, norm: str, orthogonalize: bool) -> Array:
    """The discrete cosine transform, or with `sine` the discrete sine transform."""
    transform = scipy.fft.dst if sine else scipy.fft.dct
    return transform(x, type, axis=axis, norm=norm, orthogonalize=orthogonalize)


# By (sine, type): the inputs that count once in the sum, where all the others count twice.
_COUNTED_ONCE = {(False, 1): [0, -1], (False, 3): [0], (True, 3): [-1]}


@register("dct", unused_inputs=ALL, unused_outputs=ALL)
def dct_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """The matrix is a table of cosines times those counts, and the tables transpose."""
    sine, kind, axis = op.attrs["sine"], op.attrs["type"], op.attrs["axis"]
    attrs = {**op.attrs, "type": TRANSPOSED_TYPE[kind]}
    if op.attrs["orthogonalize"]:
        return (dct(grad, **attrs),)
    theirs, ours = (_COUNTED_ONCE.get((sine, k), []) for k in (attrs["type"], kind))
    return (dct(grad / _weights(grad, axis, 2, theirs), **attrs) * _weights(grad, axis, 2, ours),)
