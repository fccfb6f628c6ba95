"""Where the numbers of an array are.

A Tensor on a device still holds a NumPy array, so that its shape, dtype, strides and views are
NumPy's. That array's memory is untouched until someone looks. The numbers are in its `Mirror`: a
buffer on the device with the same layout, which lives as long as the host memory does.
"""

from typing import Any
from weakref import ref

import numpy as np

from autodiff.devices.protocol import Device, Shape
from autodiff.tape import address, owner_of
from autodiff.tape.context import context
from gradients.operation import Array
from gradients.regions import Order, is_compact, memory_order


class Mirror:
    """One block of host memory, and its twin on a device."""

    __slots__ = ("away", "buffer", "device", "owner", "shared")

    def __init__(self, owner: np.ndarray) -> None:
        key, table = id(owner), _mirrors
        self.owner: Any = ref(owner, lambda _: table.pop(key, None))
        self.device: Any = None
        self.buffer: Any = None  # None while only the host has the numbers
        self.away = False  # only the device has them
        self.shared = False  # plain arrays may read or write this memory, so it stays on the host
        table[key] = self

    def fetch(self) -> None:
        owner = self.owner()
        if self.away and owner is not None:
            writeable, owner.flags.writeable = owner.flags.writeable, True
            owner.ravel("K")[:] = self.device.copy_out(self.buffer)
            owner.flags.writeable, self.away = writeable, False

    def release(self) -> None:
        self.fetch()
        self.device = self.buffer = None


_mirrors: dict[int, Mirror] = {}
"""By the id of the array that owns the host memory."""


def _find(data: Array) -> Mirror | None:
    return _mirrors.get(id(owner_of(data))) if type(data) is np.ndarray else None


def is_away(data: Array) -> bool:
    """Whether the host memory of `data` lacks its numbers."""
    found = _find(data)
    return found is not None and found.away


def fetch(data: Array) -> None:
    """Give the host memory of `data` its numbers."""
    if found := _find(data):
        found.fetch()


def release(data: Array) -> None:
    """Fetch `data` and forget the device's copy, because the host is about to write it."""
    if found := _find(data):
        found.release()


def release_all(device: Device) -> None:
    for found in _mirrors.copy().values():
        if found.device is device:
            found.release()


def share(data: Array) -> None:
    """Keep `data` on the host from now on, because code that we cannot see holds its memory."""
    if type(data) is np.ndarray:
        found = _find(data) or Mirror(owner_of(data))
        found.release()
        found.shared = True


def mirror(device: Device, data: np.ndarray) -> Mirror | None:
    """The memory of `data` on `device`, copied there if need be. None if it has to stay here."""
    owner = owner_of(data)
    if id(owner) in context.owned or id(owner) in (context.borrowed or ()):
        share(owner)
    found = _mirrors.get(id(owner)) or Mirror(owner)
    if found.shared or not (owner.flags.owndata and is_compact(owner)):
        return None
    if found.device is not device:
        found.release()
        found.buffer, found.device = device.copy_in(owner.ravel("K")), device
    return found


def on_device(device: Device, data: np.ndarray, keep: bool) -> Any:
    """`data` as an array of the device. `keep` says that we would hear of a write to it."""
    found = mirror(device, data) if keep or is_away(data) else None
    if found is not None:
        offset = address(data) - address(found.owner())
        return device.view(found.buffer, data.shape, data.dtype, offset, data.strides)
    # A broadcast array travels without its repeats.
    part = np.ascontiguousarray(data[tuple([slice(None if step else 1) for step in data.strides])])
    strides = np.broadcast_to(part, data.shape).strides
    return device.view(device.copy_in(part.ravel()), data.shape, data.dtype, 0, strides)


def placeholder(device: Device, array: Any, order: Order) -> np.ndarray:
    """The host array that stands for `array`, a kernel's result, laid out in that order."""
    shape = tuple(array.shape)
    axes = order or tuple(range(len(shape)))
    owner = _blank(tuple([shape[axis] for axis in axes]), array.dtype)
    if owner.size:
        found = Mirror(owner)
        found.device, found.buffer, found.away = device, device.flatten(array, axes), True
    return owner if order is None else owner.transpose(np.argsort(order))


def _blank(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.empty(shape, dtype)


def entry(data: np.ndarray) -> Array:
    """The scalar in an array of one entry that is away, without fetching what lies around it."""
    found: Any = _find(data)
    offset = address(data) - address(found.owner())
    view = found.device.view(found.buffer, (1,), data.dtype, offset, (data.itemsize,))
    return found.device.copy_out(view)[0]


def copy_saved(data: np.ndarray) -> np.ndarray:
    """`data.copy("K")`, made where the numbers are."""
    found = _find(data)
    if found is not None and found.away and data.ndim and data.size:
        device, kernel = found.device, found.device.kernel("copy")
        result = kernel(on_device(device, data, keep=True)) if kernel else NotImplemented
        if result is not NotImplemented:
            return placeholder(device, result, memory_order(np.empty_like(data)))
    fetch(data)
    return data.copy("K")
