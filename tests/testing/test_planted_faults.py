"""Wrong rules, planted among right ones. The checker must name each, and its line."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.testing import check_gradients
from gradients import default_registry

RNG = np.random.default_rng(1)
X, Y = RNG.uniform(0.5, 1.5, (2, 3, 3))
ROW, Z, W = X[0] + 0.1, X + 1j * Y, Y - 0.5j * X
hold = ad.stop_gradient


def cube(x):
    return x**3


def fault(function, right, wrong, *args, order=1):
    """Rules take the cotangent and then the inputs."""
    return function, right, wrong, args or (X,), order


def of_cube(wrong, *args, order=1):
    return fault(cube, lambda g, x: [g * np.conj(3 * x**2)], wrong, *args, order=order)


def of_product(wrong, *args, order=1):
    right = lambda g, x, y: [g * np.conj(y), g * np.conj(x)]
    return fault(np.multiply, right, wrong, *(args or (X, Y)), order=order)


def of_matmul(wrong, *args, order=1):
    right = lambda g, a, b: [g @ np.conj(b.T), np.conj(a.T) @ g]
    return fault(np.matmul, right, wrong, *(args or (X, Y)), order=order)


def scattered(grad, index, add):
    result = np.zeros((3, 3))
    if add:
        np.add.at(result, index, grad)
    else:
        result[index] = grad
    return [result]


def symmetric_solve(a):
    return np.linalg.solve(a + 4 * np.eye(3), np.ones(3))


def solve_rule(g, a, transposed):
    a, x = a + 4 * np.eye(3), symmetric_solve(a)
    return [-np.outer(np.linalg.solve(a.T if transposed else a, g), x)]


@ad.custom_gradient
def square_with_half_its_slope(x):
    return x * x, lambda g: g * x


FAULTS = {
    "sign": of_cube(lambda g, x: [-3 * g * x**2]),
    "factor": of_cube(lambda g, x: [2 * g * x**2]),
    "factor of 1 + 1e-5": of_cube(lambda g, x: [3.00003 * g * x**2]),
    "exponent": of_cube(lambda g, x: [3 * g * x**3]),
    "offset": of_cube(lambda g, x: [g * (3 * x**2 + 1e-3)]),
    "cotangent ignored": of_cube(lambda g, x: [3 * x**2]),
    "cotangent's sign lost": of_cube(lambda g, x: [3 * np.abs(g) * x**2]),
    "zeros": of_cube(lambda g, x: [0 * g]),
    "None": of_cube(lambda g, x: [None]),
    "NaN": of_cube(lambda g, x: [g * np.sqrt(-(x**2))]),
    "one entry": of_cube(lambda g, x: [3 * g * x**2 * np.where(x == x.max(), 1.001, 1)]),
    "only for negatives": of_cube(lambda g, x: [3 * g * x * np.abs(x)], X - 1),
    "only for a scalar": of_cube(lambda g, x: [g * x**2 * (3 if np.ndim(x) else 1)], 0.7),
    "half precision inside": of_cube(lambda g, x: [3 * g * x.astype(np.float16) ** 2]),
    "factor in float32": of_cube(lambda g, x: [3.03 * g * x**2], X.astype(np.float32)),
    "missing conjugate": of_cube(lambda g, x: [3 * g * x**2], Z),
    "conjugated cotangent": of_cube(lambda g, x: [np.conj(3 * g * x**2)], Z),
    "imaginary part dropped": of_cube(lambda g, x: [np.real(g * np.conj(3 * x**2))], Z),
    "swapped inputs": of_product(lambda g, x, y: [g * x, g * y]),
    "second input only": of_product(lambda g, x, y: [g * y, -g * x]),
    "mean when broadcast": of_product(
        lambda g, x, y: [g * y, g * x if y.ndim == 2 else (g * x).mean(0)], X, ROW
    ),
    "wrong axis when broadcast": of_product(
        lambda g, x, y: [g * y, g * x if y.ndim == 2 else (g * x).sum(1)], X, ROW
    ),
    "transpose missing": of_matmul(lambda g, a, b: [g @ b, a.T @ g]),
    "result transposed": of_matmul(lambda g, a, b: [g @ b.T, g.T @ a]),
    "factors commuted": of_matmul(lambda g, a, b: [b.T @ g, a.T @ g]),
    "transpose without conjugate": of_matmul(lambda g, a, b: [g @ b.T, a.T @ g], Z, W),
    "solve without transpose": fault(
        symmetric_solve, lambda g, a: solve_rule(g, a, True), lambda g, a: solve_rule(g, a, False)
    ),
    "rolled the same way": fault(
        lambda x: np.roll(x, 1), lambda g, x: [np.roll(g, -1)], lambda g, x: [np.roll(g, 1)]
    ),
    "cumsum not reversed": fault(
        lambda x: np.cumsum(x, 0),
        lambda g, x: [np.cumsum(g[::-1], 0)[::-1]],
        lambda g, x: [np.cumsum(g, 0)],
    ),
    "reduced along the other axis": fault(
        lambda x: x.sum(1),
        lambda g, x: [g[:, None] * np.ones((3, 3))],
        lambda g, x: [g * np.ones((3, 3))],
    ),
    "repeated index overwritten": fault(
        lambda x: x[[0, 0, 2]],
        lambda g, x: scattered(g, [0, 0, 2], add=True),
        lambda g, x: scattered(g, [0, 0, 2], add=False),
    ),
    "second order: input held": of_cube(lambda g, x: [3 * g * hold(x) ** 2], order=2),
    "second order: half held": of_cube(lambda g, x: [3 * g * x * hold(x)], order=2),
    "second order: cotangent held": of_cube(lambda g, x: [3 * hold(g) * x**2], order=2),
    "second order: all held": of_cube(lambda g, x: [hold(3 * g * x**2)], order=2),
    "second order: cross term": of_product(lambda g, x, y: [g * hold(y), g * x], order=2),
    "second order: a helper's rule": of_cube(
        lambda g, x: [3 * g * square_with_half_its_slope(x)], order=2
    ),
}


@pytest.fixture
def plant(monkeypatch):
    """Gives a program in which `function` is an operation with `rule`, for this test only."""

    def program_with(function, rule):
        monkeypatch.setitem(default_registry.rules, "planted", default_registry.rules["copy"])
        default_registry.register("planted", lambda op, g: rule(g, *op.inputs), override=True)
        operation = ad.primitive("planted")(function)

        def program(*args):
            scaled = [np.sin(x) + 0.5 * x for x in args]
            middle = operation(*scaled)
            out = np.zeros((2, *np.shape(middle)), middle.dtype)
            out[0] = np.cos(0.3 * middle)
            out[1] += middle * np.sum(scaled[0])
            return out

        return program

    return program_with


@pytest.mark.parametrize("name", FAULTS)
def test_the_faulty_operation_is_named_and_the_right_one_passes(name, plant):
    function, right, wrong, args, order = FAULTS[name]
    check_gradients(plant(function, right), *args, order=order)
    if order == 2:
        check_gradients(plant(function, wrong), *args)
    with pytest.raises(AssertionError) as caught:
        check_gradients(plant(function, wrong), *args, order=order)
    verdict, line = str(caught.value).splitlines()[:2]
    assert "The gradient rule of 'planted'" in verdict
    assert "test_planted_faults.py" in line and "middle = operation(*scaled)" in line


@pytest.mark.parametrize("name", ["sin", "multiply", "sum"])
def test_a_fault_in_a_built_in_rule_is_named(name, plant, monkeypatch):
    right = default_registry.lookup(name)
    monkeypatch.setitem(default_registry.rules, name, default_registry.rules[name])
    default_registry.register(name, lambda op, g: right(op, 1.0001 * g), override=True)
    with pytest.raises(AssertionError, match=f"rule of '{name}' is wrong"):
        check_gradients(plant(*FAULTS["sign"][:2]), X)


def doubles_its_cotangent(g, x):
    g *= 3 * x**2
    return [g]


def squares_its_input(g, x):
    x **= 2
    return [3 * g * x]


@pytest.mark.parametrize("rule", [doubles_its_cotangent, squares_its_input])
def test_a_rule_that_writes_to_its_arguments_is_named(rule, plant):
    with pytest.raises(AssertionError, match="'planted' writes to its arguments"):
        check_gradients(plant(cube, rule), X)


def test_a_fault_inside_a_loop_inside_a_recomputed_block_is_named(plant):
    program = plant(*FAULTS["factor"][0:3:2])

    @ad.recompute_grad
    def block(x):
        for _ in range(20):
            x = x + 0.01 * program(x)[0]
        return x

    with pytest.raises(AssertionError, match="rule of 'planted' is wrong"):
        check_gradients(block, X)


def test_a_wrong_custom_gradient_is_named_with_its_line():
    with pytest.raises(AssertionError, match=r"'custom_gradient' is wrong.\n.*np.exp\(square_with"):
        check_gradients(lambda x: np.exp(square_with_half_its_slope(x)), X)
