"""Lifted scalars: floats in globals and closure cells that are inputs of the call `jit` records.

A name's load does not say where the value came from, so such a float is known by its identity.
The compiler first puts an equal float in its place, which nothing else refers to.
Two other things are known so: a history, for its proxy, and a type of Numba's, for NumPy's.
"""

from collections.abc import Callable
from typing import Any

lifted_scalars: dict[int, Callable[[], Any]] = {}
"""By the id of such an object: what gives the value that this thread is to use."""


def current(value: Any) -> Any:
    found = lifted_scalars.get(id(value))
    return value if found is None else found()
