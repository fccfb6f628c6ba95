"""Tools for looking into a gradient computation."""
