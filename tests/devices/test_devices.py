import gc
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize

import autodiff as ad
from autodiff.devices import CuPy, Logging, cpu, device_of, memory, put, use
from tests.devices.strict import StrictDevice

X = np.linspace(-1, 1, 12).reshape(4, 3)
W = np.array([0.5, -1.0, 2.0])


def loss(w, x=X):
    return np.sum(np.tanh(x @ w) ** 2)


def copied(log, direction):
    """The sizes of the arrays, but for scalars, that were copied in or out."""
    return [e.shapes[0][0] for e in log.entries if e.name == direction and e.shapes != ((1,),)]


def assert_same(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-12, strict=True)


def test_the_cpu_changes_nothing():
    with use(cpu):
        slope = ad.grad(loss)(W)
    assert type(slope) is np.ndarray
    assert_same(slope, ad.grad(loss)(W))


def test_the_log_lists_both_passes():
    with use(Logging()) as log:
        ad.grad(lambda w: np.sum(np.sin(w[1:])))(W)
    listed = [(e.phase, e.name) for e in log.entries if e.name != "copy"]
    forward = [("forward", name) for name in ("getitem", "sin", "sum")]
    backward = [("backward", name) for name in ("broadcast_to", "cos", "multiply", "add_at")]
    assert listed == forward + backward
    assert "backward  host    cos            (2,)" in str(log)


@pytest.mark.parametrize("name", ["strict", "stand_in"])
def test_a_training_loop_copies_in_once_and_out_once(name, request):
    def train(w, x):
        for _ in range(3):
            w -= 0.1 * ad.grad(loss)(w, x)
        return w

    with use(Logging(request.getfixturevalue(name))) as log:
        w = train(put(W), put(X))
        assert device_of(w) is log
        assert sorted(copied(log, "copy_in")) == [3, 12] and not copied(log, "copy_out")
        gc.collect()
    assert copied(log, "copy_out") == [3] and device_of(w) is cpu
    assert_same(w, train(W.copy(), X))


def test_writes_and_their_cotangents_stay_on_the_device(strict):
    def heat(start):
        u = np.zeros(8)
        u[2:5] = start
        inner = u[1:-1]
        for _ in range(3):
            inner += 0.1 * (u[2:] - 2 * inner + u[:-2]) * inner
        u[1:] = u[:-1]
        return u[3] * np.sum(u**2)

    with use(Logging(strict)) as log:
        slope = ad.grad(heat)(put(W))
        assert not copied(log, "copy_out")
    assert_same(slope, ad.grad(heat)(W))


def test_an_operation_without_a_kernel_goes_through_the_host():
    with use(Logging(StrictDevice(kernels={"matmul": np.matmul}))) as log:
        slope = ad.grad(loss)(W)
    assert {e.name for e in log.entries if e.where == "device"} == {"matmul"}
    assert 4 in copied(log, "copy_out")
    assert_same(slope, ad.grad(loss)(W))


def test_results_have_numpys_layout(strict):
    columns = np.array([2, 0])
    with use(strict):
        x = put(X) + 0
        found = [x.T * 2, x[:, columns], x.T.copy(), x.T.reshape(-1), x[::-1] + 1]
    for tensor, array in zip(found, [X.T * 2, X[:, columns], X.T.copy(), X.T.ravel(), X[::-1] + 1]):
        assert tensor.strides == array.strides
        assert_same(tensor, array)


def test_a_plain_array_that_is_edited_is_copied_in_again(strict):
    scale = np.ones(3)
    with use(strict):
        first = put(W) * scale
        scale *= 2
        second = put(W) * scale
    assert_same(second - first, W)


def test_plain_arrays_get_what_is_written_into_them(strict):
    work = np.zeros(3)

    def edits(w):
        w *= 2
        work[:] = w**2
        return np.sum(work)

    with use(strict):
        w = W.copy()
        w -= ad.grad(edits)(w)
        assert_same(work, 4 * W**2)
        assert_same(w, 2 * W - 8 * W)


def test_a_tape_with_variables_answers_inside_and_after_the_block(strict):
    w = ad.Variable(W)
    with use(strict):
        with ad.GradientTape(persistent=True) as tape:
            value = loss(w) + loss(w)
        inside = tape.gradient(value, w)
        assert device_of(inside) is strict
        w.assign_sub(inside)
    assert_same(tape.gradient(value, w), 2 * ad.grad(loss)(W))
    assert_same(w, W - 2 * ad.grad(loss)(W))


def test_custom_and_recomputed_gradients(strict):
    @ad.custom_gradient
    def halved(x):
        return x * 1, lambda grad: grad / 2

    def model(w):
        return loss(halved(ad.recompute_grad(np.sin)(w)) * ad.stop_gradient(w))

    with use(strict):
        found = ad.grad(model)(W), ad.hessian(loss)(W), ad.jvp(np.sin, (W,), (W,))[1]
    for value, expected in zip(found, [ad.grad(model)(W), ad.hessian(loss)(W), np.cos(W) * W]):
        assert_same(value, expected)


