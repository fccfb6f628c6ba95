"""Every Python block of the README and the manual runs, and so does each docstring's example."""

import doctest
import importlib
import linecache
import math
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import autodiff as ad
import gradients
from autodiff.overloads.table import OVERLOADS
from tests.test_architecture import PUBLIC

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rules = dict(gradients.default_registry.rules)
    yield
    for key, entry in list(OVERLOADS.items()):
        if getattr(entry.original, "__module__", None) == "__main__":
            del OVERLOADS[key]
    for name, rule in list(gradients.default_registry.rules.items()):
        if name not in rules and getattr(rule.function, "__module__", None) in ("__main__", None):
            del gradients.default_registry.rules[name]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_blocks_of_a_page_run_in_order(page, monkeypatch):
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    for number, source in enumerate(BLOCK.findall(page.read_text())):
        name = f"<{page.name} block {number}>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), vars(main))


def public_objects():
    for module in map(importlib.import_module, PUBLIC):
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value):
                yield pytest.param(value, id=f"{module.__name__}.{name}")


@pytest.mark.parametrize("value", list(public_objects()))
def test_a_public_name_has_a_docstring_whose_examples_hold(value):
    assert value.__doc__
    names = {"np": np, "ad": ad, "math": math, "gradients": gradients, "__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(value, module=False, globs=names):
        assert runner.run(example).failed == 0
