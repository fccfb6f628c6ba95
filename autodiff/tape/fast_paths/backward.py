"""The backward pass over plain real values."""

from collections.abc import Callable, Iterable, Iterator, Set
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
from numpy import float64, ndarray

from autodiff.tape.backward import BackwardPass, NotFinite
from autodiff.tape.fast_paths import large
from autodiff.tape.fast_paths.forward import READ
from autodiff.tape.fast_paths.large import LARGE, NARROW
from autodiff.tape.memory import freeing
from autodiff.tape.memory.tuning import is_unshared
from autodiff.tape.mutation import buffers
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.pullback import Cotangents, fit, hand_out, is_finite
from autodiff.tape.recorder import Values
from autodiff.tape.singular.strong_zeros import PASS_NAN_ON
from gradients import default_registry
from gradients.formulas import unchanged
from gradients.operation import Array, ForwardOperation
from gradients.regions import Index, Scattered, broadcast_axes
from gradients.registry import Rule
from gradients.rules.shapes import broadcast_to

Function = Callable[..., Array]

HUGE = 31 * 2**20
"""Bytes, from which running a formula in blocks costs no time, and spares its temporaries."""

_ARRAYS = frozenset({float64, np.float32, ndarray})
_SEQUENCES = frozenset({tuple, list})
_POLYNOMIAL = frozenset({"add", "subtract", "negative", "multiply", "square", "sum", "matmul"})
# Rules whose formulas, but for `unchanged`, are one ufunc of the cotangent and what they read.
_ONE_UFUNC = {
    default_registry.rules[name]: ufunc
    for ufunc, names in ((np.negative, "negative subtract"), (np.multiply, "multiply exp"))
    for name in names.split()
}
_READ_NOTHING = frozenset(
    default_registry.rules[name] for name in ("reshape", "transpose", "stack", "copy", "sum")
)
_BLOCK = 16384  # entries
_BUFFER = 512  # entries; with larger buffers NumPy copies long strided rows for no gain
_STRETCH = freeing.LEAST_WORK // freeing.STEP  # operations between two attempts to free values
_new = object.__new__


