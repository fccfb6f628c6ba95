"""Whole Jacobians from one recording, by rows or by columns, whichever are fewer."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import enter, leave, mark_iteration
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from autodiff.tape.singular.activity import LinearRecording
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.values.operands import as_operand
from gradients.errors import AutodiffError
from gradients.operation import Array, ShapeDtype
from gradients.registry import GradientRegistry
from gradients.rules.shapes import copy

Pullback = Callable[[Sequence[Array]], list[Array | None]]
"""From a cotangent (or None) for each target, to a gradient (or None) for each source."""

Pushforward = Pullback
"""From a tangent (or None) for each source, to a tangent (or None) for each target."""


def transposed(
    pullback: Pullback, targets: Sequence[ShapeDtype], registry: GradientRegistry
) -> tuple[Pushforward, Recording]:
    """The pushforward of a linear `pullback`, and its recording, for the caller to close.

    The pullback is recorded at a generic cotangent. Zeros would be no selection there.
    """
    recording = LinearRecording(registry, watch_accessed_variables=False)
    noise = np.random.default_rng(0)
    turns = [1 + 0.7j if target.dtype.kind == "c" else 1 for target in targets]
    probes = [
        np.asarray(turn * noise.uniform(1, 2, target.shape), target.dtype)
        for turn, target in zip(turns, targets)
    ]
    nodes = [Node(probe, recording.singleton or ()) for probe in probes]
    recording.roots.update(nodes)
    recording.active = True
    enter(recording)
    try:
        grads = pullback([wrap(probe, node) for probe, node in zip(probes, nodes)])
    finally:
        recording.active = False
        leave(recording)
    ends = [node_of(grad) if isinstance(grad, Tensor) else None for grad in grads]
    if recording.refusal is not None:
        raise recording.refusal

    def pushforward(tangents: Sequence[Array]) -> list[Array | None]:
        seeds = [(e, t) for e, t in zip(ends, tangents) if e is not None and t is not None]
        found = backward(recording, seeds, nodes, release=False)
        return [found.get(node) for node in nodes]

    return pushforward, recording


def jacobian_blocks(
    pullback: Pullback,
    targets: Sequence[ShapeDtype],
    sources: Sequence[ShapeDtype],
    registry: GradientRegistry,
    by_columns: bool,
) -> list[list[Array | None]]:
    """`blocks[i][j]` has the axes of target i, then those of source j; None if unconnected.

    For a complex target, real and imaginary part are differentiated together, which needs real
    sources. `by_columns` allows the forward direction where that takes fewer passes.
    """
    rows, columns = (sum(x.size for x in side) for side in (targets, sources))
    real = all(source.dtype.kind == "f" for source in sources)
    # Transposing costs about two passes, and each of its passes may cost more.
    if by_columns and real and rows > 2 * columns + 4:
        try:
            pushforward, recording = transposed(pullback, targets, registry)
            try:
                found = [_sweep(pushforward, sources, j, targets) for j in range(len(sources))]
            finally:
                recording.close()
        except AutodiffError:
            pass  # some rule cannot be differentiated again, which rows do not need
        else:
            return [
                [_columns_last(found[j][i], source.ndim) for j, source in enumerate(sources)]
                for i in range(len(targets))
            ]
    blocks = []
    for i, target in enumerate(targets):
        row = _sweep(pullback, targets, i, sources)
        if target.dtype.kind == "c":
            imaginary = _sweep(pullback, targets, i, sources, unit=1j)
            row = [None if b is None else a + 1j * b for a, b in zip(row, imaginary)]
        blocks.append(row)
    return blocks


def _sweep(
    linear: Pullback,
    inputs: Sequence[ShapeDtype],
    which: int,
    outputs: Sequence[ShapeDtype],
    unit: complex = 1,
) -> list[Array | None]:
    """Apply `linear` to each unit vector of one input; stack the results for each output."""
    shape, dtype = inputs[which].shape, inputs[which].dtype
    results = []
    for place in np.ndindex(shape):
        mark_iteration()
        seed = np.zeros(shape, dtype)
        seed[place] = unit
        results.append(linear([seed if i == which else None for i in range(len(inputs))]))
    mark_iteration()
    if not results:
        return [np.zeros(shape + output.shape, output.dtype) for output in outputs]
    return [
        None if parts[0] is None else np.reshape(as_operand(parts), shape + output.shape)
        for parts, output in zip(zip(*results), outputs)
    ]


def _columns_last(block: Array | None, count: int) -> Array | None:
    if block is None:
        return None
    return copy(np.transpose(block, (*range(count, block.ndim), *range(count))))
