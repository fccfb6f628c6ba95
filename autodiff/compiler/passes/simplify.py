"""Constants, copies, common subexpressions, recomputation and dead code.

Most memory is written once, by one loop, and never changes. Such a value can be replaced, where
it is read, by what it was made from.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Constant, Loop, Memory, Operand, Ref, Step, temporary
from autodiff.compiler.passes.stencils import align_additions
from autodiff.compiler.passes.views import through

_FOLDS: dict[str, Any] = {
    name: getattr(np, name)
    for name in "add subtract multiply divide negative less less_equal equal not_equal".split()  # noqa: SIM905
} | {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "cast": np.asarray}
_CHEAP = frozenset(
    {"add", "subtract", "multiply", "negative", "absolute", "select", "cast", "copy"}
    | {"less", "less_equal", "equal", "not_equal", "and", "or", "xor", "maximum", "minimum"}
)
_MOST_RECOMPUTED = 24  # operations


def simplify(steps: list[Step]) -> list[Step]:
    steps = align_additions(drop_dead(_Forward(steps).run()))
    return drop_dead(_Recompute(steps).run())


def drop_dead(steps: list[Step]) -> list[Step]:
    read: set[Memory] = set()
    kept = []
    for step in reversed(steps):
        if step.essential or any(r.memory in read or not r.memory.temporary for r in step.writes):
            kept.append(step)
            read.update(ref.memory for ref in step.reads)
    return kept[::-1]


class _Pass:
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


class _Forward(_Pass):
    def __init__(self, steps: list[Step]) -> None:
        super().__init__(steps)
        self.seen: dict[Any, Ref] = {}

    def rewrite(self, loop: Loop) -> Loop:
        sources = list(loop.sources)
        for position, source in enumerate(sources):
            made = self.definitions.get(source.memory) if type(source) is Ref else None
            if made and made.op == "copy" and (loop.op, position) != ("gather", 0):
                found = self.origin(source)
                sources[position] = source if found is None else found[1][0]
        op, sources = self._reduced(loop, sources)
        loop = replace(loop, op=op, sources=tuple(sources))
        if op != "copy" and self.defines(loop):
            assert loop.target is not None
            key = op, loop.sources, loop.shape, loop.target.dtype
            earlier = self.seen.setdefault(key, loop.target)
            if earlier is not loop.target:
                return replace(loop, op="copy", sources=(earlier,))
        return loop

    def _reduced(self, loop: Loop, sources: list[Operand]) -> tuple[str, list[Operand]]:
        op = loop.op
        known = [source.value if type(source) is Constant else None for source in sources]
        if op in _FOLDS and all(value is not None for value in known):
            assert loop.target is not None
            with np.errstate(all="ignore"):
                return "copy", [Constant.of(_FOLDS[op](*known), loop.target.dtype)]
        if op in ("multiply", "divide") and known[1] == 1:
            return "copy", sources[:1]
        if op == "multiply" and known[0] == 1:
            return "copy", sources[1:]
        if op == "select" and known[0] is not None:
            return "copy", [sources[1 if known[0] else 2]]
        return op, sources


class _Recompute(_Pass):
    """A cheap value of at most one large array is made again by each loop that reads it.

    Fusion shares it again among loops that end up together. The others read that one array
    instead of this one, which then need not be stored.
    """

    def __init__(self, steps: list[Step]) -> None:
        super().__init__(steps)
        self.stored = {r.memory for s in steps if type(s) is not Loop for r in s.reads}
        self.stored |= {s.reads[0].memory for s in steps if type(s) is Loop and s.op == "gather"}
        # For each value that may be recomputed: how many operations, and from which large array.
        self.costs: dict[Memory, tuple[int, frozenset[Memory]]] = {}

    def rewrite(self, loop: Loop) -> Loop:
        target = loop.target
        if target and target.size > UNROLLED and loop.op in _CHEAP and self.defines(loop):
            if target.memory.temporary and target.memory not in self.stored:
                count, large = 1, set[Memory]()
                for ref in loop.reads:
                    own = frozenset([ref.memory] if 2 * ref.distinct > target.size else [])
                    more, arrays = self.costs.get(ref.memory, (0, own)) if own else (0, own)
                    count += more
                    large |= arrays
                if len(large) <= 1 and count <= _MOST_RECOMPUTED:
                    self.costs[target.memory] = count, frozenset(large)
                    return loop
        return replace(loop, sources=tuple(self._again(source) for source in loop.sources))

    def _again(self, use: Operand) -> Operand:
        if type(use) is not Ref or use.memory not in self.costs or use.distinct < use.size:
            return use
        found = self.origin(use)
        if found is None:
            return use
        made, sources = found
        order = sorted(range(len(use.shape)), key=lambda axis: -abs(use.strides[axis]))
        target = temporary(use.shape, use.dtype, order)
        again = tuple(map(self._again, sources))
        self.result.append(Loop(made.op, use.shape, target, again, made.site, recomputes=True))
        return target