class FastPass(BackwardPass):
    """The ordinary pass, with the commonest steps written out and fewer passes over memory."""

    def sweep(self) -> None:
        """What `step` does for each operation, which it leaves any unusual one to."""
        self.checks = not self._is_polynomial()
        cotangents, rule_of = self.cotangents, self.recording.rules.get
        pending, exclusive = cotangents.of, cotangents.exclusive
        inner_sources = set(self.task.sources) - self.recording.roots
        has_tuned = False
        for op in chain.from_iterable(self._stretches()):
            rule, node = rule_of(op.op_name), op.outputs[0]
            if (
                rule is None
                or not cotangents.plain
                or (inner_sources and node in inner_sources)
                or (node.dtype is not DOUBLE and node.dtype.kind == "c")
            ):
                self.step(op)
            elif (formulas := rule.formulas) is None:
                if rule is not READ or len(op.inputs) > 1:
                    self._pull_back_whole(rule, op)
                elif node in pending:
                    _add_part(op.inputs[0], op.attrs["index"], pending.pop(node), cotangents)
            elif node in pending:
                if node.shape and (size := pending[node].size) >= LARGE:
                    # The size of NumPy's buffers lasts until `backward` leaves its errstate.
                    has_tuned = has_tuned or bool(np.setbufsize(_BUFFER))
                    _pull_back_large(rule, op, cotangents)
                    self._advance(size)
                else:
                    _pull_back_small(formulas, op, node, pending, exclusive)
            if node in exclusive:
                exclusive.remove(node)

    def _pull_back_whole(self, rule: Rule, op: ForwardOperation) -> None:
        """The step of a rule without formulas."""
        inputs, output, cotangents = op.inputs, op.outputs[0], self.cotangents
        if rule.function is None or len(op.outputs) > 1:
            return self.step(op)
        totals, skipped = cotangents.of, op.skip_input_indices
        if (grad := totals.pop(output, None)) is None:
            return None
        if op.op_name not in PASS_NAN_ON and self.checks and not is_finite(grad):
            raise NotFinite
        seen = op
        if rule not in _READ_NOTHING:  # `with_values`, where no recorder is active
            seen = _new(ForwardOperation)
            seen.op_name, seen.attrs, seen.site = op.op_name, op.attrs, op.site
            seen.skip_input_indices = skipped
            seen.inputs = values = []
            for x in inputs:
                values.append(x if type(x) is not Node or x.value is None else x.value)
            seen.outputs = [output if output.value is None else output.value]
        results = rule.function(seen, grad)
        if type(results) not in _SEQUENCES or len(results) != len(inputs):
            return hand_out(self.recording, op, results, grad, cotangents)
        position = -1
        for result in results:
            position += 1
            if result is not None and position not in skipped:
                node = inputs[position]
                if not (
                    type(result) in _ARRAYS
                    and result.dtype is node.dtype
                    and result.shape == node.shape
                ):
                    rest = [*[None] * position, *results[position:]]
                    return hand_out(self.recording, op, rest, grad, cotangents)
                if node not in totals:
                    totals[node] = result
                elif node in cotangents.exclusive and cotangents.plain:
                    totals[node] += result
                else:
                    cotangents.add(node, result)
        return None

    def _stretches(self) -> Iterator[Iterable[ForwardOperation]]:
        """The operations from last to first, in stretches between which values may be freed."""
        yield islice(self.ahead, _STRETCH)
        while length_hint(self.ahead):
            self._advance(freeing.LEAST_WORK)
            yield islice(self.ahead, _STRETCH)

    def _advance(self, work: int) -> None:
        self.work += work
        if self.work >= self.due:
            freeing.free_behind(self)

    def take(self, node: Node) -> Array:
        pending = self.cotangents.of
        if is_unshared(pending, node) and pending[node].flags.c_contiguous:
            return pending.pop(node)
        return super().take(node)

    def _is_polynomial(self) -> bool:
        """Whether this is the pass of one number that is a polynomial of large sources.

        Its slopes are finite wherever its value is, which saves reading the gradients again.
        """
        seeds, operations, roots = self.task.seeds, self.task.operations, self.recording.roots
        large = LARGE * (1 + len(operations) // 16)
        if len(seeds) != 1 or seeds[0][0].shape or any(x.size <= large for x in self.task.sources):
            return False
        return all(
            op.op_name in _POLYNOMIAL
            or (op.op_name == "power" and type(op.inputs[1]) is int and op.inputs[1] > 0)
            or (op.op_name == "getitem" and op.inputs[0] in roots)  # any other may drop a NaN
            for op in operations
        )


def _pull_back_small(
    formulas: Any,
    op: ForwardOperation,
    output: Node,
    totals: dict[Node, Array],
    exclusive: Set[Node],
) -> None:
    """The step of a rule that is made of formulas, for plain real values."""
    inputs, skipped, grad = op.inputs, op.skip_input_indices, totals.pop(output)
    for position, formula, reads in formulas:
        if skipped and position in skipped:
            continue
        if not reads:
            result = grad if formula is unchanged else formula(grad)
        else:
            a = output if (first := reads[0]) < 0 else inputs[first]
            if type(a) is Node:
                a = a.value
            if len(reads) == 1:
                result = formula(grad, a)
            elif len(reads) == 2:
                b = output if (second := reads[1]) < 0 else inputs[second]
                result = formula(grad, a, b.value if type(b) is Node else b)
            else:
                result = formula(grad, *_values(op, reads))
        node = inputs[position]
        if type(result) is not float64 or node.dtype is not DOUBLE:
            if node.shape != output.shape or result.dtype is not node.dtype:
                result = fit(result, node)
        if node not in totals:
            totals[node] = result
        elif node in exclusive:
            totals[node] += result
        else:
            totals[node] = totals[node] + result


def _values(op: ForwardOperation, reads: Iterable[int]) -> list[Array]:
    values = []
    for i in reads:
        x = op.inputs[i] if i >= 0 else op.outputs[0]
        values.append(x.value if type(x) is Node else x)
    return values


def _pull_back_large(rule: Rule, op: ForwardOperation, cotangents: Cotangents) -> None:
    """The same with as few passes over memory as possible."""
    totals, (output,), skipped = cotangents.of, op.outputs, op.skip_input_indices
    is_spare, grad, shape = is_unshared(totals, output), totals.pop(output), output.shape
    is_huge, ufunc = grad.nbytes >= HUGE, _ONE_UFUNC.get(rule)
    if not is_spare and 0 in grad.strides:
        # The cotangent of a sum repeats one number. Work with that number for as long as possible.
        grad = grad[tuple([slice(None) if stride else slice(1) for stride in grad.strides])]
    wanted = [x for x in rule.formulas if x[0] not in skipped] if skipped else rule.formulas
    for position, formula, reads in wanted:
        node, values = op.inputs[position], _values(op, reads) if reads else ()
        may_overwrite = is_spare and position == wanted[-1][0] and formula is not unchanged
        if node in totals and is_unshared(totals, node):
            cotangents.exclusive.add(node)
        if is_huge and formula is not unchanged and (node.shape, node.dtype) == (shape, grad.dtype):
            if node in cotangents.exclusive:
                if _in_blocks(formula, grad, values, totals[node], adding=True):
                    continue
            elif may_overwrite and _in_blocks(formula, grad, values, grad, adding=False):
                cotangents.add(node, grad)
                return
        if not reads and grad.shape == shape != node.shape:
            result = fit(formula(_fit(grad, node)), node)  # it is linear, so sum first
        else:
            if formula is unchanged:
                result = grad
            elif ufunc is None:
                result = formula(grad, *values)
            elif values:
                result = large.combined(ufunc, grad, values[0], grad if may_overwrite else None)
            else:
                result = ufunc(grad, out=grad if may_overwrite else None)
            is_spare = is_spare and result is not grad and result.base is None
            if result.shape != shape:
                result = broadcast_to(result, shape=shape)
            if shape != node.shape or result.dtype is not node.dtype:
                result = _fit(result, node)
        if node in totals:
            cotangents.add(node, result)
        else:
            totals[node] = result
        del result  # or it would count as shared


def _in_blocks(formula: Function, grad: Array, values: Values, target: Array, adding: bool) -> bool:
    """Store or add the result of `formula` in `target`, if no operand is strided or repeated."""
    operands = [target, grad, *values]
    for i, x in enumerate(operands):
        if type(x) is ndarray and x.ndim:
            if x.shape != target.shape or not x.flags.c_contiguous:
                return False
            operands[i] = x.reshape(-1)
    for start in range(0, target.size, _BLOCK):
        part, *parts = (x[start : start + _BLOCK] if np.ndim(x) else x for x in operands)
        if adding:
            part += formula(*parts)
        else:
            part[...] = formula(*parts)
    return True


def _fit(grad: Array, node: Node) -> Array:
    """`fit`. NumPy's `sum` is several times slower than BLAS or `einsum` when rows are short."""
    if grad.shape != node.shape and type(grad) is ndarray and grad.shape[-1] < 64:
        axes = broadcast_axes(node.shape, grad.shape)
        if axes is not None and grad.dtype == float64 and len(axes) < grad.ndim:
            if axes == (grad.ndim - 1,) and grad.flags.c_contiguous:
                grad = grad.reshape(-1, grad.shape[-1]).dot(np.ones(grad.shape[-1]))
            elif axes == (grad.ndim - 2,) and grad.flags.c_contiguous and grad.shape[-2] > 64:
                grad = np.ones(grad.shape[-2]) @ grad
            else:
                kept = [axis for axis in range(grad.ndim) if axis not in axes]
                grad = np.einsum(grad, range(grad.ndim), kept)
            grad = grad if grad.shape == node.shape else grad.reshape(node.shape)
    return fit(grad, node)


def _add_part(node: Node, index: Index, grad: Array, cotangents: Cotangents) -> None:
    """`buffers.scatter` for an entry or a slice."""
    totals = cotangents.of
    if node.within is not None and cotangents.through_views:
        buffers.scatter(cotangents, node, Scattered(grad, index))
    elif node not in totals:
        total = totals[node] = np.zeros(node.shape, node.dtype)
        total[index] = grad
        cotangents.exclusive.add(node)
    else:
        if node not in cotangents.exclusive:
            if not is_unshared(totals, node):
                totals[node] = np.array(totals[node], order="C")
            cotangents.exclusive.add(node)
        if type(grad) is not ndarray or not grad.ndim:
            totals[node][index] += grad
        elif grad.size > LARGE and grad.shape[-1] <= NARROW:
            part = totals[node][index]
            np.add(part, grad, out=part, order="F")
        else:
            part = totals[node][index]
            part += grad
