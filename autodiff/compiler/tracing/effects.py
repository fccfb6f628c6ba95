"""Which calls, among those that are not followed, a replay may leave out; and random draws."""

import logging
import pickle
import random
import warnings
import weakref
from collections import deque
from pathlib import PurePath
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.follow.authors import Author, author, package_of
from autodiff.overloads.table import name_of
from gradients.errors import (
    ENGINE,
    INSTALLED,
    NUMERIC,
    Site,
    author_of,
    calling_frame,
    calling_site,
)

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
_GUARDED = (list, tuple, dict, set, deque, np.ndarray, np.generic, np.dtype, np.ufunc, weakref.ref)
_LEVELS = {logging.Logger.debug: logging.DEBUG, logging.Logger.info: logging.INFO}

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def of_call(callee: Any, args: Any, kwargs: Any) -> str | None:
    """Why this call has to be made every time, if it has to."""
    who, name = author(callee), getattr(callee, "__name__", "")
    is_container_method = getattr(callee, "__objclass__", None) in (list, dict, set, deque)
    if is_container_method or callee is logging.getLogger or _only_names_a_file(callee):
        return None
    if callee is warnings.warn and author_of[calling_frame(ENGINE).f_code.co_filename] == NUMERIC:
        return None  # NumPy's and SciPy's own, such as a deprecation: the recording issues it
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
    if isinstance(owner, _GUARDED + GENERATORS) or package_of(type(owner)) in ("re", "builtins"):
        return hasattr(owner, "__next__")
    return not hasattr(owner, "__dict__") or author(type(owner)) is not Author.PYTHON


def deciding_query(callee: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    """A function and its arguments, such that while its answer stays the call may be left out."""
    if callee is np.geterr or (callee is np.seterr and "raise" not in (*args, *kwargs.values())):
        return np.geterr, ()
    if callee is logging.Logger.getEffectiveLevel or callee is logging.Logger.isEnabledFor:
        return callee, (*args, *kwargs.values())
    level = _LEVELS.get(callee) if type(callee) is FunctionType else None
    if level is not None and not args[0].isEnabledFor(level):
        return logging.Logger.isEnabledFor, (args[0], level)
    return None


def _only_names_a_file(callee: Any) -> bool:
    if isinstance(callee, type):
        return issubclass(callee, PurePath)
    return getattr(callee, "__qualname__", "").startswith("PurePath")


class Draws:
    """Older random generators. A draw shows as a change of state, whatever code made it."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Any, str, bytes | None]] = {}
        self._sites: dict[int | None, Site] = {}  # where each was first used; None for any
        self.watch(np.random.mtrand._rand, "np.random")

    def watch(self, generator: Any, text: str) -> None:
        if id(generator) not in self._watched:
            self._watched[id(generator)] = generator, text, _state_of(generator)

    def touched(self, owner: Any, name: str) -> None:
        if id(owner) in self._watched:
            self._sites.setdefault(id(owner), calling_site(INSTALLED))
        elif owner is np.random or owner is random or name == "rvs":
            self._sites.setdefault(None, calling_site(INSTALLED))

    def called(self, callee: Any, args: Any) -> None:
        package = package_of(callee)
        if package in ("random", "_random"):
            # Not watched from the start: other threads, such as Dask's, draw from it all the time.
            self.watch(random._inst, "random")  # type: ignore[attr-defined]
        if args and id(args[0]) in self._watched:
            self.touched(args[0], "")
            if package == "copy":  # draws from the copy depend on a state that no guard sees
                self._watched[id(args[0])] = (*self._watched[id(args[0])][:2], None)

    def first(self) -> tuple[str, Site | None] | None:
        """A generator that has been drawn from, and where, if that is known."""
        for generator, text, state in self._watched.values():
            if state is None or _state_of(generator) != state:
                return text, self._sites.get(id(generator)) or self._sites.get(None)
        return None


def _state_of(generator: Any) -> bytes | None:
    if isinstance(generator, random.SystemRandom):
        return None
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator)
