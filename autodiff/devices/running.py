"""Running one primitive: as a view, by a device's kernel, or on the host after copies.

`values` are host arrays, which may lack their numbers. `kept` says for each of them whether a copy
on the device would stay right, which holds for the Tensors that something records.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.devices import memory
from autodiff.devices.protocol import Device, Kernel
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Order, filled, memory_order
from gradients.rules.shapes import copy

Attrs = Mapping[str, Any]


def compute(
    device: Device, primitive: Primitive, values: Sequence[Array], kept: Any, attrs: Attrs
) -> tuple[Any, str]:
    """The result of a primitive that writes nothing, and where it ran."""
    name = primitive.name
    if primitive.aliases and not (name == "getitem" and any(map(_is_advanced, values[1:]))):
        return _view(device, primitive, values, kept, attrs)
    if name == "copy" and not kept[0]:
        # An argument's private copy. The transforms compare it with the original on the host.
        return on_host(primitive, values, attrs), "host"
    kernel = _kernel(device, primitive, values)
    if kernel is not None and any(map(np.ndim, values)):
        operands = [_operand(device, value, keep) for value, keep in zip(values, kept)]
        options = {} if name == "copy" else attrs  # its only attribute is a layout
        if name == "getitem":
            operands, options = [operands[0], filled(attrs["index"], operands[1:])], {}
        result = _call(kernel, operands, options, primitive, values, attrs)
        if result is not NotImplemented:
            return _received(device, result, primitive, values, attrs), "device"
    return on_host(primitive, values, attrs), "host"


def on_host(primitive: Primitive, values: Sequence[Array], attrs: Attrs) -> Any:
    for value in values:
        memory.fetch(value)
    return primitive.function(*values, **attrs)


def write(
    device: Device, primitive: Primitive, values: Sequence[Array], kept: Any, attrs: Attrs
) -> str:
    """Run `setitem` or `add_at`, and say where."""
    base, window = values[0], attrs["window"]
    target = base if window is None else window.onto(base)
    kernel = _kernel(device, primitive, [target, *values[1:]]) if target.ndim else None
    mirror = kernel and memory.mirror(device, base)
    if kernel and mirror:
        # A kernel need not allow for operands in the memory that it writes.
        others = [memory.copy_saved(x) if np.may_share_memory(x, base) else x for x in values[1:]]
        value, *arrays = [_operand(device, x, keep) for x, keep in zip(others, kept[1:])]
        operands = [_operand(device, target, True), filled(attrs["index"], arrays), value]
        if _call(kernel, operands, {}, primitive, values, attrs) is not NotImplemented:
            mirror.away = True
            return "device"
    memory.release(base)
    on_host(primitive, values, attrs)
    return "host"


def _is_advanced(index: Array) -> bool:
    return isinstance(index, np.ndarray | np.bool_ | bool)


def _view(
    device: Device, primitive: Primitive, values: Sequence[Array], kept: Any, attrs: Attrs
) -> tuple[Any, str]:
    """NumPy takes a view without reading. Only a reshape that copies, or one entry, needs more."""
    source, where = values[0], "view"
    if primitive.name == "reshape" and memory.is_away(source):
        try:
            source.reshape(attrs["shape"], copy=False)
        except ValueError:
            source, where = compute(device, copy, [source], kept, {})
    result = primitive.function(source, *values[1:], **attrs)
    if type(result) is np.ndarray:
        return result, where
    if memory.is_away(source):
        index = filled(attrs["index"], values[1:])
        return memory.entry(source[(*index, None)]), "device"
    return result, "host"


def _kernel(device: Device, primitive: Primitive, values: Sequence[Array]) -> Kernel | None:
    if not primitive.builtin or not all(map(_can_travel, values)):
        return None
    return device.kernel("copy" if primitive.name == "stop_gradient" else primitive.name)


def _can_travel(value: Array) -> bool:
    if not isinstance(value, np.ndarray | np.generic):
        return True
    dtype = value.dtype
    return value.size > 0 and dtype.kind in "biufc" and dtype.char not in "gG" and dtype.isnative


def _operand(device: Device, value: Array, keep: bool) -> Any:
    if type(value) is not np.ndarray:
        return value
    if value.ndim:
        return memory.on_device(device, value, keep)
    return memory.entry(value) if memory.is_away(value) else value[()]


def _call(
    kernel: Kernel, operands: Any, options: Attrs, primitive: Primitive, values: Any, attrs: Attrs
) -> Any:
    try:
        return kernel(*operands, **options)
    except Exception:
        # Programs catch NumPy's exceptions. If NumPy has none, the fault is the device's.
        for value in values:
            memory.fetch(value)
        primitive.function(*[np.copy(x) if np.ndim(x) else x for x in values], **attrs)
        raise


def _received(
    device: Device, result: Any, primitive: Primitive, values: Sequence[Array], attrs: Attrs
) -> Any:
    """A kernel's result as the host holds it. A scalar is copied out at once."""
    if isinstance(result, tuple):
        return tuple([_received(device, part, primitive, values, attrs) for part in result])
    if result.shape:
        order = _numpy_order(primitive, values, attrs) if len(result.shape) > 1 else None
        return memory.placeholder(device, result, order)
    number = device.copy_out(device.flatten(result, ()))[0]
    return np.array(number) if ... in attrs.get("index", ()) else number


def _numpy_order(primitive: Primitive, values: Sequence[Array], attrs: Attrs) -> Order:
    """How NumPy would lay out the result, which decides whether a reshape of it is a view.

    NumPy is asked with a corner of each input. What numbers they hold does not matter.
    """
    arrays = [value for value in values if type(value) is np.ndarray]
    if primitive.name not in ("copy", "getitem") and all(x.flags.c_contiguous for x in arrays):
        return None
    corners = [x[(slice(2),) * x.ndim] if np.ndim(x) else x for x in values]
    if primitive.name == "getitem":
        corners[1:] = [np.full_like(x, np.result_type(x).kind == "b") for x in corners[1:]]
        attrs = {"index": tuple([_ANY_PLACE.get(type(part), part) for part in attrs["index"]])}
    with suppress(ValueError), np.errstate(all="ignore"):  # a corner may be singular, say
        sample = primitive.function(*corners, **attrs)
        return memory_order(sample) if type(sample) is np.ndarray else None
    return None


_ANY_PLACE = {int: 0, slice: slice(None)}
