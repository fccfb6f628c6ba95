"""scipy.special, beyond its ufuncs, which are primitives."""
