"""Linear filters. Each rule is another filter, so a derivative costs what the filter does."""

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register


@primitive("sliding_dot")
def sliding_dot(x: Array, weights: Array) -> Array:
    """The sum of `weights` times each window of `x` that has their shape. Nothing is conjugated."""
    shape = tuple(n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True))
    result = np.zeros(shape, np.result_type(x, weights))
    if not result.size or not weights.size:
        return result
    if x.size == max(x.shape):
        return np.convolve(x.ravel(), weights.ravel()[::-1], "valid").reshape(shape)
    if weights.size <= result.size:
        for corner in np.ndindex(weights.shape):
            result += weights[corner] * x[window_at(corner, shape)]
    else:
        for corner in np.ndindex(shape):
            result[corner] = np.sum(weights * x[window_at(corner, weights.shape)])
    return result


def window_at(corner: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, shape))


@register("sliding_dot", reads=[(1,), (0,)], holomorphic=True)
def sliding_dot_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    x, weights = op.inputs
    by_x = by_weights = None
    if 0 not in op.skip_input_indices:
        small, large = sorted((weights, grad), key=np.size)
        by_x = sliding_dot(np.pad(large, [(k - 1, k - 1) for k in small.shape]), np.flip(small))
    if 1 not in op.skip_input_indices:
        by_weights = sliding_dot(x, grad)
    return by_x, by_weights


@primitive("lfilter")
def lfilter(b: Array, a: Array, x: Array) -> Array:
    """Along the last axis, from rest."""
    if not x.size:
        return np.zeros(x.shape, np.result_type(b, a, x))
    return np.ascontiguousarray(scipy.signal.lfilter(b, a, x))


@register("lfilter", reads=[(1, 2), (1, -1), (0, 1)], holomorphic=True)
def lfilter_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    """From a * y = b * x. The transpose of a filter is the same filter, backward in time."""
    (b, a, x), (y,), skipped = op.inputs, op.outputs, op.skip_input_indices
    grads: list[Array] = [None] * 3
    if not {0, 1} <= skipped:
        source = lfilter(np.ones(1, a.dtype), a, grad[..., ::-1])[..., ::-1]
        grads[0] = None if 0 in skipped else _lagged_products(source, x, b.size)
        grads[1] = None if 1 in skipped else -_lagged_products(source, y, a.size)
    if 2 not in skipped:
        grads[2] = lfilter(b, a, grad[..., ::-1])[..., ::-1]
    return grads


def _lagged_products(now: Array, earlier: Array, count: int) -> Array:
    padded = np.pad(earlier, [(0, 0)] * (earlier.ndim - 1) + [(count - 1, 0)])
    return np.ravel(sliding_dot(padded, now))[::-1]


@primitive("spline_filter")
def spline_filter(x: Array, *, order: int, axis: int, mode: str) -> Array:
    """The B-spline coefficients of long lines. `mode` is "mirror", "reflect" or "grid-wrap"."""
    return scipy.ndimage.spline_filter1d(x, order, axis, x.dtype, mode)


@register("spline_filter", unused_inputs=(0,), unused_outputs=(0,))
def spline_filter_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """The filter is symmetric, except that a mirror has each end once and the rest twice."""
    axis = op.attrs["axis"]
    share = np.ones(grad.shape[axis], grad.dtype)
    share[[0, -1]] = 0.5 if op.attrs["mode"] == "mirror" else 1
    share = share.reshape(-1, *[1] * (grad.ndim - axis - 1))
    return (share * spline_filter(grad / share, **op.attrs),)
