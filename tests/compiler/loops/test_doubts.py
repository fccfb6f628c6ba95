"""Each doubt and kink that the tape knows, inside a staged loop: the right slope, or a refusal."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.compiler.loops.tools import always_staged, reasons
from tests.tape.singular.test_kinks import MEETINGS, NUMPY, limits, tree
from tests.transforms.probing.test_doubts import LOST, NO_DOUBT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def slopes(f, x):
    """The slope of `f` at `x` from a first call, and from a replay. None stands for a refusal."""

    def total(xs):
        found = 0.0
        for each in xs:
            found = found + f(float(each))
        return found

    def outcome(function, xs):
        try:
            return function(xs)[1]
        except ad.AutodiffError:
            return None

    first, replayed = (ad.jit(ad.grad(total)) for _ in range(2))
    with always_staged():
        outcome(replayed, x + np.array([0.031, 0.043]))
        return [outcome(fast, x + np.array([0.031, 0])) for fast in (first, replayed)], first


@pytest.mark.parametrize(("f", "x"), LOST.values(), ids=LOST)
def test_a_lost_term_is_refused(f, x):
    assert slopes(f, x)[0] == [None, None]


@pytest.mark.parametrize(("f", "expected"), MEETINGS.values(), ids=MEETINGS)
def test_kinks_that_cancel(f, expected):
    assert_allclose(slopes(lambda x: f(x) + x, 0.0)[0], expected + 1)


@pytest.mark.parametrize("name", ["places on a grid", "Newton", "fixed point", "running minimum"])
def test_an_ordinary_test_raises_no_doubt(name):
    f, x = NO_DOUBT[name]
    found, fast = slopes(f, x)
    assert_allclose(found, ad.grad(f)(x), rtol=1e-7)
    assert not any("tie" in reason for reason in reasons(fast))


def test_a_smooth_composition_is_right_or_nan_or_refused():
    noise = random.Random(1)
    for text in dict.fromkeys(tree(noise, noise.choice([2, 3])) for _ in range(30)):
        for expected in limits(text)[:1]:
            found = slopes(eval(f"lambda x: {text}", dict(NUMPY)), 0.0)[0]
            assert not any(abs(x - expected) > 1e-5 for x in found if x is not None), text
