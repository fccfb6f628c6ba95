"""Which calls, among those that are not followed, a replay may leave out."""

import pickle
import random
from collections import deque
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.follow.authors import Author, author, package_of
from autodiff.overloads.table import name_of

_PURE_MODULES = frozenset(
    """builtins math cmath operator _operator itertools functools _functools collections
    _collections copy copyreg dataclasses typing numbers abc _abc enum re contextlib string inspect
    types textwrap fractions decimal statistics bisect _bisect heapq _heapq weakref _weakref json
    struct _struct hashlib _hashlib zlib array pprint reprlib keyword unicodedata posixpath
    contextvars _contextvars warnings importlib random _random""".split()  # noqa: SIM905
)
_IMPURE_NAMES = frozenset(
    """print input open exec eval globals breakpoint warn warn_explicit load loadtxt genfromtxt
    fromfile fromregex memmap save savez savez_compressed savetxt tofile dump loadmat savemat
    seterr""".split()  # noqa: SIM905
)
_EDITS = frozenset(
    """append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse
    rotate update setdefault add discard""".split()  # noqa: SIM905
)
_SEEDED = (np.random.default_rng, np.random.RandomState, np.random.SeedSequence, random.Random)


def of_call(callee: Any, args: Any, kwargs: Any) -> str | None:
    """Why this call has to be made every time, if it has to."""
    who, name = author(callee), getattr(callee, "__name__", "")
    is_container_method = getattr(callee, "__objclass__", None) in (list, dict, set, deque)
    if is_container_method:
        return None
    if name in _IMPURE_NAMES or who is Author.COMPILED:
        return f"it calls {name_of(callee)}"
    if who is Author.STANDARD and package_of(callee) not in _PURE_MODULES:
        return f"it calls {name_of(callee)}"
    seeds = callee in _SEEDED or (
        isinstance(callee, type) and issubclass(callee, np.random.BitGenerator)
    )
    if seeds and all(seed is None for seed in (*args, *kwargs.values())):
        return f"it calls {name_of(callee)} without a seed"
    if callee is np.errstate and "raise" in kwargs.values():
        return "it asks NumPy to raise floating-point errors"
    if name == "seed" and not isinstance(
        next(iter(args), None), np.random.RandomState | random.Random
    ):
        return "it seeds a global random generator"
    return None


def edits_its_owner(callee: Any) -> bool:
    owner = getattr(callee, "__objclass__", None)
    return owner in (list, dict, set, deque) and callee.__name__ in _EDITS


def ignores_contents(callee: Any) -> bool:
    return callee in (len, id, callable, isinstance, issubclass, type, super, range)


def has_hidden_state(owner: Any) -> bool:
    """Whether a compiled method of this older object may depend on something unguarded."""
    guarded = (
        list,
        tuple,
        dict,
        set,
        deque,
        bytearray,
        np.ndarray,
        np.ufunc,
        FunctionType,
        MethodType,
    )
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    if isinstance(owner, guarded + generators) or package_of(type(owner)) in ("re", "builtins"):
        return hasattr(owner, "__next__")
    return not hasattr(owner, "__dict__") or author(type(owner)) is not Author.PYTHON


def state_of(generator: Any) -> bytes:
    if isinstance(generator, random.SystemRandom):
        return random.SystemRandom().randbytes(8)  # never the same twice
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator)
