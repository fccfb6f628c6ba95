"""Factoring: `sum(k * x)` becomes `k * sum(x)`, where that sum is computed anyway.

The gradient of a shifted log-sum-exp or softmax has such a sum, which would be a pass over `x` of
its own, since `k` depends on the first sum. An infinite `k` may now give inf where it gave NaN.

Likewise, the sum of the rows of `a @ b` is the sum of the rows of `a`, times `b`. The gradient of
`(x - mean) @ b` by the mean has one. And `g @ a + h @ a` is `(g + h) @ a`, as in the gradient of
`a @ a.T`.
"""

from collections import Counter
from dataclasses import replace
from itertools import permutations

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
_THINNEST = 32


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
        if loop.op == "add" and (merged := self._merged(loop)):
            return replace(loop, op="copy", sources=(merged,))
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
            return self._sum_of_product(self.products[terms], box, loop)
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

    def _merged(self, loop: Loop) -> Ref | None:
        """One product for the two that `loop` adds, if they have a factor in common."""
        for first, second in permutations(loop.sources):
            if type(first) is not Ref or type(second) is not Ref or first not in self.products:
                continue
            product = self.products[first]
            if second in self.products:
                theirs = self.products[second].reads
            elif second.mT in self.products:
                theirs = [x.mT for x in reversed(self.products[second.mT].reads)]
            else:
                continue
            factors, (result,) = [*product.reads], product.writes
            differing = [i for i in range(2) if factors[i] != theirs[i]]
            if len(differing) != 1 or factors[0] == factors[1].mT:
                continue
            (i,) = differing
            total = _like(factors[i])
            # The product's code serves again. A thin one costs less than the sum.
            if total.strides == factors[i].strides and result.shape[-1 - i] >= _THINNEST:
                self.result.append(
                    Loop("add", total.shape, total, (factors[i], theirs[i]), loop.site)
                )
                factors[i], result = total, result._replace(memory=replace(result.memory))
                if product.rows and product.rows.axes[-1] is None:  # it adds to its result
                    zero = Constant.of(0, result.dtype)
                    self.result.append(Loop("copy", result.shape, result, (zero,), loop.site))
                self.result.append(replace(product, reads=factors, writes=[result]))
                return result
        return None

    def _sum_of_product(self, product: Routine, box: tuple[int, ...], loop: Loop) -> Ref:
        a, b = product.reads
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


def _like(ref: Ref) -> Ref:
    axes = sorted(range(len(ref.shape)), key=lambda axis: -ref.strides[axis])
    return temporary(ref.shape, ref.dtype, axes)


def _products_read_once(steps: list[Step]) -> dict[Ref, Routine]:
    """Each such matrix product by its result, if neither that nor a factor changes later."""
    reads = Counter(ref.memory for step in steps for ref in step.reads)
    products, changed = {}, set[Memory]()
    for step in reversed(steps):
        if type(step) is Routine and step.name.startswith("matmul"):
            (result,) = step.writes
            if result.dtype.kind == "f" and result.memory.temporary and reads[result.memory] == 1:
                if changed.isdisjoint(ref.memory for ref in refs_of(step)):
                    products[result.broadcast(result.shape)] = step
        changed.update(ref.memory for ref in step.writes)
    return products
