"""Compiled functions follow outside state that changes between calls."""

import os
import random
import warnings
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.fuzz import outside, outside_names
from tests.fuzz.batches import in_batches, loaded, reported

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
X = np.array([0.5, 1.25, 2.0])


def history(code, transform):
    """What `transform(f)` returns, in a world of its own, before and after each change."""
    world = dict(vars(outside_names), __name__="outside_program")
    exec(code, world)
    function = transform(world["f"])
    # Twice at first, since the first call may only fill a cache, and so leave no recording.
    results = [function(X, world["given"]()) for _ in range(2)]
    for step in range(outside.STEPS):
        world["change"](step)
        results.append(function(X + step / 8, world["given"]()))
    return results


def check(code):
    """Raises if `jit` differs from plain Python. False if there is no gradient to compare with."""
    try:
        values = history(code, lambda f: f)
        try:
            eager = history(code, ad.value_and_grad)
        except ad.AutodiffError:
            return False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ad.EagerWarning)
            warnings.filterwarnings("error", ".*other numbers", ad.EagerWarning)
            compiled = history(code, lambda f: ad.jit(ad.value_and_grad(f)))
    finally:
        outside_names.KEPT.clear()
    assert_allclose([value for value, _ in compiled], values, rtol=1e-10)
    assert_allclose([slope for _, slope in compiled], [slope for _, slope in eager], rtol=1e-10)
    return True


@in_batches(40)
def test_random_programs_follow_outside_state(batch, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, compared = random.Random(batch), 0
    with mock.patch.dict(os.environ):
        for _ in range(size):
            source = outside.program(rng)
            with reported(source), loaded(source) as code:
                compared += check(code)
    assert compared > 0.9 * size
