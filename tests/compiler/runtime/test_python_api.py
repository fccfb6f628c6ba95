"""Native code reads C structures, and is not used where they are laid out otherwise."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler import jit
from autodiff.compiler.runtime import python_api


@pytest.mark.parametrize("offset", ["FIRST_ITEM", "_DATA", "_NUMBER", "_DTYPE", "_NDIM"])
def test_an_unknown_layout_runs_eagerly(offset, monkeypatch):
    assert python_api.knows_the_layouts()
    monkeypatch.setattr(python_api, offset, getattr(python_api, offset) - 8)
    monkeypatch.setattr(python_api, "knows_the_layouts", python_api.knows_the_layouts.__wrapped__)
    monkeypatch.setattr(jit, "_back_end", jit._back_end.__wrapped__)
    with pytest.warns(ad.EagerWarning, match="lays its objects out"):
        assert ad.jit(np.sum)(np.ones(3)) == 3


def test_the_array_test_tells_every_difference():
    x = np.zeros((3, 3))
    is_like = python_api.array_test(x.dtype, x.shape, x.strides)
    assert is_like(np.ones((3, 3)))
    others = [
        x.T,
        x[:2],
        x[0],
        x[..., None],
        x.view(np.int64),
        x.view(np.recarray),
        x[0, 0, ...],
        None,
        1.0,
    ]
    assert not any(map(is_like, others))
    assert python_api.array_test(x.dtype, (), ())(np.array(2.0))
