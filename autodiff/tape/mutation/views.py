"""Results that are views: they share the Storage of their first operand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from autodiff.tape.mutation.storage import storage_of
from autodiff.tape.recorder import Attrs
from autodiff.tape.tensor import Tensor, wrap
from autodiff.tape.values.access import concretise_all
from autodiff.tape.values.operands import as_operand
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import filled, is_compact


def is_view(result: ndarray, source: Array) -> bool:
    if type(source) is not ndarray:
        return False
    base = result.base
    if base is source or result is source:
        return True
    return base is not None and (base is source.base or np.may_share_memory(result, source))


def record_view(
    primitive: Primitive,
    inputs: Sequence[Any],
    result: ndarray,
    attrs: Attrs,
    record: Callable[[], Any],
) -> Array:
    """The Tensor of `result`, a view of the first input. `record` records the operation."""
    source = inputs[0] if type(inputs[0]) is Tensor else as_operand(inputs[0])
    if len(inputs) > 1:
        # An index that the compiler replays as an operand. The view is then a copy in compiled
        # code, so the index has to be a known number as soon as the memory is written.
        if not isinstance(source, Tensor) or not is_compact(result):
            return primitive(source, index=filled(attrs["index"], concretise_all(inputs[1:])))
        storage_of(source).before_write(partial(concretise_all, inputs[1:]))
    made = record()
    return share_storage(made if type(made) is Tensor else wrap(result), source)


def share_storage(view: Tensor, source: Tensor) -> Tensor:
    """Make `view`, the new Tensor of a part of the memory of `source`, see the writes to that."""
    node, parent, storage = view._node, source._node, source._storage or storage_of(source)
    if node is not None and parent is not None:
        if parent.aliases is None:
            parent.aliases = []
        node.aliases = parent.aliases
        if node.value is not None:
            node.aliases.append(ref(node))
    view._storage, view._seen = storage, storage.node
    return view


def compact(result: Array) -> Array:
    """`result`, or a copy that fills its memory, so that any view of it is a Window."""
    return result.copy() if type(result) is ndarray and not is_compact(result) else result
