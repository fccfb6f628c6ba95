"""What a random program can reach: its arguments, older arrays, and functions that nest tapes."""

import math
from types import SimpleNamespace

import numpy as np

import autodiff as ad

SHAPES = [(3,), (3,), (4,), (6,), (2, 3), (3, 2), (3, 3), (3, 3), (1, 3), (2, 2, 3), (3, 1, 2), ()]
OUTSIDE = ["buffer", "window", "state.work", "held[0]"]


def arguments(seed, point=0):
    """x, y and s. The seed decides their shapes, dtypes and layouts, and `point` their numbers."""
    kinds, numbers = np.random.default_rng(seed), np.random.default_rng([seed, point])
    gaps = np.random.default_rng([seed, 0, 1])

    def array():
        shape = SHAPES[kinds.integers(len(SHAPES))]
        value = numbers.uniform(-1, 1, shape)
        if kinds.random() < 0.1:
            value = value + 1j * numbers.uniform(-1, 1, shape)
        value = np.array(value, order="F" if kinds.random() < 0.3 else "C")
        if not shape or gaps.random() < 0.7:
            return value
        steps = gaps.choice([1, 1, -1, 2], len(shape))
        room = np.zeros_like(value, shape=abs(steps) * shape + gaps.integers(2, size=len(shape)))
        view = room[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        view[...] = value
        return view

    return [array(), array(), (float if kinds.random() < 0.5 else np.float64)(numbers.random())]


def copied(value):
    """A copy with the same strides."""
    if not isinstance(value, np.ndarray):
        return value
    if value.base is None:
        return value.copy("K")
    room = value.base.copy("K")
    offset = value.ctypes.data - value.base.ctypes.data
    return np.ndarray(value.shape, value.dtype, room.ravel("K"), offset, value.strides)


class World:
    """A program's globals. `reset` restores the arrays in place, as a caller of `jit` might."""

    def __init__(self, engine, single=np.float32):
        self.arrays = [
            np.linspace(-0.9, 0.8, 9).reshape(3, 3).copy(),
            np.asfortranarray(np.linspace(0.1, 1.2, 6).reshape(2, 3)),
            np.array([0.5, -0.25, 0.75]),
            np.array([1, 0, 1]),
        ]
        self._originals = [array.copy() for array in self.arrays]
        buffer, work, item, picks = self.arrays
        self.names = {
            "__name__": "fuzzed",
            "np": np,
            "math": math,
            "single": single,
            "buffer": buffer,
            "window": buffer[1:, ::-1],
            "state": SimpleNamespace(work=work),
            "held": [item],
            "picks": picks,
            **{f.__name__: f if engine else closed for f, closed in NESTED.items()},
        }

    def reset(self):
        for array, original in zip(self.arrays, self._originals):
            array[...] = original


def _fresh(value):
    """Layout decides whether a later reshape is a view, so both forms must give the same one."""
    return np.array(value, dtype=float, order="C")


def by_grad(u, v):
    return _fresh(ad.grad(lambda t: np.sum(np.sin(t) * v * u))(_fresh(u)))


def by_tape(u, v):
    with ad.GradientTape() as tape:
        t = tape.watch(_fresh(u))
        square = _fresh(t * t)
        square *= v
        t += 1.0
        total = np.sum(square * t)
    return _fresh(tape.gradient(total, t))


def by_jvp(u, v):
    return _fresh(ad.jvp(lambda t: np.sin(t) * u, (_fresh(u),), (_fresh(v + 0 * u),))[1])


def by_shared_memory(u, v):
    scratch = _fresh(v + 0 * u)

    def inner(t):
        scratch[...] *= np.sin(t)
        return np.sum(scratch * t)

    return _fresh(ad.grad(inner)(_fresh(u)) + scratch)


def recomputed(u, v):
    v = _fresh(v)  # a write to what the block closes over would be refused

    def block(t):
        t = _fresh(t)
        t *= np.cos(t)
        return t * v

    return _fresh(ad.recompute_grad(block)(u))


def _closed(formula):
    return lambda u, v: _fresh(formula(_fresh(u), v))


NESTED = {
    by_grad: _closed(lambda u, v: np.cos(u) * v * u),
    by_tape: _closed(lambda u, v: v * (3 * u * u + 2 * u)),
    by_jvp: _closed(lambda u, v: np.cos(u) * u * v),
    by_shared_memory: _closed(lambda u, v: v * (np.cos(u) * u + 2 * np.sin(u))),
    recomputed: _closed(lambda u, v: u * np.cos(u) * v),
}
"""Functions of real `u`, and `v` that broadcasts to it, each with its closed form in NumPy."""
