"""Iterates: the points at which a solver calls its callback, which the callback may keep.

They move with everything that the solve depends on, in ways that follow from the solver's steps
and not from the problem. So they are watched, and a gradient that reaches one is refused. The
exception is the iterate that a root finder or a minimiser ends on, which moves as the root does.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.overloads.solving.roots import as_root
from autodiff.staging.function import Function
from autodiff.staging.recorder import attaching
from autodiff.tape import concretise_unguarded, detached
from autodiff.tape.extend import linearize
from gradients.errors import Site, calling_sites, refusal
from gradients.operation import Array, ForwardOperation
from gradients.registry import register

_iterate = attaching("solver.iterate")


@dataclass(eq=False)
class Iterates:
    """The iterates of one solve.

    Attributes:
        calls: How often each callback has been given some.
        root: What the solver found, and the residual that vanishes there, if it looked for one.
    """

    calls: dict[Function, int] = field(default_factory=dict)
    root: tuple[Array, Function] | None = None
    sites: list[Site] = field(default_factory=calling_sites)

    def watched(
        self, value: Array, of: Function, sources: Sequence[Array], spans: Mapping[Function, range]
    ) -> Array:
        """`value`, as an argument in the present call `of` a callback.

        `spans` says where the captures of each callback are among the `sources`.
        """
        call = of, self.calls[of]
        return _iterate(value, *sources, iterates=self, call=call, spans=spans)


@register("solver.iterate", unused_outputs=(0,))
def iterate_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    grads: list[Array] = [None] * len(op.inputs)
    if not np.any(grad != 0):  # as for the entries of a work array that are written again
        return grads
    iterates, (callback, number) = op.attrs["iterates"], op.attrs["call"]
    x, *sources = op.inputs
    if iterates.root is not None:
        root, residual = iterates.root
        span = op.attrs["spans"][residual.source]
        is_last = number == iterates.calls[callback]
        if (
            len(span) == len(residual.source.captures)
            and np.shape(x) == np.shape(root)
            and (is_last or (number > 1 and np.allclose(concretise_unguarded(x), root, 1e-7, 1e-7)))
        ):
            wanted = [i for i in range(len(span)) if span[i] + 1 not in op.skip_input_indices]
            moving = linearize(
                lambda *captured: [as_root(detached(x), residual, captured, 0.0)],
                [sources[i] for i in span],
                wanted,
            )
            for i, found in zip(wanted, moving.vjp([grad], wanted)):
                grads[span[i] + 1] = found
            return grads
    raise refusal(
        "The result depends on a value that a solver's callback kept from one of its calls. "
        "Where a solver makes those calls has no derivative.",
        "Compute that value from the solver's result, or pass it through ad.stop_gradient.",
        sites=iterates.sites,
    )


def without_gradient(value: Array, reason: str, way_out: str) -> Array:
    """`value`, through which only a gradient of zero may pass."""
    return _unknown(value, reason=reason, way_out=way_out, sites=calling_sites())


_unknown = attaching("solver.unknown_slope")


@register("solver.unknown_slope", unused_inputs=(0,), unused_outputs=(0,))
def unknown_grad(op: ForwardOperation, grad: Array) -> list[Any]:
    if np.any(grad != 0):
        raise refusal(op.attrs["reason"], op.attrs["way_out"], sites=op.attrs["sites"])
    return [None]
