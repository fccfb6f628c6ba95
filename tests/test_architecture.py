"""Imports point one way, the public surface is the documented one, and importing stays light."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import autodiff as ad
from autodiff import tape

ROOT = Path(__file__).parent.parent
ROOMS = [
    ["gradients"],
    ["autodiff.extras"],
    ["autodiff.tape"],
    ["autodiff.staging"],
    ["autodiff.overloads"],
    ["autodiff.follow"],
    ["autodiff.wrapper"],
    ["autodiff.compiler"],
    ["autodiff.transforms"],
    [f"autodiff.{tool}" for tool in ("testing", "debug", "checkpoint", "devices", "parallel")],
    ["autodiff"],
]
SOURCES = [*ROOT.glob("autodiff/**/*.py"), *ROOT.glob("gradients/**/*.py")]
OURS, BY_NAME = ("autodiff", "gradients"), ("getattr", "hasattr", "setattr")
LIBRARIES_OWN = {"_replace", "_make", "_fields", "_asdict", "_ncx2_pdf", "_values"}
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
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        ours = [name for name in imports_of(path) if name.startswith(OURS)]
        upward += [(module, name) for name in ours if floor_of(name) > floor_of(module)]
    assert upward == []


def room_of(path):
    return ".".join(
        path.relative_to(ROOT)
        .with_suffix("")
        .parts[: 2 if path.is_relative_to(ROOT / "autodiff") else 1]
    )


def test_other_rooms_use_the_tape_through_its_interface():
    interface = {name for name, value in vars(tape).items() if not inspect.ismodule(value)}
    interface |= {"extend", "context", "protocols", "fast_paths", "arguments", "walker", "pytrees"}
    interface |= {"parameters"}
    names = {
        (room_of(path), name)
        for path in SOURCES
        for name in imports_of(path)
        if name.startswith("autodiff.tape.") and room_of(path) != "autodiff.tape"
    }
    assert [(room, name) for room, name in names if name.split(".")[2] not in interface] == []


def private_members_across_rooms():
    """Each use of a name such as `x._name` that only other rooms define."""
    defined, used = defaultdict(set), []
    for path in SOURCES:
        room, nodes = room_of(path), list(ast.walk(ast.parse(path.read_text())))
        own = {"self", "cls", *[node.name for node in nodes if isinstance(node, ast.ClassDef)]}
        for node in nodes:
            if isinstance(node, ast.Attribute):
                if getattr(node.value, "id", None) not in own:
                    used.append((path, node.attr))
                if isinstance(node.ctx, ast.Store):
                    defined[node.attr].add(room)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith(OURS):
                used += [(path, alias.name) for alias in node.names]
            elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in BY_NAME:
                used += [(path, x.value) for x in node.args[1:2] if isinstance(x, ast.Constant)]
            elif isinstance(node, ast.ClassDef | ast.Module):
                for member in node.body:
                    for name in getattr(member, "targets", [getattr(member, "target", member)]):
                        defined[getattr(name, "id", None) or getattr(name, "name", "")].add(room)
    for name in (*ad.Tensor.__slots__, *ad.Variable.__slots__, "_read"):
        defined[name] = {"autodiff.tape"}  # whatever else has a member of that name
    return sorted(
        {
            (str(path.relative_to(ROOT)), name)
            for path, name in used
            if re.fullmatch(r"_[^_].*", name) and name not in LIBRARIES_OWN
            if defined[name] and room_of(path) not in defined[name]
        }
    )


def test_no_room_uses_a_private_member_of_another():
    assert private_members_across_rooms() == []


def test_overloads_do_not_know_the_tracer():
    paths = ROOT.glob("autodiff/overloads/**/*.py")
    assert [path.name for path in paths if "context.tracer" in path.read_text()] == []


def test_the_context_is_typed():
    tree = ast.parse((ROOT / "autodiff" / "tape" / "context.py").read_text())
    assert "Any" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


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
