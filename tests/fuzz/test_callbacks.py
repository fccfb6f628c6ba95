"""Solvers whose callbacks keep state, against plain SciPy and differences."""

import copy
import io
import re
import warnings
from collections import Counter
from contextlib import redirect_stdout

import numpy as np
import pytest

import autodiff as ad
from tests.fuzz.batches import BATCH, COMPILED_EVERY, in_batches, loaded
from tests.fuzz.callbacks import program

DIRECTION = np.array([0.8, -0.6])


def printed(function, *args):
    with redirect_stdout(io.StringIO()) as text:
        return function(*args), text.getvalue()


def assert_same_state(found, expected):
    assert issubclass(type(found), type(expected))
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same_state(*pair)
    elif expected is not None:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def slopes_by_differences(run, world, p, value):
    """The least and the greatest subgradient, which differ only at a kink.

    None where the program is too rough: a count jumps, or an iterate is part of the result.
    """
    slopes, bends = [], []
    for step in (1e-3, 3e-3):
        sides = p + step * DIRECTION, p - step * DIRECTION
        up, down = (printed(run, copy.deepcopy(world), side)[0][0] for side in sides)
        slopes.append((up - down) / (2 * step))
        bends.append((up + down - 2 * value) / (2 * step))
    if not abs(slopes[0] - slopes[1]) < 1e-4:
        return None
    kink = abs(bends[0]) if abs(bends[0] - bends[1]) < abs(bends[0]) / 10 else 0.0
    return slopes[0] - kink, slopes[0] + kink


def check(source, seed, compiled):
    """Returns how the program was judged, unless it is wrong."""
    names, rng = {}, np.random.default_rng(seed)
    with loaded(source) as code, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(code, names)
        run, plain, ours = names["program"], names["world"](), names["world"]()

        def returning_state(p):
            value, state, calls = run(ours, p)
            return value, ({} if state is ours else vars(state), calls)

        both = ad.value_and_grad(returning_state, has_aux=True)
        both = ad.jit(both) if compiled else both
        points = rng.uniform(0.8, 1.2, (3 if compiled else 1, 2))
        if seed % 3 == 0:  # an optimiser asks for the value first
            for world in (plain, ours):
                printed(run, world, points[0])
        for p in points:
            before = copy.deepcopy(plain)
            (value, state, calls), text = printed(run, plain, p)
            try:
                ((found, (left, counted)), gradient), our_text = printed(both, p)
            except ad.AutodiffError:
                return "refused"
            np.testing.assert_allclose(found, value, rtol=1e-9)
            # A cache keyed on `p` raises a doubt, which is settled by calling the program again.
            if "s.key" not in source or not re.search(r"(s\.key !|x\[0\] )= p\[0\]", source):
                assert (counted, our_text) == (calls, text)
                assert_same_state(left or vars(ours), vars(state))
            slopes = slopes_by_differences(run, before, p, value)
            if slopes is None:
                return "undecided"
            slope = gradient @ DIRECTION
            np.testing.assert_allclose(slope, np.clip(slope, *slopes), rtol=1e-3, atol=2e-4)
    return "right"


@in_batches(40)
def test_callbacks_with_state_agree_with_scipy(batch, size):
    tally, failed = Counter(), []
    for seed in range(BATCH * batch, BATCH * batch + size):
        try:
            tally[check(program(seed), seed, seed % COMPILED_EVERY == 1)] += 1
        except Exception as error:
            failed.append((seed, error))
    if failed:
        seed, error = failed[0]
        message = f"{len(failed)} of {size} programs failed. The first, {seed}:\n{program(seed)}"
        raise AssertionError(message) from error
    assert tally["right"] > 0.6 * size, tally


RUNNING_PEAK = """
import numpy as np
from scipy import integrate

class world:
    def __init__(self):
        self.peak = np.zeros(1)

def program(s, p):
    def f(t, x):
        x[0] = p[0]
        s.peak[0] = max(s.peak[0], x[0])
        return np.array([0, np.sin(x[0]) - p[1] * x[1]])

    found = integrate.solve_ivp(f, (0, 0.1), [0.6, 0.7], rtol=1e-8, atol=1e-9).y[:, -1].sum()
    return found + s.peak[0], s, 0
"""


@pytest.mark.parametrize("seed", [6606, 6607], ids=["at its kink", "fresh"])
def test_a_running_peak_that_an_earlier_call_may_have_reached(seed):
    assert check(RUNNING_PEAK, seed, compiled=False) == "right"
