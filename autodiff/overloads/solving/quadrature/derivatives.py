"""The derivative of an integral, by Leibniz's rule: another integral, the ends, and the jumps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import integrate

from autodiff.overloads.solving.iterates import without_gradient
from autodiff.overloads.solving.quadrature import adaptive, jumps
from autodiff.overloads.solving.switches import (
    discontinuities,
    show_switches,
    switches,
    with_every_kink,
)
from autodiff.overloads.table import unsupported
from autodiff.staging import native
from autodiff.staging.compiled import NO_FUNCTION, UNKNOWN_PATH, Captured, NativeFunction, Paths
from autodiff.staging.function import Derived, Function, new_path
from autodiff.staging.recorder import attaching, may_be_differentiated
from autodiff.staging.subset import Abort
from autodiff.staging.templates import Form, packed, unpacked
from autodiff.tape import concretise_unguarded, detached
from autodiff.tape.extend import linearize
from gradients.operation import Array, ForwardOperation
from gradients.registry import register

_LOOSEST, _TIGHTEST = 1.49e-8, 1e-13  # the relative tolerance of a derivative

_integral = attaching("solver.integral")


@dataclass(frozen=True, eq=False)
class Integrand:
    """`function(x, *parameters)`, with the options of `quad`.

    Attributes:
        weighting: Those that describe a weight, if there is one.
    """

    function: Function
    epsabs: float = _LOOSEST
    epsrel: float = _LOOSEST
    limit: int = 50
    weighting: Mapping[str, Any] | None = None


def as_integral(
    value: Array,
    integrand: Integrand,
    limits: Sequence[Array],
    points: Array,
    parameters: Sequence[Array],
) -> Array:
    """`value`, as that integral. The sorted `points` are where the integrand may be singular."""
    return _integral(value, *limits, detached(points), *parameters, integrand=integrand)


@register("solver.integral", unused_inputs=(0,), unused_outputs=(0,))
def integral_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    integrand, skipped = op.attrs["integrand"], op.skip_input_indices
    _, lower, upper, points, *parameters = op.inputs
    integrand.function.check_repeatable()
    grads: list[Array] = [None] * len(op.inputs)
    if wanted := [i for i in range(len(parameters)) if i + 4 not in skipped]:
        grads[4:] = _by_parameters(integrand, (lower, upper), points, grad, parameters, wanted)
    if 1 not in skipped:
        grads[1] = -_at_end(integrand.function, lower, upper, parameters, grad)
    if 2 not in skipped:
        grads[2] = _at_end(integrand.function, upper, lower, parameters, grad)
    return grads


def _inset(end: Array, other: Array) -> Array:
    """A step of a few rounding errors from one limit towards the other."""
    end, other = detached(end), detached(other)
    with np.errstate(invalid="ignore"):
        step = 2.0**-50 * np.maximum(np.abs(end), np.minimum(np.abs(other - end), 1) / 1024)
        return np.where(step < np.abs(other - end), np.where(other > end, step, -step), 0.0)[()]


def _at_end(
    function: Function, end: Array, other: Array, parameters: Sequence[Array], grad: Array
) -> Array:
    """A jump may sit on a limit and move with it, so the integrand counts as it is just inside."""
    if not np.isfinite(end):
        return 0.0
    if any(discontinuities(program, [0]) for _, program in function.source.programs):
        end = end + _inset(end, other)
    (value,) = function.retrying(lambda: function.inline(end, *parameters))
    return np.sum(np.real(np.conjugate(grad) * value))


def _by_parameters(
    integrand: Integrand,
    limits: Sequence[Array],
    points: Array,
    grad: Array,
    parameters: Sequence[Array],
    wanted: Sequence[int],
) -> list[Array]:
    function = integrand.function
    has_jumps, grads = _integrated(integrand, limits, points, grad, parameters, wanted)
    if not may_be_differentiated(*limits, grad, *parameters):
        return grads

    def gradients(x: Array, weights: Array, *inputs: Array) -> list[Array]:
        positions = [i + 1 for i in wanted]
        call = linearize(function.inline, [x, *inputs], positions)
        # The gradient jumps at each kink, but a rule may hide that behind a held value.
        program, _ = function.find(list(map(concretise_unguarded, (x, *inputs))))
        show_switches(program, with_every_kink(program, [0], poles=False), [x, *inputs])
        return [packed(call.vjp([np.reshape(weights, np.shape(call.outputs[0]))], positions))]

    found = [grads[i] for i in wanted]
    derived = replace(integrand, function=Derived(function, gradients))
    words = as_integral(packed(found), derived, limits, points, [grad, *parameters])
    if has_jumps != 0:
        words = without_gradient(
            words,
            "A second derivative is taken through a jump of an integrand that moves.",
            "Split the integral there: make that place a limit.",
        )
    parts = dict(zip(wanted, unpacked(words, [Form.of(concretise_unguarded(x)) for x in found])))
    return list(map(parts.get, range(len(parameters))))


def _integrated(
    integrand: Integrand,
    limits: Sequence[Array],
    points: Array,
    grad: Array,
    parameters: Sequence[Array],
    wanted: Sequence[int],
) -> tuple[Array, list[Array]]:
    """Whether a jump moves, and the gradients of the wanted parameters."""
    dtype = np.result_type(concretise_unguarded(grad), float)
    result = Form((np.size(grad),), dtype, np.ndarray)
    paths, cotangent = Paths(integrand.function, [0.0], result=result), packed([grad])
    weighting = np.zeros(1) if integrand.weighting is None else _method_for(integrand.weighting)
    rtol, (a, b) = min(max(integrand.epsrel, _TIGHTEST), _LOOSEST), limits

    def work() -> tuple[Array, list[Array]]:
        captured = Captured(paths, parameters, wanted)
        kind = _switches_of(captured)
        has_jumps, found = native.call(
            adaptive.gradient,
            NativeFunction(captured, adaptive.weighted, extra=result.words),
            NativeFunction(captured, jumps.sides) if kind else NO_FUNCTION,
            NativeFunction(captured, jumps.margin, [0], 1) if kind else NO_FUNCTION,
            *(captured.vector, captured.moving, len(captured.moving), cotangent, result.words),
            packed([a, b, a + _inset(a, b), b + _inset(b, a)] if kind else [a, b, a, b]),
            *(points, len(points), kind, weighting, integrand.epsabs, rtol, integrand.limit),
            *(native.Result((1,)), native.Result((len(captured.moving),))),
        )
        return has_jumps[0], captured.split(captured.spread(found))

    try:
        return paths.settle(work)
    except Abort as abort:
        _refuse(abort.code)


def _switches_of(captured: Captured) -> int:
    """Which kind the known paths have. Each point of a pinned path costs a call of the function."""
    kinds = [adaptive.NO_SWITCHES]
    for instance in captured.paths.instances:
        template, wanted = instance.template, [1 + i for i in captured.pieces(instance)]
        if template.pinned:
            kinds.append(adaptive.PINNED_SWITCHES * bool(switches(template.program, wanted, False)))
        elif found := jumps.switches_of(template):
            moving = template.program.dependents(wanted)
            moves = any(moving.intersection(each.equation.inputs) for each in found)
            kinds.append(adaptive.MOVING_SWITCHES if moves else adaptive.FIXED_SWITCHES)
    return max(kinds)


def _method_for(weighting: Mapping[str, Any]) -> native.Linked:
    method = partial(_with_weight, weighting)
    return native.Linked(np.array([float(id(method))]), (method,))


def _with_weight(
    weighting: Mapping[str, Any], f: Any, a: float, b: float, _: Any, __: int, *accuracy: Any
) -> tuple[float, float, int]:
    """`quad` with a weight, with the arguments and results of a method of `Quadpack`."""
    value, error, _, *trouble = integrate.quad(f, a, b, (), 1, *accuracy, **weighting)
    return value, np.inf if trouble and "probably divergent" in trouble[0] else error, 0


_REFUSALS = {
    jumps.COINCIDENT: (
        "An integrand with two switches at the same place, which move apart,",
        "Start from values that differ, or split the integral there.",
    ),
    jumps.NO_SURFACE: (
        "An integrand that jumps where no comparison says how that place moves",
        "Write the switch as a comparison in NumPy, or make that place a limit.",
    ),
    adaptive.TOO_MANY_SWITCHES: (
        "An integrand whose switches move, and go on without end,",
        "Integrate over a finite number of them.",
    ),
    adaptive.WEIGHTED_JUMP: (
        "An integral with a weight, whose integrand has a jump that moves,",
        "Multiply the weight into the integrand.",
    ),
}
_DIVERGES = (
    "An integral whose integrand has a derivative that cannot be integrated",
    "Change variables so that no singular point moves, or name such points with `points`.",
)


def _refuse(code: int) -> NoReturn:
    if code == UNKNOWN_PATH:
        raise new_path()
    unsupported(*_REFUSALS.get(code, _DIVERGES))
