"""What a device provides, and the CPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Kernel = Callable[..., Any]
Shape = tuple[int, ...]


class Device(ABC):
    """A place where arrays live and operations run. Subclass it to add your own.

    Its arrays can be of any type that has a `shape` and a NumPy `dtype`. They always have at
    least one axis and one entry: scalars and empty arrays stay on the host.

    Examples:
        >>> isinstance(ad.devices.cpu, ad.devices.Device), ad.devices.cpu.name
        (True, 'cpu')
    """

    name = "device"

    @abstractmethod
    def copy_in(self, array: np.ndarray) -> Any:
        """A contiguous copy, on the device, of a contiguous NumPy vector."""

    @abstractmethod
    def copy_out(self, buffer: Any) -> np.ndarray:
        """A NumPy vector with the entries of a contiguous vector on the device."""

    @abstractmethod
    def view(self, buffer: Any, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> Any:
        """An array in the memory of a contiguous vector. Offset and strides are in bytes."""

    @abstractmethod
    def kernel(self, name: str) -> Kernel | None:
        """The function that runs the operation `name` here, or None to leave it to the host.

        It gets the inputs by position and the attributes by keyword. It returns a new array or a
        tuple of them, with NumPy's dtypes, or NotImplemented to leave this one call to the host.
        """

    def flatten(self, array: Any, axes: Shape) -> Any:
        """A kernel's result as a contiguous vector, with `axes` from slowest to fastest."""
        return array.transpose(axes).ravel()

    def report(self, name: str, shapes: Sequence[Shape], where: str) -> None:  # noqa: B027
        """Hear of an operation that has run. `where` is "device", "host" or "view"."""

    def __repr__(self) -> str:
        return f"<device {self.name}>"


class CPU(Device):
    """The host itself. It leaves every operation to NumPy, so nothing is ever copied."""

    name = "cpu"

    def copy_in(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def copy_out(self, buffer: np.ndarray) -> np.ndarray:
        return buffer.copy()

    def view(self, buffer: Any, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> Any:
        return np.ndarray(shape, dtype, buffer, offset, strides)

    def kernel(self, name: str) -> Kernel | None:
        return None


cpu = CPU()
"""NumPy on the host: the device that is in use outside any `use` block."""
