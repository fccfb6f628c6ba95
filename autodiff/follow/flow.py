"""Control flow for `decompile`: from basic blocks to nested loops.

Each block becomes `if pc == start: ...`, and ends by setting `pc` to the start of the next. In
reverse postorder every jump goes forward, but for those to the header of a loop. So the blocks of
each natural loop go into a `for` or a `while`, which is left when `pc` is not its header.
"""

import ast
from collections import defaultdict
from dataclasses import dataclass, field


class Untranslatable(Exception):
    """The bytecode uses something that has no translation. The argument says what."""


@dataclass
class Block:
    """A basic block as statements.

    Attributes:
        successors: The starts of the blocks that may run next, that of its handler included.
        handlers: The `except` clause that leads to its handler, if it has one.
        loop: For a block that only advances an iterator: its `for`, yet to be given the body.
    """

    start: int
    statements: list[ast.stmt] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    handlers: list[ast.ExceptHandler] = field(default_factory=list)
    loop: ast.For | None = None

    def protected(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.Try(statements, self.handlers, [], [])] if self.handlers else statements


def jump(target: ast.expr | int) -> ast.stmt:
    value = ast.Constant(target) if isinstance(target, int) else target
    return ast.Assign([ast.Name(".pc", ast.Store())], value)


def structured(blocks: dict[int, Block]) -> list[ast.stmt]:
    """The body of a function that runs `blocks`, from the one that starts at 0."""
    order = _reverse_postorder(blocks)
    loops = _natural_loops(blocks, order)

    def sequence(starts: list[int]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        inside_loops: set[int] = set()
        for block in (blocks[start] for start in starts if start not in inside_loops):
            body = block.protected(block.statements)
            if (members := loops.get(block.start)) is not None:
                inside_loops.update(members)
                rest = sequence([start for start in starts if start in members])
                rest.append(ast.If(_pc_is(ast.NotEq(), block.start), [ast.Break()], []))
                if block.loop is None:
                    body = [ast.While(ast.Constant(True), body + rest, [])]
                else:
                    block.loop.body += rest
                    body = block.protected([block.loop])
            statements.append(ast.If(_pc_is(ast.Eq(), block.start), body, []))
        return statements

    return [jump(0), *sequence(order)]


def _pc_is(relation: ast.cmpop, start: int) -> ast.expr:
    return ast.Compare(ast.Name(".pc", ast.Load()), [relation], [ast.Constant(start)])


def _reverse_postorder(blocks: dict[int, Block]) -> list[int]:
    finished, seen, path = [], {0}, [0]
    while path:
        following = next((x for x in blocks[path[-1]].successors if x not in seen), None)
        if following is None:
            finished.append(path.pop())
        else:
            seen.add(following)
            path.append(following)
    return finished[::-1]


def _natural_loops(blocks: dict[int, Block], order: list[int]) -> dict[int, set[int]]:
    """For the header of each loop, the other blocks that lead back to it."""
    rank = {start: position for position, start in enumerate(order)}
    predecessors = defaultdict(list)
    for block in blocks.values():
        for successor in block.successors:
            predecessors[successor].append(block.start)
    loops: dict[int, set[int]] = {}
    for header in order:
        pending = [start for start in predecessors[header] if rank[start] >= rank[header]]
        if pending or blocks[header].loop is not None:
            members = loops[header] = set()
            while pending:
                if (start := pending.pop()) != header and start not in members:
                    if rank[start] < rank[header]:
                        raise Untranslatable("a loop with two entries")
                    members.add(start)
                    pending += predecessors[start]
    return loops
