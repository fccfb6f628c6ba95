"""The loop over blocks of rows, which launches each of its kernels on each block."""

from collections.abc import Mapping, Sequence

from autodiff.compiler.ir.kernels import Blocked
from autodiff.compiler.ir.steps import Memory
from autodiff.compiler.ir.table import Launch, Pointer
from autodiff.compiler.kernels.writer import ENTRY, Writer


def block_loop(
    kernel: Blocked, launches: Sequence[Launch], places: Mapping[Memory, int], room: int, seats: int
) -> tuple[str, list[Pointer]]:
    """Its code and its pointers.

    The temporaries of a block have their `places` in `room` bytes, which each of the `seats` for a
    thread has to itself. `runtime/threads.py` passes the seat's number after the chunk's.
    """
    out, seats = Writer(), seats if kernel.chunks > 1 else 1
    pointers: dict[Pointer, int] = {(Memory(room * seats), 0, 0): 0}
    scratch = out.stepped(out.operand(0), "%seat", room * (seats > 1))
    operands = out.variable(f"[{max(len(launch.pointers) for launch in launches)} x ptr]", "poison")
    first, last = out.share(kernel.count, kernel.chunks)
    with out.loop(last, first) as block:
        for number, launch in enumerate(launches):
            for position, (memory, anchor, offset) in enumerate(launch.pointers):
                if memory in places:
                    pointer = out.shifted(scratch, places[memory] + offset)
                else:
                    home, start, stride = kernel.homes[memory]
                    word = pointers.setdefault((home, anchor, start + offset), len(pointers))
                    pointer = out.stepped(
                        out.operand(word), "%chunk", kernel.per_chunk.get(home, 0)
                    )
                    pointer = out.stepped(pointer, block, stride)
                out.store("ptr", pointer, out.shifted(operands, 8 * position))
            status = out.let(f"call i32 {ENTRY}.{number}(ptr {operands}, i64 0)")
            out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))
    inner = [str(launch.code).replace(ENTRY, f"{ENTRY}.{i}") for i, launch in enumerate(launches)]
    code = out.function(parameters="ptr %operands, i64 %chunk, i64 %seat")
    return "\n".join([code, *inner]), list(pointers)
