"""Tensor: a value as user code holds it, made of a plain NumPy value and a Node.

`values.methods` attaches its shape and conversions, and `overloads.methods` its arithmetic.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.tape.context import context
from autodiff.tape.node import Node
from gradients.errors import refusal
from gradients.operation import Array


class Tensor:
    """An array or scalar that a tape can watch. It behaves as the NumPy value that it holds.

    `tape.watch` and the transforms make Tensors for you. `numpy()` takes the value out.

    Examples:
        >>> x = ad.Tensor([1.0, 2.0])
        >>> np.sum(x * x).numpy()
        np.float64(5.0)
    """

    __slots__ = ("__weakref__", "_mark", "_node", "_plain", "_seen", "_storage")
    __module__ = "autodiff"

    _plain: Array  # an ndarray, a NumPy scalar or a Python number
    _node: Node | None  # None for a constant; read it through `node_of`
    _mark: object  # that of the transform under which it was made, or None: see `follow.leaks`
    _storage: Any  # the `mutation.storage.Storage` that it shares with its views, or None
    _seen: Any  # the storage's node when `_node` was right

    def __init__(self, value: Any) -> None:
        data = np.array(value)
        if data.dtype.kind not in "biufc":
            reason = f"A Tensor holds numbers, not {type(value).__name__}."
            raise refusal(reason, "Pass a float, an array, or a list of numbers.", also=TypeError)
        self._plain = data if data.ndim or isinstance(value, np.ndarray) else data[()]
        self._node = self._storage = self._seen = None
        self._mark = context.mark if type(self) is Tensor else None

    def numpy(self) -> Any:
        """A copy of the value as a plain NumPy array or scalar. No gradient flows through it."""
        if context.leaked is not None and is_watched(self):
            context.leaked.append(self)
        data = concretise(self)
        return data.copy("K") if type(data) is np.ndarray else np.asarray(data)[()]

    def _read(self) -> "Tensor":
        """The Tensor that an operation uses. A Variable gives its present value."""
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, np.ndarray)` and `isinstance(x, float)` answer as for the value."""
        return type(self._plain)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Any) -> Any: ...

        __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __getitem__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __add__


def wrap(data: Array, node: Node | None = None) -> Tensor:
    """A Tensor around `data` itself, which nobody else may write."""
    tensor = object.__new__(Tensor)
    tensor._plain, tensor._node, tensor._storage = data, node, None
    # A thread that the user's function started has no mark, but the tape has.
    tensor._mark = context.mark or (node.recorders[0].mark if node and node.recorders else None)
    return tensor


def node_of(tensor: Tensor) -> Node | None:
    """The present Node. A view whose memory was written since its last use is read again."""
    if type(tensor) is not Tensor:
        return tensor._read()._node
    storage = tensor._storage
    if storage is not None and storage.node is not tensor._seen:
        storage.refresh(tensor)
    return tensor._node


def is_watched(value: Any) -> bool:
    """Whether a gradient may be asked through `value`."""
    node = node_of(value) if isinstance(value, Tensor) else None
    return node is not None and any(r.active and r.differentiates for r in node.recorders)


def concretise(value: Any) -> Any:
    """The plain value, to decide something by. Compiled code guards that it stays the same."""
    if not isinstance(value, Tensor):
        return value
    node, data = node_of(value), value._plain
    for recorder in node.recorders if node else ():
        if recorder.active and (other := recorder.observe(node, value._plain)) is not None:  # type: ignore[arg-type]
            data = other
    return data
