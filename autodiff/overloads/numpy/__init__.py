"""NumPy functions, by family."""
