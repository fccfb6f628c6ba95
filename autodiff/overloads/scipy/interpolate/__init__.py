"""Overloads of scipy.interpolate."""
