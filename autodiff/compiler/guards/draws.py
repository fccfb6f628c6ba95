"""Random draws during a recording: from captured generators, or from the system's entropy."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from autodiff.follow import swaps
from autodiff.follow.source import is_instrumented
from autodiff.tape.context import context
from gradients.errors import Site, calling_site
from gradients.origins import INSTALLED, NUMERIC, file_origin, package_of

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
NUMPYS, PYTHONS = np.random.rand.__self__, random.random.__self__  # type: ignore[attr-defined]

# Every unseeded NumPy generator is seeded through this method, whichever library makes it.
_ENTROPY: Any = random.SystemRandom.getrandbits
_read_entropy = FunctionType(_ENTROPY.__code__, _ENTROPY.__globals__)


class Draws:
    """Notices random draws, whatever code makes them, by the state of captured generators."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Any, str, Any]] = {}
        self._sites: dict[int | None, Site] = {}  # where each was first used; None for any
        self._unseeded: Site | None = None
        self._seeding_legacy = self._seeding = False
        self.watch(NUMPYS, "np.random")

    def open(self) -> None:
        swaps.swap(_ENTROPY, _noticed_getrandbits.__code__, self)

    def close(self) -> None:
        swaps.restore(_ENTROPY, self)

    def watch(self, generator: Any, text: str) -> None:
        if id(generator) not in self._watched:
            self._watched[id(generator)] = generator, text, state_of(generator)

    def text(self, value: Any) -> str | None:
        """The name of `value`, if it is a captured generator."""
        return self._watched[id(value)][1] if id(value) in self._watched else None

    def first_state(self, generator: Any) -> Any:
        return self._watched[id(generator)][2]

    @contextmanager
    def seeding(self) -> Iterator[None]:
        """A block whose reads of the system's entropy each replay repeats."""
        try:
            self._seeding = True
            yield
        finally:
            self._seeding = False

    def touched(self, owner: Any, name: str) -> None:
        if id(owner) in self._watched:
            self._sites.setdefault(id(owner), calling_site(INSTALLED))
        elif owner is np.random or owner is random or name == "rvs":
            self._sites.setdefault(None, calling_site(INSTALLED))

    def called(self, callee: Any, args: Any) -> None:
        self._seeding_legacy = callee is np.random.RandomState
        if package_of(callee) in ("random", "_random"):
            # Not watched from the start: other threads, such as Dask's, draw from it all the time.
            self.watch(PYTHONS, "random")
        if args and id(args[0]) in self._watched:
            if getattr(callee, "__name__", "") == "spawn":  # it leaves the state as it is
                self._unseeded = self._unseeded or calling_site(INSTALLED)
            self.touched(args[0], "")

    def entropy(self) -> None:
        """The system's entropy is being read."""
        if self._seeding or self._seeding_legacy:  # RandomState(seed) overwrites what it reads
            self._seeding_legacy = False
            return
        for frame, _ in walk_stack(sys._getframe(1)):
            if _discards_entropy(frame):
                return
            if is_instrumented(frame.f_code) and file_origin[frame.f_code.co_filename] != NUMERIC:
                break
        self._unseeded = self._unseeded or calling_site(INSTALLED)

    def first(self) -> tuple[str, Site | None] | None:
        """A generator that has been drawn from, and where, if that is known."""
        for generator, text, state in self._watched.values():
            if state is None or not has_state(generator, state):
                return text, self._sites.get(id(generator)) or self._sites.get(None)
        return self._unseeded and ("a generator without a seed", self._unseeded)


def _noticed_getrandbits(self: Any, k: int) -> int:
    """Lends its code to `SystemRandom.getrandbits`, and so runs among the globals of `random`."""
    from autodiff.compiler.guards.draws import getrandbits

    return getrandbits(self, k)


def getrandbits(source: random.SystemRandom, count: int) -> int:
    if context.tracer is not None:
        context.tracer.captures.entropy()
    return int(_read_entropy(source, count))


def _discards_entropy(frame: FrameType) -> bool:
    """Whether this function is known to make a generator whose first state does not matter."""
    name = frame.f_code.co_qualname
    if frame.f_globals.get("__name__", "").startswith("scipy.sparse.linalg._eigen"):
        return True  # any start vector leads to the same spectrum
    if name == "check_random_state":
        return frame.f_locals.get("seed") is not None
    if name in ("Sobol.__init__", "Halton.__init__"):
        return not frame.f_locals.get("scramble", True) and not frame.f_locals.get("optimization")
    return name in ("<module>", "__bit_generator_ctor")  # an import; a copy of a generator


def state_of(generator: Any) -> Any:
    """What `set_state` takes. None for a generator that reads the system's entropy."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def has_state(generator: Any, state: Any) -> bool:
    return pickle.dumps(state_of(generator)) == pickle.dumps(state)
