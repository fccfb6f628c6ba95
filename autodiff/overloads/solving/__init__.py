"""Solvers, differentiated as the problems that they solve.

A solver calls the user's function thousands of times, and its derivative calls it again in the
backward pass. So `recorder` writes a call down as a `program` whose inputs include everything
tracked that the function closes over, and `functions` replays those programs at NumPy's speed.
`callbacks` makes the calls that are written down, without a trace in the function's `state` and
without `outputs`. `calls` runs SciPy's own solver, and `runs` decides whether a program or the
function answers it. `roots`, `integrals` and `trajectories` attach the derivative to what it found.
"""
