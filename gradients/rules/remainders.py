"""Remainders, and the sign, mantissa and exponent of a float. Jumps have no gradient."""

import numpy as np

from gradients.formulas import constant, elementwise
from gradients.operation import Array, ForwardOperation
from gradients.registry import ALL, register

constant("spacing")
elementwise("remainder", lambda g: g, lambda g, x, y: -g * np.floor_divide(x, y))
# Not trunc(x / y): the rounded quotient of 1 and 0.1 is 10, but only 9 are taken off.
elementwise("fmod", lambda g: g, lambda g, x, y, out: -g * np.rint((x - out) / y))
elementwise("nextafter", lambda g: g, None, finite=True)
elementwise("ldexp", lambda g, y: np.ldexp(g, y), None, finite=True)
elementwise("copysign", lambda g, x, out: g * (np.sign(x) * np.sign(out)), None)
elementwise("heaviside", None, lambda g, x: np.where(x == 0, g, 0), finite=True, keep=True)


@register("modf", unused_inputs=ALL, unused_outputs=ALL)
def modf_grad(op: ForwardOperation, by_fraction: Array, by_whole: Array) -> tuple[Array]:
    return (by_fraction,)


@register("frexp", unused_inputs=ALL, unused_outputs=(0,))
def frexp_grad(op: ForwardOperation, by_mantissa: Array, by_exponent: Array) -> tuple[Array]:
    return (np.ldexp(by_mantissa, -op.outputs[1]),)
