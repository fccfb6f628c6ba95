"""What a recording cannot guard makes the function run eagerly, and never becomes a constant."""

import builtins
import contextvars
import dataclasses
import decimal
import functools
import importlib
import inspect
import random
import time
import warnings

import numpy as np
import pytest
import scipy.constants
import scipy.interpolate
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from scipy.io import wavfile
from scipy.stats import norm, qmc

import autodiff as ad
from autodiff.compiler.guards import effects
from tests.compiler.tools import assert_same, compiled

X = np.array([1.0, 2.0, 3.0])


class Lazy:
    def __init__(self, path):
        self.path = path

    def __array__(self, dtype=None, copy=None):
        return np.load(self.path)


FILES = {
    "checkpoint": (ad.checkpoint.save, ad.checkpoint.load),
    "npz": (
        lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.csr_array(a[None])),
        lambda path: scipy.sparse.load_npz(path).toarray(),
    ),
    "wav": (lambda path, a: wavfile.write(path, 8000, a), lambda path: wavfile.read(path)[1]),
    "mtx": (lambda path, a: scipy.io.mmwrite(path, a[None]), scipy.io.mmread),
    "mat": (lambda path, a: scipy.io.savemat(path, {"a": a}), lambda p: scipy.io.loadmat(p)["a"]),
    "raw": (lambda path, a: a.tofile(path), lambda path: np.rec.fromfile(path, formats="f8").f0),
    "npy": (np.save, lambda path: np.array(np.lib.format.open_memmap(path, "r"))),
    "lazy.npy": (np.save, lambda path: np.asarray(Lazy(path))),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_read_at_every_call(kind, tmp_path):
    (save, load), path = FILES[kind], str(tmp_path / f"data.{kind}")
    f = ad.jit(ad.grad(lambda x: np.sum(x * load(path))))
    with pytest.warns(ad.EagerWarning):
        for step in range(3):
            save(path, X + step)
            assert_same(f(X), X + step)


def test_a_file_is_written_at_every_call(tmp_path):
    f = ad.jit(lambda x: np.ones(2).tofile(tmp_path / "data"))
    with pytest.warns(ad.EagerWarning):
        for _ in range(3):
            f(X)
            (tmp_path / "data").unlink()


@pytest.mark.parametrize("module", "numpy numpy.lib.format numpy.rec scipy.sparse".split())  # noqa: SIM905
def test_every_function_whose_manual_speaks_of_a_file_argument_is_known(module):
    for name, function in vars(importlib.import_module(module)).items():
        text = inspect.getdoc(function) if callable(function) and name[0] != "_" else None
        first = (text or "").partition("Parameters\n----------\n")[2].partition("\n")[0]
        if "file" in first.lower():
            assert effects.takes_a_file(function), name


@dataclasses.dataclass
class Stamped:
    at: int = dataclasses.field(default_factory=time.perf_counter_ns)


