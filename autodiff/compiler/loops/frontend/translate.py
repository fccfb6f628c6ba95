"""`translate`: from the syntax of a loop, and the frame that is about to run it, to a Procedure."""

import ast
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.steps import INDEX
from autodiff.compiler.loops.frontend import arrays, draws, flow, outside
from autodiff.compiler.loops.frontend.context import Context, Facts, Outside, Restart
from autodiff.compiler.loops.frontend.flow import Carried, Jump
from autodiff.compiler.loops.frontend.forms import Parts, forms_in
from autodiff.compiler.loops.frontend.interpreter import Interpreter
from autodiff.compiler.loops.frontend.iteration import for_each, steps_of
from autodiff.compiler.loops.frontend.liveness import liveness_of
from autodiff.compiler.loops.frontend.scopes import Scope
from autodiff.compiler.loops.frontend.values import DEAD, Key
from autodiff.compiler.loops.ir import Address, Control, If, Int, Unstageable
from autodiff.follow.loops import ENDLESS, Composed
from autodiff.follow.rewrite import LOOPS
from autodiff.tape import Tensor, raw_value, walker

_MOST_PASSES = 40


class Request(NamedTuple):
    """A loop or a comprehension `node` of a function, whose iterations start at number `first`.

    If `node` is the `definition` itself, then `iterable` is a call of that function.
    """

    node: Any
    definition: ast.AST
    frame: FrameType
    iterable: Any = None
    first: int = 0


@dataclass
class Translation:
    """The last pass over a loop of `count` iterations, and what that loop carries."""

    context: Interpreter
    carried: Carried
    control: Control
    count: int
    trips: int  # how many iterations the pass has counted

    @property
    def written(self) -> set[Key]:
        return {key for write in self.context.writes for key in write.keys}


def translate(
    request: Request, remedies: Counter[Hashable], may_pay: Callable[[Translation], bool]
) -> Translation | None:
    """None if an early pass shows that staging cannot pay. Raises Unstageable."""
    facts = Facts(remedies)
    for _ in range(_MOST_PASSES):
        facts.changed = False
        try:
            translation = _one_pass(request, facts)
        except Restart:
            facts.forms.clear()
            continue
        if not may_pay(translation):
            return None
        if not facts.changed:
            _check_copies(translation.context)
            _check_exposed(translation)
            _check_records(translation)
            return translation
    raise Unstageable("the types of its variables do not settle")


def _one_pass(request: Request, facts: Facts) -> Translation:
    t, (node, definition, frame, iterable, first) = Interpreter(facts), request
    code, liveness = frame.f_code, liveness_of(definition)
    names = liveness.locals | set(code.co_freevars)
    place = frame.f_globals, code.co_filename, frame
    t.scope = Scope(outside.variables_of(t, frame), names, liveness, *place)
    if code.co_argcount:
        t.scope.first_argument = (
            t.scope.load(t, code.co_varnames[0]) if "__class__" in names else None
        )
    t.node, t.line = node, (code.co_filename, node.lineno)
    t.state[t.result_slot] = DEAD
    with t.within(None):
        count, iteration = _ITERATIONS.get(type(node), _expression)(t, node, iterable)
        if first >= count:
            raise Unstageable("it has begun to iterate over a short list")
        fresh, start, stop, end = (t.cell(INDEX, lasting=True) for _ in range(4))
        low, high = (t.out.assume(t.out.load(x, INDEX), 0, count) for x in (start, stop))
        is_fresh = t.out.value(t.out.test("equal", t.out.load(fresh, INDEX), 1))
        dead = t.scope.dead(liveness.head[node]) if node in liveness.head else ()
        carried = Carried(t, dead, outermost=True)
        trips = flow.LIKELY_TRIPS if count == ENDLESS else count - first
        loop = carried.loop(low, high, trips, draws.with_draws(t, iteration, first, count))
        if facts.streams and loop.leave and count - first > 1:
            raise Unstageable("it draws random numbers, and may end early")
    loop.pauses, statements = True, t.out.root.statements
    statements.insert(statements.index(loop), If(is_fresh, t.prologue, t.out.new_block("branch")))
    t.out.store(end, loop.end)
    control = Control(*map(_place, (fresh, start, stop, end, carried.jump)))
    t.results = {end.region, carried.jump.region}
    return Translation(t, carried, control, count, trips)


def _place(cell: Address) -> int:
    return cell.region.spans[0][0] // INDEX.itemsize


Iterations = tuple[int, Callable[[Int], None]]


def _abstract(t: Context, iterable: Any) -> Any:
    if type(iterable) is not Composed:
        return t.imported(iterable)
    options = {name: t.imported(value) for name, value in iterable.kwargs.items()}
    return t.call(iterable.function, *[_abstract(t, x) for x in iterable.args], **options)


