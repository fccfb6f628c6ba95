"""Builder: appends statements to blocks, and simplifies them on the way.

It folds constants, keeps integers as linear forms with bounds, shares equal operations, and puts
each operation as far out of loops as its operands allow.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import BOOL, INDEX
from autodiff.compiler.loops.ir import (
    HIGHEST,
    LOWEST,
    STACK,
    Address,
    Block,
    Call,
    Check,
    Failure,
    If,
    Int,
    Loop,
    Region,
    Statement,
    Store,
    Unstageable,
    Value,
    bounds,
)

Truth = bool | Value

COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_FOLDED = frozenset({*COMPARISONS, "add", "subtract", "multiply", "negative", "absolute"})

_MOST_BLOCKS = 10_000  # the alternatives of nested values multiply, as in a parser


class Builder:
    """Builds one Procedure.

    Args:
        written: The regions that it stores to, once no two regions can be joined any more. Loads
            from any other are then shared, and a load after a store gets the stored value.
    """

    def __init__(self, written: Collection[Region] | None = None) -> None:
        self.written = written
        self.root = self.block = Block(self, None, "root")
        self._blocks = 0

    # Blocks.

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def new_block(self, kind: str) -> Block:
        self._blocks += 1
        if self._blocks > _MOST_BLOCKS:
            raise Unstageable("it has too many branches")
        block = Block(self, self.block, kind)
        if kind == "branch":
            block.contents = {region: dict(held) for region, held in self.block.contents.items()}
        return block

    def new_loop(self, start: Int, stop: Int, kind: str = "loop") -> Loop:
        """A loop with an empty body. Fill that, and then `append` the loop."""
        body = self.new_block(kind)
        index, end = Value("index", INDEX, (), body), Value("end", INDEX, (), self.block)
        index.low = end.low = max(0, bounds(start)[0])
        index.high, end.high = bounds(stop)[1] - 1, max(bounds(stop)[1], bounds(start)[1])
        return Loop(index, self.value(start), self.value(stop), body, end)

    @contextmanager
    def loop(self, count: Int, kind: str = "loop") -> Iterator[Value]:
        loop = self.new_loop(0, count, kind)
        with self.inside(loop.body):
            yield loop.index
        self.append(loop)

    def append(self, statement: Statement) -> None:
        block = self.block
        block.statements.append(statement)
        if type(statement) is If:
            written = statement.then.writes | statement.otherwise.writes
        elif type(statement) is Loop:
            written = statement.body.writes
        elif type(statement) is Call:
            written = {slab.region for slab in statement.outputs}
        else:
            return
        block.writes |= written
        for region in written:
            block.contents.pop(region, None)

    # Values.

    def constant(self, number: Any, dtype: np.dtype) -> Value:
        with np.errstate(all="ignore"):
            number = dtype.type(number)
        key = dtype, number.tobytes()
        found = self.root.known.get(key)
        if found is None:
            found = self.root.known[key] = Value("constant", dtype, (), self.root, number)
            if dtype.kind in "iub":
                found.low = found.high = int(number)
        return found

    def value(self, number: Int | Truth) -> Value:
        if isinstance(number, Value):
            return number
        return self.constant(number, BOOL if type(number) is bool else INDEX)

    def apply(self, op: str, dtype: np.dtype, *operands: Value) -> Value:
        """An elementwise operation on operands that have the dtype which it computes in."""
        simpler = self._simplified(op, dtype, *operands)
        if simpler is not None:
            return self.value(simpler)
        value = self._shared(op, dtype, operands)
        if dtype.kind in "iub":
            value.low, value.high = _bounds(op, dtype, *operands)
        return value

    def pinned(self, op: str, dtype: np.dtype, *operands: Value, detail: Any = None) -> Value:
        """An operation that stays where it is, and is not shared."""
        value = Value(op, dtype, operands, self.block, detail)
        self.block.statements.append(value)
        return value

    def assume(self, number: Int, low: int, high: int) -> Int:
        """`number`, which a check has just held within these bounds."""
        if not isinstance(number, Value) or low <= number.low <= number.high <= high:
            return number
        value = self.pinned("assume", INDEX, number)
        value.low, value.high = max(low, number.low), min(high, number.high)
        return value

    def _shared(self, op: str, dtype: np.dtype, operands: Any, detail: Any = None) -> Value:
        key = op, dtype, tuple(operands), detail
        for block in self.block.enclosing():
            if key in block.known:
                return block.known[key]
        depth = max((operand.block.depth for operand in operands), default=0)
        block = self.block
        # A float stays in its branch, outside of which it may have no finite slope.
        anywhere = dtype.kind != "f" or op == "load"
        while block.parent and block.depth > depth and (anywhere or block.kind != "branch"):
            block = block.parent
        value = block.known[key] = Value(op, dtype, operands, block, detail)
        block.statements.append(value)
        return value

    def _simplified(self, op: str, dtype: np.dtype, x: Value, *rest: Value) -> Int | Truth | None:
        constant = [operand.op == "constant" for operand in (x, *rest)]
        if op == "where":
            if constant[0] or rest[0] is rest[1]:
                return rest[0] if x.low else rest[1]
        elif op == "astype" and (x.dtype == dtype or (constant[0] and dtype.kind == "f")):
            return x if x.dtype == dtype else self.constant(x.detail, dtype)
        elif op in _FOLDED and all(constant):
            with np.errstate(all="ignore"):
                return self.constant(getattr(np, op)(*[y.detail for y in (x, *rest)]), dtype)
        elif x.dtype == BOOL:
            return _logic(op, x, *rest)
        elif x.dtype == INDEX:
            return self._integer(op, x, *rest)
        elif op == "multiply" and any(constant):
            factor, other = (x, rest[0]) if constant[0] else (rest[0], x)
            return other if factor.detail == 1 else None
        return None

    def _integer(self, op: str, x: Value, *rest: Value) -> Int | Truth | None:
        if op in ("add", "subtract"):
            return self.linear((x, 1), (rest[0], 1 if op == "add" else -1))
        if op == "negative":
            return -x
        if op == "multiply" and "constant" in (x.op, rest[0].op):
            return self.product(x, rest[0])
        if op not in (*COMPARISONS, "maximum", "minimum"):
            return None
        y = rest[0]
        low, high = x.low - y.high, x.high - y.low
        if low >= LOWEST and high <= HIGHEST:  # then no term has wrapped around
            closer = _linear_bounds(*_form([(x, 1), (y, -1)]))
            low, high = max(low, closer[0]), min(high, closer[1])
        if op in ("maximum", "minimum"):
            larger, smaller = (x, y) if low >= 0 else (y, x) if high <= 0 else (None, None)
            return larger if op == "maximum" else smaller
        if op in ("less", "less_equal"):
            strict = op == "less"
            return True if high <= -strict else False if low > -strict else None
        same = True if low == high == 0 else False if low > 0 or high < 0 else None
        return same if same is None else same == (op == "equal")

    # Integers and truth values, which may be Python's own.

    def linear(self, *terms: tuple[Int, int]) -> Int:
        """The sum of these numbers, each times its coefficient."""
        form, shift = _form(terms)
        if not form:
            return shift
        operands = sorted(form, key=lambda x: x.block.depth)  # the invariant part is summed first
        coefficients = tuple(form[x] for x in operands)
        if coefficients == (1,) and not shift:
            return operands[0]
        value = self._shared("linear", INDEX, operands, (coefficients, shift))
        low, high = _linear_bounds(form, shift)
        if low >= LOWEST and high <= HIGHEST:
            value.low, value.high = low, high
        return value

    def product(self, x: Int, y: Int) -> Int:
        for factor, other in ((x, y), (y, x)):
            if not isinstance(factor, Value) or factor.op == "constant":
                return self.linear((other, bounds(factor)[0]))
        return self.integer("multiply", x, y)

    def integer(self, op: str, *operands: Int) -> Int:
        return known(self.apply(op, INDEX, *map(self.value, operands)))  # type: ignore[no-any-return]

    def test(self, op: str, *operands: Int | Truth) -> Truth:
        return known(self.apply(op, BOOL, *map(self.value, operands)))  # type: ignore[no-any-return]

    def both(self, first: Truth, second: Truth) -> Truth:
        return self.test("logical_and", first, second)

    def choose(self, condition: Truth, yes: Int, no: Int) -> Int:
        return self.integer("where", condition, yes, no)

    # Memory.

    def address(self, region: Region, offset: Int = 0) -> Address:
        form, shift = _form([(offset, 1)])
        return Address(region, self.linear(*form.items()) if form else None, shift)  # type: ignore[arg-type]

    def cell(self, dtype: np.dtype) -> Address:
        """A new variable, which holds zero."""
        return Address(Region(dtype))

    def load(self, address: Address, dtype: np.dtype) -> Value:
        region, offset, shift = address
        operands = () if offset is None else (offset,)
        if self.written is None or region is STACK:
            return self.pinned("load", dtype, *operands, detail=address)
        if region not in self.written and offset is None:
            return self._shared("load", dtype, (), address)
        held = self.block.contents.setdefault(region, {})
        key = offset, shift, dtype
        if key not in held:
            held[key] = self.pinned("load", dtype, *operands, detail=address)
        return held[key]

    def store(self, address: Address, value: Value, combine: str | None = None) -> None:
        region, offset, shift = address
        block, size = self.block, value.dtype.itemsize
        if self.written is not None and region is not STACK:
            held: Any = block.contents.get(region, {})
            old = held.get((offset, shift, value.dtype))
            if combine and old is not None and old.op == "constant":
                starts = combine == "add" and not old.detail
                value = value if starts else self.apply(combine, value.dtype, old, value)
                combine = None
            block.contents[region] = held = {
                key: other
                for key, other in held.items()
                if key[0] is offset and not -key[2].itemsize < key[1] - shift < size
            }
            if not combine:
                held[offset, shift, value.dtype] = value
        block.statements.append(Store(address, value, combine))
        block.writes.add(region)

    def check(self, condition: Truth, failure: Failure) -> None:
        condition = self.value(condition)
        key = "checked", condition
        if not condition.low and all(key not in block.known for block in self.block.enclosing()):
            self.block.known[key] = condition
            self.block.statements.append(Check(condition, failure))


def known(value: Any) -> Any:
    """A Python number in the place of a constant Value."""
    return value.detail.item() if type(value) is Value and value.op == "constant" else value


def _form(terms: Any) -> tuple[dict[Value, int], int]:
    """A linear form: the coefficient of each Value that is not itself linear, and a constant."""
    form: dict[Value, int] = {}
    shift = 0
    for number, factor in terms:
        if type(number) is not Value or number.op == "constant":
            shift += factor * bounds(number)[0]
        elif number.op == "linear":
            shift += factor * number.detail[1]
            for operand, coefficient in zip(number.operands, number.detail[0]):
                form[operand] = form.get(operand, 0) + factor * coefficient
        else:
            form[number] = form.get(number, 0) + factor
    return {x: _wrapped(factor) for x, factor in form.items() if factor}, _wrapped(shift)


def _wrapped(number: int) -> int:
    return (number - LOWEST) % 2**64 + LOWEST


def _linear_bounds(form: dict[Value, int], shift: int) -> tuple[int, int]:
    ends = [sorted((x.low * factor, x.high * factor)) for x, factor in form.items()]
    return shift + sum(low for low, _ in ends), shift + sum(high for _, high in ends)


def _logic(op: str, x: Value, *rest: Value) -> Truth | None:
    if op == "logical_not":
        return x.operands[0] if x.op == op else not x.low if x.op == "constant" else None
    for one, other in ((x, *rest), (*rest, x)) if op in ("logical_and", "logical_or") else ():
        if one.op == "constant" or one is other:
            return other if bool(one.low) == (op == "logical_and") else one
    return None


def _bounds(op: str, dtype: np.dtype, x: Value, *rest: Value) -> tuple[int, int]:
    """Where the result of an operation on integers lies."""
    if dtype != INDEX:
        return (0, 1) if dtype == BOOL else (LOWEST, HIGHEST)
    low, high = LOWEST, HIGHEST
    if op == "where":
        low, high = min(y.low for y in rest), max(y.high for y in rest)
    elif op in ("maximum", "minimum"):
        extreme = max if op == "maximum" else min
        low, high = extreme(x.low, rest[0].low), extreme(x.high, rest[0].high)
    elif op == "multiply":
        corners = [prod((a, b)) for a in bounds(x) for b in bounds(rest[0])]
        low, high = min(corners), max(corners)
    elif op == "quotient" and rest[0].low > 0:
        low, high = min(0, x.low), max(0, x.high // rest[0].low)
    elif op == "rest" and rest[0].low > 0:
        low, high = (0 if x.low >= 0 else 1 - rest[0].high), rest[0].high - 1
    elif op == "astype" and x.dtype.kind in "iub" and x.dtype.itemsize < 8:
        limits = (0, 1) if x.dtype == BOOL else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        low, high = limits
    return (low, high) if low >= LOWEST and high <= HIGHEST else (LOWEST, HIGHEST)
