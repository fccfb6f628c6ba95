"""Whatever changes between calls, a compiled function gives what the plain one gives.

Each story is told twice, with `jit` and without. It yields a result after each change.
"""

import array
import collections
import copy
import dataclasses
import enum
import functools
import logging
import math
import operator
import os
import pathlib
import sys
import types
import weakref
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

import autodiff as ad
import gradients
from tests.compiler.tools import assert_same

X = np.array([0.5, -1.0, 2.0])
SCALE = 2.0
HERE = sys.modules[__name__]
STORIES = []


def story(tell):
    STORIES.append(tell)
    return tell


def changing(jit, function, *changes):
    """Results before and after each change."""
    function = jit(function)
    yield function(X)
    for change in changes:
        change()
        yield function(X)


def put(owner, key, value):
    store = setattr if isinstance(key, str) and not hasattr(owner, "keys") else operator.setitem
    return lambda: store(owner, key, value)


def scaled(x):
    return x * SCALE


@dataclasses.dataclass
class Settings:
    rate: float = 2.0
    weights: object = None


class Pair(NamedTuple):
    first: object
    second: object


# Names.


@story
def global_of_a_callee(jit):
    values = 3.0, 3, np.float32(4), X, 0.0
    yield from changing(jit, lambda x: scaled(x), *[put(HERE, "SCALE", v) for v in values])


@story
def closure_cell(jit):
    f = jit(lambda x: [x * a for _ in range(1)])
    for a in (1.0, 2.0, 3.0, 2j, X, X[::-1], [1, 2, 4]):  # noqa: B007
        yield f(X)


@story
def sign_of_zero(jit):
    for kind in (float, np.float32, lambda zero: [zero] * 12):
        box = []
        f = jit(lambda x, box=box: np.copysign(x[0], box[0]))
        for zero in (0.0, -0.0):
            box[:] = [kind(zero)]
            yield f(X)


@story
def builtin_gets_shadowed(jit):
    yield from changing(jit, lambda x: abs(x), put(HERE, "abs", np.square))


@story
def redefined_function(jit):
    yield from changing(jit, lambda x: scaled(x), put(HERE, "scaled", lambda x: x + 1))


@story
def code_replaced_in_place(jit):
    helper = lambda x: x + 1
    other = lambda x: x * 5
    yield from changing(jit, lambda x: helper(x), put(helper, "__code__", other.__code__))


@story
def default_arguments(jit):
    weights = X.copy()

    def f(x, a=1.0, w=weights, *, b=2.0):
        return a * x * w + b

    changes = put(weights, 0, 9), put(f.__kwdefaults__, "b", 5.0), put(f, "__defaults__", (3, X))
    yield from changing(jit, f, *changes)


@story
def function_attribute(jit):
    f = lambda x: x * f.rate
    f.rate = 1.0
    yield from changing(jit, f, put(f, "rate", 2.0))


@story
def module_attribute(jit):
    yield from changing(jit, lambda x: x * HERE.SCALE, put(HERE, "SCALE", 5.0))


@story
def name_imported_inside(jit):
    module = types.ModuleType("some_settings")
    module.rate = 1.0

    def f(x):
        from some_settings import rate

        return x * rate

    with mock.patch.dict(sys.modules, some_settings=module):
        yield from changing(jit, f, put(module, "rate", 2.0))


@story
def partial_and_wrapped(jit):
    weights = X.copy()
    inner = functools.partial(lambda x, w, a: x * w + a, w=weights, a=1)
    yield from changing(jit, inner, put(weights, 0, 7), put(inner.keywords, "a", 2))


# Attributes.


@story
def instance_class_and_property(jit):
    class Base:
        shared = 1.0

        def bias(self):
            return 0.0

    class Model(Base):
        def __init__(self):
            self._own = 1.0

        @property
        def own(self):
            return self._own * 2

        def __call__(self, x):
            return x * self.own * self.shared + self.bias()

    model = Model()
    yield from changing(
        jit,
        model,
        put(model, "_own", 2.0),
        put(Base, "shared", 3.0),
        put(Model, "shared", 4.0),
        put(model, "shared", 5.0),
        lambda: delattr(model, "shared"),
        put(Base, "bias", lambda self: 1.0),
        put(model, "bias", lambda: 2.0),
        put(Model, "own", property(lambda self: -1.0)),
    )


