"""Callbacks with state: they leave what SciPy leaves, and the gradient is right or refused."""

import dataclasses
import io
import itertools
import logging
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import autodiff as ad

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
stays_compiled = pytest.mark.filterwarnings("error::autodiff.EagerWarning")
may_run_eagerly = pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")


def assert_like_plain(model, points=(0.9, 1.3), compiled=(False, True), step=1e-4):
    for jit in compiled:
        both = ad.jit(ad.value_and_grad(model)) if jit else ad.value_and_grad(model)
        for p in points:
            value, slope = both(p)
            assert value == pytest.approx(model(p), rel=1e-9)
            expected = (model(p + step) - model(p - step)) / (2 * step)
            assert slope == pytest.approx(expected, rel=2e-4, abs=1e-6)


def cubic(x, p):
    return x**3 + x - p


@stays_compiled
def test_a_fresh_array_is_filled_from_traced_and_watched_values():
    def residuals(x, p, q):
        out = np.zeros_like(x)
        out[:] = -q
        out[0] += p * x[0] ** 3
        return out

    total = lambda p, q: optimize.root(residuals, np.ones(1), args=(p, q)).x.sum()
    both = ad.jit(ad.value_and_grad(total))
    for p, q in [(1.0, 3.0), (1.1, 4.0), (0.8, 2.0)]:
        root = np.cbrt(q / p)
        assert both(p, np.array([q])) == pytest.approx((root, -root / (3 * p)))


@pytest.mark.parametrize("older", [False, True])
@stays_compiled
def test_a_work_array_stays_compiled_and_serves_two_solves(older):
    kept = np.zeros(1)

    def rate(y, t, work, p):
        work[:] = 0
        work += y
        work *= p if t < 0.05 else 2 * p
        return 1 - work

    def model(p):
        args = kept if older else np.zeros(1), p
        first = integrate.odeint(rate, [1.0], [0, 0.1], args=args, **TIGHT)[-1]
        return integrate.odeint(rate, first, [0.1, 0.2], args=args, **TIGHT)[-1, 0]

    assert_like_plain(model, step=1e-3)


def test_a_reused_result_misleads_scipy_in_the_same_way():
    def model(p):
        out = np.zeros(1)

        def rate(t, y):
            out[0] = -p * y[0]
            return out

        solution = integrate.solve_ivp(rate, (0, 1), [1.0])
        return solution.y[0, -1], solution.nfev

    (value, calls), slope = ad.value_and_grad(model, has_aux=True)(2.0)
    assert (value, calls) == model(2.0)
    assert slope == pytest.approx(-np.exp(-2))


@may_run_eagerly
def test_a_result_may_depend_on_a_count():
    def model(p):
        calls, ticks = [0], itertools.count()

        def residual(x):
            calls[0] += 1
            next(ticks)
            return cubic(x, p)

        return optimize.brentq(residual, 0, 9) * (calls[0] + next(ticks))

    assert_like_plain(model, step=1e-7)


@pytest.mark.parametrize("prepare", [lambda f: f, ad.jit])
@may_run_eagerly
def test_counts_histories_and_output_are_scipys(prepare, capsys, caplog):
    def run(call):
        log = SimpleNamespace(calls=0, times=[], states=[], text=io.StringIO())

        def model(p):
            def rate(t, y):
                log.calls += 1
                log.times.append(t)
                log.states.append(y * p)
                print("call", log.calls)
                print("call", file=log.text)
                sys.stdout.write(".")
                logging.getLogger("model").warning("call %d", log.calls)
                return -y if t < 0.3 else -p * y

            return integrate.solve_ivp(rate, (0, 1), [1.0]).y[0, -1]

        caplog.clear()
        both = call(model)
        both(1.0), both(1.5)
        assert {type(x) for x in log.states} == {np.ndarray}
        return (
            log.calls,
            log.times,
            np.ravel(log.states).tolist(),
            log.text.getvalue(),
            (capsys.readouterr().out, caplog.messages),
        )

    assert run(lambda model: prepare(ad.grad(model))) == run(lambda model: model)


@stays_compiled
def test_a_disabled_logger_is_no_output():
    def model(p):
        def residual(x):
            logging.getLogger("model").debug("at %s", x)
            return cubic(x, p)

        return optimize.brentq(residual, 0, 9)

    assert_like_plain(model)


