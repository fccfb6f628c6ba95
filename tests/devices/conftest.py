import sys

import numpy as np
import pytest

import autodiff as ad
from autodiff.devices import memory
from tests.devices.strict import StrictDevice, cupy_modules


@pytest.fixture(autouse=True)
def poisoned_host_memory(monkeypatch):
    """Whoever reads a host array without fetching its numbers gets NaN, or a wild index."""

    def blank(shape, dtype):
        return np.full(shape, {"f": np.nan, "c": np.nan, "b": True}.get(dtype.kind, 113), dtype)

    monkeypatch.setattr(memory, "_blank", blank)


@pytest.fixture(scope="session")
def strict():
    return StrictDevice()


@pytest.fixture(scope="session")
def stand_in():
    with pytest.MonkeyPatch.context() as patch:
        for name, module in cupy_modules().items():
            patch.setitem(sys.modules, name, module)
        return ad.devices.CuPy()
