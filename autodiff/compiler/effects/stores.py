"""Stores: what a call has left in captured attributes, globals, cells and containers.

Their contents are compared before and after the recorded call, and a replay writes the final
content of those that changed. A number that the function is known to change, such as a counter, has
to be an input, so the recording that first sees a change is void, and only teaches the next.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Number
from operator import is_
from types import ModuleType
from typing import Any

from autodiff.compiler.effects.histories import History
from autodiff.compiler.effects.recipes import Call, Fixed
from autodiff.compiler.guards.captured_state import CapturedState, item_text
from autodiff.compiler.guards.check import ABSENT, Path
from autodiff.tape import Tensor, raw_value, walker
from autodiff.tape.context import context
from gradients.errors import Site, calling_site
from gradients.origins import INSTALLED

_MUTABLE = (list, dict, set, deque)
_HISTORY, _SLOT = -1, -2

Changing = dict[str, int]
"""By text, what earlier recordings changed: a slot, a history, or a container of that length."""


@dataclass
class Slot:
    """An attribute, a global or a cell.

    Attributes:
        holder: The object, the namespace or the cell that it is part of.
        initial: What it held before the call.
        given: What the function found there, which may be the input for `initial`.
        is_stored: The function is known to have stored to it.
        may_be_stored: A function that was called has a statement that stores to it.
        is_guarded: `initial` is a guard or an input.
        guard: Guards `initial`, if nothing has had to, since no such function reads it.
    """

    holder: Any
    name: str
    text: str
    initial: Any = ABSENT
    given: Any = ABSENT
    is_stored: bool = False
    may_be_stored: bool = False
    is_guarded: bool = False
    guard: Callable[[], None] | None = None

    def read(self) -> Any:
        space = self.holder if type(self.holder) is dict else walker.attributes(self.holder)
        return space.get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        is_namespace = type(self.holder) is dict
        if value is not ABSENT:
            (dict.__setitem__ if is_namespace else walker.set_attribute)(
                self.holder, self.name, value
            )
        elif self.read() is not ABSENT:
            base = type if issubclass(type(self.holder), type) else object
            (dict.__delitem__ if is_namespace else base.__delattr__)(self.holder, self.name)  # type: ignore[operator]

    def give(self, value: Any) -> None:
        self.write(value)
        self.given = value

    def has_changed(self) -> bool:
        return self.is_stored or (self.may_be_stored and self.read() is not self.given)

    def is_replaced(self) -> bool:
        """Whether a load now finds something that the call has put there."""
        return (now := self.read()) is not ABSENT and (self.is_stored or now is not self.initial)


@dataclass
class Contents:
    """A container, with its `walker.contents` before the call and as the function found them."""

    container: Any
    path: Path
    initial: list[Any]
    given: list[Any]
    may_be_edited: bool

    def has_changed(self) -> bool:
        return self.may_be_edited and not _are_same(walker.contents(self.container), self.given)

    def differs(self) -> bool:
        return self.has_changed() or not _are_same(self.given, self.initial)

    def changed_items(self) -> list[tuple[Any, Any]] | None:
        """The keys or indices that have another item, with that. None if more has changed."""
        final, keys = walker.contents(self.container), walker.keys(self.container)
        first = len(keys or ())
        if len(final) != len(self.given) or issubclass(type(self.container), set):
            return None
        if not _are_same(final[:first], self.given[:first]):
            return None
        rows = zip(keys or range(len(final)), final[first:], self.given[first:])
        return [(label, new) for label, new, old in rows if new is not old]


class Stores:
    """The slots, containers and histories of one recording."""

    def __init__(self, state: CapturedState, changing: Changing) -> None:
        self.state, self.changing = state, changing
        self.histories: dict[int, History] = {}  # by the id of the list, and by that of its proxy
        self.sites: dict[str, Site] = {}  # where the function changed what, by its text
        self.can_learn = True
        self.solving = 0  # how many solvers are running
        self._slots: dict[tuple[int, str], Slot] = {}
        self._containers: dict[int, Contents] = {}

    def is_live(self) -> bool:
        """Whether what runs now happens once in each call, and not as often as a solver likes."""
        tracer = self.state.tracer
        return context.tracer is tracer and tracer.active and not self.solving

    # What the guards tell us.

    def slot(self, holder: Any, name: str, text: str) -> Slot:
        holder = vars(holder) if type(holder) is ModuleType else holder
        if (id(holder), name) not in self._slots:
            slot = self._slots[id(holder), name] = Slot(holder, name, text)
            slot.initial = slot.given = slot.read()
        return self._slots[id(holder), name]

    def is_replaced(self, holder: Any, name: str) -> bool:
        slot = self._slots.get((id(vars(holder) if type(holder) is ModuleType else holder), name))
        return slot is not None and slot.is_replaced()

    def takes_as_history(self, value: Any, path: Path) -> bool:
        if self.changing.get(path.text) != _HISTORY or type(value) not in (list, deque):
            return False
        history = History(self.state, value, path)
        self.histories[id(value)] = self.histories[id(history.proxy)] = history
        return True

    def container(self, value: Any, path: Path, items: list[Any], is_copy: bool = False) -> None:
        """The function is to find `items` in `value`, which may be a copy of an argument."""
        if issubclass(type(value), _MUTABLE):
            initial, given = walker.contents(value), [*(walker.keys(value) or ()), *items]
            if not _are_same(initial, given):
                walker.refill(value, given)
            is_suspect = is_copy or path.text in self.changing
            self._containers[id(value)] = Contents(value, path, initial, given, is_suspect)

    def edit(self, container: Any) -> None:
        if (each := self._containers.get(id(container))) is not None:
            each.may_be_edited = True
            self.sites.setdefault(each.path.text, calling_site(INSTALLED))

    # What has changed.

    def changed(self) -> tuple[list[Slot], list[Contents], list[History]]:
        return (
            [slot for slot in self._slots.values() if slot.has_changed()],
            [each for each in self._containers.values() if each.has_changed()],
            list(dict.fromkeys(self.histories.values())),
        )

    def is_within(self, result: Any) -> bool:
        """Whether `result` holds a captured container that may have been edited."""
        known = self._containers.keys() | self.histories.keys()
        return any(id(x) in known for x in walker.walk([result], walker.items))

    def version(self) -> list[Any]:
        """Objects that stay the same for as long as nothing more changes."""
        slots, containers, histories = self.changed()
        edited = [each.container for each in containers] + [each.real for each in histories]
        return [*(x.read() for x in slots), *(x for each in edited for x in walker.contents(each))]

    def learn(self) -> str | None:
        """Note in `changing` what has changed. Returns the text that makes the recording void."""
        slots, containers, histories = self.changed()
        found = {slot.text: _SLOT for slot in slots}
        for each in containers:
            found |= self._lesson(each)
        found |= {x.path.text: len(x.initial) for x in histories if not x.has_only_grown()}
        if not self.can_learn:
            return None
        guarded = set(self.state.guards.texts)
        new = [text for text in found if self.changing.get(text, _HISTORY) == _HISTORY]
        self.changing |= found
        return next(filter(guarded.__contains__, new), None)

    def _lesson(self, each: Contents) -> Changing:
        container, text, before = each.container, each.path.text, len(each.initial)
        known, grew = self.changing.get(text), len(walker.contents(container)) > before
        if known in (None, _SLOT) and type(container) in (list, deque):
            if grew or getattr(container, "maxlen", None) == before:
                return {text: _HISTORY}
        if grew and known is not None and 0 <= known < before:
            way_out = "Append to a list, and read only its length or its last entries."
            reason = f"it adds to {text} and may read all of it\n{way_out}"
            self.state.tracer.effect(reason, self.sites.get(text), may_settle=True)
        numbers = [label for label, new in each.changed_items() or () if isinstance(new, Number)]
        return {item_text(text, label): _SLOT for label in numbers} | {text: before}

    def calls(self) -> list[Call]:
        """What a replay does to make the same changes."""
        for slot in list(self._slots.values()):
            if slot.guard is not None and not slot.has_changed():
                slot.guard()  # it may have been given the very object that it held
        slots, containers, histories = self.changed()
        calls = list(map(self._store, slots))
        for each in containers:
            if (items := each.changed_items()) is None:
                calls.append(Call(walker.refill, (each.path, walker.contents(each.container)), {}))
            else:
                base: Any = next(
                    kind for kind in _MUTABLE if issubclass(type(each.container), kind)
                )
                calls += [Call(base.__setitem__, (each.path, *item), {}) for item in items]
        grown = [each for each in histories if each.added]
        calls += [Call(type(each.real).extend, (each.path, each.added), {}) for each in grown]
        edited = [each.container for each in containers] + [each.real for each in grown]
        self._guard_aliases([slot.holder for slot in slots] + edited)
        return calls

    def _store(self, slot: Slot) -> Call:
        if (final := slot.read()) is ABSENT:
            reason = f"it deletes {slot.text}\nSet it to None instead."
            self.state.tracer.effect(reason, self.sites.get(slot.text))
        write = dict.__setitem__ if type(slot.holder) is dict else walker.set_attribute
        return Call(
            write, (self.state.path(slot.holder) or Fixed(slot.holder), slot.name, final), {}
        )

    def _guard_aliases(self, changed: list[Any]) -> None:
        """A store must reach no other captured object than it did when it was recorded."""
        paths = {type(value): path for value in changed if (path := self.state.path(value))}
        copies = [x for x in self._containers.values() if not self.state.path(x.container)]
        known = [*self.state.objects.values(), *[(x.container, x.path) for x in copies]]
        for kind, path in paths.items():
            self.state.keep_apart([each for value, each in known if type(value) is kind], path)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A block in which captured state is as the call found it, if we know of all changes."""
        steps: list[tuple[Callable[[Any], None], Any, Any]] = []
        for slot in self._slots.values():
            if slot.has_changed() or slot.given is not slot.initial:
                steps.append((slot.write, slot.initial, slot.read()))
        edited = [(x.container, x.initial) for x in self._containers.values() if x.differs()]
        for value, initial in edited + [(x.real, x.initial) for x in self.changed()[2]]:
            steps.append((partial(walker.refill, value), initial, walker.contents(value)))
        try:
            for write, initial, _ in steps:
                write(initial)
            yield
        finally:
            for write, _, final in steps:
                write(final)

    def close(self) -> None:
        """Show the scope where Tensors may be. It never enters a library's class."""
        assert context.scope is not None
        for slot in self._slots.values():
            if slot.has_changed() or slot.given is not slot.initial:
                if type(final := slot.read()) is Tensor and issubclass(type(slot.holder), type):
                    slot.write(raw_value(final))
                context.scope.roots += slot.holder, final
        context.scope.roots += [x.container for x in self._containers.values() if x.differs()]
        for history in self.histories.values():
            history.close()
            context.scope.roots.append(history.real)


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))
