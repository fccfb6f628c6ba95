"""Compiling a staged Program to one function that native routines can call."""

from collections.abc import Sequence

import numpy as np

from autodiff.compiler.build import compile_trace
from autodiff.compiler.ir.table import Table
from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.staging.program import Program
from autodiff.staging.subset import Floats
from autodiff.tape import protocols, wrap
from autodiff.tape.context import context, enter, leave, unfollowed
from autodiff.tape.extend import Node

_PARAMETERS = ("%first", "%second", "%result", "%scratch")


class CompiledProgram:
    """The `MachineCode` of `staging/native.py`."""

    def __init__(self, program: Program, inputs: Sequence[Floats]) -> None:
        tracer, outer = Tracer(False), context.tracer
        tracer.captures = _NoCaptures()
        nodes = [Node(x, tracer.singleton or ()) for x in inputs]
        places = list(map(tracer.fresh, inputs))
        for node, place in zip(nodes, places):
            tracer.settle(node, place)
        try:
            context.tracer = tracer
            enter(tracer)
            result = unfollowed(program.inline, list(map(wrap, inputs, nodes)))[program.outputs[0]]
            output = tracer.copied(tracer.place_of(result), np.empty(result.shape))
        finally:
            tracer.active, context.tracer = False, outer
            leave(tracer)
        tracer.trace.cut()
        self._executable, _ = compile_trace(tracer.trace, places, [], [output])
        table = self._executable.table
        self.address, self.scratch = 0, table.arena_size
        if all(launch.callback is None for rows in table.bodies for _, launch in rows):
            (self._code,) = llvm.host().compile([_written_out(table)])
            self.address = self._code.address

    def run(self, first: Floats, second: Floats, result: Floats) -> bool:
        return self._executable.run((first, second, result)) is None


class _NoCaptures(protocols.Captures):
    """A Program reads nothing from outside."""


def _written_out(table: Table) -> str:
    """The table as a function that launches each row, so that it has no state of its own."""
    out, words = Writer(), table.words.tolist()
    bases = dict.fromkeys(np.flatnonzero(table.in_arena).tolist(), "%scratch")
    for word, position, offset in table.patches.tolist():
        bases[word], words[word] = _PARAMETERS[position], offset
    rows = [int(start) + at for start, body in zip(table.starts, table.bodies) for at, _ in body]
    longest = max([words[row + 1] // 8 for row in rows], default=1)
    operands = out.variable(f"[{longest} x i64]", "poison")
    for row in rows:
        for i, word in enumerate(range(row + 2, row + words[row + 1] // 8)):
            if word in bases:
                out.store(
                    "ptr", out.shifted(bases[word], words[word]), out.shifted(operands, 8 * i)
                )
            else:
                out.store("i64", str(words[word]), out.shifted(operands, 8 * i))
        status = out.let(f"call i32 inttoptr (i64 {words[row]} to ptr)(ptr {operands}, i64 0)")
        out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))
    return out.function(parameters=", ".join(f"ptr {name}" for name in _PARAMETERS))