def _for(t: Interpreter, node: ast.For, iterable: Any) -> Iterations:
    steps = steps_of(t, _abstract(t, iterable))
    if type(steps.count) is not int:
        raise Unstageable("it iterates over a list that grows")

    def body(item: Any) -> None:
        t.assign(node.target, item)
        t.iteration(node)

    if steps.static:  # all its items make one iteration
        return 1, lambda _: for_each(t, steps, body)
    return steps.count, lambda index: body(steps.item(index))


def _while(t: Interpreter, node: ast.While, _: None) -> Iterations:
    """Python has made the first test, so each iteration ends with the next one."""

    def test() -> None:
        flow.jump(t, Jump.NONE)
        before = dict(t.state), len(t.writes)
        goes_on = t.test(node.test)
        changed = any(
            t.state[x] is not before[0].get(x) for x in t.state if type(x.owner) is Outside
        )
        if node.orelse and (changed or len(t.writes) > before[1]):
            raise Unstageable("it has an else clause, and its test has a side effect")
        flow.branch(t, goes_on, lambda: None, lambda: flow.jump(t, Jump.DONE))

    def iteration(_: Int) -> None:
        t.iteration(node)
        flow.branch(t, t.out.test("equal", flow.pending_jump(t), int(Jump.NONE)), test)

    return ENDLESS, iteration


def _expression(t: Interpreter, node: ast.AST, iterable: Any) -> Iterations:
    """A comprehension, or the call of a whole function, is one iteration that returns a value."""

    def iteration(_: Int) -> None:
        value = _abstract(t, iterable)
        value = arrays.stored(t, t.comprehension(node, value) if type(node) in LOOPS else value)
        t.state[t.result_slot] = value
        flow.jump(t, Jump.RETURN)

    return 1, iteration


_ITERATIONS: dict[type, Callable[..., Iterations]] = {ast.For: _for, ast.While: _while}


# What the interpreter has taken for unchanging must be.


def _check_copies(t: Context) -> None:
    """A list in memory holds copies of its arrays, so none may be written once it is in there."""
    for copy, (number, write) in product(t.aliases, enumerate(t.writes)):
        for key in copy.keys & write.keys:
            if number >= copy.writes or write.carried or _repeat_together(t, key, copy, write):
                error = Unstageable(write.failure.reason)
                error.failure = write.failure
                raise error


def _repeat_together(t: Context, key: Key, *accesses: Any) -> bool:
    """Whether both are in one loop that does not make the array anew."""
    depth = t.depths.get(key, 0)
    first, second = ([loop.key for loop in access.loops[depth : depth + 1]] for access in accesses)
    return bool(first) and first == second


def _check_exposed(translation: Translation) -> None:
    t = translation.context
    sources = [t.buffers[key].source for key in translation.written if key in t.buffers]
    changed = {
        id(slot.owner.holder) for slot in translation.carried.cells if type(slot.owner) is Outside
    }
    changed |= {id(source) for source in sources if type(source) in (list, deque)}
    for owner in t.facts.owners.values():
        space = id(walker.instance_dict(owner.holder))
        if ("items", space) in t.facts.owners and not changed.isdisjoint((space, id(owner.holder))):
            raise Unstageable("it reaches the attributes of an object by two ways")
    memory = [_memory(source) for source in sources if type(source) in (Tensor, np.ndarray)]
    nested = list(map(id, t.nested))
    if changed and (len(set(nested)) < len(nested) or not t.imports.keys().isdisjoint(nested)):
        raise Unstageable("it reaches one list by two ways")
    for value in walker.walk(t.exposed, _parts) if changed or memory else ():
        is_array = type(value) in (Tensor, np.ndarray)
        if id(value) in changed or (
            is_array and any(np.may_share_memory(_memory(value), x) for x in memory)
        ):
            raise Unstageable("it changes something that a library's object or a list also holds")


def _check_records(translation: Translation) -> None:
    """An object of a list from outside has been read by value, so it cannot be handed back."""
    rows = {x.form.row[:2] for x in translation.context.facts.found.values() if x.form.row}
    for form in forms_in(translation.carried.forms.values()):
        if type(form) is Parts and form.names is not None and (form.cls, form.names) in rows:
            raise Unstageable("it keeps an object of a long list")


def _memory(value: Any) -> Any:
    return raw_value(value) if type(value) is Tensor else value


def _parts(value: Any) -> Any:
    is_leaf = issubclass(type(value), Tensor | FunctionType | ModuleType | type)
    return None if is_leaf else walker.parts(value)
