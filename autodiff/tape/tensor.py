"""Tensor: an array or scalar that tapes can watch. Storage: the memory that its views share.

The arithmetic and the array methods of Tensor are attached by `autodiff.overloads.methods`.
"""

import ctypes
import dis
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from math import prod
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autodiff.tape.context import context, placing, remembered, selecting
from autodiff.tape.node import PYTHON_DTYPES, Node
from gradients.errors import refusal
from gradients.operation import Array
from gradients.regions import Window, memory_order
from gradients.rules.indexing import as_strided

MANY_DIGITS = 10**5


class Storage:
    """A block of memory with several views. A write gives it a new `node`, which all of them see.

    A Tensor gets its Storage when it is first viewed or written.
    """

    __slots__ = ("__weakref__", "data", "node", "on_write")

    def __init__(self, data: np.ndarray, node: Node | None) -> None:
        self.data = data
        self.node = node
        # Called once, before the next write.
        self.on_write: list[Any] | None = None

    def before_write(self, action: Any) -> None:
        if self.on_write is None:
            self.on_write = []
        self.on_write.append(action)

    def window(self, view: np.ndarray) -> Window:
        offset = address(view) - address(self.data)
        return Window(offset, view.shape, view.strides, view.dtype, memory_order(self.data))

    def refresh(self, tensor: "Tensor") -> None:
        """Bring a view up to date with the writes since it was last used."""
        if self.node is None or tensor._plain is self.data:
            tensor._node = self.node
        else:
            window = self.window(tensor._plain)
            tensor._node = as_strided(self.whole(), window=window)._node
            if any(not tape.active and tape.singleton for tape in self.node.recorders):
                return  # a paused tape has missed this read, so the next use has to repeat it
        tensor._seen = self.node

    def whole(self) -> "Tensor":
        return self.view(self.data, self.node)

    def view(self, data: np.ndarray, node: Node | None) -> "Tensor":
        tensor = wrap(data, node)
        tensor._storage, tensor._seen = self, self.node
        return tensor


_pointer_at = ctypes.c_void_p.from_address


