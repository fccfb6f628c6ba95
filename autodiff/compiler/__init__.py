"""`jit`: from one recorded call to a table of native kernels.

    tracing    run the function once on Tensors; guard what it read; share equal loop turns
    lowering   turn each operation into loops over strided memory (`ir`), BLAS or a callback
    passes     simplify the loops and fuse them
    kernels    write LLVM IR for each fused loop, and compile it
    runtime    plan one arena, lay out the table, and run it

`build` strings these together, and `jit` chooses between replaying, recording and running eagerly.
"""
