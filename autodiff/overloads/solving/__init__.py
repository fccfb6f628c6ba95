"""Solvers, differentiated as the problems that they solve.

SciPy's own solver finds the value, or a native routine that takes its steps, as `root_finders` do.
`roots`, `optima`, `quadrature` and `ode` then attach the derivative of the problem, for which they
call the user's callback again as a `staging.Function`. `switches` says where it may jump.

Start with `calls.solve`, which runs a solver on tracked operands. `runs` decides whether a Program
or the callback itself answers each call that SciPy makes. `callbacks` traces the Programs in dry
runs, which `captured_state` undoes and `muting` keeps from making output.
"""
