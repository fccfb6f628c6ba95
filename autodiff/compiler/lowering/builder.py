"""The table of lowerings, and the StepBuilder that they add steps to."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound, Value
from autodiff.compiler.ir.steps import (
    Callback,
    Constant,
    Loop,
    Operand,
    Ref,
    Routine,
    Step,
    temporary,
)
from autodiff.compiler.ir.trace import Operation
from gradients.errors import Site
from gradients.primitive import Primitive

Lowering = Callable[["StepBuilder", Bound], Any]
"""Adds steps for an operation, or returns NotImplemented."""

LOWERINGS: dict[tuple[str, bool], Lowering] = {}
"""By the operation's name, and whether any of its operands is complex."""

FALLBACKS: list[Lowering] = []
"""Tried in turn for an operation that no lowering of its name has served."""

_FAMILIES = (
    *("products", "linalg", "routines", "complex_numbers", "factorisations", "ordering"),
    *("filters", "fourier", "sparse", "library_calls", "ufuncs"),
)
"""Modules of further lowerings, commonest first. Loading them all would delay every first call."""

_MAY_FAIL: set[str] = set()
NATIVE = frozenset(map(np.dtype, "?bhilqBHILQfdFD"))


def lowers(
    *names: str, real: bool = True, complex: bool = False, may_fail: bool = False
) -> Callable[[Lowering], Lowering]:
    def add(lowering: Lowering) -> Lowering:
        _MAY_FAIL.update(names * may_fail)
        for name in names:
            for is_complex in [False] * real + [True] * complex:
                LOWERINGS[name, is_complex] = lowering
        return lowering

    return add


def _lowerings(primitive: Primitive, is_complex: bool) -> Iterator[Lowering]:
    """The one of its name, if there is one, and then the fallbacks."""
    yield from filter(None, [_named(primitive, is_complex)])
    for family in _FAMILIES:
        import_module(f"{__package__}.{family}")
    yield from FALLBACKS


def _named(primitive: Primitive, is_complex: bool) -> Lowering | None:
    key, families = (primitive.name, is_complex), iter(_FAMILIES)
    while primitive.builtin and key not in LOWERINGS and (family := next(families, None)):
        import_module(f"{__package__}.{family}")
    return LOWERINGS.get(key) if primitive.builtin else None


def may_be_dropped(op: Operation) -> bool:
    """Whether an operation with unused results can go. One that may raise has to stay."""
    name, function = op.primitive.name, op.primitive.function
    known = _named(op.primitive, False) is not None
    return name not in _MAY_FAIL and (known or isinstance(function, np.ufunc))


def lower(bound: list[Bound]) -> list[Step]:
    builder = StepBuilder()
    for op in bound:
        builder.site = op.site
        refs = [value.ref for value in op.inputs + op.outputs]
        if all(ref.dtype in NATIVE for ref in refs) and _is_lowered(builder, op, refs):
            continue
        kinds = [value.kind for value in op.inputs]
        if op.primitive in operations.UPDATES:
            kinds[0] = np.ndarray
        reads, writes = refs[: len(op.inputs)], refs[len(op.inputs) :]
        builder.steps.append(Callback(op.primitive, op.attrs, kinds, reads, writes, op.site))
    return builder.steps


def _is_lowered(builder: "StepBuilder", op: Bound, refs: list[Ref]) -> bool:
    is_complex, start = any(ref.dtype.kind == "c" for ref in refs), len(builder.steps)
    for lowering in _lowerings(op.primitive, is_complex):
        if lowering(builder, op) is not NotImplemented:
            return True
        del builder.steps[start:]
    return False


