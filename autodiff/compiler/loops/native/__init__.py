"""A Procedure as machine code (`emit`), and the memory and checkpoints of its runs (`runs`)."""
