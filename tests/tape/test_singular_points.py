"""Random compositions at a singular point: where they are smooth, no wrong number may come back.

A composition is a tree of operations on one real number. mpmath takes its one-sided limits at 0.
"""

import os
import random

import numpy as np
import pytest

import autodiff as ad

mp = pytest.importorskip("mpmath")

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = int(os.environ.get("SINGULAR_PROGRAMS", "100"))

# Each takes 0 to 0, so that every operation of a tree is at its singular point.
UNARY = """sqrt({}) cbrt({}) abs({}) abs({}) ({})**2 ({})**2 ({})**3 abs({})**1.5 sin({})
    expm1({}) (cos({})-1) (-{}) (2*{}) (0*{}) maximum({},0) minimum({},0) maximum({}-1,0)""".split()  # noqa: SIM905
BINARY = """({}+{}) ({}-{}) ({}*{}) ({}*{}) maximum({},{}) hypot({},{}) norm({},{})
    (sign({})*{})""".split()  # noqa: SIM905


def _real_sqrt(x):
    return mp.sqrt(x) if x >= 0 else mp.nan


def _extreme(choose):
    return lambda a, b: mp.nan if mp.isnan(a + b) else mp.mpf(choose(a, b))


EXACT = {name: getattr(mp, name) for name in ("sin", "cos", "expm1", "hypot", "sign")} | {
    "sqrt": _real_sqrt,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "norm": mp.hypot,
}
NUMPY = {name: getattr(np, name) for name in EXACT if name != "norm"}
NUMPY["norm"] = lambda a, b: np.linalg.norm(np.stack([a, b]))


KINKS = ("abs", "maximum", "minimum", "hypot", "norm", "sign")


def tree(noise, depth, kinks=True):
    """Ties share equally at each call, so what `maximum` and `minimum` compare has no kink."""
    if not depth or noise.random() < 0.1:
        return "x"
    forms = UNARY if noise.random() < 0.6 else BINARY
    form = noise.choice([form for form in forms if kinks or not any(k in form for k in KINKS)])
    kinks = kinks and "imum" not in form
    return form.format(*[tree(noise, depth - 1, kinks) for _ in range(form.count("{}"))])


def limits(text):
    """The first and the second derivative at 0, as far as they exist and are continuous."""
    f, found = eval(f"lambda x: {text}", dict(EXACT)), []
    with mp.workdps(500):
        h = mp.mpf(10) ** -45
        for order in (1, 2):
            right, left = (mp.diff(f, side * h, order, h=h * 1e-12) for side in (1, -1))
            if not (abs(right - left) < 1e-7 and abs(right) < 1e6):
                break
            found.append(float(right))
    return found


def derivatives(f):
    def forward(g):
        return lambda x: ad.jvp(g, (x,), (1.0,))[1]

    return [(ad.grad(f), forward(f)), (ad.hessian(f), forward(ad.grad(f)))]


def test_a_smooth_composition_is_right_or_nan_or_refused():
    wrong, right, asked = [], 0, 0
    noise = random.Random(0)
    for text in dict.fromkeys(tree(noise, noise.choice([2, 3, 3, 4])) for _ in range(COUNT)):
        f = eval(f"lambda x: {text}", dict(NUMPY))
        for order, (expected, modes) in enumerate(zip(limits(text), derivatives(f)), 1):
            for mode, derivative in enumerate(modes):
                asked += 1
                try:
                    found = derivative(np.float64(0))
                except ad.AutodiffError:
                    continue
                if abs(found - expected) < 1e-5:
                    right += 1
                elif not np.isnan(found):
                    wrong.append(f"{text}, order {order}, mode {mode}: {found}, not {expected}")
    assert not wrong, f"{len(wrong)} of {asked}\n" + "\n".join(sorted(wrong, key=len)[:40])
    assert right > 0.8 * asked