class StepBuilder:
    """Collects the steps of one body. Each operation on its Expressions adds one Loop."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.site: Site
        self._derived: dict[tuple[str, Ref], tuple[int, list[Ref]]] = {}

    def constant(self, value: Any, dtype: np.dtype) -> Constant:
        return Constant.of(value, dtype)

    def operation(self, name: str, dtype: np.dtype, *operands: Operand) -> Operand:
        if name == "cast" and type(operands[0]) is Constant:
            return Constant.of(operands[0].value, dtype)
        refs = [operand for operand in operands if type(operand) is Ref]
        shapes = {ref.shape for ref in refs}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        target = temporary(shape, dtype, axis_order([ref.broadcast(shape) for ref in refs]))
        self.loop(name, target, *operands)
        return target

    def loop(self, op: str, target: Ref | None, *sources: Operand, combine: Any = None) -> None:
        shape = (target or sources[0]).shape if target or type(sources[0]) is Ref else ()  # type: ignore[union-attr]
        if 0 not in shape:
            sources = tuple(s.broadcast(shape) if type(s) is Ref else s for s in sources)
            self.steps.append(Loop(op, shape, target, sources, self.site, combine))

    def read(self, source: Value | Operand) -> Expression:
        source = source.operand if isinstance(source, Value) else source
        return Expression(self, source, source.dtype)

    def write(self, target: Ref, value: Expression, combine: str | None = None) -> None:
        self.loop("copy", target, value.to(target.dtype).value, combine=combine)

    def finish(self, target: Ref, value: Expression) -> None:
        """Write a result that nothing else will use: straight from its loop, if possible."""
        result, last = value.to(target.dtype).value, self.steps[-1] if self.steps else None
        made_here = type(result) is Ref and result.memory.number is None
        if made_here and type(last) is Loop and last.target is result and not last.combine:
            if last.shape == target.shape:
                last.target = target
                return
        self.loop("copy", target, result)

    def fill(self, target: Ref, value: Any) -> None:
        self.loop("copy", target, Constant.of(value, target.dtype))

    def check(self, condition: Expression) -> None:
        self.loop("check", None, condition.value)

    def routine(
        self, name: str, code: str, reads: list[Ref], writes: list[Ref], **options: Any
    ) -> None:
        """Add a kernel that is written whole. The `options` are the other fields of Routine."""
        self.steps.append(Routine(name, code, reads, writes, self.site, **options))

    def remember(self, name: str, source: Ref, results: list[Ref]) -> None:
        """Note what the steps so far have derived from `source`, for later operations to share."""
        self._derived[name, source] = len(self.steps), results

    def recall(self, name: str, source: Ref) -> list[Ref] | None:
        """The results that were remembered, unless `source` may have changed since."""
        if (name, source) not in self._derived:
            return None
        start, results = self._derived[name, source]
        written = (ref.memory for step in self.steps[start:] for ref in step.writes)
        return None if source.memory in written else results

    def copied(self, source: Ref, dtype: np.dtype, order: Any = None) -> Ref:
        target = temporary(source.shape, dtype, order)
        self.copy(target, source)
        return target

    def copy(self, target: Ref, source: Ref) -> None:
        """Either may be complex."""
        for into, part in zip(parts(target), [*parts(source), None]):
            self.fill(into, 0) if part is None else self.write(into, self.read(part))

    def converted(self, source: Ref, dtype: np.dtype) -> Ref:
        return source if source.dtype == dtype else self.copied(source, dtype)

    def contiguous(self, source: Ref, dtype: np.dtype) -> Ref:
        """`source` itself, if it has that dtype and is row-major without gaps; or else a copy."""
        is_ready = (
            source.dtype == dtype and source.strides == temporary(source.shape, dtype).strides
        )
        return source if is_ready else self.copied(source, dtype)

    def stored(self, value: Expression) -> Ref:
        """Where `value` lies. A constant gets a place."""
        if type(value.value) is Ref:
            return value.value
        target = temporary((), value.dtype)
        self.write(target, value)
        return target


def axis_order(refs: list[Ref]) -> list[int] | None:
    """Axes from slowest to fastest, as the first Ref that moves along all of them has them."""
    for ref in refs:
        if len(ref.shape) > 1 and ref.distinct == ref.size:
            return sorted(range(len(ref.shape)), key=lambda axis: -abs(ref.strides[axis]))
    return None


def parts(ref: Ref) -> list[Ref]:
    """The real and the imaginary part of a complex Ref; a real one alone."""
    if ref.dtype.kind != "c":
        return [ref]
    real = ref._replace(dtype=np.dtype(f"f{ref.dtype.itemsize // 2}"))
    return [real, real._replace(offset=ref.offset + real.dtype.itemsize)]
