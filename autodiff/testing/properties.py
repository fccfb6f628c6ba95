"""`gradient_property`: a function and strategies for its arguments, as a test."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from itertools import takewhile
from typing import Any

from autodiff.follow import follow
from autodiff.tape.context import context
from autodiff.testing.checker import check_gradients
from autodiff.testing.strategies import load_hypothesis

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def gradient_property(
    *strategies: Any, **keywords: Any
) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Decorator: turn a function into a test that runs `check_gradients` at drawn arguments.

    Strategies go to parameters as with Hypothesis's `given`: by keyword, or by position to the
    last ones that have no default. A single one may draw a tuple of several arguments. The
    parameters that are left, such as `self` and fixtures, are the test's own and stay constant.
    A failure is shrunk to a small input. It takes the options of `check_gradients`, such as
    `order`, and other keywords go to `hypothesis.settings`.

    Examples:
        >>> @ad.testing.gradient_property(ad.testing.strategies.arrays(low=0), max_examples=10)
        ... def test_entropy(p):
        ...     return -np.sum(p * np.log(p))
        >>> test_entropy()
    """
    hypothesis = load_hypothesis()
    named = {
        k: x for k, x in keywords.items() if isinstance(x, hypothesis.strategies.SearchStrategy)
    }
    options = {k: x for k, x in keywords.items() if k not in named}
    checks = {k: options.pop(k, x) for k, x in (check_gradients.__kwdefaults__ or {}).items()}

    def decorate(f: Callable[..., Any]) -> Callable[..., None]:
        signature = _signature(f, len(strategies))
        free = [x for x in signature.parameters.values() if x.name not in named]
        required = [x.name for x in free if x.kind in _POSITIONAL and x.default is x.empty]
        # The names of the drawn arguments; and the strategies, by the test's own parameters.
        count = _tuple_length(strategies[0]) if len(strategies) == 1 < len(required) else None
        names = _last(free, required, len(strategies) if count is None else count)
        drawn = (dict(zip(names, strategies)) if count is None else {"args": strategies[0]}) | named
        checked = [*names, *named]

        def test(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            given = dict(own.bind(*args, **kwargs).arguments)
            if count is not None:
                given.update(zip(names, given.pop("args"), strict=True))
            point = [given.pop(name) for name in checked]
            check_gradients(_at(f, signature, given, checked), *point, **checks)

        # Not functools.wraps: pytest and Hypothesis would look through it at `f`.
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            if getattr(f, name, None) is not None:
                setattr(test, name, getattr(f, name))
        marks = getattr(f, "__dict__", {}).items()  # those of pytest, `example` and `seed`
        vars(test).update((k, x) for k, x in marks if k == "pytestmark" or "hypothesis" in k)
        if test.__name__ == "<lambda>":  # Hypothesis would look for a lambda in its source
            test.__name__ = "test"
        # Hypothesis keys its database by source and signature, and every `test` has this source.
        identity = f"{test.__module__}.{test.__qualname__} {_source_of(f)} {checks}"
        left = [x for x in free if x.name not in names and x.default is x.empty]
        ours = [*[x.name for x in left if x.kind not in _VARIADIC], *drawn]
        own = inspect.Signature([Parameter(x, _POSITIONAL[1], annotation=identity) for x in ours])
        test.__signature__ = own  # type: ignore[attr-defined]
        return _with_settings(hypothesis.given(**drawn)(test), f, options)

    return decorate


def _at(f: Any, signature: inspect.Signature, given: dict[str, Any], names: list[str]) -> Any:
    """`f` as a function of the arguments with these `names`. The others are `given`."""

    def function(*point: Any) -> Any:
        keywords = given | dict(zip(names, point))
        leading = [k for k, x in signature.parameters.items() if x.kind in _POSITIONAL]
        args = [keywords.pop(name) for name in takewhile(keywords.__contains__, leading)]
        return (follow(f) if context.follower else f)(*args, **keywords)

    return function


def _with_settings(test: Any, f: Any, options: dict[str, Any]) -> Any:
    """`test` with our defaults, unless a `settings` decorator above or below says otherwise."""
    hypothesis = load_hypothesis()
    parent = getattr(f, "_hypothesis_internal_use_settings", None) or hypothesis.settings()
    defaults = {
        "deadline": None,
        "report_multiple_bugs": False,
        # The explain phase is slow, and would point at the checker's lines, not at the rule's.
        "phases": [x for x in parent.phases if x is not hypothesis.Phase.explain],
        # The checker calls `f` many times with one fixture in any case.
        "suppress_health_check": [
            *parent.suppress_health_check,
            hypothesis.HealthCheck.function_scoped_fixture,
        ],
    }
    applied = "_hypothesis_internal_settings_applied"  # which makes a second decorator an error
    vars(test).pop(applied, None)
    test = hypothesis.settings(parent, **defaults | options)(test)
    vars(test).pop(applied, None)
    return test


def _signature(f: Any, count: int) -> inspect.Signature:
    """That of `f`; or one of plain positions for a ufunc, a builtin without one, or `f(*args)`."""
    try:
        signature = inspect.signature(f)
        if not hasattr(f, "nin") and not str(signature).startswith("(*args"):
            return signature
    except ValueError:
        pass
    positions = range(getattr(f, "nin", count))
    return inspect.Signature([Parameter(f"x{i}", Parameter.POSITIONAL_ONLY) for i in positions])


def _last(free: Sequence[Parameter], required: list[str], count: int) -> list[str]:
    """The parameters that `count` positional arguments go to."""
    if count <= len(required):
        return required[len(required) - count :]
    names = [x.name for x in free if x.kind in _POSITIONAL]
    if count > len(names):
        raise TypeError(f"gradient_property got {count} arguments for {len(names)} parameters")
    return names[:count]


def _tuple_length(strategy: Any) -> int | None:
    """How many arguments a strategy draws, if it draws a tuple of them. One example tells."""
    hypothesis = load_hypothesis()
    once = hypothesis.settings(database=None, derandomize=True, phases=[hypothesis.Phase.generate])
    example = hypothesis.find(strategy, lambda _: True, settings=once)
    return len(example) if type(example) in (tuple, list) else None


def _source_of(f: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(f)
    except (OSError, TypeError):
        return ""
