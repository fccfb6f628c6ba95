"""scipy.sparse.linalg. Start with `solvers`."""
