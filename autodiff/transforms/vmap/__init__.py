"""`vmap`: a function applied to each example of a batch.

A plain loop defines it (`mapping`). Where a call leaves no trace but its result (`purity`), one
example is recorded (`recorder`) for each path through the function (`exploring`), and those paths
are run on the whole batch at once (`paths`). Under `jit`, many paths become one loop (`staged`).
"""
