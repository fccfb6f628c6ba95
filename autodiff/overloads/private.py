"""Names of NumPy and SciPy that a release may rename or drop, private ones above all.

Each is bound alone, by its dotted name, so that a missing one costs only what needs it.
"""

import importlib
import re
from typing import Any, NoReturn

from autodiff.tape.context import remembered
from gradients.errors import lacking

BOUND: dict[str, Any] = {}
"""Every name that has been asked for, with its object or a Missing."""


class Missing:
    """In the place of a name that this release lacks. It gets no overload, and refuses a call."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __bool__(self) -> bool:
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise remembered(lacking(self.name))


def private(name: str) -> Any:
    """The object at a dotted name, such as `scipy.stats._qmvnt._bvnu`, or a Missing."""
    top, *members = name.split(".")
    try:
        found: Any = importlib.import_module(top)
        for member in members:
            if not hasattr(found, member):
                importlib.import_module(f"{found.__name__}.{member}")
            found = getattr(found, member)
    except (AttributeError, ImportError):
        found = Missing(name)
    BOUND[name] = found
    return found


def is_private_name(name: str) -> bool:
    return re.search(r"(^|\.)_[^_]", name) is not None


def is_private(function: Any) -> bool:
    names = [name for name, value in list(BOUND.items()) if value is function]
    return any(map(is_private_name, [getattr(function, "__name__", ""), *names]))
