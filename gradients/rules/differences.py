"""Slopes of a black box by central differences, and the rule of `ad.differences`.

The black box is a `call` that takes plain arrays and returns a tuple of them. The slopes are an
operation of their own, so the rule is linear in its cotangents and can be transposed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradients.errors import refusal
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import ALL, register

Outputs = Sequence[np.ndarray]

black_box = Primitive("differences", lambda *inputs, call, each: call(*inputs), builtin=False)
"""With `each`, every entry of a result depends on the matching entries of the inputs alone."""


def _quotients(at: Callable[[Array], Outputs], x: Array, step: Array) -> tuple[Outputs, Outputs]:
    """For each result, its central difference, and the rounding error in that."""
    above, below = (x + step).astype(x.dtype), (x - step).astype(x.dtype)
    width = above.astype(float) - below
    pairs = list(zip(at(above), at(below)))
    errors = [_epsilon([x, a]) * (np.abs(a) + np.abs(b)) / width for a, b in pairs]
    return [(a - b) / width for a, b in pairs], errors


def _epsilon(values: Sequence[Array]) -> float:
    return max(float(np.finfo(x.dtype).eps) for x in values)


def _central(at: Callable[[Array], Outputs], x: Array, epsilon: float) -> Outputs:
    """The step is relative to `x`. For a small `x`, whose step drowns in rounding, 1 is tried too.

    That longer step is used where it agrees with the short one, within the latter's error.
    """
    size = np.abs(x).astype(float)
    size = np.where(size < np.finfo(x.dtype).tiny / epsilon, 1, size)
    slopes, errors = _quotients(at, x, np.cbrt(epsilon) * size)
    noisy = [(size < 0.5) & (e > np.sqrt(epsilon) * np.abs(s)) for s, e in zip(slopes, errors)]
    if not any(map(np.any, noisy)):
        return slopes
    try:
        longer, _ = _quotients(at, x, np.cbrt(epsilon) * np.maximum(size, 1))
    except (ArithmeticError, ValueError, RuntimeError):  # that step left the function's domain
        return slopes
    agree = [np.abs(new - old) <= 4 * error for new, old, error in zip(longer, slopes, errors)]
    return [np.where(a & b, new, old) for a, b, new, old in zip(noisy, agree, longer, slopes)]


def _slopes(*inputs: Array, call: Any, each: bool, by: int, of: Any, epsilon: float) -> Outputs:
    """The slopes of the results at the positions `of`, by one input. Its axes come last."""
    x = np.asarray(inputs[by])

    def at(value: Array) -> Outputs:
        value = value if type(inputs[by]) is np.ndarray else type(inputs[by])(value)
        results = call(*inputs[:by], value, *inputs[by + 1 :])
        return [np.asarray(results[position]) for position in of]

    def by_entry(place: tuple[int, ...]) -> Outputs:
        def moved(entry: Array) -> Outputs:
            whole = x.copy("K")
            whole[place] = entry
            return at(whole)

        return _central(moved, x[place], epsilon)

    with np.errstate(all="ignore"):
        if each:
            return tuple(map(np.asarray, _central(at, x, epsilon)))
        columns = zip(*map(by_entry, np.ndindex(x.shape)))
        return tuple(np.stack(c, axis=-1).reshape(np.shape(c[0]) + x.shape) for c in columns)


slopes = Primitive("difference_quotients", _slopes, builtin=False)


@register("differences", unused_outputs=ALL, default_zeros=False)
def differences_grad(op: ForwardOperation, *grads: Array) -> list[Array]:
    of = tuple(i for i, grad in enumerate(grads) if grad is not None)
    results: list[Array] = [None] * len(op.inputs)
    for by, x in enumerate(op.inputs):
        if by in op.skip_input_indices or not np.size(x):
            continue
        if np.iscomplexobj(x):
            raise refusal(
                "ad.differences does not move complex arguments.",
                "Wrap a function of the real and imaginary parts instead.",
                sites=op.site and [op.site],
            )
        epsilon = _epsilon([np.empty(0, np.result_type(x)), *[op.outputs[i] for i in of]])
        for i, slope in zip(of, slopes(*op.inputs, **op.attrs, by=by, of=of, epsilon=epsilon)):
            weight = grads[i] if op.attrs["each"] else grads[i][(..., *[None] * np.ndim(x))]
            term = np.real(np.conjugate(slope) * weight)
            if not op.attrs["each"]:
                term = np.sum(term, axis=tuple(range(np.ndim(grads[i]))))
            results[by] = term if results[by] is None else results[by] + term
    return results


@register("difference_quotients", unused_inputs=ALL, unused_outputs=ALL)
def refuse_second_order(op: ForwardOperation, *grads: Array) -> Any:
    raise refusal(
        "ad.differences gives first derivatives only: differences of differences are mostly noise.",
        "Give the function a derivative with ad.custom_gradient, "
        "and wrap the compiled code in that derivative with ad.differences.",
        sites=op.site and [op.site],
    )
