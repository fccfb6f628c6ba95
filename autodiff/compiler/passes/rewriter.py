"""The base of the passes that look at how a loop's sources were made.

Most memory is written once, by one loop, and never changes. Such a value can be replaced, where
it is read, by what it was made from.
"""

from collections import Counter

from autodiff.compiler.ir.steps import Loop, Memory, Operand, Ref, Step
from autodiff.compiler.passes.views import through


class Rewriter:
    """Visits steps in order, and puts `rewrite(loop)` in the place of each loop.

    `rewrite` may call `origin`, and append further loops to `result`.
    """

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self.result = steps, list[Step]()
        self.writes = Counter(ref.memory for step in steps for ref in step.writes)
        self.remaining = self.writes.copy()
        self.definitions: dict[Memory, Loop] = {}

    def run(self) -> list[Step]:
        for step in self.steps:
            if type(step) is Loop:
                step = self.rewrite(step)
            self.result.append(step)
            self.remaining.subtract(ref.memory for ref in step.writes)
            if type(step) is Loop and self.defines(step):
                assert step.target is not None
                self.definitions[step.target.memory] = step
        return self.result

    def rewrite(self, loop: Loop) -> Loop:
        raise NotImplementedError

    def defines(self, loop: Loop) -> bool:
        """Whether the target will always equal the op of the sources."""
        target = loop.target
        if target is None or loop.combine or loop.op == "scatter" or self.writes[target.memory] > 1:
            return False
        return target.fills_memory and not any(self.remaining[r.memory] for r in loop.reads)

    def origin(self, use: Operand) -> tuple[Loop, list[Operand]] | None:
        """The loop that made `use`, and its sources as seen through that view."""
        made = self.definitions.get(use.memory) if type(use) is Ref else None
        if made is None:
            return None
        assert type(use) is Ref and made.target is not None
        sources = through(use, made.target, made.sources)
        return None if sources is None else (made, sources)
