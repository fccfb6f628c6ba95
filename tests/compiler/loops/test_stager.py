"""Which loops are staged, their derivatives, and what happens when native code gives up."""

import math
import traceback
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler.loops.native import runs
from gradients import default_registry
from tests.compiler.loops import programs
from tests.compiler.loops.programs import DATA, GRID, PROGRAMS
from tests.compiler.loops.tools import always_staged, assert_staged, reasons, staged
from tests.compiler.tools import assert_same, calls_of, compiled, run_script

POINT = np.array([1.0, 1.1, 0.9])


@pytest.fixture
def forced():
    with always_staged():
        yield


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_recording_gives_the_eager_gradient_at_each_point(program):
    assert_staged(program, POINT)


@pytest.mark.parametrize(
    "program",
    [
        programs.independent_branches,
        programs.moving_slices,
        pytest.param(programs.while_in_a_called_function, marks=pytest.mark.slow),
        pytest.param(programs.kalman_filter, marks=pytest.mark.slow),
        pytest.param(programs.complex_numbers, marks=pytest.mark.slow),
        pytest.param(programs.library_calls, marks=pytest.mark.slow),
        pytest.param(programs.state_in_an_object, marks=pytest.mark.slow),
    ],
)
def test_other_derivatives(program, forced):
    def derivatives(p):
        along = np.array([1.0, -2.0, 0.5])
        vector = lambda q: program(q) * q
        return ad.hessian(program)(p), ad.jvp(program, (p,), (along,)), ad.jacobian(vector)(p)

    fast = compiled(derivatives)
    for p in (POINT, 1.05 * POINT):
        assert_same(fast(p), derivatives(p), slack=1e6)
    assert not reasons(fast.jitted) and staged(fast.jitted)


def test_a_third_derivative(forced):
    def f(x):
        y = x
        for _ in range(5):
            y = math.sin(y) + 0.1 * x * y
        return y

    third = ad.grad(ad.grad(ad.grad(f)))
    fast = compiled(third)
    assert_allclose(fast(0.4), third(0.4))
    assert staged(fast.jitted)


def test_only_a_long_loop_or_one_that_branches_on_the_parameters_is_staged():
    def smooth(p, steps):
        for _ in range(steps):
            p = 0.99 * p + 0.01
        return p

    short, long = (ad.jit(ad.grad(smooth)) for _ in range(2))
    assert_allclose([short(1.0, 20), long(1.0, 20_000)], [0.99**20, 0.99**20_000])
    branching = ad.jit(ad.grad(programs.independent_branches))
    branching(POINT)
    assert [staged(f) for f in (short, long, branching)] == [False, True, True]
    assert "This loop runs natively" in ad.debug.explain(long)
    assert "Nothing calls back into NumPy" in ad.debug.explain(long)
    assert "multiply(" in ad.debug.explain(long).ir.partition("loop at")[2]


def test_a_small_loop_is_replayed_without_python(forced):
    def f(p, limit):
        total, n = 0.0, 0
        while n < limit * p:
            total, n = math.sin(total + p), n + 1
        return total

    fast = compiled(ad.grad(f))
    for limit, recordings, is_in_python in [
        (9.5, 1, False),
        (99.5, 1, False),
        (3e5 + 0.5, 2, True),
    ]:
        assert_allclose(fast(1.0, limit), (f(1 + 1e-9, limit) - f(1 - 1e-9, limit)) / 2e-9, 1e-5)
        assert len(fast.jitted.replays) == recordings
        assert any(call.callback for call in calls_of(fast.jitted)) is is_in_python


def test_a_loop_that_branches_on_data_is_staged_once_that_has_changed():
    def f(p, data):
        total = 0.0
        for x in data:
            if x > 0:
                total += p * x
        return total

    fast = compiled(ad.grad(f))
    for data in np.random.default_rng(0).normal(size=(6, 10)):
        assert_allclose(fast(2.0, data), data[data > 0].sum())
    assert len(fast.jitted.replays) == 2


