"""Short loops of a few operations on large arrays are written out, so that iterations fuse.

A convolution that loops over its taps then makes one pass over its result, not one for each tap.
This pass edits the trace.
"""

from collections import Counter

from autodiff.compiler.ir.trace import LONGEST_SEGMENT, Trace

_LONGEST_BODY = 6  # operations
_MOST_REPEATED = 200
_SMALLEST = 16384  # bytes


def write_out_short_loops(trace: Trace) -> None:
    counts = Counter(trace.segments)
    loops = [body for body, count in counts.items() if count > 1]
    repeated = sum(len(body.operations) * (counts[body] - 1) for body in loops)
    if repeated > _MOST_REPEATED or any(len(body.operations) > _LONGEST_BODY for body in loops):
        return
    sizes = (trace.sizes[buffer] for body in loops for buffer in body.buffers)
    if max(sizes, default=0) >= _SMALLEST:
        if sum(len(body.operations) for body in trace.segments) <= LONGEST_SEGMENT:
            trace.join()
