"""Sources: calls that give other numbers each time, which are draws and clocks.

Each is an operation of the trace that calls back into Python. A count passes from one to the next,
so that no pass of the compiler can drop, merge or reorder them. If a later guard fails, the
generators are put back, and the recording that follows draws the same numbers.
"""

import pickle
import random
import threading
import time
import timeit
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from autodiff.compiler.effects.recipes import Fixed, Frame, Made, Recipe, is_constant
from autodiff.compiler.effects.substitutes import convert, value_of
from autodiff.compiler.effects.texts import Texts
from autodiff.compiler.guards import draws, effects
from autodiff.overloads.opaque import is_numeric
from autodiff.overloads.table import name_of
from autodiff.tape import PYTHON_DTYPES, Tensor, concretise_shape, lift, pytrees, snapshot, wrap
from autodiff.tape.context import context, unfollowed
from autodiff.tape.extend import Node
from gradients.errors import Site, calling_site
from gradients.origins import INSTALLED
from gradients.primitive import Primitive
from gradients.regions import OPERAND, filled

CLOCKS = frozenset(
    {
        *(time.time, time.perf_counter, time.monotonic, time.process_time, time.thread_time),
        *(time.time_ns, time.perf_counter_ns, time.monotonic_ns, time.process_time_ns),
        *(time.sleep, time.strftime, time.ctime, timeit.default_timer, uuid.uuid1, uuid.uuid4),
        *(datetime.now, datetime.utcnow, datetime.today, date.today),
    }
)
_OBJECTS = (str, date, timedelta, uuid.UUID)


class Running(threading.local):
    """The frame of the replay that this thread is in. Without one, sources give `recorded`."""

    frame: Frame | None = None

    def __init__(self, recorded: list[list[Any]]) -> None:
        self.recorded = recorded


@dataclass(frozen=True)
class _Found:
    """Among a source's arguments: an object that each replay has to find."""

    find: Recipe


@dataclass(frozen=True)
class _Request:
    """A source's call, with a gap for each array and traced number."""

    function: Any
    structure: Any
    leaves: tuple[Any, ...]

    def __call__(self, operands: Sequence[Any], frame: Frame) -> Any:
        leaves = filled(self.leaves, operands) if operands else self.leaves
        found = [leaf.find(frame) if type(leaf) is _Found else leaf for leaf in leaves]
        args, kwargs = self.structure.unflatten(found)
        return self.function(*args, **kwargs)


def _read(count: Any, *operands: Any, call: _Request, form: Any, running: Running) -> Any:
    """The next count, and the numbers of the result. `form` is None if that is an object."""
    frame = running.frame
    if frame is None:
        return count + 1, *running.recorded[count]
    result = call(operands, frame)
    if form is None:
        frame.made[int(count)] = result
        return (count + 1,)
    numbers, nesting = pytrees.flatten(result)
    if (nesting, *map(type, numbers)) != form:
        raise ValueError("the result has another form than when it was recorded")
    return count + 1, *numbers


_source = Primitive("draw or clock", _read, builtin=False)


