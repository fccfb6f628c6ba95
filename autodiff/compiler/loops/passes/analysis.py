"""What depends on what in a Procedure: dead statements, and the values that have derivatives.

The analyses ignore the order of statements. A Region stands for all that is ever stored in it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from autodiff.compiler.loops.ir import (
    STACK,
    Block,
    Call,
    Check,
    If,
    Loop,
    Procedure,
    Region,
    Statement,
    Store,
    Tie,
    Value,
    blocks_of,
    walk,
)
from gradients.registry import default_registry


def written_regions(body: Block) -> set[Region]:
    return {region for statement in walk(body) for region in _writes(statement)}


def read_regions(body: Block) -> set[Region]:
    return {x for statement in walk(body) for x in needs_of(statement) if type(x) is Region}


def _writes(statement: Statement) -> list[Region]:
    if type(statement) is Store:
        return [statement.address.region.root]
    return [slab.region.root for slab in statement.outputs] if type(statement) is Call else []


def needs_of(statement: Statement) -> Iterable[Any]:
    """The Values and Regions that a statement reads. Some may be None."""
    match statement:
        case Value(op="load"):
            return statement.detail.region.root, *statement.operands
        case Value():
            return statement.operands
        case Store():
            return statement.value, statement.address.offset
        case Check() | If():
            return (statement.condition,)
        case Tie():
            return statement.left, statement.right
        case Loop():
            return statement.start, statement.stop, statement.leave
    return [slab.region.root for slab in statement.inputs]


def _reachable(starts: Iterable[Any], edges: Mapping[Any, Iterable[Any]]) -> set[Any]:
    found, pending = set(), list(starts)
    while pending:
        item = pending.pop()
        if item not in found:
            found.add(item)
            pending += edges.get(item, ())
    return found


def _dependencies(body: Block) -> dict[Any, list[Any]]:
    """What each statement and Region needs. A statement needs the branch or loop that it is in."""
    needs: dict[Any, list[Any]] = defaultdict(list)

    def scan(block: Block, owner: Statement | None) -> None:
        for statement in block.statements:
            needs[statement] += [*needs_of(statement), owner]
            for region in _writes(statement):
                needs[region].append(statement)
            if type(statement) is Loop:
                needs[statement.end].append(statement)
                needs[statement.index].append(statement)
            for inner in blocks_of(statement):
                scan(inner, statement)

    scan(body, None)
    return needs


def dependents(procedure: Procedure, sources: Iterable[Region]) -> set[Any]:
    """All that may change with `sources`, if only through a decision."""
    users = defaultdict(list)
    for user, needed in _dependencies(procedure.body).items():
        for each in needed:
            users[each].append(user)
    return _reachable(sources, users)


def prune(procedure: Procedure) -> Procedure:
    """Drop, in place, the statements that no result and no check depends on."""

    def sweep(block: Block) -> None:
        block.statements = [statement for statement in block.statements if statement in live]
        block.writes = set()
        for statement in block.statements:
            block.writes.update(_writes(statement))
            for inner in blocks_of(statement):
                sweep(inner)
                block.writes |= inner.writes

    roots = [*procedure.results, STACK, *filter(_is_essential, walk(procedure.body))]
    live = _reachable(roots, _dependencies(procedure.body))
    sweep(procedure.body)
    return procedure


def _is_essential(statement: Statement) -> bool:
    if type(statement) is Value:
        return statement.op in ("reserve", "release")
    return type(statement) in (Check, Tie) or (type(statement) is Call and statement.essential)


def formulas_of(value: Value) -> Any:
    """The formulas of the gradient rule of an operation; none if its result is a constant."""
    if value.dtype.kind != "f" or not value.operands or value.op == "load":
        return ()
    return default_registry.rules[value.op].formulas or ()


def _slopes(body: Block) -> Iterator[tuple[Any, Any]]:
    """Each pair of Values or Regions of which the second has a slope by the first."""
    for statement in walk(body):
        if type(statement) is Value:
            if statement.op == "load" and statement.dtype.kind == "f":
                yield statement.detail.region, statement
            for position, _, _ in formulas_of(statement):
                yield statement.operands[position], statement
        elif type(statement) is Store and statement.combine in (None, "add"):
            yield statement.value, statement.address.region
        elif type(statement) is Call:
            for source in statement.inputs:
                for target in statement.outputs:
                    if source.dtype.kind in "fc" and target.dtype.kind in "fc":
                        yield source.region, target.region


def varied(procedure: Procedure, sources: Iterable[Region]) -> set[Any]:
    """The Values and Regions that have a slope by `sources`."""
    edges = defaultdict(list)
    for source, target in _slopes(procedure.body):
        edges[source].append(target)
    return _reachable(sources, edges)


def active(procedure: Procedure, sources: Iterable[Region]) -> set[Any]:
    """Those of `varied` by which a result has a slope."""
    edges = defaultdict(list)
    for source, target in _slopes(procedure.body):
        edges[target].append(source)
    return varied(procedure, sources) & _reachable(procedure.results, edges)
