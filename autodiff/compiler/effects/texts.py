"""Text made of traced values, which a replay makes again and so need not guard.

The function gets a `Text`, and the recording keeps the call that made it. While it is only printed,
logged, stored or put into other text, a replay just repeats those calls. A question about it, such
as `len` or `==`, becomes a *check* that the answer stays. Any other use *exposes* it, and the
numbers in it become guards.
"""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.effects.recipes import Call, Made, Recipes, is_constant
from autodiff.compiler.effects.substitutes import (
    Listener,
    Substitute,
    convert,
    substitute,
    value_of,
)
from autodiff.follow import hooks
from autodiff.overloads.opaque import is_numeric
from autodiff.overloads.tools import spelled
from autodiff.tape import (
    Tensor,
    concretise,
    detached,
    is_tracked,
    lift,
    raw_value,
    snapshot,
    walker,
)
from autodiff.tape.context import context, unfollowed
from gradients.errors import Site, calling_site
from gradients.origins import INSTALLED, is_generated, package_of

_PRINT_OPTIONS = object()  # among the parts of a text that shows an array


class NotData(Exception):
    """A value is more than numbers and text in built-in containers."""


class Check(NamedTuple):
    """A replay is right only if `call` gives `answer`."""

    call: Call
    answer: Any
    site: Site


class Texts:
    """The texts of one recording, and the other substitutes that may go into them.

    Attributes:
        libraries: How many calls of libraries are running. Their compiled code could read a Text
            unheard, so none is made meanwhile.
    """

    def __init__(self, recipes: Recipes) -> None:
        self.recipes, self.tracer = recipes, recipes.state.tracer
        self.made: dict[int, Substitute] = {}
        self.checks: list[Check] = []
        self.libraries = 0
        # By the id of a substitute: the Tensors and substitutes in it. None if it is never twice
        # the same, as the time.
        self._parts: dict[int, list[Any] | None] = {}
        self._print_options = np.get_printoptions()

    def add(self, value: Any, origin: Call | Made, parts: Any, listener: Listener) -> Substitute:
        """What the function gets for `value`, which a replay gets from `origin`."""
        made = substitute(value, listener)
        self.made[id(made)], self._parts[id(made)] = made, parts
        self.recipes.origins[id(made)] = made, origin
        return made

    def make(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a pure function of text. NotImplemented if a replay need not, or cannot."""
        if context.tracer is not self.tracer:
            return NotImplemented
        varying: list[Any] = []
        try:
            call = Call(function, *self.frozen((tuple(args), kwargs), varying))
        except (NotData, RecursionError):
            return NotImplemented
        if not varying:
            return NotImplemented
        result, call = NotImplemented, call._replace(function=self.as_now(function, varying))
        try:
            result = unfollowed(function, *plain(call.args), **plain(call.kwargs))
        finally:
            found = self._kept(call, result, varying, function is convert)
        if type(result) is str:
            spelled(args, result)
        return found

    def _kept(self, call: Call, result: Any, varying: list[Any], is_conversion: bool) -> Any:
        """What the function gets for the `result` of `call`."""
        kind, site = type(result), calling_site(INSTALLED)
        if kind in (str, re.Match) and not (self.libraries or is_conversion):
            if kind is re.Match:
                self.checks.append(Check(Call(bool, (call,), {}), True, site))
            return self.add(result, call, varying, self.use)
        is_volatile = any(self._parts.get(id(x), ()) is None for x in self._within(varying))
        if kind in (bool, type(None)) or (kind is int and not is_volatile):
            self.checks.append(Check(call, result, site))
        else:
            for value in varying:
                self.expose(value)
        return result

    def use(self, function: Any, args: Any, kwargs: Any) -> Any:
        """The listener of a Text."""
        result = self.make(function, args, kwargs)
        if result is not NotImplemented:
            return result
        for value in walker.leaves(args):
            if id(value) in self.made:
                self.expose(value)
        self.libraries += 1
        try:
            return function(*walker.mapped(args, value_of), **kwargs)
        finally:
            self.libraries -= 1

    def frozen(self, value: Any, varying: list[Any]) -> Any:
        """A copy of `value` that later writes leave alone. Adds to `varying` what may differ."""
        value = lift(value)
        kind = type(value)
        if id(value) in self.made:
            varying.append(value)
        elif kind is Tensor or is_numeric(value):
            varying += [_PRINT_OPTIONS] * bool(value.ndim)
            if not is_tracked(value):
                return snapshot(concretise(value))
            varying.append(value := detached(value))
        elif kind in (list, tuple, dict) or (issubclass(kind, tuple) and _shows_fields(kind)):
            self.tracer.captures.expose(value)
            if not walker.ATOMS.issuperset(map(type, walker.keys(value) or ())):
                raise NotData
            return walker.rebuilt(
                value, [self.frozen(x, varying) for x in walker.items(value) or ()]
            )
        elif _shows_fields(kind) and context.follower is not None:
            load = partial(getattr, hooks.attributes(value, ""))
            names = [field.name for field in dataclasses.fields(value)]
            fields = {name: self.frozen(load(name), varying) for name in names}
            return Call(partial(_record, kind), (), fields)
        elif not is_constant(value):
            raise NotData
        return value

    def as_now(self, function: Any, varying: list[Any]) -> Any:
        """`function`, under the print options that the call has set, if it shows an array."""
        if not any(part is _PRINT_OPTIONS for part in varying):
            return function
        if (options := np.get_printoptions()) == self._print_options:
            return function
        self._guard_print_options()
        return partial(_under_options, options, function)

    def _guard_print_options(self) -> None:
        self.tracer.captures.cached(np.get_printoptions, (), {}, self._print_options)

    def expose(self, value: Any) -> None:
        """`value`, a Tensor or one of those `made`, is about to be read in some other way."""
        for part in self._within([value]):
            if type(part) is Tensor:
                concretise(part)
            elif part is _PRINT_OPTIONS:
                self._guard_print_options()
            elif self._parts[id(part)] is None:
                self.tracer.effect(
                    "it computes with a date, a UUID or the like\n"
                    "Only print or store it, or use time.time(), which is a number."
                )

    def _within(self, values: list[Any]) -> Iterator[Any]:
        return walker.walk(values, lambda x: self._parts.get(id(x)))


def plain(frozen: Any) -> Any:
    """What is `frozen`, with the plain values of the recorded call."""

    def leaf(value: Any) -> Any:
        if type(value) is Call:
            return value.function(**plain(value.kwargs))
        return raw_value(value) if type(value) is Tensor else value_of(value)

    return walker.mapped(frozen, leaf, lambda x: None if type(x) is Call else walker.items(x))


def _shows_fields(kind: type) -> bool:
    """Whether it is a dataclass or a namedtuple whose text is Python's own."""
    spell = kind.__repr__
    if type(spell) is not FunctionType or kind.__str__ is not object.__str__:
        return False
    if issubclass(kind, tuple):
        return package_of(spell) == "collections"
    return dataclasses.is_dataclass(kind) and is_generated(spell)


def _record(kind: type, /, **fields: Any) -> Any:
    made: Any = object.__new__(kind)
    for name, value in fields.items():
        walker.set_attribute(made, name, value)
    return made


def _under_options(options: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with np.printoptions(**options):
        return function(*args, **kwargs)
