"""Subclasses of ndarray and duck arrays come first, as in NumPy, and keep their types."""

import copy
import math
import warnings

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import autodiff as ad
from tests.follow.tools import POINT, check, check_compiled

DATA = np.array([5.0, 20.0, 35.0])


class Tagged(np.ndarray):
    """The subclass that only carries an attribute."""

    def __new__(cls, values, gain=1.0):
        self = np.asarray(values).view(cls)
        self.gain = gain
        return self

    def __array_finalize__(self, parent):
        self.gain = getattr(parent, "gain", 1.5)

    @property
    def amplified(self):
        return self.gain * np.asarray(self)


class Percent(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        plain = [x.view(np.ndarray) / 100 if isinstance(x, Percent) else x for x in args]
        return getattr(ufunc, method)(*plain, **kwargs)


class Counted(Tagged):
    """Each ufunc raises its gain."""

    __array_priority__ = 5

    def __init__(self, values, gain=1.0):
        self.gain += 1

    def __array_wrap__(self, array, context=None, return_scalar=False):
        result = super().__array_wrap__(array, context, return_scalar)
        result.gain = self.gain + (len(context[1]) if context else 0.25)
        return result


class Contrary(np.ndarray):
    """Operators and methods of its own."""

    __slots__ = ("offset",)

    def __rmul__(self, other):
        return np.asarray(other) / np.asarray(self)

    def __getitem__(self, index):
        return 2 * super().__getitem__(index)

    def sum(self, *args, **kwargs):
        return -np.asarray(super().sum(*args, **kwargs))


class Doubled(NDArrayOperatorsMixin):
    """A duck array whose entries are twice its `halves`."""

    def __init__(self, halves):
        self.halves = halves

    def __array__(self, dtype=None, copy=None):
        return np.asarray(2 * self.halves)

    def __array_ufunc__(self, ufunc, method, *args, out=None, **kwargs):
        if not all(type(x) in (Doubled, np.ndarray) or np.isscalar(x) for x in args):
            return NotImplemented
        result = getattr(ufunc, method)(*map(np.asarray, args), **kwargs)
        if out is None:
            return Doubled(result / 2)
        (out[0].halves if type(out[0]) is Doubled else out[0])[...] = result / 2
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        if function is not np.concatenate or not set(types) <= {Doubled, np.ndarray}:
            return NotImplemented
        return Doubled(np.concatenate([getattr(x, "halves", x) for x in args[0]]))


class Labelled:
    """The older kind of container: no override, but a wrapper and a method."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values)

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return Labelled(array + 1)

    def mean(self, **options):
        return self.values[0]


class Uncertain:
    """A number that NumPy knows only as an object."""

    def __init__(self, value, error):
        self.value, self.error = value, error

    def __rmul__(self, factor):
        return Uncertain(float(factor) * self.value, abs(factor) * self.error)

    __mul__ = __rmul__

    def __add__(self, other):
        return Uncertain(self.value + other.value, math.hypot(self.error, other.error))

    def exp(self):
        return Uncertain(math.exp(self.value), math.exp(self.value) * self.error)


class Aloof(Uncertain):
    __array_ufunc__ = None

    def __rmul__(self, factor):
        return np.sum(factor) * self.value


class Rate(float):
    def __rmul__(self, other):
        return other * (1 + float(self))


TAGGED, RATES, CONTRARY = Tagged(DATA, 3.0), DATA.view(Percent), DATA.view(Contrary)
DOUBLED = Doubled(DATA)


def filled(x):
    work = Tagged(np.zeros(3), 2.0)
    kept = [work]
    work[0] = x[1]
    work[1:] += x[:2] ** 2
    work *= x
    assert work is kept[0]
    return kept[0].amplified + np.sum(kept) + (x * kept)[0]


def into_subclass(x):
    out = np.ones(3).view(Tagged)
    assert np.multiply(x, x, out=out) is out
    np.add.at(out, [0, 0], x[1:])
    return out.amplified


def updated_by(other):
    def update(x):
        y = x * x
        y *= other
        return np.asarray(y)

    return update


def by_fields(x):
    table = np.zeros(3, [("a", float), ("b", float)]).view(np.recarray)
    table.a[0] = x[1]
    table["b"] = x**2
    return table.a * table["b"] + table.b


@ad.custom_gradient
def amplify(x):
    return x * x.gain, lambda grad: grad * x.gain


def with_slot(x):
    y = x.view(Contrary)
    y.offset = x[0]
    return y[1] * y.offset + np.sum(y) + sum(y)


def in_a_row(x):
    row = np.empty(2, object)
    row[:] = [x[:1] * TAGGED, x**2]
    return row[0].amplified + row[1]


CASES = {
    "attribute after operators": lambda x: (x * TAGGED).amplified + (-TAGGED / x[0]).amplified,
    "attribute after ufuncs": lambda x: special.erf(np.sin(Tagged(x, x[0]))).amplified,
    "attribute after methods": lambda x: Tagged(x, 2.0)[::-1].reshape(3, 1).T.cumsum().amplified,
    "attribute after functions": lambda x: np.sort(np.roll(x * TAGGED, 1)).amplified,
    "attribute after copies": lambda x: copy.deepcopy(x * TAGGED).copy().astype(float).amplified,
    "attribute after reductions": lambda x: (x * TAGGED).std().amplified + np.sum(x + TAGGED).gain,
    "attribute after linalg": lambda x: np.linalg.inv(np.diag(x) + TAGGED).amplified,
    "attribute after dot": lambda x: np.dot(TAGGED, np.diag(x)).amplified,
    "watched attribute": lambda x: (Tagged(DATA, x[0]) * 2)[1:].amplified,
    "view": lambda x: x.view(Tagged).amplified + np.asanyarray(x.view(Tagged)).gain,
    "dropped as in NumPy": lambda x: x * hasattr(np.where(x > 1, x, TAGGED), "gain"),
    "type": lambda x: x * (type(x * TAGGED) is Tagged) + isinstance(x > TAGGED, Tagged),
    "scipy": lambda x: stats.norm.cdf(x / TAGGED) + linalg.solve(np.diag(x), x * TAGGED),
    "scalars": lambda x: float((x * TAGGED).sum()) + math.sin((x * TAGGED).mean()),
    "list of scalars": lambda x: x * [(x * TAGGED).sum(), np.max(x / TAGGED), 1.0],
    "filled": filled,
    "recomputed": lambda x: ad.recompute_grad(np.sin)(x * TAGGED).amplified,
    "custom gradient": lambda x: amplify(x * TAGGED).amplified,
    "solver": lambda x: integrate.quad(lambda t: np.sum(t * x / TAGGED), 0, (x * TAGGED).mean())[0],
    "out": into_subclass,
    "override, operators": lambda x: x * RATES + RATES / x[0] + float(x[1]) ** RATES + x @ RATES,
    "override, in place": updated_by(RATES),
    "override, ufunc methods": lambda x: np.multiply.outer(x, RATES) + np.hypot(RATES, x),
    "override, inside methods": lambda x: x.view(Percent).cumsum() * x.view(Percent).mean(),
    "override, inside functions": lambda x: np.diff(x.view(Percent)) * np.sum(x.view(Percent)),
    "override, passed by": lambda x: np.dot(x, RATES) + np.outer(x, RATES)[0],
    "wrap": lambda x: np.exp(Counted(x) / TAGGED).sum().amplified,
    "priority": lambda x: (Tagged(x) * Counted(DATA)).amplified,
    "reflected first": lambda x: x * CONTRARY + DATA * x.view(Contrary) + x[0] * CONTRARY,
    "methods and slots": with_slot,
    "duck, operators": lambda x: (x * DOUBLED - x[0]).halves + (DATA / Doubled(x)).halves,
    "duck, in place": updated_by(DOUBLED),
    "duck, ufuncs": lambda x: np.add.reduce(np.sin(Doubled(x)), 0).halves,
    "duck, function": lambda x: np.concatenate([x, DOUBLED, Doubled(x)]).halves ** 2,
    "duck, converted": lambda x: np.asarray(Doubled(x)) * special.logsumexp(np.array(Doubled(x))),
    "container, ufuncs": lambda x: np.sin(Labelled(x)).values * (x * Labelled(DATA)).values,
    "container, operator": lambda x: (DATA * Labelled(x)).values ** 2,
    "container, functions": lambda x: np.mean(Labelled(x)) * np.cumsum(Labelled(x)).values,
    "container, converted": lambda x: np.linalg.norm(Labelled(x)) + DATA.dot(Labelled(x)),
    "objects": lambda x: np.sum(x * Uncertain(2.0, 0.1)).error + (x[0] * Uncertain(2, 1)).value,
    "objects, ufunc": lambda x: np.exp(Uncertain(x[0], x[1])).error,
    "objects, in an array": lambda x: (x[:2] * np.array([Uncertain(2, 1)] * 2)).sum().error,
    "objects, in a row": in_a_row,
    "methods of float": lambda x: float.__mul__(2.0, x[0]) * float.__rpow__(float(x[1]), 3),
    "conversion by name": lambda x: x.__array__() * (x * TAGGED).__array__(),
    "no ufuncs": lambda x: x * Aloof(2.0, 0.0) + x[0] * Aloof(3.0, 0.0),
    "subclass of float": lambda x: float(x[0]) * Rate(0.5) + x[1] * Rate(0.5) + x * Rate(0.5),
}


@pytest.fixture(params=["eager", "jit"])
def prepare(request):
    with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
        yield ad.jit if request.param == "jit" else lambda function: function


def total(function):
    return lambda x: np.sum(np.cos(np.asarray(function(x)) / 50))


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    check(total(CASES[name]))
    check_compiled(total(CASES[name]))


def test_record_array():
    check(total(by_fields))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * TAGGED).amplified + (TAGGED - x).sum().amplified,
        lambda x: np.sum(x * TAGGED),
        lambda x: np.clip(x, 1, Labelled(DATA)).values,
        lambda x: x * RATES + RATES * x + np.hypot(RATES, x),
        lambda x: x * CONTRARY + x.view(Contrary)[0] + DATA * x.view(Contrary),
        lambda x: (np.outer(DATA, DATA) * x[:, None].view(np.matrix)).A1,
        lambda x: (x * DOUBLED).halves * np.concatenate([x, DOUBLED]).halves[:3],
        lambda x: np.sort(x * TAGGED).amplified * np.dot(x, TAGGED),
    ],
)
def test_in_a_block_that_is_not_followed(function):
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = function(x)
    assert type(y.numpy()) is type(function(POINT))
    assert_allclose(y.numpy(), function(POINT))
    assert_allclose(tape.gradient(y, x).numpy(), ad.grad(lambda x: function(x).sum())(POINT))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add(x, Aloof(1.0, 0.0)),
        lambda x: np.mean(Doubled(x)),
        lambda x: np.add(Doubled(x), [1.0]),
    ],
)
def test_errors_are_those_of_numpy(function):
    for call in (function, ad.grad(function)):
        with pytest.raises(TypeError) as raised:
            call(POINT)
        assert not isinstance(raised.value, ad.AutodiffError)


def test_an_argument_keeps_its_class(prepare):
    gradient = prepare(ad.grad(lambda x: np.sum(x.amplified**2)))
    for gain in (2.0, 2.0, 3.0):
        assert_allclose(gradient(Tagged(POINT * gain, gain)), 2 * gain**3 * POINT)
    assert_allclose(prepare(ad.grad(lambda x: np.sum(x * 3)))(RATES), 0.03)


def test_a_write_to_an_argument_reaches_it():
    def double(x):
        x *= 2
        return x.amplified.sum()

    x = Tagged(POINT.copy(), 3.0)
    assert_allclose(ad.grad(double)(x), 6)
    assert_allclose(x, 2 * POINT)


def test_results_keep_their_class(prepare):
    function = prepare(ad.value_and_grad(lambda x: (np.sum(x * TAGGED), x / TAGGED), has_aux=True))
    for x in (POINT, 2 * POINT):
        (value, aux), gradient = function(x)
        assert (type(value), type(aux), type(gradient)) == (Tagged, Tagged, np.ndarray)
        assert_allclose(value.amplified, 3 * x @ DATA)
        assert_allclose(aux.amplified, 3 * x / DATA)
        assert_allclose(gradient, DATA)
    assert ad.vjp(lambda x: [x, x * TAGGED], POINT)[0][1].gain == 3


def test_compiled_results_have_attributes_of_their_own():
    with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        compiled = ad.jit(lambda x: Tagged(2 * x, ["a"]))
        for _ in range(3):
            result = compiled(POINT)
            assert (type(result), result.gain) == (Tagged, ["a"])
            result.gain.append("b")


def test_a_duck_array_as_the_result(prepare):
    value, gradient = prepare(ad.value_and_grad(lambda x: np.add.reduce(x * DOUBLED)))(POINT)
    assert (type(value), type(value.halves)) == (Doubled, np.float64)
    assert_allclose(value.halves, POINT @ DATA)
    assert_allclose(gradient, 2 * DATA)


@pytest.mark.parametrize("value", [RATES, DOUBLED, np.ma.array(DATA)], ids=type)
def test_a_tape_does_not_drop_a_class(value):
    with ad.GradientTape() as tape, pytest.raises(ad.AutodiffError, match="arithmetic of its own"):
        tape.watch(value)


def test_compiled_code_sees_changes(prepare):
    held, rates, duck = Tagged(DATA.copy(), 2.0), DATA.copy().view(Percent), Doubled(DATA.copy())

    def function(x):
        return np.sum((x * held).amplified * held[1] + x * rates + (x * duck).halves)

    gradient = prepare(ad.grad(function))
    for change in (
        lambda: None,
        lambda: held.fill(3.0),
        lambda: setattr(held, "gain", 4.0),
        lambda: rates.fill(7.0),
        lambda: duck.halves.fill(1.0),
    ):
        change()
        for _ in range(2):
            assert_allclose(gradient(POINT), ad.grad(function)(POINT))


def units_of(package):
    module = pytest.importorskip(package)
    return module.UnitRegistry() if package == "pint" else module


@pytest.mark.parametrize("package", ["astropy.units", "pint"])
def test_quantities(package):
    u = units_of(package)
    lengths = DATA * u.km

    def function(x):
        ratios = np.zeros(3)
        ratios[0] = x[0] * u.m / lengths[1]
        total = np.concatenate([x * u.m, lengths]).mean() + np.hypot(x * lengths, lengths).sum()
        return float(total / u.m) * math.sin(x[1] * u.m / lengths[0]) * ratios.sum()

    check(function)


def test_columns_of_a_table():
    table = pytest.importorskip("astropy.table")
    column, gaps = table.Column(DATA), table.MaskedColumn(DATA, mask=[0, 1, 0])
    check(lambda x: (x * column)[1] + np.exp(x / column)[1:].mean())
    check(lambda x: np.sum((gaps * x) ** 2))


def test_labels():
    xarray = pytest.importorskip("xarray")
    field = xarray.DataArray([1.0, np.nan, 3.0], coords={"lat": [-30, 0, 30]})
    weights = xarray.DataArray([5.0, 2.0, 1.0], coords={"lat": [30, 0, -30]})
    check(lambda x: float(np.sum(np.exp(x * field.fillna(0)) * weights) + np.mean(x[0] + field)))
