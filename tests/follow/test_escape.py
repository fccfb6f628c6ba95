"""Arrays allocated outside the function: each way to read one gives its gradient, or is refused."""

import copy
import ctypes
import dataclasses
import functools
import itertools
import math
import operator
import pickle
import statistics
import timeit
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.follow.tools import POINT, check, check_compiled, sourceless


@dataclasses.dataclass
class Workspace:
    array: np.ndarray

    def __post_init__(self):
        self.head = self.array[:2]
        self.table = {"array": self.array}
        self.rows = [self.array[:2], self.array[1:]]
        self.nest = (self.head, 1.0)
        self.total = self.array.sum
        self.flat = self.array.flat
        self.boxed = np.empty(1, object)
        self.boxed[0] = self.array

    def __abs__(self):
        return self.array @ self.array

    def __iter__(self):
        yield from self.array


def using(read):
    space = Workspace(np.zeros(3))

    def loss(x):
        space.array[:] = x * x
        return np.sum(read(space)) + x[0]

    return loss


def nested_targets(space):
    (a, b), c = space.nest
    *_, (d, e) = space.rows
    return a * b * c + d * e


def same_array(space):
    found = space.table.get("array")
    assert found is space.array and id(found) == id(space.array)
    return found


by_attribute = sourceless("f = lambda space: space.array.sum()")
by_global = sourceless("f = lambda: a[0].sum()")
Blind = sourceless("class f:\n    total = property(lambda self: self.space.array.sum())")


def through_a_property(space):
    blind = Blind()
    blind.space = space
    return blind.total


READS = {
    "a dict of its rows": lambda s: list(dict(s.rows).values()),
    "a view made earlier": lambda s: s.head,
    "a dict's method": lambda s: -s.table.get("array"),
    "a builtin on a method's result": lambda s: list(s.table.get("array")),
    "a dict's values": lambda s: [abs(v) for v in s.table.values()],
    "vars": lambda s: vars(s)["array"] * 2,
    "getattr": lambda s: getattr(s, "array"),  # noqa: B009
    "attrgetter": lambda s: abs(operator.attrgetter("array")(s)),
    "next": lambda s: abs(next(iter(s.rows))),
    "a list given to NumPy": lambda s: np.concatenate(s.rows),
    "unpacking in a loop": lambda s: [a * b for a, b in s.rows],
    "nested unpacking in a loop": lambda s: [i * a * b for i, (a, b) in enumerate(s.rows)],
    "nested targets": nested_targets,
    "a star": lambda s: [a * b for a, b in zip(*s.rows)],
    "a star into a builtin": lambda s: abs(*s.rows[:1]),
    "chain": lambda s: list(itertools.chain(*s.rows)),
    "chain.from_iterable": lambda s: list(itertools.chain.from_iterable(s.rows)),
    "product": lambda s: [a * b for a, b in itertools.product(*s.rows)],
    "starmap": lambda s: list(itertools.starmap(math.hypot, s.rows)),
    "accumulate": lambda s: list(itertools.accumulate(s.rows)),
    "map": lambda s: list(map(sum, s.rows)),
    "reduce": lambda s: functools.reduce(operator.mul, s.rows),
    "sum": lambda s: sum(s.rows),
    "math": lambda s: math.prod(s.rows) + math.fsum(s.array) + math.dist(*s.rows),
    "statistics": lambda s: statistics.mean(s.array),
    "a method bound earlier": lambda s: s.total(),
    "a flat iterator made earlier": lambda s: s.flat[1],
    "a loop over a flat iterator": lambda s: [v * v for v in s.array.flat],
    "an array of objects": lambda s: abs(s.boxed[0]),
    "a special method": abs,
    "a generator method": lambda s: list(s),
    "identity": same_array,
    "copy": lambda s: copy.copy(s).array,
    "deepcopy of its holder": lambda s: (
        copy.deepcopy(s.table)["array"] * copy.deepcopy(s.rows)[1][0]
    ),
    "a cached function": lambda s: functools.cache(lambda: s.array.sum())(),
    "a function without source": by_attribute,
    "a global of a function without source": lambda s: (
        by_global.__globals__.update(a=s.rows) or by_global()
    ),
    "a property without source": through_a_property,
    "an argument of a function without source": lambda s: sourceless("f = lambda a: a * a")(
        s.array
    ),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_carries_the_gradient(read):
    check(using(read))


def total(space):
    return space.array.sum()


def in_a_thread(space):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(total, space).result()


compiled_call = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.py_object)(total)
untranslatable = sourceless(
    "def f(s):\n try:\n  y = s.array.sum()\n except* KeyError:\n  y = 0\n return y"
)