UNSEEDED = {
    "bit generator": lambda: np.random.Generator(np.random.Philox()).random(),
    "SeedSequence": lambda: np.random.SeedSequence(pool_size=8).generate_state(1)[0],
    "RandomState": lambda: np.random.RandomState().rand(),
    "reseeded": lambda: (rng := np.random.RandomState(0), rng.seed(), rng.rand())[2],
    "Random": lambda: random.Random().random(),
    "SystemRandom": lambda: random.SystemRandom().random(),
    "Sobol": lambda: qmc.Sobol(1).random(1)[0, 0],
    "LatinHypercube": lambda: qmc.LatinHypercube(1, scramble=False).random(999)[:6, 0].prod(),
    "normal QMC": lambda: qmc.MultivariateNormalQMC([0.0]).random(1)[0, 0],
    "sparse": lambda: scipy.sparse.random_array((2, 2), density=1).sum(),
    "factory": lambda: Stamped().at % 2**30,
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_unseeded_draws_are_new_at_every_call(name):
    f, code = ad.jit(lambda x: x * UNSEEDED[name]()), random.SystemRandom.getrandbits.__code__
    with pytest.warns(ad.EagerWarning):
        assert len({f(1.0) for _ in range(4)}) == 4
    assert random.SystemRandom.getrandbits.__code__ is code


SEEDED = {
    "RandomState": lambda: np.random.RandomState(0).rand(),
    "rvs": lambda: norm.rvs(random_state=0),
    "Sobol": lambda: qmc.Sobol(1, seed=0).random(2).sum(),
    "unscrambled": lambda: qmc.Halton(1, scramble=False).random(4).sum(),
    "lines of text": lambda: np.loadtxt(["1 2"]).sum(),
}


@pytest.mark.parametrize("name", SEEDED)
def test_seeded_draws_compile(name):
    f = lambda x: x * SEEDED[name]()
    assert_same(compiled(f)(X), f(X))


def test_a_sparse_eigenvalue_compiles_although_arpack_starts_at_random():
    def lowest(x):
        matrix = scipy.sparse.diags_array(x, format="csr")
        return scipy.sparse.linalg.eigsh(matrix, k=1)[0][0]

    x = np.arange(1.0, 31)
    assert_same(compiled(ad.grad(lowest))(x), ad.grad(lowest)(x), slack=1e4)


@pytest.mark.parametrize("mode", ["raise", "call"])
def test_a_later_error_state(mode):
    def handler(kind, flag):
        raise FloatingPointError(kind)

    f = ad.jit(lambda x: np.sum(1 / x))
    f(X)
    with np.errstate(divide=mode, call=handler):
        with pytest.warns(ad.EagerWarning, match="floating-point"):
            f(X)
        with pytest.raises(FloatingPointError):
            f(X - 1)
    with np.errstate(divide="ignore"):
        assert f(X - 1) == np.inf
    assert len(f.replays) == 1


def test_a_question_that_fails():
    rate = contextvars.ContextVar("rate")

    @ad.jit
    def f(x):
        try:
            return x * rate.get()
        except LookupError:
            return x

    with pytest.warns(ad.EagerWarning, match="LookupError"):
        assert_same(f(X), X)
    rate.set(2.0)
    assert_same(f(X), 2 * X)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_generator_whose_state_is_put_back():
    def f(x):
        state = np.random.get_state()
        y = x * np.random.rand()
        np.random.set_state(state)
        return y

    jitted = ad.jit(f)
    for seed in range(3):
        np.random.seed(seed)
        assert_same(jitted(X), f(X))


@pytest.mark.parametrize("depth", [12, 3000])
def test_state_at_any_depth(depth):
    inner = [1.0]
    chain = functools.reduce(lambda rest, _: (rest,), range(depth), inner)

    def f(x):
        link = chain
        while type(link) is tuple:
            (link,) = link
        return x * link[0]

    jitted = ad.jit(f)
    with warnings.catch_warnings(action="ignore" if depth > 100 else "error"):
        for inner[0] in (1.0, 2.0):
            assert_same(jitted(X), f(X))


def test_an_error_that_an_overload_raises_and_the_function_catches():
    def f(q):
        try:
            return np.quantile(X, q)
        except ValueError:
            return -q

    jitted = compiled(ad.value_and_grad(f))
    assert [jitted(q) for q in (2.0, 0.25)] == [(-2.0, -1.0), (1.5, 2.0)]


def test_a_series_stays_one_after_its_values_became_an_input():
    series = pytest.importorskip("pandas").Series([1.0, np.nan, 3.0])
    f = lambda x: x * series.values + np.mean(series) + np.exp(series).values
    jitted = compiled(f)
    for series.iloc[0] in (1.0, 2.0):
        assert_same(jitted(X), f(X))


def test_an_interpolant_whose_call_is_compiled():
    surface = scipy.interpolate.LinearNDInterpolator([[0, 0], [1, 0], [0, 1]], X.copy())
    f = lambda x: x * surface(0.2, 0.2)
    jitted = compiled(f)
    for surface.values[0] in (1.0, 2.0):
        assert_same(jitted(X), f(X))


def test_settings_in_libraries(monkeypatch):
    f = lambda x: x * scipy.constants.g * ADDED * float(decimal.Decimal(1) / 3)  # noqa: F821
    jitted = compiled(f)
    monkeypatch.setattr(builtins, "ADDED", 1.0, raising=False)
    with decimal.localcontext() as context:
        for change in [(builtins, "ADDED", 2.0), (scipy.constants, "g", 1.6), (context, "prec", 2)]:
            jitted(X)
            monkeypatch.setattr(*change)
            assert_same(jitted(X), f(X))


def test_attributes_of_the_keys_of_an_argument():
    key = Lazy(1.0)
    f = compiled(lambda table: sum(x * each.path for each, x in table.items()))
    for key.path in (1.0, 2.0):
        assert_same(f({key: X}), X * key.path)
