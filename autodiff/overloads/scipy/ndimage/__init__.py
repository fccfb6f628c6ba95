"""Overloads of scipy.ndimage."""
