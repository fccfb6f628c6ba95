"""A Procedure as machine code (`emit`), which Python runs (`runs`), or a table (`lowering`)."""

from autodiff.compiler.loops.native import lowering

__all__ = ["lowering"]
