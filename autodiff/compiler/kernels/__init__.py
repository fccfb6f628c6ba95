"""LLVM IR for fused loops and for calls into BLAS and LAPACK."""
