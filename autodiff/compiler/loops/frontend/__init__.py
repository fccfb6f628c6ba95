"""From Python's syntax to the IR of a loop, by abstract interpretation. Start with `translate`.

values, context          abstract values, and the state of one pass
arrays, indexing, lists  memory; `outside` brings in what exists before the loop
forms, flow              where paths meet: branches, and what a loop carries
numerics, library        NumPy on any shapes; `prelude` has more of it, written in Python
programs                 any other library call, through its overload
operators, objects, iteration, builtins, calls, scopes, liveness      Python's own semantics
interpreter              the statements and expressions
"""
