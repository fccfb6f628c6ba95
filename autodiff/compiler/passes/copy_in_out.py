"""Copy-in and copy-out: an input or output that a long loop keeps pointing to moves to the arena.

Each pointer into one of the call's own arrays has to be patched at every call. Where they are many
and the array is small, one copy costs less.
"""

import numpy as np

from autodiff.compiler.ir.trace import Place, Trace

_FEWEST_USES = 64
_BYTES_FOR_A_PATCH = 32  # copying this many takes about as long


def copy_in_and_out(
    trace: Trace, inputs: list[Place], written: list[int], outputs: list[Place]
) -> tuple[list[int], list[int]]:
    """Add the copies to `trace`. Returns the buffers that are now the inputs and the outputs."""
    uses = np.zeros(len(trace.sizes), np.int64)
    for body in set(trace.segments):
        np.add.at(uses, np.asarray(body.buffers), 1)

    def outside(place: Place, reads: bool) -> int:
        buffer, _, layout = place
        if uses[buffer] < max(_FEWEST_USES, layout.nbytes // _BYTES_FOR_A_PATCH):
            return buffer
        outer = trace.allocate(layout.nbytes), 0, layout
        trace.add_copy(*((outer, place) if reads else (place, outer)), first=reads)
        return outer[0]

    return (
        [place[0] if i in written else outside(place, True) for i, place in enumerate(inputs)],
        [outside(place, False) for place in outputs],
    )
