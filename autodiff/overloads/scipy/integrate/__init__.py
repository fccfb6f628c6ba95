"""Overloads of scipy.integrate."""
