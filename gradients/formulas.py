"""Elementwise rules written as one formula for each input."""

from collections.abc import Callable
from typing import Any

from gradients.operation import Array, ForwardOperation
from gradients.registry import Rule, default_registry

FLAT = Rule(None)
"""The rule of each built-in operation whose results are constants."""

_POSITIONS = {"x": 0, "y": 1, "z": 2, "w": 3, "out": -1}


def elementwise(
    name: str,
    *formulas: Callable[..., Array] | None,
    holomorphic: bool = False,
    finite: bool = False,
    keep: bool = False,
) -> None:
    """Register `name` with one formula for each input; None for an input without a gradient.

    A formula takes the cotangent, then whichever it needs of the inputs `x`, `y`, `z`, `w` and
    the result `out`. The tape keeps only what is named. An input may be a Python number.
    `finite` says that no slope is ever inf or NaN, and that a slope of zero is a selection.
    `keep` saves the inputs that no formula names too, for the tape to look at.
    """
    reads = [
        [_POSITIONS[n] for n in f.__code__.co_varnames[1 : f.__code__.co_argcount]] if f else []
        for f in formulas
    ]
    steps = list(enumerate(zip(formulas, reads)))
    if keep:
        reads = [[*{*read, *range(len(formulas))}] for read in reads]

    def rule(op: ForwardOperation, grad: Array) -> list[Any]:
        values, skipped = [*op.inputs, *op.outputs], op.skip_input_indices
        results: list[Any] = []
        for position, (formula, read) in steps:
            if formula is None or position in skipped:
                results.append(None)
            else:
                results.append(formula(grad, *map(values.__getitem__, read)))
        return results

    rule.__name__ = rule.__qualname__ = f"{name}_grad"
    parts = [(position, formula, tuple(read)) for position, (formula, read) in steps if formula]
    default_registry.add(
        name,
        Rule(rule, reads=reads, holomorphic=holomorphic, elementwise=not finite, formulas=parts),
        override=False,
    )


def unchanged(g: Array) -> Array:
    """The formula of a slope of 1."""
    return g


def constant(*names: str) -> None:
    """Register operations that are flat wherever they are continuous."""
    for name in names:
        default_registry.add(name, FLAT, override=False)
