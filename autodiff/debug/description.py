"""What a Tensor is, who watches it and where it came from."""

from typing import Any

import numpy as np

from autodiff.debug.text import Report, counted
from autodiff.tape import Tensor, Variable, concretise_shape, lift, raw_value
from autodiff.tape.context import context
from autodiff.tape.extend import Node, Recorder, Recording, is_stale, raw_node, raw_storage
from gradients.errors import Line, refusal


def describe(tensor: Any) -> str:
    """The shape, dtype, strides and device of a value, the tapes that watch it, and its line.

    It records nothing and changes no gradient. A plain array or number can be described too.

    Examples:
        >>> with ad.GradientTape() as tape:
        ...     y = np.exp(tape.watch(np.ones((2, 3))))
        >>> ad.debug.describe(y)  # doctest: +ELLIPSIS
        Tensor
          shape    (2, 3)
          dtype    float64
          strides  (24, 8)
          device   cpu
          watched  by a tape that has stopped recording, with 1 operation
          made     by 'exp', at ...
    """
    value = lift(tensor)
    data = concretise_shape(value)
    if not isinstance(data, np.ndarray | np.generic | int | float | complex):
        raise refusal(
            f"describe takes a Tensor, an array or a number, not a {type(value).__name__}.",
            "Describe each leaf of a pytree by itself.",
            also=TypeError,
        )
    array, node = np.asarray(data), _node(value)
    recorders = _tapes(value, node)
    tapes = [tape for tape in recorders if tape.device is None]
    facts = {
        "shape": array.shape,
        "dtype": array.dtype,
        "strides": array.strides,
        "device": next((r.device.name for r in recorders if r.device is not None), array.device),
        "watched": "\n           ".join(f"by {_named(tape)}" for tape in tapes) or "by no tape",
        "made": _origin(value, node, tapes),
    }
    return Report("\n".join([_kind(value), *(f"  {k:<8} {v}" for k, v in facts.items())]))


def _kind(value: Any) -> str:
    if isinstance(value, Variable):
        return "Variable" if value.trainable else "Variable, not trainable"
    if not isinstance(value, Tensor):
        return f"{type(value).__name__}, not a Tensor"
    is_view = raw_storage(value) is not None and raw_storage(value).data is not raw_value(value)
    return "Tensor, a view of another" if is_view else "Tensor"


def _node(value: Any) -> Node | None:
    """Unlike `node_of`, this does not record the refresh of a view after a write."""
    if type(value) is not Tensor:
        return None
    storage = raw_storage(value)
    return storage.node if is_stale(value) else raw_node(value)


def _tapes(value: Any, node: Node | None) -> list[Recorder]:
    if isinstance(value, Variable):
        return [tape for tape in context.recorders if tape.reads(value)]
    return [t for t in (node.recorders if node else ()) if t.active or t.placeholder is not None]


def _named(tape: Recorder) -> str:
    if not tape.differentiates:
        return "ad.jit, which is recording"
    if not isinstance(tape, Recording):
        return "no tape, though it was computed from a watched value after that tape's block"
    size = counted(len(tape.operations), "operation")
    here = [other for other in context.recorders if other.differentiates]
    if tape in here:
        state = "recording" if tape.active else "paused"
        return f"tape {here.index(tape) + 1} of {len(here)} (1 is outermost), {state}, with {size}"
    state = "another thread's tape" if tape.active else "a tape that has stopped recording"
    return f"{state}, with {size}"


def _origin(value: Any, node: Node | None, tapes: list[Recorder]) -> str:
    recordings = [tape for tape in tapes if isinstance(tape, Recording)]
    for recording in recordings:
        for op in reversed(recording.operations):
            if node in op.outputs and op.site is not None:
                return f"by {op.op_name!r}, at {Line.at(op.site)}"
    if isinstance(value, Variable) or any(node in recording.roots for recording in recordings):
        return "outside the tape: it is a source"
    return "by no operation that a tape still holds"
