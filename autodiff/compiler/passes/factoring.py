"""Factoring: `sum(k * x)` becomes `k * sum(x)`, where that sum is computed anyway.

The gradient of a shifted log-sum-exp or softmax has such a sum, which would be a pass over `x` of
its own, since `k` depends on the first sum. An infinite `k` may now give inf where it gave NaN.

Likewise, the sum of the rows of `a @ b` is the sum of the rows of `a`, times `b`. The gradient of
`(x - mean) @ b` by the mean has one.
"""

from collections import Counter
from dataclasses import replace

from autodiff.compiler.ir.steps import (
    DOUBLE,
    Constant,
    Loop,
    Memory,
    Operand,
    Ref,
    Routine,
    Step,
    refs_of,
    temporary,
)
from autodiff.compiler.passes.rewriter import Rewriter

_SMALLEST = 1024  # terms


def factor_sums(steps: list[Step]) -> list[Step]:
    return _Factor(steps).run()


class _Factor(Rewriter):
    """Notes each finished sum of an array that never changes, and looks for its multiples."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__(steps)
        self.zeros: set[object] = set()  # Memories that one loop has just filled with 0
        self.products = _products_read_once(steps)
        self.sums: dict[tuple[Operand, tuple[bool, ...]], Ref] = {}

    def rewrite(self, loop: Loop) -> Loop:
        target, source = loop.target, loop.sources[0]
        if target is None or loop.op != "copy" or target.dtype != DOUBLE:
            return loop
        if not loop.combine and source == Constant.of(0, DOUBLE) and target.fills_memory:
            self.zeros.add(target.memory)
        if loop.combine != "add" or type(source) is not Ref or source.size < _SMALLEST:
            return loop
        kept = tuple(map(bool, target.strides))
        box = tuple(n if moves else 1 for n, moves in zip(loop.shape, kept))
        if box == loop.shape:
            return loop
        total = self._sum(source, kept, box, loop, depth=4)
        if total is None:
            is_whole = target.memory in self.zeros and self.writes[target.memory] == 2
            if is_whole and not self.remaining[source.memory]:
                self.sums[source, kept] = target
            return loop
        return replace(loop, shape=box, target=target._replace(shape=box), sources=(total,))

    def _sum(
        self, terms: Operand, kept: tuple[bool, ...], box: tuple[int, ...], loop: Loop, depth: int
    ) -> Ref | None:
        """The sums of `terms` along the axes that are not `kept`, if a known sum leads to them."""
        if (terms, kept) in self.sums:
            return self.sums[terms, kept]._replace(shape=box)
        if type(terms) is Ref and terms in self.products and not all(kept[-2:]):
            return self._sum_of_product(*self.products[terms], box, loop)
        found = self.origin(terms) if depth else None
        if found is None or found[0].op not in ("negative", "multiply"):
            return None
        made, sources = found
        moving = [
            x
            for x in sources
            if type(x) is Ref and any(s and not k for s, k in zip(x.strides, kept))
        ]
        total = self._sum(moving[0], kept, box, loop, depth - 1) if len(moving) == 1 else None
        if total is None:
            return None
        small = [
            total if x is moving[0] else x._replace(shape=box) if type(x) is Ref else x
            for x in sources
        ]
        result = temporary(box, DOUBLE)
        self.result.append(Loop(made.op, box, result, tuple(small), loop.site))
        return result

    def _sum_of_product(self, a: Ref, b: Ref, box: tuple[int, ...], loop: Loop) -> Ref:
        a = self._summed(a, (*a.shape[:-2], box[-2], a.shape[-1]), loop)
        b = self._summed(b, (*b.shape[:-1], box[-1]), loop)
        terms = temporary((*a.shape, box[-1]), DOUBLE)
        factors = a.expand(-1).broadcast(terms.shape), b.expand(-3).broadcast(terms.shape)
        self.result.append(Loop("multiply", terms.shape, terms, factors, loop.site))
        return self._summed(terms, (*box[:-1], 1, box[-1]), loop).at(-2)

    def _summed(self, terms: Ref, box: tuple[int, ...], loop: Loop) -> Ref:
        if box == terms.shape:
            return terms
        total, shape = temporary(box, DOUBLE), terms.shape
        self.result.append(Loop("copy", box, total, (Constant.of(0, DOUBLE),), loop.site))
        self.result.append(Loop("copy", shape, total.broadcast(shape), (terms,), loop.site, "add"))
        return total


def _products_read_once(steps: list[Step]) -> dict[Ref, list[Ref]]:
    """The factors of each such matrix product, if none of the three changes later."""
    reads = Counter(ref.memory for step in steps for ref in step.reads)
    products, changed = {}, set[Memory]()
    for step in reversed(steps):
        if type(step) is Routine and step.name.startswith("matmul"):
            (result,) = step.writes
            if result.memory.temporary and reads[result.memory] == 1:
                if changed.isdisjoint(ref.memory for ref in refs_of(step)):
                    products[result.broadcast(result.shape)] = step.reads
        changed.update(ref.memory for ref in step.writes)
    return products
