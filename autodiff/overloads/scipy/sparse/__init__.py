"""scipy.sparse and scipy.sparse.linalg. Start with `entries`."""
