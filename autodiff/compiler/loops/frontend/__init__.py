"""From Python's syntax to the IR of a loop, by abstract interpretation. Start with `translate`.

values, context          abstract values, and the state of one pass
arrays, indexing, lists  memory; `outside` brings in what exists before the loop
records                  dicts and instances by value, and lists of those or of tuples
forms, flow              where paths meet: branches, and what a loop carries
numerics, library        NumPy on any shapes; `prelude` has more of it, written in Python
draws                    random numbers
programs                 any other library call, through its overload
operators, objects, iteration, builtins, calls, scopes, liveness      Python's own semantics
interpreter              the statements and expressions
"""
