"""Every check, on every entry of the table of cases."""

import importlib
import os
import pkgutil
import sys
import warnings
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import optree
import pytest

import autodiff as ad
import gradients
from autodiff.overloads import scipy as scipy_overloads
from autodiff.overloads import table
from autodiff.tape.context import Monitor
from autodiff.tape.extend import Recording
from autodiff.testing import check_gradients, checker
from gradients.origins import ENGINE, file_origin
from tests.cases import all_cases
from tests.releases import SCIPY

CASES = all_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=repr)
pytestmark = pytest.mark.filterwarnings(
    "ignore::numpy.exceptions.ComplexWarning", "ignore:The result does not depend"
)


def floats(result):
    leaves = optree.tree_leaves(result)
    return [leaf for leaf in leaves if np.result_type(leaf).kind in "fc"]


def copies(args):
    return [np.copy(arg) if np.ndim(arg) else arg for arg in args]


def noise_like(rng, values):
    def draw(value):
        shape, dtype = np.shape(value), np.result_type(value)
        parts = rng.uniform(-1, 1, (2, *shape))
        return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)[()]

    return [draw(value) for value in values]


def loss_of(case, weights):
    """A real number that is sensitive to every entry of the result."""

    def loss(args):
        results = [x for x in flat(case.function(*args)) if np.result_type(x).kind in "fc"]
        return sum(np.sum(np.real(np.conj(w) * x)) for w, x in zip(weights, results, strict=True))

    return loss


def flat(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in flat(part)]
    return [] if result is None else [result]


def assert_close(actual, expected, rtol):
    for found, wanted in zip(actual, expected, strict=True):
        assert np.shape(found) == np.shape(wanted)
        assert np.result_type(found) == np.result_type(wanted)
        scale = np.max(np.abs(wanted), initial=1.0, where=np.isfinite(wanted))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=rtol * scale)


def check_derivatives(case, dtype, rng):
    args = case.draw(rng, dtype)
    originals = copies(args)
    expected = floats(case.function(*copies(args)))
    value, _ = ad.vjp(lambda *args: flat(case.function(*args)), *copies(args))
    precise = dtype is not np.float32
    assert_close(floats(value), expected, max(case.rtol, 1e-10 if precise else 1e-4))

    loss = loss_of(case, noise_like(rng, expected))
    gradient = ad.grad(loss)(list(args))
    assert_close(args, originals, 0)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in args]
    if not precise:
        wide = ad.grad(loss)([x.astype(float) for x in args])
        assert_close(gradient, [g.astype(dtype) for g in wide], max(case.rtol, 2e-3))
        return
    check_gradients(case.function, *args, order=case.order, rtol=max(case.rtol, 1e-7))
    if case.order == 1:
        with pytest.raises(ad.AutodiffError):
            ad.hvp(loss)(list(args), noise_like(rng, args))


@each_case
def test_value_and_two_derivatives_in_each_dtype(case):
    for seed in range(int(os.environ.get("CASE_POINTS", 1))):
        rng = np.random.default_rng(seed)
        for dtype in case.dtypes:
            check_derivatives(case, dtype, rng)


@each_case
@pytest.mark.slow
def test_compiled_equals_eager(case):
    rng = np.random.default_rng(0)
    args = list(case.draw(rng))
    eager = ad.value_and_grad(loss_of(case, noise_like(rng, floats(case.function(*copies(args))))))
    compiled = ad.jit(eager)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if case.compiles else "ignore", ad.EagerWarning)
        compiled(args)
        nearby = [x * (1 + 1e-6 * d) for x, d in zip(args, noise_like(rng, args))]
        for point in (nearby, list(case.draw(rng))):
            assert_close(flat(compiled(point)), flat(eager(point)), max(case.rtol, 1e-10))


@each_case
@pytest.mark.slow
def test_forward_mode_batches_and_patterns(case, monkeypatch):
    monkeypatch.setattr(checker._Check, "differences", lambda *_: None)  # the first test has those
    rng = np.random.default_rng(0)
    for dtype in [dtype for dtype in case.dtypes if dtype is not np.float32]:
        modes = {"forward": case.order > 1, "vmap": True, "sparse": True}
        check_gradients(case.function, *case.draw(rng, dtype), rtol=max(case.rtol, 1e-7), **modes)


