"""Staging: tracing a Python function to Programs, which run again without it."""
