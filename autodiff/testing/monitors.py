"""The Monitors of a check: one catches rules that write, and one logs every operation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.tape import concretise_shape, concretise_unguarded, is_watched, same_bytes
from autodiff.tape.context import Monitor
from autodiff.tape.extend import Cotangents, Node, fit, hand_down, scatter
from autodiff.testing.problem import Problem
from autodiff.testing.values import EPSILON, epsilon_of, is_inexact, plain_copy, terms
from gradients.errors import Line
from gradients.operation import Array, ForwardOperation
from gradients.regions import Cleared, Scattered
from gradients.rules.arithmetic import silence


def located(op: ForwardOperation) -> str:
    """The line that ran `op`, to put after a sentence."""
    return f"\n  {Line.at(op.site)}" if op.site else ""


class WriteGuard(Monitor):
    """Raises AssertionError when a rule writes to its arguments. Notes the lowest precision."""

    epsilon = EPSILON

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        self.epsilon = max(self.epsilon, epsilon_of(results))

    def backward(self, op: ForwardOperation, grads: Sequence[Any], rule: Callable[[], Any]) -> Any:
        roles = {"cotangent": grads, "input": op.inputs, "output": op.outputs}
        arrays = {
            f"{role} {position}": data
            for role, values in roles.items()
            for position, value in enumerate(values)
            if type(data := value.value if type(value) is Node else concretise_shape(value))
            is np.ndarray
        }
        before = list(map(plain_copy, arrays.values()))
        try:
            results = rule()
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise _writes(op, "a read-only array") from error
        for (name, array), old in zip(arrays.items(), before):
            if not same_bytes(array, old):
                raise _writes(op, f"its {name}")
        return results


def _writes(op: ForwardOperation, what: str) -> AssertionError:
    return AssertionError(
        f"The gradient rule of {op.op_name!r} writes to its arguments: it changes {what}, which "
        f"other rules may still need.{located(op)}\n"
        "Make a new array: write `grad = grad * x`, not `grad *= x`."
    )


@dataclass(eq=False)
class LoggedOperation:
    """One operation, with copies of everything that went through it."""

    op: ForwardOperation
    within: ForwardOperation | None  # the operation whose rule ran this one
    outputs: list[Array]
    inputs: list[Array] = field(default_factory=list)
    # The last backward pass's cotangents of the outputs, and what the rule made of them.
    grads: list[Array] = field(default_factory=list)
    results: list[Array] = field(default_factory=list)
    # Not an operation, but what the rule of `op` returned as constants under an outer tape.
    loose: bool = False


class Log(Monitor):
    """Every step of one gradient of a problem, in order."""

    def __init__(self, problem: Problem, point: Sequence[Array]) -> None:
        self.steps: list[LoggedOperation] = []
        self._makers: dict[Node, tuple[LoggedOperation, int]] = {}
        self._rules: list[ForwardOperation] = []
        self._last_pass = False
        with self, np.errstate(all="ignore"):
            _, gradient = problem.record(point)
            self._last_pass = True
            gradient()

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        if op.outputs and op.outputs[0] not in self._makers:  # each tape reports it
            step = LoggedOperation(
                op, self._rules[-1] if self._rules else None, [*map(plain_copy, results)]
            )
            for operand, value in zip(op.inputs, values):
                if type(operand) is Node and operand in self._makers:
                    maker, position = self._makers[operand]
                    step.inputs.append(maker.outputs[position])
                else:  # a write has already changed its first input
                    step.inputs.append(None if value is results[0] else plain_copy(value))
            self.steps.append(step)
            self._makers.update({node: (step, i) for i, node in enumerate(op.outputs)})

    def backward(self, op: ForwardOperation, grads: Sequence[Any], rule: Callable[[], Any]) -> Any:
        self._rules.append(op)
        try:
            results = rule()
        finally:
            self._rules.pop()
        wanted = [None if i in op.skip_input_indices else x for i, x in enumerate(results)]
        if not self._last_pass:
            loose = [concretise_unguarded(x) for x in wanted if is_inexact(x) and not is_watched(x)]
            self.steps.append(LoggedOperation(op, op, list(map(plain_copy, loose)), loose=True))
        elif all(outer.op_name == "recompute_grad" for outer in self._rules):
            if op.outputs[0] in self._makers:  # not if another thread ran it
                step = self._makers[op.outputs[0]][0]
                step.grads = [plain_copy(concretise_unguarded(grad)) for grad in grads]
                step.results = [_dense(x, node, grads[0]) for x, node in zip(wanted, op.inputs)]
        return results

    def noise(self) -> float:
        """The rounding error of the weighted sum: each result's own, times its cotangent."""
        total = 0.0
        for step in self.steps:
            for grad, output in zip(step.grads, step.outputs):
                if grad is not None:
                    effect = epsilon_of([output]) * terms(np.abs(grad), np.abs(output))
                    total = math.hypot(total, np.linalg.norm(effect[np.isfinite(effect)]))
        return total


def _dense(result: Any, node: Node, grad: Array) -> Array:
    """What a rule returned for one input, as the array that the engine makes of it."""
    if result is None:
        return None
    total = Cotangents(through_views=False)
    if type(result) is Scattered:
        scatter(total, node, result)
    elif type(result) is Cleared:
        hand_down(total, node, grad, False, result)
    else:
        if grad is not None and np.shape(result) == np.shape(grad):
            result = silence(result, grad)
        total.add(node, fit(result, node))
    return plain_copy(concretise_unguarded(total.of[node]))
