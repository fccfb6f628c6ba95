"""Asking, in the middle of the forward pass, whether a value moves with the sources."""

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic
from autodiff.tape.tensor import Tensor, node_of
from gradients.operation import Array


def varies(value: Array, noise: float = 0.0) -> bool:
    """Whether some derivative of `value` that the open tapes could ask for exceeds `noise`.

    It costs a backward pass, so ask only in rare cases: before dropping an exact zero, say.
    """
    node = node_of(value) if isinstance(value, Tensor) else None
    if node is None:
        return False
    (seed,) = generic([node])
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
