"""Recorder: what the forward pass tells of each operation. Tapes and tracers are recorders."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.tape.node import Node, Nodes
from gradients.errors import AutodiffError
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.registry import Rule

if TYPE_CHECKING:
    from autodiff.tape.tensor import Tensor

Attrs = Mapping[str, Any]
NO_ATTRS: Attrs = {}
Values = Sequence[Array]


class Recorder:
    """Something that is told of each operation on the nodes that it watches.

    Its kinds are a tape's `Recording`, the compiler's tracer, the recorders of a staged Program
    and of `vmap`, and a device.
    """

    differentiates = False
    """True for tapes. They watch only inexact values, and a value may not leave them unnoticed."""

    checks_ties = False
    """True for a tape whose doubts someone settles or refuses; see `doubts`."""

    rules: Mapping[str, Rule] = {}
    """For a tape: the gradient rules that decide what it keeps."""

    device: Any = None
    """For a device's recorder: the device that its values are on."""

    def __init__(self) -> None:
        self.active = False
        self.mark: object = None  # what the Tensors that it makes get: see `follow.leaks`
        self.calls_back = False  # its backward pass may run the user's function again
        # For tapes: what to call when the block is left, and when no more answers will be given.
        self.on_pause: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        self.has_let_go = False  # `on_close` has been called
        # What a result carries instead of this recorder while this one is not active.
        self.placeholder: Recorder | None = None
        self.refusal: AutodiffError | None = None
        # The `recorders` of all nodes that only it watches: one tuple, so that `is` can tell.
        self.singleton: tuple[Recorder] | None = None

    def record(
        self,
        primitive: Primitive,
        inputs: Nodes,
        values: Values,
        outputs: Sequence[Node],
        results: Values,
        attrs: Attrs,
    ) -> bool:
        """Note one operation. Return False to treat its outputs as constants."""
        raise NotImplementedError

    def record_fast(
        self, primitive: Primitive, inputs: list[Any], values: Values, result: Array, attrs: Attrs
    ) -> "Tensor | None":
        """A fast path for one result that only this recorder watches. None declines."""
        return None

    def observe(self, node: Node, data: Array) -> Array | None:
        """Python is about to concretise `node`. It gets what this returns, unless that is None."""

    def observe_text(self, node: Node, data: Array) -> None:
        """Python is about to make text of the numbers of `node`."""
        self.observe(node, data)

    def hash_of(self, node: Node, data: Array) -> int | None:
        """A hash for `node` under which no dict has an entry yet, or None for its true one."""
        return None

    def before_write(self, node: Node | None, data: np.ndarray) -> None:
        """The memory `data` is about to be written. `record` follows."""

    def moved(self, node: Node) -> None:
        """`node.value` was replaced by a copy, because its memory is about to be written."""

    def reads(self, variable: Any) -> bool:
        """Whether this recorder watches a Variable that is being read."""
        return False

    def has_read(self, variable: Any, node: Node) -> None:
        """`node` is a read of `variable`."""

    def let_go(self) -> None:
        """Announce that the Tensors in the user's objects are no longer needed for this tape."""
        self.has_let_go = True
        self.on_pause.clear()
        while self.on_close:
            self.on_close[-1]()  # if Ctrl-C cuts it short, the next call repeats it
            self.on_close.pop()


class Missed(Recorder):
    """Marks values that depend on a tape's sources but were computed where it could not record."""

    differentiates = True

    def __init__(self) -> None:
        super().__init__()
        self.placeholder = self


Recorders = tuple[Recorder, ...]


def merge(first: Recorders, second: Recorders) -> Recorders:
    """The recorders of both, each once, in order. One alone comes as its `singleton`."""
    for recorder in second:
        if recorder not in first:
            first = (*first, recorder) if first else recorder.singleton or (recorder,)
    return first


def carried(recorders: Recorders) -> Recorders:
    """What a result inherits from operands with these recorders, some of which are not active."""
    heirs: Recorders = ()
    for recorder in recorders:
        if (heir := recorder if recorder.active else recorder.placeholder) is not None:
            heirs = merge(heirs, (heir,))
    return heirs
