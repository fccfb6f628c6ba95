"""Each construct of Python is followed. They all use `math`, which dispatch alone would refuse."""

import asyncio
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import numbers
import operator
import typing
from collections.abc import Iterable

import numpy as np
import pytest
import scipy.sparse

import autodiff as ad
from tests.follow.tools import POINT, check, check_compiled

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def wave(x):
    return math.sin(x) * x


class Lazy:
    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner):
        return self.function(instance)


class Body:
    def __init__(self, mass):
        self.__mass = wave(mass)

    @property
    def mass(self):
        return wave(self.__mass)

    @mass.setter
    def mass(self, value):
        self.__mass = wave(value)

    @functools.cached_property
    def weight(self):
        return wave(self.mass)

    @Lazy
    def inertia(self):
        return wave(self.mass)

    def __add__(self, other):
        return Body(wave(self.mass + other.mass))

    def __radd__(self, other):
        return Body(wave(self.mass + other))

    def __neg__(self):
        return Body(-wave(self.mass))

    def __getitem__(self, power):
        return math.pow(self.mass, power)

    def __call__(self, x):
        return wave(self.mass * x)

    def __float__(self):
        return float(self.mass)

    def __getattr__(self, name):
        if name != "spin":
            raise AttributeError(name)
        return wave(self.mass)

    def scaled(self, factor):
        return wave(self.__mass * factor)

    doubled = functools.partialmethod(scaled, 2.0)

    @classmethod
    def of(cls, x):
        return cls(wave(x))

    @staticmethod
    def law(x):
        return wave(x)


class Planet(Body):
    def __init__(self, mass, radius):
        super().__init__(mass)
        self.radius = wave(radius)

    @property
    def mass(self):
        return super().mass * math.exp(self.radius)

    def scaled(self, factor):
        return super().scaled(factor) + self.radius


@program
def properties_and_descriptors(x):
    body = Body(x[0])
    before = body.weight
    body.mass = x[1]
    body.mass += x[2]
    return before + body.mass + body.inertia + body.spin


@program
def special_methods(x):
    a, b = Body(x[0]), Body(x[1])
    return (a + b).mass + (-b).mass + a[2] + b(x[2]) + float(a) + sum([a, b]).mass


@program
def inheritance_and_kinds_of_method(x):
    planet = Planet(x[0], x[1])
    return planet.mass + planet.scaled(x[2]) + planet.doubled() + Body.of(x[1]).law(x[2])


class Registry(type):
    def __call__(cls, x):
        return super().__call__(wave(x))


class Registered(metaclass=Registry):
    __slots__ = ("value",)

    def __new__(cls, x):
        self = super().__new__(cls)
        self.value = wave(x)
        return self


class Shape:
    def __new__(cls, x):
        return object.__new__(Circle)


class Circle(Shape):
    def __init__(self, x):
        self.area = wave(x)


@program
def a_constructor_that_chooses_a_subclass(x):
    return Shape(x[0]).area


class Log(list):
    def append(self, item):
        super().append(wave(item))


class Phase(enum.Enum):
    SOLID = 2.0

    def energy(self, x):
        return wave(self.value * x)


@program
def metaclass_slots_enum_and_builtin_base(x):
    log = Log()
    log.append(x[1])
    return Registered(x[0]).value + log[0] + Phase.SOLID.energy(x[2])


@dataclasses.dataclass(frozen=True)
class Spring:
    length: float
    history: np.ndarray = dataclasses.field(default_factory=functools.partial(np.zeros, 2))

    def __post_init__(self):
        self.history[0] = wave(self.length)


class Pair(typing.NamedTuple):
    left: float
    right: float

    @property
    def gap(self):
        return wave(self.right - self.left)


@program
def records(x):
    spring = Spring(x[0])
    longer = dataclasses.replace(spring, length=x[1], history=np.ones(2))
    pair = Pair(x[1], x[2])._replace(left=x[0])
    return spring.history.sum() * longer.history[0] + pair.gap


def doubling(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * math.tanh(function(*args, **kwargs))

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, x):
        return self.__wrapped__(x)


@Counted
@doubling
def decorated(x):
    return wave(x)


@program
def decorators(x):
    @doubling
    def inner(y, *, scale=x[1]):
        return wave(y * scale)

    return decorated(x[0]) + inner(y=x[2])


def waves(x):
    sent = yield wave(x[0])
    yield from (wave(value * sent) for value in x[1:])


@program
def generators(x):
    steps = waves(x)
    return next(steps) + steps.send(x[0]) + sum(steps)


def accumulator():
    total = 0.0

    def add(value):
        nonlocal total
        total += wave(value)
        return total

    return add


SCALE = 1.0


def scaled_wave(value):
    return wave(SCALE * value)


@program
def closures_globals_and_walrus(x):
    global SCALE
    add, SCALE = accumulator(), x[0]
    last = [(seen := add(value)) for value in x][-1]
    return last * seen + scaled_wave(2.0)


@program
def structural_patterns(x):
    total = 0.0
    for subject in (Pair(x[0], x[1]), {"k": x[2]}, x[0], x, -1):
        match subject:
            case Pair(left, right) if left < right:
                total += wave(left * right)
            case {"k": value}:
                total += wave(value)
            case float(value):
                total += wave(value)
            case np.ndarray(shape=(3,)):
                total += wave(subject.sum())
            case -1 | 1 + 2j:
                total *= 2
    return total


async def slow_waves(x):
    for value in x:
        await asyncio.sleep(0)
        yield wave(value)


async def gathered(x):
    return sum([value async for value in slow_waves(x)])


@program
def coroutines(x):
    return asyncio.run(gathered(x))


@functools.singledispatch
def energy(value):
    raise NotImplementedError


