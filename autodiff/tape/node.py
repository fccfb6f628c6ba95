"""Nodes, the immutable values of the recorded graph, and the recorders that watch them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import ref

import numpy as np

from gradients.errors import AutodiffError
from gradients.operation import Array, ShapeDtype
from gradients.primitive import Primitive
from gradients.regions import Window
from gradients.registry import Rule

NO_ATTRS: Mapping[str, Any] = {}
DOUBLE = np.dtype(float)
PYTHON_DTYPES = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}


class Node(ShapeDtype):
    """One version of one array or scalar. It holds the numbers only if a rule will read them."""

    __slots__ = ("__weakref__", "aliases", "place", "recorders", "value", "within")

    def __init__(self, data: Array, tapes: tuple["Recorder", ...]) -> None:
        try:
            self.shape, self.dtype = data.shape, data.dtype
        except AttributeError:
            self.shape, self.dtype = (), PYTHON_DTYPES[type(data)]
        self.recorders = tapes
        self.value: Array = None
        # The saved views of this memory. A version and all its views share one list.
        self.aliases: list[ref[Node]] | None = None
        # For a view: the version that it is a part of, and which part.
        self.within: tuple[Node, Window] | None = None
        # Where the compiler's tracer keeps it.
        self.place: Any = None

    def save(self, data: Array) -> None:
        if self.value is None:
            self.value = data
            if self.aliases is not None:
                self.aliases.append(ref(self))


class Recorder:
    """Something that is told of each operation on the nodes that it watches.

    There are three kinds: a GradientTape's `Recording`, the compiler's tracer, and a device.
    """

    differentiates = False
    """True for tapes. They watch only inexact values, and a value may not leave them unnoticed."""

    checks_ties = False
    """True for a tape whose doubts someone settles or refuses; see `doubts`."""

    rules: Mapping[str, Rule] = {}
    """For tapes: the gradient rules that decide what they keep."""

    device: Any = None
    """For the third kind: the device that its values are on."""

    def __init__(self) -> None:
        self.active = False
        self.mark: object = None  # what the Tensors that it makes get: see `follow.leaks`
        self.calls_back = False  # its backward pass may run the user's function again
        # For tapes: what to call when the block is left, and when no more answers will be given.
        self.on_pause: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        self.has_let_go = False  # `on_close` has been called
        # What a result carries instead of this recorder while this one is not recording.
        self.placeholder: Recorder | None = None
        self.refusal: AutodiffError | None = None
        # If it has `record_fast`: the `tapes` that the nodes share which only it watches.
        self.singleton: tuple[Recorder] | None = None

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Node | None],
        values: Sequence[Array],
        outputs: Sequence[Node],
        results: Sequence[Array],
        attrs: Mapping[str, Any],
    ) -> bool:
        """Note one operation. Return False to treat its outputs as constants."""
        raise NotImplementedError

    def observe(self, node: Node, data: Array) -> None:
        """Python is about to look at the numbers of `node`."""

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


def merge(first: tuple[Recorder, ...], second: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
    for tape in second:
        if tape not in first:
            first += (tape,)
    return first


def carried(tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
    """What a result inherits from operands with these tapes."""
    heirs: tuple[Recorder, ...] = ()
    for tape in tapes:
        heir = tape if tape.active else tape.placeholder
        if heir is not None and heir not in heirs:
            heirs += (heir,)
    return heirs[0].singleton or heirs if len(heirs) == 1 else heirs
