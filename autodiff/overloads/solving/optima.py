"""The derivative of an optimum under bounds and constraints, by the KKT conditions.

The problem is to minimise f(x) where lower ≤ (x, c(x)) ≤ upper. Each entry of (x, c) is a *row*,
so a bound is a constraint like any other. A row has a *gap* from its nearer limit, and a *force*,
its Lagrange multiplier: for the Lagrangian L = f + λ·c, the forces are (∂L/∂x, -λ).

On the active set the gap is zero, and elsewhere the force is. That makes (x, λ) a root. The other
of the two is the row's *margin*. Where a margin is zero too, the active set is degenerate.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from autodiff.overloads.solving.roots import (
    Root,
    check_converged,
    generic,
    jacobian_of,
    refuse_unconverged,
    tolerance_for,
)
from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function
from autodiff.staging.recorder import attaching
from autodiff.tape import detached
from autodiff.tape.extend import linearize
from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register
from gradients.rules.solves import solve

_ROUNDS = 12  # of correcting the active set

_optimum = attaching("solver.optimum")


class Problem(NamedTuple):
    """A problem of minimisation, as functions of its parameters.

    Attributes:
        values: `values(x, *parameters)` is one vector: the objective, and then the constraints.
        limits: `limits(*parameters)` are the lower and the upper limits of all rows.
        reach: How far from a limit its solver may stop, relative to the size of the unknowns.
    """

    values: Function
    limits: Callable[..., Sequence[Array]]
    reach: float = 1e-3


def as_optimum(
    value: Array,
    problem: Problem,
    parameters: Sequence[Array],
    scale: Array,
    doubtful: bool = False,
) -> Array:
    """`value`, which moves with the parameters so that it stays optimal. See `as_root`."""
    tolerance = tolerance_for(scale, doubtful)
    return _optimum(value, scale, *parameters, problem=problem, tolerance=tolerance)


@register("solver.optimum", unused_inputs=(0,))
def optimum_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    problem, (_, scale, *parameters) = op.attrs["problem"], op.inputs
    x = np.ravel(operand(op.outputs[0]))
    wanted = [i for i in range(len(parameters)) if i + 2 not in op.skip_input_indices]

    def gradients() -> list[Array]:
        point = _Point(problem, x, parameters, np.max(np.abs(x)) + scale)
        face = point.active_face(wanted)
        check_converged(x, face.step[: x.size], scale, op.attrs["tolerance"])
        if wanted and np.any(face.weak):
            face.check_degenerate()
        seed = np.concatenate([np.ravel(grad), np.zeros(len(point.slopes))])
        return face.root.through_residual(face.root.adjoint(seed))

    found = dict(zip(wanted, problem.values.retrying(gradients)))
    return [None, None, *[found.get(i) for i in range(len(parameters))]]


class _Point:
    """A solver's result, with the first derivatives of the problem there."""

    def __init__(
        self, problem: Problem, x: Array, parameters: Sequence[Array], size: Array
    ) -> None:
        self.problem, self.x, self.parameters, self.size = problem, x, parameters, size
        call = linearize(problem.values.inline, [x, *parameters], [0])
        jacobian = jacobian_of(call)
        self.gradient, self.slopes = jacobian[0], jacobian[1:]
        self.rows = np.concatenate([x, call.outputs[0][1:]])
        self.lower, self.upper = problem.limits(*parameters)
        self.is_equality = self.lower == self.upper

    def through_rows(self, distance: Array) -> Array:
        """How far each row can move when each unknown moves by `distance`."""
        return np.concatenate([distance, np.abs(self.slopes) @ distance])

    def active_face(self, wanted: Sequence[int]) -> "_Face":
        """Guess the active set, and correct it until a Newton step on it breaks no condition.

        Solvers stop short of the limits that hold them, so nearness alone would not tell.
        """
        below, above = self.rows - self.lower, self.upper - self.rows
        unit = self.through_rows(np.ones(self.x.size)) * self.size
        at_lower, gap = below <= above, np.minimum(below, above)
        near = self.is_equality | (gap <= self.problem.reach * unit + 1e-12)
        if not len(self.slopes):
            near = near & (((self.gradient > 0) == at_lower) | (gap <= 1e-9 * unit))
        for _ in range(_ROUNDS):
            if len(self.slopes):
                flags = near, at_lower, self.is_equality
                active, at_lower = _independent(self.gradient, self.slopes, *flags)
            else:
                active, at_lower = near, np.where(self.is_equality, self.gradient > 0, at_lower)
            face = _Face(self, active, at_lower, wanted)
            if not np.any(face.pulls | face.violated):
                return face
            near = (near & ~face.pulls) | face.violated
            at_lower = np.where(face.violated, face.is_nearer_lower, at_lower)
        refuse_unconverged()

    def multipliers(self, active: Array) -> Array:
        """The λ that leave no force on the free unknowns. They move with `x`, to every order."""
        size = self.x.size
        if not len(self.slopes):
            return np.zeros(0)
        slopes = np.where(active[size:, None] & ~active[:size], self.slopes, 0)
        normal = slopes @ slopes.T + np.diag(~active[size:])
        return -solve(normal, slopes @ np.where(active[:size], 0, self.gradient)[:, None])[:, 0]


