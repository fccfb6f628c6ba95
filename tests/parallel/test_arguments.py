"""What is settled before any worker is needed."""

import sys
import threading
from collections import Counter

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autodiff as ad
from autodiff.parallel.shards import place

lock = threading.Lock()
numbers = da.arange(4)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"loss": 3}, "Expected a function"),
        ({"loss": lambda w, x: lock.locked()}, "cannot be sent to workers.*lock"),
        ({"data": [1.0, 2.0]}, "first axis"),
        ({"data": {}}, "first axis"),
        ({"data": np.ones((0, 2))}, "at least one"),
        ({"data": (np.ones(3), np.ones(4))}, r"same number of rows.*\[3, 4\]"),
        ({"data": numbers[numbers > 1]}, "compute_chunk_sizes"),
        ({"client": 4}, "must be a dask.distributed.Client"),
        ({"shards": 0}, "shards must be a positive integer"),
        ({"workers": 1.5}, "workers must be a positive integer"),
    ],
)
def test_bad_arguments_are_refused(changed, cause):
    arguments = {"loss": np.dot, "data": np.ones(3), **changed}
    with pytest.raises(ad.AutodiffError, match=cause), ad.parallel.value_and_grad(**arguments):
        pass


def test_a_step_needs_its_with_block():
    with pytest.raises(ad.AutodiffError, match="outside its `with` block"):
        ad.parallel.value_and_grad(np.dot, np.ones(3))(np.ones(3))


def test_watched_data_is_refused():
    with (
        ad.GradientTape() as tape,
        pytest.raises(ad.AutodiffError, match="sent to workers"),
        ad.parallel.value_and_grad(np.dot, tape.watch(np.ones(3))),
    ):
        pass


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(ad.AutodiffError, match=r'pip install "autodiff-tape\[parallel\]"'),
        ad.parallel.value_and_grad(np.dot, np.ones(3)),
    ):
        pass


@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=2), min_size=1))
def test_shards_are_spread_evenly_and_then_stay(holders):
    homes = place(holders, "abc")
    loads = [Counter(homes)[name] for name in "abc"]
    assert sum(loads) == len(holders)
    assert max(loads) - min(loads) <= 1
    assert place([[home] for home in homes], "abc") == homes
