"""The forward pass: run a primitive at once, and tell the recorders that watch its inputs."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from autodiff.tape import walker
from autodiff.tape.context import context, lifting, monitoring, placing, remembered, unfollowed
from autodiff.tape.listeners import announce
from autodiff.tape.mutation.ownership import lift
from autodiff.tape.node import NO_ATTRS, PYTHON_DTYPES, Node, Recorder, carried, merge
from autodiff.tape.tensor import Tensor, concretise, storage_of, wrap
from gradients.errors import refusal
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import filled, is_compact
from gradients.rules.shapes import stack

_ENTRIES = frozenset({Tensor, float, int})
_NESTS = (list, tuple, deque)


def apply(primitive: Primitive, inputs: Sequence[Any], attrs: Mapping[str, Any] = NO_ATTRS) -> Any:
    """The result of a primitive: a Tensor or a tuple of them, or plain integers and booleans."""
    nodes, values, tapes = unpack(inputs)
    function = primitive.function
    try:
        if placing:
            result, tapes = context.devices.run(primitive, nodes, values, attrs, tapes)
        elif attrs is NO_ATTRS or primitive.aliases:
            result = function(*values, **attrs)
        else:
            result = unfollowed(function, *values, **attrs)
    except Exception:
        _look_at_all(inputs)  # if the caller catches this, its path depends on these numbers
        raise
    if type(result) is ndarray:
        if primitive.aliases:
            if _is_view(result, values[0]):
                return _record_view(primitive, inputs, nodes, values, result, attrs, tapes)
            if result.flags.writeable:  # else a broadcast scalar, which is best left as it is
                result = _compact(result)
        elif result.base is not None:
            result = _compact(result)
    elif isinstance(result, tuple):
        return tuple(record(primitive, nodes, values, list(map(_compact, result)), attrs, tapes))
    return record_one(primitive, nodes, values, result, attrs, tapes)


def _compact(result: Array) -> Array:
    """A new value fills its memory, so that any view of it is a Window."""
    return result.copy() if type(result) is ndarray and not is_compact(result) else result


Tensor._record_primitive = staticmethod(apply)  # type: ignore[attr-defined]


def unpack(inputs: Sequence[Any]) -> tuple[list[Node | None], list[Array], tuple[Recorder, ...]]:
    """The operands' nodes and plain values, and the recorders that the result inherits."""
    nodes: list[Node | None] = []
    values = []
    tapes: tuple[Recorder, ...] = ()
    for operand in inputs:
        kind = type(operand)
        if kind is not Tensor:
            if kind not in PYTHON_DTYPES:
                operand = as_operand(operand)
            if type(operand) is not Tensor:
                nodes.append(None)
                values.append(operand)
                continue
        storage = operand._storage
        if storage is not None and storage.node is not operand._seen:
            storage.refresh(operand)
        node = operand._node
        nodes.append(node)
        values.append(operand._plain)
        if node is not None and node.recorders is not tapes:
            tapes = merge(tapes, node.recorders) if tapes else node.recorders
    if monitoring:
        tapes = announce(tapes)
    for tape in tapes:
        if not tape.active:
            return nodes, values, carried(tapes)
    return nodes, values, tapes


def record_one(
    primitive: Primitive,
    nodes: list[Node | None],
    values: Sequence[Array],
    result: Array,
    attrs: Mapping[str, Any],
    tapes: tuple[Recorder, ...],
) -> Any:
    """`record` for one result, by a fast path if one tape alone is watching, as is usual."""
    if tapes and tapes is tapes[0].singleton:
        tensor = tapes[0].record_fast(primitive, nodes, values, result, attrs)  # type: ignore[attr-defined]
        if tensor is not None:
            return tensor
    return record(primitive, nodes, values, (result,), attrs, tapes)[0]


def record(
    primitive: Primitive,
    nodes: Sequence[Node | None],
    values: Sequence[Array],
    results: Sequence[Array],
    attrs: Mapping[str, Any],
    tapes: tuple[Recorder, ...],
) -> list[Any]:
    """Give `results` their nodes, and hand the operation to each recorder."""
    outputs = []
    for result in results:
        node = Node(result, tapes)
        if node.dtype.kind not in "fc":
            node.recorders = tuple([tape for tape in tapes if not tape.differentiates])
            if node.dtype.kind not in "biu" and tapes:
                _refuse_dtype(node.dtype, tapes)
        outputs.append(node)
    for tape in tapes:
        if tape.active and not tape.record(primitive, nodes, values, outputs, results, attrs):
            for node in outputs:
                node.recorders = tuple([other for other in node.recorders if other is not tape])
    tensors = []
    for node, result in zip(outputs, results):
        tensors.append(wrap(result, node) if node.recorders else _constant(result, node))
    return tensors


