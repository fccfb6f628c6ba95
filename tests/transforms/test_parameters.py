"""Parameters in dataclasses, under each transform and tool; and `ad.flatten`."""

import enum
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autodiff as ad
from tests.compiler.tools import compiled


class Unit(enum.Enum):
    DAYS = 1


@dataclass(frozen=True, slots=True)
class Decay:
    rate: float
    weights: np.ndarray
    label: str = "decay"
    steps: int = 3
    unit: Unit = Unit.DAYS
    link: object = np.exp

    def total(self):
        return np.sum(self.weights * self.link(-self.rate * self.steps))


@dataclass
class Mixture:
    parts: list
    shares: dict[str, float]

    def total(self):
        return sum(share * x.total() for share, x in zip(self.shares.values(), self.parts))


@dataclass
class Normal:
    sigma: float
    precision: float = field(init=False)

    def __post_init__(self):
        self.precision = self.sigma**-2
        self.scale = [2 * self.sigma]

    @cached_property
    def log_sigma(self):
        return np.log(self.sigma)

    def total(self):
        return self.precision + self.scale[0] + self.log_sigma


@pytest.fixture(params=["eager", "jit"])
def prepare(request):
    return compiled if request.param == "jit" else lambda function: function


def test_floats_get_gradients_and_the_rest_passes_through(prepare):
    gradient = prepare(ad.grad(Decay.total))
    for rate, label, steps in (0.5, "a", 3), (0.25, "a", 3), (0.25, "b", 3), (0.75, "b", 2):
        found = gradient(Decay(rate, np.array([1.0, 2.0]), label, steps))
        assert (type(found), found.label, found.steps, found.link) == (Decay, label, steps, np.exp)
        assert type(found.rate) is np.float64
        assert_allclose(found.rate, -3 * steps * np.exp(-rate * steps))
        assert_allclose(found.weights, np.full(2, np.exp(-rate * steps)))


def test_an_integer_in_a_field_of_floats_gets_a_gradient(prepare):
    gradient = prepare(ad.grad(Decay.total))
    for rate in 1, 2:
        assert_allclose(gradient(Decay(rate, np.ones(1))).rate, -3 * np.exp(-3 * rate))


def test_a_dataclass_without_floats_is_refused():
    with pytest.raises(ad.AutodiffError, match="declare the field as a float"):
        ad.grad(lambda p: 1.0 * p.parts[0])(Mixture([2], {}))


def test_moving_parameters_are_recorded_once():
    gradient = compiled(ad.grad(Mixture.total))
    for x in np.linspace(0.1, 1, 4).tolist():
        found = gradient(Mixture([Decay(x, np.full(2, x))], {"a": 2 * x}))
        assert_allclose(found.shares["a"], 2 * x * np.exp(-3 * x))
        assert_allclose(found.parts[0].weights, 2 * x * np.exp(-3 * x))
    assert len(gradient.jitted.replays) == 1


def test_a_compiled_step_returns_new_parameters():
    def step(p):
        slope = ad.grad(Decay.total)(p)
        return replace(p, rate=p.rate - 0.1 * slope.rate, weights=p.weights - 0.1 * slope.weights)

    fast, ours = compiled(step), Decay(0.5, np.ones(2))
    for _ in range(4):
        wanted, ours = step(ours), fast(ours)
        assert_allclose([ours.rate, *ours.weights], [wanted.rate, *wanted.weights])


def test_what_post_init_derives_is_differentiated(prepare):
    gradient = prepare(ad.grad(Normal.total))
    for sigma in 2.0, 0.5:
        normal = Normal(sigma)
        normal.total()  # fills the cached property
        assert_allclose(gradient(normal).sigma, -2 / sigma**3 + 2 + 1 / sigma)
    normal.precision = 7.0  # no longer derived
    found = gradient(normal)
    assert_allclose([found.sigma, found.precision], [4, 1])


def test_an_init_of_ones_own_and_a_stale_attribute():
    @dataclass
    class Square:
        side: float

        def __init__(self, side):
            self.side, self.area = side, side**2

    square = Square(3.0)
    assert ad.grad(lambda p: p.side + p.area)(square).side == 7
    square.side = 4.0
    with pytest.raises(ad.AutodiffError, match="derives area"):
        ad.grad(lambda p: p.side + p.area)(square)


def test_an_init_that_takes_other_arguments_is_refused_if_it_stores_other_floats():
    @dataclass
    class Square:
        side: float

        def __init__(self, side, power=None):
            self.side, self.calls = side, 0
            if power:
                self.area = side**power

    assert ad.grad(lambda p: p.side**2)(Square(3.0)).side == 6
    with pytest.raises(ad.AutodiffError, match="may derive area"):
        ad.grad(lambda p: p.area)(Square(3.0, 2))


def test_a_field_that_post_init_only_starts_has_its_own_gradient():
    @dataclass
    class Line:
        slope: float
        bias: float = field(init=False)

        def __post_init__(self):
            self.bias = 0.0

    found = ad.grad(lambda p: 2 * p.slope + 3 * p.bias)(Line(1.0))
    assert (found.slope, found.bias) == (2, 3)


def test_a_post_init_that_cannot_run_again_is_refused():
    @dataclass
    class Scaled:
        x: float
        factor: InitVar[float]

        def __post_init__(self, factor):
            self.y = factor * self.x

    with pytest.raises(ad.AutodiffError, match="InitVar factor"):
        ad.grad(lambda p: p.y)(Scaled(1.0, 2.0))


