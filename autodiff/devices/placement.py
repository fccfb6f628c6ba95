"""`use`, and what the tape asks while one of its blocks is open.

A `Placement` is a recorder that records nothing. The values on its device carry it among their
tapes, so rules get Tensors in the backward pass too, and it hears when Python looks at a value.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autodiff.devices import memory, running
from autodiff.devices.protocol import Device, cpu
from autodiff.tape import (
    Tensor,
    as_operand,
    concretise,
    dtype_of,
    duplicate,
    pytrees,
    raw_value,
    snapshot,
    wrap,
)
from autodiff.tape.context import (
    context,
    is_tracing,
    monitoring,
    note_effect,
    placing,
    remembered,
    unfollowed,
)
from autodiff.tape.extend import Node, Recorder, merge, raw_node, raw_storage, unpack
from gradients.errors import refusal
from gradients.operation import Array
from gradients.primitive import Primitive

Tapes = tuple[Recorder, ...]


class Placement(Recorder):
    """The time that a thread spends in `with use(device)`."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.active = device, True

    def record(self, *operation: Any) -> bool:  # type: ignore[override]
        return True

    def observe(self, node: Node, data: Array) -> None:
        memory.fetch(data)


class _Open(threading.local):
    """The open blocks of `use` on this thread, outermost first."""

    placements: tuple[Placement, ...] = ()


_open = _Open()


@contextmanager
def use(device: Device) -> Iterator[Device]:
    """Within this block, operations on Tensors run on `device`, in both passes.

    A transform returns plain values for plain arguments. For arguments from `put`, its results
    stay on the device. When the block ends, values still in use are copied back to the host.

    Examples:
        >>> with ad.devices.use(ad.devices.Logging()):
        ...     slope = ad.grad(lambda x: np.sum(x * x))(np.array([1.0, 2.0]))
        >>> slope
        array([2., 4.])
    """
    if not isinstance(device, Device):
        raise refusal(
            f"{device!r} is not a device.",
            "Pass ad.devices.cpu, ad.devices.CuPy(), or an instance of your own Device subclass.",
            also=TypeError,
        )
    if device is not cpu:
        note_effect(f"it uses the device {device.name}\nLeave out either ad.jit or the device.")
    outer = _open.placements
    known = [placement for placement in outer if placement.device is device]
    placement = known[0] if known else Placement(device)
    opens = not known and device is not cpu
    _open.placements = (*outer, placement)
    if opens:
        placing.append(placement)
    try:
        yield device
    finally:
        _open.placements = outer
        if opens:
            memory.release_all(device)
            placement.active = False
            placing.remove(placement)


def put(value: Any) -> Any:
    """A copy of an array, or of a pytree of them, on the device in use.

    A plain array is copied in by each operation that reads it. What `put` returns stays there.
    This is also how a value moves from one device to another, unless a tape watches it.

    Examples:
        >>> with ad.devices.use(ad.devices.Logging()):
        ...     ad.devices.device_of(ad.devices.put(np.ones(3)))
        <device logging(cpu)>
    """
    return pytrees.map_leaves(_put, value)


def _put(value: Any) -> Array:
    value, here = as_operand(value), _current()
    if is_tracing() or any(tape.differentiates for tape in unpack((value,))[2]):
        return duplicate(value)
    return _arrived(concretise(value), None if here is None or here.device is cpu else here)


def _arrived(data: Array, placement: Placement | None) -> Tensor:
    """A Tensor with a copy of `data`. The first operation on it takes it to the device."""
    data = snapshot(data)
    return wrap(data, Node(data, (placement,)) if placement else None)


def device_of(value: Any) -> Device:
    """The device that a value belongs to.

    Examples:
        >>> ad.devices.device_of(np.ones(3))
        <device cpu>
    """
    nodes = []
    if type(value) is Tensor:  # a view that has not heard of a write is where its storage is
        nodes = [raw_node(value), raw_storage(value) and raw_storage(value).node]
    found = _placements([tape for node in nodes if node for tape in node.recorders])
    return found[0].device if found else cpu


def _current() -> Placement | None:
    return _open.placements[-1] if _open.placements else None