class Sources:
    """The sources of one recording.

    Attributes:
        drawn: By id, each captured generator that has been drawn from.
    """

    def __init__(self, texts: Texts) -> None:
        self.texts, self.recipes, self.tracer = texts, texts.recipes, texts.tracer
        self.draws = self.recipes.state.draws
        self.running = Running([])
        self.drawn: dict[int, Any] = {}
        self.new: dict[int, tuple[Any, Any]] = {}  # generators made by sources, with first states
        self._count: Any = None
        self._site: Site | None = None  # of the first draw
        self._made: list[tuple[Any, Any, Any, bytes]] = []  # the draws, with their results

    def generator_of(self, callee: Any, args: Any) -> Any:
        """The generator that this call draws from, unless the function has seeded a new one."""
        if callee is np.random.seed:
            return draws.NUMPYS
        if not (args and issubclass(type(args[0]), draws.GENERATORS)):
            return None
        generator, name = args[0], getattr(callee, "__name__", "_")
        if generator is draws.PYTHONS:
            self.draws.watch(generator, "random")
        if name.startswith("_") or "state" in name or isinstance(generator, random.SystemRandom):
            return None
        is_method = getattr(type(generator), name, None) is callee
        return generator if is_method and self._is_lasting(generator) else None

    def draw(self, generator: Any, callee: Any, args: Any, kwargs: Any) -> Any:
        """Make a draw, and record it. NotImplemented if a replay could not repeat it."""
        if isinstance(generator, random.Random):  # it would hand back the very arrays
            if any(np.ndim(x) for x in pytrees.flatten(args[1:])[0] if isinstance(x, np.ndarray)):
                return NotImplemented
        if callee.__name__ == "seed" and all(x is None or x is generator for x in args):
            return NotImplemented
        result = self.read(callee, args, kwargs, is_draw=True)
        if result is not NotImplemented and id(generator) not in self.new:
            self.drawn[id(generator)] = generator
        return result

    def read(self, callee: Any, args: Any, kwargs: Any, is_draw: bool = False) -> Any:
        """Make a call, and record it. NotImplemented if a replay could not pass its arguments."""
        leaves, structure = pytrees.flatten((tuple(args), kwargs))
        leaves = list(map(lift, leaves))
        gaps = tuple(map(self._gap, leaves))
        if any(gap is NotImplemented for gap in gaps):
            return NotImplemented
        args, kwargs = structure.unflatten(snapshot(concretise_shape(value_of(x))) for x in leaves)
        try:
            with self.draws.seeding():
                result = unfollowed(callee, *args, **kwargs)
        except Exception as error:
            self.tracer.effect(effects.after_error(error))
            raise
        if is_draw:
            self._site = self._site or calling_site(INSTALLED)
            self._made.append((callee, args, kwargs, pickle.dumps(result)))
        is_object = not is_draw and isinstance(result, (*_OBJECTS, np.random.Generator))
        numbers, nesting = pytrees.flatten(None if is_object else result)
        if not all(map(_is_number, numbers)):
            way_out = "Draw an index instead." if is_draw else "Use time.time()."
            self.tracer.effect(f"{name_of(callee)} gives something other than numbers\n{way_out}")
            return result
        attrs = {"call": _Request(callee, structure, gaps), "running": self.running}
        attrs["form"] = None if is_object else (nesting, *map(type, numbers))
        operands = [leaf for leaf, gap in zip(leaves, gaps) if gap is OPERAND]
        traced = self._record(attrs, operands, numbers, alone=not is_draw)
        return self._object(result) if is_object else nesting.unflatten(traced)

    def finder(self, generator: Any) -> Recipe:
        is_known = self.recipes.state.path(generator) or id(generator) in self.new
        return self.recipes.of(generator if is_known else Fixed(generator))

    def _is_lasting(self, value: Any) -> bool:
        return id(value) in self.new or self.draws.text(value) is not None

    def _gap(self, leaf: Any) -> Any:
        if issubclass(type(leaf), Tensor) or is_numeric(leaf):
            return OPERAND
        if type(self.recipes.origins.get(id(leaf), (None, None))[1]) is Made:
            return _Found(self.recipes.of(leaf))
        if self._is_lasting(leaf):
            return _Found(self.finder(leaf)) if self.recipes.state.path(leaf) else leaf
        return leaf if is_constant(leaf) else NotImplemented

    def _record(self, attrs: Any, operands: list[Any], numbers: list[Any], alone: bool) -> Any:
        """`alone` keeps it from moving past kernels, whose time a clock is there to tell."""
        tracer = self.tracer
        self.running.recorded.append(list(map(snapshot, numbers)))
        inputs = [
            self._count or tracer.trace.constant(np.int64(0)),
            *map(tracer.place_of, operands),
        ]
        numbers = list(map(snapshot, numbers))
        self._count, *places = map(tracer.fresh, [np.int64(0), *numbers])
        if alone:
            tracer.cut()
        tracer.emit(_source, attrs, inputs, [self._count, *places])
        if alone:
            tracer.cut()
        nodes = [Node(number, tracer.singleton or ()) for number in numbers]
        for node, place in zip(nodes, places):
            tracer.settle(node, place)
        return map(wrap, numbers, nodes)

    def _object(self, result: Any) -> Any:
        made = Made(len(self.running.recorded) - 1)
        if type(result) is not np.random.Generator:
            listener = self.texts.use if type(result) is str else self._use
            return self.texts.add(result, made, None, listener)
        self.new[id(result)] = result, draws.state_of(result)
        self.recipes.origins[id(result)] = result, made
        return result

    def _use(self, function: Any, args: Any, kwargs: Any) -> Any:
        """The listener of a date or the like. What it computes is another source."""
        is_heard = function is not convert and context.tracer is self.tracer
        result = self.read(function, args, kwargs) if is_heard else NotImplemented
        return self.texts.use(function, args, kwargs) if result is NotImplemented else result

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A block in which the generators are as the call found them.

        The recorded draws are then made again. They have to give the same numbers and end in the
        same states, or else the call has used a generator in some other way too.
        """
        first = [(x, self.draws.first_state(x)) for x in self.drawn.values()]
        first += self.new.values()
        last = [(generator, draws.state_of(generator)) for generator, _ in first]
        try:
            for generator, state in reversed(first):
                draws.set_state(generator, state)
            yield
            repeated = all(pickle.dumps(f(*a, **k)) == result for f, a, k, result in self._made)
            if not (repeated and all(draws.has_state(*pair) for pair in last)):
                self.tracer.effect(
                    "it uses a random generator both for draws and in some other way\n"
                    "Draw through the generator's own methods, or before the call.",
                    self._site,
                )
        finally:
            for generator, state in last:
                draws.set_state(generator, state)


def _is_number(value: Any) -> bool:
    if type(value) is int:
        return abs(value) < 2**63
    return (
        type(value) in PYTHON_DTYPES or is_numeric(value) or isinstance(value, np.number | np.bool_)
    )