def test_a_dataclass_may_hold_itself():
    mixture = Mixture([], {"a": 2.0})
    mixture.parts.append(mixture)
    assert ad.grad(lambda m: m.shares["a"] ** 2)(mixture).shares == {"a": 4.0}


def test_the_other_transforms(prepare):
    point, along, e = Decay(0.5, np.array([1.0, 2.0])), Decay(1, np.zeros(2)), np.exp(-1.5)
    double = lambda p: replace(p, rate=p.rate * p.weights[1])
    assert_allclose(prepare(ad.hessian(Decay.total))(point).rate.weights, [-3 * e] * 2)
    assert_allclose(prepare(ad.hvp(Decay.total))(point, along).rate, 27 * e)
    assert_allclose(prepare(ad.jacobian(lambda p: p.rate * p.weights))(point).rate, [1, 2])
    value, tangent = prepare(lambda p, v: ad.jvp(double, (p,), (v,)))(point, along)
    assert (value.rate, tangent.rate) == (1, 2)
    (gradient,) = prepare(lambda p, v: ad.vjp(double, p)[1](v))(point, along)
    assert_allclose(gradient.weights, [0, 0.5])
    with pytest.raises(ad.AutodiffError, match="Expected a Decay"):
        ad.jvp(double, (point,), (1.0,))


def test_blocks_and_stop_gradient():
    point = Decay(0.5, np.ones(2))
    custom = ad.custom_gradient(lambda p: (p.rate, lambda g: Decay(5 * g, None)))
    assert ad.grad(custom)(point).rate == 5
    again = ad.recompute_grad(lambda p: replace(p, rate=p.rate**2))
    assert ad.grad(lambda p: again(p).rate)(point).rate == 1
    assert ad.grad(lambda p: p.rate * ad.stop_gradient(p).rate)(point).rate == 0.5


def test_a_tape_watches_a_dataclass():
    with ad.GradientTape() as tape:
        normal = tape.watch(Normal(2.0))
        total = normal.total()
    assert_allclose(tape.gradient(total, normal).sigma.numpy(), 2.25)


def test_the_checkers_move_fields():
    ad.testing.check_gradients(Normal.total, Normal(2.0), order=2)
    assert_allclose(ad.testing.numerical_gradient(Normal.total, Normal(2.0)).sigma, 2.25)
    with pytest.raises(AssertionError, match=r"args\[0\]\.sigma"):
        ad.testing.check_gradients(lambda p: p.sigma * ad.stop_gradient(p.sigma), Normal(2.0))


def test_checkpoints(tmp_path):
    pytest.importorskip("safetensors")
    ad.checkpoint.save(tmp_path / "run", Mixture([Normal(2.0), np.ones(2)], {"a": 0.5}))
    assert ad.checkpoint.load(tmp_path / "run").parts[0].precision == 0.25
    blank = Mixture([Normal(1.0), np.zeros(2)], {"a": 0.0})
    restored = ad.checkpoint.restore(tmp_path / "run", blank)
    assert restored.parts[0] == Normal(2.0) and blank.parts[1].tolist() == [1, 1]


def test_flatten_keeps_types_shapes_and_dtypes():
    params = {"a": np.ones((2, 1), np.float32), "b": 1 + 2j, "c": Decay(0.5, np.ones(1)), "n": 3}
    vector, unflatten = ad.flatten(params)
    assert vector.tolist() == [1, 1, 1, 2, 0.5, 1]
    found = unflatten(2 * vector)
    assert (found["a"].shape, found["a"].dtype) == ((2, 1), np.float32)
    assert (found["b"], found["c"].rate, found["n"]) == (2 + 4j, 1.0, 3)
    assert type(found["c"].rate) is float and not np.shares_memory(found["c"].weights, vector)
    with pytest.raises(ValueError, match="6 entries"):
        unflatten(np.ones(5))
    with pytest.raises(TypeError, match="no float"):
        ad.flatten({"n": 3})


def test_flatten_serves_an_optimiser(prepare):
    start, unflatten = ad.flatten({"model": Normal(1.0), "offset": 0.0})

    def loss(vector):
        p = unflatten(vector)
        return (p["model"].precision - 0.25) ** 2 + (p["offset"] + 1) ** 2

    found = optimize.minimize(prepare(ad.value_and_grad(loss)), start, jac=True, tol=1e-10)
    best = unflatten(found.x)
    assert_allclose([abs(best["model"].sigma), best["model"].precision], [2, 0.25], 1e-6)


def test_flatten_is_differentiable(prepare):
    norm = prepare(ad.grad(lambda p: np.sum(ad.flatten(p)[0] ** 2)))
    for rate in 0.5, 1.5:
        assert norm(Decay(rate, np.ones(2))).rate == 2 * rate


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 40])
def test_vmap_maps_the_arrays_in_a_dataclass(prepare, count):
    weights = np.linspace(0, 1, 2 * count).reshape(count, 2)
    found = prepare(ad.vmap(ad.grad(Decay.total)))(Decay(0.5, weights))
    assert (found.label, found.steps) == ("decay", 3)
    assert_allclose(found.rate, -3 * np.exp(-1.5) * weights.sum(1))
    with pytest.raises(ad.AutodiffError, match="cannot be stacked"):
        ad.vmap(lambda w: Decay(w[0], w, "high" if w[0] > 0.5 else "low"))(weights)
