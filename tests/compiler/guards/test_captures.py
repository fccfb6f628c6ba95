"""State that reaches a compiled function through text, introspection or a library's own objects."""

import abc
import collections
import copy
import decimal
import functools
import math
import multiprocessing
import sys
import typing
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.special

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

X = np.array([1.0, 2.0, 3.0])


def follows(read, change):
    """`read()` gives a factor. It is compiled, and stays so after `change` has altered it."""
    f = compiled(lambda x: x * read())
    before = X * read()
    for _ in range(2):
        assert_same(f(X), before)
    change()
    assert not np.allclose(X * read(), before)
    assert_same(f(X), X * read())


SPELLINGS = {
    "str": lambda value: str(value),
    "repr": lambda value: repr([value]),
    "f-string": lambda value: f"{value}",
    "percent": lambda value: "%s" % (value,),  # noqa: UP031
    "format": lambda value: "{}".format(value),  # noqa: UP032
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_text_of_captured_state(spell):
    table, settings, thirds = {"w": X.copy()}, SimpleNamespace(a=1), X / 3
    follows(lambda: len(spell(table)), lambda: table["w"].fill(100))
    follows(lambda: len(spell(settings)), lambda: setattr(settings, "b", 2))
    with np.printoptions():
        follows(lambda: len(spell(thirds)), lambda: np.set_printoptions(precision=2))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_text_that_does_not_show_an_array_leaves_it_an_input(spell):
    class Model:
        def __init__(self):
            self.name, self.weights = "a", X.copy()

        def __repr__(self):
            return self.name

    model = Model()
    f = compiled(lambda x: x * model.weights * len(spell(model)))
    for step in range(3):
        model.weights += step
        assert_same(f(X), X * model.weights * len(spell(model)))
    assert len(f.jitted.replays) == 1
    follows(lambda: len(spell(model)), lambda: setattr(model, "name", "longer"))


@pytest.mark.parametrize("ask", [isinstance, lambda x, kinds: issubclass(type(x), kinds)])
def test_an_abstract_class_gains_a_member(ask):
    class Abstract(abc.ABC):  # noqa: B024
        pass

    class Concrete:
        pass

    thing = Concrete()
    follows(lambda: 1 + ask(thing, (int, Abstract)), lambda: Abstract.register(Concrete))


def test_an_object_gains_an_attribute():
    @typing.runtime_checkable
    class Weighted(typing.Protocol):
        weight: float

    thing = SimpleNamespace()
    follows(lambda: 1 + isinstance(thing, Weighted), lambda: setattr(thing, "weight", 1.0))
    follows(lambda: len(dir(thing)), lambda: setattr(thing, "bias", 1.0))


def test_a_class_gains_a_special_method():
    class Switch:
        pass

    switch = Switch()
    follows(lambda: 2 if switch else 3, lambda: setattr(Switch, "__bool__", lambda self: False))


@pytest.mark.parametrize("duplicate", [collections.defaultdict.copy, copy.copy])
def test_the_factory_of_a_copied_defaultdict(duplicate):
    state = SimpleNamespace(value=1.0)
    table = collections.defaultdict(lambda: state.value)
    follows(lambda: duplicate(table)["new"], lambda: setattr(state, "value", 2.0))
    follows(lambda: duplicate(table)["new"], lambda: setattr(table, "default_factory", float))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("numpy.cbrt", lambda: np.cbrt(X)),
        ("math.gamma", lambda: math.gamma(2.5)),
        ("scipy.special.erf", lambda: scipy.special.erf(X)),
    ],
)
def test_a_patched_library_function(name, read):
    patch = mock.patch(name, np.cos)
    try:
        follows(read, patch.start)
    finally:
        patch.stop()


def test_a_comparison_function_behind_a_key():
    state = SimpleNamespace(sign=1)
    key = functools.cmp_to_key(lambda a, b: state.sign * (a - b))
    follows(lambda: sorted([1, 2, 3], key=key)[0], lambda: setattr(state, "sign", -1))


def test_a_value_shared_between_processes():
    shared = multiprocessing.Value("d", 1.0)
    follows(lambda: shared.value, lambda: setattr(shared, "value", 2.0))


def test_the_precision_of_a_captured_decimal():
    one = decimal.Decimal(1)
    with decimal.localcontext() as settings:
        follows(lambda: float(one / 3), lambda: setattr(settings, "prec", 2))


def test_an_array_becomes_read_only():
    array = X.copy()
    follows(lambda: 1 + array[1:].flags.writeable, lambda: array.setflags(write=False))
    f = compiled(lambda x: x * (1 + x.flags.writeable))
    assert_same([f(array), f(X)], [X, 2 * X])


def test_long_strings_in_an_array():
    labels = np.array([40 * "a", 40 * "b", "c"], dtype="T")
    follows(lambda: labels == 40 * "a", lambda: labels.__setitem__(1, 40 * "a"))


def test_a_factorisation_and_an_array_namespace():
    factors, b = scipy.sparse.linalg.splu(scipy.sparse.csc_array(np.diag(X))), X.copy()
    follows(lambda: factors.solve(b), lambda: b.fill(5))
    follows(lambda: b.__array_namespace__().sin(b), lambda: b.fill(1))


def test_clearing_a_cache_runs_eagerly():
    cached = functools.cache(abs)
    f = ad.jit(lambda x: cached.cache_clear() or x)
    with pytest.warns(ad.EagerWarning, match="cache_clear"):
        for _ in range(3):
            cached(1)
            f(X)
            assert cached.cache_info().currsize == 0


def test_numpys_clock_runs_eagerly():
    with pytest.warns(ad.EagerWarning, match="clock"):
        ad.jit(lambda x: x * np.datetime64("now").astype(float))(X)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 9])
def test_a_product_of_negative_zeros(length):
    f = compiled(lambda x, y: np.arctan2(x @ y, -1.0))
    for _ in range(2):
        assert f(np.zeros(length), -np.ones(length)) == np.pi


def test_math_pow_is_no_square_root():
    f = compiled(lambda x: math.pow(x, 0.5))
    assert [f(x) for x in (4.0, -math.inf, -math.inf)] == [2, math.inf, math.inf]


@pytest.mark.parametrize(
    "is_imported", [lambda: "plugin" in sys.modules, lambda: sys.modules.get("plugin") is not None]
)
def test_whether_a_module_is_imported(is_imported, monkeypatch):
    follows(lambda: 1 + is_imported(), lambda: monkeypatch.setitem(sys.modules, "plugin", np))
