"""Comparing compiled calls with plain ones."""

import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import optree
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad


def assert_same(found, expected, slack=1, precision=None):
    """The same nest, types, dtypes and shapes, and the same values but for rounding."""
    leaves, nesting = optree.tree_flatten(found)
    wanted, wanted_nesting = optree.tree_flatten(expected)
    assert nesting == wanted_nesting
    for leaf, want in zip(leaves, wanted):
        assert type(leaf) is type(want)
        leaf, want = np.asarray(leaf), np.asarray(want)
        assert (leaf.dtype, leaf.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc":
            tolerance = 64 * slack * max(np.finfo(t).eps for t in (want.dtype, precision or float))
            scale = np.abs(want[np.abs(want) < np.float64(1e6)]).max(initial=1)
            assert_allclose(leaf, want, rtol=tolerance, atol=tolerance * scale)
        else:
            assert_array_equal(leaf, want)


def compiled(function):
    """`ad.jit(function)`, for which running eagerly is an error."""
    jitted = ad.jit(function)

    def call(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.simplefilter("error", ad.EagerWarning)
            return jitted(*args, **kwargs)

    call.jitted = jitted
    return call


def calls_of(jitted):
    """The distinct kernels and callbacks of the recording that was used last."""
    return jitted.replays[0].executable.calls


def run_script(directory, source, **environment):
    """What a new interpreter prints. It has to end cleanly."""
    script = directory / "script.py"
    script.write_text("import numpy as np\nimport autodiff as ad\n" + textwrap.dedent(source))
    environment = {**os.environ, "PYTHONPATH": str(Path(ad.__file__).parents[1]), **environment}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
