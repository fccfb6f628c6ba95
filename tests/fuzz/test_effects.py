"""Compiled functions have the effects that plain Python has."""

import copy
import random
import warnings
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.compiler.tools import assert_same
from tests.fuzz import effects
from tests.fuzz.batches import in_batches, loaded, reported

POINTS = np.random.default_rng(0).uniform(-1, 1, (effects.CALLS, 3))


def history(code, transform):
    """The results of `transform(f)` in a world of its own, and all that can be seen of that."""
    world = {"__name__": "effects_program"}
    exec(code, world)
    function, given, results, states = transform(world["f"]), world["given"], [], []
    for step, point in enumerate(POINTS):
        results.append(function(point.copy(), given))
        state = [list(x) if type(x) is deque else x for x in world["state"](given)]
        assert not any(type(x) is ad.Tensor for x in state)
        states.append(copy.deepcopy(state))
        world["change"](step, given)
    draws = [x.random() for x in (world["rng"], world["legacy"], np.random, random)]
    return results, states, (world["stream"].getvalue(), draws)


def check(code):
    values, states, output = history(code, lambda f: f)
    slopes = [slope for _, slope in history(code, ad.value_and_grad)[0]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ad.EagerWarning)
        warnings.filterwarnings("error", ".*other numbers", ad.EagerWarning)
        found = history(code, lambda f: ad.jit(ad.value_and_grad(f)))
    assert_allclose([value for value, _ in found[0]], values, rtol=1e-10)
    assert_allclose([slope for _, slope in found[0]], slopes, rtol=1e-9, atol=1e-12)
    assert_same(found[1], states, slack=100)
    assert found[2] == output


@pytest.mark.slow
@in_batches(25)
def test_random_programs_have_their_effects(batch, size):
    rng = random.Random(batch)
    for _ in range(size):
        source = effects.program(rng)
        with reported(source), loaded(source) as code:
            check(code)
