"""From a recorded call to something that can replay it."""

from collections import defaultdict

from autodiff.compiler.ir.outline import bind, outline
from autodiff.compiler.ir.steps import Callback, Memory, Routine, refs_of
from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.graph import Graph
from autodiff.compiler.kernels.loops import LoopKernel, vector_width
from autodiff.compiler.lowering import lower, may_be_dropped
from autodiff.compiler.passes.chunks import split, work_of
from autodiff.compiler.passes.copy_in_out import copy_in_and_out
from autodiff.compiler.passes.fusion import LARGEST_KERNEL, Fused, Kernel, fuse
from autodiff.compiler.passes.in_place import overwritten
from autodiff.compiler.passes.simplify import simplify
from autodiff.compiler.recording import RecordedCall
from autodiff.compiler.runtime import threads
from autodiff.compiler.runtime.dispatcher import dispatcher
from autodiff.compiler.runtime.executable import Executable
from autodiff.compiler.runtime.table import Launch, lay_out

_MOST_FUSED = 20_000
"""Distinct operations. Past this, each gets a small kernel that its equals share."""

_CALL_WORK = 50
_PLUMBING = ("copy", "cast")  # left out of a kernel's name


def compile_call(call: RecordedCall) -> Executable:
    """The table's arrays are the inputs, the caller's own for each written input, the outputs."""
    trace = call.trace
    inputs, outputs = copy_in_and_out(trace, call.inputs, call.written, call.outputs)
    groups = outline(trace, {*outputs, *[inputs[i] for i in call.written]}, may_be_dropped)
    limit = LARGEST_KERNEL if sum(len(group.needed) for group in groups) <= _MOST_FUSED else 0
    programs = {}
    for group in groups:
        kernels = fuse(simplify(lower(bind(group, trace))), limit)
        programs[group] = _calls([part for kernel in kernels for part in split(kernel)])
    native = [call for calls in programs.values() for call in calls if call.code is not None]
    compiled = llvm.host().compile([call.code or "" for call in native])
    for kernel, machine_code in zip(native, compiled):
        kernel.address = machine_code.address
    external = [*inputs, *[trace.allocate(0) for _ in call.written], *outputs]
    return Executable(
        lay_out(trace, programs, external, dispatcher().stop, threads.spread), compiled
    )


def _calls(kernels: list[Kernel]) -> list[Launch]:
    users: dict[Memory, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        memories = kernel.accesses if type(kernel) is Fused else [r.memory for r in refs_of(kernel)]  # type: ignore[arg-type]
        for memory in dict.fromkeys(memories):
            users[memory].append(kernel)
    calls = []
    for kernel in kernels:
        if type(kernel) is Fused:
            private = {m for m in kernel.accesses if m.temporary and len(users[m]) == 1}
            calls += _fused_call(kernel, private)
        else:
            assert isinstance(kernel, Routine | Callback)
            pointers = [ref[:3] for ref in refs_of(kernel)]
            work = _CALL_WORK + int(max([ref.size for ref in refs_of(kernel)], default=0) ** 1.5)
            call = Launch("", None, pointers, [kernel.site], work)
            if isinstance(kernel, Routine):
                call.name, call.code, call.chunks = kernel.name, kernel.code, kernel.chunks
            else:
                call.name, call.callback = kernel.name, kernel
            calls.append(call)
    homes = overwritten(kernels, users)
    for call in calls:
        call.pointers = [(homes.get(m, m), anchor, at) for m, anchor, at in call.pointers]
    return calls


def _fused_call(kernel: Fused, private: set[Memory]) -> list[Launch]:
    graph = Graph(kernel, private)
    if not graph.live:
        return []
    width = vector_width(graph, llvm.host().vector_bytes)
    written = LoopKernel(graph, width, kernel.chunks, kernel.per_chunk)
    loops = sorted((rows.loop for rows in kernel.loops), key=lambda loop: loop.op != "check")
    ops = [
        op for op in dict.fromkeys(loop.combine or loop.op for loop in loops) if op not in _PLUMBING
    ]
    name = f"{', '.join(ops or ['copy'])} over {' x '.join(map(str, graph.domain)) or 'scalars'}"
    sites = list(dict.fromkeys(loop.site for loop in loops))
    work = _CALL_WORK + work_of(kernel)
    return [Launch(name, written.code, written.pointers, sites, work, kernel.chunks)]
