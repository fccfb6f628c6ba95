"""The forward pass of an operation that one tape alone records.

`unary`, `binary`, `for_ufunc`, `array`, `item` and `items` wrap a callable, `part` makes a view,
and `record` serves any other primitive. All end in `note`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from sys import _getframe, getrefcount
from types import FrameType
from typing import Any

import numpy as np
from numpy import float64, ndarray

from autodiff.tape.context import FAST_PATHS, lifting, monitoring, placing, selecting
from autodiff.tape.doubts.ties import COMPARISONS
from autodiff.tape.fast_paths import large
from autodiff.tape.fast_paths.large import LARGE, TEMPORARY, is_spare
from autodiff.tape.mutation.views import share_storage
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.recorder import NO_ATTRS, Attrs, Values
from autodiff.tape.tensor import Tensor
from autodiff.tape.values.rows import LONG_LIST
from gradients import default_registry
from gradients.operation import Array, ForwardOperation
from gradients.origins import NUMERIC, file_origin
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import is_fixed
from gradients.registry import Rule

Function = Callable[..., Any]

FEW = 256
"""Entries of a view, up to which its whole cotangent costs less than finding where it lies."""

READ = default_registry.rules["getitem"]

_NOTHING = object()
_NONE: frozenset[int] = frozenset()
_PLAIN = frozenset({float, int, float64, np.float32, ndarray})
_NUMBERS = frozenset({float, int, float64})
_INEXACT_SCALARS = {
    kind: np.dtype(kind) for kind in (float, complex, *[np.dtype(code).type for code in "efdgFDG"])
}
_NEAR_ENDS = {index: {"index": (index,)} for index in range(-8, 64)}  # attrs that reads share
_BUILT_IN = dict(default_registry.rules) if FAST_PATHS else {}
_new = object.__new__
_origin = file_origin.__getitem__  # a subclass of dict is slow to index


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
        tape.last_is_large = result.size >= LARGE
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


def record(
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
    ufunc = None if keeps_input else large.UFUNCS.get(name)

    def operate(operand: Any = _NOTHING, /, *more: Any, **options: Any) -> Any:
        if not (more or options) and (tape := _lone_tape(operand, name)) is not None:
            node, x = operand._node, operand._plain
            if (
                tape.last_is_large
                and ufunc
                and getrefcount(operand) == TEMPORARY
                and is_spare(operand, x)
            ):
                result = ufunc(x, out=x)
            else:
                result = function(x)
            made = note(tape, name, (node,), skipped, NO_ATTRS, result, keeps_result, _getframe(1))
            if made is not None:
                if keeps_input:
                    node.save(x)
                return made
        return general(*[operand] * (operand is not _NOTHING), *more, **options)

    return operate


def binary(primitive: Primitive, general: Function) -> Function:
    """The same for two operands, of which either may be a constant."""
    name, function, rule = primitive.name, primitive.function, _BUILT_IN.get(primitive.name)
    if name in COMPARISONS and FAST_PATHS:
        return _comparison(primitive, general)
    if rule is None or rule.function is None:
        return general
    both, only_left, only_right = (_plan(rule, 2, skips) for skips in ((), (1,), (0,)))
    ufunc = large.UFUNCS.get(name)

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
            a = x
            if type(x) is ndarray:
                if x.dtype.hasobject:
                    return general(left, right)
                a = tape.constants.operand(x, keeps_left)
            keeps_left = False
        elif b is None:
            b = y
            if type(y) is ndarray:
                if y.dtype.hasobject:
                    return general(left, right)
                b = tape.constants.operand(y, keeps_right)
            keeps_right = False
        if not (
            tape.last_is_large
            and ufunc
            and (
                (type(x) is ndarray and x.size >= LARGE) or (type(y) is ndarray and y.size >= LARGE)
            )
        ):
            result = function(x, y)
        elif not keeps_left and getrefcount(left) == TEMPORARY and is_spare(left, x):
            result = large.combined(ufunc, x, y, x)
        elif not keeps_right and getrefcount(right) == TEMPORARY and is_spare(right, y):
            result = large.combined(ufunc, x, y, y)
        else:
            result = large.combined(ufunc, x, y, None)
        made = note(tape, name, (a, b), skipped, NO_ATTRS, result, keeps_result, _getframe(1))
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


def array(general: Function) -> Function:
    """`general`, which is `np.array`, with a fast path for a short list of watched values."""

    def operate(*args: Any, **options: Any) -> Any:
        items = args[0] if len(args) == 1 and not options else None
        if type(items) is list and 0 < len(items) < LONG_LIST and not (selecting or lifting):
            if (tape := _lone_tape(items[0], "stack")) is not None:
                nodes, values = [], []
                for x in items:
                    if type(x) is not Tensor or x._storage is not None or x._node is None:
                        break
                    if x._node.recorders is not tape.singleton:
                        break
                    nodes.append(x._node)
                    values.append(x._plain)
                else:
                    whole = np.array(values)
                    made = note(tape, "stack", nodes, _NONE, NO_ATTRS, whole, False, _getframe(1))
                    return general(items) if made is None else made
        return general(*args, **options)

    return operate if FAST_PATHS else general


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