def test_a_running_maximum_has_its_value_and_no_gradient():
    def model(p):
        peak = np.zeros(1)

        def rate(t, y):
            peak[0] = max(peak[0], y[0])
            return p * y

        return integrate.solve_ivp(rate, (0, 1), [1.0], **TIGHT).y[0, -1], peak[0]

    assert ad.grad(model, has_aux=True)(0.7) == (pytest.approx(np.exp(0.7)), model(0.7)[1])
    with pytest.raises(ad.AutodiffError, match="kept from one of its calls"):
        ad.grad(lambda p: model(p)[1])(0.7)


@pytest.mark.parametrize(
    "change",
    [
        lambda s, t, y: s.__setitem__("n", s.get("n", 0) + 1) or 1 / s["n"],
        lambda s, t, y: s.__setitem__("mean", 0.9 * s.get("mean", 0) + 0.1 * y[0]) or s["mean"],
        lambda s, t, y: s.setdefault("first", y[0]),
    ],
)
def test_a_problem_that_depends_on_earlier_calls_is_refused(change):
    def model(p):
        state = {}
        return integrate.solve_ivp(lambda t, y: -change(state, t, y) * y, (0, 1), [p]).y[0, -1]

    with pytest.raises(ad.AutodiffError, match="different results"):
        ad.grad(model)(1.0)


def test_draws_that_only_go_into_a_log_are_scipys():
    def model(p):
        rng, log = np.random.default_rng(0), []
        root = optimize.brentq(lambda x: log.append(rng.random()) or cubic(x, p), 0, 9)
        return root * (log[-1] + rng.random())

    assert_like_plain(model, compiled=[False], step=1e-7)


def test_an_iterator_that_cannot_be_put_back_is_refused():
    ticks = iter(range(1, 99))
    with pytest.raises(ad.AutodiffError, match="advances an iterator"):
        ad.grad(lambda p: optimize.brentq(lambda x: next(ticks) and cubic(x, p), 0, 9))(1.0)


def test_a_counter_in_a_nested_integral():
    def model(p):
        calls = []
        area = integrate.dblquad(lambda y, x: calls.append(1) or p * y * x, 0, 1, 0, 1)[0]
        return area * len(calls)

    assert ad.value_and_grad(model)(2.0) == pytest.approx((model(2.0), model(1.0)))


def test_a_counter_inside_another_packages_object():
    def model(p):
        spy = Mock(return_value=1)
        return optimize.brentq(lambda x: spy() * cubic(x, p), 0, 9) * spy.call_count

    assert_like_plain(model, compiled=[False], step=1e-7)


def test_a_special_case_at_the_very_root_is_refused():
    def model(p):
        residual = lambda x: (0.0 if x == 0 else np.sin(x)) + x - p
        return optimize.newton(residual, 0.0, lambda x: np.cos(x) + 1)

    assert_like_plain(model, compiled=[False])
    with pytest.raises(ad.AutodiffError, match="special case"):
        ad.grad(model)(0.0)


def test_a_counter_in_a_slot():
    @dataclasses.dataclass(slots=True)
    class Residual:
        p: float
        calls: int = 0

        def __call__(self, x):
            self.calls += 1
            return cubic(x, self.p)

    def model(p):
        residual = Residual(p)
        return optimize.brentq(residual, 0, 9) * residual.calls

    assert_like_plain(model, compiled=[False], step=1e-7)


class Cached:
    """A model whose residual and Jacobian share one computation."""

    def __init__(self):
        self.x, self.p, self.misses = None, None, 0

    def update(self, x):
        if self.x is None or not np.array_equal(x, self.x):
            self.x, self.cube, self.misses = x.copy(), self.p * x**3, self.misses + 1

    def residual(self, x):
        self.update(x)
        return self.cube + x - 2 * self.p

    def jacobian(self, x):
        return np.diag(3 * self.cube / x + 1)


@may_run_eagerly
def test_a_cache_that_an_earlier_solve_has_left_at_the_root():
    model = Cached()

    def solved(p):
        model.p = p
        return optimize.fsolve(model.residual, [0.7], fprime=model.jacobian, xtol=1e-12)[0]

    root = solved(1.3)
    assert ad.grad(solved)(1.3) == pytest.approx((2 - root**3) / (3 * 1.3 * root**2 + 1))
    assert_like_plain(solved)


def test_a_cache_keyed_on_the_parameter():
    cache = SimpleNamespace(p=None)

    def solved(p):
        def residual(x):
            if cache.p != p:
                cache.p, cache.square = p, p * p
            return x - cache.square - p

        return optimize.brentq(residual, 0, 9)

    solved(1.5)
    assert ad.grad(solved)(1.5) == pytest.approx(4.0)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_warm_start(by_hand):
    def model(p):
        state = SimpleNamespace(u=0.0)

        def integrand(x):
            if by_hand:
                while abs(cubic(state.u, p * x)) > 1e-12:
                    state.u = state.u - cubic(state.u, p * x) / (3 * state.u**2 + 1)
            else:
                state.u = optimize.newton(cubic, state.u, args=(p * x,), tol=1e-12)
            return state.u

        return integrate.quad(integrand, 0.5, 1)[0]

    assert_like_plain(model, points=[1.2], compiled=[False])


