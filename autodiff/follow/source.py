"""Finding the source of a live function, and compiling its instrumented code.

The top-level statement that holds the function is compiled twice, unchanged and rewritten. The
second is used only if the first equals the live code, so a file that was edited since its import
is never run by mistake. Without such a source, `decompile` makes a tree from the live code.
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
from contextlib import contextmanager, suppress
from functools import lru_cache
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any
from weakref import finalize

from autodiff.follow.decompile import POOL, decompile
from autodiff.follow.definitions import Definition, find_definition, with_constants
from autodiff.follow.flow import Untranslatable
from autodiff.follow.rewrite import PLACEHOLDER, Rewriter
from gradients.origins import INSTRUMENTED

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_SCRATCH = "<autodiff.follow.source>"  # the file name of our compiles; equality ignores it
# The import has shown any SyntaxWarning already.
_QUIET = ("ignore", None, Warning, re.compile(re.escape(_SCRATCH)), 0)

# By the id of a code object, while it lives.
_cache: dict[int, CodeType | str] = {}
_definitions: dict[int, Definition | None] = {}


def instrumented_code(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    """The instrumented code, or the reason why there is none."""
    if id(code) in INSTRUMENTED:
        return code
    found = _cache.get(id(code))
    if found is None:
        finalize(code, _cache.pop, id(code), None).atexit = False
        with _quietly():
            found = _cache.setdefault(id(code), _instrument(code, namespace))
    return found


def definition_of(code: CodeType) -> Definition | None:
    """The tree of a function's code, instrumented or not, as it is before the rewrite.

    Private names are mangled and line numbers are true. Without source it is what `decompile`
    makes, where a constant may be any object. None if the code is not that of a `def` or `lambda`
    that can be followed. Callers share the tree, and must not change it.
    """
    if id(code) not in _definitions:
        finalize(code, _definitions.pop, id(code), None).atexit = False
        with _quietly():
            _definitions[id(code)] = _find_definition(original_of(code))
    return _definitions[id(code)]


def _find_definition(code: CodeType) -> Definition | None:
    if is_instrumented(code):  # its original is not known
        return None
    with suppress(RecursionError):
        if (found := _from_source(code, {})) is not None:
            return find_definition(found[1], code)
    with suppress(Untranslatable, RecursionError):
        outer, pool = decompile(code, lambda inner: inner)
        return with_constants(outer.body[0], pool)
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    filters: Any = warnings.filters  # catch_warnings would mute other threads
    try:
        filters.insert(0, _QUIET)
        yield
    finally:
        if _QUIET in filters:
            filters.remove(_QUIET)


def is_instrumented(code: CodeType) -> bool:
    return id(code) in INSTRUMENTED


def original_of(code: CodeType) -> CodeType:
    """The code as it was before it was instrumented, or an equal of it."""
    return INSTRUMENTED.get(id(code)) or code


def _instrument(code: CodeType, namespace: dict[str, Any]) -> CodeType | str:
    with suppress(RecursionError):
        if (found := _from_source(code, namespace)) is not None:
            return found[0]
    return _from_bytecode(code, code.co_filename, code.co_qualname)


def _from_source(code: CodeType, namespace: dict[str, Any]) -> tuple[CodeType, ast.stmt] | None:
    """The instrumented code, and the top-level statement that holds its source."""
    filename, flags = code.co_filename, code.co_flags & _FUTURE_FLAGS
    for fresh in (False, True) if filename != "<string>" else ():  # every `exec` has that name
        if fresh:
            linecache.checkcache(filename)  # the module may have been reloaded
        text = "".join(linecache.getlines(filename, namespace))
        for style in ("module", "statement", "pytest"):
            for place in _places(_parsed(text), code.co_firstlineno):
                found = _compiled(text, filename, place, style, flags).get(code)
                if found is not None:
                    return found, _statement(_parsed(text), place)
    return None


@lru_cache(maxsize=512)  # a program may `exec` the same text in each call
def _from_bytecode(code: CodeType, filename: str, qualname: str) -> CodeType | str:
    """Equal code objects may differ in their file and their name, so those are arguments."""
    nested: list[CodeType] = []

    def inner(constant: CodeType) -> CodeType:
        nested.append(_inner_from_bytecode(constant))
        return nested[-1]

    try:
        tree, pool = decompile(code, inner)
        made = compile(ast.Module([Rewriter().visit(tree)], []), _SCRATCH, "exec", 0, True)
    except (Untranslatable, SyntaxError) as error:
        return f"it has no source, and its bytecode cannot be translated ({error.args[0]})"
    for _ in range(2):
        made = next(x for x in made.co_consts if type(x) is CodeType)
    made = _pair(None, made, filename, {})
    constants = [pool if type(x) is str and x == POOL else x for x in made.co_consts]
    made = made.replace(co_consts=(*constants, *nested), co_qualname=qualname)
    return _registered(made, code.replace())


def _inner_from_bytecode(code: CodeType) -> CodeType:
    """The code of an inner function. That of a class's body stays, but for its methods."""
    if not code.co_flags & CO_OPTIMIZED:
        constants = [_inner_from_bytecode(x) if type(x) is CodeType else x for x in code.co_consts]
        return code.replace(co_consts=tuple(constants))
    found = _from_bytecode(code, code.co_filename, code.co_qualname)
    return code if isinstance(found, str) else found


def _registered(instrumented: CodeType, original: CodeType | None) -> CodeType:
    finalize(instrumented, INSTRUMENTED.pop, id(instrumented), None).atexit = False
    INSTRUMENTED[id(instrumented)] = original
    return instrumented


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
    _registered(instrumented, before and before.replace(co_filename=filename))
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
