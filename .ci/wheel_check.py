"""Run by .ci/run from a scratch folder, with nothing installed but the wheel."""

import sys
import warnings
from pathlib import Path

import numpy as np

import autodiff as ad


def loss(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.sin(x[i])
    return out.sum()


warnings.simplefilter("error", ad.EagerWarning)
package = Path(ad.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
gradient = ad.jit(ad.grad(loss))
for x in (np.arange(5.0), np.ones(5)):
    np.testing.assert_allclose(gradient(x), np.cos(x))
assert "Nothing calls back into NumPy." in ad.debug.explain(gradient)
print("The wheel compiles a gradient.")
