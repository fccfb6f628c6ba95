"""`jit`: from one recorded call to a table of native kernels. Start reading at `jit.py`.

The front end runs the function once (`recording`), and says how to rebuild its `results`:

    tracing    turns what happens to Tensors into a trace
    guards     turns what the function read of arguments and captured state into checks and inputs
    effects    turns its stores, outputs and draws into steps that each replay repeats
    loops      turns a Python loop into one operation, with native code of its own

The back end (`build`) sees only the representations in `ir`:

    lowering   turns each operation into steps: loops over strided memory, BLAS or a callback
    passes     simplify the steps, and fuse them into kernels
    kernels    writes LLVM IR for each kernel, and compiles it
    runtime    plans one arena, lays out the table, and runs it

`replay` then serves later calls, once `verification` has compared its first with the recording.

The solvers come in through `backend`: `routines` compiles their steppers, and `programs` their
callbacks.
"""
