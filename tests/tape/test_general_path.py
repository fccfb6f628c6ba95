"""The core of the tape can be read and run alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from autodiff import tape
from autodiff.tape.context import FAST_PATHS
from autodiff.tape.extend import backward, node_of

HERE, HOME = Path(__file__).parent, Path(tape.__file__).parent
READING_ORDER = [HOME / f"{name}.py" for name in re.findall(r"^\d\. `(\w+)`", tape.__doc__, re.M)]


def test_the_core_fits_one_sitting():
    assert 0 < sum(len(path.read_text().splitlines()) for path in READING_ORDER) < 700


@pytest.mark.skipif(FAST_PATHS, reason="the next test runs it without fast paths")
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_product_enters_the_core_and_no_other_file(shape):
    entered = set()

    def trace(frame, event, arg):
        entered.add(Path(frame.f_code.co_filename))

    with ad.GradientTape() as recorded:
        x, y = recorded.watch((np.full(shape, 2.0), np.full(3, 5.0)))
        sys.setprofile(trace)
        z = x * y
        sys.setprofile(None)
    sources = node_of(x), node_of(y)
    sys.setprofile(trace)
    try:
        found = backward(recorded.recorder, [(node_of(z), np.ones(3))], sources, release=True)
    finally:
        sys.setprofile(None)

    assert np.sum(found[sources[0]]) == 15 and np.array_equal(found[sources[1]], [2, 2, 2])
    assert {path for path in entered if path.is_relative_to(HOME)} == set(READING_ORDER)


@pytest.mark.skipif(not FAST_PATHS, reason="they are off already")
@pytest.mark.parametrize(
    "chosen",
    [pytest.param("not singular", id="quick"), pytest.param("singular", marks=pytest.mark.slow)],
)
def test_the_tapes_tests_pass_without_fast_paths(chosen):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, HERE],
        env=os.environ | {"AUTODIFF_FAST_PATHS": "0"},
        cwd=HERE.parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
