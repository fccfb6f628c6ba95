"""Call following: run a function so that library calls in it, at any depth, reach our overloads.

`rewrite` routes a function's calls, operators and loads through `hooks`. `source` finds the
rewritten code of a live function. `follower` decides what each callee becomes, and `library`
what to do with one that belongs to NumPy, SciPy or a compiled module.
"""

from autodiff.follow.follower import follow
from autodiff.tape.context import context

type(context).follow = staticmethod(follow)

__all__ = ["follow"]
