"""Reading and writing parts of a Tensor, by any index that NumPy takes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from autodiff.tape import fast_paths
from autodiff.tape.context import context, placing
from autodiff.tape.forward import apply
from autodiff.tape.mutation.ownership import lift, take_ownership
from autodiff.tape.mutation.snapshots import address
from autodiff.tape.mutation.storage import storage_of
from autodiff.tape.mutation.writing import write
from autodiff.tape.tensor import Tensor, node_of
from autodiff.tape.values.access import concretise_unguarded, is_tracked, refuse
from autodiff.tape.values.operands import as_entry, as_operand
from autodiff.tape.variable import Variable
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import FIXED, OPERAND, Index, filled, is_compact, is_fixed
from gradients.rules.arithmetic import astype
from gradients.rules.indexing import add_at, as_strided, getitem, setitem
from gradients.rules.shapes import copy, reshape


def split_index(index: Any) -> tuple[Index, list[Array]]:
    """An index as the part that is fixed, and the arrays that are operands."""
    given = index if isinstance(index, tuple) else (index,)
    return (tuple(given), []) if is_fixed(given) else _converted(given)


def _converted(index: Index) -> tuple[Index, list[Array]]:
    parts: list[Any] = []
    arrays = []
    for part in index:
        if type(part) is slice:
            bounds = part.start, part.stop, part.step
            part = slice(*[None if n is None else operator.index(n) for n in bounds])
        elif issubclass(type(part), np.integer):
            part = int(part)
        elif type(part) not in FIXED:
            array = as_operand(part)
            if isinstance(part, (list, tuple, range)) and not array.size:
                array = array.astype(np.intp)
            arrays.append(array)
            part = OPERAND
        parts.append(part)
    return tuple(parts), arrays


def read(source: Array, index: Any) -> Array:
    """`source[index]`."""
    index, arrays = split_index(index)
    if type(source) is Tensor and source._storage is not None:
        if source._plain is not source._storage.data and source._plain.size > fast_paths.FEW:
            _locate(source)
    attrs = {"index": index}
    if not arrays and (made := fast_paths.part(getitem, source, attrs)) is not None:
        return made
    return apply(getitem, (source, *arrays), attrs)


def _locate(view: Tensor) -> None:
    """Note where a view lies, so that reading a part of it costs only that part, backward too."""
    node, storage = node_of(view), view._storage
    if node is None or node.within is not None or node is storage.node or storage.on_write:
        return
    if (
        storage.node is not None
        and node.recorders == storage.node.recorders
        and is_compact(storage.data)
    ):
        window = storage.window(view._plain)
        if not window.may_overlap:
            node.within = storage.node, window


def assign(target: Array, index: Any, value: Any) -> None:
    """`target[index] = value`."""
    if type(target) is Variable:
        target[index] = value
    else:
        _write_part(setitem, target, index, value)


def accumulate(target: Array, index: Any, value: Any) -> None:
    """`np.add.at(target, index, value)`."""
    _write_part(add_at, target, index, value)


def _write_part(primitive: Primitive, target: Array, index: Any, value: Any) -> None:
    index, arrays = split_index(index)
    if type(value) is not Tensor and len(index) == target.ndim and {*map(type, index)} <= {int}:
        value = as_entry(value)
    value, target = as_operand(value), lift(target)
    if not isinstance(target, Tensor):
        operands = value, *arrays
        if not any(map(is_tracked, operands)) or (
            placing and context.devices.alone_track(operands)
        ):
            primitive.function(
                target, *map(concretise_unguarded, operands), index=index, window=None
            )
            return
        target = _owned_for_write(target, value)
    data = target._plain
    if type(data) is not ndarray or not data.flags.writeable:
        data[()] = 0  # raises what NumPy raises
    if primitive is setitem and not arrays and is_same_view(value, target, index):
        return  # the last step of `x[1:] += y`
    if type(value) is Tensor:
        value = _fitted(value, data, index, arrays)
    storage, window = storage_of(target), None
    if data is not storage.data:
        window = storage.window(data)
        if window.may_overlap:
            refuse(value, "This write goes to a view whose entries overlap.", "Write into a copy.")
    write(primitive, storage.whole(), value, index, arrays, window)


def _owned_for_write(target: ndarray, value: Array) -> Tensor:
    follower = context.follower
    if follower is None or not follower.sees_caller() or type(target) is not ndarray:
        refuse(
            value,
            f"A watched value was written into a plain {type(target).__name__}, "
            "so its gradient would be lost.",
            follower.advice()
            if follower
            else "Make that array an ad.Tensor, or call this code through ad.differentiable.",
        )
    return take_ownership(target)


def is_same_view(value: Array, target: Array, index: Index = (...,)) -> bool:
    """Whether `value` is `target[index]`: the same entries of the same memory."""
    if type(value) is not Tensor or type(target) is not Tensor:
        return False
    if value is not target and (value._storage is None or value._storage is not target._storage):
        return False
    place = target._plain[index]
    return type(place) is ndarray and _layout(place) == _layout(value._plain)


def _layout(view: ndarray) -> tuple[Any, ...]:
    return address(view), view.shape, view.strides, view.dtype


def _fitted(value: Tensor, data: ndarray, index: Index, arrays: list[Array]) -> Array:
    """`value` without the leading axes of length one that an assignment tolerates."""
    if type(value._plain) is ndarray and value._plain.shape[:1] == (1,):
        place = data[filled(index, [concretise_unguarded(array) for array in arrays])]
        extra = value.ndim - np.ndim(place)
        if extra > 0 and type(place) is ndarray:
            value = reshape(value, shape=value.shape[extra:])
    if data.dtype.kind in "biu" and value.dtype.kind in "fc":
        return astype(value, dtype=data.dtype)
    return value


def view_as(source: Array, make_view: Callable[[ndarray], ndarray]) -> Array:
    """The view of `source` that `make_view` takes of its plain memory, with any strides."""
    source = as_operand(source)
    if not isinstance(source, Tensor):
        return make_view(source)
    if not is_compact(storage_of(source).data):
        source = copy(source)  # a saved value or a Variable, which nobody writes
    view, storage = make_view(source._plain), storage_of(source)
    result = as_strided(storage.whole(), window=storage.window(view))
    if isinstance(result, Tensor) and not view.flags.writeable:
        result._plain.flags.writeable = False
    return result
