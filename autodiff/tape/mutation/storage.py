"""Storage: the memory that a Tensor and its views share."""

from collections.abc import Callable

import numpy as np

from autodiff.tape.mutation.snapshots import address
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor, node_of, wrap
from gradients.regions import Window, memory_order
from gradients.rules.indexing import as_strided


class Storage:
    """A block of memory with several views. A write gives it a new `node`, which all of them see.

    A Tensor gets its Storage when it is first viewed or written.
    """

    __slots__ = ("__weakref__", "data", "node", "on_write")

    def __init__(self, data: np.ndarray, node: Node | None) -> None:
        self.data = data
        self.node = node
        # Called once, before the next write.
        self.on_write: list[Callable[[], object]] | None = None

    def before_write(self, action: Callable[[], object]) -> None:
        if self.on_write is None:
            self.on_write = []
        self.on_write.append(action)

    def window(self, view: np.ndarray) -> Window:
        offset = address(view) - address(self.data)
        return Window(offset, view.shape, view.strides, view.dtype, memory_order(self.data))

    def refresh(self, tensor: Tensor) -> None:
        """Bring a view up to date with the writes since it was last used."""
        if self.node is None or tensor._plain is self.data:
            tensor._node = self.node
        else:
            window = self.window(tensor._plain)
            tensor._node = as_strided(self.whole(), window=window)._node
            if any(not tape.active and tape.singleton for tape in self.node.recorders):
                return  # a paused tape has missed this read, so the next use has to repeat it
        tensor._seen = self.node

    def whole(self) -> Tensor:
        return self.view(self.data, self.node)

    def view(self, data: np.ndarray, node: Node | None) -> Tensor:
        tensor = wrap(data, node)
        tensor._storage, tensor._seen = self, self.node
        return tensor


def storage_of(tensor: Tensor) -> Storage:
    if tensor._storage is None:
        tensor._storage, tensor._seen = Storage(tensor._plain, tensor._node), tensor._node
    return tensor._storage


def version_of(tensor: Tensor) -> Node | None:
    """The Node of all the memory that `tensor` lies in. Each write replaces it."""
    return tensor._node if tensor._storage is None else tensor._storage.node


def is_stale(tensor: Tensor) -> bool:
    """Whether its memory was written since its last use."""
    return tensor._storage is not None and tensor._storage.node is not tensor._seen


def mark_stale(view: Tensor) -> None:
    view._seen = object()


def rebind(tensor: Tensor, other: Tensor) -> None:
    """Make `tensor` another name for `other`, as setting an array's shape does."""
    tensor._plain, tensor._node = other._plain, node_of(other)
    tensor._storage, tensor._seen = other._storage, other._seen


def alias(tensor: Tensor) -> Tensor:
    """Another Tensor for the same value and memory, which belongs to no transform."""
    other = wrap(tensor._plain, tensor._node)
    if type(tensor._plain) is np.ndarray:
        other._storage, other._seen = storage_of(tensor), tensor._seen
    other._mark = None
    return other
