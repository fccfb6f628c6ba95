"""Singular points: 0 * inf in the backward pass, and second derivatives at kinks."""
