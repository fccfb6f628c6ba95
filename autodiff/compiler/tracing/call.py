"""Recording one call: traced arguments go in, and results and their places come out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.compiler.tracing import effects
from autodiff.compiler.tracing.captures import Captures, Input
from autodiff.compiler.tracing.guards import Check, Path
from autodiff.compiler.tracing.trace import Place, Trace
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow import follow
from autodiff.overloads.arguments import ATOMS, replace_tensors
from autodiff.tape import nests
from autodiff.tape.adoption import see
from autodiff.tape.context import context, enter, leave, selecting
from autodiff.tape.tensor import Tensor, data_of, wrap
from autodiff.tape.variable import Variable
from gradients.errors import INSTALLED, Site, calling_site, refusal
from gradients.regions import is_compact


@dataclass
class RecordedCall:
    """One call, and unless it had an `effect`, what it takes to replay it."""

    result: Any
    effect: tuple[str, Site] | None = None
    trace: Trace = field(default_factory=Trace)
    check: Check = lambda args, kwargs: 0
    example: tuple[np.ndarray, ...] = ()  # what `check` returned for this call
    guard_texts: list[str] = field(default_factory=list)
    inputs: list[Place] = field(default_factory=list)
    # Inputs that the function writes. `check` returns the caller's arrays for them at the end.
    written: list[int] = field(default_factory=list)
    outputs: list[Place] = field(default_factory=list)
    # The leaves of the result, with None for each output; then the Variables that take the rest.
    leaves: list[tuple[Any] | None] = field(default_factory=list)
    nesting: Any = None
    assigned: list[Variable] = field(default_factory=list)


def record_call(
    function: Callable[..., Any], args: Any, kwargs: Any, varying: set[str], selections: bool
) -> RecordedCall:
    """Run `function` under a tracer.

    Integer arguments named in `varying` are traced too, and with `selections` so are the lengths
    of `x[mask]`. Both make slower code than a guard does, so they wait until a guard has failed.
    """
    tracer = context.tracer = Tracer(selections)
    captures = tracer.captures = Captures(tracer)
    arguments = _Arguments(captures, varying)

    def run() -> Any:
        traced_args = arguments.traced(tuple(args), Path("args", "args"))
        traced_kwargs = arguments.traced(kwargs, Path("kwargs", "kwargs"))
        captures.root(function, getattr(function, "__name__", "self"))
        return follow(function)(*traced_args, **traced_kwargs)

    enter(tracer)
    selecting.extend([tracer] * selections)
    try:
        result = follow(run)()
        call = RecordedCall(replace_tensors(result, _untraced))
        _collect_outputs(call, tracer, result)
    finally:
        tracer.recording, context.tracer, tracer.captures = False, None, None
        tracer.alone = None
        if selections:
            selecting.remove(tracer)
        leave(tracer)
        arguments.hand_back()
    arguments.refuse_overlaps()
    _collect_inputs(call, tracer, captures)
    changed = call.check(args, kwargs)
    if not isinstance(changed, int):
        call.example = changed
    else:
        text = call.guard_texts[changed]
        sites = (site for name, site in captures.stores.items() if text.startswith(name))
        tracer.effect(f"it changes {text}", next(sites, None) or _first_line(function))
    for (generator, text), state in zip(captures.generators, captures.states):
        if effects.state_of(generator) != state:
            tracer.effect(f"it draws random numbers from {text}", _first_line(function))
    call.effect = next(iter(tracer.effects), None)
    return call


def _untraced(tensor: Tensor) -> Any:
    if isinstance(tensor, Variable):
        return tensor
    data = tensor._data
    return data.copy("K") if type(data) is np.ndarray else data


def _first_line(function: Any) -> Site:
    while hasattr(function, "_function"):
        function = function._function
    code = getattr(function, "__code__", None)
    return calling_site(INSTALLED) if code is None else (code, 0)


def _collect_outputs(call: RecordedCall, tracer: Tracer, result: Any) -> None:
    leaves, call.nesting = nests.flatten(result)
    places = []
    for leaf in map(see, leaves):
        if type(leaf) is Tensor or (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"):
            call.leaves.append(None)
            places.append((tracer.place_of(leaf), data_of(leaf)))
        else:
            call.leaves.append((leaf,))
            if type(leaf) not in ATOMS and not isinstance(leaf, np.generic | Variable):
                tracer.effect(f"it returns a {type(leaf).__name__}, not arrays and numbers")
    for variable, place in tracer.assigned.items():
        if tracer.captures.is_older_variable(variable):
            call.assigned.append(variable)
            places.append((place, variable._data))
    taken = {item.place[0] for item in tracer.captures.inputs} | tracer.trace.constants.keys()
    for place, data in places:
        # An output is a whole buffer of its own, so that the caller's array can be that buffer.
        array = np.asarray(data)
        whole = array.nbytes == tracer.trace.sizes[place[0]] and is_compact(array)
        if place[0] in taken or not whole or place[2].strides != array.strides:
            place = tracer.copied(place, array.copy("K"))
        taken.add(place[0])
        layout = tracer.trace.layout(place[2].shape, place[2].strides, array.dtype, type(data))
        call.outputs.append((place[0], 0, layout))
    tracer.cut()


def _collect_inputs(call: RecordedCall, tracer: Tracer, captures: Captures) -> None:
    inputs: list[Input] = captures.inputs
    call.trace = tracer.trace
    call.inputs = [item.place for item in inputs]
    call.written = [i for i, item in enumerate(inputs) if item.place[0] in tracer.written]
    expressions = [item.expression for item in inputs]
    for i in call.written:
        origin = Path(inputs[i].origin, "an array that the function writes")
        others = "".join(f"{item.origin}, " for item in inputs if item is not inputs[i])
        apart = f"not any([overlap({origin.name}, other) for other in ({others})])"
        captures.guards.require(f"{origin.name}.flags.writeable and {apart}", origin)
        # The function works on a copy, until the last guard has passed.
        expressions[i] = f"array({expressions[i]})"
    call.check = captures.guards.compile(expressions + [inputs[i].origin for i in call.written])
    call.guard_texts = captures.guards.texts


class _Arguments:
    """Arrays and floats among the arguments become traced Tensors."""

    def __init__(self, captures: Captures, varying: set[str]) -> None:
        self.captures, self.varying = captures, varying
        self.arrays: list[tuple[np.ndarray, Tensor, int]] = []
        self.containers: list[tuple[Any, Any, list[Any], str]] = []

    def traced(self, value: Any, path: Path) -> Any:
        guards, v, kind = self.captures.guards, path.name, type(value)
        if kind is np.ndarray and value.dtype.kind in "biufc":
            compact = is_compact(value)
            guards.like(path, value, strides=compact)
            data = value if compact else np.array(value, order="C")
            node = self.captures.add_input(v if compact else f"array({v}, order='C')", data, v)
            self.arrays.append((value, wrap(data, node), node.place[0][0]))
            return self.arrays[-1][1]
        if self._is_number(value, path):
            guards.require(f"type({v}) is {guards.name(kind)}", path)
            if kind is int:
                guards.require(f"abs({v}) < 2**31", path)
            return wrap(value, self.captures.add_input(f"array({v})", value))
        if kind not in (list, dict) and not (kind is tuple or hasattr(kind, "_make")):
            self.captures.capture(value, v, path.text)
            return value
        guards.require(f"type({v}) is {guards.name(kind)} and len({v}) == {len(value)}", path)
        keys = list(value) if kind is dict else range(len(value))
        if kind is dict and value:
            guards.require(f"list({v}) == {guards.name(keys)}", path)
        items = []
        for key in keys:
            step = f"{v}[{guards.name(key) if kind is dict else key}]"
            items.append(self.traced(value[key], guards.fetch(step, f"{path.text}[{key!r}]")))
        if isinstance(value, tuple):
            return getattr(kind, "_make", tuple)(items)
        twin = dict(zip(keys, items)) if kind is dict else list(items)
        self.containers.append((value, twin, list(_entries(twin)), path.text))
        return twin

    def _is_number(self, value: Any, path: Path) -> bool:
        if type(value) is int:
            return path.text in self.varying and abs(value) < 2**31
        return type(value) in (float, complex) or (
            isinstance(value, np.number) and type(value) is not Tensor
        )

    def hand_back(self) -> None:
        """What the function did to its copies of the arguments, it did for the caller."""
        tracer = self.captures.tracer
        for given, tensor, buffer in self.arrays:
            if buffer in tracer.written and tensor._data is not given:
                given[...] = tensor._data
        originals = {id(tensor): given for given, tensor, _ in self.arrays}
        originals |= {id(twin): given for given, twin, _, _ in self.containers}
        for given, twin, before, text in self.containers:
            now = list(_entries(twin))
            if len(now) != len(before) or any(a is not b for a, b in zip(now, before)):
                tracer.effect(f"it changes {text}")
                items = twin.values() if type(twin) is dict else twin
                plain = [originals.get(id(x), replace_tensors(x, _untraced)) for x in items]
                given.clear()
                given.update(zip(twin, plain)) if type(given) is dict else given.extend(plain)

    def refuse_overlaps(self) -> None:
        written = self.captures.tracer.written
        arrays = [(given, buffer) for given, _, buffer in self.arrays] + self.captures.arrays
        for first, buffer in arrays if written else ():
            if buffer in written and any(
                other != buffer and np.shares_memory(first, second) for second, other in arrays
            ):
                raise refusal(
                    "The function writes to an argument that overlaps another array that it uses.",
                    "Pass a copy of one of them.",
                )


def _entries(container: Any) -> Any:
    return (*container, *container.values()) if type(container) is dict else container