@story
def special_methods_redefined(jit):
    class Model:
        def __init__(self):
            self.a = 1.0

        def __call__(self, x):
            return x * self.a

        def __getitem__(self, i):
            return 1.0

    model = Model()
    yield from changing(
        jit,
        lambda x: model(x) * model[0] + Model().a,
        put(Model, "__call__", lambda self, x: x + 7),
        put(Model, "__getitem__", lambda self, i: 3.0),
        put(Model, "__init__", lambda self: setattr(self, "a", 4.0)),
    )


@story
def reached_through_super(jit):
    class Base:
        rate = 1.0

        def apply(self, x):
            return x

    class Model(Base):
        def apply(self, x):
            return super().apply(x) * super().rate

    changes = put(Base, "rate", 2.0), put(Base, "apply", lambda self, x: x + 1)
    yield from changing(jit, Model().apply, *changes)


@story
def class_attribute_of_a_new_instance(jit):
    class Model:
        rate = 1.0

        def __init__(self):
            self.size = 3

    model = Model()
    yield from changing(jit, lambda x: x * type(model)().rate, put(Model, "rate", 2.0))


@story
def class_and_static_methods(jit):
    class Model:
        rate = 1.0
        first = classmethod(lambda cls, x: x * cls.rate)
        second = staticmethod(lambda x: x * SCALE)

    f = lambda x: Model.first(x) + Model().second(x)
    yield from changing(jit, f, put(Model, "rate", 2.0), put(HERE, "SCALE", 7.0))


@story
def slots(jit):
    class Model:
        __slots__ = ("rate", "weights")

    model = Model()
    model.rate, model.weights = 1.0, X.copy()
    f = lambda x: x * model.rate * model.weights
    yield from changing(jit, f, put(model, "rate", 2.0), put(model.weights, 0, 3))


@story
def cached_property(jit):
    class Model:
        rate = 1.0
        doubled = functools.cached_property(lambda self: self.rate * 2)

    model = Model()
    f = jit(lambda x: x * model.doubled)
    for model.rate in (1.0, 2.0, 3.0):
        yield f(X), f(X), vars(model).pop("doubled")


@story
def computed_attributes(jit):
    class Config(dict):
        def __getattr__(self, name):
            return self[name]

    class Record(dict):
        __getattr__ = dict.__getitem__

    class Field:
        def __get__(self, instance, owner):
            return instance.stored[0]

    class Model:
        rate = Field()

    config, record, model = Config(rate=1.0), Record(rate=1.0), Model()
    model.stored = [1.0]
    f = lambda x: x * config.rate * record.rate * model.rate
    changes = put(config, "rate", 2.0), put(record, "rate", 3.0), put(model.stored, 0, 5.0)
    yield from changing(jit, f, *changes)


def read_by_pattern(settings):
    match settings:
        case Settings(rate=rate):
            return rate


READERS = {
    "getattr": lambda s: getattr(s, "ra" + "te"),
    "vars": lambda s: vars(s)["rate"],
    "__dict__": lambda s: s.__dict__["rate"],
    "attrgetter": operator.attrgetter("rate"),
    "copy": lambda s: copy.copy(s).rate,
    "deepcopy": lambda s: copy.deepcopy(s).rate,
    "replace": lambda s: dataclasses.replace(s, weights=1).rate,
    "asdict": lambda s: dataclasses.asdict(s)["rate"],
    "equality": lambda s: s.rate * 0 + [Settings(r) for r in (2.0, 3.0, 5.0, 7.0)].index(s),
    "format": lambda s: float("{0.rate}".format(s)),  # noqa: UP030, UP032
    "repr": lambda s: float(f"{s}"[14:17]),
    "pattern": read_by_pattern,
    "object's own": lambda s: object.__getattribute__(s, "rate"),
}


def read_in_one_way(jit, reader):
    settings = Settings()
    f = lambda x: x * reader(settings)
    yield from changing(jit, f, *[put(settings, "rate", rate) for rate in (3.0, 5.0, 7.0)])
    f = lambda x: x * reader(settings) + settings.rate
    yield from changing(jit, f, *[put(settings, "rate", rate) for rate in (3.0, 5.0, 2.0)])


