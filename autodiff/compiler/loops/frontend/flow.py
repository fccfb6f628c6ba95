"""Control flow: branches and loops of the IR, and what becomes of the slots where paths meet.

A jump is a slot like any other. The statements after one that may have happened go into a branch.
"""

from collections.abc import Callable, Collection
from enum import IntEnum
from functools import partial
from typing import Any

from autodiff.compiler.ir.steps import INDEX
from autodiff.compiler.loops.builder import Truth
from autodiff.compiler.loops.frontend import arrays, lists, records
from autodiff.compiler.loops.frontend.context import Context, Iteration, Outside
from autodiff.compiler.loops.frontend.forms import (
    NOTHING,
    Cells,
    Fixed,
    forms_in,
    parts_of,
    widened,
)
from autodiff.compiler.loops.frontend.indexing import as_int
from autodiff.compiler.loops.frontend.values import (
    DEAD,
    JUMP,
    KEYS,
    RESULT,
    Either,
    Made,
    Slot,
    View,
    is_list,
    same,
)
from autodiff.compiler.loops.ir import Address, Block, If, Int, Loop, Unstageable, Value

State = dict[Slot, Any]

LIKELY_TRIPS = 2**14
"""Of an outer loop about which nothing is known."""

PENDING_JUMP = Slot(None, JUMP)
_VALUE = Slot(None, RESULT)
_LIKELY_INNER_TRIPS = 32


class Jump(IntEnum):
    """What ends the present iteration. `DONE` is a `while` whose test has failed."""

    NONE = 0
    CONTINUE = 1
    DONE = 2
    BREAK = 3
    RETURN = 4


def jump(t: Context, kind: Jump) -> None:
    t.state[PENDING_JUMP] = int(kind)


def pending_jump(t: Context) -> Int:
    return as_int(t, t.state[PENDING_JUMP])


def branch(
    t: Context,
    condition: Truth,
    then: Callable[[], Any],
    otherwise: Callable[[], Any] = lambda: None,
    dead: Collection[Slot] = (),
) -> Any:
    """The value of one of two arms. One that cannot be staged leaves its iteration to Python."""
    if type(condition) is bool:
        return then() if condition else otherwise()
    assert type(condition) is Value
    arrays.settle(t)
    before, blocks, errors = t.state, [t.out.new_block("branch") for _ in range(2)], []
    arms: list[tuple[Block, State]] = []
    for block, arm in zip(blocks, (then, otherwise)):
        t.state = dict(before)
        with t.out.inside(block), t.within(block is blocks[0]):
            try:
                value = arrays.stored(t, arm())
                t.state[_VALUE] = value
                arms.append((block, t.state))
            except Unstageable as error:
                errors.append(error)
                block.statements.clear()
                block.known.clear()
                t.out.check(False, t.locate(error))
            t.pending.clear()
    t.state = dict(before)
    if not arms:
        raise errors[0]
    if len(arms) == 2 and not t.in_prelude:
        t.decisions.append(condition)
    joined = _join(t, before, arms, dead)
    t.out.append(If(condition, *blocks))
    t.state.update({slot: cells.load() for slot, cells in joined.items()})
    return t.state.pop(_VALUE)


def _join(
    t: Context, before: State, arms: list[tuple[Block, State]], dead: Collection[Slot]
) -> dict[Slot, Cells]:
    joined = {}
    for slot in dict.fromkeys(slot for _, state in arms for slot in state):
        if all(state.get(slot, DEAD) is before.get(slot, _VALUE) for _, state in arms):
            continue
        values = [DEAD if slot in dead else t.peek(slot, state) for _, state in arms]
        old, live = t.peek(slot, before), [value for value in values if value is not DEAD]
        if live and all(same(value, old) for value in live):
            continue
        if slot.name is KEYS and not all(same(value, live[0]) for value in live):
            _resized(t, slot.owner, arms[0][1])
        t.state = arms[-1][1] | arms[0][1]  # for the contents of lists that an arm has made
        joined[slot] = cells = Cells(t, widened(t, NOTHING, *values))
        for (block, _), value in zip(arms, values):
            with t.out.inside(block):
                cells.store(value)
    t.state = dict(before)
    return joined


def _resized(t: Context, owner: Any, state: State) -> None:
    container = owner.holder if type(owner) is Outside else owner
    if not is_list(container):
        raise Unstageable("it adds a key to a dict")
    t.state = state
    lists.to_memory(t, container, grows=True)


