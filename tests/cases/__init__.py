"""The table of cases. Each module here lists `CASES` for one family; `test_cases.py` runs them."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Input:
    """How to draw one differentiated argument. `build` shapes the draw, e.g. into an SPD matrix."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    build: Callable = lambda draw: draw

    def draw(self, rng, dtype):
        # Entries are spread over the interval, so that no two tie and none sits on a boundary.
        size = int(np.prod(self.shape))
        cells = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
        value = (self.low + (self.high - self.low) * cells).reshape(self.shape)
        if np.dtype(dtype).kind == "c":
            value = value + 1j * rng.uniform(0.1, 0.4, self.shape)
        return np.asarray(self.build(value)).astype(dtype)[()]


def real(*shape, low=-2.0, high=2.0):
    return Input(shape, low, high)


def positive(*shape):
    return Input(shape, 0.3, 2.5)


def unit(*shape):
    return Input(shape, 0.1, 0.9)


def invertible(*shape):
    return Input(shape, -1, 1, lambda a: a + (shape[-1] + 1) * np.eye(*shape[-2:]))


def positive_definite(*shape):
    return Input(shape, -1, 1, lambda a: a @ a.conj().mT + np.eye(shape[-1]))


class Case:
    """A function of differentiated arguments, returning an array or a nest of them.

    Args:
        name: Unique. Start it with the public name under test: "np.sum axis".
        complex: Also run it on complex arguments.
        float32: Also run it on float32 arguments.
        order: 2 if it can be differentiated twice; with 1, the second order must be refused.
        compiles: False if `jit` has to run it eagerly.
        rtol: Only for a function that is itself approximate, such as an adaptive integrator.
    """

    def __init__(
        self, name, function, *inputs, complex=False, float32=True, order=2, compiles=True, rtol=0
    ):
        self.name, self.function, self.inputs = name, function, inputs
        self.dtypes = [np.float64] + [np.complex128] * complex + [np.float32] * float32
        self.order, self.compiles, self.rtol = order, compiles, rtol

    def draw(self, rng, dtype=np.float64):
        return tuple(spec.draw(rng, dtype) for spec in self.inputs)

    def __repr__(self):
        return self.name


def all_cases():
    modules = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [
        case for name in modules for case in importlib.import_module(f"{__name__}.{name}").CASES
    ]
