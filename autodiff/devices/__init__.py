"""Where operations run.

`protocol` is what a device provides, and `log` and `gpu` are two devices. `placement` decides which
operations go to a device, `running` runs them, and `memory` knows where the numbers are.
"""

from autodiff.devices.gpu import CuPy
from autodiff.devices.log import Logging
from autodiff.devices.placement import device_of, put, use
from autodiff.devices.protocol import Device, cpu

__all__ = ["CuPy", "Device", "Logging", "cpu", "device_of", "put", "use"]