@may_run_eagerly
def test_what_a_counting_callback_stores_at_the_root_moves_with_it():
    def model(p):
        state = SimpleNamespace(calls=0)

        def residual(x):
            state.calls, state.square = state.calls + 1, p * x * x
            return cubic(x, p)

        optimize.brentq(residual, 0, 9)
        return state.square

    assert_like_plain(model)
    root = lambda p: optimize.brentq(cubic, 0, 9, (p,))
    twice = ad.grad(ad.grad(lambda p: p * root(p) ** 2))(0.9)
    assert ad.grad(ad.grad(model))(0.9) == pytest.approx(twice)


@pytest.mark.parametrize("index", [0, -1])
@may_run_eagerly
def test_iterates_that_a_progress_callback_keeps(index):
    def model(p):
        seen = []

        def report(intermediate_result):
            seen.append(intermediate_result.x.copy())

        optimize.minimize(lambda x: np.cosh(x[0] - p * p), [4.0], callback=report, tol=1e-7)
        return seen[index][0]

    if index:
        assert_like_plain(model, step=1e-2)
    else:
        with pytest.raises(ad.AutodiffError, match="kept from one of its calls"):
            ad.grad(model)(0.9)


def test_a_progress_callback_that_changes_the_problem_is_refused():
    def model(p):
        weight = [1.0]
        objective = lambda x: (x[0] - p) ** 4 + weight[0] * x[0] ** 2
        halve = lambda x: weight.__setitem__(0, weight[0] / 2)
        return optimize.minimize(objective, [3.0], callback=halve).x[0]

    with pytest.raises(ad.AutodiffError):
        ad.grad(model)(1.0)


def test_an_exception_carries_no_iterate_away_unnoticed():
    def model(p):
        def residual(x):
            if 0 < x < 9:
                raise StopIteration(x)
            return cubic(x, p)

        try:
            optimize.brentq(residual, 0, 9)
        except StopIteration as stop:
            return stop.value

    with pytest.raises(ad.AutodiffError):
        ad.grad(model)(1.0)


@pytest.mark.parametrize("kind", ["dict", "object"])
def test_constraint_functions(kind):
    def model(p, watched=False):
        calls = []

        def above(x):
            calls.append(x)
            return x[0] - (p if watched else 1.0)

        constraint = {"type": "ineq", "fun": above}
        if kind == "object":
            constraint = optimize.NonlinearConstraint(above, 0, np.inf)
        return p * optimize.minimize(lambda x: x @ x, [2 * p], constraints=constraint).x[0], calls

    slope, calls = ad.grad(model, has_aux=True)(1.5)
    assert slope == pytest.approx(1.0)
    assert len(calls) == len(model(1.5)[1])
    assert ad.grad(model, has_aux=True)(1.5, True)[0] == pytest.approx(3.0)


@pytest.mark.parametrize("preconditioned", [False, True])
@may_run_eagerly
def test_the_callback_of_a_sparse_solver(preconditioned):
    def model(p):
        seen, diagonal = [], p + np.arange(6.0) ** 2
        matrix = sparse.diags_array([diagonal, *np.full((2, 5), -0.5)], offsets=[0, 1, -1])
        scale = sparse.linalg.LinearOperator((6, 6), lambda v: v / diagonal, dtype=float)
        x, _ = sparse.linalg.cg(
            matrix.tocsr(), np.ones(6), rtol=1e-10, M=scale if preconditioned else None,
            callback=lambda x: seen.append(x.copy()),
        )  # fmt: skip
        return x.sum() * len(seen), seen

    assert_like_plain(lambda p: model(p)[0])
    with pytest.raises(ad.AutodiffError, match="kept from one of its calls"):
        ad.grad(lambda p: model(p)[1][0].sum())(1.0)


@pytest.mark.parametrize("method", ["odeint", "RK45", "Radau", "LSODA"])
@stays_compiled
def test_a_boundary_value_set_in_place(method):
    def model(wall):
        def rate(t, y):
            y[0] = wall * wall
            return np.array([0.0, y[0] - y[1]])

        start = np.array([1.0, 2.0])
        if method == "odeint":
            return integrate.odeint(rate, start, [0, 0.5, 1], tfirst=True, **TIGHT).sum()
        states = integrate.solve_ivp(rate, (0, 1), start, method, rtol=1e-7, atol=1e-9).y
        return states[:, [0, -1]].sum() + start[0]

    assert_like_plain(model, step=1e-2)


