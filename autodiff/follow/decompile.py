"""A syntax tree from the bytecode of a function, for when its source cannot be found.

The tree does what the code does, but is not what its author wrote. Each basic block is run on a
stack of expressions, and `flow` joins the blocks. Whatever is on the stack between blocks lives in
variables `.s0`, `.s1` and so on, and None stands for a slot that holds no value, such as NULL.

    y = a if c else b    ->    if pc == 0:  pc = 4 if c else 8
                               if pc == 4:  s0 = a; pc = 10
                               if pc == 8:  s0 = b; pc = 10
                               if pc == 10: y = s0

`_Translator` has a method for each instruction of Python 3.11 to 3.15, under its name.
"""

import ast
import dis
import inspect
import re
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from autodiff.follow import intrinsics
from autodiff.follow.flow import Block, Untranslatable, jump, structured

POOL = "<autodiff.follow.decompile>"
"""A placeholder constant, for the namespace of the objects that a tree cannot hold itself."""

_LOAD, _STORE, _DELETE = ast.Load(), ast.Store(), ast.Del()
_BINARY = {
    sign: ast.parse(f"a {sign} b", mode="eval").body.op  # type: ignore[attr-defined]
    for sign in ("+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>")
}
_RELATIONS = {"<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE}
_CONVERSIONS = -1, ord("s"), ord("r"), ord("a")
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 8: "closure", 16: "annotate"}
_LITERALS = (int, float, complex, bool, str, bytes, type(None), type(...))
# Parts of an instruction's name that make no difference here.
_VARIANTS = re.compile("_BORROW|_CHECK$|_FORWARD|_BACKWARD|_NO_INTERRUPT")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_LONGEST_CHAIN = 50  # operators in one expression, since Python's compiler recurses
_POSITIONED = (ast.stmt, ast.expr, ast.excepthandler, ast.arg, ast.keyword, ast.pattern)


class _Pooled(ast.Attribute):
    """The load of an object from the pool. The rewrite has no hook for this class of node."""


class _Intrinsic(ast.Call):
    """A call that is part of an instruction. The rewrite has no hook for this class of node."""


def decompile(
    code: CodeType, inner: Callable[[CodeType], CodeType]
) -> tuple[ast.FunctionDef, ModuleType]:
    """A function that defines one like `code`, and the pool of that. `inner` maps nested code."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Untranslatable("async def")
    if not code.co_flags & inspect.CO_OPTIMIZED:
        raise Untranslatable("it is not a function")
    translator = _Translator(code, inner)
    body = translator.declarations() + structured(translator.blocks())
    free = ast.arguments([], list(map(ast.arg, code.co_freevars)), None, [], [], None, [])
    outer = _definition(".outer", free, [_definition(code.co_name, _parameters(code), body)])
    return _placed(outer, code.co_firstlineno), translator.pool


def _definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.stmt:
    definition: Any = ast.parse("def f(): pass").body[0]  # its fields vary with the release
    definition.name, definition.args, definition.body = name, parameters, body
    del definition.lineno
    return definition  # type: ignore[no-any-return]


def _parameters(code: CodeType) -> ast.arguments:
    names = map(ast.arg, code.co_varnames)
    only = [next(names) for _ in range(code.co_posonlyargcount)]
    either = [next(names) for _ in range(code.co_argcount - len(only))]
    named = [next(names) for _ in range(code.co_kwonlyargcount)]
    star = next(names) if code.co_flags & inspect.CO_VARARGS else None
    stars = next(names) if code.co_flags & inspect.CO_VARKEYWORDS else None
    return ast.arguments(only, either, star, named, [None] * len(named), stars, [])


def _placed(tree: Any, line: int) -> Any:
    """`tree`, with `line` on the nodes that have none yet."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if not hasattr(node, "lineno"):
            if isinstance(node, _POSITIONED):
                node.lineno = node.end_lineno = line
                node.col_offset = node.end_col_offset = -1
            pending += ast.iter_child_nodes(node)
    return tree


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_literal, value))
    return type(value) in _LITERALS


