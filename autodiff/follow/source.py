"""From the code of a live function to its rewritten twin.

The top-level statement that holds the function is compiled twice, unchanged and rewritten. The
twin is used only if the unchanged compile equals the live code, so a file that was edited since
its import is never run by mistake.
"""

import __future__

import ast
import copy
import linecache
import sys
import threading
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any
from weakref import finalize

from autodiff.follow.rewrite import PLACEHOLDER, Rewriter

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_lock = threading.RLock()
_twins: dict[int, CodeType | str] = {}
_originals: dict[int, CodeType | None] = {}


def twin_of(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    """The rewritten code, or the reason why there is none."""
    if id(code) in _originals:
        return code
    found = _twins.get(id(code))
    if found is None:
        with _lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has already shown any SyntaxWarning
            found = _twins[id(code)] = _find_twin(code, namespace)
        finalize(code, _twins.pop, id(code), None)
    return found


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _originals


def original_of(code: CodeType) -> CodeType:
    """The code as its author compiled it, or an equal of it."""
    return _originals.get(id(code)) or code


def _find_twin(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    reason = "Python kept no source for it"
    for fresh in (False, True):
        if fresh:
            linecache.checkcache(code.co_filename)  # the module may have been reloaded
        text = "".join(linecache.getlines(code.co_filename, namespace))
        if not text:
            continue
        reason = "its source has changed since it was imported"
        flags = code.co_flags & _FUTURE_FLAGS
        for style in ("module", "statement", "pytest"):
            for number in _statements_at(text, code.co_firstlineno):
                twin = _compiled(text, code.co_filename, number, style, flags).get(code)
                if twin is not None:
                    return twin
    return reason


@lru_cache(maxsize=64)
def _parsed(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _statements_at(text: str, line: int) -> Iterator[int]:
    for number, statement in enumerate(_parsed(text)):
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        if first <= line <= (statement.end_lineno or first):
            yield number


@lru_cache(maxsize=2048)
def _compiled(text: str, filename: str, number: int, style: str, flags: int) -> dict[Any, CodeType]:
    """Each code object of one top-level statement, with its twin.

    Python compiles `name.method()` differently if the module imports `name`, so a module's
    statement needs the imports beside it. IPython compiles each statement alone, and pytest
    rewrites `assert`.
    """
    statement = _parsed(text)[number]
    imports = [] if style == "statement" else _imports(text)
    plain = ast.Module([*imports, copy.deepcopy(statement)], [])
    changed = ast.Module([Rewriter().visit(copy.deepcopy(statement))], [])
    ast.fix_missing_locations(changed)
    if style == "pytest":
        pytest_rewrite = sys.modules.get("_pytest.assertion.rewrite")
        if pytest_rewrite is None:
            return {}
        pytest_rewrite.rewrite_asserts(plain, text.encode(), filename)
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        before, after = (
            compile(tree, filename, "exec", flags, dont_inherit=True) for tree in (plain, changed)
        )
    except (SyntaxError, RecursionError):
        return {}
    pairs: dict[Any, CodeType] = {}
    _pair(before, after, pairs)
    return pairs


@lru_cache(maxsize=64)
def _imports(text: str) -> list[ast.stmt]:
    """The imports at module level, including those under `if` and `try`."""
    found: list[ast.stmt] = []
    pending: list[ast.AST] = list(_parsed(text))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            if getattr(node, "module", None) != "__future__":
                found.append(node)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            pending.extend(ast.iter_child_nodes(node))
    return found


def _pair(before: CodeType | None, after: CodeType, pairs: dict[Any, CodeType]) -> CodeType:
    """`after` with the hooks in place. It, and the code inside it, join `pairs`."""
    hooks = sys.modules["autodiff.follow.hooks"]
    inner = [c for c in (before.co_consts if before else ()) if isinstance(c, CodeType)]
    constants = []
    for constant in after.co_consts:
        if isinstance(constant, CodeType):
            match = next((c for c in inner if _place(c) == _place(constant)), None)
            inner = [c for c in inner if c is not match]
            constant = _pair(match, constant, pairs)
        constants.append(hooks if type(constant) is str and constant == PLACEHOLDER else constant)
    twin = after.replace(co_consts=tuple(constants))
    _originals[id(twin)] = before
    finalize(twin, _originals.pop, id(twin), None)
    if before is not None and before.co_freevars == twin.co_freevars:
        pairs[before] = twin
    return twin


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno
