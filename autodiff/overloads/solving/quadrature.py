"""The derivative of an integral, by Leibniz's rule: another integral, and the ends."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy

from autodiff.overloads.solving.discontinuities import (
    may_be_discontinuous,
    refuse_moving_discontinuities,
)
from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function, NewPath, confirm
from autodiff.staging.recorder import attaching
from autodiff.tape.extend import linearize
from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register

_SEPARATELY = 64  # up to this many components, each gets QUADPACK's care for singular ends

_integral = attaching("solver.integral")


def as_integral(
    value: Array,
    integrand: Function,
    limits: tuple[Array, Array],
    parameters: Sequence[Array],
    options: Mapping[str, Any],
) -> Array:
    """`value`, as the integral of `integrand(x, *parameters)` with these options of `quad`."""
    return _integral(value, *limits, *parameters, integrand=integrand, options=options)


@register("solver.integral", unused_inputs=(0,), unused_outputs=(0,))
def integral_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    integrand, options = op.attrs["integrand"], op.attrs["options"]
    _, lower, upper, *parameters = op.inputs
    grads: list[Array] = [None] * len(op.inputs)
    for position, sign in ((1, -1), (2, 1)):
        if position not in op.skip_input_indices:
            grads[position] = sign * _at_end(integrand, op.inputs[position], parameters, grad)
    wanted = [i - 2 for i in range(3, len(op.inputs)) if i not in op.skip_input_indices]
    if not wanted:
        return grads

    def gradients(x: Array, weights: Array, *inputs: Array) -> list[Array]:
        call = linearize(integrand.inline, [x, *inputs], wanted)
        found = call.vjp([np.reshape(weights, np.shape(call.outputs[0]))], wanted)
        return [np.concatenate([np.ravel(part) for part in found])]

    derived, limits, operands = Derived(integrand, gradients), (lower, upper), [grad, *parameters]
    sizes = [np.size(parameters[i - 1]) for i in wanted]
    dtype = np.result_type(float, *[operand(parameters[i - 1]).dtype for i in wanted])
    replayed, value = _integrate_gradient(
        *limits,
        *operands,
        functions=(integrand, derived),
        wanted=wanted,
        blank=np.zeros(sum(sizes), dtype),
        options=options,
    )
    confirm(replayed)
    total = as_integral(value, derived, limits, operands, options)
    for i, size, end in zip(wanted, sizes, np.cumsum(sizes)):
        grads[i + 2] = np.reshape(total[end - size : end], np.shape(parameters[i - 1]))
    return grads


def _at_end(integrand: Function, end: Array, parameters: Sequence[Array], grad: Array) -> Array:
    if not np.isfinite(end):
        return 0.0
    (value,) = integrand.retrying(lambda: integrand.inline(end, *parameters))
    return np.sum(np.real(np.conjugate(grad) * value))


def _gradient_integral(
    lower: float,
    upper: float,
    grad: Array,
    *parameters: Array,
    functions: tuple[Function, Function],
    wanted: Sequence[int],
    blank: np.ndarray,
    options: Mapping[str, Any],
) -> tuple[Array, Array]:
    integrand, derived = functions
    places: set[float] = set()

    @cache
    def gradient(x: float) -> np.ndarray:
        places.add(x)
        return derived(np.float64(x), grad, *parameters)[0].astype(blank.dtype).view(float)

    def magnitude(x: float) -> float:
        places.add(x)
        return np.sum(np.abs(integrand(np.float64(x), *parameters)[0]))

    try:
        if lower == upper or not np.any(grad):
            return np.True_, blank.copy()
        with np.errstate(all="ignore"):
            total = _integrate(gradient, lower, upper, blank.view(float).size, options, places)
            if not integrand.programs:
                magnitude(next(iter(places)))
            if may_be_discontinuous(integrand, wanted):
                scipy.integrate.quad(magnitude, lower, upper, full_output=1)
                refuse_moving_discontinuities(integrand, lambda x: (x, *parameters), places, wanted)
    except NewPath:
        return np.False_, blank.copy()
    return np.True_, total.view(blank.dtype)


_integrate_gradient = Primitive("solver.integrate_gradient", _gradient_integral, builtin=False)
constant("solver.integrate_gradient")


def _integrate(
    function: Any, lower: float, upper: float, size: int, options: Any, places: set[float]
) -> np.ndarray:
    options = {"epsabs": 0.0, "epsrel": 1.49e-8, "limit": 200, **options}
    if size > _SEPARATELY and "weight" not in options:
        shared = {"epsrel": options["epsrel"], "points": options.get("points")}
        total, error, info = scipy.integrate.quad_vec(
            function, lower, upper, epsabs=1e-200, norm="max", full_output=True, **shared
        )
        if info.status == 1 and error > 1e-5 * np.max(np.abs(total)):
            _refuse_divergent()
        return total
    if options.get("weight") in ("cos", "sin") and np.isinf(upper - lower):
        options["epsabs"] = 1e-10  # the only tolerance of a Fourier integral
    total = np.zeros(size)
    for i in range(size):
        total[i], error, _, *trouble = scipy.integrate.quad(
            lambda x, i=i: function(x)[i], lower, upper, full_output=1, **options
        )
        if trouble:
            width = abs(upper - lower) if np.isfinite(upper - lower) else 1
            size_of_terms = abs(total[i]) + width * np.median([abs(function(x)[i]) for x in places])
            if error > 1e-4 * size_of_terms or "is probably divergent" in trouble[0]:
                _refuse_divergent()
    return total


def _refuse_divergent() -> None:
    unsupported(
        "An integral whose integrand has a derivative that cannot be integrated",
        "Change variables so that no singular point moves, or name such points with `points`.",
    )
