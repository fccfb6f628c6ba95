"""The rewrite never changes a result. AUTODIFF_FUZZ sets the number of programs."""

import os

import numpy as np
import pytest

import autodiff as ad
from autodiff.follow.source import instrumented_code
from tests.follow.generator import program
from tests.follow.tools import load

pytestmark = pytest.mark.filterwarnings("ignore")


def followed(main, array):
    return ad.differentiable(main)(array)


def with_an_adopted_array(main, array):
    """Every load is inspected from the first write on."""
    work, results = np.zeros(1), []

    def loss(x):
        work[0] = x
        results.append(main(array))
        return x

    ad.grad(loss)(1.0)
    return results[0]


def on_a_thread_that_follows_nothing(main, array):
    main.__code__ = instrumented_code(main.__code__, main.__globals__)
    return main(array)


@pytest.mark.parametrize("seed", range(int(os.environ.get("AUTODIFF_FUZZ", 25))))
def test_results_errors_lines_and_order_of_evaluation_are_unchanged(seed, tmp_path):
    def outcome(run):
        module = load(tmp_path / "generated.py", program(seed))
        assert not isinstance(instrumented_code(module.main.__code__, vars(module)), str)
        return repr(run(module.main, np.array([1.0, 2.0]))), module.LOG

    expected = outcome(lambda main, array: main(array))
    for run in (followed, with_an_adopted_array, on_a_thread_that_follows_nothing):
        assert outcome(run) == expected, run.__name__
