"""Unedited programs, each with `inputs()` and `objective(*inputs)`, against their differences.

Those in the folders below `programs` call other people's packages, and run where these are
installed. Importing the ones in `packages` is slow.
"""

import importlib.util
from pathlib import Path

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

PATHS = sorted((Path(__file__).parent / "programs").rglob("*.py"))
PROGRAMS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.parent.name == "packages"))
    for path in PATHS
]


def load(path):
    if path.parent.name != "programs":
        pytest.importorskip(path.stem.partition("_")[0])
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def direction_at(x, rng):
    """A random step of about the size of each entry."""
    size = np.maximum(np.abs(x), 0.1 * np.mean(np.abs(x)) or 1.0)
    real, imag = rng.uniform(-1, 1, (2, *np.shape(x)))
    return size * (real + 1j * imag if np.iscomplexobj(x) else real)


@pytest.mark.parametrize("path", PROGRAMS)
def test_value_and_gradient(path):
    program, rng = load(path), np.random.default_rng(0)
    point, *rest = program.inputs()
    direction = optree.tree_map(lambda x: direction_at(x, rng), point)

    def along(t):
        return program.objective(optree.tree_map(lambda x, d: x + t * d, point, direction), *rest)

    step, rtol = 1e-4, getattr(program, "RTOL", 1e-6)
    slope = (8 * (along(step) - along(-step)) - (along(2 * step) - along(-2 * step))) / (12 * step)
    expected = along(0.0)

    value, gradient = ad.value_and_grad(program.objective)(*program.inputs())

    terms = optree.tree_leaves(optree.tree_map(lambda g, d: np.conj(g) * d, gradient, direction))
    terms = np.concatenate([np.ravel(term).real for term in terms])
    assert_allclose(value, expected, rtol=1e-2 * rtol)
    assert_allclose(terms.sum(), slope, rtol=0, atol=rtol * np.linalg.norm(terms))
