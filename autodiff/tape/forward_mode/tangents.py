"""Forward mode: one loop over recorded operations, from the first to the last, with tangents.

No operation needs a rule for it. An elementwise formula is its own transpose, a linear primitive
is its own derivative, and any other gradient rule is transposed alone. Tangents may have a leading
axis of directions, so one pass can give many columns of a Jacobian.

The pass lets 0 * inf make NaN, and then raises `Singular`: only the backward pass tells the kinds
of zero apart, so the caller transposes that instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.tape.context import context, placing, unfollowed
from autodiff.tape.forward_mode.batching import (
    SEVERAL_RESULTS,
    batch_order,
    batched,
    batched_write,
    widened,
)
from autodiff.tape.forward_mode.versions import Versions, in_order, written
from autodiff.tape.node import Node
from autodiff.tape.pullback import is_finite, saved_values, with_values
from autodiff.tape.singular.kinks import KINKS
from autodiff.tape.slices import schedule
from gradients.errors import AutodiffError
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import zeros_in_order
from gradients.registry import Rule
from gradients.rules import filters, fourier, indexing, scans, shapes, solves, sparse
from gradients.rules.arithmetic import cast, make_complex
from gradients.rules.interp import interp
from gradients.rules.products import convolve
from gradients.rules.reductions import reduce_sum
from gradients.rules.sorting import match_entries
from gradients.rules.structured import solve_banded

if TYPE_CHECKING:
    from autodiff.tape.linearize import Linearization

Moving = dict[int, Array]
"""The tangents of an operation's inputs, by position. An input that does not move is absent."""

_matmul = ufunc_primitive(np.matmul)
WRITES = {p.name: p for p in (indexing.setitem, indexing.add_at)}
JOINS = {p.name: p for p in (shapes.concatenate, shapes.stack)}
VIEWS = {
    p.name: p for p in (indexing.getitem, shapes.reshape, shapes.transpose, shapes.broadcast_to)
}
_LINEAR_IN: dict[tuple[int, ...], Sequence[Primitive]] = {
    (0,): (
        *VIEWS.values(),
        *(fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft, fourier.dct),
        *(reduce_sum, scans.cumsum, match_entries, filters.spline_filter, sparse.factored_solve),
    ),
    (0, 1): (_matmul, convolve, filters.sliding_dot),
    (1,): (solves.solve_triangular, solve_banded, scans.recurrence),
    (2,): (filters.lfilter, interp),
    (0, 3): (sparse.sparse_matmul,),
}
_LINEAR = {p.name: (p, {*inputs}) for inputs, group in _LINEAR_IN.items() for p in group}
"""By name: a primitive, and the inputs in each of which it is linear."""

_REDUCTIONS = frozenset(
    "max min nanmax nanmin prod reduce_hypot reduce_logaddexp det slogdet".split()  # noqa: SIM905
)


class Singular(Exception):
    """The forward pass has met something that only the backward pass can judge."""


def is_known(rule: Rule | None) -> bool:
    """Whether `rule` is what its name says: not missing, a user's, a solver's or a grad_fn."""
    module = getattr(rule and rule.function, "__module__", None) or ""
    return module.startswith("gradients.") and module != "gradients.rules.custom"


def is_entrywise(rule: Rule, op: ForwardOperation) -> bool:
    """Whether each entry of the results depends on the matching entries of the inputs alone."""
    if rule.formulas is not None:
        return True
    if is_known(rule):
        return rule.elementwise or op.op_name in SEVERAL_RESULTS
    watched = [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]
    return rule.elementwise and len({x.shape for x in (*watched, *op.outputs)}) == 1


def is_at_kink(op: ForwardOperation) -> bool:
    """Under `jit` the answer is a guard."""
    kink = KINKS.get(op.op_name)
    return bool(kink and op.outputs[0].dtype.kind == "f" and np.sum(kink.tips(with_values(op))))


def hides_curvature(op: ForwardOperation, own: object) -> bool:
    """Whether another tape than `own` needs the terms that a backward pass adds at a kink."""
    if op.op_name not in KINKS:
        return False
    tapes = op.outputs[0].recorders
    return any(t is not own and t.active and t.differentiates for t in tapes) and is_at_kink(op)