def cases(t: Context, function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, in a branch for each option of each value that is an Either."""
    position = next((i for i, value in enumerate(values) if type(value) is Either), None)
    if position is None:
        return function(*values)
    either = values[position]

    def starting_at(i: int) -> Any:
        given = *values[:position], either.options[i], *values[position + 1 :]
        if i == len(either.options) - 1:
            return cases(t, function, *given)
        chosen = t.out.test("equal", either.tag, i)
        return branch(t, chosen, lambda: cases(t, function, *given), partial(starting_at, i + 1))

    return starting_at(0)


class Carried:
    """The slots that one loop changes, in the cells that take them from iteration to iteration.

    The cells of the `outermost` loop last from run to run, and the prologue fills them.
    """

    def __init__(self, t: Context, dead: Collection[Slot], outermost: bool = False) -> None:
        arrays.settle(t)
        self.t, self.key, self.dead, self.outermost = t, t.key(), dead, outermost
        self.forms = t.facts.forms.setdefault(self.key, {})
        t.state.update(dict.fromkeys(dead, DEAD))
        first = {slot: t.peek(slot) for slot in self.forms}
        for slot, value in first.items():
            self.forms[slot] = widened(t, self.forms[slot], value)
        self.cells = {slot: Cells(t, form, outermost) for slot, form in self.forms.items()}
        self.jump: Address = t.cell(INDEX, outermost)
        with t.out.inside(t.prologue if outermost else t.out.block):
            t.out.store(self.jump, t.out.value(0))
            for slot, value in first.items():
                self.cells[slot].store(value)

    def loop(self, start: Int, stop: Int, trips: int, iteration: Callable[[Int], None]) -> Loop:
        """Fill and append the loop. Afterwards `ending` is the Jump that has ended it."""
        t, before = self.t, (self.t.state, self.t.loops, self.t.weight)
        loop = t.out.new_loop(start, stop)
        try:
            with t.out.inside(loop.body), t.within(self.key[-1]):  # type: ignore[index]
                loaded = {slot: cells.load(carried=True) for slot, cells in self.cells.items()}
                views = [x for x in parts_of(tuple(loaded.values())) if type(x) is View]
                t.loops = *t.loops, Iteration(self.key, trips, [(x.keys, x.offset) for x in views])
                t.state, t.weight = t.state | loaded, t.weight * trips
                head = dict(t.state)
                iteration(loop.index)
                self._close(loop, head)
        finally:
            t.state, t.loops, t.weight = before
        t.out.append(loop)
        for slot, form in self.forms.items():
            is_new = slot not in self.cells or self.cells[slot].form != form
            t.state[slot] = (Cells(t, form) if is_new else self.cells[slot]).load(carried=True)
        self.ending: Int = t.out.load(self.jump, INDEX) if loop.leave else 0
        return loop

    def _close(self, loop: Loop, head: State) -> None:
        t = self.t
        arrays.settle(t)
        ending = pending_jump(t)
        leaves = t.out.test("less", int(Jump.CONTINUE), ending)
        if leaves is not False:
            loop.leave = t.out.value(leaves)
            t.out.store(self.jump, t.out.value(t.out.choose(leaves, ending, 0)))
        for slot, value in list(t.state.items()):
            if slot == PENDING_JUMP or slot in self.dead or value is DEAD:
                continue
            if slot not in self.cells:
                if not self._outlives(slot, head) or same(value, t.peek(slot, head)):
                    continue
                if slot.name is KEYS:
                    _resized(t, slot.owner, t.state)
            value = records.frozen(t, value, len(t.loops))
            form = self.forms.get(slot) or widened(t, NOTHING, t.peek(slot, head))
            form = self._checked(widened(t, form, value))
            if slot in self.cells and form == self.forms[slot]:
                self.cells[slot].store(value)
            else:
                self.forms[slot], t.facts.changed = form, True

    def _outlives(self, slot: Slot, head: State) -> bool:
        """Whether a slot belongs to something that existed before the iteration."""
        owner = slot.owner
        return type(owner) is Outside or slot in head or Slot(owner, KEYS) in head

    def _checked(self, form: Any) -> Any:
        """A list or a function that the iteration has made ends with it, unless it is in memory."""
        for value in [x.value for x in forms_in([form]) if type(x) is Fixed]:
            if getattr(value, "depth", 0) >= len(self.t.loops) and not _is_real(value):
                if is_list(value):
                    lists.to_memory(self.t, value)
                raise Unstageable("it keeps a function that it has made for a later iteration")
        return form


def _is_real(value: Any) -> bool:
    return type(value) is not Made and not getattr(type(value), "is_fixed", False)


def loop(t: Context, count: Int, iteration: Callable[[Int], None], dead: Collection[Slot]) -> Int:
    """An inner loop of at most `count` iterations. Returns the Jump that has ended it."""
    carried = Carried(t, dead)
    trips = arrays.likely(count, _LIKELY_INNER_TRIPS if t.weight > 1 else LIKELY_TRIPS)
    made = carried.loop(0, count, trips, iteration)
    if not t.in_prelude:
        t.decisions += [x for x in (made.stop, made.leave) if x and x.op != "constant"]
    return carried.ending
