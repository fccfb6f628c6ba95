"""The rewrite changes no result: toolz, which comes with Dask, passes its own tests followed."""

import inspect
import sys

import pytest

import autodiff as ad
from autodiff.follow.source import is_instrumented


def collected(suite):
    """The tests that need nothing of pytest: no fixtures, and no marks."""
    spaces = [suite, *[cls() for name, cls in vars(suite).items() if name.startswith("Test")]]
    tests = [getattr(space, n) for space in spaces for n in dir(space) if n.startswith("test_")]
    return [t for t in tests if not (inspect.signature(t).parameters or hasattr(t, "pytestmark"))]


@pytest.mark.parametrize("name", ["itertoolz", "dicttoolz", "functoolz", "recipes"])
@pytest.mark.slow
def test_toolz_passes_its_own_tests(name):
    suite = pytest.importorskip(f"toolz.tests.test_{name}")
    module, rewritten = sys.modules[f"toolz.{name}"], set()

    def note(frame, event, arg):
        if frame.f_globals is vars(module) and is_instrumented(frame.f_code):
            rewritten.add(frame.f_code.co_name)

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        for test in collected(suite):
            ad.differentiable(test)()
    finally:
        sys.settrace(earlier)
    functions = {n for n in module.__all__ if inspect.isfunction(getattr(module, n))}
    assert functions <= rewritten