class TangentPass:
    """The operations between the sources and the targets of a Linearization, to be run forward."""

    def __init__(self, linearization: "Linearization") -> None:
        self.linearization, self.rules = linearization, linearization.recording.rules
        ends = [node for port in linearization.targets for node in port.nodes]
        self._schedule = schedule(linearization.recording.operations, ends)

    def peak(self) -> int:
        """The most entries that the tangents of one direction hold at a time."""
        peak = now = sum(port.size for port in self.linearization.sources)
        for op, _, dying in self._schedule:
            now += sum([node.size for node in op.outputs])
            peak = max(peak, now)
            now -= sum([node.size for node in dying])
        return peak

    def run(
        self, tangents: Sequence[Array], lead: tuple[int, ...] = (), checked: bool = True
    ) -> list[Array | None]:
        """The tangents of the targets, which may share memory with anything. Raises `Singular`.

        `lead` is the shape of the axis of directions: empty, or one length. Unless the results are
        `checked`, the caller has to test those that it uses for inf and NaN.
        """
        tracer = context.tracer
        if placing or (tracer is not None and tracer.masked_shapes):
            raise Singular  # only the backward pass knows devices and masked shapes
        if self.linearization.recording.active:
            raise Singular  # a tape that records its own pass would be its own outer tape
        self.lead, self._tangents = lead, Versions()
        for port, tangent in zip(self.linearization.sources, tangents):
            for node in port.nodes if tangent is not None else ():
                self._put(node, tangent, ())
        try:
            with np.errstate(all="ignore"):
                unfollowed(self._walk)
                found = [
                    self._tangents.of.get(p.nodes[0]) if p.nodes else None
                    for p in self.linearization.targets
                ]
                _require_finite(found if checked else ())
        except AutodiffError as error:  # whether that matters depends on the cotangents
            raise Singular from error
        finally:
            del self._tangents
            if tracer is not None:
                tracer.retrace(None)
        return found

    def _walk(self) -> None:
        tangents, tracer = self._tangents, context.tracer
        for op, operands, dying in self._schedule:
            moving = {i: tangents.of[x] for i, x in operands.items() if x in tangents.of}
            if moving:
                if tracer is not None:
                    tracer.retrace(op)
                rule = self.rules.get(op.op_name)
                if rule is None or hides_curvature(op, self.linearization.recording):
                    raise Singular
                if op.op_name in WRITES and is_known(rule):
                    self._write(op, operands, dying)
                else:
                    for node, tangent in zip(op.outputs, self._step(rule, op, moving, dying)):
                        if tangent is not None:
                            self._put(node, tangent, operands.values())
            tangents.drop(dying)

    def _put(self, node: Node, tangent: Array, operands: Any) -> None:
        """Store a tangent with the node's dtype and shape. A source may have a seed already."""
        if getattr(tangent, "dtype", None) is not node.dtype:
            tangent = cast(tangent, node.dtype)
        if tangent.shape != (shape := self.lead + node.shape):
            tangent = shapes.broadcast_to(tangent, shape=shape)
        seed = self._tangents.of.get(node)
        self._tangents.put(node, tangent if seed is None else tangent + seed, operands)

    def _step(
        self, rule: Rule, op: ForwardOperation, moving: Moving, dying: list[Node]
    ) -> Sequence[Array]:
        """The tangent, or None, of each output."""
        name = op.op_name
        if is_entrywise(rule, op):
            return [self._elementwise(rule, op, moving, k) for k in range(len(op.outputs))]
        if is_known(rule):
            if name in _LINEAR and _LINEAR[name][1] >= moving.keys():
                inputs, primitive = saved_values(op.inputs), _LINEAR[name][0]
                terms = [self.apply(primitive, inputs, {i: t}, op.attrs) for i, t in moving.items()]
                return [reduce(add, terms)]
            if name in _SPECIAL:
                return [_SPECIAL[name](self, op, moving)]
        _require_finite(moving.values())  # a solver or a user's rule is spared a NaN
        needed = [node for node in op.outputs if node not in dying and node.dtype.kind in "fc"]
        found = dict(zip(needed, self._by_gradient_rule(rule, op, moving, needed)))
        return list(map(found.get, op.outputs))

    def apply(
        self, primitive: Primitive, inputs: Sequence[Array], moving: Moving, attrs: Any
    ) -> Any:
        """`primitive` with tangents in the place of some inputs."""
        values = [moving.get(i, x) for i, x in enumerate(inputs)]
        if not self.lead:
            return primitive(*values, **attrs)
        return batched(primitive, values, [i in moving for i in range(len(values))], attrs)

    def _elementwise(self, rule: Rule, op: ForwardOperation, moving: Moving, which: int) -> Array:
        """The tangent of one output. Directions share a slope, which is computed once."""
        out, seen, total = op.outputs[which], with_values(op), None
        if out.dtype.kind not in "fc":
            return None
        selects = rule.formulas is not None and not rule.elementwise  # it has to drop a NaN
        for i, tangent in moving.items():
            tangent = widened(tangent, len(out.shape)) if self.lead else tangent
            is_real = out.dtype.kind == tangent.dtype.kind == "f"
            if selects and op.op_name not in ("imag", "complex"):
                term = _term(rule, seen, i, which, cast(tangent, out.dtype))
            elif not (is_real or rule.holomorphic):
                term = _real_linear(lambda g, i=i: _term(rule, seen, i, which, g), tangent, out)  # type: ignore[misc]
            elif tangent.shape == out.shape:
                term = _term(rule, seen, i, which, cast(tangent, out.dtype))
            else:
                slope = _term(rule, seen, i, which, _unit(rule, out))
                term = None if slope is None else tangent * slope
            if term is not None:
                total = term if total is None else total + term
        return total

    def _write(self, op: ForwardOperation, operands: dict[int, Node], dying: list[Node]) -> None:
        tangents, (new,), window = self._tangents, op.outputs, op.attrs["window"]
        order = window and (batch_order(window.order) if self.lead else window.order)
        old, part = operands.get(0), operands.get(1)
        if old in tangents.of:
            base = tangents.writable(old, order, old in dying and part is not old)
        else:
            base = zeros_in_order(self.lead + new.shape, new.dtype, order)
        value = tangents.of.get(part)
        if value is not None or (op.op_name == "setitem" and old in tangents.of):
            values = [base, 0.0 if value is None else value, *saved_values(op.inputs[2:])]
            if self.lead:
                mapped = [True, value is not None, *[False] * (len(values) - 2)]
                base = batched_write(WRITES[op.op_name], values, mapped, op.attrs)
            else:
                base = written(WRITES[op.op_name], values, op.attrs)
        seed = tangents.of.get(new)
        tangents.own(new, base if seed is None else shapes.copy(base + seed))

    def _by_gradient_rule(
        self, rule: Rule, op: ForwardOperation, moving: Moving, outputs: list[Node]
    ) -> Sequence[Array]:
        """The tangents of `outputs`, from the rows of this operation's Jacobian if those are few,
        and otherwise from its transposed rule, one direction at a time."""
        inputs = {op.inputs[i]: tangent for i, tangent in moving.items()}
        local = self.linearization.part([op], outputs, list(inputs))
        tangents, lead = list(inputs.values()), self.lead
        if all(node.dtype.kind == "f" for node in (*inputs, *outputs)):
            if op.op_name in _REDUCTIONS and is_known(rule):
                return [self._reduced(op, local, k, tangents[0]) for k in range(len(outputs))]
            if sum(node.size for node in outputs) <= (lead[0] if lead else 1):
                return [self._by_rows(local, k, tangents) for k in range(len(outputs))]
        transposed, live = local.transposed(), [True] * len(tangents)
        if not lead:
            return transposed.pullback(tangents, live=live)
        each = [transposed.pullback([t[k] for t in tangents], live=live) for k in range(lead[0])]
        return [None if parts[0] is None else shapes.stack(*parts) for parts in zip(*each)]

    def _reduced(
        self, op: ForwardOperation, local: "Linearization", k: int, tangent: Array
    ) -> Array:
        """An input entry acts on one output entry, so one pullback has all the slopes."""
        port, rank = local.targets[k], op.inputs[0].ndim
        ones = np.ones(port.shape, port.dtype)[()]
        (slopes,) = local.pullback([ones if i == k else None for i in range(len(local.targets))])
        if slopes is None:
            return None
        attrs = {"axis": (rank - 2, rank - 1), "keepdims": False} | dict(op.attrs)
        return self.apply(reduce_sum, [None], {0: tangent * slopes}, attrs)

    def _by_rows(self, local: "Linearization", k: int, tangents: list[Array]) -> Array:
        port, lead, entries = local.targets[k], self.lead, []
        for unit in np.eye(port.size, dtype=port.dtype):
            seed = unit.reshape(port.shape)[()]
            row = local.pullback([seed if i == k else None for i in range(len(local.targets))])
            terms = [t * slopes for t, slopes in zip(tangents, row) if slopes is not None]
            if not terms:
                return None
            axes = [tuple(range(len(lead), term.ndim)) for term in terms]
            entries.append(reduce(add, [np.sum(term, axis) for term, axis in zip(terms, axes)]))
        if not entries:
            return None
        return shapes.reshape(shapes.stack(*entries).T, shape=lead + port.shape)


