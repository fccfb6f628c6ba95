"""Fast paths past `forward.apply`, for the commonest operations on values that one tape watches.

Each does what `apply` would, in a few steps that end in `Recording.note`. It serves only a
built-in rule, and leaves anything unusual to the general way. The compiler's tracer has its own.
"""

from collections.abc import Callable, Mapping
from sys import _getframe
from typing import Any

import numpy as np
from numpy import float64, ndarray

from autodiff.tape.context import context, lifting, monitoring, placing
from autodiff.tape.doubts.ties import COMPARISONS
from autodiff.tape.node import NO_ATTRS
from autodiff.tape.tensor import Tensor, storage_of
from gradients.primitive import Primitive, ufunc_primitive
from gradients.registry import Rule, default_registry
from gradients.rules.indexing import getitem

Function = Callable[..., Any]

FEW = 256
"""Entries of a view, up to which its whole cotangent costs less than finding where it lies."""

_NONE: frozenset[int] = frozenset()
_PLAIN = frozenset({float, int, float64, np.float32, ndarray})
_NUMBERS = frozenset({float, int, float64})
_NEAR_ENDS = {index: {"index": (index,)} for index in range(-8, 64)}  # attrs that reads share
_BUILT_IN = dict(default_registry.rules)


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
            made = tape.note(
                name, (node,), skipped, NO_ATTRS, function(x), keeps_result, _getframe(1)
            )
            if made is not None:
                if keeps_input:
                    node.save(x)
                return made
        made = None if options or len(args) != 1 else _traced(primitive, args)
        return general(*args, **options) if made is None else made

    return operate


def binary(primitive: Primitive, general: Function) -> Function:
    """The same for two operands, of which either may be a constant."""
    name, function, rule = primitive.name, primitive.function, _BUILT_IN.get(primitive.name)
    if name in COMPARISONS:
        return _comparison(primitive, general)
    if rule is None or rule.function is None:
        return general
    both, only_left, only_right = (_plan(rule, 2, skips) for skips in ((), (1,), (0,)))

    def otherwise(left: Any, right: Any) -> Any:
        made = _traced(primitive, (left, right))
        return general(left, right) if made is None else made

    def operate(left: Any, right: Any, /) -> Any:
        a: Any
        b: Any
        # `_lone_tape`, written out for two.
        if type(left) is Tensor:
            a, x, storage = left._node, left._plain, left._storage
            if storage is not None and storage.node is not left._seen:
                return general(left, right)
        elif type(left) in _PLAIN and not lifting:
            a, x = None, left
        else:  # while `lifting`, an array may stand for a Tensor, and a float for an input of jit
            return otherwise(left, right)
        if type(right) is Tensor:
            b, y, storage = right._node, right._plain, right._storage
            if storage is not None and storage.node is not right._seen:
                return general(left, right)
        elif a is not None and type(right) in _PLAIN and not lifting:
            b, y = None, right
        else:
            return general(left, right) if a is None else otherwise(left, right)
        if a is None:
            tapes, plan = b and b.recorders, only_right
        elif b is None:
            tapes, plan = a.recorders, only_left
        else:
            tapes, plan = a.recorders is b.recorders and a.recorders, both
        if not tapes or monitoring or placing:
            return otherwise(left, right)
        tape: Any = tapes[0]
        if tapes is not tape.singleton or not tape.active or tape.rules.get(name) is not rule:
            return otherwise(left, right)

        skipped, keeps_left, keeps_right, keeps_result = plan
        if a is None:
            if type(x) is ndarray and x.dtype.hasobject:
                return general(left, right)
            a = tape.constant(x, keeps_left) if type(x) is ndarray else x
            keeps_left = False
        elif b is None:
            if type(y) is ndarray and y.dtype.hasobject:
                return general(left, right)
            b = tape.constant(y, keeps_right) if type(y) is ndarray else y
            keeps_right = False
        made = tape.note(
            name, (a, b), skipped, NO_ATTRS, function(x, y), keeps_result, _getframe(1)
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
    """`general`, which is `source[index]`, with a fast path for an integer index."""

    def operate(source: Any, index: Any, /) -> Any:
        data, storage, made = source._plain, source._storage, None
        if type(index) is not int or type(data) is not ndarray:
            return general(source, index)
        if storage is None or storage.data is data or data.size <= FEW:
            attrs = _NEAR_ENDS.get(index) or {"index": (index,)}
            if (tape := _lone_tape(source, "getitem")) is not None:
                result, inputs = data[index], (source._node,)
                made = tape.note("getitem", inputs, _NONE, attrs, result, False, _getframe(1))
                if data.ndim > 1 and made is not None:
                    _as_view(made, source)
            elif data.ndim == 1:
                made = _traced(getitem, (source,), attrs)
        return general(source, index) if made is None else made

    return operate


def part(primitive: Primitive, source: Any, attrs: Mapping[str, Any]) -> Tensor | None:
    """A view or an entry of `source`, whose rule keeps nothing. None if there is no fast path."""
    tape = _lone_tape(source, primitive.name)
    if tape is None or type(data := source._plain) is not ndarray:
        return None
    result = primitive.function(data, **attrs)
    if type(result) is ndarray and result.base is not (data if data.base is None else data.base):
        return None
    made = tape.note(primitive.name, (source._node,), _NONE, attrs, result, False, _getframe(2))
    return _as_view(made, source) if made is not None and type(result) is ndarray else made


def _as_view(view: Any, source: Any) -> Tensor:
    parent, storage = source._node, source._storage or storage_of(source)
    if parent.aliases is None:
        parent.aliases = []
    view._node.aliases, view._storage, view._seen = parent.aliases, storage, storage.node
    return view


def _traced(primitive: Primitive, operands: Any, attrs: Mapping[str, Any] = NO_ATTRS) -> Any:
    """The result by the compiler's own fast path, if it is tracing and has one."""
    if monitoring or placing or context.tracer is None or context.tracer.fast_paths is None:
        return None
    return context.tracer.fast_paths.apply(primitive, operands, attrs)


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
