"""Call following: run a function so that library calls in it, at any depth, reach our overloads.

Start with `rewrite`, which routes a function's calls, operators and loads through `hooks`, and its
loops through `loops`. `source` finds that *instrumented code* for a live function, with `decompile`
where there is no source. `follower` decides what each callee becomes, by its origin
(`gradients.origins`): `library` deals with NumPy, SciPy and compiled modules, `standard` with the
standard library, `numba` with Numba. `escape`, `holders`, `text` and `caches` close the ways in
which a gradient could be lost unnoticed. `scope` and `leaks` leave the thread and the user's
objects as plain Python would have.
"""

from autodiff.follow.follower import follow
from autodiff.tape.context import context

type(context).follow = staticmethod(follow)

__all__ = ["follow"]
