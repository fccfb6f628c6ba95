"""Random generators, rewound so that every probe of a function draws alike."""

import pickle
import random
from typing import Any

import numpy as np

from autodiff.follow.escape import users_parts
from autodiff.tape import walker


class Draws:
    """The random generators that a function can reach, and their states after its first call."""

    def __init__(self, *roots: Any) -> None:
        kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
        reached = [x for x in walker.walk(roots, users_parts) if issubclass(type(x), kinds)]
        own = [x for x in reached if not isinstance(x, random.SystemRandom)]
        self.generators = [np.random, random, *(getattr(x, "bit_generator", x) for x in own)]
        self.states = list(map(_state, self.generators))
        self._drawn = False

    def were_made(self) -> bool:
        pairs = zip(map(_state, self.generators), self.states)
        self._drawn = self._drawn or any(
            pickle.dumps(now) != pickle.dumps(before) for now, before in pairs
        )
        return self._drawn

    def rewind(self) -> None:
        if self.were_made():
            for generator, state in zip(self.generators, self.states):
                if isinstance(generator, np.random.BitGenerator):
                    generator.state = state
                else:
                    (getattr(generator, "set_state", None) or generator.setstate)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state(False) if hasattr(generator, "get_state") else generator.getstate()
