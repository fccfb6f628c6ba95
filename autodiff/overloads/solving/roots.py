"""The derivative of a root, by the implicit function theorem.

Where r(x, p) = 0, a cotangent g of x gives p the cotangent -(∂r/∂p)ᵀ (∂r/∂x)⁻ᵀ g.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np
import scipy

from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging.any_path import linearize_on_any_path
from autodiff.staging.callers import Caller
from autodiff.staging.function import Derived, Function, NewPath, confirm
from autodiff.staging.recorder import attaching
from autodiff.tape import detached, is_watched
from autodiff.tape.context import mark_iteration
from autodiff.tape.extend import Linearization, linearize
from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register
from gradients.rules.solves import solve

_SMALL = 300  # unknowns, up to which the Jacobian is written out at once
_LARGE = 5000  # unknowns, above which it never is
_SINGULAR = 1e14  # a condition number

_root = attaching("solver.root")


def as_root(
    value: Array,
    residual: Function,
    parameters: Sequence[Array],
    scale: Array,
    doubtful: bool = False,
) -> Array:
    """`value`, which moves with the parameters so that `residual(value, *parameters)` stays zero.

    `scale` is a size for the unknowns, beside their own. Convergence is judged against both.
    If it is watched, it stands for a starting point, which only a root does not move with.
    A `doubtful` solver may have stopped before its tolerance was met.
    """
    tolerance = tolerance_for(scale, doubtful)
    return _root(value, scale, *parameters, residual=residual, tolerance=tolerance)


def tolerance_for(scale: Array, doubtful: bool) -> float:
    """How long one more Newton step may be, relative to the size of the unknowns."""
    return 1e-7 if doubtful and is_watched(scale) else 1e-3


def gradient_of(objective: Function) -> Function:
    """The residual that vanishes at an optimum of `objective`."""

    def gradient(*inputs: Array) -> list[Array]:
        call = linearize(lambda *x: objective.inline(*x)[:1], inputs, [0])
        return call.vjp([np.ones(np.shape(call.outputs[0]))], [0])

    return Derived(objective, gradient)


@register("solver.root", unused_inputs=(0,))
def root_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    residual, x, (_, scale, *parameters) = op.attrs["residual"], operand(op.outputs[0]), op.inputs
    moving = [i - 1 for i in range(1, len(op.inputs)) if i not in op.skip_input_indices]
    wanted = [i for i in moving if i]

    def gradients() -> list[Array]:
        root = Root(residual, x, parameters, wanted, grad)
        check_converged(x, root.newton_step(), scale, op.attrs["tolerance"])
        return root.through_residual(root.adjoint(grad))

    found = dict(zip(wanted, residual.retrying(gradients))) if moving else {}
    return [None, None, *[found.get(i + 1) for i in range(len(parameters))]]


def check_converged(x: Array, step: Array, scale: Array, tolerance: float) -> None:
    """One more Newton step tells whether `x` is a simple root at all."""
    if not np.max(np.abs(step)) <= tolerance * (np.max(np.abs(x)) + scale) + 1e-7:
        refuse_unconverged()


class Root:
    """A residual, linearised at its root `x`. It solves with the Jacobian J = ∂r/∂x.

    A diagonal J is divided by, and a small one is written out. A large one stays matrix-free,
    unless its Krylov iteration stalls. `wanted` counts the parameters from 1, and `grad` is the
    cotangent that `adjoint` will get.
    """

    def __init__(
        self,
        residual: Function,
        x: Array,
        parameters: Sequence[Array],
        wanted: Sequence[int],
        grad: Array = None,
    ) -> None:
        self.residual, self.x, self.parameters, self.wanted = residual, x, parameters, wanted
        self.call = linearize_on_any_path(residual, [x, *parameters], [0, *wanted], grad)
        self.value = operand(self.call.outputs[0])
        (slope,) = self.call.vjp([np.ones(self.value.shape)], [0])
        is_scalar = x.size == 1 and x.dtype.kind != "c"
        self.diagonal = slope if is_scalar or self._has_diagonal(slope) else None

    def newton_step(self) -> Array:
        """J⁻¹ r, which leads from `x` to a better root when it is subtracted."""
        return self._solve(np.reshape(self.value, self.x.shape), transposed=False)

    def adjoint(self, grad: Array) -> Array:
        """The cotangent -J⁻ᵀ grad of the residual."""
        return -np.reshape(self._solve(grad, transposed=True), self.value.shape)

    def through_residual(self, cotangent: Array) -> list[Array]:
        """The gradients that a cotangent of the residual gives the wanted parameters."""
        return self.call.vjp([cotangent], self.wanted) if self.wanted else []

    def _has_diagonal(self, slope: Array) -> bool:
        """Whether each residual depends on its own unknown alone, as in `newton` on an array."""
        probe = generic(slope)
        (found,) = self.call.vjp([probe.reshape(self.value.shape)], [0])
        return bool(np.max(np.abs(found - probe * slope) - 1e-13 * np.abs(found)) <= 0)

    def _solve(self, right: Array, transposed: bool) -> Array:
        if self.diagonal is not None:
            return right / self.diagonal
        if self.x.size > _SMALL and "_matrix" not in vars(self):
            if (found := self._iterate(right, transposed)) is not None:
                return found
            if self.x.size > _LARGE:
                refuse_unconverged()
        found = _solved(self._matrix.T if transposed else self._matrix, _as_real(right, self.x))
        size = self.x.size
        return np.reshape(
            found[:size] + 1j * found[size:] if len(found) > size else found, self.x.shape
        )

    @cached_property
    def _matrix(self) -> Array:
        matrix = jacobian_of(self.call)
        # Rounding hides that a matrix is singular, but for the size of a solution.
        sizes = np.abs(detached(matrix))
        rows = np.max(sizes, axis=1)
        with np.errstate(all="ignore"):
            columns = np.max(sizes / rows[:, None], axis=0)
        if not np.max(np.abs(_solved(matrix, rows * generic(rows))) * columns) < _SINGULAR:
            refuse_unconverged()
        return matrix

    def _iterate(self, right: Array, transposed: bool) -> Array | None:
        residual, shape = self.residual, self.x.shape

        def product(vector: Array, *inputs: Array) -> list[Array]:
            call = linearize(residual.inline, inputs, [0])
            if transposed:
                return call.vjp([np.reshape(vector, np.shape(call.outputs[0]))], [0])
            return [np.reshape(call.jvp([vector])[0], shape)]

        operator, inputs = Derived(residual, product), [self.x, *self.parameters]
        replayed, converged, found = _krylov(right, *inputs, operator=operator)
        confirm(replayed)
        misfit = Derived(operator, lambda w, right, *rest: [product(w, *rest)[0] - right])
        return as_root(found, misfit, [right, *inputs], np.inf) if converged else None


def jacobian_of(call: Linearization) -> Array:
    """The matrix of a call's one output by its first input. A complex number is two real ones."""
    value, rows = operand(call.outputs[0]), []
    for unit in (1, 1j) if value.dtype.kind == "c" else (1,):
        for index in range(value.size):
            mark_iteration()
            seed = unit * (np.arange(value.size) == index).reshape(value.shape)
            rows.append(_as_real(call.vjp([seed], [0])[0], value))
    mark_iteration()
    return operand(rows)