def _refuse_dtype(dtype: np.dtype, tapes: tuple[Recorder, ...]) -> None:
    if any(tape.differentiates and tape.active for tape in tapes):
        reason = f"A watched value went into an array of dtype {dtype}, which has no gradient."
        raise remembered(refusal(reason, "Keep it in an array of floats."), tapes)
    context.tracer.effect(f"it makes an array of dtype {dtype}")


def _constant(result: Array, node: Node) -> Array:
    # Followed code may yet write a watched value into an array, but never into a scalar.
    if node.dtype.kind in "fc" and (type(result) is ndarray or context.follower is None):
        return wrap(result)
    return result


def _is_view(result: ndarray, source: Array) -> bool:
    if type(source) is not ndarray:
        return False
    base = result.base
    if base is source or result is source:
        return True
    return base is not None and (base is source.base or np.may_share_memory(result, source))


def _record_view(
    primitive: Primitive,
    inputs: Sequence[Any],
    nodes: list[Node | None],
    values: Sequence[Array],
    result: ndarray,
    attrs: Mapping[str, Any],
    tapes: tuple[Recorder, ...],
) -> Array:
    """Record an operation whose result shares the storage of its first input."""
    source = inputs[0] if type(inputs[0]) is Tensor else as_operand(inputs[0])
    if len(inputs) > 1:
        # An index that the compiler replays as an operand. The view is then a copy in compiled
        # code, so the index has to be a known number as soon as the memory is written.
        if not isinstance(source, Tensor) or not is_compact(result):
            index = filled(attrs["index"], [concretise(index) for index in inputs[1:]])
            return primitive(source, index=index)
        storage_of(source).before_write(partial(_look_at_all, inputs[1:]))
    made = record_one(primitive, nodes, values, result, attrs, tapes)
    node, parent = made._node if isinstance(made, Tensor) else None, nodes[0]
    if node is not None and parent is not None:
        if parent.aliases is None:
            parent.aliases = []
        node.aliases = parent.aliases
        if node.value is not None:
            node.aliases.append(ref(node))
    return storage_of(source).view(result, node)


def _look_at_all(tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        concretise(tensor)


def as_entry(value: Any) -> Any:
    """`value` for one entry of an array. NumPy converts it with `float`, which may scale a unit."""
    if type(value) is Tensor:
        return value
    method = getattr(value.__class__, "__float__", None)
    if type(method) is FunctionType or hasattr(type(value), "_as_array"):
        if not getattr(value, "shape", ()):
            is_complex = getattr(getattr(value, "dtype", None), "kind", "") == "c"
            return context.follow(complex if is_complex else float)(value)
    return value


def lift_numbers(value: Any) -> Any:
    """`lift`, through the class of an ndarray's subclass or of its stand-in."""
    if issubclass(type(value), ndarray):
        return lift(np.asarray(value)) if lifting else value
    return value._as_array() if getattr(type(value), "_follows_class", False) else value


def as_operand(value: Any) -> Array:
    """`value` as a Tensor, an ndarray or a scalar. Lists may hold Tensors at any depth."""
    kind = type(value)
    if kind is Tensor:
        return value
    if kind is ndarray:
        if value.dtype.hasobject:
            return as_operand(value.tolist())
        return lift(value) if lifting else value
    if kind in PYTHON_DTYPES:
        return value
    if isinstance(value, _NESTS) and _holds_tensor(value):
        is_bare = _ENTRIES.issuperset(map(type, value))
        return apply(stack, value if is_bare else list(map(as_entry, value)))
    if isinstance(value, Tensor):
        return value._read()
    if isinstance(value, np.generic):
        return value
    if isinstance(value, ndarray) and kind.__name__ in ("matrix", "MaskedArray"):
        raise refusal(
            f"A numpy {kind.__name__} has its own arithmetic, which is not differentiated.",
            "Use a plain array: np.asarray(matrix), or masked.filled(...) with np.where.",
        )
    if isinstance(value, ndarray):
        numbers = lift_numbers(value)
        return np.asarray(value) if numbers is value else as_operand(numbers)
    if context.follower is not None and (held := context.follower.as_array(value)) is not value:
        return as_operand(held)
    if hasattr(kind, "__array__") and _holds_tensor(walker.attributes(value).values()):
        return as_operand(context.follow(kind.__array__)(value))  # such as np.poly1d
    return np.asarray(value)


def _holds_tensor(items: Any) -> bool:
    if type(items) is list and Tensor in map(type, items):
        return True
    for item in walker.leaves(items):
        if type(item) is Tensor or isinstance(lift_numbers(item), Tensor):
            return True
    return False