def test_explain_names_the_line_and_the_reason(forced):
    def f(p):
        seen = set()
        for x in DATA:
            p = p * x
            seen.add(1)
        return p

    fast = ad.jit(ad.grad(f))
    assert_allclose(fast(1.0), DATA.prod())
    report = ad.debug.explain(fast)
    assert "unrolled for 12 iterations, because it uses set.add" in report
    assert "for x in DATA:" in report and "seen.add(1)" in report


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (lambda x, i: DATA[i // 7000], IndexError),
        (lambda x, i: 1 / (84_000 - i), ZeroDivisionError),
        (lambda x, i: math.sqrt(83_999.5 - i + 0 * x), ValueError),
    ],
)
def test_a_late_exception_has_the_users_traceback(last, error):
    def f(x, steps):
        for i in range(steps):
            x = 0.5 * x + last(x, i)
        return x

    with pytest.raises(error) as caught:
        ad.jit(ad.grad(f))(1.0, 90_000)
    ours = [frame for frame, _ in traceback.walk_tb(caught.tb) if frame.f_code.co_name == "f"]
    assert ours[-1].f_locals["i"] == 84_000
    assert "last(x, i)" in "".join(traceback.format_tb(caught.tb))


def test_a_replay_raises_too(forced):
    def f(x):
        for _ in range(50):
            if x > 100:
                raise OverflowError("too far")
            x = x * 1.1
        return x

    fast = ad.jit(ad.grad(f))
    assert_allclose(fast(0.1), 1.1**50)
    with pytest.raises(OverflowError, match="too far"):
        fast(10.0)


@pytest.mark.parametrize("is_while", [False, True])
def test_python_runs_only_the_iterations_that_native_code_cannot(is_while, forced):
    def rare(x, i):
        return x * len({1, 2}) if i % 40 == 39 else 0.99 * x

    def f(x):
        i = 0
        while is_while and i < 100:
            x, i = rare(x, i), i + 1
        for j in range(100 - i):
            x = rare(x, j)
        return x

    fast = compiled(ad.grad(f))
    assert_allclose([fast(1.0), fast(2.0)], 4 * 0.99**98)
    assert [(x.staged, x.unrolled) for x in fast.jitted.loops] == [(3, 2)]


def test_an_exception_that_the_loop_catches(forced):
    def f(p):
        total = 0.0
        for i in range(60):
            try:
                total += p / (i - 30)
            except ZeroDivisionError:
                total += 2 * p
        return total

    assert_allclose(compiled(ad.grad(f))(1.0), ad.grad(f)(1.0))


def test_integers_do_not_wrap_around(forced):
    def f(p):
        factorial, total = 1, 0.0
        for n in range(1, 30):
            factorial *= n
            total += p**n / factorial
        return total

    assert_allclose(ad.jit(ad.grad(f))(3.0), math.exp(3))


def bisection(a):
    low, high = 0.0, 4.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return low


def special_case(a):
    total = 0.0
    for x in GRID:
        total += x if a - 2 == 0 else math.expm1((a - 2) * x) / (a - 2)
    return total


def newton_at_its_root(a):
    total = 0.0
    for _ in range(5):
        root = math.sqrt(2)
        while abs(root * root - a) > 1e-12:
            root = (root + a / root) / 2
        total += root
    return total


def signed_magnitude(a):
    return sum(np.sign(a - 2) * abs(a - 2) * x for x in GRID)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("f", [bisection, special_case, newton_at_its_root, signed_magnitude])
def test_dependence_by_a_test_alone_is_right_or_refused(f, forced):
    fast = ad.jit(ad.grad(f))
    for a in (2.0, 3.0, 2.0):
        try:
            found = fast(a)
        except ad.AutodiffError:
            continue
        assert_allclose(found, (f(a + 1e-4) - f(a - 1e-4)) / 2e-4, rtol=1e-5)


def test_zeros_that_stay_zero_raise_no_doubt():
    def f(p):
        u = np.zeros(12)
        u[3:6] = p
        return sum(x * x * i if x != 0 else 0.0 for i, x in enumerate(u))

    assert_staged(f, POINT)


@pytest.mark.parametrize("inside", [False, True])
def test_strong_zeros(inside, forced):
    def f(x):
        gaps, total = (x[:, None] - x) ** 2, 0.0
        distances = np.sqrt(gaps)
        for i in range(len(x)):
            if inside:
                row = np.sqrt(gaps[i])
                total += np.sum(np.where(np.arange(len(x)) != i, 1 / row, 0))
            for j in range(i):
                total += 1 / distances[i, j]
        return total

    with np.errstate(all="ignore"):
        fast = ad.jit(ad.grad(f))
        assert_allclose(fast(DATA[:7]), ad.grad(f)(DATA[:7]))
    assert inside or staged(fast)