def generic(like: Array, seed: int = 0) -> np.ndarray:
    """Fixed numbers between 1 and 2 that are in no special relation to each other."""
    noise = np.random.default_rng(seed).uniform(1, 2, (2, *np.shape(like)))
    return noise[0] + 1j * noise[1] if np.iscomplexobj(like) else noise[0]


def _as_real(z: Array, like: Array) -> Array:
    z = np.ravel(z)
    return np.concatenate([np.real(z), np.imag(z)]) if like.dtype.kind == "c" else z


def _solved(matrix: Array, right: Array) -> Array:
    try:
        return solve(matrix, right[:, None])[:, 0]
    except np.linalg.LinAlgError:
        refuse_unconverged()


def _solve_by_krylov(right: Array, x: Array, *parameters: Array, operator: Function) -> Array:
    """Whether every path was known, whether the iteration converged, and the solution."""
    exact, caller = np.result_type(x, float), Caller(operator, lambda: (x, *parameters))

    def product(vector: np.ndarray) -> np.ndarray:
        given = np.ascontiguousarray(vector, float).view(exact).reshape(x.shape).astype(x.dtype)
        program, slots = caller.find([given])
        return slots[program.outputs[0]].astype(exact, order="C").ravel().view(float)

    try:
        with np.errstate(all="ignore"):
            target = np.array(right, exact, order="C").ravel().view(float)
            converged, found = _restarted(product, target, np.finfo(x.dtype).eps ** 0.75)
    except NewPath:
        return np.False_, np.False_, np.zeros_like(x)
    return np.True_, np.bool_(converged), found.view(exact).reshape(x.shape).astype(x.dtype)


def _restarted(
    product: Callable[[np.ndarray], np.ndarray], target: np.ndarray, rtol: float
) -> tuple[bool, np.ndarray]:
    """Run GCROT for as long as it makes headway. Rounding may stop it a little short of `rtol`."""
    size, length = len(target), float(np.linalg.norm(target))
    if not 0 < length < np.inf:
        return True, 0 * target
    operator = scipy.sparse.linalg.LinearOperator((size, size), product, dtype=float)
    found, misfit, before, recycled = np.zeros(size), 1.0, np.inf, list[Array]()
    while rtol < misfit < before / 2:
        found, _ = scipy.sparse.linalg.gcrotmk(
            operator, target / length, found, rtol=rtol / 2, maxiter=30, m=30, CU=recycled
        )
        misfit, before = float(np.linalg.norm(product(found) - target / length)), misfit
    return misfit <= 1e3 * rtol, length * found


_krylov = Primitive("solver.krylov", _solve_by_krylov, builtin=False)
constant("solver.krylov")


def refuse_unconverged() -> NoReturn:
    unsupported(
        "A solver's result that is not a simple root, or not a strict optimum,",
        "Check that the solver converged and that the solution is unique, tighten its tolerance, "
        "or start it elsewhere. To hold the result constant, pass it through ad.stop_gradient.",
    )