@energy.register
def _(value: float):
    return wave(value)


@energy.register
def _(value: np.ndarray):
    return wave(value.sum())


class Dispatching:
    @functools.singledispatchmethod
    def energy(self, value):
        raise NotImplementedError

    @energy.register
    def _(self, value: float):
        return wave(value)


@program
def single_dispatch(x):
    return energy(x) + energy(x[0]) + Dispatching().energy(x[1])


@contextlib.contextmanager
def shifted(state, by):
    state.append(wave(by))
    yield wave(state[0])
    state.append(wave(state[0]))


@program
def context_managers(x):
    state = []
    with shifted(state, x[0]) as inside, np.errstate(all="ignore"):
        state.append(inside * x[1])
    return sum(state)


@functools.cache
def chebyshev(n, x):
    return (
        math.cos(n * math.acos(x)) if n < 2 else 2 * x * chebyshev(n - 1, x) - chebyshev(n - 2, x)
    )


class Memoised:
    def __init__(self, x):
        self.x = x

    @functools.lru_cache  # noqa: B019
    def term(self, n):
        return wave(n * self.x)


@program
def caches(x):
    @functools.cache
    def local(n):
        return wave(x[2]) if n == 0 else local(n - 1) * x[1]

    return chebyshev(60, x[0]) + local(3) + Memoised(x[1]).term(2)


@program
def functions_handed_to_the_standard_library(x):
    values = list(map(wave, x))
    values.sort(key=wave)
    values += sorted(map(math.exp, x), key=wave)
    values += heapq.nsmallest(2, x, key=wave)
    values += itertools.starmap(math.pow, itertools.pairwise(x))
    values += itertools.accumulate(x, math.hypot)
    values += filter(math.isfinite, x)
    values.append(functools.reduce(math.atan2, x, 1.0) + functools.partial(math.pow, 2.0)(x[0]))
    return np.arange(len(values)) @ values + max(x, key=wave)


@program
def operator_functions(x):
    matrix, out = np.arange(9).reshape(3, 3), np.zeros(2)
    operator.setitem(out, 0, operator.getitem(x, 1))
    return functools.reduce(operator.matmul, [matrix, matrix, x]).sum() * out[0]


@program
def containers_and_copies(x):
    table = collections.defaultdict(float)
    table["a"] += wave(x[0])
    queue = collections.deque(x, maxlen=2)
    clone = copy.deepcopy({"x": x})
    clone["x"][0] = 5.0
    return table["a"] * np.sum(np.array(queue)) + clone["x"] @ copy.copy(x)


@program
def exceptions(x):
    try:
        return math.sqrt(-x[0])
    except ValueError:
        return wave(x[1])
    finally:
        math.exp(x[2])


@program
def two_lambdas_on_a_line(x):
    chosen = (lambda y: math.sin(y)) if (1 - 1) * 3 else (lambda y: math.exp(y))
    return chosen(x[0]) + FIRST(x[1]) * SECOND(x[2])


FIRST, SECOND = (lambda y: math.sin(y)), (lambda y: math.exp(y))


class Cell:
    """Like the unit cells and spectra of libraries: NumPy reads it through `__array__`."""

    def __init__(self, x):
        self.array = np.zeros((3, 3))
        self.array[:] = np.diag(x)

    def __array__(self, dtype=None, copy=None):
        return self.array


@program
def array_likes(x):
    cell, ones = Cell(x), np.ones(3)
    return np.dot(ones, cell) @ x + np.sum(np.sin(cell)) + (x @ cell)[0] + ones.dot(cell)[1]


@program
def a_class_defined_inside(x):
    class Local:
        __scale = wave(x[0])

        def __call__(self, y):
            return wave(self.__scale * y)

    return Local()(x[1])


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_the_gradient_agrees_with_differences(function):
    check(function)
    check(function)  # nothing is left over from the first call


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_compiled_equals_eager(function):
    check_compiled(function, POINT / 2)


def test_an_object_made_before_the_call_is_followed_too():
    class Shift:
        value = 0.0

        def __neg__(self):
            return wave(self.value)

    shift = Shift()

    def loss(x):
        Shift.value = x[0]
        return -shift

    check(loss)


def describe(value):
    return (
        type(value),
        value.__class__,
        [isinstance(value, kind) for kind in (float, np.ndarray, numbers.Real, Iterable)],
        np.isscalar(value),
        [hasattr(value, name) for name in ("numpy", "shape", "__len__", "__iter__", "_plain")],
        getattr(value, "numpy", None),
        (repr(value), str(value), f"{value}", "%s" % (value,), repr([value])),  # noqa: UP031
        type(copy.deepcopy(value)),
    )


@pytest.mark.parametrize(
    "pick", [lambda x: x, lambda x: x[0], lambda x: float(x[0]), lambda x: np.zeros(2)]
)
def test_inspection_sees_the_numpy_value(pick):
    found = ad.grad(lambda x: (x.sum(), [str(describe(pick(x)))]), has_aux=True)(POINT)[1]
    assert found == [str(describe(pick(POINT)))]


def test_builtins_that_read_their_caller_see_the_followed_frame():
    def scopes(x):
        made = type("Made", (), {})
        return sorted(locals()), eval("x + 1"), made.__module__, "POINT" in globals()

    assert ad.differentiable(scopes)(1) == scopes(1)


def test_operators_are_asked_in_pythons_order():
    class Left:
        def __mul__(self, other):
            return "left"

    def products():
        matrix = scipy.sparse.eye_array(2, format="csr")
        grown = np.poly1d([1.0, 2.0])
        grown += np.poly1d([1.0])
        return Left() * matrix, list(np.array([2.0, 3.0]) * np.poly1d([1.0, 2.0])), list(grown)

    assert ad.differentiable(products)() == products()
