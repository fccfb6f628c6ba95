"""Audit: finding the operation that makes a gradient wrong.

The program is logged at four points along a direction, which gives every value on the tape a
tangent by differences. A right rule is the adjoint of its operation, whatever its cotangent:

    <cotangents of the outputs, their tangents> = <what the rule returns, tangents of the inputs>

The defects of all operations add up to the error of the whole gradient. This needs no way to run
an operation alone, so it serves for custom gradients, for writes and for the ops inside rules.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.testing.monitors import Log, LoggedOperation, located
from autodiff.testing.values import dot, epsilon_of, is_inexact, largest, widened
from gradients.errors import AutodiffError
from gradients.operation import Array

_SHIFTS = (0, 1, -1, 2, -2)


class Audit:
    """Compares the logs that `log_at` gives at multiples of `step`."""

    def __init__(self, log_at: Callable[[float], Log], step: float) -> None:
        self._step = step
        self._logs = [_steps_or_none(log_at, shift * step) for shift in _SHIFTS]

    def _aligned(self) -> Iterator[tuple[LoggedOperation, ...]]:
        """The same step of each log, for as long as all took the same path."""
        for steps in zip(*self._logs):
            if len(set(map(_signature, steps))) > 1:
                return
            yield steps

    def _tangent(self, values: Sequence[Array]) -> Array:
        if not all(map(is_inexact, values)):
            return 0.0
        _, right, left, far_right, far_left = map(widened, values)
        return (8 * (right - left) - (far_right - far_left)) / (12 * self._step)

    def roughness(self) -> str:
        """Where the program stops being smooth, as a sentence; empty if that is not found."""
        count = 0
        for steps in self._aligned():
            count += 1
            if any(map(_is_rough, zip(*(step.outputs for step in steps)))):
                op = steps[0].within or steps[0].op
                return f"It arises at {op.op_name!r}.{located(op)}"
        if all(self._logs) and any(len(steps) > count for steps in self._logs):
            op = max(self._logs, key=len)[count].op
            return f"The program takes another branch nearby, before this line.{located(op)}"
        return ""

    def culprit(self, error: float) -> str:
        """Which operation explains `error`, as a sentence."""
        defects: dict[Any, float] = defaultdict(float)  # the iterations of a loop add up
        verdicts: dict[Any, str] = {}
        for steps in self._aligned():
            step = steps[0]
            if step.loose and any(map(_varies, zip(*(s.outputs for s in steps)))):
                return _wrong_again(step)
            if step.grads:
                if _finite(step.grads) and not _finite(step.results) and not np.isfinite(error):
                    name = step.op.op_name
                    return f"The gradient rule of {name!r} returns NaN or inf.{located(step.op)}"
                place = step.op.op_name, step.op.site, step.within and step.within.op_name
                defects[place] += self._defect(steps)
                verdicts[place] = verdicts.get(place) or _verdict(steps)
        suspects = [place for place, defect in defects.items() if abs(defect) > abs(error) / 10]
        if not suspects:
            return (
                "No recorded operation explains it. Look for a value that leaves the tape "
                "(ad.stop_gradient, .numpy(), a cache), or an operation registered as constant."
            )
        # A recomputed block answers for the operations inside it only if none of them does.
        return verdicts[max(suspects, key=lambda p: (p[0] != "recompute_grad", abs(defects[p])))]

    def _defect(self, steps: Sequence[LoggedOperation]) -> float:
        outputs = zip(steps[0].grads, zip(*(step.outputs for step in steps)))
        inputs = zip(steps[0].results, zip(*(step.inputs for step in steps)))
        received, returned = (
            sum(dot(grad, self._tangent(values)) for grad, values in side if grad is not None)
            for side in (outputs, inputs)
        )
        return returned - received


def _steps_or_none(log_at: Callable[[float], Log], shift: float) -> list[LoggedOperation]:
    try:
        return log_at(shift).steps
    except (ValueError, ArithmeticError, AutodiffError):  # a step left the domain
        return []


def _signature(step: LoggedOperation) -> Any:
    return step.op.op_name, step.op.site, tuple(map(np.shape, step.outputs))


def _finite(values: Sequence[Array]) -> bool:
    return all(np.all(np.isfinite(value)) for value in values if value is not None)


def _rounding(values: Sequence[Array]) -> float:
    return 100 * epsilon_of(values) * largest(values[0])


def _varies(values: Sequence[Array]) -> bool:
    return all(map(is_inexact, values)) and largest(values[1] - values[2]) > _rounding(values)


def _is_rough(values: Sequence[Array]) -> bool:
    """Second differences grow fourfold with a doubled step if smooth, and twofold at a kink."""
    if not all(map(is_inexact, values)):
        return False
    middle, right, left, far_right, far_left = values
    if np.any(np.isfinite(middle) & ~np.isfinite(right + left)):
        return True
    near, far = right + left - 2 * middle, far_right + far_left - 2 * middle
    floor = _rounding(values) + 1e-6 * largest(right - left)
    kinked = largest(near) > floor and largest(far) < 3 * largest(near)
    rise = largest(right - left)
    return kinked or (rise > floor and largest(far_right - far_left) < 1.5 * rise)


def _verdict(steps: Sequence[LoggedOperation]) -> str:
    step = steps[0]
    op = step.op
    if step.within is not None and step.within.op_name != "recompute_grad":
        return _wrong_again(step)
    for position, values in enumerate(zip(*(s.inputs for s in steps))):
        if position in op.skip_input_indices and _varies(values):
            return (
                f"Input {position} of {op.op_name!r} changes with the arguments, but is a constant "
                f"to the tape: it came through ad.stop_gradient, .numpy() or a cache.{located(op)}"
            )
    return f"The gradient rule of {op.op_name!r} is wrong.{located(op)}"


def _wrong_again(step: LoggedOperation) -> str:
    op = step.within or step.op
    detail = "returns a constant" if step.loose else f"goes wrong at its {step.op.op_name!r}"
    return (
        f"The gradient rule of {op.op_name!r} is wrong when it is differentiated itself: it "
        f"{detail}.{located(op)}" + ("" if step.loose else located(step.op))
    )