@story
def attribute_appears(jit):
    model = types.SimpleNamespace()
    f = lambda x: x * getattr(model, "a", 1.0) + hasattr(model, "b")
    yield from changing(jit, f, put(model, "a", 2.0), put(model, "b", None))


@story
def identity_of_objects(jit):
    first, second = Settings(), Settings()
    box = [first]
    yield from changing(jit, lambda x: x + (box[0] is first), put(box, 0, second))


@story
def identity_of_arrays(jit):
    kept = X.copy()
    f = jit(lambda x, y: x + (x is y) + 2 * (y is kept))
    for args in ((X, X), (X, X.copy()), (X, kept), (kept, kept)):
        yield f(*args)
    box, table = [kept], {id(kept): 2.0}
    yield from changing(jit, lambda x: x * table.get(id(box[0]), 1.0), put(box, 0, X.copy()))


@story
def truth_of_an_object_whose_numbers_change(jit):
    class Clock:
        t = 0.0

        def __bool__(self):
            return self.t * SCALE > 3

    clock = Clock()
    changes = [put(clock, "t", 2.0), put(HERE, "SCALE", 4.0), put(clock, "t", 0.5)]
    yield from changing(jit, lambda x: x * clock.t if clock else -x, *changes)


@story
def equal_structured_arrays(jit):
    f = jit(lambda table: X * table["a"])
    for value in [1] + [2] * 10:
        yield f(np.full(3, value, [("a", "f8"), ("b", "i4")]))


@story
def error_state_and_file_names(jit):
    def f(x):
        before = np.seterr(invalid="ignore")
        y = np.sqrt(x) * len((pathlib.Path("data") / str(SCALE)).name)
        np.seterr(**before)
        return y

    yield from changing(jit, f, put(HERE, "SCALE", 2.25))


@story
def weak_references(jit):
    first, second = Settings(), Settings()
    reference, proxy = weakref.ref(first), weakref.proxy(second)
    f = lambda x: x * reference().rate + proxy.rate
    yield from changing(jit, f, put(first, "rate", 3.0), put(second, "rate", 5.0))


@story
def enumeration(jit):
    Mode = enum.Enum("Mode", "SLOW FAST")
    box = [Mode.SLOW]
    yield from changing(jit, lambda x: x * box[0].value, put(box, 0, Mode.FAST))


@story
def silent_logger(jit):
    logger = logging.Logger("quiet", logging.WARNING)

    def f(x):
        logger.debug("at %s", x)
        return x * SCALE

    yield from changing(jit, f, put(HERE, "SCALE", 3.0))


# Containers.


@story
def lists_and_dicts(jit):
    state = {"terms": [1.0, {"deep": (2.0, [3.0])}], "long": list(range(20))}
    f = lambda x: x * state["terms"][0] * state["terms"][1]["deep"][1][-1] + sum(state["long"])
    inner = state["terms"][1]["deep"][1]
    changes = put(state["terms"], 0, 2.0), lambda: inner.append(4.0), put(state["long"], 15, 0)
    yield from changing(jit, f, *changes)


@story
def order_and_membership(jit):
    table, members = {"a": 1.0, "b": 2.0}, {1}
    f = lambda x: x * next(iter(table.values())) + (2 in members)
    yield from changing(jit, f, lambda: table.update(a=table.pop("a")), lambda: members.add(2))


def standard_container(jit, make):
    container, written = make()
    key = "RATE" if hasattr(container, "keys") else 0
    value = "3" if container is os.environ else 3
    with mock.patch.dict(os.environ, RATE="1"):
        yield from changing(jit, lambda x: x * float(container[key]), put(written, key, value))


CONTAINERS = {
    "deque": lambda: [collections.deque([1])] * 2,
    "OrderedDict": lambda: [collections.OrderedDict(RATE=1)] * 2,
    "UserDict": lambda: [collections.UserDict(RATE=1)] * 2,
    "UserList": lambda: [collections.UserList([1])] * 2,
    "ChainMap": lambda: (collections.ChainMap(table := {"RATE": 1}), table),
    "mappingproxy": lambda: (types.MappingProxyType(table := {"RATE": 1}), table),
    "array": lambda: [array.array("d", [1])] * 2,
    "bytearray": lambda: [bytearray([1])] * 2,
    "memoryview": lambda: (memoryview(data := bytearray([1])), data),
    "environ": lambda: [os.environ] * 2,
    "objects": lambda: [np.array([1, None])] * 2,
    "masked": lambda: [np.ma.array([1.0, 2.0], mask=[0, 1])] * 2,
    "record": lambda: [np.ones(1, "f8,f8")[0]] * 2,
    "field": lambda: ((data := np.ones(1, "f8,f8"))["f0"], data["f0"]),
    "frombuffer": lambda: (np.frombuffer(data := bytearray([1]), np.uint8), data),
}


