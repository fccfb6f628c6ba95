"""A primitive gets the rule that was written for it, or is refused."""

import numpy as np
import pytest

import autodiff as ad
from gradients import default_registry


@pytest.fixture
def name(request):
    yield request.node.name
    default_registry.rules.pop(request.node.name, None)


def define(name, n):
    @ad.primitive(name)
    def power(x):
        return x**n

    return power


def register(name, n):
    default_registry.register(name, lambda op, g: (g * n * op.inputs[0] ** (n - 1),), override=True)


@pytest.mark.parametrize("taken", ["square", "floor", "getitem"])
def test_the_name_of_a_built_in_operation(taken):
    with pytest.raises(ad.AutodiffError, match="belong to a built-in operation"):
        ad.primitive(taken)


def test_the_name_of_another_primitive(name):
    cube = ad.primitive(name)(lambda x: x**3)
    register(name, 3)
    square = ad.primitive(name)(lambda x: x**2)
    with pytest.raises(ad.AutodiffError, match="belong to another primitive"):
        ad.grad(square)(2.0)
    assert ad.grad(cube)(2.0) == 12


@pytest.mark.parametrize("rule_first", [False, True])
def test_a_new_rule_is_not_that_of_the_old_primitive(name, rule_first):
    made = []
    for n in (3, 2):
        if rule_first:
            register(name, n)
        made.append(define(name, n))
        if not rule_first:
            register(name, n)
    with pytest.raises(ad.AutodiffError, match="belong to another primitive"):
        ad.grad(made[0])(2.0)
    assert ad.grad(made[1])(2.0) == 4


@pytest.mark.parametrize(
    "settings", [(np.sin, np.cos), ("sin", "cos"), (np.ones(2), np.zeros(2)), ((1, 2), (1, 3))]
)
def test_one_factory_with_other_settings(name, settings):
    def make(setting):
        return ad.primitive(name)(lambda x: (setting, x**3)[1])

    first = make(settings[0])
    register(name, 3)
    with pytest.raises(ad.AutodiffError, match="belong to another primitive"):
        ad.grad(make(settings[1]))(2.0)
    assert ad.grad(first)(2.0) == ad.grad(make(settings[0]))(2.0) == 12


def test_an_edited_function_needs_its_rule_again(name):
    def power(x):
        return x**3

    ad.primitive(name)(power)
    register(name, 3)

    def power(x):
        return x**2

    square = ad.primitive(name)(power)
    with pytest.raises(ad.AutodiffError, match="register its rule again"):
        ad.grad(square)(2.0)
    register(name, 2)
    assert ad.grad(ad.primitive(name)(power))(2.0) == ad.grad(square)(2.0) == 4


class Power:
    def __init__(self, n):
        self.n = n

    def __call__(self, x):
        return x**self.n


@pytest.mark.parametrize("make", [Power, lambda n: Power(n).__call__], ids=["object", "method"])
def test_another_instance_of_one_class(name, make):
    cube = ad.primitive(name)(make(3))
    register(name, 3)
    with pytest.raises(ad.AutodiffError, match="belong to another primitive"):
        ad.grad(ad.primitive(name)(make(2)))(2.0)
    assert ad.grad(cube)(2.0) == 12


def test_running_cells_again(name):
    first = define(name, 3)
    register(name, 3)
    assert ad.grad(first)(2.0) == 12
    second = define(name, 3)
    assert ad.grad(second)(2.0) == 12
    register(name, 3)
    assert ad.grad(first)(2.0) == ad.grad(second)(2.0) == ad.grad(define(name, 3))(2.0) == 12
