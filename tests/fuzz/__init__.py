"""Random programs, run on the engine and on NumPy alone.

`world` is what a program can reach, `programs` writes one, and `oracle` judges it.
"""
