"""SciPy functions. Each module here is named after the SciPy module whose import loads it."""
