"""The definition of one code object, for those who interpret a syntax tree and do not compile it.

Python's compiler resolves what a tree leaves open, so `find_definition` mangles private names, and
`with_constants` puts in the objects that a decompiled tree cannot hold while it is to be compiled.
"""

import ast
import copy
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from autodiff.follow.decompile import POOL

Definition = ast.FunctionDef | ast.Lambda

_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
_NAME_FIELDS |= dict.fromkeys((ast.FunctionDef, ast.ClassDef, ast.ExceptHandler), "name")
_NAME_FIELDS |= dict.fromkeys((ast.MatchAs, ast.MatchStar), "name")


def find_definition(statement: ast.stmt, code: CodeType) -> Definition | None:
    """The one `def` or `lambda` in `statement` that `code` was compiled from."""
    found = [pair for pair in _definitions(statement, "") if _starts_like(pair[0], code)]
    if len(found) > 1:  # lambdas on one line
        found = [pair for pair in found if _spans(pair[0], code)][-1:]
    return _mangled(copy.deepcopy(found[0][0]), found[0][1]) if found else None


def with_constants(definition: Any, pool: ModuleType) -> Definition:
    """A decompiled definition, with an `ast.Constant` for each object that it loads from `pool`."""

    class Inliner(ast.NodeTransformer):
        def generic_visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.Attribute) and getattr(node.value, "value", None) == POOL:
                return ast.copy_location(ast.Constant(getattr(pool, node.attr)), node)
            return super().generic_visit(node)

    return Inliner().visit(definition)  # type: ignore[no-any-return]


def _definitions(root: ast.AST, owner: str) -> Iterator[tuple[Definition, str]]:
    """Each definition, an outer one before those in it, with the name of its innermost class."""
    pending = [(root, owner)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, Definition):
            yield node, owner
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node)]


def _starts_like(node: Definition, code: CodeType) -> bool:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    return (getattr(node, "name", "<lambda>"), first) == (code.co_name, code.co_firstlineno)


def _spans(node: Any, code: CodeType) -> bool:
    """Whether all instructions of `code` lie within the body of this lambda."""
    if not isinstance(node, ast.Lambda):
        return False
    body: Any = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c or d]
    return bool(places) and all(start <= first and last <= end for first, last in places)  # type: ignore[operator]


def _mangled(definition: Definition, owner: str) -> Definition:
    def mangled(name: str | None, owner: str) -> str | None:
        is_private = name and name.startswith("__") and not name.endswith("__")
        return f"_{owner.lstrip('_')}{name}" if is_private and owner.lstrip("_") else name

    pending: list[tuple[Any, str]] = [(definition, owner)]
    while pending:
        node, owner = pending.pop()
        inner = node.name if isinstance(node, ast.ClassDef) else owner
        if (field := _NAME_FIELDS.get(type(node))) is not None:
            setattr(node, field, mangled(getattr(node, field), owner))
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [str(mangled(name, owner)) for name in node.names]
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return definition
