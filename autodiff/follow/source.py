"""Finding the source of a live function, and compiling its instrumented code.

The top-level statement that holds the function is compiled twice, unchanged and rewritten. The
second is used only if the first equals the live code, so a file that was edited since its import
is never run by mistake.
"""

import __future__

import ast
import copy
import dis
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any
from weakref import finalize

from autodiff.follow.rewrite import PLACEHOLDER, Rewriter

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_SCRATCH = "<autodiff.follow.source>"  # the file name of our compiles; equality ignores it
# The import has shown any SyntaxWarning already.
_QUIET = ("ignore", None, Warning, re.compile(re.escape(_SCRATCH)), 0)

# By the id of a code object, while it lives.
_cache: dict[int, CodeType | str] = {}
INSTRUMENTED: dict[int, CodeType | None] = {}


def instrumented_code(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    """The instrumented code, or the reason why there is none."""
    if id(code) in INSTRUMENTED:
        return code
    found = _cache.get(id(code))
    if found is None:
        finalize(code, _cache.pop, id(code), None).atexit = False
        filters: Any = warnings.filters  # catch_warnings would mute other threads
        try:
            filters.insert(0, _QUIET)
            found = _cache.setdefault(id(code), _instrument(code, namespace))
        finally:
            if _QUIET in filters:
                filters.remove(_QUIET)
    return found


def is_instrumented(code: CodeType) -> bool:
    return id(code) in INSTRUMENTED


def original_of(code: CodeType) -> CodeType:
    """The code as it was before it was instrumented, or an equal of it."""
    return INSTRUMENTED.get(id(code)) or code


def _instrument(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    reason = "Python kept no source for it"
    filename, flags = code.co_filename, code.co_flags & _FUTURE_FLAGS
    for fresh in (False, True):
        if fresh:
            linecache.checkcache(filename)  # the module may have been reloaded
        text = "".join(linecache.getlines(filename, namespace))
        if not text or filename == "<string>":  # that name is shared by every `exec`
            continue
        reason = "its source has changed since it was imported"
        try:
            for style in ("module", "statement", "pytest"):
                for place in _places(_parsed(text), code.co_firstlineno):
                    instrumented = _compiled(text, filename, place, style, flags).get(code)
                    if instrumented is not None:
                        return instrumented
        except RecursionError:
            return "its source is nested too deeply"
    return reason


@lru_cache(maxsize=64)
def _parsed(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text, _SCRATCH).body
    except (SyntaxError, ValueError):
        return []


def _places(body: list[ast.stmt], line: int) -> Iterator[tuple[int, ...]]:
    """The number of each statement at `line`; in a class, first with that of the method."""
    for number, statement in enumerate(body):
        if line <= (statement.end_lineno or 0):
            decorators = getattr(statement, "decorator_list", [])
            if min(node.lineno for node in [statement, *decorators]) > line:
                return
            if isinstance(statement, ast.ClassDef):
                yield from ((number, *inner) for inner in _places(statement.body, line))
            yield (number,)


def _statement(body: list[ast.stmt], place: tuple[int, ...]) -> ast.stmt:
    """A class is cut down to the one member, since large ones take seconds to rewrite."""
    statement: Any = body[place[0]]
    if place[1:]:
        statement = copy.copy(statement)
        statement.body = [_statement(statement.body, place[1:])]
    return statement


@lru_cache(maxsize=2048)
def _compiled(
    text: str, filename: str, place: tuple[int, ...], style: str, flags: int
) -> dict[Any, CodeType]:
    """Each code object of one top-level statement, with its instrumented code.

    Python compiles `name.method()` differently if the module imports `name`, so a module's
    statement needs the imports beside it. IPython compiles each statement alone, and pytest
    rewrites `assert`.
    """
    statement = _statement(_parsed(text), place)
    plain = ast.Module([*([] if style == "statement" else _imports(text)), statement], [])
    if style == "pytest":
        pytest_rewrite = sys.modules.get("_pytest.assertion.rewrite")
        if pytest_rewrite is None:
            return {}
        plain = copy.deepcopy(plain)
        pytest_rewrite.rewrite_asserts(plain, text.encode(), _SCRATCH)
    changed = ast.Module([Rewriter().visit(statement)], [])
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        before, after = (
            compile(tree, _SCRATCH, "exec", flags, dont_inherit=True) for tree in (plain, changed)
        )
    except SyntaxError:
        return {}
    pairs: dict[Any, CodeType] = {}
    _pair(before, after, filename, pairs)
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


def _pair(
    before: CodeType | None, after: CodeType, filename: str, pairs: dict[Any, CodeType]
) -> CodeType:
    """`after` with the hooks in place. It, and the code inside it, join `pairs`."""
    hooks = sys.modules["autodiff.follow.hooks"]
    matches = _matches(before, after) if before else {}
    constants = []
    for constant in after.co_consts:
        if isinstance(constant, CodeType):
            constant = _pair(matches.get(id(constant)), constant, filename, pairs)
        constants.append(hooks if type(constant) is str and constant == PLACEHOLDER else constant)
    instrumented = after.replace(co_consts=tuple(constants), co_filename=filename)
    finalize(instrumented, INSTRUMENTED.pop, id(instrumented), None).atexit = False
    INSTRUMENTED[id(instrumented)] = before and before.replace(co_filename=filename)
    if before is not None and before.co_freevars == instrumented.co_freevars:
        pairs[before] = instrumented
    return instrumented


def _matches(before: CodeType, after: CodeType) -> dict[int, CodeType]:
    """For the id of each code object inside `after`, the one inside `before` of the same source."""
    found = {}
    for places in (_by_line, _by_column):  # the second tells apart the lambdas of one line
        old, new = places(before), places(after)
        for place, codes in new.items():
            if len(codes) == 1 == len(old.get(place, ())):
                found[id(codes[0])] = old[place][0]
        if len(found) == sum(map(len, new.values())):
            break
    return found


def _by_line(outer: CodeType) -> dict[Any, list[CodeType]]:
    places: dict[Any, list[CodeType]] = {}
    for code in outer.co_consts:
        if isinstance(code, CodeType):
            places.setdefault((code.co_qualname, code.co_firstlineno), []).append(code)
    return places


def _by_column(outer: CodeType) -> dict[Any, list[CodeType]]:
    places: dict[Any, dict[int, CodeType]] = {}
    for instruction in dis.get_instructions(outer):
        code = instruction.argval
        if isinstance(code, CodeType):
            places.setdefault((code.co_qualname, instruction.positions), {})[id(code)] = code
    return {place: list(codes.values()) for place, codes in places.items()}
