import re
import runpy
from pathlib import Path

import numpy as np
import pytest

example = runpy.run_path(Path(__file__).parents[2] / "examples/lynx_hare.py")


def finite_difference_errors(params):
    """Standard errors from second differences in the parameters themselves, not their logs."""
    pelts = example["read_pelts"]()
    f = lambda p: example["sum_of_squares"](np.log(p), pelts)
    steps = np.diag(1e-3 * params)
    hessian = np.zeros((6, 6))
    for i, j in zip(*np.triu_indices(6)):
        a, b = steps[i], steps[j]
        change = f(params + a + b) - f(params + a - b) - f(params - a + b) + f(params - a - b)
        hessian[i, j] = hessian[j, i] = change / (4 * a[i] * b[j])
    return np.sqrt(np.diag(2 * f(params) / (42 - 6) * np.linalg.inv(hessian)))


@pytest.mark.filterwarnings("error")  # such as the one for a function that is not compiled
@pytest.mark.slow
def test_the_demo_finds_the_reference_fit(capsys):
    example["main"]()
    printed = capsys.readouterr().out
    rows = [re.search(rf"^{name} +(\S+) +(\S+)$", printed, re.M) for name in example["NAMES"]]
    assert [row[1] for row in rows] == ["0.5402", "0.02717", "0.7964", "0.02369", "34.60", "5.845"]
    reference = np.array([0.540159, 0.0271654, 0.796386, 0.0236946, 34.6024, 5.84451])
    errors = [float(row[2]) for row in rows]
    assert errors == pytest.approx(finite_difference_errors(reference), rel=5e-3)
    for method in ("differences", "tape", "jit"):
        assert re.search(rf"^{method} +[\d.]+ ms +\d+ +2.01866$", printed, re.M)
