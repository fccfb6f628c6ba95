"""Overloads of scipy.optimize."""
