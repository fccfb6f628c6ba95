"""The rules of the solution of an initial value problem.

With few sources the solution's whole Jacobian comes from the tangent equations, and a cotangent is
multiplied by it. With many, each cotangent is taken back by the adjoint equation. The derivative of
either is made of tangents, which solve a larger equation of the same kind, so every order works.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from autodiff.overloads.solving.callbacks import Callback
from autodiff.overloads.solving.iterates import without_gradient
from autodiff.overloads.solving.ode import crossings, sensitivities, stepper, values
from autodiff.overloads.solving.ode.jumps import across_jumps
from autodiff.overloads.solving.ode.newton_matrix import NO_MATRIX
from autodiff.overloads.solving.ode.radau import Radau
from autodiff.overloads.solving.ode.runge_kutta import DOP853
from autodiff.overloads.solving.ode.sliding import sliding
from autodiff.overloads.solving.ode.system import EXPLICIT, SMALL, System
from autodiff.overloads.solving.switches import discontinuities
from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging import compiled, native
from autodiff.staging.compiled import NO_FUNCTION, Captured, NativeFunction, Paths
from autodiff.staging.function import new_path
from autodiff.staging.recorder import attaching, may_be_differentiated
from autodiff.staging.subset import Abort
from autodiff.staging.templates import Form, packed, unpacked
from autodiff.tape import Tensor, concretise_unguarded
from autodiff.tape.context import is_tracing, mark_iteration
from autodiff.tape.extend import linearize, node_of
from gradients.operation import Array, ForwardOperation
from gradients.registry import ALL, register

_LOOSEST, _TIGHTEST = 1e-7, 1e-12  # the relative tolerance of a derivative
_MOST_SLIDING = 3  # switches

_solution = attaching("solver.ode_solution")
_adjoint = attaching("solver.ode_adjoint")

Directions = Callable[[Captured], tuple[Array, Array]]
"""Gives a row for each tangent: of y0, and of the parameters."""


@dataclass(frozen=True)
class Problem:
    """An equation with its start, which may be watched, and the `marks` of its Slowdowns."""

    system: System
    y0: Array
    t0: Array
    captured: Sequence[Array]
    marks: Array

    def through(self, states: Array, times: Array, copied_start: bool = False) -> Array:
        """`states`, with one row for each of the ordered `times`, as this problem's solution.

        With `copied_start`, the first row is y0 before the right-hand side could write to it.
        """
        inputs = self.y0, self.t0, times, *self.captured, self.marks
        return _solution(states, *inputs, system=self.system, memo={})

    def rates_at(self, times: Array, states: Array) -> Array:
        system = self.system
        if may_be_differentiated(times, states, *self.captured):
            rows = []
            for t, y in zip(times, states):
                mark_iteration()
                rows += system.function.retrying(lambda: system.rates(t, y, *self.captured))  # noqa: B023
            mark_iteration()
            return packed([operand(rows)]).reshape(len(times), -1)

        def work() -> list[Array]:
            captured, shape = Captured(system.paths, self.captured), (len(times), system.size)
            given = NativeFunction(captured), captured.vector, times, packed([states]), *shape
            return native.call(values.rates_at, *given, native.Result(shape))

        return system.paths.settle(work)[0]


@register("solver.ode_solution", unused_inputs=(0,))
def ode_solution_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    system, skipped = op.attrs["system"], op.skip_input_indices
    _, y0, t0, times, *captured, marks = op.inputs
    system.function.check_repeatable()
    problem, cotangents = (
        Problem(system, y0, t0, captured, marks),
        packed([grad]).reshape(len(times), -1),
    )
    wanted, starts = (
        [i for i in range(len(captured)) if i + 4 not in skipped],
        not {1, 2} <= skipped,
    )
    grads: list[Array] = [None] * len(op.inputs)
    if wanted or starts:
        by_start, grads[4:-1] = _pulled_back(problem, times, cotangents, wanted, starts, op)
        if 1 not in skipped:
            grads[1] = unpacked(by_start, [system.state])[0]
        if 2 not in skipped:
            grads[2] = -np.sum(by_start * problem.rates_at(np.reshape(t0, 1), y0[None])[0])
    if 3 not in skipped:
        grads[3] = np.sum(cotangents * problem.rates_at(times, op.outputs[0]), axis=1)
    return grads


def _pulled_back(
    problem: Problem,
    times: Array,
    cotangents: Array,
    wanted: Sequence[int],
    starts: bool,
    op: ForwardOperation,
) -> tuple[Array, list[Array]]:
    """The gradient of y0 as a packed vector, if `starts`, and those of the captured values."""
    n, memo = problem.system.size, op.attrs["memo"]
    first = n if starts else 0
    key = (tuple(wanted), starts, is_tracing(), *map(_identity, op.inputs[1:]))
    if key not in memo:  # the rows of a Jacobian share their tangents
        captured = Captured(problem.system.paths, problem.captured, wanted)
        columns = first + len(captured.moving)
        if columns > 3 and (columns > 16 or columns * n > 256):
            gradient, captured = _adjoint_of(problem, times, cotangents, captured)
            return gradient[:n], captured.split(gradient[n:])

        def unit_vectors(captured: Captured) -> tuple[Array, Array]:
            rows = np.eye(first + len(captured.moving))
            return rows[:, :n] if starts else np.zeros((len(rows), n)), rows[:, first:]

        memo.clear()
        memo[key] = _tangents(problem, times, captured, unit_vectors)
    tangents, captured = memo[key]
    gradient = (tangents * cotangents[:, None, :]).sum(axis=(0, 2))
    return gradient[:first], captured.split(captured.spread(gradient[first:]))


def _identity(value: Array) -> Any:
    node = node_of(value) if isinstance(value, Tensor) else None
    active = node and [recorder for recorder in node.recorders if recorder.active]
    return (active and (node, *active)) or None, np.asarray(concretise_unguarded(value)).tobytes()


def _tangents(
    problem: Problem, times: Array, captured: Captured, directions: Directions
) -> tuple[Array, Captured]:
    """An array of times by tangents by unknowns, and the parameters that it is by."""
    system, n, count, room = problem.system, problem.system.size, len(times), 0

    def arguments(captured: Captured) -> tuple[Any, ...]:
        starts, moves = directions(captured)
        shapes = (count, 1 + len(starts), n), (room, 4 + (2 + len(starts)) * n)
        return (starts, moves, len(starts), room), shapes

    sources = problem.y0, problem.t0, times, *directions(captured), *problem.captured
    again = may_be_differentiated(*sources)
    run = partial(
        _run, sensitivities.tangents, problem, times, arguments=arguments, every_term=again
    )
    captured, (report, rows, _) = run(captured)
    starts, moves = directions(captured)
    if not again:
        return rows[:, 1:], captured

    def moves_of(move: Array) -> dict[int, Array]:
        parts = captured.split(captured.spread(move))
        return {i: parts[i] for i in captured.wanted}

    def with_tangents(t: Array, z: Array, moves: Array, *inputs: Array) -> list[Array]:
        y, *tangents = unpacked(z, [system.state] * (1 + len(moves)))
        linear = linearize(system.rates, [t, y, *inputs], [1, *[2 + i for i in captured.wanted]])
        rates = list(linear.outputs)
        system.show_kinks(t, y, *inputs)
        for tangent, move in zip(tangents, moves):
            rates += linear.jvp([tangent, *moves_of(move).values()])
        return [packed(rates)]

    start = packed([problem.y0, starts])
    state, atol = Form(start.shape, start.dtype, np.ndarray), np.min(system.atol)
    larger = system.like(
        with_tangents,
        state=state,
        rtol=np.min(system.rtol),
        atol=atol,
        pattern=None,
        surfaces=crossings.EVERY_KINK,
    )
    solution = Problem(larger, start, problem.t0, [moves, *problem.captured], problem.marks)
    flat, room = rows.reshape(count, -1), int(report[-1])
    if room == 0:
        flat = solution.through(flat, times)
    elif room > 0 and captured.paths is system.paths:
        jumps = run(captured)[1][2]
        flat = across_jumps(system, solution, flat, times, jumps, moves_of)
    else:
        flat = without_gradient(
            solution.through(flat, times),
            "A second derivative is taken through two switches at the same time that move apart, "
            "or along a switch that holds the solution.",
            "Start from values that differ, or smooth the switch.",
        )
    return flat.reshape(rows.shape)[:, 1:], captured


def _adjoint_of(
    problem: Problem, times: Array, cotangents: Array, captured: Captured
) -> tuple[Array, Captured]:
    """The gradients of y0 and of all captured words, in one vector."""
    n = problem.system.size

    def arguments(captured: Captured) -> tuple[Any, ...]:
        return (cotangents,), [(n + len(captured.moving),)]

    captured, (_, found) = _run(sensitivities.adjoint, problem, times, captured, arguments)
    gradient = np.concatenate([found[:n], captured.spread(found[n:])])
    inputs = problem.y0, problem.t0, times, cotangents, *problem.captured, problem.marks
    return _adjoint(gradient, *inputs, system=problem.system, wanted=captured.wanted), captured


@register("solver.ode_adjoint", unused_inputs=(0,), unused_outputs=ALL)
def ode_adjoint_grad(op: ForwardOperation, direction: Array) -> list[Array]:
    """The adjoint's product with a direction is the cotangents' product with that tangent."""
    system, n = op.attrs["system"], op.attrs["system"].size

    def along(captured: Captured) -> tuple[Array, Array]:
        return direction[None, :n], direction[None, n + captured.moving]

    def product(y0: Array, t0: Array, times: Array, weights: Array, *inputs: Array) -> list[Array]:
        problem = Problem(system, y0, t0, inputs[:-1], marks=inputs[-1])
        captured = Captured(system.paths, problem.captured, op.attrs["wanted"])
        tangents, _ = _tangents(problem, times, captured, along)
        return [np.sum(weights * tangents[:, 0])]

    positions = [i - 1 for i in range(1, len(op.inputs)) if i not in op.skip_input_indices]
    found = dict(zip(positions, linearize(product, op.inputs[1:], positions).vjp([1.0], positions)))
    return [found.get(i - 1) for i in range(len(op.inputs))]


def explore(problem: Problem, end: Array, callback: Callback) -> None:
    """Trace the paths that a derivative up to `end` will take, and the solver has stepped over.

    Once the solve has returned, the right-hand side could capture nothing new for them.
    """
    system = problem.system
    templates = [each.template for each in system.paths.instances]
    if not any(x.program.guards for x in templates) or any(x.pinned for x in templates):
        return
    if not may_be_differentiated(problem.y0, problem.t0, *problem.captured):
        return
    y0, t0, marks, end = map(concretise_unguarded, (problem.y0, problem.t0, problem.marks, end))
    plain = Problem(system, y0, t0, (), marks)

    def parameters(paths: Paths) -> Captured:
        wanted = [i for i, capture in enumerate(callback.captures) if capture.watched]
        return Captured(paths, callback.values(), wanted)

    def no_tangent(captured: Captured) -> tuple[Any, ...]:
        still = np.zeros(system.size), np.zeros(len(captured.moving))
        return (*still, 1, 0), [(2, system.size), (0,)]

    with suppress(Abort):  # if a derivative is asked for, it says why
        _attempt(sensitivities.tangents, plain, np.array([end]), parameters, no_tangent)


def _run(
    routine: native.Routine,
    problem: Problem,
    times: Array,
    captured: Captured,
    arguments: Callable[[Captured], tuple[Any, ...]],
    every_term: bool = False,
) -> tuple[Captured, list[Array]]:
    parameters = partial(captured.renewed, values=problem.captured)
    try:
        return _attempt(routine, problem, times, parameters, arguments, every_term)
    except Abort as abort:
        _refuse(abort.code, abort.results[0])


def _attempt(
    routine: native.Routine,
    problem: Problem,
    times: Array,
    parameters: Callable[[Paths], Captured],
    arguments: Callable[[Captured], tuple[Any, ...]],
    every_term: bool = False,
) -> tuple[Captured, list[Array]]:
    """Call `tangents` or `adjoint`, given its own `arguments` and the shapes of its results.

    With `every_term`, a comparison's crossing has a term even if the rates do not jump there now.
    It is called again if it needs an implicit method, or an equation that slides along a switch.
    """
    system, y0, t0, implicit, slides = problem.system, problem.y0, problem.t0, False, 0
    n, pulls = system.size, routine is sensitivities.adjoint

    def work() -> tuple[Captured, list[Array]]:
        if not system.function.programs:
            system.trace_at(t0, y0, parameters(system.paths).plain)
        now = parameters(system.paths)
        has_switches = _has_switches(system, now)
        may_be_stiff = system.method not in EXPLICIT and not implicit
        programs = [each.template.program for each in system.paths.instances] if every_term else []
        may_jump = any(discontinuities(program, (0, 1)) for program in programs)
        flags = has_switches, may_be_stiff, pulls, system.open_end, may_jump
        own, shapes = arguments(now)
        return now, native.call(
            routine,
            Radau if implicit else DOP853,
            NativeFunction(now),
            NativeFunction(now, compiled.pullback if pulls else compiled.pushforward, [1], n),
            NativeFunction(now, system.surfaces.sides) if has_switches else NO_FUNCTION,
            NativeFunction(now, system.surfaces.margin, [0, 1], 1) if has_switches else NO_FUNCTION,
            now.vector,
            now.moving,
            system.layout(t0, y0, now.plain, now.wanted) if implicit else NO_MATRIX,
            _settings(system, implicit),
            np.array([len(now.moving), len(now.vector), *flags]),
            packed([y0]),
            t0,
            problem.marks,
            times,
            len(times),
            *own,
            native.Result((4 + n,)),
            *map(native.Result, shapes),
        )

    while True:
        try:
            return system.paths.settle(work)
        except Abort as abort:
            if abort.code == stepper.STIFF:
                implicit = True
            elif abort.code == stepper.SLIDES and slides < _MOST_SLIDING:
                span = concretise_unguarded(times)[-1] - concretise_unguarded(t0)
                system = sliding(system, parameters(system.paths), abort.results[0], span)
                slides += 1
            else:
                raise


def _settings(system: System, implicit: bool) -> Array:
    """With the caller's tolerances, or tighter ones where those are too loose for a slope."""
    asked = max(np.asarray(system.rtol).min(), _TIGHTEST)
    rtol = min(asked, _LOOSEST)
    if implicit:
        # Radau's estimate is of a lower order than its error. A small system can afford the margin
        # that a relaxation oscillation needs, whose tangents grow and shrink a millionfold.
        rtol = (0.005 if system.size <= SMALL else 0.1) * rtol ** (2 / 3)
    return system.settings(rtol, np.maximum(np.multiply(system.atol, rtol / asked), 1e-30))


