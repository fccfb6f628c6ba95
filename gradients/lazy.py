"""SciPy, imported when a rule first uses it. Even its top level takes 20 ms."""

import importlib
from typing import Any


class _SciPy:
    """The `scipy` package, whose submodules are loaded as they are named."""

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(importlib.import_module("scipy"), name)
        return value


scipy = _SciPy()
