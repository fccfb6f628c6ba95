"""The sparsity pattern of a Jacobian, from the recorded operations and never from their numbers.

Each entry of each value gets the number of a vertex in a graph of dependence. An operation that
moves entries only moves their numbers. Any other adds vertices, with an edge to each entry that
it may depend on. The pattern says which sources the entries of the targets can reach.

It holds wherever the function takes the same path with the same indices. Under `jit` those are
guards. A slope that happens to be zero stays in, and so do both sides of `np.where`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.staging.patterns import INDEX, Graph, Pattern, Vertices
from autodiff.tape import concretise, concretise_unguarded, is_watched
from autodiff.tape.context import unfollowed
from autodiff.tape.extend import (
    ALONG_AXIS,
    JOINS,
    STACKED,
    VIEWS,
    WRITES,
    Linearization,
    Node,
    Versions,
    in_order,
    is_entrywise,
    is_known,
    saved_values,
    schedule,
    spans,
)
from gradients.errors import AutodiffError
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.regions import Window, filled, zeros_in_order

Inputs = dict[int, Vertices]
"""By position, the vertices of the inputs that depend on a source."""

_RUNNING = ("cumsum", "cumprod", "recurrence", "running_extreme", "running_logaddexp")


def jacobian_pattern(linear: Linearization) -> Pattern:
    """The pattern of the matrix whose rows are the targets' entries, and columns the sources'."""
    graph, targets = unfollowed(_dependence, linear, opens_rules=True)
    return graph.reach(targets)


def _dependence(linear: Linearization, opens_rules: bool) -> tuple[Graph, Vertices]:
    """The graph of a recording, and the vertex of each entry of its targets."""
    graph, values = Graph(sum(port.size for port in linear.sources)), Versions()
    for port, part in zip(linear.sources, spans(linear.sources)):
        for node in port.nodes:
            values.of[node] = np.arange(part.start + 1, part.stop + 1).reshape(port.shape)
    ends = [node for port in linear.targets for node in port.nodes]
    for op, nodes, dying in schedule(linear.recording.operations, ends):
        inputs = {i: values.of[x] for i, x in nodes.items() if x in values.of}
        rule = linear.recording.rules.get(op.op_name)
        if inputs and op.op_name in WRITES and is_known(rule):
            _write(graph, values, op, nodes, dying)
        elif inputs:
            if rule and is_entrywise(rule, op):
                found = _elementwise(graph, op, inputs)
            elif is_known(rule):
                found = _RULES.get(op.op_name, _dense)(graph, op, inputs)
            elif rule and opens_rules and not op.op_name.startswith("solver."):
                found = _by_pullback(linear, graph, op, inputs)
            else:
                found = _dense(graph, op, inputs)
            for node in op.outputs:
                values.put(node, _shaped(found, node), nodes.values())
        values.drop(dying)
    found = [values.of.get(port.nodes[0]) if port.nodes else None for port in linear.targets]
    return graph, _flat(
        np.zeros(port.size, INDEX) if x is None else x for port, x in zip(linear.targets, found)
    )


def _flat(parts: Iterable[Vertices]) -> Vertices:
    return np.concatenate([np.zeros(0, INDEX), *map(np.ravel, parts)])


def _shaped(vertices: Vertices | Callable[[Node], Vertices], node: Node) -> Vertices:
    vertices = vertices(node) if callable(vertices) else vertices
    return vertices if vertices.shape == node.shape else np.broadcast_to(vertices, node.shape)


# How the results of each kind of operation depend on its inputs. A rule returns vertices that
# broadcast to each output, or a function from an output to those.


def _dense(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    return graph.joined((), *inputs.values())


def _by_pullback(linear: Linearization, graph: Graph, op: ForwardOperation, inputs: Inputs) -> Any:
    """A user's rule shows its own pattern, transposed, if it can be recorded and is linear."""
    sources = {op.inputs[i]: part for i, part in inputs.items()}
    outputs = [node for node in op.outputs if node.dtype.kind in "fc"]
    local = linear.part([op], outputs, list(sources))
    with suppress(AutodiffError):
        if local.is_linear():
            pullback, ends = _dependence(local.transposed(), opens_rules=False)
            found = graph.add_reversed(pullback, ends, _flat(sources.values()))
            own = {x: found[at].reshape(x.shape) for x, at in zip(outputs, spans(local.targets))}
            return lambda node: own.get(node, np.intp(0))
    return _dense(graph, op, inputs)


