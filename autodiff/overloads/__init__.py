"""Library callables rewritten as compositions of primitives, one module for a family.

Start with `table`. Most families load now. `scipy/<name>` and a few other slow ones load once
someone else has imported the module that they serve.

`solving` has what SciPy's solvers share. `dispatch`, `standins` and `pandas` serve other packages'
array types.
"""

from autodiff.overloads import methods, numpy, python, standins, table

table.load_package(numpy)
table.load_package(python)
table.load_package(standins)
methods.attach()
