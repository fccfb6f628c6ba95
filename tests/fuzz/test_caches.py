"""Models with caches, called as an optimiser calls them."""

import json
import math
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad
from tests.fuzz.batches import check_generated, in_batches, loaded
from tests.fuzz.caches import model


def check(source, may_be_refused, rng, compiled):
    names = {"np": np, "math": math, "json": json, "SimpleNamespace": SimpleNamespace}
    with loaded(source) as code:
        exec(code, names)
        both = ad.value_and_grad(names["model"])
        both = ad.jit(both) if compiled else both
        x = rng.uniform(0.4, 1.4, 3)
        for _ in range(3):
            moves = rng.random(3) < 0.4
            x = np.where(moves, np.where(rng.random(3) < 0.2, 1.0, rng.uniform(0.4, 1.4, 3)), x)
            if rng.random() < 0.6:
                plain = names["model"](x)
                assert type(plain) in (float, np.float64)
            try:
                value, gradient = both(x)
            except ad.AutodiffError:
                if may_be_refused:
                    continue
                raise
            expected = [names["exact"](x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(3)]
            assert_allclose(value, names["exact"](x), rtol=1e-7)
            assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


@in_batches(40)
def test_random_caches_give_the_right_gradient(batch, size):
    check_generated(model, check, batch, size)
