"""The operations that keep a masked dynamic shape dynamic; see `masked_shapes`."""

from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.tracing.masked_shapes import Masked, MaskedShapes, Unsupported, masked
from autodiff.tape import Tensor, accumulate, apply, assign
from autodiff.tape.extend import Node, node_of
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import OPERAND, Index

_ALL = slice(None)
_ELEMENTWISE = frozenset(
    "where revalue cone_root astype copy stop_gradient complex expit tanh_slope expit_slope "  # noqa: SIM905
    "power_at_zero".split()
)


class MaskedOperations(MaskedShapes):
    """Traces an operation on masked values as operations on their padded forms."""

    def record(
        self, primitive: Primitive, nodes: Any, values: Any, outputs: Any, attrs: Any
    ) -> bool:
        """Whether this operation makes or uses a masked value, and has been traced as such."""
        live = [found for found in map(masked, nodes) if found and not found.dynamic.specialised]
        name = primitive.name if primitive.builtin or "call" in attrs else None
        if not live and name not in ("getitem", "setitem", "add_at", "library_call"):
            return False
        function = primitive.function
        plain = isinstance(function, np.ufunc) and function.signature is None
        plain |= getattr(function, "__module__", None) == "_operator" and name != "matmul"
        handler = (
            MaskedOperations._elementwise if plain or name in _ELEMENTWISE else _HANDLERS.get(name)
        )
        try:
            if handler is None or (len(outputs) != 1 and name != "library_call"):
                raise Unsupported
            with np.errstate(all="ignore"):
                results = handler(self, primitive, nodes, values, outputs[0], attrs, live)
        except Unsupported:
            for node in nodes:
                self.specialise(node)
            return False
        for node, result in zip(outputs, results if type(results) is list else [results]):
            is_tensor = isinstance(result, Tensor)
            self.tracer.settle(node, node_of(result).place[0] if is_tensor else result)  # type: ignore[union-attr]
        return True

    # One handler for each kind of operation. `out` is the node of its first result.

    def _elementwise(
        self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any
    ) -> Any:
        model = live[0]
        padded = [self._padded(node, value, model) for node, value in zip(nodes, values)]
        return model._replace(padded=apply(op, padded, attrs))

    def _reduce(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        (found,), count = live, values[0].ndim
        if count + found.axis not in attrs["axis"]:
            dropped = 0 if attrs["keepdims"] else sum(a > count + found.axis for a in attrs["axis"])
            return Masked(apply(op, [found.padded], attrs), found.axis + dropped, found.dynamic)
        ignored = {"sum": False, "max": -np.inf, "min": np.inf}[op.name]
        if op.name != "sum":
            if out.dtype.kind != "f":
                raise Unsupported
            bool(np.sum(found.dynamic.mask))  # NumPy raises on an empty selection
        return apply(op, [np.where(found.mask, found.padded, ignored)], attrs)

    def _matmul(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        (a, b), (left, right) = values, map(masked, nodes)
        if a.ndim > 2 or b.ndim > 2 or len(live) < bool(left) + bool(right):
            raise Unsupported
        inner = [-1, -b.ndim]
        if left and right and [left.axis, right.axis] == inner:
            self._require_same(left.dynamic, right.dynamic)
            return np.where(left.mask, left.padded, 0) @ np.where(right.mask, right.padded, 0)
        if left and left.axis != inner[0]:
            return left._replace(padded=left.padded @ self._traced_only(nodes[1], b), axis=-b.ndim)
        if right and right.axis != inner[1]:
            return right._replace(padded=self._traced_only(nodes[0], a) @ right.padded)
        raise Unsupported

    def _reshape(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        """Only where the selected axis stays as it is, whatever its length."""
        (found,), shape = live, values[0].shape
        axis = found.axis
        if op.name == "transpose":
            axis = attrs["axes"].index(len(shape) + axis) - len(shape)
            return Masked(apply(op, [found.padded], attrs), axis, found.dynamic)
        if op.name == "reshape":
            after = prod(shape[len(shape) + axis + 1 :])
            spots = range(-out.ndim, 0)
            fits = [
                a for a in spots if out.shape[a] == shape[axis] and prod(out.shape[a:][1:]) == after
            ]
            if not fits or [n for n in shape if n != 1] != [n for n in out.shape if n != 1]:
                raise Unsupported
            axis = fits[0]
        full = list(out.shape)
        full[axis] = found.dynamic.mask.size
        return Masked(apply(op, [found.padded], {"shape": tuple(full)}), axis, found.dynamic)

    def _nonzero(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        function = attrs["call"].function
        if live or function not in operations.NONZERO_FUNCTIONS or len(nodes) != 1:
            raise Unsupported
        dynamic, shape = self._dynamic_length(nodes[0], values[0]), values[0].shape
        grids = np.indices(shape if function is np.nonzero else [prod(shape)])
        return [Masked(np.where(dynamic.mask, g.ravel(), 0), -1, dynamic) for g in grids]

    def _read(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        index, source = attrs["index"], masked(nodes[0])
        if len(nodes) == 1:
            if not live:
                raise Unsupported
            if (one := _one_entry(index, nodes[0])) is not None:
                if not out.shape:
                    return live[0].padded[one]
                # A view would guard its place, so the entry is gathered as an array of one.
                gather = tuple(x[None] if isinstance(x, Tensor) else x for x in one)
                entry = live[0].padded[gather].reshape(out.shape)
                place = self.tracer.copied(
                    self.tracer.place_of(entry), np.empty(out.shape, out.dtype)
                )
                return self._laid_out(place, values[0][index])
            return live[0]._replace(padded=live[0].padded[index], axis=_axis_after(index, nodes[0]))
        index, nodes, values = _integers_as_operands(index, nodes, values, 1)
        axis, rest = _position(index, len(nodes) - 1)
        if out.dtype.kind not in "biufc" or (source and (axis or index != (OPERAND,))):
            raise Unsupported
        if np.result_type(values[1]).kind == "b" and len(nodes) == 2:
            dynamic = self._dynamic_length(nodes[1], values[1])
            if source or masked(nodes[1]):
                if not source or source.axis != -values[0].ndim or len(live) != 2:
                    raise Unsupported
                self._require_same(live[0].dynamic, live[1].dynamic)
                return source._replace(dynamic=dynamic)
            whole = self._traced(self._traced_only(nodes[0], values[0]))
            shape = (
                *whole.shape[:axis],
                dynamic.mask.size,
                *whole.shape[axis + values[1].ndim :],
            )
            padded = np.copy(whole).reshape(shape)[(*index[:axis], _ALL, *rest)]
            return Masked(padded, axis - out.ndim, dynamic)
        arrays, model = self._safe_indices(nodes[1:], values[1:], live)
        padded = apply(op, [self._traced_only(nodes[0], values[0]), *arrays], {"index": index})
        count = max(map(np.ndim, values[1:]))
        return Masked(padded, axis + count + model.axis - out.ndim, model.dynamic)

    def _traced(self, value: Array) -> Tensor:
        if isinstance(value, Tensor):
            return value
        value = np.ascontiguousarray(value)
        return self._at(self.tracer.copied_constant(value), value)

    def _safe_indices(self, nodes: Any, values: Any, live: Any) -> tuple[list[Array], Masked]:
        model = next(filter(None, map(masked, nodes)), None)
        if model is None or any(np.result_type(value).kind == "b" for value in values):
            raise Unsupported
        padded = [self._padded(node, value, model) for node, value in zip(nodes, values)]
        return [np.where(model.mask, array, 0) for array in padded], model

    def _write(self, op: Any, nodes: Any, values: Any, out: Node, attrs: Any, live: Any) -> Any:
        index, window, target = attrs["index"], attrs["window"], masked(nodes[0])
        put = accumulate if op.name == "add_at" else assign
        if target is not None:
            if window or target.dynamic.specialised:
                raise Unsupported
            if len(nodes) > 2:
                mask = masked(nodes[2])
                if index != (OPERAND,) or mask is None or target.axis != -values[0].ndim:
                    raise Unsupported
                self._require_same(mask.dynamic, target.dynamic)
                model = target._replace(dynamic=self._dynamic_length(nodes[2], values[2]))
                value, old = self._padded(nodes[1], values[1], model), target.padded
                new = np.where(model.mask, old + value if put is accumulate else value, old)
                return target._replace(padded=new.astype(out.dtype))
            padded = np.copy(target.padded)
            if (one := _one_entry(index, nodes[0])) is not None:
                put(padded, one, self._traced_only(nodes[1], values[1]))
            else:
                model = target._replace(axis=_axis_after(index, nodes[0]))
                put(padded, index, self._padded(nodes[1], values[1], model))
            return target._replace(padded=padded)
        if len(nodes) == 2:
            raise Unsupported
        index, nodes, values = _integers_as_operands(index, nodes, values, 2)
        axis, rest = _position(index, len(nodes) - 2)
        if any(part != _ALL for part in (*index[:axis], *rest)):
            raise Unsupported
        whole = self.tracer.target
        assert whole is not None
        data = values[0] if window is None else window.onto(values[0])
        place = self.tracer.part(whole, values[0], data)
        if np.result_type(values[2]).kind == "b" and len(nodes) == 3 and not masked(nodes[2]):
            dynamic, count = self._dynamic_length(nodes[2], values[2]), values[2].ndim
            after = data.shape[axis + count :]
            model = Masked(dynamic.mask, -1 - len(after), dynamic)
            old = np.copy(self._at(place, data)).reshape(
                *data.shape[:axis], dynamic.mask.size, *after
            )
            value = self._padded(nodes[1], values[1], model)
            new = np.where(model.mask, old + value if put is accumulate else value, old)
            source = self.tracer.place_of(new.astype(data.dtype).reshape(data.shape))
            self.tracer.emit(operations.assign, {}, [place, source], [place])
            return whole
        arrays, model = self._safe_indices(nodes[2:], values[2:], live)
        if put is assign:
            raise Unsupported
        model = model._replace(axis=model.axis - (data.ndim - axis - len(arrays)))
        value = np.where(model.mask, self._padded(nodes[1], values[1], model), 0)
        inputs = [place, *map(self.tracer.place_of, [value, *arrays])]
        self.tracer.emit(operations.scatter, {"first": axis, "add": True}, inputs, [place])
        return whole


def _integers_as_operands(index: Index, nodes: Any, values: Any, first: int) -> tuple[Any, ...]:
    """Beside an array, an integer indexes as an array does."""
    operands = iter(zip(nodes[first:], values[first:]))
    used = [part for part in index if part is OPERAND or type(part) is int]
    more_nodes, more_values = zip(*[next(operands) if x is OPERAND else (None, x) for x in used])
    index = tuple(OPERAND if type(part) is int else part for part in index)
    return index, [*nodes[:first], *more_nodes], [*values[:first], *more_values]


def _position(index: Index, arrays: int) -> tuple[int, Index]:
    """The axis of an index's arrays, and the parts after them, if all other parts are slices."""
    axis = next(i for i, part in enumerate(index) if part is OPERAND)
    rest = index[axis + arrays :]
    if any(type(part) is not slice for part in (*index[:axis], *rest)):
        raise Unsupported
    return axis, rest


def _spelled_out(index: Index, node: Node) -> tuple[list[Any], int]:
    """A basic index without an ellipsis, and the position of its part for the selected axis."""
    axis, consumed = node.place[0].axis, sum(part is not None and part is not ... for part in index)
    index = index if ... in index else (*index, ...)
    gap = index.index(...)
    parts = [*index[:gap], *[_ALL] * (node.ndim - consumed), *index[gap + 1 :]]
    return parts, [i for i, part in enumerate(parts) if part is not None][axis]


def _axis_after(index: Index, node: Node) -> int:
    """Where a basic index takes the selected axis, which it has to leave whole."""
    parts, position = _spelled_out(index, node)
    if parts[position] != _ALL:
        raise Unsupported
    return -sum(type(part) is not int for part in parts[position:])


def _one_entry(index: Index, node: Node) -> Any:
    """If a basic index takes one entry of the selected axis, its index in the padded form."""
    parts, position = _spelled_out(index, node)
    number, mask = parts[position], node.place[0].dynamic.mask
    if type(number) is not int:
        return None
    counts = np.cumsum(mask * 1.0)
    rank = number + counts[-1] * (number < 0)
    bool((rank >= 0) & (rank < counts[-1]))  # NumPy raises otherwise
    parts[position] = np.sum(counts <= rank)
    return tuple(parts)


_HANDLERS: dict[str | None, Any] = {
    **dict.fromkeys(["sum", "max", "min"], MaskedOperations._reduce),
    **dict.fromkeys(["reshape", "transpose", "broadcast_to"], MaskedOperations._reshape),
    **dict.fromkeys(["setitem", "add_at"], MaskedOperations._write),
    "matmul": MaskedOperations._matmul,
    "getitem": MaskedOperations._read,
    "library_call": MaskedOperations._nonzero,
}
