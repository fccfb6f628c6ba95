"""Doubts: places where the result may depend on the sources in a way that the tape cannot see.

Start with `analysis`. `ties` collects comparisons, and `searches` finds bisection among them.
`signs`, `branches` and `meetings` find patterns whose slope is lost at a kink.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from autodiff.tape.node import Node
from gradients.errors import Site
from gradients.operation import Array


class Doubt(NamedTuple):
    """One doubt: where it arose, what to tell the user, and how to probe it."""

    sites: list[Site]
    reason: str
    way_out: str
    width: float = 0.0  # the relative step below which the function may look flat
    isolated: bool = False  # it is gone a small step away
    scales: Mapping[Node, Array] | None = None  # the size of a step of each source; None for all
    entry: tuple[Any, Any] | None = None  # the dict and the key of a result that was looked up
    of_value: bool = False  # the recorded value may differ from the plain one, too
    reach: float = 0.0  # the relative tolerance of a coarse cache, which a probe has to exceed
