"""Initial value problems, solved and differentiated by native routines.

Start with `derivatives`, which holds the rules. All that runs once for each step is written in the
Python subset of `staging/subset.py`:

    stepper        what a method needs of an equation, and what it offers
    runge_kutta, radau, bdf, lsoda      the methods, which take the steps that SciPy's take
    newton_matrix  the sparse LU factors that the implicit methods solve with
    values         the loops of `solve_ivp` and `odeint`: output times and events
    trajectory     a tighter solve that is stored, and stops at each switch; see `crossings`
    sensitivities  the tangent and adjoint equations along that trajectory

`jumps` takes second derivatives across switches. `sliding` and `boundary_values` deal with two
unusual kinds of right-hand side.
"""
