"""`check_gradients`: values, derivatives of each order, low precision, and each other mode."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.jit import jit
from autodiff.follow import follow
from autodiff.tape import Tensor, parameters
from autodiff.testing.comparison import Comparison, directions
from autodiff.testing.monitors import Log, WriteGuard
from autodiff.testing.problem import Function, Problem, RecordedProblem
from autodiff.testing.tolerances import Tightening
from autodiff.testing.values import (
    EPSILON,
    dot,
    epsilon_of,
    is_inexact,
    largest,
    moved,
    plain_copy,
    random_like,
    terms,
    widened,
)
from autodiff.transforms.derivatives import jacobian, jvp
from autodiff.transforms.vmap.mapping import always_vectorised
from gradients.errors import refusal
from gradients.operation import Array


def check_gradients(
    f: Callable[..., Any],
    *args: Any,
    order: int = 1,
    rtol: float | None = None,
    jit: bool = False,
    forward: bool = False,
    vmap: bool = False,
    sparse: bool = False,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` agree with differences.

    The error names the operation at fault, the line that ran it and the worst entry; or says
    that the point is a kink, or that a solver's tolerance is too loose for differences; or
    names a rule that writes to its arguments.

    Every float and complex leaf of `args` is checked, each along random directions, so the cost
    does not grow with the number of entries. Other leaves are passed as they are. The result of
    `f` can be any pytree of arrays.

    Args:
        order: Check each derivative up to this one.
        rtol: The relative error allowed: by default 1e-7 in double precision, 1e-3 in single.
        jit: Also check that compiled derivatives equal the eager ones.
        forward: Also check that forward mode agrees with the gradient.
        vmap: Also check that a batch of nearby points gives each one's values and gradient.
        sparse: Also check that the sparse Jacobian agrees with the gradient, so lacks no entry.

    Examples:
        >>> ad.testing.check_gradients(np.linalg.norm, np.array([3.0, 4.0]), order=2)
        >>> ad.testing.check_gradients(np.abs, 0.0)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        AssertionError: The gradient cannot be checked at this point: along args[0] there is...
    """
    __tracebackhide__ = True
    if not isinstance(order, int) or order < 1 or not (rtol is None or rtol >= 0):
        raise refusal(
            f"check_gradients got order={order!r} and rtol={rtol!r}.",
            "Pass an order of 1 or more, and an rtol that is None or not negative.",
            also=ValueError,
        )
    function, point, names = _flattened(f, args)
    rng = np.random.default_rng(0)
    for level in range(1, order + 1):
        problem = Problem(function, list(map(widened, point)), rng)
        check = _Check(problem, names, level, rtol)
        complaint = (
            check.values()
            or check.differences_or_tolerances(rng)
            or check.own_precision(point)
            or (jit and check.compiled(point, rng))
            or (forward and check.forward(rng))
            or (vmap and check.batched(rng))
            or (sparse and check.sparse())
        )
        if complaint:
            raise AssertionError(complaint)
        function = problem.gradient


def _flattened(f: Callable[..., Any], args: Any) -> tuple[Function, list[Array], list[str]]:
    """`f` as a function of the inexact leaves of `args`; those leaves; and their names."""
    leaves, nesting = parameters.flatten(args)
    chosen = [i for i, leaf in enumerate(leaves) if is_inexact(leaf)]
    if not chosen:
        raise refusal(
            "None of the arguments holds a float, so there is no gradient to check.",
            "Write check_gradients(f, x, y), and 2.0 for 2.",
            also=TypeError,
        )

    def function(point: Sequence[Array]) -> list[Array]:
        given = [x.copy("K") if type(x) is np.ndarray and not is_inexact(x) else x for x in leaves]
        for position, value in zip(chosen, point):
            given[position] = value
        called = follow(f) if isinstance(point[0], Tensor) else f
        result = called(*parameters.instantiate(nesting, given, leaves))
        results = list(filter(is_inexact, parameters.flatten(result)[0]))
        if not results:
            raise refusal(
                "The function returns no floats, so there is no gradient to check.",
                "Return floats or arrays, alone or in tuples, lists and dicts.",
                also=TypeError,
            )
        return results

    paths = nesting.paths()
    names = ["args" + "".join(map(_step, paths[i])) for i in chosen]
    return function, [plain_copy(leaves[i]) for i in chosen], names


