import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

import autodiff as ad
from autodiff.testing import gradient_property, strategies

FEW = {"max_examples": 15, "derandomize": True, "database": None}
FEWER = FEW | {"max_examples": 3}
few = settings(deadline=None, **FEW)
dtypes = st.sampled_from([np.float32, np.float64, np.complex128])


@few
@given(dtypes, st.data())
def test_entries_keep_clear_of_bounds_kinks_and_each_other(dtype, data):
    x, y = data.draw(strategies.broadcastable_arrays(2, -1, 3, avoid=[0, 1], dtype=dtype))
    np.broadcast(x, y)
    assert x.dtype == y.dtype == dtype
    entries = np.sort(np.concatenate([x.real.ravel(), y.real.ravel()]))
    assert entries[0] > -1 and entries[-1] < 3 and np.all(np.diff(entries) > 1e-3)
    assert np.abs(entries[:, None] - [-1, 0, 1, 3]).min() > 0.01


@few
@given(dtypes, st.data())
def test_matrices_are_as_promised(dtype, data):
    a = data.draw(strategies.well_conditioned(batch=(2,), condition=5, dtype=dtype))
    assert a.dtype == dtype and len(a) == 2 and np.all(np.linalg.cond(a) < 5)
    b = data.draw(strategies.positive_definite(3, dtype=dtype))
    assert np.array_equal(b, b.conj().T) and np.all(np.diff([1, *np.linalg.eigvalsh(b), 10]) > 0.01)


@gradient_property(strategies.broadcastable_arrays(2), order=2, **FEW)
def test_broadcast_maximum(x, y):
    return np.maximum(x, y) * np.abs(x)


@gradient_property(strategies.arrays((3, 4)), strategies.indices((3, 4)), order=2, **FEW)
def test_indexing(x, index):
    return x[index] ** 2


@gradient_property(strategies.well_conditioned(3), strategies.arrays(3), order=2, **FEW)
def test_solve(a, b):
    return np.linalg.solve(a, b)


test_a_builtin = gradient_property(strategies.arrays((), low=0), **FEW)(math.log)


def test_a_failure_shrinks_to_a_small_input():
    failing = []

    @ad.custom_gradient
    def wrong_for_several(x):
        if x.size > 1:
            failing.append(x.shape)
        return x * x, lambda g: 2 * g * x / x.size

    test = gradient_property(strategies.arrays(strategies.shapes(1, 1)), **FEW)(wrong_for_several)
    with pytest.raises(AssertionError, match="'custom_gradient' is wrong"):
        test()
    assert failing[-1] == (2,)


def test_a_passing_property_keeps_the_saved_failure_of_another():
    database = InMemoryExampleDatabase()
    options = {"database": database, "max_examples": 3, "derandomize": False}
    as_property = gradient_property(strategies.arrays(1), **options)
    wrong = as_property(lambda x: x * ad.stop_gradient(x))
    right = as_property(lambda x: x * x)
    with pytest.raises(AssertionError):
        wrong()
    saved = {key: set(examples) for key, examples in database.data.items() if examples}
    right()
    assert saved and all(database.data[key] == examples for key, examples in saved.items())


def test_only_the_strategies_need_hypothesis():
    script = """
import sys
sys.modules["hypothesis"] = None
import numpy as np, autodiff as ad
ad.testing.check_gradients(np.sin, 1.0)
print(ad.testing.numerical_gradient(np.sin, 0.0).round(9))
for needy in ad.testing.strategies.arrays, ad.testing.gradient_property:
    try:
        needy()
    except ImportError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.startswith("1.0\n")
    assert run.stdout.count('pip install "autodiff-tape[testing]"') == 2


class TestPropertiesGoWhereGivenGoes:
    @gradient_property(strategies.arrays(2), **FEWER)
    def test_a_method(self, x):
        return np.tanh(x)

    @gradient_property(strategies.broadcastable_arrays(2), **FEWER)
    def test_a_method_with_a_tuple(self, x, y):
        return x * y

    @pytest.mark.slow
    @pytest.mark.parametrize("scale", [1.0, 2.0])
    @gradient_property(x=strategies.arrays(2), jit=True, **FEWER)
    def test_parameters_and_fixtures_stay_constant(self, x, scale, tmp_path):
        assert type(scale) is float and tmp_path.is_dir()
        return np.array([math.exp(scale * x[0])])

    def test_examples_and_settings_above_or_below(self):
        def wrong_at_seven(x):
            return x * ad.stop_gradient(x) if x > 6.5 else x

        as_property = gradient_property(x=strategies.arrays((), low=0, high=1))
        assert few(as_property(wrong_at_seven))() is None
        with pytest.raises(AssertionError):
            example(x=7.0)(as_property(wrong_at_seven))()
        with pytest.raises(AssertionError):
            as_property(few(example(x=7.0)(wrong_at_seven)))()
