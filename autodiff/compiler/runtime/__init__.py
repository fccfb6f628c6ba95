"""Memory, the table of kernel calls, and the native code that runs it.

Start with `executable`. `arena` and `table` lay a call out, and `dispatcher` and `threads` run it.
"""
