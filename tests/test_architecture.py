"""Imports point one way, the public surface is the documented one, and importing stays light."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import autodiff as ad

ROOT = Path(__file__).parent.parent
ROOMS = [
    ["gradients"],
    ["autodiff.extras"],
    ["autodiff.tape"],
    ["autodiff.overloads"],
    ["autodiff.follow"],
    ["autodiff.wrapper"],
    ["autodiff.compiler"],
    ["autodiff.transforms"],
    [f"autodiff.{tool}" for tool in ("testing", "debug", "checkpoint", "devices", "parallel")],
    ["autodiff"],
]
PUBLIC = ["autodiff", "gradients", *ROOMS[-2]]


def floor_of(module):
    return next(
        i for i, rooms in enumerate(ROOMS) for r in rooms if f"{module}.".startswith(f"{r}.")
    )


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in [*ROOT.glob("autodiff/**/*.py"), *ROOT.glob("gradients/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        ours = [name for name in imports_of(path) if name.startswith(("autodiff", "gradients"))]
        upward += [(module, name) for name in ours if floor_of(name) > floor_of(module)]
    assert upward == []


def test_rules_need_only_numpy_and_scipy():
    used = {
        name.split(".")[0] for path in ROOT.glob("gradients/**/*.py") for name in imports_of(path)
    }
    assert used - set(sys.stdlib_module_names) <= {"gradients", "numpy", "scipy"}


def test_importing_loads_nothing_optional_or_slow():
    script = "import sys, autodiff; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True)
    slow = r"llvmlite|hypothesis|dask|distributed|fsspec|safetensors|cupy|scipy|numpy\.random"
    assert [name for name in done.stdout.decode().split() if re.match(slow, name)] == []


def test_the_reference_lists_exactly_the_public_names():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "reference.md").read_text(), re.MULTILINE)
    public = {f"{name}.{n}" for name in PUBLIC for n in importlib.import_module(name).__all__}
    assert set(listed) == public - set(PUBLIC)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="gradient"):
        ad.gradient  # noqa: B018
