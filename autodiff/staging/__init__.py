"""Staging: tracing a Python function to Programs, which run again without it.

Start with `program`: a Program is one path through a function, as a list of equations on values.
`recorder` traces a call to a Program, and `function` keeps a Program for each path.

For sparse derivatives, `sparsity` finds the pattern of a Jacobian, on the graph of `patterns`, and
`colouring` finds its entries in few passes. `elements` needs still fewer on irregular meshes.

A Program is not the compiler's Trace. It holds values and can be differentiated, whereas a Trace
holds memory and can be compiled. `Program.inline` under the compiler's tracer lowers one to the
other.

Solvers run as *native routines*, which are written in the Python `subset` and called through
`native`. `compiled` lets a routine evaluate a Function or its derivatives, whose code `templates`
shares between Programs that differ only in their numbers. `callers` gives the same code to a solver
that runs in Python, and `any_path` a derivative that holds on every known path.
"""