class _Face:
    """The KKT conditions for one active set, and what a Newton step on them shows.

    Attributes:
        pulls: The active rows whose force has the wrong sign.
        violated: The other rows that end beyond a limit.
        weak: The rows whose margin is zero, as far as can be told.
    """

    def __init__(
        self, point: _Point, active: Array, at_lower: Array, wanted: Sequence[int]
    ) -> None:
        problem, size = point.problem, point.x.size
        z = np.concatenate([point.x, point.multipliers(active)])
        inputs = [active, at_lower, *point.parameters]
        self.wanted = [i + 3 for i in wanted]
        residual = Derived(problem.values, partial(_conditions, problem, size, False))
        self.root = Root(residual, z, inputs, self.wanted)
        with np.errstate(all="ignore"):
            self.step = self.root.newton_step()
        if not np.all(np.isfinite(self.step)):
            refuse_unconverged()

        self._margins = partial(_conditions, problem, size, True), [z, *inputs]
        along = linearize(partial(_forces_and_rows, problem, size), [z, *point.parameters], [0])
        forces, rows = (x - dx for x, dx in zip(along.outputs, along.jvp([self.step])))
        # How far the corrected point may still be from the optimum, and what that does to each.
        error = 1e-10 * np.abs(point.x) + 1e-3 * np.abs(self.step[:size]) + 1e-13 * point.size
        shaken = along.jvp([np.concatenate([error * generic(error), np.zeros(len(z) - size)])])[0]
        finite = np.where(np.isfinite(point.gradient), np.abs(point.gradient), 0)
        by_unknown = np.abs(shaken[:size]) + 1e-12 * np.max(finite)
        squares = np.sum(point.slopes**2, axis=1)
        by_row = np.abs(point.slopes) @ by_unknown / np.where(squares > 0, squares, 1)
        force_error = np.concatenate([by_unknown, by_row])
        gap_error = point.through_rows(error) + 1e-12 * np.abs(rows)

        below, above = rows - point.lower, point.upper - rows
        gap, self.is_nearer_lower = np.minimum(below, above), below <= above
        one_sided = active & ~point.is_equality
        self.pulls = one_sided & (np.where(at_lower, forces, -forces) < -force_error)
        self.violated = ~active & (gap < -gap_error)
        self.weak = (one_sided & (np.abs(forces) <= force_error)) | (~active & (gap <= gap_error))

    def check_degenerate(self) -> None:
        """Refuse if a margin that is zero moves with a parameter: the optimum has a kink there.

        One that stays zero does no harm, as with a redundant equation.
        """
        margins = linearize(*self._margins, [0, *self.wanted])
        seed = np.where(self.weak, generic(self.step), 0)
        by_z, *direct = margins.vjp([seed], [0, *self.wanted])
        weights = detached(self.root.adjoint(by_z))
        typical = self.root.through_residual(np.max(np.abs(weights)) * generic(weights, 1))
        for first, second, size in zip(direct, self.root.through_residual(weights), typical):
            if not np.all(np.abs(first + second) <= 1e-8 * (np.abs(first) + np.abs(size))):
                unsupported(
                    "An optimum with a degenerate active set, where a constraint is met exactly "
                    "but holds nothing back, or follows from the others,",
                    "The optimum has a kink there. Remove redundant constraints, or move the "
                    "parameters a little.",
                )


def _forces_and_rows(problem: Problem, size: int, z: Array, *parameters: Array) -> list[Array]:
    x, multipliers = z[:size], z[size:]
    call = linearize(problem.values.inline, [x, *parameters], [0])
    (slope,) = call.vjp([np.concatenate([np.ones(1), multipliers])], [0])
    return [np.concatenate([slope, -multipliers]), np.concatenate([x, call.outputs[0][1:]])]


def _conditions(
    problem: Problem,
    size: int,
    margins: bool,
    z: Array,
    active: Array,
    at_lower: Array,
    *rest: Array,
) -> list[Array]:
    """For each row what vanishes at the optimum; or with `margins`, the other."""
    forces, rows = _forces_and_rows(problem, size, z, *rest)
    gaps = rows - np.where(at_lower, *problem.limits(*rest))
    return [np.where(active, forces, gaps) if margins else np.where(active, gaps, forces)]


def _choose_independent(
    gradient: Array, slopes: Array, near: Array, at_lower: Array, is_equality: Array
) -> tuple[Array, Array]:
    """As many of the `near` rows as are linearly independent, and the side of each.

    Those come first that can hold the gradient with forces of the right sign.
    """
    rows = np.flatnonzero(near)
    normals = np.concatenate([np.eye(len(gradient)), slopes])[rows]
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    normals = np.where(at_lower[rows, None], normals, -normals) / np.where(lengths, lengths, 1)
    active, at_lower, both = np.zeros_like(near), at_lower.copy(), is_equality[rows]
    if not len(rows) or not np.all(np.isfinite(normals)):
        return active, at_lower
    cone = np.concatenate([normals, -normals[both]]).T
    target = np.nan_to_num(gradient, posinf=0, neginf=0)
    forces = scipy.optimize.nnls(cone, target, maxiter=100 * cone.shape[1])[0]
    net = forces[: len(rows)].copy()
    net[both] -= forces[len(rows) :]
    at_lower[rows[net < 0]] ^= True
    basis = np.zeros((0, len(gradient)))
    for i in np.lexsort((-np.abs(net), ~both)):
        rest = normals[i] - basis.T @ (basis @ normals[i])
        rest -= basis.T @ (basis @ rest)
        if (length := np.linalg.norm(rest)) > 1e-7:
            active[rows[i]], basis = True, np.concatenate([basis, [rest / length]])
    return active, at_lower


_independent = Primitive("solver.independent_rows", _choose_independent, builtin=False)
constant("solver.independent_rows")
