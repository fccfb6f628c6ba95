"""Forward mode: a Procedure that also computes each derivative along one direction."""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Builder, known
from autodiff.compiler.loops.ir import Address, Call, Failure, Procedure, Region, Store, Value
from autodiff.compiler.loops.numbers import Number, convert, number
from autodiff.compiler.loops.passes.analysis import active, formulas_of, prune, varied
from autodiff.compiler.loops.passes.copying import Copier
from autodiff.tape.extend import linearize

EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_MAGNITUDES = ("absolute", "fabs", "cone_root", "hypot")
_AT_A_KINK = Failure("a second derivative is asked for at a kink", "", 0, is_doubt=True)


def slope_times(
    out: Builder,
    value: Value,
    rule: tuple[Any, ...],
    weight: Number,
    fetch: Callable[[Value], Value],
) -> Number:
    """`weight` times the slope of `value` by one operand. `rule` is that operand's formula."""
    _, formula, reads = rule
    operands = [fetch((*value.operands, value)[position]) for position in reads]
    return formula(weight, *[known(x) if x.op == "constant" else number(x) for x in operands])  # type: ignore[no-any-return]


class Tangent(Copier):
    """The tangent of each region lies `source.size` bytes after it."""

    def __init__(self, source: Procedure, sources: Collection[Region]) -> None:
        super().__init__(source)
        self.varied = varied(source, sources)
        self.tangents: dict[Value, Number] = {}
        self.shadows = {x: x.shifted(source.size) for x in self.varied if type(x) is Region}
        self.written.update([self.shadows[x] for x in self.written if x in self.shadows])

    def shadow(self, address: Address) -> Address:
        return self.address(address)._replace(region=self.shadows[address.region])

    def visit_Value(self, value: Value) -> None:
        super().visit_Value(value)
        if value in self.varied and value.op == "load":
            self.tangents[value] = number(self.out.load(self.shadow(value.detail), value.dtype))
        elif value in self.varied:
            self.tangents[value] = convert(self.out, self.tangent(value), value.dtype.type)

    def tangent(self, value: Value) -> Number:
        terms = [
            slope_times(self.out, value, rule, self.tangents[operand], self.get)
            for rule in formulas_of(value)
            if (operand := value.operands[rule[0]]) in self.tangents
        ]
        return reduce(add, terms)

    def visit_Store(self, store: Store) -> None:
        super().visit_Store(store)
        if store.address.region in self.shadows and store.value.dtype.kind == "f":
            tangent = self.tangents.get(store.value)
            if store.combine is None or (store.combine == "add" and tangent is not None):
                value = (
                    self.out.constant(0, store.value.dtype) if tangent is None else tangent.value
                )
                self.out.store(self.shadow(store.address), value, store.combine)

    def visit_Call(self, call: Call) -> None:
        super().visit_Call(call)
        inputs, outputs = (positions(slabs, self.varied) for slabs in (call.inputs, call.outputs))
        if inputs and outputs:
            tangents, results = (
                [slabs[i]._replace(region=self.shadows[slabs[i].region]) for i in chosen]
                for slabs, chosen in ((call.inputs, inputs), (call.outputs, outputs))
            )
            function = partial(_jvp, call.function, inputs, outputs)
            self.out.append(
                Call(call.name, function, call.inputs + tangents, results, call.failure, False)
            )


class SmoothTangent(Tangent):
    """For second derivatives, to which a kink would add a term that only the tape knows."""

    def __init__(self, source: Procedure, sources: Collection[Region]) -> None:
        super().__init__(source, sources)
        self.active = active(source, sources)

    def tangent(self, value: Value) -> Number:
        if value in self.active and value.op in (*_MAGNITUDES, *EXTREMES):
            steps = [self.tangents.get(x, 0) for x in value.operands]
            if value.op in EXTREMES:
                x, y = (number(self.get(operand)) for operand in value.operands)
                is_smooth = (x != y) | (steps[0] == steps[1])
            else:
                is_still = (steps[0] == 0) & (steps[-1] == 0) & (value.op != "cone_root")
                is_smooth = (number(self.get(value)) != 0) | is_still
            self.out.check(is_smooth.value, _AT_A_KINK)
        return super().tangent(value)


def positions(slabs: Sequence[Any], regions: Collection[Any]) -> list[int]:
    """Which of these slabs hold floats in those regions."""
    return [i for i, x in enumerate(slabs) if x.region in regions and x.dtype.kind in "fc"]


def _jvp(function: Any, inputs: list[int], outputs: list[int], *args: Any) -> list[Any]:
    point, tangents = args[: -len(inputs)], args[-len(inputs) :]
    with np.errstate(all="ignore"):
        results = linearize(function, point, inputs).jvp(tangents)
    return [results[i] for i in outputs]


def tangent_of(
    source: Procedure, sources: Collection[Region], smooth: bool
) -> tuple[Procedure, dict[Region, Region]]:
    """The Procedure, whose results include the tangents; and the Region of each tangent."""
    tangent = (SmoothTangent if smooth else Tangent)(source, sources)
    shadows = tangent.shadows
    results = source.results | {shadows[x] for x in source.results if x in shadows}
    return prune(Procedure(tangent.run(), 2 * source.size, results)), shadows
