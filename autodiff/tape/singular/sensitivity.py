"""Asking, in the middle of the forward pass, whether a value moves with the sources."""

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor, node_of
from gradients.operation import Array


def varies(value: Array, noise: float = 0.0) -> bool:
    """Whether some derivative of `value` that the open tapes could ask for exceeds `noise`.

    It costs a backward pass, so ask only in rare cases: before dropping an exact zero, say.
    """
    node = node_of(value) if isinstance(value, Tensor) else None
    if node is None:
        return False
    # Unrelated weights, so that the slopes of different entries cannot cancel.
    parts = np.random.default_rng(0).uniform(1, 2, (2, *node.shape))
    seed = (parts[0] + 1j * parts[1] if node.dtype.kind == "c" else parts[0]).astype(node.dtype)
    for tape in node.recorders:
        if isinstance(tape, Recording) and tape.active:
            tape.active = False
            try:
                slopes = backward(tape, [(node, seed)], list(tape.roots), release=False)
                if any(not np.all(np.abs(s) <= noise) or varies(s, noise) for s in slopes.values()):
                    return True
            finally:
                tape.active = True
    return False
