"""Trial: a loop that looks short and plain is unrolled, while its iterations bear that out.

Translating it, only to learn that staging does not pay, would be a good part of a first call.
"""

import ast

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.trace import Body, Trace
from autodiff.compiler.loops import policy

_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Call, ast.Subscript)
_CONTROL = (ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.For, ast.While, ast.comprehension)
_SETTLING = 3  # iterations, after which a loop of fixed shapes brings no new code


def looks_plain(loop: ast.AST, count: int) -> bool:
    """Whether `count` iterations are few operations without control flow, by their syntax."""
    if not isinstance(loop, ast.For):
        return False
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    size = sum(isinstance(node, _OPERATIONS) for node in nodes)
    is_straight = not any(isinstance(node, _CONTROL) for node in nodes)
    return is_straight and 2 * size * count < policy.FEWEST_OPERATIONS


class Trial:
    """Watches what the iterations of one run of a loop add to the trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.done, self.bodies = trace, 0, set[Body]()
        self._marks = len(trace.segments), len(trace.sizes)

    def goes_on(self, remaining: int) -> bool:
        """After an iteration: whether that gave no reason to stage the `remaining` ones."""
        trace, self.done = self.trace, self.done + 1
        segments, sizes = trace.segments[self._marks[0] :], trace.sizes[self._marks[1] :]
        self._marks = len(trace.segments), len(trace.sizes)
        new = set(segments) - self.bodies
        self.bodies |= new
        primitives = (op.primitive for body in new for op in body.operations)
        if any(x is operations.guard or x.name == "loop" for x in primitives):
            return False
        count = sum(len(body.operations) for body in segments)
        each = policy.Estimate(count, sum(sizes) / 8, 0, False, bool(new) and self.done > _SETTLING)
        return not policy.pays(each, remaining)
