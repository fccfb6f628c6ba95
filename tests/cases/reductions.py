"""Reductions, scans, differences and moments."""

import numpy as np

from tests.cases import Case, positive, real

MASK = np.array([[True, False, True], [True, True, False]])
HOLES = np.where(MASK, 0, np.nan).astype(np.float32)


def with_method(name, *args, complex=True, **kwargs):
    """The function on one axis, and the method of its name on all."""
    function = getattr(np, name)
    return [
        Case(f"np.{name}", lambda x: function(x, 0, *args, **kwargs), real(2, 3), complex=complex),
        Case(f"ndarray.{name}", lambda x: getattr(x, name)(), real(2, 2)),
    ]


def into(function, x, shape, **kwargs):
    out = np.zeros(shape, x.dtype)
    function(x, out=out, **kwargs)
    return out


CASES = [
    *with_method("sum", keepdims=True),
    *with_method("prod"),
    *with_method("mean"),
    *with_method("max", complex=False),
    *with_method("min", complex=False),
    *with_method("cumsum"),
    *with_method("cumprod"),
    *with_method("var", ddof=1),
    *with_method("std", keepdims=True),
    Case("np.sum where", lambda x, s: np.sum(x, 1, initial=s, where=MASK), real(2, 3), real()),
    Case("np.sum out", lambda x: into(np.sum, x, 3, axis=0), real(2, 3)),
    Case("np.prod axes", lambda x: np.prod(x, (0, 2), keepdims=True), real(2, 3, 2)),
    Case("np.prod where", lambda x, s: np.prod(x, 1, initial=s, where=MASK), real(2, 3), real()),
    Case("np.mean where", lambda x: np.mean(x, 1, where=MASK), real(2, 3)),
    Case("np.amax initial", lambda x, s: np.amax(x, 0, initial=s, where=MASK), real(2, 3), real()),
    Case("np.amin", lambda x: np.amin(x, (0, 2), keepdims=True), real(2, 3, 2)),
    Case("np.ptp", lambda x: np.ptp(x, 1), real(2, 3)),
    Case("np.var where", lambda x: np.var(x, 1, where=MASK, correction=0.5), real(2, 3)),
    Case("np.std mean", lambda x, m: np.std(x, 1, mean=m), real(2, 3), real(2, 1)),
    *(
        Case(f"np.nan{name}", lambda x, f=getattr(np, f"nan{name}"): f(x + HOLES, 1), real(2, 3))
        for name in ("sum", "prod", "mean", "max", "min", "var", "std", "cumsum", "cumprod")
    ),
    Case("np.cumulative_sum", lambda x: np.cumulative_sum(x, include_initial=True), real(3)),
    Case("np.cumulative_prod", lambda x: np.cumulative_prod(x, axis=-1), real(2, 7)),
    Case("np.diff", lambda x, p: np.diff(x, 2, 0, prepend=p), real(3, 2), real(), complex=True),
    Case("np.average", lambda x, w: np.average(x, 1, w, returned=True), real(2, 3), positive(3)),
]
