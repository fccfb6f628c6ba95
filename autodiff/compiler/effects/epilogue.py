"""`Epilogue`: the effects of a recording, as each replay makes them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autodiff.compiler.effects.recipes import Frame, Recipe
from autodiff.compiler.effects.sources import Running
from autodiff.compiler.guards.draws import set_state, state_of
from autodiff.compiler.miss import Miss
from gradients.errors import Site


@dataclass
class Epilogue:
    """What a replay does around its kernels, if the function has effects.

    Attributes:
        generators: Those that its sources draw from, which a failed guard puts back.
        checks: Each question that was asked about a text, with its answer and its line.
        effects: The stores, and then the outputs in order.
        lock: Held during a replay, so that no thread's count or draw is lost. `jit` gives all the
            recordings of a function the same one.
    """

    running: Running
    generators: list[Recipe]
    checks: list[tuple[Recipe, Any, Site]]
    effects: list[Recipe]
    result: Recipe
    lock: Any = field(default_factory=threading.RLock)

    def prepare(self, inputs: Sequence[Any], kernels: Callable[[], Any]) -> Frame | Miss:
        """Run `kernels`, which give the leaves or a Miss, and the checks. A Miss does nothing."""
        frame = Frame(inputs, [], {})
        states = [(x := find(frame), state_of(x)) for find in self.generators]
        try:
            self.running.frame = frame
            leaves = kernels()
        finally:
            self.running.frame = None
        miss = leaves if type(leaves) is Miss else self._check(frame, leaves)
        for generator, state in () if miss is None else states:
            set_state(generator, state)
        return frame if miss is None else miss

    def _check(self, frame: Frame, leaves: list[Any]) -> Miss | None:
        frame.leaves.extend(leaves)
        for recipe, answer, site in self.checks:
            try:
                if recipe(frame) != answer:
                    return Miss(site=site)
            except Exception:  # the run that follows raises it, at the user's line
                return Miss(site=site)
        return None

    def commit(self, frame: Frame) -> Any:
        """Make the effects, and return the function's result."""
        for effect in self.effects:
            effect(frame)
        return self.result(frame)
