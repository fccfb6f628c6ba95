"""The back end's pipeline: from a recorded call to an Executable. Start at `compile_call`."""

from typing import NamedTuple

from autodiff.compiler.ir.kernels import Blocked, Fused, Kernel, private_to, users_of
from autodiff.compiler.ir.outline import Bound, bind, outline
from autodiff.compiler.ir.printer import Printer, table_lines
from autodiff.compiler.ir.steps import Callback, Memory, Routine, refs_of
from autodiff.compiler.ir.table import Launch, Table
from autodiff.compiler.ir.trace import Place, Trace
from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.blocks import block_loop
from autodiff.compiler.kernels.graph import Graph
from autodiff.compiler.kernels.loops import LoopKernel, vector_width
from autodiff.compiler.lowering import lower, may_be_dropped
from autodiff.compiler.passes import kernels_of, optimise
from autodiff.compiler.passes.chunks import work_of
from autodiff.compiler.passes.copy_in_out import copy_in_and_out
from autodiff.compiler.passes.fusion import LARGEST_KERNEL
from autodiff.compiler.passes.hoisting import hoist_invariants
from autodiff.compiler.passes.in_place import overwritten
from autodiff.compiler.passes.outer_products import defer_outer_products
from autodiff.compiler.passes.short_loops import write_out_short_loops
from autodiff.compiler.recording import RecordedCall
from autodiff.compiler.runtime import threads
from autodiff.compiler.runtime.dispatcher import dispatcher
from autodiff.compiler.runtime.executable import Executable
from autodiff.compiler.runtime.table import lay_out, plan_scratch

_MOST_FUSED = 20_000
"""Distinct operations. Past this, each gets a small kernel that its equals share."""

_MOST_LISTED = 2000  # operations that a recording keeps for `explain`
_CALL_WORK = 50
_PLUMBING = ("copy", "cast")  # left out of a kernel's name


class Listing(NamedTuple):
    """What it takes to print a recording at each stage: its first bodies, and its table."""

    bodies: list[tuple[list[Bound], int]]  # each with the number of segments that run it
    omitted: int  # bodies
    limit: int  # on the size of a kernel
    table: Table

    def __str__(self) -> str:
        lines = []
        for number, (operations, count) in enumerate(self.bodies):
            printer, steps = Printer(), lower(operations)
            lines += [f"body {number}, run {'once' if count == 1 else f'{count:,} times'}"]
            lines += printer.section("trace", operations) + printer.section("steps", steps)
            steps = optimise(steps)
            lines += printer.section("steps after the passes", steps)
            lines += printer.section("kernels", kernels_of(steps, self.limit, count)[0])
        lines += [f"and {self.omitted:,} more bodies"] * bool(self.omitted)
        return "\n".join(lines + table_lines(self.table))


def compile_call(call: RecordedCall) -> tuple[Executable, Listing]:
    """The table's arrays are the inputs, the caller's own for each written input, the outputs."""
    return compile_trace(call.trace, call.inputs, call.written, call.outputs)


def compile_trace(
    trace: Trace, given: list[Place], written: list[int], results: list[Place]
) -> tuple[Executable, Listing]:
    returned = [place[0] for place in results]
    defer_outer_products(trace, returned)
    hoist_invariants(trace, returned, may_be_dropped)
    write_out_short_loops(trace)
    inputs, outputs = copy_in_and_out(trace, given, written, results)
    groups = outline(trace, {*outputs, *[inputs[i] for i in written]}, may_be_dropped)
    limit = LARGEST_KERNEL if sum(len(group.needed) for group in groups) <= _MOST_FUSED else 0
    launches, depths, listed, count = {}, {}, [], 0
    for group in groups:
        operations = bind(group, trace)
        kernels, depths[group] = kernels_of(optimise(lower(operations)), limit, len(group.times))
        launches[group] = launches_of(kernels, in_wavefront=depths[group] > 0)
        if count < _MOST_LISTED:
            listed.append((operations, len(group.times)))
        count += len(operations)
    native = [each for body in launches.values() for each in body if each.code is not None]
    compiled = llvm.host().compile([launch.code or "" for launch in native])
    for launch, machine_code in zip(native, compiled):
        launch.address = machine_code.address
    external = [*inputs, *[trace.allocate(0) for _ in written], *outputs]
    table = lay_out(trace, launches, depths, external, dispatcher().stop)
    return Executable(table, compiled), Listing(listed, len(groups) - len(listed), limit, table)


def launches_of(kernels: list[Kernel], in_wavefront: bool = False) -> list[Launch]:
    """The LLVM IR and the pointers of each kernel that has an effect."""
    users, launches = users_of(kernels), []
    for kernel in kernels:
        if isinstance(kernel, Fused):
            launches += _fused_launch(kernel, private_to(kernel, users), in_wavefront)
        elif isinstance(kernel, Blocked):
            launches += _blocked_launch(kernel)
        else:
            launches.append(_whole_launch(kernel))
    homes = overwritten(kernels)
    for launch in launches:
        launch.pointers = [(homes.get(m, m), anchor, at) for m, anchor, at in launch.pointers]
    return launches


def _whole_launch(kernel: Routine | Callback) -> Launch:
    refs = list(refs_of(kernel))
    work = _CALL_WORK + work_of(kernel)
    launch = Launch(kernel.name, None, [ref[:3] for ref in refs], [kernel.site], work)
    launch.checks_length = kernel.checks_length
    if isinstance(kernel, Routine):
        launch.code, launch.chunks, launch.owners = kernel.code, kernel.chunks, kernel.owners
    else:
        launch.callback = kernel
    return launch


def _blocked_launch(kernel: Blocked) -> list[Launch]:
    launches = launches_of(kernel.kernels)
    if not launches:
        return []
    code, pointers = block_loop(kernel, launches, *plan_scratch(launches), threads.seats())
    largest = max(launches, key=lambda launch: launch.work)
    name = f"{kernel.count} blocks of {largest.name}, and {len(launches) - 1} more"
    checking = sorted(launches, key=lambda launch: not launch.name.startswith("check"))
    sites = list(dict.fromkeys(site for launch in checking for site in launch.sites))
    return [Launch(name, code, pointers, sites, kernel.work, kernel.chunks)]


def _fused_launch(kernel: Fused, private: set[Memory], in_wavefront: bool) -> list[Launch]:
    graph = Graph(kernel, private)
    if not graph.live:
        return []
    width = vector_width(graph, llvm.host().vector_bytes, kernel.chunks)
    written = LoopKernel(graph, width, kernel.chunks, kernel.per_chunk)
    loops = sorted((rows.loop for rows in kernel.loops), key=lambda loop: loop.op != "check")
    ops = [
        op for op in dict.fromkeys(loop.combine or loop.op for loop in loops) if op not in _PLUMBING
    ]
    name = f"{', '.join(ops or ['copy'])} over {' x '.join(map(str, graph.domain)) or 'scalars'}"
    sites = list(dict.fromkeys(loop.site for loop in loops))
    work = _CALL_WORK + work_of(kernel)
    launch = Launch(name, written.code, written.pointers, sites, work, kernel.chunks)
    launch.reaches = written.reaches() if in_wavefront else ()
    return [launch]