def test_plain_arguments_give_plain_results(strict):
    with use(strict):
        value, pullback = ad.vjp(np.sin, W)
        found = [value, *pullback(W), *ad.jvp(np.sin, (W,), (W,)), ad.jacobian(np.sin)(W)]
        found += [ad.hvp(loss)(W, W), *ad.grad(lambda w: (loss(w), w * 2), has_aux=True)(W)]
        assert all(type(array) is np.ndarray and np.isfinite(array).all() for array in found)


def test_scipy_can_drive_a_gradient_on_a_device(strict):
    with use(strict):
        step = ad.value_and_grad(lambda w: np.sum((w - W) ** 2))
        fit = scipy.optimize.minimize(step, np.zeros(3), jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(fit.x, W, atol=1e-6)


def test_mixing_is_refused_by_name(strict):
    with use(strict):
        x = put(W) * 2
        for other in (StrictDevice("other", {"add": np.add}), cpu):
            with use(other):
                with pytest.raises(ad.AutodiffError) as caught:
                    x + 1
                moved = put(x) + 1
                assert device_of(moved) is other
            for part in (f"device {other.name}", "device strict", "x + 1", "ad.devices.put"):
                assert part in str(caught.value)
            assert_same(moved * x, (2 * W + 1) * 2 * W)
        with use(strict):
            assert device_of(x + 1) is strict


def test_another_thread_keeps_to_the_cpu_unless_it_is_handed_a_value(strict):
    with use(strict), ThreadPoolExecutor(1) as pool:
        assert type(pool.submit(ad.grad(loss), W).result()) is np.ndarray
        doubled = pool.submit(np.add, put(W) + 0, W).result()
        assert device_of(doubled) is strict
    assert_same(doubled, 2 * W)


def test_jit_runs_eagerly_and_compiles_again_afterwards(strict):
    step = ad.jit(ad.grad(loss))
    expected = step(W)
    with warnings.catch_warnings(action="error"), use(Logging(strict)) as log:
        assert_same(step(put(W) + 0), expected)
    assert "tanh" in [entry.name for entry in log.entries]
    assert type(step(W)) is np.ndarray and len(step.replays) == 1


def test_describe_names_the_device(strict):
    with use(strict):
        text = ad.debug.describe(put(W) * 2)
    assert "device   strict" in text and "watched  by no tape" in text


def test_a_checkpoint_holds_the_numbers(strict, tmp_path):
    with use(strict):
        ad.checkpoint.save(tmp_path / "w.safetensors", {"w": put(W) * 2})
    assert_same(ad.checkpoint.load(tmp_path / "w.safetensors")["w"], 2 * W)


def test_buffers_are_freed_with_their_values_and_after_an_error(strict):
    with pytest.raises(KeyError), use(strict):
        kept = put(W) * 2
        before = len(memory._mirrors)
        for _ in range(5):
            np.sum(np.exp(kept))
        assert len(memory._mirrors) == before
        raise KeyError
    assert all(mirror.buffer is None for mirror in memory._mirrors.values())
    assert_same(kept, 2 * W)


def test_a_kernels_error_is_numpys_if_numpy_has_one():
    def broken(a, b):
        raise MemoryError("the device is full")

    with use(StrictDevice(kernels={"add": broken})):
        with pytest.raises(ValueError, match="broadcast"):
            put(W) + np.ones(2)
        with pytest.raises(MemoryError, match="the device is full"):
            put(W) + W


def test_a_name_is_not_a_device():
    with pytest.raises(ad.AutodiffError, match="'gpu' is not a device"), use("gpu"):
        pass


def test_without_cupy_the_install_command_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ad.AutodiffError, match=r'pip install "autodiff-tape\[gpu\]"'):
        CuPy()


def test_cupy_raises_what_numpy_raises(stand_in):
    with use(stand_in):
        w = put(W) + 0
        with pytest.raises(IndexError):
            w[np.array([0, 3])]
        with pytest.raises(IndexError):
            np.add.at(w, np.array([-4]), 1.0)
        with pytest.raises(np.linalg.LinAlgError):
            np.linalg.inv(put(np.ones((2, 2))))


@pytest.mark.parametrize("function", [np.sign, np.log])
@pytest.mark.parametrize("odd", [np.nan, 1e-40])
def test_cupy_gives_numpys_answer_for_nan_and_subnormals(stand_in, function, odd):
    x = np.float32([odd, 2.0])
    with use(stand_in):
        found = function(put(x))
    np.testing.assert_array_equal(np.asarray(found), function(x))


def test_cupy_keeps_the_last_of_repeated_writes(stand_in):
    with use(stand_in):
        w = put(W) + 0
        w[np.array([0, 0])] = np.array([7.0, 8.0])
    assert_same(w, [8.0, -1.0, 2.0])


@pytest.mark.parametrize(
    "look",
    [
        lambda x: np.asarray(x.T.flat),
        lambda x: x.tolist(),
        lambda x: np.frombuffer(x.tobytes()),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: round(float(x[3, 1, ...]), 2),
        lambda x: X[np.argsort(-x[:, 0])],
        lambda x: x.astype(np.longdouble) * 2,
    ],
)
def test_every_way_of_looking_finds_the_numbers(look, strict):
    with use(strict):
        for way in (look, ad.differentiable(look)):
            assert_same(way(put(X) + 0), np.asarray(look(X)))
