"""Each overload of a Python function states its reason, and a case shows that reason.

An overload is switched off, so that the library's source is followed, and the two are compared.
Callables that share one overload's code and reason need one case between them.
"""

import cProfile
import inspect
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import wraps
from unittest.mock import patch

import numpy as np
import pytest

import autodiff as ad
from autodiff.follow import follow, follower
from autodiff.overloads import table
from autodiff.overloads.python.replacements import REPLACEMENTS
from autodiff.testing import check_gradients
from tests.overloads.witnesses import EXACT, REFUSED, SMOOTH, WITNESSES
from tests.refused import REFUSED as LISTED_REFUSALS
from tests.releases import SCIPY, all_overloads
from tests.test_cases import CASES, code_of, copies, flat, floats, loss_of, noise_like

pytestmark = pytest.mark.filterwarnings("ignore")

SHOWN_ELSEWHERE = {
    "numpy.append",  # by its case, from NumPy 2.6
    "numpy.unwrap",  # by its case, from NumPy 2.6
    "numpy.put",  # by test_functions_write_into_a_variable: no tape is open there
}


def is_python(original):
    source = getattr(original, "_implementation", original)
    source = inspect.unwrap(source.__init__ if inspect.isclass(source) else source)
    return inspect.isfunction(getattr(source, "__func__", source))


def test_every_overload_of_a_python_function_states_its_reason():
    entries = [entry for entry in all_overloads() if is_python(entry.original)]
    assert [table.name_of(entry.original) for entry in entries if entry.reason is None] == []


@contextmanager
def replaced(entries, make):
    """While the block lasts, each overload is `make(entry, function)`."""
    functions = [entry.function for entry in entries]
    for entry, function in zip(entries, functions):
        entry.function = wraps(function)(make(entry, function))
    try:
        with patch.dict(REPLACEMENTS), patch.object(follower, "_PERMANENT", ({}, {})):
            for entry in entries:
                REPLACEMENTS.pop(id(entry.original), None)  # these bypass the table
            yield
    finally:
        for entry, function in zip(entries, functions):
            entry.function = function


def switched_off(entries):
    return replaced(entries, lambda entry, function: lambda *args, **kwargs: NotImplemented)


def problem(case):
    rng = np.random.default_rng(0)
    args = list(case.draw(rng))
    return loss_of(case, noise_like(rng, floats(case.function(*copies(args))))), args


def derivatives(case):
    """The value, two derivatives, and how often a doubt had the function called; None on error."""
    (function, args), calls = problem(case), []

    def loss(args):
        calls.append(None)
        return function(args)

    with suppress(Exception):
        found = flat(ad.value_and_grad(loss)(copies(args)))
        along = noise_like(np.random.default_rng(1), args)
        found += flat(ad.hvp(loss)(copies(args), along)) if case.order == 2 else []
        return [*found, len(calls)]


def source_fails(entries, case):
    with switched_off(entries):
        fails = derivatives(case) is None
    return fails and derivatives(case) is not None


def source_differs(entries, case):
    own = derivatives(case)
    with switched_off(entries):
        followed = derivatives(case)
    if own is None or followed is None:
        return own is not followed
    return not all(np.allclose(a, b, 1e-7, 0, equal_nan=True) for a, b in zip(own, followed))


def compiled_size(case):
    """How many recordings three calls take, and how many callbacks and kernels the last has."""
    jitted, rng = ad.jit(ad.grad(problem(case)[0])), np.random.default_rng(0)
    with suppress(ad.AutodiffError):
        for _ in range(3):
            jitted(list(case.draw(rng)))
    if not jitted.replays:
        return np.inf, 0, 0
    calls = jitted.replays[0].executable.calls
    return len(jitted.replays), sum(bool(call.callback) for call in calls), len(calls)


def source_compiles_worse(entries, case):
    if source_fails(entries, case):
        return True
    own = compiled_size(case)
    with switched_off(entries):
        return compiled_size(case) > own


