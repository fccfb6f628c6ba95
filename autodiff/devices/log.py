"""A device that lists what another one is asked to do."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.devices.protocol import Device, Kernel, Shape, cpu
from autodiff.tape.extend import backward


class Entry(NamedTuple):
    """One operation or one copy."""

    phase: str  # "forward" or "backward"
    name: str
    shapes: tuple[Shape, ...]  # of the results
    where: str  # "device", "host", "view" or "copy"

    def __str__(self) -> str:
        shapes = " ".join(map(str, self.shapes))
        return f"{self.phase:<9} {self.where:<7} {self.name:<14} {shapes}"


class Logging(Device):
    """Runs everything on `device`, and lists each operation and each copy in `entries`.

    Examples:
        >>> with ad.devices.use(ad.devices.Logging()) as log:
        ...     slope = ad.grad(np.sin)(1.0)
        >>> [entry.name for entry in log.entries if entry.phase == "backward"]
        ['cos', 'multiply']
    """

    def __init__(self, device: Device = cpu) -> None:
        self.device, self.name = device, f"logging({device.name})"
        self.entries: list[Entry] = []

    def copy_in(self, array: np.ndarray) -> Any:
        self._note("copy_in", [array.shape], "copy")
        return self.device.copy_in(array)

    def copy_out(self, buffer: Any) -> np.ndarray:
        self._note("copy_out", [tuple(buffer.shape)], "copy")
        return self.device.copy_out(buffer)

    def view(self, buffer: Any, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> Any:
        return self.device.view(buffer, shape, dtype, offset, strides)

    def kernel(self, name: str) -> Kernel | None:
        return self.device.kernel(name)

    def flatten(self, array: Any, axes: Shape) -> Any:
        return self.device.flatten(array, axes)

    def report(self, name: str, shapes: Sequence[Shape], where: str) -> None:
        self._note(name, shapes, where)
        self.device.report(name, shapes, where)

    def _note(self, name: str, shapes: Sequence[Shape], where: str) -> None:
        self.entries.append(Entry(_phase(), name, tuple(shapes), where))

    def __str__(self) -> str:
        return "\n".join(map(str, self.entries))


def _phase() -> str:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not backward.__code__:
        frame = frame.f_back
    return "forward" if frame is None else "backward"
