"""Results share memory with arguments, captured arrays and each other as in plain Python."""

import itertools

import numpy as np
import pytest

import autodiff as ad
from autodiff.tape import raw_value
from tests.compiler.tools import assert_same, compiled

LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "column": lambda a: a[:, 1],
    "reversed": lambda a: a[::-1, ::-1],
    "rows": lambda a: a[::2],
    "block": lambda a: a[1:, :3],
    "every other entry": lambda a: a[:, ::2],
    "one column of two axes": lambda a: a[:, 2:3],
    "three axes": lambda a: a.reshape(2, 2, 6).transpose(2, 0, 1)[::-2, :, ::-1],
}


def relations(arrays):
    pairs = itertools.combinations(arrays, 2)
    return [(a is b, np.shares_memory(a, b)) for a, b in pairs], [a.flags.writeable for a in arrays]


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_alias_what_they_do_in_python(layout, writes):
    def run(jit):
        kept, seen, arrays = np.ones((2, 3)), [], []
        row = kept[1]

        def f(x):
            if writes:
                x *= 2
            y, zeros = x * 2, np.zeros(3)
            views = x[::-1], x.T, x[..., 0], x.ravel(), x.reshape(-1), np.broadcast_to(x, x.shape)
            return x, *views, x.copy(), kept, row, kept[:, 1], y, y, y[1:], zeros, zeros[1:]

        f = jit(f)
        for step in range(3):
            whole = np.arange(24.0).reshape(4, 6) + step
            x = LAYOUTS[layout](whole)
            results = f(x)
            seen.append([whole.copy(), *map(np.copy, results)])
            arrays += x, *results
        return seen, relations([kept, row, *arrays])

    (found, found_relations), (expected, expected_relations) = run(compiled), run(lambda f: f)
    assert_same(found, expected)
    assert found_relations == expected_relations


FLATTENINGS = [np.ravel, np.ascontiguousarray, lambda x: x.reshape(-1), lambda x: x[0, ...].ravel()]


@pytest.mark.parametrize("flatten", FLATTENINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_write_reaches_a_strided_argument_only_through_a_view(layout, flatten):
    def f(x):
        flatten(x)[0] += 7.0
        return x.sum()

    def run(f):
        whole = np.arange(24.0).reshape(4, 6)
        return [(f(LAYOUTS[layout](whole)), whole.copy()) for _ in range(3)]

    assert_same(run(compiled(f)), run(f))


def test_an_eager_run_returns_the_argument_too():
    def step(state):
        state *= eval("2")
        return state

    with pytest.warns(ad.EagerWarning):
        for state in (np.ones(4), np.ones(4)[::2]):
            assert ad.jit(step)(state) is state


def test_gradients_and_variables_are_arrays_of_their_own():
    weights, variable = np.ones(3), ad.Variable(np.ones(3))
    f = compiled(ad.grad(lambda a, b: np.sum((a + b) * weights), (0, 1)))
    read = compiled(lambda: variable[:])
    a, b = np.ones(3), np.ones(3)
    arrays = [a, b, weights, raw_value(variable), *f(a, b), *f(a, b), read(), read()]
    assert not any(shared for _, shared in relations(arrays)[0])