def test_a_zero_that_is_not_strong_does_not_hide_an_infinite_slope(forced):
    def f(x):
        y, total = 1 + np.sqrt(x), 0.0
        for _ in range(5):
            total += (y - 1) ** 2
        return total

    found = ad.jit(ad.grad(f))(0.0)
    assert np.isnan(found) or found == 5


def test_curvature_at_a_kink_is_left_to_the_tape(forced):
    def f(x):
        return sum(abs(x * w) ** 2 for w in DATA)

    fast = ad.jit(ad.grad(ad.grad(f)))
    assert_allclose([fast(1.0), fast(0.0)], 2 * DATA @ DATA)


def test_a_replaced_rule_is_used(forced):
    registry = default_registry.copy()
    registry.register("sin", lambda op, grad: (grad,), override=True)

    def gradient(x):
        with ad.GradientTape(registry=registry) as tape:
            y = x = tape.watch(x)
            for _ in range(6):
                y = np.sin(y)
        return tape.gradient(y, x)

    assert ad.jit(gradient)(1.0) == 1


def test_a_sparse_jacobian_sees_into_a_loop(forced):
    def f(x):
        out = np.zeros(len(x) - 1)
        for i in range(len(out)):
            out[i] = x[i] * x[i + 1]
        return out

    assert compiled(ad.jacobian(f, sparse=True))(GRID + 1).nnz == 40


def test_captured_state_is_never_stale(forced):
    class Model:
        gain, weights, offsets = 0.5, DATA.copy(), [0.1, 0.2]

        def push(self, x, i):
            return self.gain * x + self.weights[i] + self.offsets[i % 2] + extra["shift"]

    def f(x):
        for i in range(12):
            x = math.sin(model.push(x, i))
        return x

    model, extra = Model(), {"shift": 0.0}
    fast = compiled(ad.value_and_grad(f))
    for change in [
        lambda: None,
        lambda: setattr(model, "gain", 0.7),
        lambda: setattr(model, "gain", 0.8),
        lambda: model.weights.fill(0.3),
        lambda: model.offsets.reverse(),
        lambda: extra.update(shift=0.4),
        lambda: setattr(Model, "push", lambda self, x, i: x + i),
    ]:
        change()
        assert_allclose(fast(0.3), ad.value_and_grad(f)(0.3))
        assert staged(fast.jitted)


def test_writes_reach_the_callers_arrays_and_objects(forced):
    def f(x, out):
        for i in range(len(out)):
            out[i] += x * i
            pendulum.t += 1
        return out.sum()

    pendulum, out = programs.Pendulum(POINT), np.zeros(6)
    fast = ad.jit(ad.grad(f))
    assert [fast(1.0, out) for _ in range(3)] == [15] * 3
    assert_allclose(out, 3 * np.arange(6))
    assert pendulum.t == 18 and type(pendulum.t) is float


EVALUATIONS = 0


@pytest.mark.slow
def test_a_global_counter_and_a_local_import(forced):
    def slope(x):
        global EVALUATIONS
        from math import sin

        EVALUATIONS += 1
        return sin(x)

    def f(x):
        for _ in range(6):
            x = x + slope(x) / EVALUATIONS
        return x

    fast, start = compiled(ad.grad(f)), EVALUATIONS
    found = [fast(1.0) for _ in range(4)]
    assert start + 24 == EVALUATIONS and staged(fast.jitted) and len(fast.jitted.replays) == 1
    globals()["EVALUATIONS"] = start
    assert_allclose(found, [ad.grad(f)(1.0) for _ in range(4)])


def test_results_have_pythons_types_and_aliases(forced):
    def f(x):
        count, time, best, view, whole = 0, 0.0, None, None, x.copy()
        for i in range(6):
            count, time = count + 1, time + 0.5
            whole = whole * 2
            if x[i] > 0:
                best, view = i, whole[i:]
                whole += 1
        view[:] = 0
        return count, time, best, whole, str(time), [0] * count

    fast = compiled(f)
    assert_same(fast(DATA[:6] + 1)[:4], f(DATA[:6] + 1)[:4])
    assert fast(DATA[:6] + 1)[4:] == ("3.0", [0] * 6)
    assert staged(fast.jitted)


def test_an_array_that_is_written_after_it_is_appended(forced):
    def inside(p):
        u, history = p.copy(), []
        for _ in range(6):
            u *= 0.9
            history.append(u)
        return np.sum(history)

    def afterwards(u):
        history = []
        for _ in range(6):
            u = u * 0.9
            history.append(u)
        u *= 2
        return np.sum(history)

    fast = ad.jit(ad.grad(inside))
    assert_allclose(fast(POINT), 6 * 0.9**6)
    assert reasons(fast) == ["it writes to an array or a list that is also in a list"]
    assert_staged(afterwards, POINT)