@story
def view_of_a_dict(jit):
    table = {"a": 1.0}
    values = table.values()
    yield from changing(jit, lambda x: x * sum(values), put(table, "a", 2.0))


# Arrays.


@story
def array_in_place_and_replaced(jit):
    model = Settings(weights=X.copy())
    f = ad.grad(lambda x: np.sum(np.exp(model.weights) * x**2) * model.weights.sum())
    replacements = X * 2, X.astype(complex).real, np.arange(3), np.ones((2, 3)), np.array(4.0)
    changes = [put(model, "weights", weights) for weights in replacements]
    yield from changing(jit, f, put(model.weights, 0, 3.0), *changes)


@story
def views(jit):
    whole = np.arange(12.0).reshape(3, 4)
    box = [whole[:, 1]]
    others = whole[:, 2], whole[0, :3], whole[::-1, 0], np.broadcast_to(whole[1, 1, ...], 3)
    changes = put(whole, (0, 1), 9), *[put(box, 0, view) for view in others], put(whole, 1, -1)
    yield from changing(jit, lambda x: x * box[0], *changes)


@story
def shape_set_in_place(jit):
    weights = np.arange(3.0)
    yield from changing(jit, lambda x: x * weights, put(weights, "shape", (3, 1)))


@story
def indices_masks_and_counts(jit):
    index, mask, count = np.array([0, 1]), np.array([True, False, True]), np.array([2])
    f = lambda x: (x[index], x[mask], x[: count[0]], sum(x[i] for i in range(count[0])))
    yield from changing(jit, f, put(index, 0, 2), put(mask, 1, True), put(count, 0, 3))


ARRAY_READERS = {
    "tolist": lambda w: w.tolist()[0],
    "item": lambda w: w.item(0),
    "math": lambda w: math.gamma(w[0]),
    "builtins": lambda w: max(w) + sum(w) + sorted(w)[2],
    "unpacking": lambda w: (lambda first, *rest: first)(*w),
    "in a list": lambda w: np.array([w, w]).sum(),
    "text": lambda w: float(f"{w[0]:.2f}") + len(str(w)),
    "bytes": lambda w: sum(w.tobytes()),
    "membership": lambda w: 9.0 in w,
    "flat": lambda w: next(iter(w.flat)),
    "unique": lambda w: np.unique(w).sum(),
    "histogram": lambda w: np.histogram(w, 2)[1].sum(),
    "expm": lambda w: scipy.linalg.expm(np.diag(w))[0, 0],
    "dict key": lambda w: {0.5: 1, 9.0: 2}[w[0]],
    "deepcopy": lambda w: copy.deepcopy([w])[0][0],
    "poly1d": lambda w: np.poly1d(w)(2.0),
}


def array_read_in_one_way(jit, reader):
    weights = X.copy()
    yield from changing(jit, lambda x: x * reader(weights), put(weights, 0, 9.0))


@story
def bound_method_of_an_array(jit):
    weights = X.copy()
    dot = weights.dot
    yield from changing(jit, lambda x: dot(x), put(weights, 0, 9.0))
    yield from changing(jit, dot, put(weights, 0, 4.0))


@story
def constant_tensor(jit):
    weights = ad.Tensor(X.copy())
    yield from changing(jit, lambda x: np.asarray(x * weights)[0].item(), put(weights, 0, 9.0))


# Objects and callbacks of libraries.


@story
def sparse_matrices(jit):
    for kind in ("csr", "coo", "dia"):
        matrix = scipy.sparse.diags_array([1.0, 2.0, 3.0], format=kind)
        f = ad.grad(lambda x, matrix=matrix: x @ (matrix @ x) + (matrix.T @ x)[0] * matrix.sum())
        changes = put(matrix.data, ..., 4.0), put(matrix, "data", matrix.data * 5)
        yield from changing(jit, f, *changes)


