"""Liveness: which local variables of a function may still be read at each of its statements.

A loop carries only those, and only those are handed back to Python after it.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.follow.rewrite import CONSUMERS

Names = frozenset[str]
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_INTROSPECTION = frozenset({"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe"})


class Liveness:
    """The variables of one function.

    Attributes:
        locals: Its own variables. `declared` are its global and nonlocal ones.
        always: Those that a closure, a handler or the like may read at any time.
        after: For each statement, those that are live after it, or at a jump out of it.
        head: For each loop, those that are live when an iteration begins, or after the loop.
    """

    def __init__(self, definition: Any) -> None:
        body = definition.body if isinstance(definition.body, list) else [definition.body]
        nodes = list(own_nodes(body))
        self.declared = {
            name: type(node)
            for node in nodes
            if isinstance(node, ast.Global | ast.Nonlocal)
            for name in node.names
        }
        parameters = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
        self.locals = frozenset((parameters | assigned(body)) - self.declared.keys())
        self.always = frozenset(self._always(body))
        self.after: dict[ast.AST, Names] = {}
        self.head: dict[ast.AST, Names] = {}
        self._caught: Names = frozenset()  # those that are live if an exception is caught
        if isinstance(definition.body, list):
            self._block(body, frozenset(), frozenset())

    def _always(self, body: list[Any]) -> Iterator[str]:
        consumed = set()
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in CONSUMERS:
                consumed.update(node.args[:1])
            if getattr(node, "id", getattr(node, "attr", None)) in _INTROSPECTION:
                yield from self.locals
            elif isinstance(node, (*_DEFINITIONS, ast.GeneratorExp)) and node not in consumed:
                yield from _mentioned([node])
            elif isinstance(node, ast.Delete):
                yield from _mentioned(node.targets)

    def _block(self, body: list[ast.stmt], live: Names, jumps: Names) -> Names:
        """The variables that are live before `body`. `jumps` are live wherever it may jump."""
        for statement in reversed(body):
            self.after[statement] = live | jumps
            live = self._statement(statement, live, jumps)
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: Names) -> Names:
        match node:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = getattr(node, "targets", None) or [node.target]  # type: ignore[union-attr]
                return live - _bound(targets) | _read([node]) | self._caught
            case ast.Break() | ast.Continue():
                return jumps
            case ast.If():
                arms = (self._block(arm, live, jumps) for arm in (node.body, node.orelse))
                return _read([node.test]).union(*arms)
            case ast.For() | ast.While():
                return self._loop(node, live, jumps)
        blocks = [
            block
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
            for name in ("body", "orelse", "finalbody")
            if (block := getattr(part, name, None)) and not isinstance(node, _DEFINITIONS)
        ]
        # In a `try`, a `with` or a `match`, any statement may lead to any other or to the end.
        live |= _read([node]) | (jumps if blocks else frozenset())
        caught, self._caught = self._caught, self._caught | live
        for block in blocks:
            self._block(block, live, jumps | live)
        self._caught = caught
        return live

    def _loop(self, node: ast.For | ast.While, live: Names, jumps: Names) -> Names:
        head = live | self._block(node.orelse, live, jumps) | self._caught
        while True:
            start = self._block(node.body, head, head)
            if isinstance(node, ast.For):
                start = start - _bound([node.target]) | _read([node.target])
            else:
                start |= _read([node.test])
            if start <= head:
                self.head[node] = head
                return head | _read([node.iter] if isinstance(node, ast.For) else [])
            head |= start


_known: WeakKeyDictionary[ast.AST, Liveness] = WeakKeyDictionary()


def liveness_of(definition: ast.AST) -> Liveness:
    return _known.get(definition) or _known.setdefault(definition, Liveness(definition))


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. A nested definition is among them, but not what is inside it."""
    for node in roots:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _DEFINITIONS):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(roots: Iterable[ast.AST]) -> set[str]:
    """The names that this code may bind in its own scope."""
    names = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", getattr(node, "rest", None)), str):
            names.add(name)
    return names


def _bound(targets: Iterable[ast.AST]) -> Names:
    """The names that assigning to these targets surely binds."""
    names: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _bound(target.elts)
    return frozenset(names)


def _read(roots: Iterable[ast.AST]) -> Names:
    names: set[str] = set()
    for node in roots:
        if isinstance(node, ast.Name):
            names.update([node.id] * isinstance(node.ctx, ast.Load))
        elif isinstance(node, COMPREHENSIONS):
            own = _bound([generator.target for generator in node.generators])
            names |= _read(ast.iter_child_nodes(node)) - own | _read([node.generators[0].iter])
        else:
            names |= _read(ast.iter_child_nodes(node))
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
    return frozenset(names)


def _mentioned(roots: Iterable[ast.AST]) -> set[str]:
    return {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}
