"""A routine evaluates a Function and its derivatives, and finds its paths on the way."""

import numpy as np
import pytest
from scipy import special

from autodiff.staging import compiled, native
from autodiff.staging.compiled import Captured, Evaluator, NativeFunction, Paths
from autodiff.staging.function import Function
from autodiff.staging.subset import Floats


def tabulate(function: Floats, captured: Floats, x: Floats, count: int, out: Floats) -> None:
    evaluator = Evaluator(function, captured)
    for i in range(count):
        evaluator.x[0] = x[i]
        out[i] = evaluator.evaluate()[0]


def slopes(function: Floats, captured: Floats, x: float, out: Floats) -> None:
    evaluator = Evaluator(function, captured)
    evaluator.x[0], evaluator.x[1] = x, 1.0
    out[0] = evaluator.evaluate()[0]
    evaluator.add_gradient(1, 1.0, out[1:])


def table(paths, x, *values):
    def work():
        captured = Captured(paths, values)
        given = NativeFunction(captured), captured.vector, x, len(x)
        return native.call(tabulate, *given, native.Result((len(x),)))[0]

    return paths.settle(work)


def paths_of(body):
    return Paths(Function(body), [np.float64(0)])


def test_each_path_is_found_once():
    paths = paths_of(lambda x, p: [p[0] * x if x > 0 else p[2] - x])
    for scale in (1, 2):
        found = table(paths, [1.0, -1.0, 2.0], scale * np.array([2.0, 0, 5]))
        assert found.tolist() == [2 * scale, 5 * scale + 1, 4 * scale]
    assert len(paths.instances) == 2


def test_functions_that_differ_in_numbers_share_their_code():
    found = [paths_of(lambda x, p, i=i: [p[i] * x + (i + 0.5)]) for i in range(2)]
    assert [table(paths, [2.0], np.array([3.0, 4.0]))[0] for paths in found] == [6.5, 9.5]
    assert found[0].instances[0].template is found[1].instances[0].template


def test_an_operation_without_a_kernel_calls_python():
    assert table(paths_of(lambda x: [special.j1(x)]), [0.5])[0] == special.j1(0.5)


def test_an_exception_of_the_function_is_raised():
    def body(x):
        if x < 0:
            raise KeyError("negative")
        return [x]

    with pytest.raises(KeyError, match="negative"):
        table(paths_of(body), [1.0, -1.0])


def test_a_pullback_is_by_the_entries_that_are_read():
    paths = paths_of(lambda x, p: [p[2] * np.sin(x) + p[0]])

    def work():
        captured = Captured(paths, [np.array([1.0, 2.0, 3.0])], wanted=[0])
        given = NativeFunction(captured, compiled.pullback, [0], 1), captured.vector, 0.5
        (found,) = native.call(slopes, *given, native.Result((1 + len(captured.moving),)))
        return found[0], *captured.split(captured.spread(found[1:]))

    by_x, by_p = paths.settle(work)
    np.testing.assert_allclose([by_x, *by_p], [3 * np.cos(0.5), 1, 0, np.sin(0.5)])
