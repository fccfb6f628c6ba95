"""A Function is traced once for each path."""

import numpy as np
import pytest

from autodiff.staging.function import Derived, Function


def test_each_path_and_each_shape_is_traced_once():
    calls = []

    def body(x):
        calls.append(None)
        return [2 * x if np.sum(x) > 0 else -x]

    function = Function(body)
    for x, expected in [([1.0], [2]), ([3.0], [6]), ([-1.0], [1]), ([1.0, 2.0], [2, 4])] * 2:
        assert function(np.array(x))[0].tolist() == expected
    assert len(calls) == len(function.programs) == 3


def test_a_derived_function_follows_the_paths_of_its_base():
    base = Function(lambda x: [x * x if x > 0 else -x])
    doubled = Derived(base, lambda x: [2 * base.inline(x)[0]])
    assert [doubled(np.float64(x))[0] for x in (3, -3, 4)] == [18, 6, 32]
    assert doubled.source is base


def test_an_error_is_the_functions_own():
    function = Function(lambda a: [np.linalg.inv(a)])
    function(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        function(np.zeros((2, 2)))
