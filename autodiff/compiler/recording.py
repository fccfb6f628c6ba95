"""`record_call`: run a function once under a tracer, and collect what a replay needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from autodiff.compiler.effects.epilogue import Epilogue
from autodiff.compiler.effects.stores import Changing
from autodiff.compiler.effects.substitutes import value_of
from autodiff.compiler.guards import effects, objects
from autodiff.compiler.guards.arguments import Arguments
from autodiff.compiler.guards.captured_state import CapturedState, Scalars
from autodiff.compiler.guards.captures import Captures
from autodiff.compiler.guards.check import Check, Path, listed
from autodiff.compiler.ir.trace import Place, Trace
from autodiff.compiler.loops.policy import Experience, LoopReport
from autodiff.compiler.loops.stager import Stager
from autodiff.compiler.results import Results
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow import follow
from autodiff.follow.leaks import is_at_work
from autodiff.tape import walker
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context, enter, leave, selecting
from autodiff.wrapper import Transformed
from gradients.errors import Site, calling_site
from gradients.origins import INSTALLED

_DRAW_PLAINLY = "Draw arrays with the methods of a NumPy generator, or draw before the call."
_STORE_PLAINLY = "Assign or append the new value in your own code, or do this outside the function."


@dataclass
class RecordedCall:
    """One call, and unless it had an `effect`, what it takes to replay it."""

    result: Any
    start: Site  # the function's first line
    effect: tuple[str, Site] | None = None
    may_settle: bool = False  # the effect looks like the filling of a cache
    lesson: str | None = None  # what it was first seen to change. The next recording allows for it
    epilogue: Epilogue | None = None
    scalars: Scalars = field(default_factory=dict)
    trace: Trace = field(default_factory=Trace)
    check: Check = lambda args, kwargs: 0
    example: tuple[np.ndarray, ...] = ()  # what `check` returned for this call
    guard_texts: list[str] = field(default_factory=list)
    array_tests: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    inputs: list[Place] = field(default_factory=list)
    # Inputs that the function writes. `check` returns the caller's arrays for them at the end.
    written: list[int] = field(default_factory=list)
    regions: list[Any] = field(default_factory=list)  # the index of the caller's array in each
    results: Results | None = None
    loops: list[LoopReport] = field(default_factory=list)
    # The inputs as they were before the call; and after it, the outputs and the written inputs.
    before: list[np.ndarray] = field(default_factory=list)
    after: list[np.ndarray] = field(default_factory=list)

    @property
    def outputs(self) -> list[Place]:
        return self.results.outputs if self.results else []


def record_call(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    earlier: Scalars,
    changing: Changing,
    masked_shapes: bool,
    experience: Experience,
) -> RecordedCall:
    """Run `function` under a tracer.

    Scalars that differ from the `earlier` ones are lifted to inputs, and with `masked_shapes` the
    length of `x[mask]` may vary. Both make slower code than a guard, so they wait for a miss.
    `changing` is what earlier recordings changed, and gains what this one changes.
    """
    tracer = Tracer(masked_shapes)
    captures = tracer.captures = Captures(tracer, earlier, changing)
    stager = tracer.loops = Stager(tracer, experience)
    arguments, journal = Arguments(captures.state), captures.journal
    start = _first_line(function)

    def run() -> RecordedCall:
        captures.state.draws.open()
        _guard_error_state(captures, start)
        traced_args = arguments.traced(tuple(args), Path("args", "args"))
        traced_kwargs = arguments.traced(kwargs, Path("kwargs", "kwargs"))
        captures.state.root(function, getattr(function, "__name__", "self"))
        result = follow(function)(*traced_args, **traced_kwargs)
        call = RecordedCall(_for_the_caller(result, arguments), start)
        if not tracer.effects and any(map(captures.imports, captures.state.functions[:])):
            tracer.effect("it imports a module\nImport it beforehand.", start, may_settle=True)
        call.scalars, call.lesson = captures.state.scalars, journal.stores.learn()
        if not (call.lesson or tracer.effects):
            captures.finish()
            call.epilogue = journal.epilogue(result)
            leaves = result if call.epilogue is None else journal.recipes.leaves
            call.results = Results(leaves, captures, arguments, start)
        return call

    def stop() -> None:
        tracer.active, context.tracer, tracer.captures = False, None, None
        tracer.singleton = tracer.loops = None
        captures.state.close()
        journal.close()
        leave(tracer)

    try:
        context.tracer = tracer
        enter(tracer)
        selecting.extend([tracer] * masked_shapes)
        call = follow(run)()
    finally:
        try:
            stop()
        except KeyboardInterrupt:
            stop()
            raise
        arguments.hand_back()
    arguments.refuse_overlaps()
    call.loops = list(stager.reports.values())
    if call.results is not None:
        _collect_inputs(call, tracer, captures.state)
        with journal.undone():
            _find_changes(call, captures, args, kwargs, start)
    if journal.stores.is_within(call.result):  # the scope leaves the Tensors in a result alone
        assert context.scope is not None
        context.scope.search_reachable(is_at_work)
    if tracer.effects:
        call.effect, call.may_settle = tracer.effects[0], tracer.may_settle
    return call


def _for_the_caller(result: Any, arguments: Arguments) -> Any:
    """`result` with plain values. What is captured stays itself, and the scope clears it."""
    is_captured = arguments.state.path

    def inside(value: Any) -> Any:
        return None if is_captured(value) or isinstance(value, np.ndarray) else walker.items(value)

    def plain(value: Any) -> Any:
        value = value_of(value)
        return value if is_captured(value) else replace_tensors(value, arguments.plain)

    return walker.mapped(result, plain, inside)


def _guard_error_state(captures: Captures, start: Site) -> None:
    guards, errors, stops = captures.guards, effects.error_state, effects.stops_at_errors
    if stops():
        captures.tracer.effect(
            "NumPy is set to raise or report floating-point errors\n"
            "Call it under np.errstate(all='warn').",
            start,
        )
    else:
        same = f"{guards.name(errors)}() is {guards.name(errors())}"
        guards.require(f"{same} or not {guards.name(stops)}()", Path("", "np.geterr()"))


def _find_changes(
    call: RecordedCall, captures: Captures, args: Any, kwargs: Any, start: Site
) -> None:
    """What the journal does not know of shows in that the guards fail, with all else undone."""
    state, tracer = captures.state, captures.tracer
    drawn = state.draws.first()
    if drawn is not None:
        tracer.effect(
            f"it draws random numbers from {drawn[0]}\n{_DRAW_PLAINLY}", drawn[1] or start
        )
    fetched = call.check(args, kwargs, fetched=True)
    text: str | None
    if isinstance(fetched, int):
        text = call.guard_texts[fetched]
    else:
        text = _replaced(state, fetched, call.check(args, kwargs, fetched=True))
    if text is None:
        call.example = call.check(args, kwargs)
    else:
        sites = (site for name, site in captures.stores.sites.items() if text.startswith(name))
        site = captures.stores.sites.get(text) or next(sites, start)
        tracer.effect(f"it changes {text}\n{_STORE_PLAINLY}", site, may_settle=text in state.blank)


def _replaced(state: CapturedState, fetched: dict[str, Any], again: Any) -> str | None:
    """The text of a mutable object in whose place there now is one that passes the same guards."""
    for value, path in state.objects.values():
        now = fetched.get(path.name, value)
        if now is not value and not isinstance(again, int) and now is again[path.name]:
            mutable = np.ndarray | list | dict | set | float
            if isinstance(value, mutable) or objects.has_state(value):
                return path.text
    return None


def _first_line(function: Any) -> Site:
    while type(function) is MethodType or issubclass(type(function), Transformed):
        function = function.__func__ if type(function) is MethodType else function.__wrapped__
    code = getattr(function, "__code__", None)
    return calling_site(INSTALLED) if code is None else (code, 0)


def _collect_inputs(call: RecordedCall, tracer: Tracer, state: CapturedState) -> None:
    inputs = state.inputs
    call.trace = tracer.trace
    call.inputs = [item.place for item in inputs]
    call.written = [i for i, item in enumerate(inputs) if item.place[0] in tracer.written]
    call.regions = [padding.index if (padding := inputs[i].padding) else ... for i in call.written]
    call.before = [np.asarray(tracer.inputs[item.place[0]]) for item in inputs]
    results = call.results.values if call.results else ()
    call.after = [*results, *(inputs[i].data for i in call.written)]
    expressions = [item.expression for item in inputs]
    origins = [str(inputs[i].origin) for i in call.written]
    if origins:
        others = [item.origin for item in inputs if item.origin and item.origin not in origins]
        condition = f"can_write(({listed(origins)}), ({listed(others)}))"
        state.guards.require(condition, Path("", "an array that the function writes"))
    for i in call.written:
        expressions[i] = f"array({expressions[i]})"  # a copy, until the last guard has passed
    call.check = state.guards.compile(expressions + origins)
    call.guard_texts, call.array_tests = state.guards.texts, state.guards.array_tests
