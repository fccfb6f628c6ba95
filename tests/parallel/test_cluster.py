"""One cluster of two worker processes serves every test that takes `client`."""

import gc
import importlib
import os
import pickle
import sys
import threading
import time
import traceback
import warnings
from collections import namedtuple
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from IPython.core.interactiveshell import InteractiveShell
from scipy.optimize import brentq
from traitlets.config import Config

import autodiff as ad
from autodiff.parallel import worker
from gradients import default_registry

pytestmark = pytest.mark.xdist_group("cluster")
must_compile = pytest.mark.filterwarnings("error::autodiff.EagerWarning")

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(23, 3)), rng.normal(size=23)
Params = namedtuple("Params", "weights bias")
PARAMS = Params({"w": rng.normal(size=3), "scale": np.array(1.5)}, 0.25)


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # Dask writes its workers' settings here
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def predict(params, x):
    out = np.zeros(len(x))  # takes a watched value only where calls are followed
    out[:] = x.dot(params.weights["w"])
    return params.weights["scale"] * np.tanh(out) + params.bias


def loss(params, shard):
    return np.sum((predict(params, shard["x"]) - shard["y"]) ** 2)


def assert_matches(found, expected):
    found, found_nesting = ad.tape.pytrees.flatten(found)
    expected, nesting = ad.tape.pytrees.flatten(expected)
    assert found_nesting == nesting
    for a, b in zip(found, expected):
        assert type(a) is type(b)
        np.testing.assert_allclose(a, b, rtol=1e-12, strict=True)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@must_compile
@pytest.mark.parametrize(
    ("x", "shards", "sizes"),
    [
        (X, None, (12, 11)),
        (X, 5, (5, 5, 5, 4, 4)),
        (da.from_array(X, chunks=((20, 0, 3), (2, 1))), None, (20, 3)),
    ],
    ids=["one for each worker", "five", "dask"],
)
def test_it_equals_one_process_and_repeats_to_the_bit(client, x, shards, sizes):
    with ad.parallel.value_and_grad(loss, {"x": x, "y": Y}, client, shards=shards) as step:
        assert step.shard_sizes == sizes
        first = step(PARAMS)
        assert_matches(first, ad.value_and_grad(loss)(PARAMS, {"x": X, "y": Y}))
        np.testing.assert_equal(step(PARAMS), first)


def test_shards_are_added_up_a_tree_in_a_fixed_order(client):
    data = np.array([1e16, 1.0, 1.0, 1.0, -1e16])  # each order gives another sum
    with ad.parallel.value_and_grad(lambda w, x: w * x[0], data, client, shards=9) as step:
        assert step(ad.Variable(1.0)) == (((1e16 + 1) + (1 + 1)) - 1e16,) * 2


def test_data_and_one_recording_stay_on_each_worker_until_the_block_ends(client):
    def programs():
        recordings = lambda: [id(r) for p in worker._programs.values() for r in p.compiled.replays]
        return client.run(recordings)

    data = np.ones(3_000_000)  # enough for Dask to warn of a large graph
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with ad.parallel.value_and_grad(lambda w, x: w * np.sum(x), data, client) as step:
            data[:] = 0
            step(1.0)
            compiled, holders = programs(), client.who_has(step._shards)
            assert step(2.0) == (6e6, 3e6)
            assert (programs(), client.who_has(step._shards)) == (compiled, holders)
    assert [len(found) for found in compiled.values()] == [1, 1]
    assert sorted(name for names in holders.values() for name in names) == sorted(compiled)
    assert not any(programs().values())
    gc.collect()
    eventually(lambda: not any(key in holders for key in client.who_has()))
    with pytest.raises(ad.AutodiffError, match="outside its `with` block"):
        step(1.0)


CELLS = [
    """
import functools, math
import numpy as np
import autodiff as ad

@functools.cache
def offset(n):
    return n / 4

@ad.custom_gradient
def half_slope(x):
    return x, lambda grad: grad / 2

class Features:
    def __call__(self, w):
        out = np.zeros(2)
        out[0], out[1] = math.exp(w[0]), half_slope(w[1])
        return out
""",
    """
features = Features()
def loss(w, x):
    return np.sum((x[:, :2].dot(features(w)) + offset(2)) ** 2)
""",
]


