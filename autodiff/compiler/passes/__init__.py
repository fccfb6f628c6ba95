"""Rewrites of the lowered steps of one loop body."""
