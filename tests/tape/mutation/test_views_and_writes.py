"""Views and writes: NumPy's results, at the cost of the part that is touched."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import gradients


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "through", [lambda a: a, lambda a: a[::-1], lambda a: a.reshape(2, -1).T[:, 0]]
)
def test_a_loop_over_entries_never_copies_the_whole_array(through, monkeypatch):
    def loss(x):
        out = np.zeros(200_000)
        for i in range(1, 50):
            through(out)[i] = x * through(out)[i - 1] + x
        return through(out)[49]

    made, zeros = [], np.zeros
    monkeypatch.setattr(np, "zeros", lambda *a, **k: made.append(a[0]) or zeros(*a, **k))
    assert_allclose(ad.grad(loss)(0.5), 4.0)
    assert sum(np.prod(shape) >= 100_000 for shape in made) == 2  # the array, and its cotangent
    assert peak_bytes(ad.grad(loss), 0.5) < 2.2 * 8 * 200_000


def test_a_product_with_a_constant_does_not_keep_the_other_factor():
    def chain(x):
        for _ in range(30):
            x = 1.01 * x
        return x.sum()

    x = np.ones(100_000)
    assert peak_bytes(ad.grad(chain), x) < 5 * x.nbytes


def test_a_constant_used_in_a_loop_is_copied_once():
    weights = np.eye(300)

    def chain(x):
        for _ in range(30):
            x = weights @ x
        return x.sum()

    assert peak_bytes(ad.grad(chain), np.ones(300)) < 2 * weights.nbytes


def test_a_source_is_the_version_that_was_watched():
    with ad.GradientTape() as tape:
        x = tape.watch(np.array([2.0, 3.0]))
        x[0] = x[0] * x[1]
        y = np.sum(x * x)
    assert_allclose(tape.gradient(y, x).numpy(), [36, 30])


def test_a_view_is_an_intermediate_source_like_any_other():
    with ad.GradientTape() as tape:
        x = tape.watch(np.arange(4.0))
        tail = x[2:]
        y = tail[0] * tail[1] + x[3]
    by_tail, by_x = tape.gradient(y, [tail, x])
    assert_allclose(by_tail.numpy(), [3, 2])
    assert_allclose(by_x.numpy(), [0, 0, 3, 3])


def test_a_write_after_an_inner_gradient_does_not_reach_the_outer_tape():
    def f(x):
        a = x * 1.0
        inner = ad.grad(lambda v: np.sum((a.T @ v) ** 2))(np.ones(2))
        a[:] = 0.0
        return inner.sum()

    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert_allclose(ad.grad(f)(x), 4 * np.tile(x.sum(axis=0), (2, 1)))


def test_a_scalar_is_rebound_and_a_0d_array_is_edited():
    def f(x):
        scalar = alias = x[0]
        box = same = np.array(x[0])
        scalar += x[1]
        box += x[1]
        return alias + 10 * same

    assert_allclose(ad.grad(f)(np.ones(2)), [11, 10])


def test_writing_a_watched_value_into_a_plain_array_in_a_bare_block_is_refused():
    for write in (lambda a, x: a.__setitem__(0, x), lambda a, x: a.__iadd__(x)):
        with (
            pytest.raises(ad.AutodiffError, match=r"ad\.differentiable"),
            ad.GradientTape() as tape,
        ):
            write(np.zeros(2), tape.watch(1.0))


def test_an_array_of_objects_loses_no_term():
    weights = np.array([1.0, 2.0], dtype=object)
    assert_allclose(ad.grad(lambda x: np.sum(x * weights) + x[0])(np.ones(2)), [2, 2])


def test_a_variable_read_on_a_worker_thread_is_not_dropped():
    weight = ad.Variable(3.0)
    with ad.GradientTape() as tape, ThreadPoolExecutor(1) as pool:
        y = pool.submit(np.square, weight).result() + weight
    with pytest.raises(ad.AutodiffError, match="another thread"):
        tape.gradient(y, weight)


def test_a_variable_is_edited_only_by_assignment():
    weight = ad.Variable(np.zeros(2))
    before = weight[:]
    weight[0] = 1.0
    weight += 1.0
    assert isinstance(weight, ad.Variable)
    assert_allclose(weight.numpy(), [2, 1])
    assert_allclose(before.numpy(), 0)
    with pytest.raises(ad.AutodiffError, match="shape"):
        weight.assign(np.zeros(3))


def test_a_saved_view_stays_a_source_after_its_memory_is_written():
    with ad.GradientTape() as tape:
        x = tape.watch(np.arange(4.0))
        tail = x[2:]
        y = np.sum(tail * tail) + tail[1:][0]
        x[:] = 0.0
    assert_allclose(tape.gradient(y, tail).numpy(), [4, 7])


def test_a_keyword_of_a_primitive_is_kept_as_it_was():
    registry = gradients.default_registry.copy()
    registry.register("weigh", lambda op, grad: (grad * op.attrs["by"],))
    weights = np.array([1.0, 2.0])
    with ad.GradientTape(registry=registry) as tape:
        x = tape.watch(np.ones(2))
        y = ad.primitive("weigh")(lambda x, by: x * by)(x, by=weights)
    weights[:] = 0.0
    assert_allclose(tape.gradient(y, x).numpy(), [1, 2])


def test_a_write_to_what_a_recomputed_function_closes_over_is_refused():
    def f(x):
        weights = x * x
        y = ad.recompute_grad(lambda t: t * weights)(x)
        weights[0] = 0.0
        return y.sum()

    with pytest.raises(ad.AutodiffError, match="recomputed"):
        ad.grad(f)(np.ones(2))


def test_add_at_broadcasts_values_against_a_matrix_of_indices():
    def f(x):
        total = np.zeros(1)
        np.add.at(total, np.zeros((17, 33), int), x)
        return total[0]

    value, gradient = ad.value_and_grad(f)(np.ones(33))
    assert value == 17 * 33
    assert_allclose(gradient, 17)


def test_a_view_that_is_read_while_the_tape_is_paused_stays_watched():
    with ad.GradientTape() as tape:
        x = tape.watch(np.ones(2))
        y = x * 2
        view = y[:]
        y += 1
        with tape.stop_recording():
            view.sum()
        total = view.sum()
    assert_allclose(tape.gradient(total, x).numpy(), 2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda c: c.fill(3.0),
        lambda c: c.put(0, c),
        lambda c: c.resize(1),
        lambda c: np.put(c, 0, 3.0),
        lambda c: np.float64(1).fill(c),
    ],
)
def test_a_method_that_edits_leaves_a_scalar_as_it_is(edit):
    def f(x):
        c = np.multiply(x, 2.0)
        edit(c)
        return c * c

    assert ad.value_and_grad(f)(1.0) == (f(1.0), 8.0)


def test_a_read_only_view_may_be_copied_onto_itself():
    def f(x):
        wide = np.broadcast_to(x, (2, 2))
        np.copyto(wide[:2], wide)
        return np.sum(wide)

    assert np.array_equal(ad.grad(f)(np.ones(2)), [2, 2])
