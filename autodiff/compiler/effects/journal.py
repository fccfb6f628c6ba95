"""`Journal`: takes over the calls that have effects during a recording, and ends in an Epilogue."""

import itertools
import operator
import pprint
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.compiler.effects.epilogue import Epilogue
from autodiff.compiler.effects.outputs import OUTPUTS, Outputs
from autodiff.compiler.effects.recipes import Call, Recipes
from autodiff.compiler.effects.sources import CLOCKS, Sources
from autodiff.compiler.effects.stores import Changing, Stores
from autodiff.compiler.effects.substitutes import Proxy, Substitute, release, value_of
from autodiff.compiler.effects.tables import Tables
from autodiff.compiler.effects.texts import Texts
from autodiff.compiler.guards import effects, objects
from autodiff.compiler.guards.captured_state import CapturedState
from autodiff.follow.text import format_value
from autodiff.overloads.table import invoke, lookup, name_of
from autodiff.tape import Tensor, is_tracked, walker
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import context, present_follower
from gradients.origins import FOLLOWED, NUMERIC, origin_of

Handler = Callable[[Any, Any, Any], Any]
"""Makes the call `callee(*args, **kwargs)` and records it, or returns NotImplemented."""

_MOST_LEAVES = 20_000  # each is an output of the compiled code
_MAKE_TEXT = (repr, ascii, str.format, pprint.pformat, np.array2string, np.array_str, np.array_repr)
_ASK_OF_TEXT = (bool, len, re.match, re.search, re.fullmatch, re.Pattern.match, re.Pattern.search)
_ROUTINES = frozenset(map(type, (*OUTPUTS, *CLOCKS, *_MAKE_TEXT, str, np.random.default_rng)))
_ON_TEXT = (operator.add, operator.iadd, operator.mod, operator.imod)


