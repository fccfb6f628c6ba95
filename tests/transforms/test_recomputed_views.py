"""`recompute_grad` of a function that closes over a view."""

import numpy as np

import autodiff as ad


def test_a_view_whose_base_was_written_before():
    def f(x):
        whole = np.zeros(3)
        part = whole[1:]
        whole[:] = x * x
        scaled = ad.recompute_grad(lambda h: h * part)
        return np.sum(scaled(scaled(x[:2]))) + part[0]

    ad.testing.check_gradients(f, np.array([1.0, 2.0, 3.0]), order=2)
