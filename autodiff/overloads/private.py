"""Private names of NumPy and SciPy, which any release may rename or drop.

Each is bound alone, by its dotted name, so that a missing one costs only what needs it.
"""

import pkgutil
from typing import Any, NoReturn

from autodiff.tape.context import remembered
from gradients.errors import lacking

BOUND: dict[str, Any] = {}
"""Every private name that has been asked for, with its object or a Missing."""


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
    try:
        BOUND[name] = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        BOUND[name] = Missing(name)
    return BOUND[name]


def is_private(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    underscored = name.startswith("_") and not name.endswith("__")
    return underscored or id(function) in map(id, list(BOUND.values()))
