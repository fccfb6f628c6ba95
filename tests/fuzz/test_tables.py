"""Chains of pandas operations give pandas' own tables, and the slopes of their differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.fuzz.batches import check_generated, in_batches, loaded

pd = pytest.importorskip("pandas")

from tests.fuzz.tables import POINT, chain  # noqa: E402


def check(source, world, rng, compiled):
    with loaded(source) as code:
        exec(code, world)

        def total(x):
            table = world["chain"](x)
            cells = np.asarray(table, float)
            return np.nansum(cells * np.cos(np.arange(cells.size)).reshape(cells.shape)), table

        both = ad.value_and_grad(total, has_aux=True)
        (value, table), gradient = both(POINT)
        expected = world["chain"](POINT)
        same = pd.testing.assert_series_equal if table.ndim == 1 else pd.testing.assert_frame_equal
        assert type(table) is type(expected)
        same(table, expected, rtol=1e-7, atol=1e-7)

        direction = rng.normal(size=3)
        ahead, behind = ((total(POINT + h * direction)[0] - value) / h for h in (1e-6, -1e-6))
        if abs(ahead - behind) < 1e-4 * (1 + abs(ahead)):  # else it is a kink
            assert_allclose(gradient @ direction, (ahead + behind) / 2, rtol=1e-5, atol=1e-5)
        if compiled:
            eager = ad.value_and_grad(lambda x: total(x)[0])
            fast = ad.jit(eager)
            for x in (POINT, POINT + 1e-3 * direction, POINT[::-1].copy()):
                for found, wanted in zip(fast(x), eager(x)):
                    assert_allclose(found, wanted, rtol=1e-7, atol=1e-7)
            assert fast.eager_reason is None


@in_batches(20)
def test_random_chains(batch, size):
    check_generated(chain, check, batch, size)
