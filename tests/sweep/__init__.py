"""Elementwise rules and distributions against mpmath, at tails, poles and edges: `make sweep`."""
