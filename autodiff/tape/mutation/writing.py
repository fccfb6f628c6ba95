"""A write changes memory in place, and gives its Storage a new Node.

It costs the size of the write, plus one copy of each value in that memory that a tape has saved.
"""

from typing import Any

from autodiff.tape.context import context, placing
from autodiff.tape.forward import record_one, unpack
from autodiff.tape.mutation.ownership import own_if_borrowed
from autodiff.tape.mutation.storage import storage_of
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor
from autodiff.tape.values.access import concretise_all
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Index, Window


def write(
    primitive: Primitive,
    whole: Tensor,
    value: Array,
    index: Index,
    arrays: Any,
    window: Window | None,
) -> None:
    """Run `setitem` or `add_at` on the Tensor that covers a whole storage."""
    storage = storage_of(whole)
    if storage.on_write:
        actions, storage.on_write = storage.on_write, None
        for action in actions:
            action()
    nodes, values, recorders = unpack((whole, value, *arrays))
    for recorder in recorders:
        recorder.before_write(nodes[0], storage.data)
    if nodes[0] is not None:
        rescue_saved_values(nodes[0])
    if recorders and context.borrowed:
        own_if_borrowed(storage)
    attrs = {"index": index, "window": window}
    if placing:
        recorders = context.devices.write(primitive, nodes, values, attrs, recorders)
    else:
        try:
            primitive.function(*values, **attrs)
        except Exception:
            concretise_all((value, *arrays))  # if the caller catches this, it depends on them
            raise
    written = record_one(primitive, nodes, values, storage.data, attrs, recorders)
    storage.node = written._node if type(written) is Tensor else None


def rescue_saved_values(version: Node) -> None:
    """Give each saved value that lies in this memory a copy of its own."""
    views = [alias() for alias in version.aliases] if version.aliases else ()
    for node in dict.fromkeys([version, *views]) if views else (version,):
        if node is not None and node.value is not None:
            node.value = context.devices.copy_saved(node.value) if placing else node.value.copy("K")
            node.aliases = []  # its memory is its own now
            for recorder in node.recorders:
                if recorder.active:
                    recorder.moved(node)
