"""Solvers, differentiated as the problems that they solve.

A solver calls the user's function thousands of times, and its derivative calls it again in the
backward pass. So `transcriber` writes a call down as a `program` whose inputs include everything
tracked that the function closes over, and `callbacks` replays those programs at NumPy's speed.
`calls` runs SciPy's own solver on them. `roots`, `integrals` and `trajectories` attach the
derivative to what it found.
"""
