"""scipy.sparse. Start with `entries`. `linalg` and `csgraph` load only once SciPy's own have."""
