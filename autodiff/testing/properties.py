"""`gradient_property`: a function and strategies for its arguments, as a test."""

import inspect
from collections.abc import Callable
from typing import Any

from autodiff.testing.checker import check_gradients
from autodiff.testing.strategies import load_hypothesis


def gradient_property(
    *strategies: Any, order: int = 1, rtol: float | None = None, jit: bool = False, **settings: Any
) -> Callable[[Callable[..., Any]], Callable[[], None]]:
    """Decorator: turn a function into a test that runs `check_gradients` at drawn arguments.

    There is one strategy for each argument, or a single one that draws a tuple of them all.
    A failure is shrunk to a small input. Other keywords go to `hypothesis.settings`.

    Examples:
        >>> @ad.testing.gradient_property(ad.testing.strategies.arrays(low=0), max_examples=10)
        ... def test_entropy(p):
        ...     return -np.sum(p * np.log(p))
        >>> test_entropy()
    """
    hypothesis = load_hypothesis()

    def decorate(f: Callable[..., Any]) -> Callable[[], None]:
        drawn = hypothesis.strategies.tuples(*strategies)
        if len(strategies) == 1 and not _takes_one_argument(f):
            (drawn,) = strategies

        def test(args: Any) -> None:
            __tracebackhide__ = True
            check_gradients(f, *args, order=order, rtol=rtol, jit=jit)

        # Not functools.wraps: pytest would take the arguments of `f` for fixtures.
        for name in ("__module__", "__name__", "__qualname__", "__doc__", "pytestmark"):
            if getattr(f, name, None) is not None:
                setattr(test, name, getattr(f, name))
        if test.__name__ == "<lambda>":  # Hypothesis would look for a lambda in its source
            test.__name__ = "test"
        # Hypothesis keys its database by source and signature, which every `test` here shares.
        identity = f"{test.__module__}.{test.__qualname__} {_source_of(f)} {order} {rtol} {jit}"
        own = inspect.Parameter(
            "args", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=identity
        )
        test.__signature__ = inspect.Signature([own])  # type: ignore[attr-defined]
        # The explain phase is slow, and would point at the checker's lines, not at the rule's.
        phases = [x for x in hypothesis.settings().phases if x is not hypothesis.Phase.explain]
        options = {"deadline": None, "report_multiple_bugs": False, "phases": phases} | settings
        return hypothesis.settings(**options)(hypothesis.given(args=drawn)(test))

    return decorate


def _source_of(f: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(f)
    except (OSError, TypeError):
        return ""


def _takes_one_argument(f: Callable[..., Any]) -> bool:
    if hasattr(f, "nin"):  # a ufunc
        return f.nin == 1
    try:
        inspect.signature(f).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # a builtin without a signature, such as math.log
    return True