@must_compile
def test_a_loss_from_ipython_cells_is_followed(client, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    monkeypatch.setattr("builtins.__IPYTHON__", True, raising=False)  # or it outlives the shell
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(config=config, ipython_dir=str(tmp_path))
    for cell in CELLS:
        shell.run_cell(cell).raise_error()
    loss, w = shell.user_ns["loss"], np.array([0.3, -0.2])
    with ad.parallel.value_and_grad(loss, X, client) as step:
        assert_matches(step(w), ad.value_and_grad(loss)(w, X))


@must_compile
def test_modules_that_workers_lack_travel_as_they_are_now(client, monkeypatch, tmp_path):
    (tmp_path / "my_model.py").write_text(
        "import my_parts\nSCALE = 1.0\ndef loss(w, x):\n    return my_parts.term(w) * x.sum()\n"
    )
    (tmp_path / "my_parts.py").write_text(
        "import math, my_model\ndef term(w):\n    return my_model.SCALE * math.sin(w)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("my_model")
    model.SCALE = 3.0
    with ad.parallel.value_and_grad(model.loss, Y, client) as step:
        for file in tmp_path.glob("*.py"):
            file.unlink()
        assert_matches(step(0.5), (3 * np.sin(0.5) * Y.sum(), 3 * np.cos(0.5) * Y.sum()))


def test_the_users_rules_travel_and_do_not_stay(client, monkeypatch):
    @ad.primitive("shipped_cube")
    def cube(w):
        return w**3

    def slope_at_one(loss):
        with ad.parallel.value_and_grad(loss, np.ones(1), client) as step:
            return step(1.0)[1]

    with monkeypatch.context() as patch:
        patch.setattr(default_registry, "rules", dict(default_registry.rules))
        default_registry.register("shipped_cube", lambda op, grad: (3 * grad * op.inputs[0] ** 2,))
        default_registry.register("sin", lambda op, grad: (10 * grad,), override=True)
        assert slope_at_one(lambda w, x: cube(w) + np.sin(w)) == 13
    assert slope_at_one(lambda w, x: np.sin(w)) == pytest.approx(np.cos(1))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_solver_that_was_first_used_here_works_on_a_worker(client):
    def root(w, x):
        return brentq(lambda r: r * r - w, 0, 9) * x.sum()

    expected = ad.value_and_grad(root)(4.0, Y)
    with ad.parallel.value_and_grad(root, Y, client) as step:
        assert step(4.0) == pytest.approx(expected)


def test_an_error_arrives_with_the_users_line(client):
    def fussy(w, x):
        return w * x[11]

    with ad.parallel.value_and_grad(fussy, Y, client) as step, pytest.raises(IndexError) as caught:
        step(1.0)
    assert "return w * x[11]" in "".join(traceback.format_tb(caught.tb))
    assert "shard 1" in caught.value.__notes__[-1]
    assert "in fussy:  return w * x[11]" in caught.value.__notes__[-1]


def test_a_refusal_arrives_with_the_users_line(client):
    def leaky(w, x):
        return len(pickle.dumps(w)) * x.sum()

    with (
        ad.parallel.value_and_grad(leaky, Y, client) as step,
        pytest.raises(ad.AutodiffError, match=r"in leaky:  return len\(pickle"),
    ):
        step(np.ones(2))


def test_a_refusal_of_the_whole_call_names_the_callers_line(client):
    with (
        ad.parallel.value_and_grad(np.multiply, Y, client) as step,
        pytest.raises(ad.AutodiffError, match=r"needs a scalar result.*\n.*:  step\(1.0\)"),
    ):
        step(1.0)


def test_a_loss_cannot_spoil_its_shard(client):
    def spoiler(w, x):
        x *= 2
        return w * x.sum()

    with (
        ad.parallel.value_and_grad(spoiler, Y, client) as step,
        pytest.raises(ValueError, match="read-only"),
    ):
        step(1.0)


def test_a_warning_on_a_worker_reaches_the_caller(client):
    def opaque(w, x):
        return w * x.sum() * eval("1")

    with ad.parallel.value_and_grad(opaque, Y, client) as step, pytest.warns(ad.EagerWarning):
        step(1.0)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_worker_killed_in_the_middle_of_a_step_loses_nothing(client, tmp_path):
    def stalling(w, x):
        if w > 1 and len(x) == 11 and not any(tmp_path.iterdir()):
            Path(tmp_path, str(os.getpid())).touch()
            time.sleep(60)
        return np.sum(np.sin(w * x))

    def kill_the_stalled_worker():
        eventually(lambda: any(tmp_path.iterdir()))
        psutil.Process(int(next(tmp_path.iterdir()).name)).kill()

    before = set(client.nthreads())
    with ad.parallel.value_and_grad(stalling, Y, client) as step:
        step(0.5)
        killer = threading.Thread(target=kill_the_stalled_worker)
        killer.start()
        during = step(2.0)
        killer.join()
        assert_matches(during, (np.sum(np.sin(2 * Y)), np.sum(Y * np.cos(2 * Y))))
        eventually(lambda: len(set(client.nthreads()) - before) == 1)  # Dask starts another
        assert step(2.0) == during
        assert len(set(step._homes)) == 2


@pytest.mark.slow
def test_losing_every_worker_during_the_first_send_is_refused(monkeypatch):
    home = os.getpid()

    def fatal(block):
        return block.view(Fatal) if os.getpid() == home else os._exit(1)

    class Fatal(np.ndarray):
        def __reduce_ex__(self, protocol):
            return fatal, (np.array(self),)

    monkeypatch.setattr("autodiff.parallel.step._PATIENCE", 0.01)
    with (
        pytest.raises(ad.AutodiffError, match=r"(?s)worker died.*test_cluster\.py"),
        ad.parallel.value_and_grad(np.dot, np.ones(4).view(Fatal), workers=1),
    ):
        pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_cluster_of_its_own_is_on_loopback_outlives_its_worker_and_stops(tmp_path, monkeypatch):
    def dies_once(w, x):
        if not any(tmp_path.iterdir()):
            Path(tmp_path, "died").touch()
            os._exit(1)
        return w * x.sum()

    def listening(processes):
        sockets = [socket for process in processes for socket in process.net_connections()]
        return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}

    for name in ("OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    environment, before = dict(os.environ), listening([psutil.Process()])
    with ad.parallel.value_and_grad(dies_once, np.ones(4), workers=1) as step:
        (victim,) = map(psutil.Process, step._client.run(os.getpid).values())
        assert step(2.0) == (8, 4)
        (process,) = map(psutil.Process, step._client.run(os.getpid).values())
        assert process.pid not in (os.getpid(), victim.pid)
        assert process.environ()["OMP_NUM_THREADS"] == "1"
        assert "MALLOC_TRIM_THRESHOLD_" not in process.environ()
        eventually(lambda: os.environ == environment)
        opened = listening([psutil.Process(), process]) - before
        assert {address.ip for address in opened} == {"127.0.0.1"}
    eventually(lambda: not process.is_running())
    assert listening([psutil.Process()]) == before
    assert os.environ == environment