@story
def pattern_of_a_sparse_matrix(jit):
    matrix = scipy.sparse.csr_array(np.diag([1.0, 2.0, 3.0]))
    f = lambda x: matrix @ x + scipy.sparse.linalg.spsolve(matrix, x)
    yield from changing(jit, f, put(matrix.indices, ..., [1, 2, 0]), put(matrix.data, 0, 7))


@story
def frozen_distributions(jit):
    means = X.copy()
    box = [scipy.stats.norm(means, scale=2.0)]
    f = ad.value_and_grad(lambda x: box[0].logpdf(x).sum() + box[0].std().sum())
    changes = put(means, 0, 3.0), put(box[0].kwds, "scale", 3.0), put(box, 0, scipy.stats.t(4))
    yield from changing(jit, f, *changes)


@story
def frozen_multivariate_normal(jit):
    box = [scipy.stats.multivariate_normal(np.zeros(3))]
    changes = put(box[0].mean, 0, 3.0), put(box, 0, scipy.stats.multivariate_normal(X, 2.0))
    yield from changing(jit, lambda x: box[0].logpdf(x), *changes)


@story
def splines_and_polynomials(jit):
    spline = scipy.interpolate.CubicSpline([-2, 0, 1, 3], [1, 0, 2, 1])
    polynomial = np.polynomial.Polynomial([1.0, 2.0])
    f = lambda x: spline(x) + polynomial(x) + spline(0.5) * polynomial(0.5)
    yield from changing(jit, f, put(spline.c, -1, 5.0), put(polynomial.coef, 0, 3.0))


CALLERS = {
    "quad": lambda g: scipy.integrate.quad(g, 0, 1)[0],
    "vectorize": lambda g: np.vectorize(g)([1, 2, 3]),
    "fromfunction": lambda g: np.fromfunction(g, (3,)),
    "apply_along_axis": lambda g: np.apply_along_axis(g, 0, [1, 2, 3]),
    "map": lambda g: sum(map(g, [1, 2])),
    "reduce": lambda g: functools.reduce(lambda a, b: a + g(b), [1, 2]),
    "max": lambda g: max([1, 2], key=lambda a: np.sum(g(a))) + g(1),
    "primitive": lambda g: ad.primitive("opaque")(g)(2.0),
}


def callback_on_constants(jit, caller):
    weights, settings = X.copy(), Settings()
    callback = lambda t: scaled(t) * settings.rate
    f = lambda x: x * caller(callback)
    yield from changing(jit, f, put(HERE, "SCALE", 3.0), put(settings, "rate", 5.0))
    callback = lambda t: t * weights[0]
    yield from changing(jit, f, put(weights, 0, 9.0))


@story
def cached_function(jit):
    table = functools.lru_cache(lambda n: np.arange(n) * SCALE)
    number = functools.cache(lambda: SCALE)
    refill = lambda: (put(HERE, "SCALE", 5.0)(), table.cache_clear())
    f = lambda x: x * table(3) + number()
    yield from changing(jit, f, lambda: table(3).fill(7), refill, number.cache_clear)


@story
def caches_filled_by_hand(jit):
    tables, model = {}, Settings()

    def f(x):
        if len(x) not in tables:
            tables[len(x)] = np.linspace(0, 1, len(x))
        if model.weights is None:
            model.weights = np.ones(1)
        return x * tables[len(x)] * model.weights

    f = jit(f)
    for n in (2, 3, 4, 5):
        yield [f(np.ones(n)) for _ in range(3)], tables[n], model.weights
        tables[n][0] = 5
        yield f(np.ones(n))


@story
def generator_seeded_inside(jit):
    seed = [0]
    f = lambda x: x * np.random.default_rng(seed[0]).normal(size=3)
    yield from changing(jit, f, put(seed, 0, 1))


# The engine's own state.


@story
def variables(jit):
    weights, rate = ad.Variable(X), ad.Variable(2.0)
    f = ad.grad(lambda x: np.sum(weights * x**2) * rate * rate.numpy())
    changes = lambda: weights.assign(X * 2), lambda: rate.assign_add(1), put(weights, 0, 9.0)
    yield from changing(jit, f, *changes)