@pytest.mark.parametrize("kind", [list, dict])
def test_a_change_to_what_has_two_names_is_refused(kind, forced):
    def f(p):
        history, state = [], None
        for x in DATA:
            p = p * 1.1 if p > 0 else p
            state = [p * x] if kind is list else {0: p * x}
            history.append(state)
        state[0] = p
        return history[-1][0]

    with pytest.raises(ad.AutodiffError, match="Append a copy"):
        ad.jit(ad.grad(f))(1.0)


def picks_an_array(p):
    arrays, best = [p * i for i in range(20)], None
    for i in range(20):
        if DATA[i % 12] > 0:
            best = arrays[i]
    best *= 2
    return np.sum(arrays)


def grows_in_its_last_step(p):
    total = 0.0
    for _ in DATA:
        queue = [1, 2]
        for n in queue:
            total += p[0] * n
            if n == 2:
                queue.append(3)
    return total


def reads_attributes_as_a_dict(p):
    pendulum, total = programs.Pendulum(p), 0.0
    fields = vars(pendulum)
    for x in DATA:
        pendulum.t += x
        total += fields["t"] * p[0]
    return total


def uses_an_iterator_twice(p):
    twice = lambda pairs: sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)
    return sum(twice(zip(p, DATA)) * x for x in DATA)


def lists_indices_with_floats(p):
    rows = []
    for i, x in enumerate(DATA):
        rows.append([i, x * p[0]])
    return DATA[rows[3][0]] * rows[4][1]


def asks_for_a_type(p):
    total = last = 0
    for x in DATA:
        total += p[0] if isinstance(last, int) else last
        last = x * p[1]
    return total


def divides_by_a_python_zero(p):
    total = last = 0.0
    for x in DATA:
        try:
            total += p[0] * (1 / last) if x < 1 else 0.0
        except ZeroDivisionError:
            total += p[1]
        last = x if x > 0 else 0.0
    return total


def shares_a_bit_generator(p):
    bits, total = np.random.PCG64(0), 0.0
    first, second = np.random.Generator(bits), np.random.Generator(bits)
    for _ in DATA:
        total = 0.5 * total + first.random() * p[0] + second.random() ** 2
    return total


@pytest.mark.parametrize(
    "f",
    [
        asks_for_a_type,
        divides_by_a_python_zero,
        shares_a_bit_generator,
        picks_an_array,
        grows_in_its_last_step,
        reads_attributes_as_a_dict,
        uses_an_iterator_twice,
        lists_indices_with_floats,
    ],
)
def test_pythons_finer_points(f, forced):
    assert_same(compiled(ad.value_and_grad(f))(POINT), ad.value_and_grad(f)(POINT), slack=1e3)


def test_a_captured_table_is_never_stale(forced):
    table = [(i, 0.5) for i in range(70)]
    fast = compiled(ad.grad(lambda p: sum(p * i * x for i, x in table)))
    for row in [(3, 0.5), (3, 0.5), (4, 0.25)]:
        table[3] = tuple(list(row))  # noqa: C414
        assert_allclose(fast(1.0), sum(i * x for i, x in table))
    assert len(fast.jitted.replays) == 2


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("is_captured", [False, True])
def test_draws_are_numpys(make, is_captured, forced):
    def simulation():
        kept = make(0)

        def f(p):
            noise, other, y = kept if is_captured else make(0), make(1), p
            for i in range(40):
                y = y * len({1}) if i == 20 else y
                y = 0.9 * y + noise.normal(0.1, p[1]) * noise.standard_normal(3)
                y = y + sum(other.uniform(-p, 2)[1] * other.random() for _ in range(5)) / 9
            return y @ y + noise.random() * other.random()

        return ad.value_and_grad(f)

    eager, fast = simulation(), compiled(simulation())
    for p in (POINT, 1.1 * POINT, POINT):
        assert_same(fast(p), eager(p), slack=1e4)
    assert fast.jitted.loops[0].staged == 2 and len(fast.jitted.replays) == 1


