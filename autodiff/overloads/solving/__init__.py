"""Solvers, differentiated as the problems that they solve.

SciPy's own solver finds the value. `roots`, `quadrature` and `ode_adjoint` then attach the
derivative of the problem, for which they call the user's callback again as a `staging.Function`.

Start with `calls.solve`, which runs a solver on tracked operands. `runs` decides whether a Program
or the callback itself answers each call that SciPy makes. `callbacks` traces the Programs in dry
runs, which `captured_state` undoes and `muting` keeps from making output.
"""
