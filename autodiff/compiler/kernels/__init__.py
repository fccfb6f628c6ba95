"""Machine code for kernels. Start with `writer`, which writes the LLVM IR that `llvm` compiles.

The other modules, by their job:

    graph, instructions              one row of a fused kernel, and its operations
    loops, packs, records, blocks    the loops around that row, and their vectors
    functions                        our own `elementary`, `powers` and `special` functions
    tiles, gemm, lu, triangular      products and factors of real matrices
    scans, windows, sequences, expm  other work that does not fuse
    blas, numpy_api                  calls into BLAS, LAPACK and NumPy by pointer
"""
