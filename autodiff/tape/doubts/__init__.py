"""Doubts: dependence on the sources that the tape cannot see. Start with `analysis`."""