def _has_switches(system: System, captured: Captured) -> bool:
    """Whether to look for crossings. A path that is pinned to one time shows none beside it."""
    instances = captured.paths.instances
    if not any(each.template.pinned for each in instances):
        return any(system.surfaces.of(each.template) for each in instances)
    for each in instances:
        moving = [1, *[2 + i for i in captured.pieces(each)]]
        if any(x.equation.name != "equal" for x in discontinuities(each.template.program, moving)):
            unsupported(
                "A right-hand side that takes the time out as a plain number, and has a switch,",
                "Compute with the time in NumPy.",
            )
    return False


def _refuse(code: int, report: np.ndarray) -> NoReturn:
    if code == stepper.COINCIDENT or (code == compiled.UNKNOWN_PATH and report[0] < 0):
        unsupported(
            "A right-hand side with two switches at the same time, which move apart,",
            "Start from values that differ, or write both switches with np.where.",
        )
    if code == stepper.NO_SURFACE:
        unsupported(
            "A right-hand side that jumps where the solution only grazes a switch, or where no "
            "comparison says how that place moves,",
            "Write the switch as a comparison, or split the solve there with a terminal event.",
        )
    if code == stepper.SLIDES:
        unsupported(
            "A solution that is held on several switches by rates that push back from both sides",
            "Smooth the switches, as with a steep scipy.special.expit.",
        )
    if code == stepper.FAILED:
        unsupported(
            "An equation on which the solver fails at the tolerance that a derivative needs",
            "Check that the solution stays finite, or choose a method for stiff equations.",
        )
    raise new_path()
