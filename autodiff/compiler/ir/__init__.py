"""The intermediate representations, from the first to the last. The back end imports only these.

    trace      operations on numbered buffers, in segments; `operations` has the tracer's own
    outline    the distinct bodies of a trace, with Refs for operands
    steps      loops over strided memory, routines and callbacks; `expressions` builds them
    kernels    loops that are fused, each seen as `rows`
    table      one row for each launch of a kernel

`printer` prints each of them.
"""
