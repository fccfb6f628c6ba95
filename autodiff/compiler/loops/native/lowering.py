"""A small staged loop as rows of the table, so that a replay runs no Python for it.

The loop's token is then its whole memory: the arena, the header and the stack. A run that needs
more stack than that, or that takes long, fails the call.
"""

from typing import Any

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import INDEX, Ref, temporary
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.loops.ir import Slab
from autodiff.compiler.loops.native.emit import Word
from autodiff.compiler.loops.native.runs import NEVER, Code, NativeLoop
from autodiff.compiler.lowering.builder import StepBuilder, lowers


@lowers("loop", complex=True, may_fail=True)
def loop(builder: StepBuilder, op: Bound) -> Any:
    native: NativeLoop = op.attrs["native"]
    if native.workspace is None:
        return NotImplemented
    code, control = native.code(op.attrs["keeps"]), native.control
    token, *results = (value.ref for value in op.outputs)
    size = code.procedure.size
    builder.fill(token.cut(0, 0, size // 8), 0)
    for slab, value in zip(native.inputs, op.inputs):
        builder.copy(_part(token, slab), value.ref)
    out = Writer()
    arena = out.operand(0)
    for word, number in {
        control.fresh: 1,
        control.start: native.first,
        control.stop: native.stop,
    }.items():
        out.store("i64", str(number), out.shifted(arena, 8 * word))
    _run(out, code, arena, out.shifted(arena, size), "0", native.workspace.stack)
    for word, number in native.workspace.words.items():
        found = out.load("i64", out.shifted(arena, 8 * word))
        out.fail_unless(out.let(f"icmp eq i64 {found}, {number}"))
    builder.routine("loop", out.function(), [token], [token], essential=True, owners=code)
    for result, slab in zip(results, native.workspace.outputs):
        builder.copy(result, _part(token, slab))


@lowers("loop_pullback", complex=True)
def loop_pullback(builder: StepBuilder, op: Bound) -> Any:
    native: NativeLoop = op.attrs["native"]
    if native.workspace is None:
        return NotImplemented
    (forward, code), seeded, token = native.passes, op.attrs["seeded"], op.inputs[0].ref
    size = forward.procedure.size
    words, memory = size // 8, temporary((size // 4,), INDEX)
    builder.copy(memory.cut(0, 0, words), token.cut(0, 0, words))  # which the pass will undo
    builder.fill(memory.cut(0, words, 2 * words), 0)
    for position, seed in zip(seeded, op.inputs[len(op.inputs) - len(seeded) :]):
        builder.copy(_part(memory, native.workspace.outputs[position], size), seed.ref)
    out = Writer()
    header = out.shifted(out.operand(0), size)
    top = out.load("i64", out.shifted(header, 8 * Word.TOP))
    _run(out, code, out.operand(1), header, top, native.workspace.stack, keeps_header=True)
    builder.routine(
        "loop, backward", out.function(), [token, memory], [memory], essential=True, owners=code
    )
    for result, position in zip(op.outputs, native.wanted):
        builder.copy(result.ref, _part(memory, native.inputs[position], size))


def _part(memory: Ref, slab: Slab, distance: int = 0) -> Ref:
    offset = memory.offset + slab.region.base + slab.offset + distance
    strides = tuple(stride * (n != 1) for n, stride in zip(slab.shape, slab.strides))
    return memory._replace(offset=offset, shape=slab.shape, strides=strides, dtype=slab.dtype)


def _run(
    out: Writer,
    code: Code,
    arena: str,
    header: str,
    top: str,
    capacity: int,
    keeps_header: bool = False,
) -> None:
    """Call `code` without a host. The stack follows `header`."""
    stack = out.let(f"ptrtoint ptr {out.shifted(header, 8 * len(Word))} to i64")
    header = out.slot(f"[{len(Word)} x i64]") if keeps_header else header
    for word, value in {
        Word.STACK: stack,
        Word.TOP: top,
        Word.PAUSE: NEVER,
        Word.CAPACITY: capacity,
    }.items():
        out.store("i64", str(value), out.shifted(header, 8 * word))
    function = f"inttoptr (i64 {code.address} to ptr)"
    status = out.let(f"call i32 {function}(ptr {arena}, ptr {header}, ptr null)")
    out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))
