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
        Case(f"np.{f.__name__}", lambda x, f=f: f(x + HOLES, 1), real(2, 3))
        for f in (
            np.nansum, np.nanprod, np.nanmean, np.nanmax, np.nanmin, np.nanvar, np.nanstd,
            np.nancumsum, np.nancumprod, np.nanmedian,
        )
    ),
    Case("np.cumulative_sum", lambda x: np.cumulative_sum(x, include_initial=True), real(3)),
    Case("np.cumulative_prod", lambda x: np.cumulative_prod(x, axis=-1), real(2, 7)),
    Case("np.diff", lambda x, p: np.diff(x, 2, 0, prepend=p), real(3, 2), real(), complex=True),
    Case("np.average", lambda x, w: np.average(x, 1, w, returned=True), real(2, 3), positive(3)),
    Case("np.ediff1d", np.ediff1d, real(2, 2), real(), real(2)),
    Case("np.gradient", lambda f, h: np.gradient(f, h), real(3, 3), positive(), complex=True),
    Case(
        "np.gradient coordinates",
        lambda f, x, h: np.gradient(f, np.cumsum(x), h, axis=(1, 0), edge_order=2),
        real(3, 4),
        positive(4),
        positive(),
    ),
    Case("np.trapezoid", lambda y, x: np.trapezoid(y, x, axis=0), real(3, 2), real(3)),
    Case("np.cov", lambda x, y: np.cov(x, y), real(2, 4), real(4), complex=True),
    Case("np.cov weights", lambda x, w: np.cov(x, aweights=w), real(2, 4), positive(4)),
    Case("np.corrcoef", np.corrcoef, real(2, 4), real(4), complex=True),
]  # fmt: skip
