"""Integrals, computed and differentiated by native routines.

Start with `derivatives`, which holds the rule. The rest is in the subset of `staging/subset.py`:

    quadpack   SciPy's own QUADPACK, called on a compiled integrand
    adaptive   the integral of the integrand's gradient, with all components at once
    jumps      where the integrand switches, and the term that a moving jump adds
"""
