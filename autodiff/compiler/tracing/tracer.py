"""The Tracer: a recorder that turns what happens to Tensors into a Trace.

Each traced node has a place in a buffer, laid out exactly as its NumPy value is. So a view is
only another place, and a write updates its buffer, as it does in NumPy.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.trace import Place, Trace
from autodiff.compiler.tracing.decompositions import Decompositions
from autodiff.compiler.tracing.indices import resolve_index
from autodiff.compiler.tracing.masked_operations import MaskedOperations
from autodiff.compiler.tracing.masked_shapes import Masked, masked
from autodiff.staging.recorder import first_operand
from autodiff.tape import Tensor, address, as_operand, concretise_shape, raw_value, wrap
from autodiff.tape.extend import Node, Recorder, node_of
from gradients.errors import Site, calling_site
from gradients.operation import Array, ForwardOperation
from gradients.origins import INSTALLED
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import Index
from gradients.registry import GradientRegistry
from gradients.rules.arithmetic import stop_gradient

LONGEST_TRACE = 10_000_000
"""Operations. Past this, `jit` runs the function eagerly instead of filling memory."""

_FEW = 8  # more parts than this are joined, or copied, by a loop
_INTEGER = frozenset({int})


class Tracer(Recorder):
    """The recorder of `jit`. It gives each node a Place, and appends each operation to `trace`.

    Other rooms know it as the `Tracer` of `tape/protocols.py`.
    """

    def __init__(self, masked_shapes: bool) -> None:
        super().__init__()
        self.trace = Trace()
        self.captures: Any = None
        self.masked_shapes = MaskedOperations(self) if masked_shapes else None
        self._decompositions = Decompositions()
        self.effects: list[tuple[str, Site]] = []
        self.may_settle = False  # the first effect may be gone in a later call
        self.written: set[int] = set()
        self.inputs: dict[int, Array] = {}  # by buffer: the numbers that the call started from
        self.assigned: dict[Any, Place] = {}  # by Variable
        self.loop_depth = 0
        self.loops: Any = None
        self.active, self.singleton = True, (self,)
        self._iteration = self._retraced = 0
        self._backward_site: Site | None = None
        self.target: Place | None = None
        # Copies that are put off until either side is written: where each one's bytes still are.
        self._lazy: dict[int, tuple[int, int, Any]] = {}
        self._copies_of: dict[int, list[int]] = defaultdict(list)

    # What the tape and call following tell us.

    def effect(self, reason: str, site: Site | None = None, may_settle: bool = False) -> None:
        """Note an effect that a replay would omit. With `may_settle`, later calls may lack it."""
        self.may_settle = self.may_settle if self.effects else may_settle
        self.effects.append((reason, site or calling_site(INSTALLED)))

    def cut(self) -> None:
        self.trace.cut()
        self._iteration += 1
        self._retraced = self._iteration
        if self.trace.length > LONGEST_TRACE and self.active:
            self.effect(
                f"it has more than {LONGEST_TRACE:,} operations\n"
                "Compute on whole arrays, or compile one step of the loop."
            )
            self.active = False

    def retrace(self, op: ForwardOperation | None) -> None:
        """Called before the rule of `op` runs, and with None at the end of the backward pass.

        Starts a segment if `op` is of another iteration, so that backward iterations share code.
        """
        self._backward_site = None if op is None else op.site
        place = op and op.outputs[0].place
        if place and place[1] != self._retraced:
            self.cut()
            self._retraced = place[1]

    def uses_rules(self, registry: GradientRegistry) -> None:
        self.captures.constant_attribute(registry, "version")

    def observe(self, node: Node, data: Array) -> None:
        self.emit(operations.guard, {}, [self.place(node, data), self.trace.constant(data)], [])

    def reads(self, variable: Any) -> bool:
        return True

    def has_read(self, variable: Any, node: Node) -> None:
        self.settle(node, self.assigned.get(variable) or self.captures.variable(variable))

    def assign(self, variable: Any, value: Array) -> None:
        self.captures.variable(variable)
        self.assigned[variable] = self.copied(self.place_of(value), raw_value(variable))

    def before_write(self, node: Node | None, data: np.ndarray) -> None:
        if not self.active:
            return
        if node is None or self not in node.recorders:
            self.target = self.copied(self.trace.constant(data), data)
            return
        if masked(node):
            self.target = None  # a masked value never changes: the write makes a new one
            return
        self.target = node.place[0]
        buffer = self.target[0]
        if buffer in self._lazy or buffer in self._copies_of:
            copies = self._copies_of.pop(buffer, [])
            for copy in [buffer, *copies]:
                self._make_copy(copy)
                if len(copies) > _FEW:
                    self.trace.cut()
        if buffer in self.inputs and buffer not in self.written:
            self.inputs[buffer] = data.copy("K")
        self.written.add(buffer)

    def moved(self, node: Node) -> None:
        if not masked(node):
            node.place = self.copied(self.place(node, node.value), node.value), node.place[1]

    def record_fast(
        self, primitive: Primitive, inputs: Any, values: Any, result: Array, attrs: Any
    ) -> Tensor:
        node = Node(result, self.singleton or ())
        is_special = primitive.name in _SPECIAL or self._decompositions.has(primitive)
        if self.masked_shapes or is_special or not primitive.builtin:
            self.record(primitive, inputs, values, (node,), (result,), attrs)
        else:
            self.record_plain(primitive, inputs, values, node, result, attrs)
        return wrap(result, node)

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Node | None],
        values: Sequence[Array],
        outputs: Sequence[Node],
        results: Sequence[Array],
        attrs: Mapping[str, Any],
    ) -> bool:
        if primitive.function is first_operand:  # the others matter only to its rule
            primitive, inputs, values, attrs = stop_gradient, inputs[:1], values[:1], {}
        shapes = self.masked_shapes
        if shapes and shapes.record(primitive, inputs, values, outputs, attrs):
            return True
        if primitive.builtin and self._decompositions.has(primitive):
            if (found := self._decomposed(primitive, inputs, values, attrs)) is not None:
                for node, part, result in zip(outputs, found, results):
                    self.settle(node, self.copied(self.place_of(part), result))
                return True
        special = _SPECIAL.get(primitive.name) if primitive.builtin else None
        place = special and special(self, primitive, inputs, values, results[0], attrs)
        if place:
            outputs[0].place = place, self._iteration
            return True
        if len(outputs) == 1:
            self.record_plain(primitive, inputs, values, outputs[0], results[0], attrs)
            return True
        operands, places = list(map(self.place, inputs, values)), list(map(self.fresh, results))
        for node, place in zip(outputs, places):
            self.settle(node, place)
        self.emit(primitive, attrs, operands, places)
        return True

    def record_plain(
        self, primitive: Primitive, inputs: Any, values: Any, node: Node, result: Array, attrs: Any
    ) -> None:
        """An operation with one result that is kept as it is, as most of any trace are."""
        operands, lazy = [], self._lazy
        for source in inputs:
            if source is not None and source.recorders is self.singleton and not self.masked_shapes:
                place = source.place[0]
                if place[0] not in lazy:
                    operands.append(place)
                    continue
            operands.append(self.place(source, values[len(operands)]))
        place = self.fresh(result)
        node.place = place, self._iteration
        operands.append(place)
        self.trace.append(primitive, attrs, operands, self._backward_site or calling_site())

    # Places.

    def settle(self, node: Node, place: Place | Masked) -> None:
        node.place = place, self._iteration

    def place(self, node: Node | None, data: Array) -> Place:
        if node is None or self not in node.recorders:
            return self.trace.constant(data)
        place = node.place[0]
        if type(place) is Masked:
            return self.masked_shapes.compacted(node, data)  # type: ignore[union-attr]
        source = self._lazy.get(place[0])
        return place if source is None else (source[0], source[1] + place[1], place[2])

    def place_of(self, value: Array) -> Place:
        value = as_operand(value)
        node = node_of(value) if isinstance(value, Tensor) else None
        return self.place(node, concretise_shape(value))

    def fresh(self, like: Array) -> Place:
        trace = self.trace
        layout = trace.layouts.get(type(like)) or trace.layout_of(like)
        trace.sizes.append(layout.nbytes)
        return len(trace.sizes) - 1, 0, layout

    def emit(self, primitive: Primitive, attrs: Any, inputs: Any, outputs: Any) -> None:
        site = self._backward_site or calling_site()
        self.trace.append(primitive, attrs, inputs + outputs, site, len(outputs))

    def copied(self, source: Place, like: Array) -> Place:
        place = self.fresh(like)
        self.emit(operations.materialise, {}, [source], [place])
        return place

    def _copied_lazily(self, source: Place, like: Array) -> Place:
        place, layout = self.fresh(like), source[2]
        new = place[2]
        if new is not layout and (layout.strides != new.strides or layout.dtype != new.dtype):
            self.emit(operations.materialise, {}, [source], [place])
        else:
            self._lazy[place[0]] = source[0], source[1], new
            self._copies_of[source[0]].append(place[0])
        return place

    def _make_copy(self, buffer: int) -> None:
        source = self._lazy.pop(buffer, None)
        if source is not None:
            self.emit(operations.materialise, {}, [source], [(buffer, 0, source[2])])

    def nonzero(self, mask: Place, counts: Sequence[int]) -> list[Place]:
        """The indices of the true entries. Their number is a guard."""
        places = [self.fresh(np.empty(count, np.intp)) for count in counts]
        self.emit(operations.nonzero, {}, [mask], places)
        return places

    def part(self, place: Place, whole: np.ndarray, part: np.ndarray) -> Place:
        """The place of `part`, which is a view of the array `whole` at `place`."""
        shift = address(part) - address(whole) if part.size else 0
        return place[0], place[1] + shift, self.trace.layout_of(part)

    # Operations that are not kept as they are.

    def _copy(self, primitive: Any, nodes: Any, values: Any, result: Array, attrs: Any) -> Place:
        return self._copied_lazily(self.place(nodes[0], values[0]), result)

    def _view(self, primitive: Any, nodes: Any, values: Any, result: Any, attrs: Any) -> Any:
        source = values[0]
        if type(source) is not np.ndarray or type(result) is not np.ndarray:
            if primitive.name not in ("reshape", "broadcast_to", "getitem"):
                return None
            # An array made of a scalar: a view of a copy.
            buffer = self._copied_lazily(self.place(nodes[0], source), np.asarray(source))[0]
            return buffer, 0, self.trace.layout_of(result)
        if not result.size:
            return self.copied(self.trace.constant(result), result)
        if np.may_share_memory(result, source):
            whole = self.place(nodes[0], source) if masked(nodes[0]) else nodes[0].place[0]
            return self.part(whole, source, result)
        if primitive.name != "reshape":
            return None
        buffer = self.copied(self.place(nodes[0], source), np.empty(source.shape, source.dtype))[0]
        return buffer, 0, self.trace.layout_of(result)

    def _read(self, primitive: Any, nodes: Any, values: Any, result: Any, attrs: Any) -> Place:
        source, index = values[0], attrs["index"]
        if len(values) == 1:
            if type(result) is np.ndarray:
                return self._view(primitive, nodes, values, result, attrs)
            buffer, offset, layout = self.place(nodes[0], source)
            offset += _entry(layout, index)
            return self._copied_lazily((buffer, offset, self.trace.layout_of(result)), result)
        source = np.asarray(source)
        if nodes[0] is None or self not in nodes[0].recorders:
            source = np.array(source, order="C")
            whole = self.copied_constant(source)
        else:
            whole = self.place(nodes[0], source)
        view, arrays, first = resolve_index(self, source, index, nodes[1:], values[1:])
        part, place = self.part(whole, source, view), self.fresh(result)
        self.emit(operations.gather, {"first": first}, [part, *arrays], [place])
        return place

    def copied_constant(self, data: np.ndarray) -> Place:
        """A constant that is laid out as the contiguous `data` is."""
        return self.trace.intern(data.tobytes()), 0, self.trace.layout_of(data)

    def _write(self, primitive: Any, nodes: Any, values: Any, result: Any, attrs: Any) -> Place:
        whole, window, add = self.target, attrs["window"], primitive.name == "add_at"
        whole = whole or self.place(nodes[0], result)
        value = self.place(nodes[1], values[1])
        if value[0] == whole[0]:  # NumPy reads all of an overlapping value first
            value = self.copied(value, np.empty_like(values[1]))
        if len(values) == 2:
            target = self._region(whole, result, window, attrs["index"])
            update = operations.accumulate if add else operations.assign
            self.emit(update, {}, [target, value], [target])
        else:
            data = result if window is None else window.onto(result)
            view, arrays, first = resolve_index(self, data, attrs["index"], nodes[2:], values[2:])
            target, options = self.part(whole, result, view), {"first": first, "add": add}
            self.emit(operations.scatter, options, [target, value, *arrays], [target])
        return whole

    def _region(self, place: Place, whole: np.ndarray, window: Any, index: Index) -> Place:
        """The place of `[index]`, which has no arrays, in a window onto the array at `place`."""
        view = window or whole
        if len(index) == len(view.shape) and _INTEGER.issuperset(map(type, index)):
            offset = place[1] + (window.offset if window else 0) + _entry(view, index)
            return place[0], offset, self.trace.layout((), (), view.dtype)
        data = whole if window is None else window.onto(whole)
        return self.part(place, whole, data[index if ... in index else (*index, ...)])

    def _join(self, primitive: Any, nodes: Any, values: Any, result: Any, attrs: Any) -> Place:
        whole, axis, start = self.fresh(result), attrs.get("axis"), 0
        self.emit(operations.allocate, {"like": whole[2]}, [], [whole])
        for i, (node, value) in enumerate(zip(nodes, values)):
            if axis is None:
                part = result[i, ...]
            else:
                part = result[(slice(None),) * axis + (slice(start, start + value.shape[axis]),)]
                start += value.shape[axis]
            if len(values) > _FEW and (len(values) > 4 * _FEW or result.size > 4 * _FEW):
                self.trace.cut()
            target = self.part(whole, result, part)
            self.emit(operations.assign, {}, [target, self.place(node, value)], [target])
        return whole

    def _decomposed(self, primitive: Any, nodes: Any, values: Any, attrs: Any) -> Any:
        """The results as a tuple, computed again from simpler operations; or None."""
        inputs = list(values)
        for i, (node, value) in enumerate(zip(nodes, values)):
            if node is not None and self in node.recorders:
                own = Node(value, self.singleton or ())  # which no tape watches
                self.settle(own, self.place(node, value))
                inputs[i] = wrap(value, own)
        moves = nodes[0] is not None and any(r.differentiates for r in nodes[0].recorders)
        found = self._decompositions.result(primitive, inputs, attrs, moves)
        return found if found is None or type(found) is tuple else (found,)

    def _python_arithmetic(
        self, primitive: Any, nodes: Any, values: Any, result: Any, attrs: Any
    ) -> Place | None:
        """Where NumPy gives inf or NaN, Python raises or turns complex. Leave that to Python."""
        if type(result) is not float and type(result) is not complex:
            return None
        place, finite = self.fresh(result), self.fresh(np.True_)
        self.emit(primitive, attrs, list(map(self.place, nodes, values)), [place])
        self.emit(ufunc_primitive(np.isfinite), {}, [place], [finite])
        self.emit(operations.guard, {}, [finite, self.trace.constant(np.isfinite(result))], [])
        return place


def _entry(view: Any, index: Index) -> int:
    """The offset of one entry in anything that has a shape and strides."""
    offset = 0
    for i, length, stride in zip(index, view.shape, view.strides):
        offset += i % length * stride
    return offset


_SPECIAL: dict[str, Any] = {
    **dict.fromkeys(["copy", "stop_gradient", "item"], Tracer._copy),
    **dict.fromkeys(["reshape", "transpose", "broadcast_to", "as_strided"], Tracer._view),
    **dict.fromkeys(["real", "imag"], Tracer._view),
    **dict.fromkeys(["setitem", "add_at"], Tracer._write),
    **dict.fromkeys(["stack", "concatenate"], Tracer._join),
    **dict.fromkeys(["divide", "power", "remainder", "floor_divide"], Tracer._python_arithmetic),
    "getitem": Tracer._read,
}