def test_uneven_draws_are_left_to_python(forced):
    def f(p):
        noise, total = np.random.default_rng(0), 0.0
        for x in DATA:
            total += p * noise.normal() if x > -0.5 else 1
        return total * noise.normal()

    assert_allclose(compiled(ad.grad(f))(1.0), ad.grad(f)(1.0))


def decay(rate):
    t, y, ts, ys = 0.0, 1.0, [0.0], [1.0]
    while t < 3:
        dt = 1e-3 / (1 + rate * y)
        t, y = t + dt, y - dt * rate * y
        ts.append(t)
        ys.append(y)
    return np.array(ts), np.array(ys)


def moving_range(rate):
    y = 1.0
    for _ in range(int(10_000 * rate + 0.5)):
        y = 0.5 * y + math.sin(rate)
    return y / 2


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda rate: np.interp(1.2345, *decay(rate)), lambda x: -1.2345 * np.exp(-1.2345 * x)),
        (moving_range, np.cos),
    ],
)
def test_a_length_that_moves_needs_one_more_recording(f, slope):
    fast = compiled(ad.grad(f))
    for rate in np.linspace(0.5, 1.4, 10):
        assert_allclose(fast(rate), slope(rate), rtol=2e-3)
    assert staged(fast.jitted) and len(fast.jitted.replays) == 2


def diffusion(p, size, steps):
    u = np.sin(np.linspace(0, 3, size) * p[0])
    for _ in range(steps):
        u[1:-1] += 0.2 * p[1] * (u[2:] - 2 * u[1:-1] + u[:-2]) - 1e-4 * p[2] * u[1:-1] ** 3
    return u @ u


@pytest.mark.parametrize(
    "program",
    [
        programs.append_and_sum_a_generator,
        programs.grid_until_it_converges,
        programs.swapped_buffers,
    ],
)
def test_checkpoints_change_no_gradient(program, monkeypatch):
    monkeypatch.setattr(runs, "BUDGET", 50)
    monkeypatch.setattr(runs, "_FIRST_STACK", 16)
    assert_staged(program, POINT)


def test_memory_stays_within_the_budget(monkeypatch):
    monkeypatch.setattr(runs, "BUDGET", 2**21)
    fast = ad.jit(ad.grad(diffusion))
    tracemalloc.start()
    try:
        found = fast(POINT, 1000, 20_000)  # which writes 160 MB
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    step = 1e-6 * POINT
    change = diffusion(POINT + step, 1000, 20_000) - diffusion(POINT - step, 1000, 20_000)
    assert_allclose(found @ step, change / 2, rtol=1e-5)
    assert peak < 40e6


@pytest.mark.slow
def test_ctrl_c_stops_a_native_loop(tmp_path):
    source = """
        import os, signal, threading

        def f(x, limit):
            n = 0
            while n < limit * x:
                n += 1
            return x * n

        fast = ad.jit(ad.grad(f))
        print(fast(1.0, 9.5))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            fast(1.0, 1e17)
        except KeyboardInterrupt:
            print(fast(1.0, 4.5), len(fast.replays))
    """
    assert run_script(tmp_path, source).split() == ["10.0", "5.0", "1"]


@pytest.mark.slow
def test_the_loop_of_a_parser_is_given_up():
    registry = pytest.importorskip("pint").UnitRegistry()
    gradient = ad.jit(ad.grad(lambda x: (x * registry("kg/m**3")).to("g/m**3").magnitude))
    assert gradient(2.0) == pytest.approx(1000)


@pytest.mark.parametrize(
    "made",
    [
        lambda a, p: a.T * p[0],
        lambda a, p: np.sin(a.T * p[:1]) + a.T[0],
        lambda a, p: a.T * p[0] + a,
        lambda a, p: np.array((a * p[0]).T),
        lambda a, p: (a * p[0]).T.copy(),
        lambda a, p: np.concatenate([a.T[:2] * p[0], a.T[2:]]),
        lambda a, p: np.roll((a * p[0]).T, 2, 1),
        lambda a, p: np.ones_like(a.T) * p[0],
    ],
)
@pytest.mark.parametrize("side", [4, 7])
def test_ravel_is_a_view_just_where_numpys_is(made, side):
    square = np.arange(side**2.0).reshape(side, side) / side**2

    def function(p):
        total = 0.0
        for i in range(3):
            b = made(square, p)
            b.ravel()[i] = p[1]
            b.T.ravel()[i + 5] = p[2]
            total += np.sum(b * b * square)
        b.ravel()[0] = 0
        return total + np.sum(b)

    assert_staged(function, POINT)
