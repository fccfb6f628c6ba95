"""Variable: a value that outlives tapes, and that they watch by themselves."""

from itertools import count
from typing import Any

import numpy as np

from autodiff.tape.context import context, open_recorders
from autodiff.tape.node import Node
from autodiff.tape.recorder import merge
from autodiff.tape.tensor import Tensor, is_watched, wrap
from autodiff.tape.values.access import concretise_shape, concretise_unguarded, refuse
from autodiff.tape.values.operands import as_operand
from gradients.errors import refusal
from gradients.rules.arithmetic import cast

births = count()
"""Numbers the Variables in the order of their construction."""


class Variable(Tensor):
    """A parameter. Tapes watch a trainable Variable whenever it is read.

    Assigning replaces the value: each read is differentiated at the value that it saw.

    Examples:
        >>> weight = ad.Variable(2.0)
        >>> weight.assign_sub(0.5).numpy()
        np.float64(1.5)
    """

    __slots__ = ("_last_read", "birth", "substitute", "trainable")
    __module__ = "autodiff"

    def __init__(self, value: Any, trainable: bool = True) -> None:
        super().__init__(value)
        self.trainable = trainable
        self.birth = next(births)
        self.substitute: Tensor | None = None  # what reads give while a probe moves it
        self.store(np.array(self._plain, order="C") if self.ndim else self._plain)

    def assign(self, value: Any) -> "Variable":
        """Replace the value with one of the same shape. Returns the Variable."""
        value = as_operand(value)
        if np.shape(value) != self.shape:
            raise refusal(
                f"A Variable of shape {self.shape} cannot take a value of shape {np.shape(value)}.",
                "Assign the same shape, or make a new Variable.",
                also=ValueError,
            )
        if not np.can_cast(
            np.result_type(concretise_shape(value), self.dtype), self.dtype, "same_kind"
        ):
            raise refusal(
                f"A Variable of {self.dtype} cannot take a value of {np.result_type(value)}.",
                "Convert the value first, or make the Variable with that dtype.",
                also=TypeError,
            )
        if is_watched(value):
            refuse(
                value,
                "A watched value was assigned to a Variable, so its gradient would be lost.",
                "Assign after the tape's block, or pass the value through ad.stop_gradient.",
            )
        data = np.array(concretise_unguarded(value), self.dtype, order="C")
        if context.tracer is not None:
            context.tracer.assign(self, cast(value, self.dtype))
        self.store(data if type(self._plain) is np.ndarray else data[()])
        return self

    def assign_add(self, delta: Any) -> "Variable":
        """Add `delta` to the value. Returns the Variable."""
        return self.assign(self.unwatched() + delta)

    def assign_sub(self, delta: Any) -> "Variable":
        """Subtract `delta` from the value. Returns the Variable."""
        return self.assign(self.unwatched() - delta)

    def __setitem__(self, index: Any, value: Any) -> None:
        edited = np.array(self._plain) if context.tracer is None else self.unwatched().copy()
        edited = edited if isinstance(edited, Tensor) else wrap(edited)
        edited[index] = value
        self.assign(edited)

    def store(self, data: Any) -> None:
        if type(data) is np.ndarray:
            data.flags.writeable = False  # tapes keep it without a copy
        self._plain = data
        self._last_read: Node | None = None

    def unwatched(self) -> Tensor:
        return self._read(tapes=False)

    def _read(self, tapes: bool = True) -> Tensor:
        """The present value, watched by the recorders of this thread that care for it."""
        if self.substitute is not None:
            return self.substitute
        here = context.recorders
        readers = [r for r in here if r.active and (tapes or not r.differentiates)]
        readers = [reader for reader in readers if reader.reads(self)]
        if tapes and not here:
            # Perhaps a worker thread of someone's tape, which must not lose this read in silence.
            readers = [r.missed for r in open_recorders[:] if r.differentiates and r.reads(self)]  # type: ignore[attr-defined]
        if not readers:
            return wrap(self._plain)
        node, watchers = self._last_read, merge((), tuple(readers))
        if node is None or node.recorders != watchers:
            node = self._last_read = Node(self._plain, watchers)
            for reader in readers:
                reader.has_read(self, node)
        return wrap(self._plain, node)

    def __hash__(self) -> int:
        return id(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Variable, (self._plain, self.trainable)

    def __deepcopy__(self, memo: Any = None) -> "Variable":
        return Variable(self._plain, self.trainable)

    __copy__ = __deepcopy__
