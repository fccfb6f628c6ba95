"""A whole loop as one operation, whose derivatives are loops too."""

import sys
from collections.abc import Sequence
from typing import Protocol

from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import ALL, register


class NativeLoop(Protocol):
    """A compiled loop. Gradients may be asked for its inputs at the positions `wanted`."""

    wanted: tuple[int, ...]

    def results(self, values: Sequence[Array], keeps: bool) -> tuple[Array, ...]:
        """A token for the run, and its results. It `keeps` what a backward pass needs, if asked."""

    def gradients(
        self, token: Array, values: Sequence[Array], seeds: dict[int, Array]
    ) -> tuple[Array, ...]:
        """The gradients of the wanted inputs, for the cotangents of some results."""

    def tangent(self, along: tuple[int, ...], is_smooth: bool) -> "NativeLoop":
        """The loop that also takes a tangent for those inputs, and gives one for each result.

        One that `is_smooth` fails at a kink, so that it can be differentiated.
        """


@primitive("loop")
def loop(*inputs: Array, native: NativeLoop, keeps: bool) -> tuple[Array, ...]:
    return native.results(inputs, keeps)


@primitive("loop_pullback")
def loop_pullback(
    token: Array, *operands: Array, native: NativeLoop, seeded: tuple[int, ...]
) -> tuple[Array, ...]:
    """The operands are the loop's inputs, and then the cotangents of its `seeded` results."""
    count = len(operands) - len(seeded)
    return native.gradients(token, operands[:count], dict(zip(seeded, operands[count:])))


def _pull_back(
    native: NativeLoop, token: Array, inputs: Sequence[Array], seeds: dict[int, Array]
) -> list[Array | None]:
    found = loop_pullback(token, *inputs, *seeds.values(), native=native, seeded=tuple(seeds))
    return list(map(dict(zip(native.wanted, found)).get, range(len(inputs))))


@register("loop", unused_outputs=range(1, sys.maxsize), default_zeros=False)
def loop_grad(op: ForwardOperation, _: None, *grads: Array) -> list[Array | None]:
    seeds = {position: grad for position, grad in enumerate(grads) if grad is not None}
    return _pull_back(op.attrs["native"], op.outputs[0], op.inputs, seeds)


@register("loop_pullback", unused_inputs=(0,), unused_outputs=ALL, default_zeros=False)
def loop_pullback_grad(op: ForwardOperation, *grads: Array) -> list[Array | None]:
    """If J^T u has the cotangent v, then u gets J v, and the inputs the gradient of u J v."""
    native, seeded = op.attrs["native"], op.attrs["seeded"]
    count = len(op.inputs) - len(seeded)
    inputs, seeds = op.inputs[1:count], op.inputs[count:]
    given = {position: grad for position, grad in zip(native.wanted, grads) if grad is not None}
    is_curved = not op.skip_input_indices >= set(range(1, count))
    tangent, operands = native.tangent(tuple(given), is_curved), [*inputs, *given.values()]
    token, *results = loop(*operands, native=tangent, keeps=is_curved)
    places = [len(results) // 2 + position for position in seeded]
    by_inputs: list[Array | None] = [None] * len(inputs)
    if is_curved:
        by_inputs = _pull_back(tangent, token, operands, dict(zip(places, seeds)))[: len(inputs)]
    return [None, *by_inputs, *[results[place] for place in places]]
