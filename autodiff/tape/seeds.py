"""Where a backward pass may start and end, and the cotangent that it starts with."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autodiff.tape.values.access import dtype_of
from autodiff.tape.values.operands import as_operand
from gradients.errors import refusal
from gradients.operation import Array
from gradients.rules.arithmetic import cast


def check_differentiable(value: Array, role: str) -> None:
    dtype = dtype_of(value)
    if dtype.kind not in "fc":
        raise refusal(
            f"A {role} of dtype {dtype} has no gradient: integers and booleans are discrete.",
            "Use floats: write 2.0 for 2, or x.astype(float).",
            also=TypeError,
        )


def seed_for(target: Array, weight: Any, name: str = "An output gradient") -> Array:
    """The cotangent that a pass starts with: `weight`, checked and cast, or ones."""
    shape, dtype = getattr(target, "shape", ()), dtype_of(target)
    if weight is None:
        if dtype.kind == "c":
            raise refusal(
                "The target is complex, and only a real number has a gradient.",
                "Take its real part or absolute value, or give it a cotangent with ad.vjp or "
                "output_gradients.",
                also=TypeError,
            )
        return np.ones(shape, dtype) if shape else dtype.type(1)
    weight = as_operand(weight)
    if np.shape(weight) != shape:
        raise refusal(
            f"{name} has shape {np.shape(weight)}, but its value has shape {shape}.",
            "Give them the same shape.",
            also=ValueError,
        )
    if dtype.kind != "c" and dtype_of(weight).kind == "c":
        raise refusal(
            f"{name} is complex, but its value is real, so the imaginary part would be lost.",
            "Pass the real and imaginary parts one after the other, or make the value complex.",
            also=TypeError,
        )
    return cast(weight, dtype)


def generic(likes: Iterable[Any]) -> list[Array]:
    """Arrays of unrelated numbers, the same on every call, whose terms cannot cancel."""
    noise = np.random.default_rng(0)
    units = ((1 + 0.7j if like.dtype.kind == "c" else 1, like) for like in likes)
    return [np.asarray(unit * noise.uniform(1, 2, x.shape), x.dtype)[()] for unit, x in units]
