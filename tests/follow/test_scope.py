"""Ctrl-C at the start of any Python call leaves the process as it was."""

import gc
import itertools
import os
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.follow.scalars import lifted_scalars
from autodiff.follow.swaps import SWAPPED
from autodiff.tape import context as shared
from autodiff.tape.context import context

MOMENTS = int(os.environ.get("INTERRUPTS", "10"))
POINT = np.array([1.0, 2.0])


class Model:
    def __init__(self):
        self.work, self.last = np.zeros(2), None

    @property
    def scale(self):
        return 2.0

    def loss(self, x):
        self.work[:] = x * self.scale
        self.last = np.sum(self.work * x)
        return self.last


@ad.custom_gradient
def doubled(x):
    return 2 * x, lambda g: 2 * g


def in_a_block(model):
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = ad.differentiable(model.loss)(doubled(x)) + ad.recompute_grad(np.sum)(x * x)
    return tape.gradient(y, x)


def after_a_refusal(model):
    with pytest.raises(ad.AutodiffError):
        ad.grad(lambda x: struct.pack("d", model.loss(x)))(POINT)


def by_columns(model):
    with ad.GradientTape(persistent=True) as tape:
        x = tape.watch(1.0)
        y = x * np.ones(3)
    return tape.jacobian(y, x)


CALLS = {
    "grad": lambda model: ad.grad(model.loss)(POINT),
    "hessian": lambda model: ad.hessian(model.loss)(POINT),
    "vjp": lambda model: ad.vjp(ad.recompute_grad(model.loss), POINT)[1](1.0),
    "jvp": lambda model: ad.jvp(model.loss, (POINT,), (POINT,)),
    "custom_gradient": lambda model: ad.grad(lambda x: model.loss(doubled(x)))(POINT),
    "jit with effects": lambda model: ad.jit(ad.grad(model.loss))(POINT),
    "jit": lambda model: ad.jit(lambda x: x * model.scale)(POINT),
    "tape": in_a_block,
    "jacobian of a tape": by_columns,
    "refusal": after_a_refusal,
}


def interrupted(call, moment):
    """Run `call` with Ctrl-C at the start of that Python call. Returns how many calls began."""
    calls = itertools.count(1)

    def interrupt(frame, event, arg):
        if next(calls) == moment:
            raise KeyboardInterrupt

    before = sys.gettrace()
    try:
        sys.settrace(interrupt)
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return next(calls) - 1


def process_state():
    lists = shared.open_recorders, shared.monitoring, shared.selecting, shared.lifting
    return {
        "thread": {name: repr(value) for name, value in vars(context).items()},
        "shared": list(map(len, (*lists, SWAPPED, lifted_scalars))),
        "settings": (gc.get_threshold(), gc.isenabled(), sys.getrecursionlimit(), np.geterr()),
        "filters": warnings.filters[:],
        "code": Model.scale.fget.__code__,
    }


# Python prints and drops an exception that starts in a finaliser.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_call_leaves_nothing_behind(name):
    model = Model()
    CALLS[name](model)
    before = process_state()
    total = interrupted(lambda: CALLS[name](model), 0)
    moments = np.random.default_rng(0).permutation(total)[:MOMENTS] + 1
    for moment in sorted({*moments, *range(max(total - MOMENTS // 2, 1), total)}):
        interrupted(lambda: CALLS[name](model), moment)
        assert process_state() == before, moment
        assert type(model.work) is np.ndarray
        assert type(model.last) is not ad.Tensor, moment
        assert_allclose(ad.grad(model.loss)(POINT), 4 * POINT)


def test_an_interrupt_while_overloads_are_loading(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        """
import sys
import numpy as np, scipy.linalg
import autodiff as ad

def interrupt(frame, event, arg):
    if frame.f_code.co_name == "add" and "expm" in str(frame.f_locals.get("present")):
        raise KeyboardInterrupt

gradient = ad.grad(lambda x: scipy.linalg.expm(x * np.ones((1, 1)))[0, 0])
sys.settrace(interrupt)
try:
    gradient(0.0)
except KeyboardInterrupt:
    print(round(gradient(0.0), 9))
"""
    )
    root = {"PYTHONPATH": str(Path(ad.__file__).parent.parent)}
    done = subprocess.run([sys.executable, script], env=os.environ | root, capture_output=True)
    assert done.stdout.split() == [b"1.0"], done.stderr.decode()
