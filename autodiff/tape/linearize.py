"""Linearization: the derivative that one recording holds, as a linear map and its transpose.

Every derivative is taken through it: those of GradientTape, of the transforms and of the solvers.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy as shallow_copy
from math import prod
from typing import NamedTuple
from weakref import finalize

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import context, enter, leave
from autodiff.tape.forward_mode.tangents import Singular, TangentPass
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic, seed_for
from autodiff.tape.singular.activity import LinearRecording, Mask
from autodiff.tape.tensor import Tensor, node_of
from autodiff.tape.values.access import concretise_unguarded, dtype_of, is_tracked
from autodiff.tape.values.linking import attach, duplicate
from gradients.errors import AutodiffError
from gradients.operation import Array, ForwardOperation
from gradients.registry import default_registry
from gradients.rules.shapes import copy

_USERS_PULLBACKS = ("custom_gradient", "recompute_grad")
_TOLERANCE = 1e-3  # a grad_fn that iterates is linear only to its own tolerance


class Port(NamedTuple):
    """A source or a target. A Variable has a node for each read, and a constant has none."""

    shape: tuple[int, ...] = ()
    dtype: np.dtype = np.dtype(float)
    nodes: Sequence[Node] = ()

    @classmethod
    def of(cls, value: Array, recording: Recording) -> "Port":
        node = node_of(value) if isinstance(value, Tensor) else None
        nodes = [node] if node is not None and recording in node.recorders else []
        return cls(getattr(value, "shape", ()), dtype_of(0.0 if value is None else value), nodes)

    @property
    def size(self) -> int:
        return prod(self.shape)


class Linearization:
    """The derivative of `targets` by `sources`. None, as a (co)tangent, stands for zeros."""

    outputs: list[Array]  # the values of the targets, if `linearize` made this

    def __init__(
        self, recording: Recording, targets: Sequence[Port], sources: Sequence[Port]
    ) -> None:
        self.recording, self.targets, self.sources = recording, targets, sources

    def pullback(
        self,
        cotangents: Sequence[Array],
        positions: Iterable[int] | None = None,
        release: bool = False,
        live: Sequence[Mask] | None = None,
    ) -> list[Array | None]:
        """The gradients of the sources at `positions`, by one `backward` pass."""
        sources = self.sources if positions is None else [self.sources[i] for i in positions]
        seeded = [
            i for i, port in enumerate(self.targets) if port.nodes and cotangents[i] is not None
        ]
        seeds = [(self.targets[i].nodes[0], cotangents[i]) for i in seeded]
        wanted = [node for port in sources for node in port.nodes]
        found = backward(self.recording, seeds, wanted, release, live and [live[i] for i in seeded])
        grads: list[Array | None] = []
        given: set[Node] = set()
        for port in sources:
            parts = [copy(found[n]) if n in given else found[n] for n in port.nodes if n in found]
            grads.append(sum(parts[1:], parts[0]) if parts else None)
            given.update(port.nodes)
        return grads

    def pushforward(self, tangents: Sequence[Array]) -> list[Array | None]:
        """The derivatives of the targets along a tangent of each source."""
        try:
            found = TangentPass(self).run(tangents)
        except Singular:
            return self.transposed().pullback(tangents)
        return list(map(owned, found))

    def part(
        self, operations: list[ForwardOperation], targets: Sequence[Node], sources: Sequence[Node]
    ) -> "Linearization":
        """The derivative of some nodes by others, through these operations alone."""
        recording = shallow_copy(self.recording)
        recording.operations = operations
        ends, starts = ([Port(x.shape, x.dtype, [x]) for x in side] for side in (targets, sources))
        return Linearization(recording, ends, starts)

    def transposed(self) -> "Linearization":
        """The pullback, recorded at a generic cotangent. Zeros would be no selection there."""
        recording = LinearRecording(self.recording.registry, watch_accessed_variables=False)
        return _recorded(recording, self.pullback, dict(enumerate(generic(self.targets))))

    def vjp(self, cotangents: Sequence[Array], positions: Sequence[int]) -> list[Array]:
        """`pullback` with cotangents that are checked and cast, and zeros in the place of None."""
        grads = self.pullback(list(map(seed_for, self.targets, cotangents)), positions)
        return list(map(_or_zeros, grads, [self.sources[i] for i in positions]))

    def jvp(self, tangents: Sequence[Array]) -> list[Array]:
        """`pushforward` likewise, with a tangent for each source that has a node."""
        given = iter(tangents)
        seeds = [seed_for(port, next(given)) if port.nodes else None for port in self.sources]
        return list(map(_or_zeros, self.pushforward(seeds), self.targets))

    def is_linear(self) -> bool:
        """Whether the pullback is. A user's grad_fn may clip, and then has no transpose."""
        if not any(op.op_name in _USERS_PULLBACKS for op in self.recording.operations):
            return True
        noise = np.random.default_rng(1)
        cotangents, tangents = (
            [noise.normal(size=x.shape).astype(x.dtype) for x in side]
            for side in (self.targets, self.sources)
        )
        try:
            forward, size = _inner(self.transposed().pullback(tangents), cotangents)
        except AutodiffError:
            return True  # the caller meets this refusal itself
        reverse, other_size = _inner(self.pullback(cotangents), tangents)
        return not abs(forward - reverse) > _TOLERANCE * (size + other_size)


