"""A value that reaches the result by a test alone: the gradient is right, or refused."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")

POINT = np.array([0.7, -1.3, 2.1])


@pytest.fixture(params=["eager", "jit"])
def prepare(request):
    return ad.jit if request.param == "jit" else lambda function: function


def counted(function):
    def call(*args):
        call.calls.append(None)
        return function(*args)

    call.calls = []
    return call


SAME = {
    "array_equal": np.array_equal,
    "allclose": np.allclose,
    "isclose": lambda a, b: np.isclose(a, b, rtol=0, atol=1e-12).all(),
    "all": lambda a, b: (a == b).all(),
    "not any": lambda a, b: not np.any(b != a),
    "any of a difference": lambda a, b: not (a - b).any(),
    "tuples": lambda a, b: tuple(a) == tuple(b),
    "lists": lambda a, b: a.tolist() == b.tolist(),
    "norm": lambda a, b: np.linalg.norm(a - b) < 1e-14,
    "positive norm": lambda a, b: not np.linalg.norm(a - b) > 0,
    "largest gap": lambda a, b: np.max(np.abs(a - b)) <= 1e-9,
    "sum of squares": lambda a, b: np.sum((a - b) ** 2) == 0,
    "dot": lambda a, b: (a - b) @ (a - b) < 1e-20,
    "math.isclose": lambda a, b: all(map(math.isclose, a, b)),
    "between": lambda a, b: all(v - 1e-9 < u < v + 1e-9 for u, v in zip(a, b)),
    "neither side": lambda a, b: not any(u < v or u > v for u, v in zip(a, b)),
    "truth": lambda a, b: not any(a - b),
}


class Calculator:
    def __init__(self, same):
        self.same, self.last = same, None

    def energy(self, x):
        if self.last is None or not self.same(x, self.last):
            self.last, self.result = x.copy(), np.sum(x**3)
        return self.result + x[0]


@pytest.mark.parametrize("earlier", [lambda f: f, ad.grad], ids=["plain call", "gradient"])
@pytest.mark.parametrize("same", SAME.values(), ids=SAME)
def test_a_cache_of_the_last_point(same, earlier):
    calculator = Calculator(same)
    earlier(calculator.energy)(POINT)
    with warnings.catch_warnings(action="error"):
        value, gradient = ad.value_and_grad(calculator.energy)(POINT)
    assert value == np.sum(POINT**3) + POINT[0]
    assert_allclose(gradient, 3 * POINT**2 + [1, 0, 0], rtol=1e-14)
    assert_array_equal(calculator.last, POINT)


TRANSFORMS = {
    "jit": (lambda f: ad.jit(ad.grad(f)), 3 * POINT**2 + [1, 0, 0]),
    "jacobian": (ad.jacobian, 3 * POINT**2 + [1, 0, 0]),
    "hessian": (ad.hessian, np.diag(6 * POINT)),
    "jit of hessian": (lambda f: ad.jit(ad.hessian(f)), np.diag(6 * POINT)),
    "hvp": (lambda f: lambda x: ad.hvp(f)(x, np.ones(3)), 6 * POINT),
    "jvp": (lambda f: lambda x: ad.jvp(f, (x,), (np.eye(3)[1],))[1], 3 * POINT[1] ** 2),
    "vjp": (lambda f: lambda x: ad.vjp(f, x)[1](1.0)[0], 3 * POINT**2 + [1, 0, 0]),
}


@pytest.mark.parametrize(("transform", "expected"), TRANSFORMS.values(), ids=TRANSFORMS)
def test_every_transform_sees_past_a_cache(transform, expected):
    energy = Calculator(np.array_equal).energy
    derivative = transform(energy)
    for _ in range(3):
        energy(POINT)
        assert_allclose(derivative(POINT), expected, rtol=1e-13)


def test_a_cache_of_many_points(prepare):
    seen = []

    def energy(x):
        for point, result in seen:
            if np.array_equal(point, x):
                return result + x[0]
        seen.append((x.copy(), np.sum(x**3)))
        return seen[-1][1] + x[0]

    both = prepare(ad.value_and_grad(energy))
    for _ in range(3):
        expected = energy(POINT)
        value, gradient = both(POINT)
        assert_allclose(value, expected, rtol=1e-15)
        assert_allclose(gradient, 3 * POINT**2 + [1, 0, 0], rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [1e-13, 1e-8, 1e-5])
@pytest.mark.parametrize("rate", [1.0, 0.3], ids=["Newton", "relaxation"])
def test_a_warm_start(tolerance, rate, prepare):
    class Model:
        y = 1.0

        def root(self, a):
            while abs(self.y * self.y - a) > tolerance:
                self.y = self.y - rate * (self.y * self.y - a) / (2 * self.y)
            return self.y + a

    root = Model().root
    gradient = prepare(ad.grad(root))
    for a in (4.0, 4.0, 4.0 + 1e-7, 9.0):
        root(a)
        assert_allclose(gradient(a), 1 + 0.5 / math.sqrt(a), rtol=20 * tolerance)


def bisection(c, tolerance=1e-13):
    low, high = 0.0, 3.0
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (low, middle) if middle**3 > c else (middle, high)
    return c * low


def bisection_by_signs(c):
    low, high = 0.0, 3.0
    for _ in range(60):
        middle = (low + high) / 2
        if np.sign(middle**3 - c) == np.sign(low**3 - c):
            low = middle
        else:
            high = middle
    return c * low


def bisection_of_arrays(c):
    targets = c * np.linspace(0.5, 1.5, 100)
    low, high = np.zeros(100), np.full(100, 3.0)
    for _ in range(40):
        middle = (low + high) / 2
        above = middle**3 > targets
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return c * low.sum()


def golden_section(c):
    low, high = 0.0, 9.0
    while high - low > 1e-6:
        left, right = high - 0.618 * (high - low), low + 0.618 * (high - low)
        low, high = (low, right) if (left - c) ** 2 < (right - c) ** 2 else (left, high)
    return c * low


def zoomed_grid(c):
    low, high = 0.0, 9.0
    for _ in range(6):
        grid = np.linspace(low, high, 101)
        best = np.argmin((grid**3 - c) ** 2)
        low, high = grid[best - 1], grid[best + 1]
    return c * grid[best]


def halved_steps(c):
    x = 1.5
    for turn in range(45):
        x -= math.copysign(0.75 / 2**turn, x**3 - c)
    return c * x


def stepped_by_heaviside(c):
    x = 1.5
    for turn in range(45):
        x -= 1.5 / 2**turn * (np.heaviside(x**3 - c, 0.5) - 0.5)
    return c * x


def halving(goes_up):
    """Bisection whose test is `goes_up(f(low), f(middle))`."""

    def root(c):
        low = 0.0
        for turn in range(1, 50):
            middle = low + 3 / 2**turn
            low += 3 / 2**turn * goes_up(low**3 - c, middle**3 - c)
        return c * low

    return root


HALVINGS = {
    "a quotient": lambda low, middle: not middle / low < 0,
    "np.floor": lambda _, middle: -np.floor(middle / 100),
    "math.floor": lambda _, middle: -math.floor(middle / 100),
    "//": lambda _, middle: -(middle // 100),
    "int": lambda _, middle: int(1 - np.tanh(middle)),
    "round": lambda _, middle: round(0.5 - np.tanh(middle) / 3),
    "digitize": lambda _, middle: 1 - np.digitize(middle, [0.0]),
}


def digit_by_digit(c):
    low = 0.0
    for place in range(12):
        low += np.floor((np.sqrt(c) - low) * 10**place) / 10**place
    return c * low


def searched_grid(c):
    low, high = 0.0, 3.0
    for _ in range(8):
        grid = np.linspace(low, high, 33)
        place = np.searchsorted(grid**3, c)
        low, high = grid[place - 1], grid[place]
    return c * low


def caught(x):
    try:
        return math.expm1(0.7 * x) / x + x
    except ZeroDivisionError:
        return 0.7 + x


def mended(x):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.expm1(0.7 * x) / np.float64(x), nan=0.7)


def box_cox(exponent):
    return exponent + (math.log(3.0) if exponent == 0 else (3.0**exponent - 1) / exponent)


def rotated(angle):
    axis = angle * np.array([1.0, 2.0, 2.0])
    if np.linalg.norm(axis) < 1e-8:
        return 1.0 + angle
    return np.cos(axis[0]) + np.sin(axis[1]) + angle


def three_ways(x):
    if x > 0 or x < 0:
        return math.expm1(x) / x + x
    return 1.0 + x


def kepler(eccentricity):
    angle = 1.0
    while abs(miss := angle - eccentricity * np.sin(angle) - 1.0) > 1e-12:
        angle = angle - miss / (1 - eccentricity * np.cos(angle))
    return np.cos(angle) - eccentricity


def selected(x):
    rates = x * np.array([1.0, 2.0])
    return np.sum(np.where(rates == 0, 1.0, np.expm1(rates) / np.where(rates == 0, 1, rates))) + x


LOST = {
    "bisection": (bisection, 5.0),
    "coarse bisection": (lambda c: bisection(c, 1e-4), 5.0),
    "bisection onto its root": (bisection, 1.5**3),
    "bisection by signs": (bisection_by_signs, 5.0),
    "bisection of arrays": (bisection_of_arrays, 5.0),
    "bisection beside a kink": (lambda c: bisection(c) + abs(c - 5), 5.0),
    "golden section": (golden_section, 5.0),
    "recomputed bisection": (ad.recompute_grad(bisection), 5.0),
    "zoomed grid": (zoomed_grid, 5.0),
    **{f"halving by {name}": (halving(test), 5.0) for name, test in HALVINGS.items()},
    "digit by digit": (digit_by_digit, 5.0),
    "searched grid": (searched_grid, 5.0),
    "heaviside": (stepped_by_heaviside, 5.0),
    "halved steps": (halved_steps, 5.0),
    "caught division": (caught, 0.0),
    "mended NaN": (mended, 0.0),
    "removable singularity": (box_cox, 0.0),
    "small rotation": (rotated, 0.0),
    "tiny rotation": (rotated, 1e-11),
    "neither positive nor negative": (three_ways, 0.0),
    "selection": (selected, 0.0),
}


@pytest.mark.parametrize(("function", "x"), LOST.values(), ids=LOST)
def test_a_lost_term_is_refused_with_its_line(function, x, prepare):
    with pytest.raises(ad.AutodiffError, match=r"cannot see[^\n]*\n  test_doubts\.py"):
        prepare(ad.grad(function))(x)


def test_compiled_code_notices_a_tie_that_its_recording_did_not_have():
    gradient = ad.jit(ad.grad(selected))
    assert_allclose(gradient(0.5), ad.grad(selected)(0.5))
    with pytest.raises(ad.AutodiffError, match="cannot see"):
        gradient(0.0)


def test_newtons_method_started_at_its_root(prepare):
    try:
        assert_allclose(prepare(ad.grad(kepler))(0.0), -1 - np.sin(1.0) ** 2, rtol=1e-8)
    except ad.AutodiffError as error:
        assert "while abs(miss" in str(error)


def test_a_guard_with_the_right_slope_but_the_wrong_curvature():
    sinc = lambda x: 1.0 + 0 * x if x == 0 else math.sin(x) / x
    assert ad.grad(sinc)(0.0) == 0
    with pytest.raises(ad.AutodiffError, match="cannot see"):
        ad.grad(ad.grad(sinc))(0.0)


def test_a_skipped_zero_keeps_its_slope(prepare):
    x = np.array([0.0, 2.0, 3.0])
    assert_allclose(prepare(ad.grad(lambda x: np.sum(np.trim_zeros(x))))(x), 1)
    assert_allclose(prepare(ad.grad(lambda x: sum(3 * v for v in x if v)))(x), 3)
    assert_allclose(prepare(ad.grad(lambda x: x[np.nonzero(x)].sum()))(x), 1)


@pytest.mark.parametrize(
    "kept", [lambda x: x[x.astype(bool)], lambda x: x[np.where(x)], lambda x: np.where(x, x, 0.0)]
)
def test_a_zero_that_a_mask_skips_keeps_its_slope(kept):
    assert_allclose(ad.grad(lambda x: kept(x).sum())(np.array([0.0, 2.0])), 1)


def test_a_short_cut_for_whole_numbers_keeps_its_slope():
    power = lambda p: 3.0 ** int(p) if p.is_integer() else 3.0**p
    assert_allclose(ad.grad(power)(2.0), 9 * math.log(3), rtol=1e-10)


def test_a_tie_in_the_first_call_only_delays_compiling():
    exprel = lambda x: 1 + x / 2 if abs(x) < 1e-9 else math.expm1(x) / x
    gradient = ad.jit(ad.grad(exprel))
    with warnings.catch_warnings(action="error"):
        assert gradient(0.0) == 0.5
        assert_allclose(gradient(1.0), 1)
    assert gradient.replays


def test_a_series_near_zero_is_confirmed(prepare):
    exprel = lambda x: 1 + x / 2 + x * x / 6 if abs(x) < 1e-5 else math.expm1(x) / x
    assert prepare(ad.grad(exprel))(0.0) == 0.5
    assert_allclose(prepare(ad.grad(ad.grad(exprel)))(0.0), 1 / 3)


KINKS = {
    "one side": lambda x: sum(v if v > 0 else 0.0 * v for v in x),
    "both sides": lambda x: sum(v if v > 0 else -v if v < 0 else 0.0 * v for v in x),
    "equality": lambda x: sum(0.0 * v if v == 0 else abs(v) for v in x),
    "norm": lambda x: np.linalg.norm(x) if np.linalg.norm(x) > 0 else 0.0 * x[0],
    "jump": lambda x: 0.0 * x[0] + np.sum(x != 0),
}


@pytest.mark.parametrize("function", KINKS.values(), ids=KINKS)
@pytest.mark.parametrize("size", [1, 7])
def test_a_true_kink_is_no_error(function, size, prepare):
    assert_array_equal(prepare(ad.grad(function))(np.zeros(size)), 0)


def newton(a, tolerance=1e-13):
    y = 1.0
    while abs(y * y - a) > tolerance:
        y = (y + a / y) / 2
    return y


def relaxed(a):
    y, change = 0.0, 1.0
    while change > 1e-9:
        change, y = abs(np.cos(a * y) - y), np.cos(a * y)
    return y


def distances(a):
    points = a * np.arange(12.0).reshape(4, 3)
    squares = np.sum((points[:, None] - points) ** 2, axis=-1)
    return np.sum(np.where(squares > 0, np.sqrt(np.where(squares == 0, 1, squares)), 0))


def spreading(a):
    field = np.zeros(20)
    field[0] = 1
    for _ in range(10):
        field[1:] += a / 10 * np.where(field[:-1] > 0, field[:-1] - field[1:], 0)
    return field.sum()


def validated(a):
    assert a == 1.0
    if abs(a - 1) > 1e-9:
        raise ValueError
    return a


def nearest(a):
    best = math.inf
    for place in np.linspace(0, 1, 50):
        if (distance := abs(place - a)) < best:
            best = distance
    return best


def looked_up(delay):
    table, total = np.sin(np.arange(40.0)), 0.0
    for t in np.repeat(np.arange(20, 60) * 0.05, 4):
        place = (t - delay) / 0.1
        i = int(place)
        total += table[i] + (place - i) * (table[i + 1] - table[i])
        total += table[np.searchsorted(np.arange(30) * 0.1, t - delay)]
    return total


def huber(a):
    residual = a - 2.0
    return residual**2 / 2 if abs(residual) < 0.1 else 0.1 * abs(residual) - 0.005


NO_DOUBT = {
    "places on a grid": (looked_up, 0.7),
    "Huber's loss at zero": (huber, 2.0),
    "bounds on zeros that stay": (lambda a: a + abs(np.maximum(np.maximum(-a, 0), 0)), 1.0),
    "running minimum": (nearest, 0.305),
    "Newton": (newton, 2.0),
    "Newton onto its root": (newton, 4.0),
    "loose Newton": (lambda a: newton(a, 1e-4), 2.0),
    "fixed point": (relaxed, 0.9),
    "zero diagonal": (distances, 0.5),
    "zeros that stay": (spreading, 0.5),
    "validation": (validated, 1.0),
    "largest entry": (lambda a: np.sum(a * POINT * (a * POINT == np.max(a * POINT))), 2.0),
    "kink": (lambda a: a if a > 0 else 0.1 * a, 0.0),
    "many signs": (lambda a: np.sum(np.sin(a * np.arange(1e5)) > 0) * a, 0.3),
    "long loop": (lambda a: sum(a for t in range(3000) if np.sin(a * t * t) > 0.2), 0.3),
    "small units": (lambda a: a if a < 5e-9 else 2 * a, 1e-9),
}


@pytest.mark.parametrize(("function", "x"), NO_DOUBT.values(), ids=NO_DOUBT)
def test_a_function_without_a_doubt_is_called_once(function, x):
    function = counted(function)
    assert np.isfinite(ad.grad(function)(x))
    assert len(function.calls) == 1


def test_a_search_under_a_custom_gradient_is_no_doubt():
    root = ad.custom_gradient(lambda c: (bisection(c), lambda g: g * 4 / 3 * np.cbrt(c)))
    assert_allclose(ad.grad(root)(5.0), 4 / 3 * np.cbrt(5.0))


def test_probes_leave_random_numbers_as_one_call_would():
    def loss(w, rng):
        penalty = np.linalg.norm(w) if np.linalg.norm(w) > 0 else 0.0
        return w @ rng.normal(size=3) + penalty

    rng, twin = np.random.default_rng(1), np.random.default_rng(1)
    assert_array_equal(ad.grad(loss)(np.zeros(3), rng), twin.normal(size=3))
    assert rng.random() == twin.random()


def test_a_function_that_does_not_repeat_itself_is_refused():
    state = {"time": 0.0}

    def step(x):
        state["time"] += 1
        return state["time"] + box_cox(x)

    with pytest.raises(ad.AutodiffError, match="does not repeat itself"):
        ad.grad(step)(0.0)


def test_an_argument_is_edited_once():
    calculator = Calculator(np.array_equal)

    def loss(x):
        energy = calculator.energy(x)
        x *= 2
        return energy

    calculator.energy(POINT)
    x = POINT.copy()
    assert_allclose(ad.grad(loss)(x), 3 * POINT**2 + [1, 0, 0])
    assert_array_equal(x, 2 * POINT)


def test_a_bare_tape_refuses_a_doubt():
    energy = Calculator(np.array_equal).energy
    energy(POINT)
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = energy(x)
    with pytest.raises(ad.AutodiffError, match="if self"):
        tape.gradient(y, x)


def test_a_bare_tape_may_test_its_target():
    with ad.GradientTape() as tape:
        x = tape.watch(1e-5)
        y = (x - 2e-5) ** 2
        done = y < 1e-9 or y == 1e-10
    assert done
    assert_allclose(tape.gradient(y, x).numpy(), -2e-5)


def test_a_followed_call_in_a_tapes_block_sees_past_a_cache():
    energy = Calculator(np.array_equal).energy
    energy(POINT)
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = ad.differentiable(energy)(x)
    assert_allclose(tape.gradient(y, x).numpy(), 3 * POINT**2 + [1, 0, 0])

    weights = ad.Variable(POINT)
    with ad.GradientTape() as tape:
        y = ad.differentiable(lambda: energy(1 * weights))()
    assert_allclose(tape.gradient(y, weights).numpy(), 3 * POINT**2 + [1, 0, 0])
    assert_array_equal(weights.numpy(), POINT)


@pytest.mark.parametrize("key", [float, lambda x: (x, "name")], ids=["float", "tuple"])
def test_a_dict_keyed_on_a_watched_value(key, prepare):
    table = {}

    def cube(x):
        if key(x) not in table:
            table[key(x)] = x**3
        return table[key(x)]

    for _ in range(3):
        assert_allclose(prepare(ad.grad(cube))(2.0), 12, rtol=1e-10)
        assert type(cube(2.0)) is float
    assert ad.Tensor not in {type(k[0] if type(k) is tuple else k) for k in table}


def test_a_followed_call_in_a_tapes_block_tells_a_kink_from_a_lost_term():
    with ad.GradientTape() as tape:
        x = tape.watch(np.zeros(3))
        y = ad.differentiable(KINKS["equality"])(x)
    assert_array_equal(tape.gradient(y, x).numpy(), 0)
    with pytest.raises(ad.AutodiffError, match="narrows in"), ad.GradientTape() as tape:
        ad.differentiable(bisection)(tape.watch(5.0))


def test_a_doubt_about_a_value_that_is_closed_over_is_refused():
    with ad.GradientTape() as tape:
        x = tape.watch(0.0)
        y = ad.differentiable(lambda: box_cox(x))()
    with pytest.raises(ad.AutodiffError, match="exponent == 0"):
        tape.gradient(y, x)


@pytest.mark.parametrize("reach", [1, 1e6])
def test_bisection_by_the_sign_of_a_product_is_refused(reach):
    def root(a):
        low, high = 0, reach * a
        while high - low > 1e-12:
            middle = (low + high) / 2
            if (low * low - a) * (middle * middle - a) <= 0:
                high = middle
            else:
                low = middle
        return middle

    with pytest.raises(ad.AutodiffError, match="bisection"):
        ad.grad(root)(2.0)


def memoised(function):
    table = {}
    return lambda x: table.setdefault(tuple(x), function(x))


def test_a_cached_term_too_small_for_differences():
    small = memoised(lambda x: 1e-6 * np.sum(x**2))
    small(POINT)
    assert_allclose(ad.grad(lambda x: small(x) + x[0])(POINT)[1:], 2e-6 * POINT[1:])


def test_a_cache_at_an_optimum():
    cached = memoised(lambda x: np.sum(np.exp(x)))
    cached(POINT)
    assert_allclose(ad.grad(lambda x: cached(x) - np.exp(POINT) @ x)(POINT), 0, atol=1e-9)


def test_a_cache_beside_a_gradient_that_is_altered_on_purpose():
    cached = memoised(lambda x: np.sum(x**2))
    cached(POINT)
    assert_allclose(ad.grad(lambda x: cached(x) + x @ ad.stop_gradient(x))(POINT), 3 * POINT)


COARSE = {
    "absolute": lambda a, b: abs(a - b) < 2,
    "relative": lambda a, b: abs(a / b - 1) < 0.1,
    "math.isclose": lambda a, b: math.isclose(a, b, rel_tol=0.05),
    "allclose": lambda a, b: np.allclose(a, b, rtol=0.2),
    "array": lambda a, b: np.all(np.abs(a * np.ones(2) - b) < 10),
    "norm": lambda a, b: np.linalg.norm([a - b, 0]) < 9,
    "unique": lambda a, b: len(np.unique([a, b])) == 1,
    "union": lambda a, b: np.union1d([b], [a]).size == 1,
}


@pytest.mark.parametrize("same", COARSE.values(), ids=COARSE)
def test_a_cache_with_a_coarse_or_an_indirect_test(same):
    stored = []

    def pressure(kelvin):
        if not stored or not same(kelvin, stored[0]):
            stored[:] = kelvin, np.exp(kelvin / 100)
        return stored[1] + kelvin

    pressure(300.0)
    assert_allclose(ad.grad(pressure)(300.0), np.exp(3) / 100 + 1)


def test_a_slope_that_cancellation_has_spoilt_is_not_confirmed_by_chance():
    for _ in range(30):  # each call is nudged in another way
        with pytest.raises(ad.AutodiffError):
            ad.grad(mended)(0.0)


def test_a_cache_that_asks_isin():
    kept = {"x": POINT, "value": np.sum(POINT**2)}

    def cached(x):
        if not np.isin(x, kept["x"]).all():
            kept.update(x=x.copy(), value=np.sum(x**2))
        return kept["value"]

    assert_allclose(ad.grad(cached)(POINT), 2 * POINT)


def test_a_small_term_lost_through_text_is_refused():
    with pytest.raises(ad.AutodiffError, match="text"):
        ad.grad(lambda x: x * x + 5e-5 * float(repr(x)))(1.0)


def test_an_exact_cache_beside_a_rounded_one():
    table, exact = {}, memoised(lambda x: np.sum(x**2))
    both = lambda x: table.setdefault(round(x[2], 9), x[2] ** 2) + exact(x[:2])
    both(POINT)
    assert_allclose(ad.grad(both)(POINT), 2 * POINT)


def test_a_small_term_lost_behind_a_cache_is_refused():
    cached = memoised(lambda x: x[0] ** 2 + 5e-5 * float(f"{x[0]:.17g}"))
    lazy = lambda x: kept[x[0]] if x[0] in kept else kept.setdefault(x[0], cached(x))
    kept = {}
    lazy(POINT)
    with pytest.raises(ad.AutodiffError, match="text"):
        ad.grad(lambda x: lazy(x) + x[0])(POINT)


def test_a_rounded_key_finds_what_the_first_recording_of_a_compiled_call_stored():
    table, last = {}, {}

    def model(x):
        if last.get("x") != x[0]:
            last.update(x=x[0], y=np.sin(x[0]))
        return last["y"] + table.setdefault(round(x[1], 8), np.exp(x[1]))

    model(np.array([0.7, 0.1]))
    assert_allclose(ad.jit(ad.grad(model))(np.array([0.7, 0.2])), [np.cos(0.7), np.exp(0.2)])