def test_other_changes_of_the_state_in_place():
    def model(p, change):
        def rate(t, y):
            change(y)
            return np.array([-p * y[0], -y[0]])

        return integrate.solve_ivp(rate, (0, 1), [1.0, 1.0], **TIGHT).y[0, -1]

    def clip(y):
        y[y < 0] = 0

    def normalise(y):
        y /= np.linalg.norm(y)

    assert ad.grad(model)(2.0, clip) == pytest.approx(-np.exp(-2))
    with pytest.raises(ad.AutodiffError, match="changes `y` in place"):
        ad.grad(model)(2.0, normalise)


def test_a_loop_variable_is_put_back_for_the_derivative():
    def model(rates):
        total = 0.0
        for k in rates:
            rate = lambda t, y: [-k * y[0] * float(str(t))]  # noqa: B023
            total += integrate.solve_ivp(rate, (0, 0.01), [1.0]).y[0, -1]
        return total

    rates = np.array([1.0, 2.0])
    np.testing.assert_allclose(ad.grad(model)(rates), -5e-5 * np.exp(-5e-5 * rates), rtol=1e-5)


@pytest.mark.parametrize("first", [2.0, 0.5])
@stays_compiled
def test_the_fallback_after_a_failure_is_not_compiled_in(first):
    def model(p):
        try:
            return optimize.brentq(lambda x: x - p, 0, 1) ** 2
        except ValueError:
            return 100.0 + 0 * p

    both = ad.jit(ad.value_and_grad(model))
    for p in (first, 0.25, 3.0, 0.75):
        assert both(p) == pytest.approx((p * p, 2 * p) if p < 1 else (100, 0))


def test_ctrl_c_inside_a_solver_leaves_later_gradients_working():
    work = np.zeros(1)

    def model(p):
        def residual(x):
            work[0] = x**3
            return work[0] + x - p

        return optimize.brentq(residual, 0, 9, xtol=1e-3)

    expected, events = ad.grad(model)(2.0), []
    sys.settrace(lambda *_: events.append(None))
    ad.grad(model)(2.0)
    sys.settrace(None)
    total = len(events)
    for moment in range(1, total, total // 60):
        calls = itertools.count(1)

        def interrupt(*_, calls=calls, moment=moment):
            if next(calls) == moment:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            ad.grad(model)(2.0)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert ad.grad(model)(2.0) == expected


@may_run_eagerly
@pytest.mark.parametrize("key", [lambda t: t, "{:.12f}".format], ids=["number", "text"])
def test_a_memo_keyed_on_the_argument(key):
    def model(p):
        memo = {}

        def integrand(t):
            if key(t) not in memo:
                memo[key(t)] = np.exp(-p * t)
            return memo[key(t)]

        return integrate.quad(integrand, 0, 1)[0] * len(memo)

    assert_like_plain(model, points=[0.9])


@may_run_eagerly
def test_a_memo_keyed_on_the_unknowns():
    def model(p):
        memo = {}

        def residuals(x):
            if tuple(x) not in memo:
                memo[tuple(x)] = cubic(x, p)
            return memo[tuple(x)]

        return optimize.fsolve(residuals, [1.0], xtol=1e-12)[0]

    assert_like_plain(model, points=[0.9])


@may_run_eagerly
def test_an_operator_counts_the_products_that_scipy_asks_for():
    def model(p):
        products = [0]

        def matvec(v):
            products[0] += 1
            return p * np.arange(1, 4) * v + 0.1 * v.sum()

        operator = sparse.linalg.LinearOperator((3, 3), matvec, dtype=float)
        return sparse.linalg.cg(operator, np.ones(3), rtol=1e-12)[0].sum() * products[0]

    assert_like_plain(model, points=[0.9])


@may_run_eagerly
def test_a_reused_result_stays_one_array_when_an_event_starts_to_count():
    def model(p):
        buffer, events = np.zeros(2), []

        def rate(t, y):
            buffer[:] = p - y - y**3
            return buffer

        def never(t, y):
            events.append(t)
            return y[0] - 99

        found = integrate.solve_ivp(rate, (0, 1), [0.6, 0.7], events=never)
        return found.y[0, -1], found.nfev

    value, count = ad.grad(lambda p: (model(p)[0], model(p)), has_aux=True)(0.9)[1]
    assert (value, count) == pytest.approx(model(0.9), rel=1e-12)