def linearize(
    function: Callable[..., Iterable[Array]], inputs: Sequence[Array], wanted: Sequence[int]
) -> Linearization:
    """Call `function(*inputs)`, to differentiate its results by the `wanted` inputs."""
    recording = Recording(default_registry, watch_accessed_variables=False)
    recording.checks_ties = True
    if context.tracer is not None:
        context.tracer.uses_rules(default_registry)

    def call(watched: list[Array]) -> list[Array]:
        given = dict(zip(wanted, watched))
        return list(map(duplicate, function(*[given.get(*item) for item in enumerate(inputs)])))

    return _recorded(recording, call, {i: inputs[i] for i in wanted})


def _recorded(
    recording: Recording, function: Callable[[list[Array]], list[Array]], point: dict[int, Array]
) -> Linearization:
    """A call on copies of the sources in `point`, under a recording that only the result uses."""
    tensors = list(map(duplicate, point.values()))
    sources = [Port()] * (max(point, default=-1) + 1)
    for position, tensor in zip(point, tensors):
        recording.has_read(tensor, attach(tensor, (recording,)))
        sources[position] = Port.of(tensor, recording)
    linearization = Linearization(recording, [], sources)
    finalize(linearization, recording.close).atexit = False  # its nodes point back at it
    try:
        recording.active = True
        enter(recording)
        outputs = function(tensors)
        linearization.targets = [Port.of(output, recording) for output in outputs]
    finally:
        recording.active = False
        leave(recording)
    if recording.refusal is not None:
        raise recording.refusal
    linearization.outputs = list(map(_released, outputs))
    return linearization


def _inner(values: Sequence[Array | None], weights: Sequence[Array]) -> tuple[Array, Array]:
    """The real inner product, and the size of its terms."""
    terms = [np.real(v * np.conj(w)) for v, w in zip(values, weights) if v is not None]
    return sum(map(np.sum, terms)), np.sqrt(sum(np.sum(term**2) for term in terms))


def owned(tangent: Array | None) -> Array | None:
    """A result of a forward pass, in memory of its own."""
    return copy(tangent) if isinstance(tangent, np.ndarray) else tangent


def _or_zeros(value: Array | None, port: Port) -> Array:
    return np.zeros(port.shape, port.dtype) if value is None else _released(value)


def _released(value: Array) -> Array:
    return value if is_tracked(value) else concretise_unguarded(value)
