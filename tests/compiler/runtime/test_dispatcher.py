"""The dispatcher reads C structures, and is not used where they are laid out otherwise."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.runtime import dispatcher


@pytest.mark.parametrize("offset", ["_FIRST_ITEM", "_DATA"])
def test_an_unknown_layout_runs_eagerly(offset, monkeypatch):
    assert dispatcher.knows_the_layouts()
    monkeypatch.setattr(dispatcher, offset, getattr(dispatcher, offset) - 8)
    monkeypatch.setattr(dispatcher, "knows_the_layouts", dispatcher.knows_the_layouts.__wrapped__)
    with pytest.warns(ad.EagerWarning, match="lays its objects out"):
        assert ad.jit(np.sum)(np.ones(3)) == 3