UNSEEN = {
    "pickle": lambda s: pickle.loads(pickle.dumps(s.table))["array"],
    "asdict": lambda s: dataclasses.asdict(s)["array"],
    "tobytes": lambda s: np.frombuffer(s.array.tobytes()),
    "memoryview": lambda s: memoryview(s.array)[0],
    "a thread": in_a_thread,
    "compiled code": compiled_call,
    "eval": lambda s: eval("s.array.sum()"),
    "methodcaller": lambda s: operator.methodcaller("total")(s),
    "a callback of the standard library": lambda s: timeit.timeit(
        functools.partial(total, s), number=1
    ),
    "a function that cannot be followed": untranslatable,
}


@pytest.mark.parametrize("read", UNSEEN.values(), ids=UNSEEN)
def test_a_read_that_cannot_be_seen_is_refused(read):
    with pytest.raises(ad.AutodiffError, match=r"test_escape\.py"):
        ad.grad(using(read))(POINT)


def test_a_view_of_another_class_sees_the_write():
    array = np.zeros(3)
    masked = np.ma.masked_array(array)

    def loss(x):
        array[:] = x
        return masked.sum() + x[0]

    assert_allclose(ad.grad(loss)(POINT), [2, 1, 1])


WRITES = {
    "item": lambda a, x: a.__setitem__(0, x[0]),
    "operator": lambda a, x: operator.iadd(a, x),
    "out": lambda a, x: np.multiply(x, x, out=a),
    "at": lambda a, x: np.add.at(a, [0, 0, 1], x),
    "copyto": lambda a, x: np.copyto(a, x),
    "fill": lambda a, x: a.fill(x[1]),
    "flat": lambda a, x: operator.setitem(a.flat, slice(2), x[1:]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_carries_the_gradient(write):
    array = np.zeros(3)

    def loss(x):
        array[:] = 1.0
        write(array, x)
        return np.sum(np.sin(array))

    check(loss)
    assert type(array) is np.ndarray


def test_an_array_is_adopted_in_the_middle_of_a_loop_over_it():
    array = np.zeros(3)

    def loss(x):
        array[:] = 1.0
        for i, value in enumerate(array):
            array[(i + 1) % 3] += value * x[i]
        return array @ array

    check(loss)


def test_an_update_of_an_attribute_leaves_the_plain_array_in_place():
    space = Workspace(np.ones(3))
    array = space.array

    def loss(x):
        space.array *= x
        space.table["array"] += x
        return abs(space)

    assert_array_equal(ad.grad(loss)(POINT), 8 * POINT)
    assert space.array is array and space.table["array"] is array
    assert_array_equal(array, 2 * POINT)


def test_a_view_that_a_library_took_of_a_fresh_array_sees_later_writes():
    def loss(x):
        array = np.zeros(4)
        left, right = np.split(array, 2)
        array[1:] = x
        return left @ right

    check(loss)


def test_values_from_an_earlier_call_are_constants():
    array = np.zeros(3)

    def loss(x):
        before = array @ x
        array[:] = x
        return before

    with pytest.warns(UserWarning, match="does not depend"):
        ad.grad(lambda x: array.fill(x[0]) or 1.0)(POINT)
    assert_array_equal(ad.grad(loss)(POINT), np.full(3, POINT[0]))
    assert_array_equal(ad.grad(loss)(2 * POINT), POINT)


def test_the_entries_of_a_sparse_matrix_made_earlier():
    matrix = scipy.sparse.csr_array(np.eye(3))

    def loss(x):
        matrix.data[:] = x * x
        return (matrix @ POINT) @ x

    check(loss)


def test_a_field_of_a_structured_array():
    particles = np.zeros(3, [("mass", float), ("kind", int)])

    def loss(x):
        particles["mass"] = x * x
        return particles["mass"].sum() + particles[0]["mass"] + x[0]

    with pytest.raises(ad.AutodiffError):
        ad.grad(loss)(POINT)

    def through_a_view(x):
        particles["mass"][:] = x * x
        return particles["mass"].sum() + particles[0]["mass"] + x[0]

    with pytest.raises(ad.AutodiffError):
        ad.grad(through_a_view)(POINT)


def test_a_pointer_taken_earlier_is_not_handed_to_compiled_code():
    array = np.zeros(3)
    pointer = array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    first = ctypes.CFUNCTYPE(ctypes.c_double, type(pointer))(lambda p: p[0])

    def loss(x):
        array[:] = x
        return first(pointer) + x[1]

    with pytest.raises(ad.AutodiffError, match="is compiled code"):
        ad.grad(loss)(POINT)


def test_a_read_later_in_a_tapes_block_is_refused():
    space = Workspace(np.zeros(3))
    model = ad.differentiable(lambda x: space.array.fill(x) or space.array.sum())
    with warnings.catch_warnings(action="error"), ad.GradientTape() as tape:
        x = tape.watch(1.0)
        y = model(x)
    assert tape.gradient(y, x) == space.head.sum() + 1
    with pytest.raises(ad.AutodiffError, match="rest of the tape"), ad.GradientTape() as tape:
        y = model(tape.watch(1.0)) + space.head.sum()


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_compiled_code_sees_an_edit_inside_an_object_that_an_overload_reads():
    matrix = scipy.sparse.csr_array(np.eye(3))
    gradient = ad.jit(ad.grad(lambda x: np.sum(matrix @ x)))
    assert_array_equal(gradient(POINT), np.ones(3))
    matrix.data *= 2
    assert_array_equal(gradient(POINT), np.full(3, 2.0))


PARTICLE = np.dtype([("position", float, 2), ("kind", np.int64), ("mass", float)])


def particles_of(x):
    particles = np.zeros(3, PARTICLE)
    particles["position"] = np.arange(6).reshape(3, 2)
    particles["mass"] = x
    particles["kind"] = [2, 0, 1]
    particles["position"] += np.sin(particles["mass"][particles["kind"], None])
    return particles


def test_fields_take_watched_values():
    def moment(x):
        particles = particles_of(x)
        return np.sum(particles["mass"] @ particles["position"] ** 2)

    check(moment)
    check_compiled(moment)


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a[0]["mass"],
        lambda a: a[[0, 1]]["mass"],
        lambda a: a.copy()["mass"],
        lambda a: np.sort(a, order="mass")["mass"],
        lambda a: np.concatenate([a, a])["mass"],
        lambda a: [record["mass"] for record in a],
        lambda a: a.view(np.recarray).mass,
        lambda a: a.tolist()[0][2],
    ],
)
def test_whole_records_with_watched_fields_are_refused(use):
    with pytest.raises(ad.AutodiffError):
        ad.grad(lambda x: np.sum(use(particles_of(x))))(POINT)


def test_cached_constants_are_plain_arrays_afterwards():
    class Model:
        def __init__(self):
            self.grid, self.tables = None, {}

        @functools.cached_property
        def weights(self):
            return np.ones(3)

        def total(self, x):
            if self.grid is None:
                self.grid = np.linspace(0, 1, 3)
                self.tables["pair"] = np.zeros(3), [np.ones(3)]
            return np.sum(x * self.grid * self.weights + self.tables["pair"][1][0])

    model = Model()
    assert_allclose(ad.grad(model.total)(POINT), [0, 0.5, 1])
    assert type(model.total(POINT)) is np.float64


def test_a_record_taken_before_a_watched_write_is_refused():
    def mass(x):
        particles = np.zeros(3, PARTICLE)
        first = particles[0]
        particles["mass"] = x
        return first["mass"] + x[1]

    with pytest.raises(ad.AutodiffError):
        ad.grad(mass)(POINT)
