"""Library callables rewritten as compositions of primitives, one module for a family.

Start with `table`. Everything under `numpy/` and `python/` loads now; `scipy/<name>` loads once
`scipy.<name>` has been imported by someone else.
"""

from autodiff.overloads import methods, numpy, python, standins, table

table.load_package(numpy)
table.load_package(python)
table.load_package(standins)
methods.attach()