def address(array: np.ndarray) -> int:
    """The data pointer, read where NumPy's C interface keeps it. `array.ctypes` is much slower."""
    return _pointer_at(id(array) + object.__basicsize__).value or 0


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
    _storage: Any
    _seen: Any  # the storage's node when `_node` was right

    def __init__(self, value: Any) -> None:
        data = np.array(value)
        if data.dtype.kind not in "biufc":
            raise refusal(
                f"A Tensor holds numbers, not {type(value).__name__}.",
                "Pass a float, an array, or a list of numbers.",
                also=TypeError,
            )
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

    @property
    def shape(self) -> tuple[int, ...]:
        if selecting:
            _pin_length(self)
        return getattr(self._plain, "shape", ())

    @property
    def dtype(self) -> np.dtype:
        return PYTHON_DTYPES.get(type(self._plain)) or self._plain.dtype

    @property
    def ndim(self) -> int:
        return getattr(self._plain, "ndim", 0)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, np.ndarray)` and `isinstance(x, float)` answer as for the value."""
        return type(self._plain)

    def __len__(self) -> int:
        if selecting:
            _pin_length(self)
        return len(self._plain)

    def __iter__(self) -> Iterator[Any]:
        iter(self._plain)  # a scalar raises its own TypeError
        # Not a `map`: if the user keeps it, `leaks` can put the plain array in a generator.
        return (self[i] for i in range(len(self if selecting else self._plain)))

    # Looking at a value loses no gradient.

    def __bool__(self) -> bool:
        return bool(concretise(self != 0 if self.dtype.kind != "b" else self))

    def __int__(self) -> int:
        return note_integer(
            self, int(concretise(np.trunc(self) if self.dtype.kind == "f" else self))
        )

    def __index__(self) -> int:
        return operator.index(concretise(self) if self.dtype.kind in "biu" else self._plain)

    def __repr__(self) -> str:
        if context.follower is not None and type(self) is Tensor:
            return note_text(self, repr(_shown(self)))
        return f"{type(self).__name__}({concretise(self)!r})"

    def __str__(self) -> str:
        return note_text(self, str(_shown(self)))

    def __format__(self, spec: str) -> str:
        return note_text(self, format(_shown(self), spec))

    # Taking it out as a number would.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = concretise_or_refuse(self, "converted to a plain NumPy array")
        if is_tracked(self):
            return np.array(data, dtype)
        if context.follower is not None:
            context.follower.borrow(self)
        elif placing:
            context.devices.share(data)
        return np.array(data, dtype, copy=copy)

    def __float__(self) -> float:
        if self._node is not None and _is_formatting(sys._getframe().f_back):
            note_text(self, str(data := _shown(self)))
            return float(data)
        return float(concretise_or_refuse(self, "converted to a plain float"))

    def __complex__(self) -> complex:
        return complex(concretise_or_refuse(self, "converted to a plain complex"))

    def __hash__(self) -> int:
        if type(self._plain) is np.ndarray:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        node = node_of(self)
        for tape in node.recorders if node else ():
            if tape.active and (key := tape.hash_of(node, self._plain)) is not None:  # type: ignore[arg-type]
                return key
        if node is None or all(
            tape.checks_ties or not tape.differentiates for tape in node.recorders
        ):
            return hash(concretise(self))  # finding an equal key is a tie, which the tape will note
        return hash(concretise_or_refuse(self, "used as a key of a dict, a set or a cache"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return concretise_or_refuse(self, "pickled").__reduce_ex__(protocol)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Any) -> Any: ...

        __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __add__


_new = object.__new__
_PERCENT = {  # the instructions of `a % b` and `a %= b`
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    if step.opname == "BINARY_OP"
}
_SHOWING = frozenset(
    "print stdout stderr debug info warn warning error critical log".split()  # noqa: SIM905
)


def _is_formatting(frame: FrameType | None) -> bool:
    """Whether `frame` is at a `%`, of whose uses only `"%f" % x` asks for a float.

    Where no follower would notice the text being parsed, it has to be printed or logged at once.
    """
    if frame is None or frame.f_code.co_code[frame.f_lasti :][:2] not in _PERCENT:
        return False
    if context.follower is not None or frame.f_globals.get("__name__") == "logging":
        return True
    steps: list[Any] = list(dis.get_instructions(frame.f_code))
    here = next(step.positions for step in steps if step.offset == frame.f_lasti)
    later = (x.positions for x in steps if x.offset > frame.f_lasti and x.opname.startswith("CALL"))
    call = next((x for x in later if x.lineno and _start(x) < _start(here)), None)
    return call is not None and any(
        step.argval in _SHOWING and _start(call) <= _start(step.positions) < _start(here)
        for step in steps
        if step.opcode in dis.hasname and step.positions.lineno
    )


def _start(place: Any) -> tuple[int, int]:
    return place.lineno, place.col_offset or 0


def wrap(data: Array, node: Node | None = None) -> Tensor:
    """A Tensor around `data` itself, which nobody else may write."""
    tensor = _new(Tensor)
    tensor._plain = data
    tensor._node = node
    tensor._storage = None
    # A thread that the user's function started has no mark, but the tape has.
    tensor._mark = context.mark or (node.recorders[0].mark if node and node.recorders else None)
    return tensor


def alias(tensor: Tensor) -> Tensor:
    """Another Tensor for the same value and memory, which belongs to no transform."""
    twin = wrap(tensor._plain, tensor._node)
    if type(tensor._plain) is np.ndarray:
        twin._storage, twin._seen = storage_of(tensor), tensor._seen
    twin._mark = None
    return twin


# A Tensor imitates an ndarray, so its own state is reached through functions, not attributes.

raw_value: Callable[[Any], Array] = operator.attrgetter("_plain")
"""The memory of a Tensor. Nothing is guarded, and a device may not have filled it."""

raw_node: Callable[[Any], Any] = operator.attrgetter("_node")
"""Its Node as of its last use. `node_of` brings a stale view up to date first."""

raw_storage: Callable[[Any], Any] = operator.attrgetter("_storage")
"""Its Storage, or None if it has never been viewed or written."""

mark_of: Callable[[Any], object] = operator.attrgetter("_mark")
"""The mark of the transform under which it was made, or None."""


def unmark(tensor: Tensor) -> None:
    tensor._mark = None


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


def dtype_of(data: Array) -> np.dtype:
    if type(data) is Tensor:
        data = data._plain
    return PYTHON_DTYPES.get(type(data)) or data.dtype


def node_of(tensor: Tensor) -> Node | None:
    if type(tensor) is not Tensor:
        return tensor._read()._node
    storage = tensor._storage
    if storage is not None and storage.node is not tensor._seen:
        storage.refresh(tensor)
    return tensor._node


def storage_of(tensor: Tensor) -> Storage:
    if tensor._storage is None:
        tensor._storage, tensor._seen = Storage(tensor._plain, tensor._node), tensor._node
    return tensor._storage


def concretise_shape(value: Any) -> Any:
    """The plain value, unnoticed. Only for asking about its type, shape or layout."""
    if not isinstance(value, Tensor):
        return value
    if selecting:
        _pin_length(value)
    return value._plain


def kind_of(value: Any) -> type:
    """The type of the plain value: ndarray, or that of a scalar."""
    return type(value._plain if isinstance(value, Tensor) else value)


def _pin_length(tensor: Tensor) -> None:
    # The rules of the backward pass, which is not followed, read shapes only to match them.
    if context.tracer in selecting and context.follower is not None:
        context.tracer.masked_shapes.specialise(node_of(tensor))


def count_along(value: Any, axes: Sequence[int]) -> Any:
    """The product of these lengths. Unlike a look at the shape, it leaves a selection free."""
    if isinstance(value, Tensor) and context.tracer in selecting:
        length = context.tracer.masked_shapes.length(node_of(value), axes)
        if length is not None:
            return length
    data = value._plain if isinstance(value, Tensor) else value
    return prod([data.shape[axis] for axis in axes])


def concretise_unguarded(value: Any) -> Any:
    """The plain value with its numbers, which `jit` does not guard."""
    data = concretise_shape(value)
    if placing:
        context.devices.fetch(data)
    return data


def is_tracked(value: Any) -> bool:
    """Whether a tape, the compiler or a device follows what happens to `value`."""
    node = node_of(value) if isinstance(value, Tensor) else None
    for tape in node.recorders if node is not None else ():  # noqa: SIM110 - `any` is slower
        if tape.active:
            return True
    return False


def is_watched(value: Any) -> bool:
    """Whether a gradient may be asked through `value`."""
    node = node_of(value) if isinstance(value, Tensor) else None
    return node is not None and any(t.active and t.differentiates for t in node.recorders)


def concretise(value: Any) -> Any:
    """The plain value, to decide something by. Compiled code checks that it is the same."""
    if not isinstance(value, Tensor):
        return value
    node = node_of(value)
    if node is not None:
        for tape in node.recorders:
            if tape.active:
                tape.observe(node, value._plain)
    return value._plain


def _shown(tensor: Tensor) -> Any:
    """`concretise`, to make text of the value."""
    node = node_of(tensor)
    for tape in node.recorders if node else ():
        if tape.active:
            tape.observe_text(node, tensor._plain)  # type: ignore[arg-type]
    return tensor._plain


def note_text(tensor: Tensor, spelling: Any) -> Any:
    """`spelling` is text made of `tensor`, or its rounded numbers. It must not come back unseen."""
    if not is_watched(tensor):
        return spelling
    if context.follower is not None:
        context.follower.spell(tensor, spelling)
    if type(spelling) is str and not (context.follower and context.follower.sees_caller()):
        spelling = _Digits(spelling)
        spelling.node = tensor._read()._node
    return spelling


def note_integer(tensor: Tensor, number: Any) -> Any:
    """`number` is `tensor` as an integer. One of many digits may become the key of a cache."""
    plain = number._plain if type(number) is Tensor else number
    if type(plain) is int and MANY_DIGITS <= abs(plain) < 2**63:
        note_text(tensor, plain)
    return number


class _Digits(str):
    """The text of a watched value, in code that is not followed."""

    node: Node

    def __float__(self) -> float:
        concretise_or_refuse(wrap(0.0, self.node), "turned into text and parsed again")
        return float("".join(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, ("".join(self),)


def concretise_or_refuse(tensor: Tensor, how: str) -> Array:
    """The plain value, to compute with. Refused if that would lose a gradient."""
    if is_watched(tensor):
        if context.leaked is None:
            follower = context.follower
            refuse(
                tensor,
                f"A watched value was {how}, so its gradient would be lost.",
                (follower.advice() if follower else _NOT_FOLLOWED)
                + "\nTo hold the value constant, pass it through ad.stop_gradient first.",
            )
        context.leaked.append(tensor)
    return concretise(tensor)


_NOT_FOLLOWED = (
    "Calls are not followed here. Put this code in a function, and call it through "
    "ad.differentiable or ad.grad."
)


def refuse(tensor: Any, reason: str, way_out: str) -> NoReturn:
    """Raise a refusal about `tensor`. If a library swallows it, its tapes raise it again."""
    node = node_of(tensor) if isinstance(tensor, Tensor) else None
    raise remembered(refusal(reason, way_out), node.recorders if node else ())
