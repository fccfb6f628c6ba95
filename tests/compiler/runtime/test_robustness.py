"""Errors, threads, processes and signals leave a compiled function working."""

import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import autodiff as ad
from autodiff.compiler.runtime import threads
from autodiff.tape.context import context, lifting, open_recorders
from tests.compiler.tools import assert_same, compiled, run_script

X = np.array([0.5, -1.0, 2.0])


def scattered(x, i):
    y = np.zeros(3)
    np.add.at(y, i, x[0])
    y[i] = x[1]
    return y.sum()


@pytest.mark.parametrize(
    "loss", [lambda x, i: x[i].sum(), lambda x, i: X[i].sum() * x[0], scattered]
)
@pytest.mark.parametrize("make", [int, np.int64, lambda i: np.array([0] * 40 + [i])])
def test_an_index_out_of_range(loss, make):
    f = compiled(ad.grad(loss))
    for good, bad in ((0, 3), (1, -4), (-3, 2**31 - 1), (2, 2**61)):
        assert_same(f(X, make(good)), ad.grad(loss)(X, make(good)))
        with pytest.raises(IndexError):
            f(X, make(bad))


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize(
    "function",
    [np.linalg.inv, np.linalg.cholesky, lambda a: scipy.linalg.solve_triangular(a, a[0])],
)
def test_a_singular_matrix(function, n):
    f = compiled(function)
    for _ in range(2):
        assert_same(f(np.eye(n)), function(np.eye(n)))
        with pytest.raises(np.linalg.LinAlgError):
            f(np.zeros((n, n)))


@pytest.mark.parametrize("kind", [float, complex])
def test_python_arithmetic_still_raises(kind):
    f = compiled(lambda a: 1 / a)
    assert f(kind(2)) == 0.5
    with pytest.raises(ZeroDivisionError):
        f(kind(0))


def test_no_more_threads_than_there_are_seats(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128), raising=False)
    for limit, count in [("64", 32), ("", 32), ("3,2", 3), ("0", 1)]:
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert threads.thread_count() == count


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_in_the_middle_of_a_tape(error):
    kept = np.ones(3)

    def loss(x):
        y = np.sin(x) * kept
        if x[0] < 0:
            raise error
        return y.sum()

    for f in (ad.grad(loss), compiled(ad.grad(loss))):
        for _ in range(2):
            with pytest.raises(error):
                f(-X)
            assert not (open_recorders or lifting or context.tracer or context.follower)
            assert_same(f(X), np.cos(X))


def test_eight_threads_on_one_function():
    kept = np.linspace(0, 1, 50_000)
    plain = ad.grad(lambda x: np.sum(np.sin(np.sort(x)[0] * kept)) * (x[1] if x[0] > 4 else x[2]))
    f, barrier = ad.jit(plain), threading.Barrier(8)

    def work(number):
        barrier.wait()
        return [f(X + number) for _ in range(30)]

    with ThreadPoolExecutor(8) as pool:
        for number, results in enumerate(list(pool.map(work, range(8)))):
            assert_same(results, [plain(X + number)] * 30, slack=30)
    assert f.eager_reason is None


def test_memory_is_flat():
    f = ad.jit(ad.value_and_grad(lambda x, a: np.sum(np.sin(x) * X) * a))

    def blocks_after(calls):
        for i in range(calls):
            f(X, 0.5 * i)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(X)

    before, after = blocks_after(10), blocks_after(100_000)
    assert after[0] - before[0] < 500
    assert after[1] == before[1]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_during_a_long_call(tmp_path):
    script = """
    import signal

    @ad.jit
    def slow(x, done):
        for _ in range(100):
            x = np.sin(np.sin(x))
        done += 1
        return x

    x, done = np.ones(200_000), np.zeros(1)
    slow(x, done)
    expected = slow(x, done)
    (instance,) = slow.replays[0].executable._idle
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)  # as Ctrl-C, after 20 ms of work
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        slow(x, done)
    except KeyboardInterrupt:
        print(instance.start < instance.header[0] < instance.end - 16, done[0])
    print(np.array_equal(slow(x, done), expected))
    """
    assert run_script(tmp_path, script).split() == ["True", "2.0", "True"]


LARGE = """
import hashlib, os

def loss(x, a, i):
    square = x[:160_000].reshape(400, 400)
    dense = np.sum(np.linalg.solve(square @ square.T + np.eye(400), square))
    layers = np.sum(np.tanh(a @ x.reshape(40, 50, 200)) ** 2)
    return dense + layers + np.sum(np.sin(x[i]) * x) * x.max()

rng = np.random.default_rng(0)
args = rng.normal(size=400_000), rng.normal(size=(9, 50)), rng.integers(0, 99, 400_000)
f = ad.jit(ad.value_and_grad(loss, (0, 1)))

def bits():
    value, slopes = f(*args)
    return hashlib.sha256(b"".join(x.tobytes() for x in (value, *slopes))).hexdigest()

print(bits(), flush=True)
shared = ["blocks" in call.name for call in f.replays[0].executable.calls if call.chunks > 1]
assert any(shared) and not all(shared)
if os.fork() == 0:
    print(bits(), flush=True)
    os._exit(int(ad.jit(ad.grad(np.sin))(0.0) != 1))
assert os.wait()[1] == 0
print(bits())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_same_bits_for_any_number_of_threads_and_after_fork(tmp_path):
    digests = [
        run_script(tmp_path, LARGE, OMP_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n).split()
        for n in ("1", "4")
    ]
    assert digests == [digests[0][:1] * 3] * 2