def _require_finite(tangents: Any) -> None:
    if not all(tangent is None or is_finite(tangent) for tangent in tangents):
        raise Singular


def _unit(rule: Rule, out: Node) -> Array:
    """A cotangent of ones. A formula broadcasts it only as far as its slope needs."""
    return out.dtype.type(1) if rule.formulas is not None else np.ones(out.shape, out.dtype)[()]


def _term(rule: Rule, op: ForwardOperation, position: int, which: int, grad: Array) -> Array:
    """What an elementwise rule makes of the cotangent of one output, for one input."""
    if rule.formulas is not None:
        values = [*op.inputs, *op.outputs]
        for own, formula, reads in rule.formulas:
            if own == position:
                return formula(grad, *map(values.__getitem__, reads))
        return None
    grads = [
        grad if k == which else np.zeros(x.shape, x.dtype) if rule.default_zeros else None
        for k, x in enumerate(op.outputs)
    ]
    others = frozenset(range(len(op.inputs))) - {position}
    function: Any = rule.function
    function = context.follow(function) if context.recorders and not is_known(rule) else function
    return function(replace(op, skip_input_indices=others), *grads)[position]


def _real_linear(pullback: Callable[[Array], Array], tangent: Array, out: Node) -> Array:
    """The transpose of a map of complex numbers that is linear only over the reals."""
    units = (1, 1j) if out.dtype.kind == "c" else (1,)
    slopes = [pullback(np.full(out.shape, unit, out.dtype)[()]) for unit in units]
    if slopes[0] is None:
        return None
    parts = [np.real(np.conjugate(slope) * tangent) for slope in slopes]
    return make_complex(*parts) if len(parts) == 2 else parts[0]