def source_does_more_work(entries, case):
    """Work is counted in function calls, which unlike time is the same in every run."""

    if source_fails(entries, case):
        return True

    def calls(choose):
        profile = cProfile.Profile()

        def counted(entry, function):
            return lambda *args, **kwargs: profile.runcall(choose(entry, function), *args, **kwargs)

        loss, args = problem(case)
        with replaced(entries, counted):
            ad.grad(loss)(copies(args))  # reads the source
            profile.clear()
            ad.grad(loss)(copies(args))
        return sum(row.callcount for row in profile.getstats())

    followed = calls(lambda entry, function: follow(entry.original, overloads=False))
    return followed >= 1.5 * calls(lambda entry, function: function)


def refusal(case):
    try:
        result, pullback = ad.vjp(case.function, *case.draw(np.random.default_rng(0)))
        pullback(result)
    except Exception as error:
        return str(error)


def source_refuses_worse(entries, case):
    own = refusal(case)
    with switched_off(entries):
        return own is not None and refusal(case) != own


SHOWN_BY = {
    "refusal": source_refuses_worse,
    "compiled": source_fails,
    "solver": lambda *args: source_differs(*args) or source_does_more_work(*args),
    "callback": source_fails,
    "flat": source_does_more_work,
    "kink": source_differs,
    "stability": source_differs,
    "jit": source_compiles_worse,
    "speed": source_does_more_work,
}


def cases_by_overload(entries):
    """The cases that reach each overload."""
    reached, found = set(), defaultdict(list)

    def noting(entry, function):
        return lambda *args, **kwargs: reached.add(entry) or function(*args, **kwargs)

    with replaced(entries, noting):
        for case in (*WITNESSES, *CASES, *LISTED_REFUSALS):
            with suppress(ad.AutodiffError):
                ad.vjp(case.function, *case.draw(np.random.default_rng(0)))
            while reached:
                found[reached.pop()].append(case)
    return found


def likeliest(cases, names, reason):
    """A few of `cases`: those that are named for the callables first, then witnesses."""
    refused = {*REFUSED, *LISTED_REFUSALS}
    words = {name.rpartition(".")[2].lstrip("_") for name in names}
    cases = [case for case in dict.fromkeys(cases) if (case in refused) == (reason == "refusal")]
    is_named = lambda case: case.name.split()[0].rpartition(".")[2] in words
    return sorted(cases, key=lambda case: (not is_named(case), case not in WITNESSES))[:10]


@pytest.mark.slow
@pytest.mark.skipif(SCIPY != (1, 17), reason="the source of other releases has other faults")
def test_a_case_shows_each_reason():
    entries = [entry for entry in all_overloads() if entry.reason]
    groups, cases = defaultdict(list), cases_by_overload(entries)
    for entry in entries:
        groups[code_of(entry.function), entry.reason].append(entry)
    unshown = []
    for (_, reason), group in groups.items():
        names = [table.name_of(entry.original) for entry in group]
        tried = likeliest([case for entry in group for case in cases[entry]], names, reason)
        if any(is_python(entry.original) for entry in group) and names[0] not in SHOWN_ELSEWHERE:
            if reason == "solver":  # one solver's source may only call another
                group = [entry for entry in entries if entry.reason == "solver"]
            if not any(SHOWN_BY[reason](group, case) for case in tried):
                unshown.append(f"{names[0]} ({reason}, {len(tried)} cases)")
    assert not unshown, f"No case shows the reason of {', '.join(unshown)}"


@pytest.mark.parametrize("case", SMOOTH, ids=repr)
def test_the_derivatives_at_a_smooth_witness_equal_differences(case):
    check_gradients(case.function, *problem(case)[1], order=case.order)


@pytest.mark.parametrize(("case", "expected"), EXACT, ids=[case.name for case, _ in EXACT])
def test_the_gradient_at_a_kink(case, expected):
    np.testing.assert_allclose(ad.grad(case.function)(*problem(case)[1]), expected, rtol=1e-12)


@pytest.mark.parametrize("case", REFUSED, ids=repr)
def test_a_witness_whose_term_would_be_lost_is_refused(case):
    with pytest.raises(ad.AutodiffError):
        ad.vjp(case.function, *problem(case)[1])
