"""Iterating over abstract values: a short loop is unrolled, and any other is one of the IR."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from autodiff.compiler.loops.frontend import arrays, flow, indexing, lists, objects
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.flow import PENDING_JUMP, Jump
from autodiff.compiler.loops.frontend.indexing import python_int
from autodiff.compiler.loops.frontend.values import (
    KEYS,
    Abstract,
    Slot,
    Steps,
    is_array,
    is_list,
    is_static,
)
from autodiff.compiler.loops.ir import Int, Unstageable

SHORT_LOOP = 4
"""Iterations up to which a loop inside a staged one is unrolled."""

_MOST_COPIES = 16  # of one body, by nested loops that need not be unrolled

Thunk = Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Generator(Abstract):
    """A generator expression. `run` calls its argument with a thunk for each element."""

    run: Callable[[Callable[[Thunk], None]], None]


def steps_of(t: Context, value: Any) -> Steps:
    if type(value) is Steps:
        return value
    if type(value) is range:
        return counting(t, value.start, value.stop, value.step)
    if is_array(value) and value.shape:
        view = arrays.stored(t, value)
        return Steps(view.shape[0], lambda i: indexing.read(t, view, [python_int(i)]))
    if is_list(value) or (issubclass(type(value), tuple) and not objects.is_instance(value)):
        return lists.steps(t, value)
    if type(value) is str:
        return Steps(len(value), partial(objects.character, t, value))
    if objects.class_of(value) is dict:
        return dict_steps(t, value, lambda key: key)
    raise Unstageable(f"it iterates over a {objects.class_of(value).__name__}")


def dict_steps(t: Context, owner: Any, item: Callable[[Any], Any]) -> Steps:
    """To iterate over a dict, where `item` reads what belongs to a key."""

    def check() -> None:
        t.check(objects.item_slot(t, owner, KEYS) == keys, "a dict grows as it is iterated over")

    keys = objects.item_slot(t, owner, KEYS)
    if type(keys) is not tuple or not is_static(keys):
        raise Unstageable("it iterates over a dict whose keys vary")
    return Steps(
        len(keys), lambda i: item(t.imported(keys[arrays.likely(i)])), static=True, checks=(check,)
    )


def counting(t: Context, start: Int, stop: Int, step: int) -> Steps:
    count = indexing.trips(t, start, stop, step)
    return Steps(count, lambda i: python_int(start + i * step), is_range=True)


def unpacked(t: Context, value: Any, count: int | None = None) -> list[Any]:
    """The items of a short iterable, which has to have `count` of them."""
    if type(value) is Generator:
        value = t.call(list, value)
    steps = steps_of(t, value)
    if count is not None:
        t.check(t.out.test("equal", steps.count, count), "it unpacks the wrong number of values")
    elif type(steps.count) is not int or steps.count > lists.MOST_OBJECTS:
        raise Unstageable("it takes apart a sequence that is long, or whose length varies")
    return [steps.item(i) for i in range(steps.count if count is None else count)]  # type: ignore[arg-type]


def is_unrolled(t: Context, steps: Steps, most: int = SHORT_LOOP) -> bool:
    if type(steps.count) is not int:
        if steps.static:
            raise Unstageable("it zips a short list with a sequence whose length varies")
        return False
    if steps.static and steps.count > lists.MOST_OBJECTS:
        raise Unstageable("it iterates over a long list of objects")
    return steps.static or (steps.count <= most and steps.count * t.copies <= _MOST_COPIES)


def for_each(
    t: Context,
    steps: Steps,
    body: Callable[[Any], None],
    dead: Collection[Slot] = (),
    most: int = SHORT_LOOP,
) -> None:
    """Run `body` on each item. A break or a return stays pending afterwards."""
    if not is_unrolled(t, steps, most):
        ending = flow.loop(t, steps.count, lambda i: body(steps.item(i)), dead)
        t.state[PENDING_JUMP] = python_int(ending)
        return

    count = arrays.likely(steps.count)

    def starting_at(first: int) -> None:
        for i in range(first, count):
            flow.jump(t, Jump.NONE)
            with t.within(i):
                body(steps.item(i))
                for check in steps.checks:
                    check()
            goes_on = t.out.test("less_equal", flow.pending_jump(t), int(Jump.CONTINUE))
            if goes_on is not True:
                return flow.branch(t, goes_on, partial(starting_at, i + 1))  # type: ignore[no-any-return]
        flow.jump(t, Jump.NONE)

    copies, t.copies = t.copies, t.copies * max(count, 1)
    try:
        starting_at(0)
    finally:
        t.copies = copies


def folded_over(t: Context, source: Any, start: Any, step: Callable[[Any, Thunk], Any]) -> Any:
    """The result of `step(result, element)` for each element of an iterable or a Generator."""
    slot = Slot(t.key(), None)
    t.state[slot] = arrays.stored(t, start)

    def advance(element: Thunk) -> None:
        result = arrays.stored(t, step(t.state[slot], element))
        t.state[slot] = result

    if type(source) is Generator:
        source.run(advance)
    else:
        for_each(t, steps_of(t, source), lambda item: advance(lambda: item), most=lists.SHORT)
    return t.state.pop(slot)
