"""Node: a vertex of the recorded graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from gradients.operation import Array, ShapeDtype
from gradients.regions import Window

if TYPE_CHECKING:
    from autodiff.tape.recorder import Recorders

DOUBLE = np.dtype(float)
PYTHON_DTYPES = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}


class Node(ShapeDtype):
    """One immutable version of a value. It holds the numbers only if a rule will read them."""

    __slots__ = ("__weakref__", "aliases", "place", "recorders", "value", "within")

    def __init__(self, data: Array, recorders: "Recorders") -> None:
        try:
            self.shape, self.dtype = data.shape, data.dtype
        except AttributeError:
            self.shape, self.dtype = (), PYTHON_DTYPES[type(data)]
        self.recorders = recorders  # the tapes, tracer and device that watch it
        self.value: Array = None
        self.aliases: list[ref[Node]] | None = None  # the saved views of its memory, one list
        self.within: tuple[Node, Window] | None = None  # for a view: of what, and which part
        self.place: Any = None  # where the compiler's tracer keeps it

    def save(self, data: Array) -> None:
        """Keep the numbers for the backward pass. A later write to them makes a copy first."""
        if self.value is None:
            self.value = data
            if self.aliases is not None:
                self.aliases.append(ref(self))


Nodes = Sequence[Node | None]
"""The nodes of an operation's operands, with None for a constant."""