def _is_settled(entry: Any) -> bool:
    """Whether an entry of the stack has the same value whenever it is evaluated."""
    is_ours = type(entry) is ast.Name and entry.id.startswith((".s", ".t"))
    return is_ours or entry is None or type(entry) in (ast.Constant, _Pooled)


def _name(name: str, context: ast.expr_context = _LOAD) -> Any:
    return ast.Name(name, context)


def _truth(value: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), value))


class _Translator:
    """Translates the basic blocks of one code object."""

    def __init__(self, code: CodeType, inner: Callable[[CodeType], CodeType]) -> None:
        self.code, self.inner, self.pool = code, inner, ModuleType(POOL)
        self.steps: list[Any] = list(dis.get_instructions(code))
        self.globals = {x.argval for x in self.steps if x.opname.endswith("_GLOBAL")}
        self.arguments = {x.arg for x in ast.walk(_parameters(code)) if type(x) is ast.arg}
        # A comprehension's variable may have the name of a global or of a free variable.
        taken = self.globals.union(code.co_freevars)
        own = dict.fromkeys(code.co_varnames + code.co_cellvars)
        self.locals = [f"{name}." if name in taken else name for name in own]
        self.stack: list[Any] = []
        self.block, self.step = Block(0), self.steps[0]
        self.line, self.temporaries, self.operators = code.co_firstlineno, 0, 0
        self.keywords: tuple[str, ...] = ()
        self.entered: dict[int, list[bool]] = {0: []}  # by block: which slots hold a value

    def declarations(self) -> list[ast.stmt]:
        closure = tuple(CellType() for _ in self.code.co_freevars)
        docstring = FunctionType(self.code, {}, closure=closure).__doc__
        found: list[ast.stmt] = [ast.Expr(ast.Constant(docstring))]
        found += [ast.Global([name]) for name in self.globals]
        found += [ast.Nonlocal([name]) for name in self.code.co_freevars]
        unreachable: list[ast.stmt] = [
            ast.Assign([_name(name, _STORE)], ast.Constant(None)) for name in self.locals
        ]
        if self.code.co_flags & inspect.CO_GENERATOR:
            unreachable.append(ast.Expr(ast.Yield(None)))
        return [*found, ast.If(ast.Constant(False), [*unreachable, ast.Pass()], [])]

    def blocks(self) -> dict[int, Block]:
        """The basic blocks that can be reached."""
        position = {step.offset: i for i, step in enumerate(self.steps)}
        ranges = [
            entry
            for entry in dis.Bytecode(self.code).exception_entries  # type: ignore[attr-defined]
            if "STOPITERATION" not in self.steps[position[entry.target]].argrepr  # ours has it too
        ]
        starts = {step.argval for step in self.steps if step.opcode in _JUMPS}
        starts.update(*((entry.start, entry.end, entry.target) for entry in ranges))
        for i, step in enumerate(self.steps):
            if step.opname == "FOR_ITER":
                while self.steps[i - 1].opname == "EXTENDED_ARG":
                    i -= 1
                starts.add(self.steps[i].offset)
        found: dict[int, Block] = {}
        pending = [0]
        while pending:
            if (start := pending.pop()) not in found:
                handler = next((x for x in ranges if x.start <= start < x.end), None)
                found[start] = self._translate(position[start], starts, handler)
                pending += found[start].successors
        return found

    def _translate(self, first: int, starts: set[int], handler: Any) -> Block:
        block = self.block = Block(self.steps[first].offset)
        slots = enumerate(self.entered[block.start])
        self.stack = [_name(f".s{i}") if is_filled else None for i, is_filled in slots]
        self.temporaries = 0
        if handler is not None:
            self._catch(handler)
        for i in range(first, len(self.steps)):
            step = self.step = self.steps[i]
            self.next = self.steps[i + 1].offset if i + 1 < len(self.steps) else -1
            self.line = step.positions.lineno or self.line
            method = getattr(self, _VARIANTS.sub("", step.opname), None)
            if method is None:
                raise Untranslatable(f"the instruction {step.opname}")
            method(step.arg)
            if step.opcode in _JUMPS or step.opname in _EXITS:
                break
            if handler is not None and step.opname in ("SWAP", "PUSH_EXC_INFO"):
                self._store_stack()  # the handler will look for these slots in their new order
            if self.next in starts:
                self._jump(self.next)
                break
        return block

    def _catch(self, handler: Any) -> None:
        slots = self.stack[: handler.depth] + [None] * handler.lasti
        body = [ast.Assign([_name(f".s{len(slots)}", _STORE)], _name(".e")), jump(handler.target)]
        self.block.handlers = [ast.ExceptHandler(self._constant(BaseException), ".e", body)]
        self._enter(handler.target, [*slots, True])

    def _enter(self, start: int, stack: list[Any]) -> None:
        filled = [entry is not None for entry in stack]
        if self.entered.setdefault(start, filled) != filled:
            raise Untranslatable("a jump between different stacks")
        self.block.successors.append(start)

    # The stack.

    def _push(self, *entries: Any) -> None:
        self.stack += [entry and _placed(entry, self.line) for entry in entries]

    def _pop(self, count: int) -> list[Any]:
        popped, self.stack[len(self.stack) - count :] = self.stack[len(self.stack) - count :], []
        return popped

    def _effect(self, jumps: bool = False) -> int:
        return dis.stack_effect(self.step.opcode, self.step.arg, jump=jumps)

    def _emit(self, statement: ast.stmt) -> None:
        """Add a statement, after the expressions that were begun before it."""
        self._spill()
        self.block.statements.append(_placed(statement, self.line))

    def _spill(self) -> None:
        for i, entry in enumerate(self.stack):
            if not _is_settled(entry):
                name = self._temporary()
                spill = ast.Assign([_name(name, _STORE)], entry)
                self.block.statements.append(_placed(spill, entry.lineno))
                self.stack[i] = _placed(_name(name), entry.lineno)

    def _settled(self, count: int) -> list[Any]:
        """The top entries, which stay, in a form that can be used more than once."""
        self._spill()
        return self.stack[-count:]

    def _temporary(self) -> str:
        self.temporaries += 1
        return f".t{self.temporaries}"

    def _store_stack(self) -> None:
        self._spill()
        stack = enumerate(self.stack)
        moves = {i: x for i, x in stack if x is not None and getattr(x, "id", "") != f".s{i}"}
        if moves:
            targets = ast.Tuple([_name(f".s{i}", _STORE) for i in moves], _STORE)
            self._emit(ast.Assign([targets], ast.Tuple(list(moves.values()), _LOAD)))
            for i in moves:
                self.stack[i] = _placed(_name(f".s{i}"), self.line)

    def _constant(self, value: Any) -> ast.expr:
        if _is_literal(value):
            return ast.Constant(value)
        name = f"c{len(vars(self.pool))}"
        setattr(self.pool, name, self.inner(value) if type(value) is CodeType else value)
        return _Pooled(ast.Constant(POOL), name, _LOAD)

    def _intrinsic(self, function: Any, *args: ast.expr) -> Any:
        return _Intrinsic(self._constant(function), list(args), [])

    # Instructions that only move the stack.

    def NOP(self, _: Any) -> None:
        pass

    RESUME = EXTENDED_ARG = NOT_TAKEN = PRECALL = COPY_FREE_VARS = GET_YIELD_FROM_ITER = NOP

    def PUSH_NULL(self, _: Any) -> None:
        self._push(None)

    RETURN_GENERATOR = PUSH_NULL

    def POP_TOP(self, _: Any) -> None:
        for entry in self._pop(-self._effect()):
            if not _is_settled(entry):
                self._emit(ast.Expr(entry))

    END_FOR = POP_ITER = POP_TOP

    def COPY(self, depth: int) -> None:
        self._push(self._settled(depth)[0])

    def SWAP(self, depth: int) -> None:
        self._spill()
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    # Constants and variables. A local that inner functions share holds its cell, as in CPython.

    def LOAD_CONST(self, _: Any) -> None:
        self._push(self._constant(self.step.argval))

    LOAD_SMALL_INT = LOAD_CONST

    def LOAD_COMMON_CONSTANT(self, number: int) -> None:
        self._push(self._constant(dis._common_constants[number]))  # type: ignore[attr-defined]

    def LOAD_ASSERTION_ERROR(self, _: Any) -> None:
        self._push(self._constant(AssertionError))

    def LOAD_BUILD_CLASS(self, _: Any) -> None:
        self._push(self._constant(intrinsics.build_class))

    def LOAD_GLOBAL(self, flags: int) -> None:
        entries = [_name(self.step.argval), *[None] * (flags & 1)]
        self._push(*(entries if sys.version_info >= (3, 13) else entries[::-1]))

    def LOAD_FAST(self, slot: int) -> None:
        if slot < len(self.locals):
            self._push(_name(self.locals[slot]))
        else:
            nothing = ast.arguments([], [], None, [], [], None, [])
            reader = ast.Lambda(nothing, self._content(slot, _LOAD))
            self._push(self._intrinsic(intrinsics.cell_of, reader))

    LOAD_CLOSURE = LOAD_FAST

    def LOAD_FAST_AND_CLEAR(self, slot: int) -> None:
        """A comprehension saves the variable that it borrows, which may be unbound."""
        saved = self._temporary()
        save: Any = ast.Assign([_name(saved, _STORE)], _name(self.locals[slot]))
        blank: Any = ast.Assign([_name(saved, _STORE)], ast.Constant(None))
        unbound = ast.ExceptHandler(self._constant(NameError), None, [blank])
        self._emit(ast.Try([save], [unbound], [], []))
        self._push(_name(saved))

    def MAKE_CELL(self, slot: int) -> None:
        name = self.locals[slot]
        content = [_name(name)] if name in self.arguments else []
        self._emit(ast.Assign([_name(name, _STORE)], self._intrinsic(CellType, *content)))

    def LOAD_DEREF(self, slot: int) -> None:
        self._push(self._content(slot, _LOAD))

    def _content(self, slot: int, context: ast.expr_context) -> ast.expr:
        if slot < len(self.locals):
            return ast.Attribute(_name(self.locals[slot]), "cell_contents", context)
        return ast.Name(self.code.co_freevars[slot - len(self.locals)], context)

    def _target(self, number: int, context: ast.expr_context) -> ast.expr:
        """What a STORE or DELETE instruction acts on."""
        match self.step.opname.split("_")[1]:
            case "FAST":
                return ast.Name(self.locals[number], context)
            case "GLOBAL":
                return ast.Name(self.step.argval, context)
            case "DEREF":
                return self._content(number, context)
            case "ATTR":
                return ast.Attribute(self.stack.pop(), self.step.argval, context)
            case "SLICE":
                self.BUILD_SLICE(2)
        container, index = self._pop(2)
        return ast.Subscript(container, index, context)

    def STORE_FAST(self, number: int) -> None:
        target = self._target(number, _STORE)
        self._emit(ast.Assign([target], self.stack.pop()))

    def DELETE_FAST(self, number: int) -> None:
        self._emit(ast.Delete([self._target(number, _DELETE)]))

    STORE_GLOBAL = STORE_DEREF = STORE_ATTR = STORE_SUBSCR = STORE_SLICE = STORE_FAST
    DELETE_GLOBAL = DELETE_DEREF = DELETE_ATTR = DELETE_SUBSCR = DELETE_FAST

    def LOAD_FAST_LOAD_FAST(self, slots: int) -> None:
        first, second = re.findall("(?:LOAD|STORE)_FAST", self.step.opname)
        getattr(self, first)(slots >> 4)
        getattr(self, second)(slots & 15)

    STORE_FAST_LOAD_FAST = STORE_FAST_STORE_FAST = LOAD_FAST_LOAD_FAST

    def UNPACK_SEQUENCE(self, count: int, star: int | None = None) -> None:
        names = [self._temporary() for _ in range(count)]
        targets = [_name(name, _STORE) for name in names]
        if star is not None:
            targets[star] = ast.Starred(targets[star], _STORE)
        self._emit(ast.Assign([ast.Tuple(targets, _STORE)], self.stack.pop()))
        self._push(*map(_name, reversed(names)))

    def UNPACK_EX(self, counts: int) -> None:
        self.UNPACK_SEQUENCE((counts & 255) + 1 + (counts >> 8), star=counts & 255)

    def IMPORT_NAME(self, _: Any) -> None:
        name = ast.Constant(self.step.argval)
        self._push(self._intrinsic(intrinsics.import_name, name, *self._pop(2)))

    def IMPORT_FROM(self, _: Any) -> None:
        name = ast.Constant(self.step.argval)
        self._push(self._intrinsic(intrinsics.import_from, *self._settled(1), name))

    # Operators.

    def LOAD_ATTR(self, _: Any) -> None:
        self._push(ast.Attribute(self.stack.pop(), self.step.argval, _LOAD))
        self._push(*[None] * self._effect())

    LOAD_METHOD = LOAD_ATTR

    def LOAD_SUPER_ATTR(self, flags: int) -> None:
        function, *args = self._pop(3)
        self._push(ast.Attribute(ast.Call(function, args, []), self.step.argval, _LOAD))
        self._push(*[None] * (flags & 1))

    def BINARY_SUBSCR(self, _: Any) -> None:
        container, index = self._pop(2)
        self._push(ast.Subscript(container, index, _LOAD))

    def BINARY_SLICE(self, _: Any) -> None:
        self.BUILD_SLICE(2)
        self.BINARY_SUBSCR(None)

    def BINARY_OP(self, _: Any) -> None:
        sign = self.step.argrepr
        if sign == "[]":
            self.BINARY_SUBSCR(None)
            return
        left, right = self._pop(2)
        if sign in _BINARY:
            self._push(ast.BinOp(left, _BINARY[sign], right))
        else:
            name = self._temporary()
            self._emit(ast.Assign([_name(name, _STORE)], left))
            self._emit(ast.AugAssign(_name(name, _STORE), _BINARY[sign[:-1]], right))
            self._push(_name(name))
        self.operators += 1
        if self.operators % _LONGEST_CHAIN == 0:
            self._spill()

    def UNARY_NOT(self, _: Any) -> None:
        kinds = {"NOT": ast.Not, "NEGATIVE": ast.USub, "POSITIVE": ast.UAdd, "INVERT": ast.Invert}
        kind = kinds[(self.step.argrepr or self.step.opname).rpartition("_")[2]]
        self._push(ast.UnaryOp(kind(), self.stack.pop()))

    UNARY_NEGATIVE = UNARY_POSITIVE = UNARY_INVERT = UNARY_NOT

    def TO_BOOL(self, _: Any) -> None:
        self._push(_truth(self.stack.pop()))

    def _compare(self, relation: type[ast.cmpop]) -> None:
        left, right = self._pop(2)
        self._push(ast.Compare(left, [relation()], [right]))

    def COMPARE_OP(self, _: Any) -> None:
        self._compare(_RELATIONS[self.step.argval])
        if self.step.argrepr.startswith("bool"):
            self.TO_BOOL(None)

    def IS_OP(self, inverted: int) -> None:
        self._compare(ast.IsNot if inverted else ast.Is)

    def CONTAINS_OP(self, inverted: int) -> None:
        self._compare(ast.NotIn if inverted else ast.In)

    def CALL_INTRINSIC_1(self, _: Any) -> None:
        if self.step.argrepr == "INTRINSIC_UNARY_POSITIVE":
            self.UNARY_NOT(None)
        elif self.step.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            self.LIST_TO_TUPLE(None)
        else:
            raise Untranslatable(f"the instruction {self.step.argrepr}")

    # Containers and text.

    def BUILD_TUPLE(self, count: int) -> None:
        self._push(ast.Tuple(self._pop(count), _LOAD))

    def BUILD_LIST(self, count: int) -> None:
        self._push(ast.List(self._pop(count), _LOAD))

    def BUILD_SET(self, count: int) -> None:
        self._push(ast.Set(self._pop(count)))

    def BUILD_MAP(self, count: int) -> None:
        entries = self._pop(2 * count)
        self._push(ast.Dict(entries[::2], entries[1::2]))

    def BUILD_CONST_KEY_MAP(self, count: int) -> None:
        keys: Any = list(map(ast.Constant, self.stack.pop().value))
        self._push(ast.Dict(keys, self._pop(count)))

    def BUILD_SLICE(self, count: int) -> None:
        self._push(ast.Slice(*self._pop(count)))

    def LIST_TO_TUPLE(self, _: Any) -> None:
        self._push(ast.Tuple([ast.Starred(self.stack.pop(), _LOAD)], _LOAD))

    def LIST_EXTEND(self, _: Any) -> None:
        self._push(ast.List([ast.Starred(part, _LOAD) for part in self._pop(2)], _LOAD))

    def SET_UPDATE(self, _: Any) -> None:
        self._push(ast.Set([ast.Starred(part, _LOAD) for part in self._pop(2)]))

    def DICT_UPDATE(self, depth: int) -> None:
        more = self._settled(1)[0]
        self.stack.pop()
        self.stack[-depth] = _placed(ast.Dict([None, None], [self.stack[-depth], more]), self.line)

    def DICT_MERGE(self, _: Any) -> None:
        parts = [ast.keyword(None, part) for part in self._pop(2)]
        self._push(_Intrinsic(self._constant(dict), [], parts))

    def LIST_APPEND(self, depth: int) -> None:
        item = self.stack.pop()
        name = "append" if self.step.opname == "LIST_APPEND" else "add"
        method = ast.Attribute(self._settled(depth)[0], name, _LOAD)
        self._emit(ast.Expr(ast.Call(method, [item], [])))

    SET_ADD = LIST_APPEND

    def MAP_ADD(self, depth: int) -> None:
        value = self.stack.pop()
        table, *_, key = self._settled(depth + 1)
        self.stack.pop()
        self._emit(ast.Assign([ast.Subscript(table, key, _STORE)], value))

    def _formatted(self, conversion: int, has_spec: bool) -> None:
        spec = ast.JoinedStr([ast.FormattedValue(self.stack.pop(), -1, None)]) if has_spec else None
        value = ast.FormattedValue(self.stack.pop(), _CONVERSIONS[conversion], spec)
        self._push(ast.JoinedStr([value]))

    def FORMAT_VALUE(self, flags: int) -> None:
        self._formatted(flags & 3, bool(flags & 4))

    def CONVERT_VALUE(self, conversion: int) -> None:
        self._formatted(conversion, False)

    def FORMAT_SIMPLE(self, _: Any) -> None:
        self._formatted(0, self.step.opname == "FORMAT_WITH_SPEC")

    FORMAT_WITH_SPEC = FORMAT_SIMPLE

    def BUILD_STRING(self, count: int) -> None:
        self._push(ast.JoinedStr([ast.FormattedValue(x, -1, None) for x in self._pop(count)]))

    # Calls. Beside the callee lies NULL or a first argument, on a side that varies by release.

    def KW_NAMES(self, number: int) -> None:
        self.keywords = self.code.co_consts[number]

    def CALL(self, count: int) -> None:
        function, *args = filter(None, self._pop(count + 2))
        names, self.keywords = self.keywords, ()
        first = len(args) - len(names)
        keywords = list(map(ast.keyword, names, args[first:]))
        name = "" if args else getattr(function, "id", "")
        cells: Any = self.code.co_cellvars
        if name == "super" and self.code.co_argcount and self.locals[0] in cells:
            self._push(ast.Call(function, [_name("__class__"), self._content(0, _LOAD)], []))
        elif name in ("locals", "vars"):
            found = ast.Call(function, [], [])
            self._push(self._intrinsic(intrinsics.own_locals, found, ast.Constant(cells)))
        else:
            self._push(ast.Call(function, args[:first], keywords))

    def CALL_KW(self, count: int) -> None:
        self.keywords = self.stack.pop().value
        self.CALL(count)

    def CALL_FUNCTION_EX(self, _: Any) -> None:
        function, args, *kwargs = filter(None, self._pop(1 - self._effect()))
        keywords = [ast.keyword(None, table) for table in kwargs]
        self._push(ast.Call(function, [ast.Starred(args, _LOAD)], keywords))

    def MAKE_FUNCTION(self, flags: int | None) -> None:
        self._push(self._intrinsic(intrinsics.make_function, self.stack.pop()))
        for flag in reversed(_FUNCTION_PARTS):
            if flag & (flags or 0):
                self.SET_FUNCTION_ATTRIBUTE(flag)

    def SET_FUNCTION_ATTRIBUTE(self, flag: int) -> None:
        value, making = self._pop(2)
        making.keywords.insert(0, _placed(ast.keyword(_FUNCTION_PARTS[flag], value), self.line))
        self._push(making)

    def YIELD_VALUE(self, _: Any) -> None:
        self._push(ast.Yield(self.stack.pop()))

    def END_SEND(self, _: Any) -> None:
        self._push(self._pop(1 - self._effect())[-1])

    # Jumps.

    def _jump(self, target: int) -> None:
        self._store_stack()
        self._emit(jump(target))
        self._enter(target, self.stack)

    def JUMP(self, _: Any) -> None:
        self._jump(self.step.argval)

    def POP_JUMP_IF_TRUE(self, _: Any) -> None:
        name = self.step.opname
        keeps = name.endswith("_OR_POP")
        test = self._settled(1)[0] if keeps else self.stack.pop()
        if "NONE" in name:
            test = ast.Compare(test, [ast.Is()], [ast.Constant(None)])
        if "FALSE" in name or "NOT" in name:
            test = ast.UnaryOp(ast.Not(), test)
        self._emit(jump(ast.IfExp(test, ast.Constant(self.step.argval), ast.Constant(self.next))))
        self._store_stack()
        self._enter(self.step.argval, self.stack)
        self._enter(self.next, self.stack[:-1] if keeps else self.stack)

    POP_JUMP_IF_FALSE = POP_JUMP_IF_NONE = POP_JUMP_IF_NOT_NONE = POP_JUMP_IF_TRUE
    JUMP_IF_TRUE_OR_POP = JUMP_IF_FALSE_OR_POP = POP_JUMP_IF_TRUE

    def GET_ITER(self, _: Any) -> None:
        """The iterable stays as it is, for the `for` statement."""
        self._push(*[None] * self._effect())

    def FOR_ITER(self, _: Any) -> None:
        iterable, item = next(filter(None, self.stack[::-1])), _name(f".s{len(self.stack)}", _STORE)
        loop = ast.For(item, iterable, [jump(self.next)], [jump(self.step.argval)])
        self.block.loop = loop
        loop.target, loop.iter = _placed(item, self.line), _placed(iterable, self.line)
        self._enter(self.next, [*self.stack, item])
        self._enter(self.step.argval, [*self.stack, None][: len(self.stack) + self._effect(True)])

    def SEND(self, _: Any) -> None:
        """The loop of a `yield from`."""
        depth = len(self.stack) + self._effect(True)
        self.stack.pop()
        while (source := self.stack.pop()) is None:
            pass
        self._push(*[None] * (depth - 1 - len(self.stack)), ast.YieldFrom(source))
        self._jump(self.step.argval)

    def RETURN_VALUE(self, _: Any) -> None:
        self._emit(ast.Return(self.stack.pop()))

    def RETURN_CONST(self, _: Any) -> None:
        self._emit(ast.Return(self._constant(self.step.argval)))

    # Exceptions and `with`.

    def RAISE_VARARGS(self, count: int) -> None:
        error, cause = [*self._pop(count), None, None][:2]
        self._emit(ast.Raise(error, cause))

    def RERAISE(self, _: Any) -> None:
        """Unlike `raise`, it adds neither a line to the traceback nor a context."""
        (error,) = self._settled(1)
        self._push(self._intrinsic(intrinsics.history_of, error))
        restore = ast.Expr(self._intrinsic(intrinsics.restore_history, *self._settled(2)))
        self._emit(ast.Try([ast.Raise(error, None)], [], [], [restore]))

    def PUSH_EXC_INFO(self, _: Any) -> None:
        error = self.stack.pop()
        self._push(self._intrinsic(intrinsics.handle, error), error)
        self._spill()

    def POP_EXCEPT(self, _: Any) -> None:
        self._emit(ast.Expr(self._intrinsic(intrinsics.handle, self.stack.pop())))

    def CHECK_EXC_MATCH(self, _: Any) -> None:
        kinds = self.stack.pop()
        self._push(self._intrinsic(isinstance, *self._settled(1), kinds))

    def _special(self, manager: ast.expr, name: str) -> ast.expr:
        seen = self._intrinsic(sys.modules["autodiff.follow.hooks"].lift, manager)
        return self._intrinsic(intrinsics.special_method, seen, ast.Constant(name))  # type: ignore[no-any-return]

    def BEFORE_WITH(self, _: Any) -> None:
        self._spill()
        manager = self.stack.pop()
        enter = ast.Call(self._special(manager, "__enter__"), [], [])
        self._push(self._special(manager, "__exit__"), enter)

    def LOAD_SPECIAL(self, _: Any) -> None:
        self._push(self._special(self.stack.pop(), self.step.argrepr), None)

    def WITH_EXCEPT_START(self, _: Any) -> None:
        leave = next(filter(None, self.stack[-4::-1]))
        self._push(self._intrinsic(intrinsics.exit_with, leave, *self._settled(1)))

    # `match`.

    def GET_LEN(self, _: Any) -> None:
        self._push(ast.Call(self._constant(len), self._settled(1), []))

    def MATCH_SEQUENCE(self, _: Any) -> None:
        self._push(self._intrinsic(intrinsics.is_sequence, *self._settled(1)))

    def MATCH_MAPPING(self, _: Any) -> None:
        self._push(self._intrinsic(intrinsics.is_mapping, *self._settled(1)))

    def MATCH_KEYS(self, _: Any) -> None:
        self._push(self._intrinsic(intrinsics.values_under, *self._settled(2)))

    def MATCH_CLASS(self, count: int) -> None:
        self._spill()
        subject, cls, keys = self._pop(3)
        result, *names = [self._temporary() for _ in range(1 + count + len(keys.value))]
        parts: Any = [ast.MatchAs(None, name) for name in names]
        outcomes = [
            (ast.MatchClass(cls, parts[:count], list(keys.value), parts[count:]), names),
            (ast.MatchAs(None, None), None),
        ]
        cases = []
        for pattern, found in outcomes:
            value = ast.Constant(None) if found is None else ast.Tuple([*map(_name, found)], _LOAD)
            cases.append(
                ast.match_case(pattern, None, [ast.Assign([_name(result, _STORE)], value)])
            )
        self._emit(ast.Match(subject, cases))
        self._push(_name(result))
