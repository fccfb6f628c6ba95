"""What a Tensor holds, and four more ways than `concretise` to take its plain value out.

A Tensor imitates an ndarray, so its own state is reached through functions, not attributes.

    function               for                          if it is watched    under `jit`
    concretise_or_refuse   computing with the numbers   refused             numbers are guarded
    concretise             deciding something by them   allowed             numbers are guarded
    concretise_shape       its type, shape and layout   allowed             the shape is guarded
    concretise_unguarded   numbers that may go stale    allowed             the shape is guarded
    raw_value              the engine's bookkeeping     allowed             nothing is guarded
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np

from autodiff.tape.context import context, note_effect, placing, remembered, selecting
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.protocols import MaskedShapes
from autodiff.tape.recorder import Recorders
from autodiff.tape.tensor import Tensor, concretise, is_watched, node_of
from gradients.errors import refusal
from gradients.operation import Array

raw_value: Callable[[Any], Array] = operator.attrgetter("_plain")
"""The memory of a Tensor. Nothing is guarded, and a device may not have filled it."""


raw_node: Callable[[Any], Any] = operator.attrgetter("_node")
"""Its Node as of its last use. `node_of` brings a stale view up to date first."""


raw_storage: Callable[[Any], Any] = operator.attrgetter("_storage")
"""Its Storage, or None if it has never been viewed or written."""


mark_of: Callable[[Any], object] = operator.attrgetter("_mark")
"""The mark of the transform under which it was made, or None."""


PRIVATE_NAMES = ("_plain", "_node", "_seen", "_storage")
"""A Tensor's attributes, which followed code must not find on what it takes for an ndarray."""


def unmark(tensor: Tensor) -> None:
    tensor._mark = None


def dtype_of(data: Array) -> np.dtype:
    if type(data) is Tensor:
        data = data._plain
    return PYTHON_DTYPES.get(type(data)) or data.dtype


def kind_of(value: Any) -> type:
    """The type of the plain value: ndarray, or that of a scalar."""
    return type(value._plain if isinstance(value, Tensor) else value)


def is_tracked(value: Any) -> bool:
    """Whether a tape, the compiler or a device follows what happens to `value`."""
    node = node_of(value) if isinstance(value, Tensor) else None
    for recorder in node.recorders if node is not None else ():  # noqa: SIM110 - `any` is slower
        if recorder.active:
            return True
    return False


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


def concretise_shape(value: Any) -> Any:
    """The plain value, only for asking about its type, shape or layout."""
    if not isinstance(value, Tensor):
        return value
    if selecting:
        guard_length(value)
    return value._plain


def concretise_unguarded(value: Any) -> Any:
    """The plain value with its numbers, which `jit` does not guard."""
    data = concretise_shape(value)
    if placing:
        context.devices.fetch(data)
    return data


def guard_length(tensor: Tensor) -> None:
    """Under `jit`, the length of `x[mask]` may vary from call to call until Python asks for it."""
    # The rules of the backward pass, which is not followed, read shapes only to match them.
    if context.follower is not None and (shapes := _masked_shapes()) is not None:
        shapes.specialise(node_of(tensor))


def _masked_shapes() -> MaskedShapes | None:
    return None if context.tracer is None else context.tracer.masked_shapes


def count_along(value: Any, axes: Sequence[int]) -> Any:
    """The product of these lengths. Unlike reading the shape, it guards no length."""
    if isinstance(value, Tensor) and (shapes := _masked_shapes()) is not None:
        length = shapes.length(node_of(value), axes)
        if length is not None:
            return length
    data = value._plain if isinstance(value, Tensor) else value
    return prod([data.shape[axis] for axis in axes])


def refuse(tensor: Any, reason: str, way_out: str) -> NoReturn:
    """Raise a refusal about `tensor`. If a library swallows it, its tapes raise it again."""
    node = node_of(tensor) if isinstance(tensor, Tensor) else None
    raise remembered(refusal(reason, way_out), node.recorders if node else ())


def concretise_all(values: Iterable[Any]) -> list[Any]:
    return list(map(concretise, values))


def refuse_dtype(dtype: np.dtype, recorders: Recorders) -> None:
    """A tracked value has gone into an array of objects or text, where nothing can follow it."""
    if any(recorder.differentiates and recorder.active for recorder in recorders):
        reason = f"A watched value went into an array of dtype {dtype}, which has no gradient."
        raise remembered(refusal(reason, "Keep it in an array of floats."), recorders)
    note_effect(f"it makes an array of dtype {dtype}\nKeep the numbers in an array of floats.")