def _elementwise(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    parts = [x for i, x in inputs.items() if i or op.op_name != "where"] or [np.intp(0)]
    if len(parts) == 1 or (len(parts) == 2 and parts[0] is parts[1]):
        return parts[0]
    shapes = {part.shape for part in parts}
    return graph.joined(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes), *parts)


def concrete_indices(operands: Sequence[Any]) -> list[Array]:
    """The numbers of recorded index arrays, which `jit` guards from now on."""
    return list(map(concretise, saved_values(operands)))


def _view(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    return VIEWS[op.op_name].function(inputs[0], *concrete_indices(op.inputs[1:]), **op.attrs)


def _join(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    shapes = (getattr(x, "shape", ()) for x in op.inputs)
    parts = [inputs[i] if i in inputs else np.zeros(shape, INDEX) for i, shape in enumerate(shapes)]
    return JOINS[op.op_name].function(*parts, **op.attrs)


def _window(window: Window, base: Any) -> Window | None:
    """The same window onto the vertices of `base`. None if it cuts across the entries."""
    size = base.dtype.itemsize
    if window.dtype.itemsize > size or any(stride % size for stride in window.strides):
        return None
    strides = tuple([stride // size * INDEX.itemsize for stride in window.strides])
    return Window(
        window.offset // size * INDEX.itemsize, window.shape, strides, INDEX, window.order
    )


def _strided(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    window = _window(op.attrs["window"], op.inputs[0])
    return window.onto(in_order(inputs[0], window.order)) if window else _dense(graph, op, inputs)


def _write(
    graph: Graph, values: Versions, op: ForwardOperation, nodes: dict[int, Node], dying: list[Node]
) -> None:
    (new,), window, old = op.outputs, op.attrs["window"], nodes.get(0)
    order = window and window.order
    if old in values.of:
        base = values.writable(old, order, old in dying and nodes.get(1) is not old)
    else:
        base = zeros_in_order(new.shape, INDEX, order)
    value, index = (
        values.of.get(nodes.get(1)),
        filled(op.attrs["index"], concrete_indices(op.inputs[2:])),
    )
    is_partial = window is not None and window.dtype != new.dtype  # as with `z.real = x`
    if window is not None and (window := _window(window, new)) is None:
        base[...] = graph.joined((), base, np.intp(0) if value is None else value)
    elif op.op_name == "setitem" and not is_partial:
        (window.onto(base) if window else base)[index] = 0 if value is None else value
    elif value is not None:
        target = window.onto(base) if window else base
        before = target[index].copy()
        target[index] = graph.new(before.shape)
        for part in (before, value):  # of a repeated place, one vertex was kept, and gets them all
            graph.link(target[index], part)
    values.own(new, base)


def _along_axis(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    axes = op.attrs["axis"] if isinstance(op.attrs["axis"], tuple) else (op.attrs["axis"],)
    lines = [graph.reduced(part, axes) for part in inputs.values()]
    found = _elementwise(graph, op, dict(enumerate(lines)))
    return found if op.attrs.get("keepdims", True) else found.reshape(op.outputs[0].shape)


def _running(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    found = graph.joined(op.outputs[0].shape, *inputs.values())
    lines = np.moveaxis(found, op.attrs["axis"], 0)
    graph.link(lines[1:], lines[:-1])
    return found


def _stacked(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Any:
    batch = np.broadcast_shapes(*[x.shape[:-2] for x in op.inputs])
    found = graph.joined((*batch, 1, 1), *inputs.values())
    return lambda node: found.reshape(batch + (1,) * (node.ndim - len(batch)))


def _matmul(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    """A constant factor with many zeros, such as a difference matrix, is taken at its word."""
    out = op.outputs[0]
    if len(inputs) == 1 and max(x.ndim for x in op.inputs) == 2:
        ((i, own),) = inputs.items()
        other = op.inputs[1 - i]
        if 1 - i in op.skip_input_indices and other.ndim == 2:
            (other,) = saved_values([other])
            count = np.count_nonzero(concretise_unguarded(other))
            edges = count * (own.size // (other.shape[i] or 1))
            is_small = edges <= 64 * (own.size + other.size + out.size)
            if count < other.size and is_small and not is_watched(other):
                rows, columns = np.nonzero(concretise(other != 0))
                found = graph.new(out.shape)
                if i:
                    graph.link(found[rows], own[columns])
                else:
                    graph.link(found[..., columns], own[..., rows])
                return found
    a, b = op.inputs
    lines = []
    if 0 in inputs:
        lines.append(graph.reduced(inputs[0][None] if a.ndim == 1 else inputs[0], (-1,)))
    if 1 in inputs:
        lines.append(graph.reduced(inputs[1][:, None] if b.ndim == 1 else inputs[1], (-2,)))
    shape = (*out.shape, 1) if b.ndim == 1 else out.shape
    shape = (*shape[:-1], 1, shape[-1]) if a.ndim == 1 else shape
    return np.broadcast_to(_elementwise(graph, op, dict(enumerate(lines))), shape).reshape(
        out.shape
    )


def _sparse_matmul(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    (rows, columns), found = concrete_indices(op.inputs[1:3]), graph.new(op.outputs[0].shape)
    if 0 in inputs:
        graph.link(found[rows].T, inputs[0])
    if 3 in inputs:
        graph.link(found[rows], inputs[3][columns])
    return found


def _sliding(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    """Each result depends on a window of the longer operand, and on all of the shorter one."""
    long = int(op.op_name == "convolve" and op.inputs[1].size > op.inputs[0].size)
    shape, found = op.inputs[1 - long].shape, graph.new(op.outputs[0].shape)
    if 1 - long in inputs:
        graph.link(found, graph.joined((), inputs[1 - long]))
    if long in inputs and found.size:
        signal = inputs[long]
        signal = np.pad(signal, shape[0] - 1) if op.attrs.get("mode") == "full" else signal
        windows = np.lib.stride_tricks.sliding_window_view(signal, shape)
        graph.link(found[(..., *[None] * len(shape))], windows)
    return found


def _interp(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    """At fixed places between fixed knots, a result depends on two values of the table."""
    found = graph.new(op.outputs[0].shape)
    if op.skip_input_indices >= {0, 1}:
        x, knots = saved_values(op.inputs[:2])
        piece = concretise(np.searchsorted(knots, x, side="right"))
        for knot in (piece - 1, piece):
            graph.link(found, inputs[2][np.clip(knot, 0, len(knots) - 1)])
        return found
    for i, part in inputs.items():
        graph.link(found, graph.joined((), part) if i else part)
    return found


def _filtered(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    """Without feedback, a result depends on as many earlier samples as there are coefficients."""
    (b, a, _), found = op.inputs, graph.new(op.outputs[0].shape)
    for i, part in inputs.items():
        graph.link(found, part if i == 2 else graph.joined((), part))
    if a.size > 1:
        graph.link(found[..., 1:], found[..., :-1])
    elif 2 in inputs:
        for lag in range(1, b.size):
            graph.link(found[..., lag:], inputs[2][..., :-lag])
    return found


def _combined_at(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    (places,), found = concrete_indices(op.inputs[1:2]), graph.new(op.outputs[0].shape)
    for i, part in inputs.items():
        graph.link(found[places] if i else found, part)
    return found


def _sparse_solve(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    """Only the unknowns that the matrix connects depend on each other."""
    (rows, columns), (size, *rest) = concrete_indices(op.inputs[1:3]), op.outputs[0].shape
    links = Pattern.of(rows, columns, (size, size)).matrix()
    count, labels = scipy.sparse.csgraph.connected_components(links, directed=False)
    found = graph.new((count, *rest))[labels]
    if 0 in inputs:
        graph.link(found[rows].T, inputs[0])
    if 3 in inputs:
        graph.link(found, inputs[3])
    return found


def _distances(graph: Graph, op: ForwardOperation, inputs: Inputs) -> Vertices:
    points = {i: graph.reduced(part, (1,)) for i, part in inputs.items()}
    return _elementwise(graph, op, {i: part.T if i else part for i, part in points.items()})


_RULES: dict[str, Callable[[Graph, ForwardOperation, Inputs], Any]] = {
    **dict.fromkeys(ALONG_AXIS, _along_axis),
    **dict.fromkeys(_RUNNING, _running),
    **dict.fromkeys(STACKED, _stacked),
    **dict.fromkeys(VIEWS, _view),
    **dict.fromkeys(JOINS, _join),
    **dict.fromkeys(["convolve", "sliding_dot"], _sliding),
    "copy": _elementwise,
    "as_strided": _strided,
    "matmul": _matmul,
    "sparse_matmul": _sparse_matmul,
    "sparse_solve": _sparse_solve,
    "lfilter": _filtered,
    "extreme_at": _combined_at,
    "interp": _interp,
    "squared_distances": _distances,
}