def _joined(walk: TangentPass, op: ForwardOperation, moving: Moving) -> Array:
    zero = op.outputs[0].dtype.type(0)
    inputs = [
        None if i in moving else shapes.broadcast_to(zero, shape=getattr(x, "shape", ()))
        for i, x in enumerate(op.inputs)
    ]
    return walk.apply(JOINS[op.op_name], inputs, moving, op.attrs)


def _strided(walk: TangentPass, op: ForwardOperation, moving: Moving) -> Array:
    order = op.attrs["window"].order
    base = in_order(moving[0], batch_order(order) if walk.lead else order)
    return walk.apply(indexing.as_strided, [None], {0: base}, op.attrs)


def _sorted(walk: TangentPass, op: ForwardOperation, moving: Moving) -> Array:
    inputs = [None, *saved_values([*op.inputs, *op.outputs])]
    return walk.apply(match_entries, inputs, moving, {"axis": op.attrs["axis"]})


def _solved(walk: TangentPass, op: ForwardOperation, moving: Moving) -> Array:
    """From A x = b follows A dx = db - dA x."""
    *matrix, _, x = saved_values([*op.inputs, *op.outputs])
    last, is_sparse = len(matrix), op.op_name == "sparse_solve"
    right = moving.get(last)
    if right is not None and walk.lead:
        right = widened(right, op.outputs[0].ndim)
    if 0 in moving:
        if is_sparse:
            places = matrix[:0:-1] if op.attrs.get("transposed") else matrix[1:]
            change = walk.apply(
                sparse.sparse_matmul, [None, *places, x], {0: moving[0]}, {"height": len(x)}
            )
        else:
            change = walk.apply(_matmul, [None, x], {0: moving[0]}, {})
        right = -change if right is None else right - change
    primitive = sparse.sparse_solve if is_sparse else solves.solve
    return walk.apply(primitive, [*matrix, None], {last: right}, op.attrs)


def _inverted(walk: TangentPass, op: ForwardOperation, moving: Moving) -> Array:
    (inverse,) = saved_values(op.outputs)
    return -(inverse @ moving[0] @ inverse)


_SPECIAL: dict[str, Callable[[TangentPass, ForwardOperation, Moving], Array]] = {
    **dict.fromkeys(JOINS, _joined),
    **dict.fromkeys(["sort", "partition"], _sorted),
    **dict.fromkeys(["solve", "sparse_solve"], _solved),
    "copy": lambda walk, op, moving: moving[0],
    "as_strided": _strided,
    "inv": _inverted,
}
