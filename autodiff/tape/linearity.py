"""Forward derivatives transpose the backward pass, so a user's grad_fn has to be linear."""

from collections.abc import Sequence

import numpy as np

from autodiff.tape.jacobians import Pullback, transposed
from autodiff.tape.recording import Recording
from gradients.errors import AutodiffError
from gradients.operation import Array, ShapeDtype

_USERS_PULLBACKS = ("custom_gradient", "recompute_grad")
_TOLERANCE = 1e-3  # a grad_fn that iterates is linear only to its own tolerance


def can_transpose(
    tape: Recording,
    pullback: Pullback,
    targets: Sequence[ShapeDtype],
    sources: Sequence[ShapeDtype],
) -> bool:
    """Whether the transpose of `pullback` agrees with it along random directions."""
    if not any(op.op_name in _USERS_PULLBACKS for op in tape.operations):
        return True
    noise = np.random.default_rng(1)
    cotangents, tangents = (
        [noise.normal(size=x.shape).astype(x.dtype) for x in side] for side in (targets, sources)
    )
    try:
        pushforward, recording = transposed(pullback, targets, tape.registry)
        try:
            forward, size = _inner(pushforward(tangents), cotangents)
        finally:
            recording.close()
    except AutodiffError:
        return True  # the caller meets this refusal itself
    backward, other_size = _inner(pullback(cotangents), tangents)
    return not abs(forward - backward) > _TOLERANCE * (size + other_size)


def _inner(values: Sequence[Array | None], weights: Sequence[Array]) -> tuple[Array, Array]:
    """The real inner product, and the size of its terms."""
    terms = [np.real(v * np.conj(w)) for v, w in zip(values, weights) if v is not None]
    return sum(map(np.sum, terms)), np.sqrt(sum(np.sum(term**2) for term in terms))