def _step(key: Any) -> str:
    return f".{key}" if type(key) is parameters.Field else f"[{key!r}]"


class _Check:
    """The checks of one order. Each returns its complaint, if it has one."""

    def __init__(self, problem: Problem, names: list[str], order: int, rtol: float | None) -> None:
        self.problem, self.names, self.rtol = problem, names, rtol
        self.subject = f"derivative of order {order}" if order > 1 else "gradient"
        if order == 1 and not problem.is_scalar:
            self.subject += " of a randomly weighted sum of the results"
        with WriteGuard() as guard:
            self.results, gradient = problem.record(problem.point)
            self.gradient = gradient()
        self.epsilon = guard.epsilon
        self.noise = cache(lambda: Log(problem, problem.point).noise())

    def _tolerance(self, values: Sequence[Array] = ()) -> float:
        epsilon = max(self.epsilon, epsilon_of(values))
        default = 1e-7 if epsilon == EPSILON else 1e-3 if epsilon < 1e-6 else 5e-2
        return default if self.rtol is None else self.rtol

    def values(self) -> str | None:
        values = self.problem.values
        if list(map(np.shape, values)) != list(map(np.shape, self.results)):
            return "The function's results have other shapes under a tape than without one."
        if any(map(np.size, values)) and not any(map(np.any, self.problem.weights)):
            return f"The {self.subject} cannot be checked at this point: no result is finite."
        names = [f"result {i}" for i in range(len(values))]
        difference = self._difference(names, self.results, values, self._tolerance())
        return difference and (
            f"The function gives other values under a tape than without one: {difference}\n"
            "If it draws random numbers or keeps state, make each call start from the same."
        )

    def differences(self, rng: np.random.Generator) -> str | None:
        rtol = self._tolerance()
        for which, (value, gradient) in enumerate(zip(self.problem.point, self.gradient)):
            for direction in directions(rng, value) if np.size(value) else ():
                comparison = Comparison(self.problem, which, direction, gradient)
                if not comparison.agrees_at_once(rtol):
                    with np.errstate(all="ignore"):
                        noise, name = self.noise(), self.names[which]
                        complaint = comparison.complaint(rtol, noise, self.subject, name)
                    if complaint:
                        return complaint
        return None

    def differences_or_tolerances(self, rng: np.random.Generator) -> str | None:
        """A complaint that goes away with tighter solvers is about those, and not the gradient."""
        if (complaint := self.differences(rng)) is None:
            return None
        with Tightening() as tightening, warnings.catch_warnings(action="ignore"):
            try:
                problem = RecordedProblem(self.problem.function, self.problem.point, rng)
                if not tightening.solvers:
                    return complaint
                if _Check(problem, self.names, 1, self.rtol).differences(rng):
                    return complaint
            except Exception:  # a solver cannot reach that tolerance
                return complaint
        return (
            f"The {self.subject} and differences disagree only because a solver's tolerance is "
            "loose. The gradient is that of the exact problem, whereas differences see the "
            "solver's errors. They agree with\n" + "\n".join(tightening.solvers)
        )

    def own_precision(self, point: list[Array]) -> str | None:
        """Differences need double precision, so a lower one is compared with that."""
        if epsilon_of(point) == EPSILON:
            return None
        gradient, rtol = self.problem.gradient(point), self._tolerance(point)
        difference = self._difference(self.names, gradient, self.gradient, rtol, point)
        return difference and (
            f"The {self.subject} is right in double precision, but not in the arguments' own: "
            f"{difference}\nEither rounding errors grow too much, or a rule depends on the dtype."
        )

    def compiled(self, point: list[Array], rng: np.random.Generator) -> str | None:
        compiled = jit(self.problem.gradient)
        # The first call records. Only later ones run compiled code.
        nearby = [moved(x, 1e-4 * largest(x) * random_like(rng, x)) for x in point]
        for at in (point, point, nearby):
            eager, rtol = self.problem.gradient(at), self._tolerance(point)
            difference = self._difference(self.names, compiled(at), eager, rtol, point)
            if difference:
                return f"The {self.subject} under ad.jit differs from the eager one: {difference}"
        return None

    def forward(self, rng: np.random.Generator) -> str | None:
        """The weighted derivative along a direction is that direction times the gradient."""
        problem = self.problem
        for which, (name, gradient) in enumerate(zip(self.names, self.gradient)):
            direction = np.where(np.isfinite(gradient), random_like(rng, gradient), 0)[()]
            along = [direction if i == which else None for i in range(len(self.names))]
            tangents = jvp(problem.on_copies, (problem.point,), (along,))[1]
            parts = [*map(terms, problem.weights, tangents), -terms(direction, gradient)]
            found, wanted = sum(map(dot, problem.weights, tangents)), dot(direction, gradient)
            allowed = self._tolerance() * max(map(largest, parts))
            error = abs(found - wanted)
            if not (error <= allowed or error <= allowed + 100 * self.noise()):
                return (
                    f"Forward mode disagrees with the {self.subject}: along a random direction of "
                    f"{name} it gives {found:.9g}, and the gradient {wanted:.9g}.\n"
                    "A rule has to be linear in its cotangents, and elementwise if it says so."
                )
        return None

    def batched(self, rng: np.random.Generator) -> str | None:
        problem = self.problem
        nearby = [moved(x, 1e-6 * x * rng.uniform(-1, 1)) for x in problem.point]
        batch = [np.stack(pair) for pair in zip(problem.point, nearby)]
        checks: list[tuple[Function, str, Sequence[Array]]] = [
            (problem.on_copies, "result", []),
            (problem.gradient, self.subject, problem.point),
        ]
        for function, subject, point in checks:
            found = always_vectorised(function)(batch)
            for row, at in enumerate((problem.point, nearby)):
                wanted = function(list(map(plain_copy, at)))
                names = [f"leaf {i}" for i in range(len(wanted))]
                own = [x[row] for x in found]
                if difference := self._difference(names, own, wanted, self._tolerance(), point):
                    return f"The {subject} under ad.vmap differs from that of a loop: {difference}"
        return None

    def sparse(self) -> str | None:
        problem = self.problem

        def parts(arrays: Sequence[Array]) -> list[Array]:
            return [p for x in arrays for p in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]

        rows = jacobian(lambda point: parts(problem.on_copies(point)), sparse=True)(problem.point)
        found = [np.zeros_like(x) for x in self.gradient]
        for weights, blocks in zip(parts(problem.weights), rows):
            used = np.flatnonzero(weights)  # a result that is not finite has no weight
            for total, block in zip(found, blocks):
                total += np.reshape(np.ravel(weights)[used] @ block[used], total.shape)
        difference = self._difference(
            self.names, found, self.gradient, self._tolerance(), problem.point
        )
        return difference and (
            f"The sparse Jacobian disagrees with the {self.subject}: {difference}\n"
            "A rule that says it is elementwise, and is not, makes the pattern lack entries."
        )

    def _difference(
        self,
        names: Sequence[str],
        found: Sequence[Array],
        wanted: Sequence[Array],
        rtol: float,
        point: Sequence[Array] = (),
    ) -> str | None:
        """The worst entry of the first array that differs. Gradients come with their `point`."""
        for position, (name, a, b) in enumerate(zip(names, found, wanted)):
            with np.errstate(all="ignore"):
                same = (a == b) | (np.isnan(a) & np.isnan(b))
                errors = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf))
            excess = np.max(errors, initial=0) - rtol * largest(b)
            # Where terms cancel, all that is left is rounding error.
            size = (largest(point[position]) or 1.0) if point else 1.0
            growth = epsilon_of(point) / self.epsilon if point else 1.0
            if excess > 0 and excess > 100 * self.noise() * max(growth, 1) / size:
                place = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
                entry = f"{name}{list(place) if place else ''}"
                return f"at {entry}, {np.asarray(a)[place]:.9g} and {np.asarray(b)[place]:.9g}."
        return None
