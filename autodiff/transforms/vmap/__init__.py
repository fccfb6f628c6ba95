"""`vmap`: a function applied to each example of a batch.

A plain loop defines it (`mapping`). Where a call leaves no trace but its result (`purity`), one
example is recorded for each path through the function (`recorder`), and those paths are run on the
whole batch at once (`paths`).
"""
