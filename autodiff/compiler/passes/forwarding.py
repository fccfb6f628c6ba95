"""Forwarding: constants are folded, and copies and common subexpressions read their originals."""

from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import Constant, Loop, Operand, Ref, Step
from autodiff.compiler.passes.rewriter import Rewriter

_FOLDS: dict[str, Any] = {
    name: getattr(np, name)
    for name in "add subtract multiply divide negative less less_equal equal not_equal".split()  # noqa: SIM905
} | {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "cast": np.asarray}


def forward_values(steps: list[Step]) -> list[Step]:
    return _Forward(steps).run()


class _Forward(Rewriter):
    """Rewrites a loop that computes nothing new into a copy, which its readers then skip."""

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
        if op == "divide" and known[1] is not None and _has_exact_inverse(known[1]):
            return "multiply", [sources[0], Constant.of(1 / known[1], sources[1].dtype)]
        if op == "multiply" and known[0] == 1:
            return "copy", sources[1:]
        if op == "select" and known[0] is not None:
            return "copy", [sources[1 if known[0] else 2]]
        return op, sources


def _has_exact_inverse(number: np.floating) -> bool:
    fraction, exponent = np.frexp(number)
    return bool(abs(fraction) == 0.5 and abs(exponent) < np.finfo(number).maxexp - 2)
