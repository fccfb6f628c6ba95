"""Overloads of scipy.signal."""
