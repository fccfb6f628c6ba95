"""The names that the programs of `outside` may use."""
# ruff: noqa: F401

import array
import builtins
import copy
import ctypes
import dataclasses
import datetime
import enum
import functools
import importlib
import io
import itertools
import math
import mmap
import operator
import os
import re
import threading
import weakref
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from contextvars import ContextVar
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import scipy.interpolate
import scipy.sparse
import scipy.stats

import autodiff as ad

DAY, DOLLAR = datetime.timedelta(1), "$"
KEPT = []
Pair = namedtuple("Pair", "a b")
frozen_mapping = getattr(builtins, "frozendict", dict)
pandas = functools.partial(importlib.import_module, "pandas")


@dataclasses.dataclass
class Record:
    a: object


class Slotted:
    __slots__ = ("__weakref__", "a")

    def __init__(self, a):
        self.a = a

    @property
    def through_property(self):
        return self.a

    @through_property.setter
    def through_property(self, a):
        self.a = a


class Forwarding:
    def __init__(self, a):
        self.table = {"anything": a}

    def __getattr__(self, name):
        if name != "anything":
            raise AttributeError(name)
        return self.table[name]


class Tagged(np.ndarray):
    def scaled(self):
        return np.asarray(self) * self.tag


def three(first):
    return np.array([first, 1.5, 0.75])


def tagged(first):
    result = three(first).view(Tagged)
    result.tag = three(2.0)
    return result


def mapped(first):
    memory = mmap.mmap(-1, 24)
    memory[:] = three(first).tobytes()
    return memory


def frozen(first):
    distribution = scipy.stats.norm(three(first), scale=2.0)
    distribution.random_state = 1
    return distribution


def saved(name, save, first):
    """The name of a new file in the working directory."""
    save(f"{first}{name}", three(first))
    return f"{first}{name}"


def boxed(value):
    box = np.empty(1, object)
    box[0] = value
    return box


def assigned(owner, value):
    owner.a = value
    return owner


def kept(value):
    KEPT.append(value)
    return value


def closure(value):
    return lambda: value