class Journal:
    """The effects of one recording. Start at `perform`."""

    def __init__(self, state: CapturedState, changing: Changing) -> None:
        self.state, self.tracer = state, state.tracer
        self.recipes, self.stores = Recipes(state), Stores(state, changing)
        self.texts = Texts(self.recipes)
        self.sources, self.outputs = Sources(self.texts), Outputs(self.texts)
        state.stores, state.tables = self.stores, Tables(state)
        self._counters: dict[int, Any] = {}  # by the id of an `itertools.count`: its next number
        self._handlers: dict[Any, Handler] = {
            **dict.fromkeys(OUTPUTS, self.outputs.make),
            **dict.fromkeys(CLOCKS, self.sources.read),
            **dict.fromkeys(_MAKE_TEXT, self.texts.make),
            **dict.fromkeys(_ASK_OF_TEXT, self._question),
            **dict.fromkeys(_ON_TEXT, self._operator),
            **dict.fromkeys((str, format, format_value), self._spelling),
            **{str.join: self._join, np.random.default_rng: self._generator, next: self._next},
        }

    def perform(self, callee: Any, args: Any, kwargs: Any, usual: Callable[..., Any]) -> Any:
        """A call of a library, which `usual` makes unless it is an effect that can be replayed."""
        histories = self.stores.histories
        if self.stores.is_live() and context.follower is not None:
            if args and id(args[0]) in histories and not kwargs:
                result = histories[id(args[0])].use(callee, args[1:])
            else:
                handler = self._handlers.get(callee) if type(callee) in _ROUTINES else None
                result = (handler or self._draw)(callee, args, kwargs)
            if result is not NotImplemented:
                return result
        if histories or self.texts.made:
            args, kwargs = self._without_substitutes(callee, args, kwargs)
        try:
            self.texts.libraries += 1
            if (entry := lookup(callee)) and entry.reason in ("solver", "refusal"):
                return self._solve(callee, args, kwargs, usual)
            result = usual(*args, **kwargs)
        finally:
            self.texts.libraries -= 1
        return histories[id(result)].proxy if id(result) in histories else result

    def expose(self, value: Any) -> None:
        """Code that we do not follow may read `value`."""
        if id(value) in self.stores.histories:
            self.stores.histories[id(value)].is_exposed = True
        elif id(value) in self.texts.made:
            self.texts.expose(value)
        elif id(value) in self.sources.new:
            self.tracer.effect("it hands on a generator whose seed changes\nMake it beforehand.")

    def exposed(self, value: Any) -> Any:
        """What `value` stands for, if it is a substitute, for code that may do anything with it."""
        if issubclass(type(value), Substitute):
            self.expose(value)
        return value_of(value)

    def _without_substitutes(self, callee: Any, args: Any, kwargs: Any) -> Any:
        adds = callee is operator.add or callee is operator.iadd
        if adds:  # it only moves what is in a list
            found = list(args)
        elif effects.only_moves(callee, args) or effects.edits_its_owner(callee):
            return args, kwargs
        else:
            found = list(walker.leaves((args, kwargs)))
        found = [value for value in found if issubclass(type(value), Substitute)]
        for value in found:
            self.expose(value)
        if not adds and Proxy in map(type, found):
            args, kwargs = walker.mapped((args, kwargs), value_of)
        return tuple(map(value_of, args)), {name: value_of(x) for name, x in kwargs.items()}

    def _solve(self, solver: Any, args: Any, kwargs: Any, usual: Callable[..., Any]) -> Any:
        before, count = self.stores.version(), len(self.tracer.effects)
        try:
            self.stores.solving += 1
            return usual(*args, **kwargs)
        finally:
            self.stores.solving -= 1
            if list(map(id, before)) != list(map(id, self.stores.version())):
                way_out = "Count or store outside the callback, from the solver's result."
                self.tracer.effect(f"a callback of {name_of(solver)} keeps state\n{way_out}")
            if len(self.tracer.effects) > count:  # it could not undo a dry run behind a Proxy
                self.stores.can_learn = False

    # Handlers.

    def _operator(self, callee: Any, args: Any, kwargs: Any) -> Any:
        return self.texts.make(callee, args, kwargs) if isinstance(args[0], str) else NotImplemented

    def _question(self, callee: Any, args: Any, kwargs: Any) -> Any:
        is_about_text = any(id(value) in self.texts.made for value in args)
        return self.texts.make(callee, args, kwargs) if is_about_text else NotImplemented

    def _spelling(self, callee: Any, args: Any, kwargs: Any) -> Any:
        """`str` or `format`. An object's own `__str__` may give a Text too."""
        if args and not kwargs and args[1:] in ((), ("",), ("", ""), ("s", "")):
            kind = type(args[0])
            method = kind.__repr__ if kind.__str__ is object.__str__ else kind.__str__
            if type(method) is FunctionType and objects.spells_itself(args[0], "__str__"):
                if callee is str or kind.__format__ is object.__format__:
                    return present_follower().resolve(method)(args[0])
        return self.texts.make(callee, args, kwargs)

    def _join(self, callee: Any, args: Any, kwargs: Any) -> Any:
        if len(args) != 2 or not isinstance(args[1], Iterator):
            return self.texts.make(callee, args, kwargs)
        self.tracer.captures.stepped(args[1])
        return present_follower().resolve(callee)(args[0], list(args[1]))

    def _draw(self, callee: Any, args: Any, kwargs: Any) -> Any:
        if type(callee) is FunctionType and origin_of(callee) is NUMERIC:
            is_draw = callee.__name__.endswith("rvs") or callee.__name__ == "check_random_state"
            if is_draw and lookup(callee) is None:  # its source ends in a generator's method
                return present_follower().source(callee)(*args, **kwargs)
        generator = self.sources.generator_of(callee, args)
        if generator is None or kwargs.get("out") is not None:
            return NotImplemented
        if callee.__name__ == "shuffle":  # by way of `permutation`
            entry = lookup(callee) if isinstance(args[-1], np.ndarray) else None
            return NotImplemented if entry is None else invoke(entry, args, kwargs)
        if scan((args, kwargs)) is Holds.WATCHED:
            return NotImplemented  # its overload comes back with plain parameters
        return self.sources.draw(generator, callee, args, kwargs)

    def _generator(self, callee: Any, args: Any, kwargs: Any) -> Any:
        """`default_rng` is a source unless its seed is a constant."""
        seeds = [*args, *kwargs.values()]
        if len(seeds) == 1 and type(seeds[0]) is np.random.Generator:
            return seeds[0]
        traced = (type(x) is Tensor and is_tracked(x) for x in walker.leaves(seeds))
        if any(seed is not None for seed in seeds) and not any(traced):
            return NotImplemented
        return self.sources.read(callee, args, kwargs)

    def _next(self, callee: Any, args: Any, kwargs: Any) -> Any:
        """An iterator in Python is followed. A captured `itertools.count` is a counter."""
        method = getattr(type(args[0]), "__next__", None) if len(args) == 1 else None
        if type(method) is FunctionType and origin_of(method) in FOLLOWED:
            return present_follower().resolve(method)(args[0])
        path = self.state.path(args[0]) if args and type(args[0]) is itertools.count else None
        if path is None or (number := _upcoming(args[0])) is None:
            return NotImplemented
        if id(args[0]) not in self._counters:
            guards = self.state.guards
            fetched = guards.fetch(f"{guards.name(_upcoming)}({path.name})", path.text)
            self._counters[id(args[0])] = self.state.lift(number, fetched)
        self.outputs.calls.append(Call(next, (path,), {}))
        next(args[0])
        found = self._counters[id(args[0])]
        self._counters[id(args[0])] = found + 1
        return found

    # The end of the recorded call.

    def epilogue(self, result: Any) -> Epilogue | None:
        """None if the call had no effects. Otherwise `Results` is to supply `recipes.leaves`."""
        calls = [*self.stores.calls(), *self.state.tables.calls(), *self.outputs.finish()]
        sources = self.sources
        has_text = self.texts.made or self.texts.checks
        if not (calls or has_text or sources.running.recorded or self.stores.histories):
            return None
        for history in self.stores.histories.values():
            self.recipes.origins[id(history.proxy)] = history.proxy, history.path
        generators = list(map(sources.finder, sources.drawn.values()))
        made = list(map(self.recipes.of, calls))
        checks = [(self.recipes.of(x.call), x.answer, x.site) for x in self.texts.checks]
        recipe = self.recipes.of(result)
        if len(self.recipes.leaves) > _MOST_LEAVES:
            way_out = "Put them into one array first."
            self.tracer.effect(f"it keeps or shows over {_MOST_LEAVES:,} values\n{way_out}")
            self.recipes.leaves.clear()
        return Epilogue(sources.running, generators, checks, made, recipe)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A block in which captured state is as the call found it."""
        with self.sources.undone(), self.stores.undone(), self.state.tables.undone():
            yield

    def close(self) -> None:
        for made in self.texts.made.values():
            release(made)
        self.stores.close()
        self.state.tables.close()


def _upcoming(counter: Any) -> int | None:
    """The next number of an `itertools.count` with steps of one, which only its text shows."""
    found = re.fullmatch(r"count\((\d{1,9})\)", repr(counter))
    return None if found is None else int(found[1])
