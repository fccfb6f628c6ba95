"""Finding a function's source, and leaving everything as it was."""

import math
import os
import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import autodiff as ad
from tests.follow.tools import POINT, check, load

MODEL = "import math\n\ndef f(x):\n    return math.{}(x)\n"


def test_a_function_with_asserts_in_a_pytest_module():
    def loss(x):
        assert x.shape == (3,), "three entries"
        assert all(math.exp(value) > 0 for value in x) and (lambda y: math.exp(y))(x[0]) > 0
        return math.sin(x[0]) * x[1]

    check(loss)
    with pytest.raises(AssertionError, match="three entries"):
        ad.grad(loss)(np.ones(2))


def test_a_file_edited_since_its_import_is_never_run(tmp_path):
    path = tmp_path / "edited.py"
    old = load(path, MODEL.format("sin"))
    path.write_text(MODEL.format("cos"))
    assert_allclose(ad.grad(old.f)(1.0), math.cos(1))
    assert_allclose(ad.grad(load(path, MODEL.format("sinh")).f)(1.0), math.cosh(1))


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    path = tmp_path / "extended.py"
    module = load(path, MODEL.format("sin"))
    path.write_text(MODEL.format("sin") + "\nraise SystemExit\n")
    assert_allclose(ad.grad(module.f)(1.0), math.cos(1))


def test_a_generated_sum_of_many_terms(tmp_path):
    terms = " + ".join(["math.sin(x)"] * 400)
    module = load(tmp_path / "long.py", f"import math\ndef f(x):\n    return {terms}\n")
    assert_allclose(ad.grad(module.f)(1.0), 400 * math.cos(1))


def test_syntax_warnings_are_not_shown_again(tmp_path):
    text = "import math\ndef f(x):\n    return math.sin(x) * len('\\d') * (x is not 1)\n"
    with warnings.catch_warnings(action="ignore"):
        module = load(tmp_path / "sloppy.py", text)
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        assert_allclose(ad.grad(module.f)(1.0), 2 * math.cos(1))
        assert warnings.filters == filters


CELLS = r"""
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in [
    "import math, numpy as np, autodiff as ad\n"
    "def f(x):\n    return math.sin(x)\nprint(ad.grad(f)(0.0))",
    "%precision 3\nclass A:\n    @property\n    def y(self):\n        return math.exp(2 * self.x)",
    "def f(x):\n    a = A()\n    a.x = x\n    return a.y",
    "import asyncio\nawait asyncio.sleep(0)\nprint(ad.grad(lambda x: f(x) + math.sin(x))(0.0))",
]:
    shell.run_cell(cell).raise_error()
"""


def test_ipython_cells(tmp_path):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", CELLS], env=environment, capture_output=True, text=True, check=True
    )
    assert run.stdout.split() == ["1.0", "3.0"]


def test_an_installed_package_is_followed():
    sortedcontainers = pytest.importorskip("sortedcontainers")  # comes with Hypothesis
    check(lambda x: sortedcontainers.SortedKeyList(x, key=math.cos)[0] ** 2)


class Model:
    def __init__(self, during=lambda: None):
        self.during = during

    @property
    def zeros(self):
        return np.zeros(2)

    def __call__(self, x):
        out = self.zeros
        out[0] = scipy.stats.norm(1.0, 2.0).logpdf(x)
        self.during()
        return out.sum()


def snapshot():
    spaces = [vars(x) for x in (np, math, scipy.stats, sys.modules[__name__], Model)]
    functions = [Model.__init__, Model.__call__, Model.zeros.fget, snapshot]
    functions.append(type(scipy.stats.norm(0, 1)).__mro__[1].__init__)
    return [id(f.__code__) for f in functions], [{k: id(v) for k, v in s.items()} for s in spaces]


@pytest.mark.parametrize("error", [None, ZeroDivisionError, KeyboardInterrupt])
def test_everything_is_as_it_was_afterwards(error):
    def during():
        if error:
            raise error

    before = snapshot()
    if error:
        with pytest.raises(error):
            ad.grad(Model(during))(2.0)
    else:
        assert ad.grad(Model(during))(2.0) == -0.25
    assert snapshot() == before
    assert type(Model().zeros) is np.ndarray


def test_another_thread_notices_nothing():
    inside, looked, seen = threading.Event(), threading.Event(), []

    def look():
        inside.wait(10)
        seen.append((type(Model().zeros), type(Model()(2.0)), ad.grad(Model())(3.0)))
        looked.set()

    def loss(x):
        model = Model(lambda: inside.set() or looked.wait(10))
        first = model(x)
        return first + Model()(x)  # the other thread's gradient has ended, and ours goes on

    thread = threading.Thread(target=look)
    thread.start()
    assert ad.grad(loss)(2.0) == -0.5
    thread.join()
    assert seen == [(np.ndarray, np.float64, -0.5)]


def test_many_threads_follow_one_class_at_once():
    results, code = [], Model.zeros.fget.__code__
    work = lambda: results.extend(ad.grad(Model())(3.0) for _ in range(5))
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [-0.5] * 20
    assert Model.zeros.fget.__code__ is code


def fails(x):
    return (
        x.reshape(3, 1)
        .sum(axis=1)
        .reshape(2, 2)
        .sum()
    )  # fmt: skip


def calls_what_fails(x):
    total = 1.0
    total += fails(x)
    return total


def test_a_traceback_shows_the_users_own_lines():
    def lines(function):
        with pytest.raises(ValueError, match="reshape") as caught:
            function(POINT)
        frames = traceback.extract_tb(caught.tb)
        return [(f.name, f.lineno, f.line) for f in frames if f.filename == __file__]

    assert lines(ad.grad(calls_what_fails)) == lines(calls_what_fails)


def test_a_warning_points_at_the_users_own_line():
    def loss(x):
        warnings.warn("mine", stacklevel=1)
        return x

    with pytest.warns(UserWarning, match="mine") as caught:
        ad.grad(loss)(1.0)
    assert (caught[0].filename, caught[0].lineno) == (__file__, loss.__code__.co_firstlineno + 1)