def _placements(tapes: Sequence[Recorder]) -> list[Placement]:
    return [tape for tape in tapes if isinstance(tape, Placement) and tape.active]


def _choose(primitive: Primitive, nodes: Sequence[Node | None], tapes: Tapes) -> Placement | None:
    """Where an operation goes; None for plain NumPy. Its watched inputs belong there from now."""
    found = _placements(tapes)
    here = _current() or (found[0] if found else None)  # a worker thread has no block of its own
    for other in found:
        if here is not None and other is not here:
            reason = (
                f"{primitive.name!r} would run on the device {here.device.name}, "
                f"but one of its inputs is on the device {other.device.name}."
            )
            way_out = "Move that value with ad.devices.put, or compute on one device."
            raise remembered(refusal(reason, way_out), [t for t in tapes if t.differentiates])
    if here is None or here.device is cpu or is_tracing():
        return None
    if not tapes and (primitive.aliases or context.follower is not None):
        return None  # constants of followed code are mostly bound for plain library calls
    for node in nodes:
        if node is not None and any(tape.active for tape in node.recorders):
            node.recorders = merge(node.recorders, (here,))
    return here


def _kept(nodes: Sequence[Node | None], here: Placement) -> list[bool]:
    return [node is not None and here in node.recorders for node in nodes]


class Devices:
    """What the tape calls as `context.devices`."""

    fetch = staticmethod(memory.fetch)
    share = staticmethod(memory.share)
    is_away = staticmethod(memory.is_away)
    copy_saved = staticmethod(memory.copy_saved)

    @staticmethod
    def run(
        primitive: Primitive, nodes: Any, values: Any, attrs: Any, tapes: Tapes
    ) -> tuple[Any, Tapes]:
        """The result of a primitive, and the recorders that it carries."""
        here = _choose(primitive, nodes, tapes)
        if here is None or monitoring:  # a debugging tool reads every value
            result, where = unfollowed(running.on_host, primitive, values, attrs), "host"
            if here is None:
                return result, tapes
        else:
            kept = _kept(nodes, here)
            result, where = unfollowed(running.compute, here.device, primitive, values, kept, attrs)
        parts = result if isinstance(result, tuple) else (result,)
        here.device.report(primitive.name, list(map(np.shape, parts)), where)
        if any(map(_belongs_on_a_device, parts)):
            return result, merge(tapes, (here,))
        return result, tuple([tape for tape in tapes if tape is not here])

    @staticmethod
    def write(primitive: Primitive, nodes: Any, values: Any, attrs: Any, tapes: Tapes) -> Tapes:
        """Run `setitem` or `add_at`. Returns the recorders that the written array carries."""
        here = _choose(primitive, nodes, tapes) if tapes else None
        if here is None or monitoring:
            memory.release(values[0])
            running.on_host(primitive, values, attrs)
            where = "host"
        else:
            kept = _kept(nodes, here)
            where = unfollowed(running.write, here.device, primitive, values, kept, attrs)
        if here is None:
            return tapes
        here.device.report(primitive.name, [values[0].shape], where)
        return merge(tapes, (here,))

    @staticmethod
    def seed(node: Node, seed: Array) -> Array:
        """The first cotangent of `node`, on its device, so that the backward pass runs there."""
        found = _placements(node.recorders)
        return _arrived(seed, found[0]) if found and not isinstance(seed, Tensor) else seed

    @staticmethod
    def alone_track(operands: Sequence[Array]) -> bool:
        """Whether nothing but devices records these values."""
        tapes = unpack(operands)[2]
        return all(isinstance(tape, Placement) or not tape.active for tape in tapes)

    @staticmethod
    def brought_back(tensor: Tensor) -> Array:
        """The plain value, for the caller to keep, unless a tape or `jit` needs the Tensor."""
        if type(tensor) is not Tensor or not Devices.alone_track((tensor,)):
            return tensor
        memory.share(raw_value(tensor))
        return raw_value(tensor)


def _belongs_on_a_device(result: Array) -> bool:
    """An integer or a boolean scalar is left plain, for Python to count and branch with."""
    return dtype_of(result).kind in ("biufc" if type(result) is np.ndarray else "fc")


type(context).devices = Devices()
