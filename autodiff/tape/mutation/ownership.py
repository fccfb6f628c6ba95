"""Taking ownership of a plain array's memory, and lifting its views to Tensors.

An array that others already refer to (`self.work`, a module's buffer) cannot be replaced by a
Tensor when a watched value is written into it. The tape takes ownership of its memory instead, as
a Storage, and followed code passes every array that it loads through `lift`.
"""

import threading
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from autodiff.tape.context import context, lifting, placing
from autodiff.tape.mutation.storage import Storage, storage_of
from autodiff.tape.tensor import Tensor
from gradients.errors import refusal
from gradients.regions import is_compact

_STALE = object()


class Owned:
    """An owned block of memory, and the Tensor last made for each plain view of it."""

    __slots__ = ("has_fields", "storage", "views")

    def __init__(self, storage: Storage, has_fields: bool) -> None:
        self.storage, self.has_fields = storage, has_fields
        self.views: dict[int, Tensor] = {}

    def tensor(self, array: np.ndarray) -> Any:
        if self.has_fields and array.dtype.base.kind not in "fcV":
            return array
        found = self.views.get(id(array))  # the Tensor keeps the array, and so its id, alive
        if found is None:
            if len(self.views) > 64:
                self.views.clear()
            found = self.views[id(array)] = self.storage.view(array, None)
            found._seen = _STALE
        return found


def owner_of(array: np.ndarray) -> np.ndarray:
    """The outermost array of which `array` is a view."""
    link = array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            array = link
        link = getattr(link, "base", None)
    return array


def lift(value: Any) -> Any:
    """The Tensor of `value` if the tape owns its memory, or else `value`."""
    if type(value) is np.ndarray and lifting:
        owned = context.owned.get(id(value if value.base is None else owner_of(value)))
        if owned is not None:
            return owned.tensor(value)
    return value


def unlift(value: Any) -> Any:
    """The plain array that a Tensor was made for, so that storing it back changes nothing."""
    if type(value) is Tensor and lifting and type(value._plain) is np.ndarray:
        owned = context.owned.get(id(owner_of(value._plain)))
        if owned is not None and owned.storage is value._storage:
            return value._plain
    return value


def take_ownership(array: np.ndarray) -> Tensor:
    """The Tensor that `array` is lifted to, from now until the outermost followed call ends."""
    owner = owner_of(array)
    if id(owner) not in context.owned:
        if not is_compact(owner):
            raise refusal(
                "A watched value was written into an array whose memory NumPy does not own.",
                "Write into a copy of that array instead.",
            )
        borrowed = context.borrowed.get(id(owner)) if context.borrowed else None
        _own(owner, borrowed or Storage(_as_numbers(np.asarray(owner)), None))
    return context.owned[id(owner)].tensor(array)


def _as_numbers(owner: np.ndarray) -> np.ndarray:
    """An array with named fields is kept as doubles. Its other fields stay plain."""
    if owner.dtype.fields is None:
        return owner
    fields = [(dtype.base, offset) for dtype, offset, *_ in owner.dtype.fields.values()]
    if owner.itemsize % 8 or not all(
        dtype.kind in "biuSU" or (dtype == np.float64 and not offset % 8)
        for dtype, offset in fields
    ):
        raise refusal(
            "A watched value was written into an array with named fields of mixed sizes.",
            "Use float64 and a dtype with align=True, or a plain array for each field.",
        )
    return owner.ravel("K").view(np.float64)


def _own(owner: np.ndarray, storage: Storage) -> None:
    context.owned.setdefault(id(owner), Owned(storage, owner.dtype.names is not None))
    lifting.add(threading.get_ident())


def borrow(tensor: Tensor) -> Any:
    """The memory of a constant Tensor, for library code that may keep views of it or write it."""
    data = tensor._plain
    if placing:
        context.devices.share(data)
    if type(tensor) is Tensor and type(data) is np.ndarray and context.follower is not None:
        if context.borrowed is None:
            context.borrowed = WeakValueDictionary()
        context.borrowed[id(owner_of(data))] = storage_of(tensor)
    return data


def own_if_borrowed(storage: Storage) -> None:
    """Take ownership before the first watched write, if library code may have kept views."""
    owner = owner_of(storage.data)
    if context.borrowed and id(owner) in context.borrowed:
        _own(owner, storage)
