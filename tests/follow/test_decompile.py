"""A function without source is followed from its bytecode, like any other."""

import marshal
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.follow import source
from tests.compiler.tools import compiled
from tests.follow import test_rewrite
from tests.follow.generator import program
from tests.follow.tools import POINT, check, check_compiled, sourceless

NEED_SOURCE = test_rewrite.coroutines, test_rewrite.a_class_defined_inside
LANGUAGE = [x for x in test_rewrite.PROGRAMS if x not in NEED_SOURCE]
MODEL = """
import math
import numpy as np

def f(x):
    out = np.zeros(3)
    for i in range(3):
        out[i] = math.exp(x[i]) if x[i] > 0 else float(x[0])
    return sum(a * b for a, b in zip(out, x))

"""


@pytest.fixture
def no_source(monkeypatch):
    monkeypatch.setattr(source, "_from_source", lambda code, namespace: None)
    monkeypatch.setattr(source, "_cache", {})


@pytest.mark.parametrize("function", LANGUAGE, ids=lambda function: function.__name__)
def test_each_construct_of_python(function, no_source):
    check(function)


@pytest.mark.slow
@pytest.mark.parametrize("function", LANGUAGE, ids=lambda function: function.__name__)
def test_each_construct_of_python_compiled(function, no_source):
    check_compiled(function)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(int(os.environ.get("AUTODIFF_FUZZ", 15))))
def test_random_programs_keep_their_results_errors_and_order_of_evaluation(seed):
    def outcome(transform):
        names = {"__name__": "generated"}
        exec(program(seed), names)
        assert not isinstance(source.instrumented_code(names["main"].__code__, names), str)
        return repr(transform(names["main"])(np.array([1.0, 2.0]))), names["LOG"]

    assert outcome(ad.differentiable) == outcome(lambda main: main)


def test_code_from_a_pyc_file_compiles():
    names = {}
    exec(marshal.loads(marshal.dumps(compile(MODEL, "/gone/model.py", "exec"))), names)
    check(names["f"])
    assert_allclose(compiled(ad.grad(names["f"]))(POINT), ad.grad(names["f"])(POINT))


@pytest.mark.parametrize("flags", [[], pytest.param(["-i"], marks=pytest.mark.slow)])
def test_a_program_that_is_piped_or_typed(flags):
    text = f"{MODEL}import autodiff as ad\nprint('slope', ad.grad(f)(np.ones(3))[0] / math.e)\n"
    environment = os.environ | {"PYTHONPATH": str(Path(ad.__file__).parents[1])}
    command = [sys.executable, *flags]
    done = subprocess.run(command, input=text, env=environment, capture_output=True, text=True)
    assert "slope 2.0" in done.stdout, done.stderr


def test_a_function_from_sympy():
    sympy = pytest.importorskip("sympy")
    a, b = sympy.symbols("a b")
    vector = sympy.lambdify((a, b), sympy.Matrix([sympy.sin(a) * b, a**2]))
    scalar = sympy.lambdify((a, b), sympy.erf(a) * b, "math")
    loss = lambda x: vector(x[0], x[1]).sum() * scalar(x[1], x[2])
    check(loss)
    assert_allclose(compiled(ad.grad(loss))(POINT), ad.grad(loss)(POINT))


def test_a_sum_of_very_many_terms():
    f = sourceless("f = lambda x: " + " + ".join(["math.sin(x)"] * 700), math=math)
    assert_allclose(ad.grad(f)(1.0), 700 * math.cos(1))


def test_a_changed_global_is_noticed_under_jit():
    f = sourceless("f = lambda x: (lambda: scale * math.sin(x))()", math=math, scale=2.0)
    slope = compiled(ad.grad(f))
    for scale in (2.0, 3.0, 4.0, 5.0):
        f.__globals__["scale"] = scale
        assert slope(0.0) == scale


def test_an_exception_keeps_its_line_and_context_and_is_not_left_behind():
    text = "def f(x):\n try:\n  {}[x]\n except KeyError:\n  with np.errstate():\n   x.nothing"
    with pytest.raises(AttributeError) as caught:
        ad.differentiable(sourceless(text))(1)
    assert [x.lineno + 1 for x in caught.traceback if x.name == "f"] == [6]
    assert isinstance(caught.value.__context__, KeyError)
    assert sys.exception() is None


def test_the_methods_of_an_inner_class_are_followed():
    text = "def f(x):\n class A:\n  y = property(lambda self: math.sin(x[0]))\n return A().y"
    check(sourceless(text, math=math))
    check_compiled(sourceless(text, math=math))


def test_locals_are_the_functions_own():
    f = sourceless("def f(x):\n y = x or 2\n g = lambda: y\n del g\n return locals()")
    assert ad.differentiable(f)(0) == f(0)


def test_what_has_no_translation_is_refused_with_the_reason():
    text = "def f(x):\n try:\n  y = math.sin(x)\n except* ValueError:\n  y = x\n return y"
    with pytest.raises(ad.AutodiffError, match="f was not followed, because it has no source"):
        ad.grad(sourceless(text, math=math))(1.0)
