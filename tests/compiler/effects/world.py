"""State for functions to have effects on, and the comparison of `jit` with plain Python."""

import collections
import copy
import csv
import dataclasses
import inspect
import io
import itertools
import logging
import random
import types

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

X = np.array([0.5, -1.0, 2.0])
CALLS = 12  # more than the recordings that are free


@dataclasses.dataclass
class Entry:
    step: int
    value: float


class World:
    inherited = 0

    def __init__(self):
        self.count, self.last, self.best, self.log, self.seen = 0, 0.0, np.inf, [], set()
        self.table, self.cell, self.logs = {"n": 0}, [0], collections.defaultdict(list)
        self.front, self.back, self.indices = np.zeros(3), np.ones(3), np.arange(3)
        self.ring, self.recent = collections.deque([X * 2, X * 3]), collections.deque(maxlen=3)
        self.part, self.note = types.SimpleNamespace(a=1.0), self.log.append
        self.rng, self.legacy = np.random.default_rng(0), np.random.RandomState(0)
        self.python_rng, self.draw = random.Random(0), np.random.default_rng(1).normal
        self.data = np.arange(30.0).reshape(10, 3)
        self.steps, self.stream = itertools.count(), io.StringIO()
        self.rows, self.logger = csv.writer(self.stream), logging.Logger("loud")
        self.logger.addHandler(handler := logging.StreamHandler(self.stream))
        handler.setFormatter(logging.Formatter("%(funcName)s:%(lineno)d %(message)s"))

    def state(self):
        names = "count inherited last best log table cell front back indices data".split()  # noqa: SIM905
        state = [getattr(self, name) for name in names], list(self.ring), list(self.recent)
        rest = dict(self.logs), vars(self.part), len(self.seen), self.stream.getvalue()
        return copy.deepcopy((state, rest, repr(self.steps)))

    def next_draws(self):
        generators = self.rng, self.legacy, self.python_rng, np.random, random
        return [generator.random() for generator in generators], self.draw()


def source_of(function):
    return inspect.getsourcelines(function)[0][-1].strip()


def history(function, calls=CALLS):
    """The results and the states of some calls, between which the caller edits the world too."""
    np.random.seed(0)
    random.seed(0)
    world, seen = World(), []
    for step in range(calls):
        seen.append((function(world, X * np.cos(step) + step), world.state()))
        world.indices[0] = 1
        world.count += step % 2
    return seen, world.next_draws()


def assert_equal(found, expected):
    if type(expected) is Entry:
        found, expected = (type(found), vars(found)), (Entry, vars(expected))
    if type(expected) in (tuple, list, dict):
        assert (type(found), len(found)) == (type(expected), len(expected))
        for key in expected if type(expected) is dict else range(len(expected)):
            assert_equal(found[key], expected[key])
    elif isinstance(expected, float | np.ndarray | np.number):
        assert_same(found, expected)
    else:
        assert (type(found), found) == (type(expected), expected)


def check_replayed(effect):
    """It compiles, its last calls are replays, and all is as in plain Python."""
    jitted = compiled(effect)
    assert_equal(history(jitted), history(effect))
    assert jitted.jitted.replays
    assert len(jitted.jitted.history) < 5


def check_eager(effect, way_out):
    """It is right all the same, with one warning that names its line and a way out."""
    with pytest.warns(ad.EagerWarning, match=way_out) as caught:
        found = history(ad.jit(effect))
    assert_equal(found, history(effect))
    assert len(caught) == 1
    assert caught[0].filename == effect.__code__.co_filename
