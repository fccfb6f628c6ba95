"""The ufuncs of scipy.special. SciPy loads the module when a rule first uses it."""

from gradients.formulas import elementwise

elementwise("expit", lambda g, out: g * (out * (1 - out)))
