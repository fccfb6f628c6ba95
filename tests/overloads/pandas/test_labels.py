"""A Series or a DataFrame as parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.compiler.tools import compiled

pd = pytest.importorskip("pandas")
assert_series, assert_frame = pd.testing.assert_series_equal, pd.testing.assert_frame_equal


@pytest.fixture(params=["eager", "jit"])
def prepare(request):
    return compiled if request.param == "jit" else lambda function: function


def energy(p):
    return p["k"] ** 2 * p.v


def series(k, v, dtype=None):
    return pd.Series({"k": k, "v": v}, name="p", dtype=dtype)


def frame(a, b):
    return pd.DataFrame({"a": a, "site": ["x", "y"], "n": [1, 2], "b": np.float32(b)}, ["r", "s"])


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, pytest.param("Float64", marks=pytest.mark.slow)]
)
def test_a_series_keeps_its_labels_while_it_moves(prepare, dtype):
    gradient = prepare(ad.grad(energy))
    for k in np.arange(1.0, 12):
        assert_series(gradient(series(k, 2.0, dtype)), series(4 * k, k * k, dtype))
    assert gradient(series(3.0, 2.0, dtype)[::-1]).tolist() == [9, 12]


def test_other_columns_pass_through(prepare):
    gradient = prepare(ad.grad(lambda t: (t.a * t.b * t.n).sum()))
    for x in 1.0, 2.0, 3.0:
        assert_frame(gradient(frame([x, 2.0], [3, x])), frame([3.0, 2 * x], [x, 4]))
    assert gradient(frame([1.0, 2.0], [3, 4]).assign(n=[5, 6])).a.tolist() == [15, 24]


def test_a_missing_cell_has_no_slope(prepare):
    gradient = prepare(ad.grad(lambda p: (p**2).sum()))
    for k, v in (1.0, 2.0), (3.0, np.nan), (4.0, np.nan), (np.nan, 5.0), (1.0, 6.0):
        assert_series(gradient(series(k, v)), 2 * series(k, v).fillna(0))


@pytest.mark.slow
def test_a_table_in_a_dataclass(prepare):
    @dataclass
    class Model:
        effects: Any
        scale: float

    gradient = prepare(ad.grad(lambda m: m.scale * energy(m.effects)))
    for k in np.arange(1.0, 12):
        assert_series(gradient(Model(series(k, 2.0), 0.5)).effects, series(2 * k, k * k / 2))


def test_a_compiled_step_and_a_write_to_the_argument():
    step, p = compiled(lambda p: p - 0.125 * ad.grad(lambda q: (q**2).sum())(p)), series(1.0, 2.0)
    for _ in range(4):
        p = step(p)
    assert_series(p, series(1.0, 2.0) * 0.75**4)

    def doubles(p):
        p["k"] *= 2
        return p.sum()

    fast, p = compiled(doubles), series(1.0, 2.0)
    assert [fast(p) for _ in range(4)] == [4, 6, 10, 18]


@pytest.mark.slow
def test_the_other_transforms(prepare):
    p, along = series(3.0, 2.0), series(1.0, 0.0)
    assert_allclose(prepare(ad.hessian(energy))(p), [[4, 6], [6, 0]])
    assert_series(prepare(ad.hvp(energy))(p, along), series(4.0, 6.0))
    assert_series(ad.jvp(lambda p: p**2, (p,), (along,))[1], series(6.0, 0.0))
    assert_series(ad.vjp(lambda p: p**2, p)[1](np.ones(2))[0], 2 * p)
    ad.testing.check_gradients(energy, p, order=2)
    assert_series(ad.testing.numerical_gradient(energy, p), series(12.0, 9.0))
    with pytest.raises(ad.AutodiffError, match="same labels"):
        ad.hvp(energy)(p, along[::-1])
    with pytest.raises(ad.AutodiffError, match="astype"):
        ad.grad(energy)(series(3, 2))


def test_flatten(prepare):
    vector, unflatten = ad.flatten(frame([1.0, 2.0], [3, 4]))
    assert_frame(unflatten(2 * vector), frame([2.0, 4.0], [6, 8]))
    gradient = prepare(ad.grad(lambda x: (unflatten(x).a ** 2).sum()))
    for x in vector, 2 * vector:
        assert_allclose(gradient(x), 2 * x * [1, 0, 1, 0])


def test_checkpoints(tmp_path):
    pytest.importorskip("safetensors")
    table = frame([1.0, 2.0], [3, 4]).set_index(["site", "n"]).astype(float)
    ad.checkpoint.save(tmp_path / "run", [series(3.0, 2.0), table])
    found = ad.checkpoint.restore(tmp_path / "run", [series(0.0, 0.0), 0 * table])
    assert_series(found[0], series(3.0, 2.0))
    assert_frame(found[1], table)
    with pytest.raises(ad.AutodiffError, match="other labels"):
        ad.checkpoint.restore(tmp_path / "run", [series(0.0, 0.0)[::-1], table])
