"""Settling the doubts of a call (see `tape.doubts`) by calling the function again.

`settling` decides what to try, `probe` makes the calls, `check` compares a slope with differences,
and `draws` gives each call the same random numbers.
"""