@story
def variables_assigned_inside(jit):
    weights, steps = ad.Variable(X), ad.Variable(0)

    def step(x):
        with ad.GradientTape() as tape:
            loss = np.sum((weights * x - 1) ** 2)
        slope = tape.gradient(loss, weights)
        if slope is not None:
            weights.assign_sub(0.1 * slope)
        weights[0] = weights[0] + steps.assign_add(1)

    step = jit(step)
    for i in range(6):
        weights.trainable = i != 4
        step(X)
        yield weights.numpy(), steps.numpy()


@story
def variable_as_argument(jit):
    f = jit(lambda v, x: (v * x).numpy()[0].item())
    for variable in (ad.Variable(1.0), ad.Variable(2.0)):
        yield f(variable, X)
        yield f(variable.assign(7.0), X)


@story
def registry_and_rule(jit):
    cube = ad.primitive("cube of a story")(lambda x: x**3 * SCALE)
    register = gradients.default_registry.register("cube of a story", override=True)
    register(lambda op, grad: (grad * SCALE * op.inputs[0],))
    f = ad.value_and_grad(lambda x: cube(x).sum())
    yield from changing(jit, f, put(HERE, "SCALE", 3.0), lambda: register(lambda op, g: (g,)))


@story
def custom_and_recomputed_gradients(jit):
    weights = X.copy()

    @ad.custom_gradient
    def clipped(x):
        return x * 1, lambda grad: np.clip(grad, -SCALE, SCALE)

    block = ad.recompute_grad(lambda x: np.sin(x * weights) * 9)
    f = ad.grad(lambda x: block(clipped(x)).sum())
    yield from changing(jit, f, put(HERE, "SCALE", 50.0), put(weights, 0, 3.0))


# Exceptions that the function catches.


def caught(jit, attempt, bad, good):
    def f(value):
        try:
            return attempt(value)
        except (ArithmeticError, LookupError, ValueError):
            return -1.0

    for order in ([bad, good], [good, bad]):
        yield from map(jit(f), order * 2)


ATTEMPTS = {
    "cholesky": (lambda a: np.linalg.cholesky(a)[0, 0], -np.eye(2), np.eye(2)),
    "solve": (lambda a: np.linalg.solve(a, X)[0], np.zeros((3, 3)), np.eye(3)),
    "index": (lambda i: X[i][0], np.array([5]), np.array([1])),
    "write": (lambda i: operator.setitem(X * 1, i, 0), np.array([5]), np.array([1])),
    "division": (lambda a: 1 / a, 0.0, 2.0),
    "domain": (lambda a: math.log(a), -1.0, 2.0),
    "overflow": (lambda a: math.exp(a), 1e4, 2.0),
    "integer": (lambda a: int(a), math.nan, 2.0),
    "finite": (lambda a: scipy.linalg.lu_factor(a)[0][0, 0], np.eye(2) * np.nan, np.eye(2)),
    "library": (lambda a: np.bincount(a)[0], np.array([-1]), np.array([0])),
}


def told(tell, *args):
    results = []
    for jit in (lambda function: function, ad.jit):
        with mock.patch.dict(globals()):
            results.append([copy.deepcopy(result) for result in tell(jit, *args)])
    plain, compiled = results
    assert_same(compiled, plain)
    assert repr(plain[0]) != repr(plain[1]), "the change shows nothing"


pytestmark = pytest.mark.filterwarnings("error::autodiff.EagerWarning")


@pytest.mark.parametrize("tell", STORIES)
def test_story(tell):
    told(tell)


@pytest.mark.parametrize("way", READERS)
def test_attribute_read_indirectly(way):
    told(read_in_one_way, READERS[way])


@pytest.mark.parametrize("kind", CONTAINERS)
def test_other_containers(kind):
    told(standard_container, CONTAINERS[kind])


@pytest.mark.parametrize("way", ARRAY_READERS)
def test_array_read_indirectly(way):
    told(array_read_in_one_way, ARRAY_READERS[way])


@pytest.mark.parametrize("caller", CALLERS)
def test_callback_that_a_library_calls_on_constants(caller):
    told(callback_on_constants, CALLERS[caller])


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_caught_exception(attempt):
    told(caught, *ATTEMPTS[attempt])
