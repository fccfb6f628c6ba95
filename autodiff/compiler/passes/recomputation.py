"""Recomputation: a cheap value of at most one large array is made again by each loop that reads it.

Fusion shares it again among loops that end up together. The others read that one array instead of
this value, which then need not be stored.
"""

from dataclasses import replace

from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Loop, Memory, Operand, Ref, Step, temporary
from autodiff.compiler.passes.rewriter import Rewriter

_CHEAP = frozenset(
    {"add", "subtract", "multiply", "negative", "absolute", "select", "cast", "copy"}
    | {"less", "less_equal", "equal", "not_equal", "and", "or", "xor", "maximum", "minimum"}
)
_MOST_RECOMPUTED = 24  # operations


def recompute(steps: list[Step]) -> list[Step]:
    return _Recompute(steps).run()


class _Recompute(Rewriter):
    """Notes the cost of each cheap value, and repeats its loops before each reader."""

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