def test_names_are_unique():
    names = [case.name for case in CASES]
    assert sorted(name for name in set(names) if names.count(name) > 1) == []


class Usage(Monitor):
    """The rules that ran, the operations that tapes met, and the code of every function called."""

    def __init__(self):
        self.rules, self.operations, self.code = set(), set(), {}

    def backward(self, op, grads, rule):
        self.rules.add(op.op_name)
        return rule()

    def trace(self, frame, event, arg):
        code = self.code[id(frame.f_code)] = frame.f_code
        if code is RECORD:
            self.operations.add(frame.f_locals["primitive"].name)

    def measure(self, function, *args):
        """Whether the call reaches a rule, or a part of `gradients`, for the first time."""
        rules, known, earlier = len(self.rules), len(self.code), sys.gettrace()
        sys.settrace(self.trace)
        try:
            with self, suppress(ad.AutodiffError):  # the tests above judge the case
                function(*args)
        finally:
            sys.settrace(earlier)
        new = islice(reversed(self.code.values()), len(self.code) - known)
        return len(self.rules) > rules or any(c.co_filename.startswith(RULES) for c in new)


# These only refuse a gradient, make text, precondition a solver, or serve `jit` alone.
WITHOUT_A_GRADIENT = {
    "factors._refuse",
    "solvers._refuse",
    "calls.call_unwatched",
    "random._by_rejection",
    "solver_call",
    "loop",
    "loop_pullback",
    "solver.unknown_slope",
    "unknown_slope",
    "inspection._spelling",
    "inspection.hash_of",
    "memory.tobytes",
    "preconditioners.spilu",
}
# These need a wrapper, another package or a special problem, so their modules' tests check them.
CHECKED_ELSEWHERE = {
    "differences",
    "difference_quotients",
    "members._followed_array",
    "methods._array_method",
    "solver.check_edits",
    "solver.custom_gradient",
    "solver.independent_rows",
    "solver.krylov",
    "solver.ode_adjoint",
}
# Rules of private functions that older releases of SciPy lack.
TOO_NEW = {"_log1mexp", "normal_orthant"} if SCIPY < (1, 17) else set()
RECORD, RULES = Recording.record.__code__, gradients.__path__[0]


def code_of(function):
    """The Python code that a call of `function` starts with."""
    if isinstance(function, partial):
        return code_of(function.func)
    if isinstance(function, type):
        return code_of(function.__init__)
    return function.__code__ if hasattr(function, "__code__") else code_of(function.__call__)


@pytest.mark.slow
def test_every_rule_and_overload_is_exercised_by_a_case():
    """Callables that share one overload's code need one case between them."""
    for module in pkgutil.iter_modules(scipy_overloads.__path__):
        importlib.import_module(f"scipy.{module.name}")
    table.catch_up()
    overloads = [code_of(entry.function) for entry in table.OVERLOADS.values()]
    rng, first, second = np.random.default_rng(0), Usage(), Usage()
    for case in CASES:
        args = list(case.draw(rng, np.complex128 if np.complex128 in case.dtypes else float))
        loss = loss_of(case, noise_like(rng, floats(case.function(*copies(args)))))
        if first.measure(ad.grad(loss), args):
            second.measure(ad.hvp(loss), args, args)  # for operations that only rules use

    rules, ran = first.rules | second.rules, first.code | second.code
    # A constant operation that only rules use gets plain arrays, so no tape meets it.
    constants = first.operations | second.operations | {code.co_name for code in ran.values()}
    idle = set()
    for name in gradients.default_registry:
        rule = gradients.default_registry.lookup(name)
        ours = rule is None or file_origin[code_of(rule).co_filename] == ENGINE
        if ours and name not in (rules if rule else constants):
            idle.add(name)
    for code in overloads:
        if id(code) not in ran:
            idle.add(f"{Path(code.co_filename).stem}.{code.co_qualname}")
    idle -= WITHOUT_A_GRADIENT | TOO_NEW | CHECKED_ELSEWHERE
    assert not idle, f"No case exercises {sorted(idle)}"
