"""Kernels in which each entry depends on the ones before it."""

from contextlib import ExitStack

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.writer import Writer, literal, type_of


def cumsum(source: Ref, target: Ref, axis: int) -> str:
    out, kind = Writer(), type_of(target.dtype)
    refs = [source.at(axis), target.at(axis)]
    with out.each(refs[0].shape, refs) as (reading, writing):
        total = out.variable(kind, literal(0, target.dtype))
        with out.loop(source.shape[axis]) as i:
            term = out.load(kind, out.stepped(reading, i, source.strides[axis]))
            so_far = out.let(f"fadd {kind} {out.load(kind, total)}, {term}")
            out.store(kind, so_far, total)
            out.store(kind, so_far, out.stepped(writing, i, target.strides[axis]))
    return out.function()


def nonzero(mask: Ref, targets: list[Ref]) -> str:
    """Fails unless there are as many true entries as the targets hold."""
    out, expected = Writer(), targets[0].size
    pointers = [out.operand(i) for i in range(1 + len(targets))]
    count, indices, flag = out.variable("i64", "0"), [], pointers[0]
    with ExitStack() as loops:
        for length, stride in zip(mask.shape, mask.strides):
            indices.append(loops.enter_context(out.loop(length)))
            flag = out.stepped(flag, indices[-1], stride)
        with out.when(out.let(f"icmp ne i8 {out.load('i8', flag)}, 0") if mask.size else "false"):
            found = out.load("i64", count)
            out.fail_unless(out.let(f"icmp slt i64 {found}, {expected}"))
            for index, target in zip(indices, pointers[1:]):
                out.store("i64", index, out.stepped(target, found, 8))
            out.store("i64", out.let(f"add i64 {found}, 1"), count)
    out.fail_unless(out.let(f"icmp eq i64 {out.load('i64', count)}, {expected}"))
    return out.function()
