"""The ufuncs of scipy.special, under their own `__name__`. Start with `tools`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
