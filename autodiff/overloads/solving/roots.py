"""The derivative of a root, by the implicit function theorem.

Where r(x, p) = 0, a cotangent g of x gives p the cotangent -(∂r/∂p)ᵀ (∂r/∂x)⁻ᵀ g.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function
from autodiff.staging.recorder import attaching
from autodiff.tape import is_watched
from autodiff.tape.context import mark_iteration
from autodiff.tape.extend import Linearization, linearize
from gradients.operation import Array, ForwardOperation
from gradients.registry import register
from gradients.rules.solves import solve

_root = attaching("solver.root")


def as_root(
    value: Array,
    residual: Function,
    parameters: Sequence[Array],
    scale: Array,
    limits: Sequence[Array] = (),
    doubtful: bool = False,
) -> Array:
    """`value`, which moves with the parameters so that `residual(value, *parameters)` stays zero.

    `scale` is a size for the unknowns, beside their own. Convergence is judged against both.
    If it is watched, it stands for a starting point, which only a root does not move with.
    `limits` are the lower and upper bounds, if the solver had any. A `doubtful` solver may have
    stopped before its tolerance was met.
    """
    tolerance = 1e-7 if doubtful and is_watched(scale) else 1e-3
    attrs = {"residual": residual, "count": len(parameters), "tolerance": tolerance}
    return _root(value, scale, *parameters, *limits, **attrs)


def gradient_of(objective: Function) -> Function:
    """The residual that vanishes at an optimum of `objective`."""

    def gradient(*inputs: Array) -> list[Array]:
        call = linearize(lambda *x: objective.inline(*x)[:1], inputs, [0])
        return call.vjp([np.ones(np.shape(call.outputs[0]))], [0])

    return Derived(objective, gradient)


@register("solver.root", unused_inputs=(0,))
def root_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    residual, count = op.attrs["residual"], op.attrs["count"]
    x, (_, scale, *others) = operand(op.outputs[0]), op.inputs
    parameters, limits = others[:count], others[count:]
    moving = [i - 1 for i in range(1, len(op.inputs)) if i not in op.skip_input_indices]
    wanted = [i for i in moving if 0 < i <= count]

    def gradients() -> list[Array]:
        call = linearize(residual.inline, [x, *parameters], [0, *wanted])
        value = operand(call.outputs[0])
        (slope,) = call.vjp([np.ones(value.shape)], [0])
        if (x.size == 1 and x.dtype.kind != "c") or _is_diagonal(call, slope):
            weights, step = grad / slope, np.reshape(value, x.shape) / slope
        else:
            weights, step = _solve_both_ways(call, value, grad)
        # One more Newton step tells whether this is a simple root at all.
        if not np.all(np.abs(step) <= op.attrs["tolerance"] * (np.max(np.abs(x)) + scale) + 1e-7):
            _refuse()
        if limits:  # a solver may stop short of the bound that holds it
            reached = np.ravel(x) - np.ravel(step)
            if np.any((reached < np.ravel(limits[0])) | (reached > np.ravel(limits[1]))):
                _refuse()
        return call.vjp([-np.reshape(weights, value.shape)], wanted) if wanted else []

    found = dict(zip(wanted, residual.retrying(gradients))) if moving else {}
    return [None, None, *[found.get(i + 1) for i in range(len(others))]]


def _is_diagonal(call: Linearization, slope: Array) -> bool:
    """Whether each residual depends on its own unknown alone, as in `newton` on an array."""
    noise = np.random.default_rng(0).uniform(1, 2, (2, *slope.shape))
    probe = noise[0] + 1j * noise[1] if slope.dtype.kind == "c" else noise[0]
    (found,) = call.vjp([probe.reshape(np.shape(call.outputs[0]))], [0])
    return bool(np.all(np.abs(found - probe * slope) <= 1e-13 * np.abs(found)))


def _solve_both_ways(call: Linearization, value: Array, grad: Array) -> tuple[Array, Array]:
    """J⁻ᵀ grad and J⁻¹ value. A complex number counts as two real ones."""
    is_complex = np.iscomplexobj(grad)

    def split(z: Array) -> Array:
        z = np.ravel(z)
        return np.concatenate([np.real(z), np.imag(z)]) if is_complex else z

    rows = []
    for unit in (1, 1j) if is_complex else (1,):
        for index in range(value.size):
            mark_iteration()
            seed = unit * (np.arange(value.size) == index).reshape(value.shape)
            rows.append(split(call.vjp([seed], [0])[0]))
    mark_iteration()
    jacobian = operand(rows)
    try:
        weights = solve(jacobian.T, split(grad)[:, None])[:, 0]
        step = solve(jacobian, split(value)[:, None])
    except np.linalg.LinAlgError:
        _refuse()
    return weights[: value.size] + 1j * weights[value.size :] if is_complex else weights, step


def _refuse() -> NoReturn:
    unsupported(
        "A solver's result that is not a simple root, or not a strict interior optimum,",
        "Check that the solver converged, tighten its tolerance, or start it elsewhere. "
        "To hold the result constant, pass it through ad.stop_gradient.",
    )
