"""Every fast path of the tape. None is needed: AUTODIFF_FAST_PATHS=0 switches them all off.

Each does in fewer steps what the general path does, and declines anything unusual. What to save
is decided by `Rule.plan`, as there. Slopes come from the same formulas, and nothing is masked:
a 0 * inf makes NaN, and the general path then takes over with its shadows.

Forward, `unary`, `binary`, `for_ufunc`, `item` and `items` wrap an operator, `part` makes a view,
and `_record` serves any other primitive. All end in `note`. Backward, there is `FastPass`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from operator import length_hint
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np
from numpy import float64, ndarray

from autodiff.tape.backward import BackwardPass, NotFinite
from autodiff.tape.context import FAST_PATHS, lifting, monitoring, placing, selecting
from autodiff.tape.doubts.ties import COMPARISONS
from autodiff.tape.memory import freeing
from autodiff.tape.memory.tuning import is_unshared
from autodiff.tape.mutation import buffers
from autodiff.tape.mutation.views import share_storage
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.pullback import Cotangents, fit, hand_out, is_finite
from autodiff.tape.recorder import NO_ATTRS, Attrs, Values
from autodiff.tape.recording import Recording
from autodiff.tape.singular.strong_zeros import PASS_NAN_ON
from autodiff.tape.tensor import Tensor
from gradients import default_registry
from gradients.formulas import unchanged
from gradients.operation import Array, ForwardOperation
from gradients.origins import NUMERIC, file_origin
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import Index, Scattered, broadcast_axes, is_fixed
from gradients.registry import Rule
from gradients.rules.shapes import broadcast_to

Function = Callable[..., Any]

FEW = 256
"""Entries of a view, up to which its whole cotangent costs less than finding where it lies."""

LARGE = 4096
"""Entries, from which a pass over memory costs more than deciding how to shorten it."""

HUGE = 31 * 2**20
"""Bytes, from which running a formula in blocks costs no time, and spares its temporaries."""

READ = default_registry.rules["getitem"]

_NONE: frozenset[int] = frozenset()
_PLAIN = frozenset({float, int, float64, np.float32, ndarray})
_NUMBERS = frozenset({float, int, float64})
_ARRAYS = frozenset({float64, np.float32, ndarray})
_SEQUENCES = frozenset({tuple, list})
_INEXACT_SCALARS = {
    kind: np.dtype(kind) for kind in (float, complex, *[np.dtype(code).type for code in "efdgFDG"])
}
_NEAR_ENDS = {index: {"index": (index,)} for index in range(-8, 64)}  # attrs that reads share
_BUILT_IN = dict(default_registry.rules) if FAST_PATHS else {}
_POLYNOMIAL = frozenset({"add", "subtract", "negative", "multiply", "square", "sum", "matmul"})
_BLOCK = 16384  # entries
_BUFFER = 512  # entries; with larger buffers NumPy copies long strided rows for no gain
_STRETCH = freeing.LEAST_WORK // freeing.STEP  # operations between two attempts to free values
_new = object.__new__
_origin = file_origin.__getitem__  # a subclass of dict is slow to index


# The forward pass.


def note(
    tape: Any,
    name: str,
    inputs: Sequence[Any],
    skipped: Set[int],
    attrs: Attrs,
    result: Array,
    keeps_result: bool,
    frame: FrameType,
) -> Tensor | None:
    """Append an operation that ran in or under `frame`, unless its result is not inexact.

    The constructors and `calling_site` are written out, since each call would cost a tenth more.
    """
    node = _new(Node)
    if (kind := type(result)) is ndarray:
        node.shape = result.shape
        node.dtype = dtype = result.dtype
        if dtype is not DOUBLE and dtype.kind not in "fc":
            return None
    elif kind is float64:
        node.shape, node.dtype = (), DOUBLE
    elif kind in _INEXACT_SCALARS:
        node.shape, node.dtype = (), _INEXACT_SCALARS[kind]
    else:
        return None
    node.recorders = tape.singleton
    node.value = result if keeps_result else None
    node.aliases = node.within = node.place = None
    if (code := frame.f_code) is not tape.last_caller:
        while _origin(code.co_filename) <= NUMERIC and (outer := frame.f_back):
            frame, code = outer, outer.f_code
        tape.last_caller = code
    op = _new(ForwardOperation)
    op.op_name, op.inputs, op.outputs = name, inputs, (node,)
    op.attrs, op.skip_input_indices, op.site = attrs, skipped, (code, frame.f_lasti)
    tensor = _new(Tensor)
    tensor._plain, tensor._node, tensor._storage = result, node, None
    tensor._mark = tape.mark
    tape.operations.append(op)
    return tensor


def _record(
    tape: Any, primitive: Primitive, inputs: list[Any], values: Values, result: Array, attrs: Attrs
) -> Tensor | None:
    """`Recording.record` for one result that no other recorder watches."""
    rule = tape.rules.get(primitive.name)
    if rule is None or rule.function is None or monitoring:
        return None
    count = 0
    skips: tuple[int, ...] = ()
    for operand in inputs:
        if operand is None or operand.recorders is not tape.singleton:
            if len(skips) > 8 or (operand is not None and tape in operand.recorders):
                return None
            skips += (count,)
        count += 1
    skipped, kept = rule.plans.get((count, 1, skips)) or rule.plan(count, 1, skips)
    made = note(tape, primitive.name, inputs, skipped, attrs, result, count in kept, _getframe(3))
    if made is not None:
        for position in skips:
            inputs[position] = tape.constants.operand(values[position], position in kept)
        for position in kept:
            if position < count and position not in skipped:
                inputs[position].save(values[position])
    return made


def _plan(rule: Rule, count: int, skips: tuple[int, ...]) -> tuple[Any, ...]:
    """The skipped inputs, then whether to keep each input and the result."""
    skipped, kept = rule.plan(count, 1, skips)
    return skipped, *[position in kept for position in range(count + 1)]


def unary(primitive: Primitive, general: Function) -> Function:
    """`general`, which applies an elementwise `primitive` to one operand, with a fast path."""
    name, function, rule = primitive.name, primitive.function, _BUILT_IN.get(primitive.name)
    if rule is None or rule.function is None:
        return general
    skipped, keeps_input, keeps_result = _plan(rule, 1, ())

    def operate(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options and (tape := _lone_tape(args[0], name)) is not None:
            node, x = args[0]._node, args[0]._plain
            made = note(
                tape, name, (node,), skipped, NO_ATTRS, function(x), keeps_result, _getframe(1)
            )
            if made is not None:
                if keeps_input:
                    node.save(x)
                return made
        return general(*args, **options)

    return operate


def binary(primitive: Primitive, general: Function) -> Function:
    """The same for two operands, of which either may be a constant."""
    name, function, rule = primitive.name, primitive.function, _BUILT_IN.get(primitive.name)
    if name in COMPARISONS and FAST_PATHS:
        return _comparison(primitive, general)
    if rule is None or rule.function is None:
        return general
    both, only_left, only_right = (_plan(rule, 2, skips) for skips in ((), (1,), (0,)))

    def operate(left: Any, right: Any, /) -> Any:
        a: Any
        b: Any
        # `_lone_tape`, written out for two.
        if type(left) is Tensor:
            a, x, storage = left._node, left._plain, left._storage
            if storage is not None and storage.node is not left._seen:
                return general(left, right)
        elif type(left) in _PLAIN and not lifting:
            if type(right) in _NUMBERS and type(left) in _NUMBERS:
                return function(left, right)
            a, x = None, left
        else:  # while `lifting`, an array may be a Tensor's memory, and a float an input of jit
            return general(left, right)
        if type(right) is Tensor:
            b, y, storage = right._node, right._plain, right._storage
            if storage is not None and storage.node is not right._seen:
                return general(left, right)
        elif a is not None and type(right) in _PLAIN and not lifting:
            b, y = None, right
        else:
            return general(left, right)
        if a is None:
            recorders, plan = b and b.recorders, only_right
        elif b is None:
            recorders, plan = a.recorders, only_left
        else:
            recorders, plan = a.recorders is b.recorders and a.recorders, both
        if not recorders or monitoring or placing:
            return general(left, right)
        tape: Any = recorders[0]
        if recorders is not tape.singleton or not tape.active or tape.rules.get(name) is not rule:
            return general(left, right)

        skipped, keeps_left, keeps_right, keeps_result = plan
        if a is None:
            if type(x) is ndarray and x.dtype.hasobject:
                return general(left, right)
            a = tape.constants.operand(x, keeps_left) if type(x) is ndarray else x
            keeps_left = False
        elif b is None:
            if type(y) is ndarray and y.dtype.hasobject:
                return general(left, right)
            b = tape.constants.operand(y, keeps_right) if type(y) is ndarray else y
            keeps_right = False
        made = note(
            tape, name, (a, b), skipped, NO_ATTRS, function(x, y), keeps_result, _getframe(1)
        )
        if made is None:
            return general(left, right)
        if keeps_left and a.value is None:
            a.save(x)
        if keeps_right and b.value is None:
            b.save(y)
        return made

    return operate


def _comparison(primitive: Primitive, general: Function) -> Function:
    """The same for a comparison of a watched value. The result is a constant."""
    name, function = primitive.name, primitive.function

    def compare(left: Any, right: Any, /) -> Any:
        tape = _lone_tape(left, name)
        if tape is None or not tape.differentiates or lifting:
            return general(left, right)
        if type(right) in _NUMBERS:
            node, y = None, right
        elif _lone_tape(right, name) is tape:
            node, y = right._node, right._plain
        else:
            return general(left, right)
        x = left._plain
        result = function(x, y)
        tape.comparisons.note(tape, name, (left._node, node), (x, y), caller=_getframe(1))
        return result

    return compare


def for_ufunc(ufunc: np.ufunc, general: Function) -> Function:
    """The same for a call of `ufunc`, which may have keywords."""
    if ufunc.nout > 1 or ufunc.nin > 2 or ufunc.__name__ not in _BUILT_IN:
        return general
    if ufunc.nin == 1:
        return unary(ufunc_primitive(ufunc), general)
    on_two = binary(ufunc_primitive(ufunc), general)
    return lambda *args, **options: (general if options or len(args) != 2 else on_two)(
        *args, **options
    )


def item(general: Function) -> Function:
    """`general`, which is `source[index]`, with a fast path for integers and slices."""

    def operate(source: Any, index: Any, /) -> Any:
        if type(index) is int:
            attrs = _NEAR_ENDS.get(index) or {"index": (index,)}
        elif is_fixed(fixed := index if type(index) is tuple else (index,)):
            attrs = {"index": fixed}
        else:
            return general(source, index)
        made = _read(source, attrs, _getframe(1))
        return general(source, index) if made is None else made

    return operate if FAST_PATHS else general


def _read(source: Any, attrs: Attrs, frame: FrameType) -> Tensor | None:
    # `_lone_tape`, written out. A loop that fills an array reads it after each write.
    data, storage = source._plain, source._storage
    if type(source) is not Tensor or type(data) is not ndarray or monitoring or placing:
        return None
    if storage is not None:
        if storage.data is not data and data.size > FEW:
            return None
        if storage.node is not source._seen:
            storage.refresh(source)
    node = source._node
    if node is None or not node.recorders:
        return None
    tape = node.recorders[0]
    if (
        node.recorders is not tape.singleton
        or not tape.active
        or tape.rules.get("getitem") is not READ
    ):
        return None
    result = data[attrs["index"]]
    made = note(tape, "getitem", (node,), _NONE, attrs, result, False, frame)
    return share_storage(made, source) if type(result) is ndarray and made is not None else made


def items(general: Function) -> Function:
    """`general`, which is `iter(source)`, with the fast path of `item` for each step."""

    def operate(source: Any, /) -> Any:
        if selecting or type(data := source._plain) is not ndarray or not data.ndim:
            return general(source)
        return _entries(source)

    return operate if FAST_PATHS else general


def _entries(source: Any) -> Iterator[Any]:
    for index in range(len(source._plain)):
        attrs = _NEAR_ENDS.get(index) or {"index": (index,)}
        # Once the call has ended, `source` may have been replaced by its plain array.
        made = _read(source, attrs, _getframe(1)) if type(source) is Tensor else None
        yield source[index] if made is None else made


def part(primitive: Primitive, source: Any, attrs: Mapping[str, Any]) -> Tensor | None:
    """A view or an entry of `source`, whose rule keeps nothing. None if there is no fast path."""
    tape = _lone_tape(source, primitive.name) if FAST_PATHS else None
    if tape is None or type(data := source._plain) is not ndarray:
        return None
    result = primitive.function(data, **attrs)
    if type(result) is ndarray and result.base is not (data if data.base is None else data.base):
        return None
    made = note(tape, primitive.name, (source._node,), _NONE, attrs, result, False, _getframe(1))
    return share_storage(made, source) if made is not None and type(result) is ndarray else made


def _lone_tape(value: Any, name: str) -> Any:
    """The tape that alone watches `value`, if it is recording and has the built-in rule."""
    if type(value) is not Tensor or monitoring or placing:
        return None
    node, storage = value._node, value._storage
    if (
        node is None
        or not node.recorders
        or (storage is not None and storage.node is not value._seen)
    ):
        return None
    tape: Any = node.recorders[0]
    if (
        node.recorders is tape.singleton
        and tape.active
        and tape.rules.get(name) is _BUILT_IN.get(name)
    ):
        return tape
    return None


# The backward pass.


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
            elif rule.formulas is None:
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
                    _pull_back_small(rule, op, pending.pop(node), cotangents)
            if node in exclusive:
                exclusive.remove(node)

    def _pull_back_whole(self, rule: Rule, op: ForwardOperation) -> None:
        """The step of a rule without formulas."""
        inputs, output, cotangents = op.inputs, op.outputs[0], self.cotangents
        if rule.function is None or len(op.outputs) > 1:
            return self.step(op)
        totals = cotangents.of
        if (grad := totals.pop(output, None)) is None:
            return None
        if op.op_name not in PASS_NAN_ON and self.checks and not is_finite(grad):
            raise NotFinite
        seen = _new(ForwardOperation)  # `with_values`, where no recorder is active
        seen.op_name, seen.attrs, seen.site = op.op_name, op.attrs, op.site
        seen.skip_input_indices = skipped = op.skip_input_indices
        seen.inputs = values = []
        for x in inputs:
            values.append(x if type(x) is not Node or x.value is None else x.value)
        seen.outputs = [output if output.value is None else output.value]
        results = rule.function(seen, grad)
        if type(results) not in _SEQUENCES or len(results) != len(inputs):
            return hand_out(self.recording, op, results, grad, cotangents)
        for position, result in enumerate(results):
            if result is not None and position not in skipped:
                node = inputs[position]
                if not (
                    type(result) in _ARRAYS
                    and result.dtype is node.dtype
                    and result.shape == node.shape
                ):
                    rest = [*[None] * position, *results[position:]]
                    return hand_out(self.recording, op, rest, grad, cotangents)
                if node in totals:
                    cotangents.add(node, result)
                else:
                    totals[node] = result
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


def _pull_back_small(rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents) -> None:
    """The step of a rule that is made of formulas, for plain real values."""
    inputs, totals, skipped = op.inputs, cotangents.of, op.skip_input_indices
    for position, formula, reads in rule.formulas:
        if skipped and position in skipped:
            continue
        if formula is unchanged:
            result = grad
        elif not reads:
            result = formula(grad)
        else:
            a = inputs[reads[0]] if reads[0] >= 0 else op.outputs[0]
            a = a.value if type(a) is Node else a
            if len(reads) == 1:
                result = formula(grad, a)
            elif len(reads) == 2:
                b = inputs[reads[1]] if reads[1] >= 0 else op.outputs[0]
                result = formula(grad, a, b.value if type(b) is Node else b)
            else:
                result = formula(grad, *_values(op, reads))
        node = inputs[position]
        if type(result) is not float64 or node.dtype is not DOUBLE:
            if node.shape != op.outputs[0].shape or result.dtype is not node.dtype:
                result = fit(result, node)
        if node not in totals:
            totals[node] = result
        elif node in cotangents.exclusive:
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
    shape, is_huge = output.shape, totals[output].nbytes >= HUGE
    is_spare, grad = is_huge and is_unshared(totals, output), totals.pop(output)
    if 0 in grad.strides:
        # The cotangent of a sum repeats one number. Work with that number for as long as possible.
        grad = grad[tuple([slice(None) if stride else slice(1) for stride in grad.strides])]
    for position, formula, reads in rule.formulas:
        if position in skipped:
            continue
        node, values = op.inputs[position], _values(op, reads) if reads else ()
        if node in totals and is_unshared(totals, node):
            cotangents.exclusive.add(node)
        if is_huge and formula is not unchanged and (node.shape, node.dtype) == (shape, grad.dtype):
            if node in cotangents.exclusive:
                if _in_blocks(formula, grad, values, totals[node], adding=True):
                    continue
            elif is_spare and skipped >= {*range(position + 1, len(op.inputs))}:
                if _in_blocks(formula, grad, values, grad, adding=False):
                    cotangents.add(node, grad)
                    return
        if not reads and grad.shape == shape != node.shape:
            result = fit(formula(_fit(grad, node)), node)  # it is linear, so sum first
        else:
            result = grad if formula is unchanged else formula(grad, *values)
            is_spare = is_spare and not np.may_share_memory(result, grad)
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
        if type(grad) is ndarray and grad.size > LARGE and grad.shape[-1] <= 4:
            part = totals[node][index]
            np.add(part, grad, out=part, order="F")  # NumPy is slow along short rows
        else:
            totals[node][index] += grad


if FAST_PATHS:
    Recording.record_fast = _record  # type: ignore[method-assign, assignment]
    Recording.fast_pass = FastPass
