"""Translating the Python subset of `staging/subset.py` to LLVM IR.

Each function takes a hidden pointer to the *frame* of the outermost call, and returns its result
with a status, which is the code of an Abort. The frame holds the list of memory to free, and the
status of an Abort inside a C callback. A Record is a row of 64-bit words: its class's table of
abstract methods, the frame, and its fields.

LLVM's time goes with the size of the code after inlining. So only short functions without loops are
inlined. Any other is compiled once, and later modules call it by its address.
"""

import ast
import ctypes
import inspect
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn, get_args, get_origin, get_type_hints

import numpy as np

from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.writer import Writer, declarations_for, literal
from autodiff.staging import subset
from autodiff.staging.subset import Floats, Ints, Record

_NONE = type(None)
_SCALARS = {float: "double", int: "i64", bool: "i1", _NONE: "i1"}
_ENTRIES: dict[Any, type] = {Floats: float, Ints: int}
_HEADER = 2  # words of a Record before its fields
_MOST_INLINED = 100  # nodes of syntax
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_COMPARISONS = {
    ast.Lt: ("olt", "slt"),
    ast.LtE: ("ole", "sle"),
    ast.Gt: ("ogt", "sgt"),
    ast.GtE: ("oge", "sge"),
    ast.Eq: ("oeq", "eq"),
    ast.NotEq: ("une", "ne"),
}
_INTRINSICS = ("sqrt", "fabs", "copysign", "pow", "exp", "log")
_FROM_SUBSET = (
    *(subset.floats, subset.ints, subset.floats_at, subset.ints_at, subset.address),
    *(subset.c_callback, subset.call_c, subset.call_c_int, subset.call_c_float),
)
_C_RESULTS = {"call_c": "i64", "call_c_int": "i32", "call_c_float": "double"}


class Value(NamedTuple):
    """An LLVM value, and its type as it is annotated in Python."""

    text: str
    kind: Any

    def __str__(self) -> str:
        return f"{_llvm(self.kind)} {self.text}"


def _llvm(kind: Any) -> str:
    return _SCALARS.get(kind, "ptr")


def _tag(name: str) -> str:
    """Tells LLVM that floats, integers and fields never share memory, so that loops vectorise."""
    kind = f'!{{!"{name}", !{{!"subset"}}, i64 0}}'
    return f"align 8, !tbaa !{{{kind}, {kind}, i64 0}}"


@cache
def signature(function: Callable[..., Any]) -> tuple[dict[str, Any], Any]:
    """The types of the parameters, but for `self`, and that of the result."""
    hints = get_type_hints(function)
    result = hints.pop("return")
    return hints, result


@cache
def _fields(record: type) -> dict[str, tuple[int, Any]]:
    hints = get_type_hints(record).items()
    return {name: (8 * (_HEADER + i), kind) for i, (name, kind) in enumerate(hints)}


@cache
def _abstract_methods(record: type) -> dict[str, Any]:
    """Those of a base class come first, so that each has one place in all tables."""
    members = [item for base in reversed(record.__mro__) for item in vars(base).items()]
    return {name: f for name, f in members if getattr(f, "__isabstractmethod__", False)}


@cache
def _definition(function: Callable[..., Any]) -> ast.FunctionDef:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _owner(method: Callable[..., Any]) -> type:
    return method.__globals__[method.__qualname__.partition(".")[0]]  # type: ignore[no-any-return]


@cache
def kernel(function: Callable[..., None]) -> int:
    """The address of a kernel with an operand for each parameter of `function`.

    An operand points to a vector, or else to the number or the class's table.
    """
    module, out = _Module(), _Emitter()
    frame = out.variable("[2 x i64]", "zeroinitializer")
    arguments = []
    for position, kind in enumerate(signature(function)[0].values()):
        pointer = out.operand(position)
        arguments.append(
            Value(pointer if kind in _ENTRIES else out.load(_llvm(kind), pointer), kind)
        )
    pair = out.invoke(module.function(function), frame, arguments, _NONE)
    status = out.let(f"trunc i64 {out.let(f'extractvalue {pair}, 1')} to i32")
    out.do("br label %next\nnext:")
    block = out.load("ptr", frame)
    out.do(f"br i1 {out.let(f'icmp eq ptr {block}, null')}, label %done, label %free\nfree:")
    out.store("ptr", out.load("ptr", block), frame)
    out.do(f"call void @free(ptr {block}) ;declare\nbr label %next\ndone:\nret i32 {status}")
    module.parts.append(out.define("i32 @exported(ptr %operands, i64 %chunk)"))
    return module.compile()


@cache
def class_table(record: type) -> int:
    """The address of the class's table."""
    module = _Module()
    module.parts.append(f"define ptr @exported() {{\nret ptr {module.table(record)}\n}}")
    return int(ctypes.CFUNCTYPE(ctypes.c_int64)(module.compile())())


def _is_inlined(function: Callable[..., Any]) -> bool:
    nodes = list(ast.walk(_definition(function)))
    return len(nodes) <= _MOST_INLINED and not any(type(x) in (ast.For, ast.While) for x in nodes)


class _Emitter(Writer):
    """A Writer that also knows how the subset's functions are called."""

    def define(self, head: str, attributes: str = "") -> str:
        body = "\n".join([*self._variables, *self._lines])
        return f"define {head} nounwind {attributes} {{\nstart:\n{body}\n}}"

    def invoke(self, target: str, frame: str, arguments: Sequence[Value], result: Any) -> str:
        """The typed pair of a call's result and status."""
        pair, listed = f"{{{_llvm(result)}, i64}}", "".join(f", {each}" for each in arguments)
        return f"{pair} {self.let(f'call {pair} {target}(ptr {frame}{listed})')}"

    def jump(self, label: str) -> None:
        """Branch, and begin a block that nothing reaches."""
        self.do(f"br label %{label}\n{self.label()}:")

    def branch(self, condition: str, yes: str, no: str) -> None:
        self.do(f"br i1 {condition}, label %{yes}, label %{no}\n{yes}:")

    def begin(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")


_addresses: dict[tuple[str, Any], int] = {}  # of all that has been compiled
_engines: list[Any] = []  # that code is never freed


class _Module:
    """A function with all that it calls and that has not been compiled yet."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._names: dict[tuple[str, Any], str] = {}

    def compile(self) -> int:
        """Returns the address of the function `exported`."""
        text = "\n".join(self.parts)
        engine = llvm.host().optimised(text + declarations_for(text))
        _engines.append(engine)
        for key, name in self._names.items():
            if key[0] in ("f", "new"):
                _addresses[key] = engine.get_function_address(name[1:])
        return int(engine.get_function_address("exported"))

    def _once(self, role: str, subject: Any, write: Callable[[str], str]) -> str:
        if (role, subject) in _addresses:
            return f"inttoptr (i64 {_addresses[role, subject]} to ptr)"
        if (role, subject) not in self._names:
            name = f"@{role}{len(self._names)}.{subject.__qualname__}"
            self._names[role, subject] = name
            self.parts.append(write(name))
        return self._names[role, subject]

    def function(self, function: Callable[..., Any]) -> str:
        role = "inline" if _is_inlined(function) else "f"
        return self._once(role, function, lambda name: _Body(self, function).translated(name))

    def constructor(self, record: type) -> str:
        def write(name: str) -> str:
            body = _Body(self, record.__init__, record)  # type: ignore[misc]
            return body.constructor(name, record)

        return self._once("new", record, write)

    def table(self, record: type) -> str:
        def write(name: str) -> str:
            methods = [self.function(getattr(record, each)) for each in _abstract_methods(record)]
            entries = ", ".join(f"ptr {each}" for each in (self.constructor(record), *methods))
            return f"{name} = internal constant [{1 + len(methods)} x ptr] [{entries}]"

        return self._once("class", record, write)

    def callback(self, function: Callable[..., Any]) -> str:
        def write(name: str) -> str:
            out, (kinds, result) = _Emitter(), signature(function)
            given = [Value(f"%{each}", kind) for each, kind in kinds.items()]
            if given[-1].kind is int:  # only for functions that neither allocate nor abort
                frame = out.variable("[2 x i64]", "zeroinitializer")
            else:
                frame = out.load("ptr", out.shifted(given[-1].text, 8))
            status = out.shifted(frame, 8)
            with out.when(out.let(f"icmp eq i64 {out.load('i64', status)}, 0")):
                pair = out.invoke(self.function(function), frame, given, result)
                out.store("i64", out.let(f"extractvalue {pair}, 1"), status)
                out.do(f"ret {_llvm(result)} {out.let(f'extractvalue {pair}, 0')}\n{out.label()}:")
            out.do(f"ret {_llvm(result)} zeroinitializer")
            return out.define(f"internal {_llvm(result)} {name}({', '.join(map(str, given))})")

        return self._once("c", function, write)


class _Body(ast.NodeVisitor):
    """Translates one function. An expression gives a Value, or a Python object that is known now:
    a module, a class or a function."""

    def __init__(self, module: _Module, function: Callable[..., Any], result: Any = None) -> None:
        self.module, self.function, self.out = module, function, _Emitter()
        kinds, returned = signature(function)
        self.result = result or returned
        self.parameters = {name: Value(f"%.{name}", kind) for name, kind in kinds.items()}
        self.locals: dict[str, Value] = {}  # the address of each
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def translated(self, name: str) -> str:
        if "." in self.function.__qualname__:
            self.parameters = {"self": Value("%.self", _owner(self.function))} | self.parameters
        for parameter, value in self.parameters.items():
            self._assign(ast.Name(parameter), value)
        self._block(_definition(self.function).body)
        self._return("zeroinitializer", "0")
        return self._finished(name)

    def constructor(self, name: str, record: type) -> str:
        size = Value(str(_HEADER + len(_fields(record))), int)
        new = self._allocate(size, record)
        self.out.store("ptr", self.module.table(record), new.text)
        self.out.store("ptr", "%frame", self.out.shifted(new.text, 8))
        self._invoke(self.module.function(self.function), [new, *self.parameters.values()], _NONE)
        self._return(new.text, "0")
        return self._finished(name)

    def _finished(self, name: str) -> str:
        self.out.do("unreachable")
        listed = "".join(f", {each}" for each in self.parameters.values())
        head = f"{{{_llvm(self.result)}, i64}} {name}(ptr %frame{listed})"
        if name.startswith("@inline"):
            return self.out.define(f"internal {head}")
        runs_once = self.function.__name__ == "__init__"
        return self.out.define(head, "noinline optnone" if runs_once else "noinline")

    def generic_visit(self, node: ast.AST) -> NoReturn:
        self._reject(f"`{ast.unparse(node)}` is outside the subset")

    def _reject(self, reason: str) -> NoReturn:
        raise TypeError(f"{self.function.__qualname__}: {reason}")

    # Statements.

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring
            self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        several = isinstance(node.value, ast.Tuple)
        values = list(map(self.visit, getattr(node.value, "elts", [node.value])))
        for target in node.targets:
            parts = target.elts if several and isinstance(target, ast.Tuple) else [target]
            for part, value in zip(parts, values, strict=True):
                self._assign(part, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name) and target.id not in self.locals:
            slot = self.out.variable(_llvm(value.kind), value.text)
            self.locals[target.id] = Value(slot, value.kind)
            return
        (pointer, kind), tag = self._place(target)
        self.out.do(f"store {self._as(value, kind)}, ptr {pointer}, {tag}")

    def _place(self, node: ast.expr) -> tuple[Value, str]:
        """The address and type of a local, a field or an entry, and the tag of its memory."""
        if isinstance(node, ast.Name):
            return self.locals[node.id], "align 1"
        if not isinstance(node, ast.Attribute | ast.Subscript):
            self.generic_visit(node)
        base = self.visit(node.value)
        if isinstance(node, ast.Subscript):
            kind = _ENTRIES[base.kind]
            return Value(self._entry(base, node.slice), kind), _tag(kind.__name__)
        if node.attr not in _fields(base.kind):
            self._reject(f"{base.kind.__name__} has no annotated field `{node.attr}`")
        offset, kind = _fields(base.kind)[node.attr]
        return Value(self.out.shifted(base.text, offset), kind), _tag(f"field {node.attr}")

    def _entry(self, vector: Value, index: ast.expr) -> str:
        return self.out.let(f"getelementptr inbounds i64, {vector}, {self._typed(index, int)}")

    def visit_If(self, node: ast.If) -> None:
        out = self.out
        yes, no, after = out.label(), out.label(), out.label()
        out.branch(self._typed(node.test, bool).text, yes, no)
        self._block(node.body)
        out.do(f"br label %{after}\n{no}:")
        self._block(node.orelse)
        out.begin(after)

    def visit_While(self, node: ast.While) -> None:
        self._loop(node, lambda: self._typed(node.test, bool).text, lambda: None, lambda: None)

    def visit_For(self, node: ast.For) -> None:
        out, call = self.out, node.iter
        if not isinstance(call, ast.Call) or self.visit(call.func) is not range:
            self.generic_visit(call)
        bounds = [self._typed(bound, int).text for bound in call.args[:2]]
        start, stop = bounds if len(bounds) == 2 else ("0", *bounds)
        step = ast.literal_eval(call.args[2]) if len(call.args) == 3 else 1
        counter, test = out.variable("i64", start), "slt" if step > 0 else "sgt"
        self._loop(
            node,
            lambda: out.let(f"icmp {test} i64 {out.load('i64', counter)}, {stop}"),
            lambda: self._assign(node.target, Value(out.load("i64", counter), int)),
            lambda: out.store(
                "i64", out.let(f"add nsw i64 {out.load('i64', counter)}, {step}"), counter
            ),
        )

    def _loop(
        self,
        node: ast.For | ast.While,
        test: Callable[[], str],
        enter: Callable[[], None],
        advance: Callable[[], None],
    ) -> None:
        if node.orelse:
            self._reject("a loop has no `else`")
        out = self.out
        top, inside, following, after = (out.label() for _ in range(4))
        out.begin(top)
        out.branch(test(), inside, after)
        enter()
        self.loops.append((following, after))
        self._block(node.body)
        self.loops.pop()
        out.begin(following)
        advance()
        out.do(f"br label %{top}\n{after}:")

    def visit_Continue(self, node: ast.Continue) -> None:
        self.out.jump(self.loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self.out.jump(self.loops[-1][1])

    def visit_Return(self, node: ast.Return) -> None:
        self._return(self._typed(node.value, self.result).text if node.value else "false", "0")

    def visit_Raise(self, node: ast.Raise) -> None:
        if not isinstance(node.exc, ast.Call) or self.visit(node.exc.func) is not subset.Abort:
            self.generic_visit(node)
        self._return("zeroinitializer", self._typed(node.exc.args[0], int).text)

    def _return(self, value: str, status: str) -> None:
        out, kind = self.out, _llvm(self.result)
        half = out.let(f"insertvalue {{{kind}, i64}} poison, {kind} {value}, 0")
        pair = out.let(f"insertvalue {{{kind}, i64}} {half}, i64 {status}, 1")
        out.do(f"ret {{{kind}, i64}} {pair}\n{out.label()}:")

    def _abort_unless_zero(self, status: str) -> None:
        with self.out.when(self.out.let(f"icmp ne i64 {status}, 0"), rarely=True):
            self._return("zeroinitializer", status)

    # Expressions.

    def _typed(self, node: ast.expr, kind: Any) -> Value:
        return self._as(self.visit(node), kind)

    def _as(self, value: Any, kind: Any) -> Value:
        if inspect.isclass(value) and get_origin(kind) is type:
            return Value(self.module.table(value), kind)
        if value.kind == kind or (inspect.isclass(kind) and kind in value.kind.__mro__):
            return value
        if (value.kind, kind) == (int, float):
            return Value(self.out.let(f"sitofp {value} to double"), float)
        self._reject(f"expected {kind}, but got {value.kind}")

    def _common(self, *values: Value) -> list[Value]:
        kind = float if any(value.kind is float for value in values) else values[0].kind
        return [self._as(value, kind) for value in values]

    def _known(self, value: Any) -> Any:
        if isinstance(value, bool):
            return Value(str(value).lower(), bool)
        if isinstance(value, int):
            return Value(str(int(value)), int)
        if isinstance(value, float):
            return Value(literal(value, np.dtype(float)), float)
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous and value.dtype in (np.float64, np.int64)
            kind = Floats if value.dtype == np.float64 else Ints
            return Value(f"inttoptr (i64 {value.ctypes.data} to ptr)", kind)
        return value

    def visit_Constant(self, node: ast.Constant) -> Any:
        return self._known(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self.locals:
            return self._load(node)
        return self._known(eval(node.id, self.function.__globals__))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        root = node.value
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id not in self.locals:
            return self._known(getattr(self.visit(node.value), node.attr))
        return self._load(node)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        if not isinstance(node.slice, ast.Slice):
            return self._load(node)
        if node.slice.lower is None or node.slice.upper or node.slice.step:
            self.generic_visit(node)
        vector = self.visit(node.value)
        return Value(self._entry(vector, node.slice.lower), vector.kind)

    def _load(self, node: ast.expr) -> Value:
        (pointer, kind), tag = self._place(node)
        return Value(self.out.let(f"load {_llvm(kind)}, ptr {pointer}, {tag}"), kind)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return Value(self.out.let(f"xor {self._typed(node.operand, bool)}, true"), bool)
        if not isinstance(node.op, ast.USub):
            self.generic_visit(node)
        x = self.visit(node.operand)
        return Value(self.out.let(f"fneg {x}" if x.kind is float else f"mul {x}, -1"), x.kind)

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        let, op = self.out.let, type(node.op)
        x, y = self._common(self.visit(node.left), self.visit(node.right))
        if op is ast.Pow:
            return self._math("pow", x, y)
        if op is ast.Div:
            return Value(let(f"fdiv {self._as(x, float)}, {self._as(y, float).text}"), float)
        if op in _ARITHMETIC and x.kind in (float, int):
            name = f"f{_ARITHMETIC[op]}" if x.kind is float else f"{_ARITHMETIC[op]} nsw"
            return Value(let(f"{name} {x}, {y.text}"), x.kind)
        if op not in (ast.Mod, ast.FloorDiv) or x.kind is not int:
            self.generic_visit(node)
        shifted = let(f"add i64 {let(f'srem {x}, {y.text}')}, {y.text}")
        rest = let(f"srem i64 {shifted}, {y.text}")  # with the divisor's sign, as in Python
        if op is ast.Mod:
            return Value(rest, int)
        return Value(let(f"sdiv i64 {let(f'sub {x}, {rest}')}, {y.text}"), int)

    def visit_Compare(self, node: ast.Compare) -> Value:
        values = [self.visit(each) for each in (node.left, *node.comparators)]
        result = "true"
        for op, x, y in zip(node.ops, values, values[1:]):
            result = self.out.let(f"and i1 {result}, {self._compare(type(op), x, y).text}")
        return Value(result, bool)

    def _compare(self, op: Any, *operands: Value) -> Value:
        x, y = self._common(*operands)
        test = f"fcmp {_COMPARISONS[op][0]}" if x.kind is float else f"icmp {_COMPARISONS[op][1]}"
        return Value(self.out.let(f"{test} {x}, {y.text}"), bool)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        first, *others = node.values
        rest = ast.BoolOp(node.op, others) if len(others) > 1 else others[0]
        if isinstance(node.op, ast.And):
            return self.visit_IfExp(ast.IfExp(first, rest, ast.Constant(False)))
        return self.visit_IfExp(ast.IfExp(first, ast.Constant(True), rest))

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        out = self.out
        yes, no, after = out.label(), out.label(), out.label()
        out.branch(self._typed(node.test, bool).text, yes, no)
        first = self.visit(node.body)
        slot = out.variable(_llvm(first.kind), first.text)
        out.do(f"br label %{after}\n{no}:")
        out.store(_llvm(first.kind), self._typed(node.orelse, first.kind).text, slot)
        out.begin(after)
        return Value(out.load(_llvm(first.kind), slot), first.kind)

    # Calls.

    def visit_Call(self, node: ast.Call) -> Value:
        if node.keywords:
            self.generic_visit(node)
        if isinstance(node.func, ast.Attribute):
            owner = self.visit(node.func.value)
            if isinstance(owner, Value):
                return self._method(owner, node.func.attr, node.args)
            callee = getattr(owner, node.func.attr)
        else:
            callee = self.visit(node.func)
        if isinstance(callee, Value):  # a class that is only known at run time
            (record,) = get_args(callee.kind)
            arguments = self._arguments(record.__init__, node.args)
            return self._invoke(self.out.load("ptr", callee.text), arguments, record)
        if (result := self._builtin(callee, node.args)) is not None:
            return result
        if inspect.isclass(callee) and issubclass(callee, Record):
            arguments = self._arguments(callee.__init__, node.args)
            return self._invoke(self.module.constructor(callee), arguments, callee)
        arguments = self._arguments(callee, node.args)
        return self._invoke(self.module.function(callee), arguments, signature(callee)[1])

    def _method(self, owner: Value, name: str, given: Sequence[ast.expr]) -> Value:
        method, abstract = getattr(owner.kind, name), list(_abstract_methods(owner.kind))
        if name in abstract:
            place = self.out.shifted(self.out.load("ptr", owner.text), 8 + 8 * abstract.index(name))
            target = self.out.load("ptr", place)
        else:
            target = self.module.function(method)
        return self._invoke(target, [owner, *self._arguments(method, given)], signature(method)[1])

    def _arguments(self, function: Callable[..., Any], given: Sequence[ast.expr]) -> list[Value]:
        kinds = signature(function)[0].values()
        if len(kinds) != len(given):
            self._reject(f"{function.__qualname__} takes {len(kinds)} arguments")
        return list(map(self._typed, given, kinds))

    def _invoke(self, target: str, arguments: Sequence[Value], result: Any) -> Value:
        pair = self.out.invoke(target, "%frame", arguments, result)
        self._abort_unless_zero(self.out.let(f"extractvalue {pair}, 1"))
        return Value(self.out.let(f"extractvalue {pair}, 0"), result)

    def _builtin(self, callee: Any, given: Sequence[ast.expr]) -> Value | None:
        """The result of a call of one of Python's functions or of those in `subset`."""
        if callee is subset.aborted:
            return Value(self.out.load("i64", self.out.shifted("%frame", 8)), int)
        if inspect.isfunction(callee) and callee not in _FROM_SUBSET:
            return None
        if inspect.isclass(callee) and issubclass(callee, Record):
            return None
        let, name, arguments = self.out.let, callee.__name__, list(map(self.visit, given))
        x = arguments[0]
        if callee in (min, max):
            x, *others = self._common(*arguments)
            for y in others:  # the first of equals wins, and so does a NaN that comes first
                wins = self._compare(ast.Lt if callee is min else ast.Gt, y, x)
                x = Value(let(f"select {wins}, {y}, {x}"), x.kind)
            return x  # type: ignore[no-any-return]
        if callee is abs:
            return self._math("fabs", self._as(x, float))
        if callee is float:
            return self._as(x, float)
        if callee is int:
            return Value(let(f"{'zext' if x.kind is bool else 'fptosi'} {x} to i64"), int)
        if callee is math.isnan:
            return self._compare(ast.NotEq, x, x)
        if callee is math.isfinite:
            return self._compare(ast.Lt, self._math("fabs", x), self._known(math.inf))
        if callee is getattr(math, name, None):
            return self._math(name, *arguments)
        if name in ("floats", "ints"):
            return self._allocate(self._as(x, int), Floats if name == "floats" else Ints)
        if name in ("floats_at", "ints_at"):
            return Value(let(f"inttoptr {x} to ptr"), Floats if name == "floats_at" else Ints)
        if name in ("address", "c_callback"):
            pointer = x.text if name == "address" else self.module.callback(x)
            return Value(let(f"ptrtoint ptr {pointer} to i64"), int)
        if name not in _C_RESULTS:
            self._reject(f"`{name}` is outside the subset")
        kind, listed = _C_RESULTS[name], ", ".join(map(str, arguments[1:]))
        if isinstance(x, str):
            result = self.out.call(kind, x, listed)
        else:
            result = let(f"call {kind} {let(f'inttoptr {x} to ptr')}({listed})")
        if kind == "double":
            return Value(result, float)
        return Value(result if kind == "i64" else let(f"sext i32 {result} to i64"), int)

    def _math(self, name: str, *operands: Value) -> Value:
        symbol = f"llvm.{name}.f64" if name in _INTRINSICS else name
        arguments = [str(self._as(operand, float)) for operand in operands]
        return Value(self.out.call("double", symbol, *arguments), float)

    def _allocate(self, words: Value, kind: Any) -> Value:
        """Zeroed memory, after two words that link it into the frame's list."""
        out = self.out
        block = out.call("ptr", "calloc", f"i64 {out.let(f'add {words}, 2')}", "i64 8")
        with out.when(out.let(f"icmp eq ptr {block}, null"), rarely=True):
            self._return("zeroinitializer", str(subset.OUT_OF_MEMORY))
        out.store("ptr", out.load("ptr", "%frame"), block)
        out.store("ptr", block, "%frame")
        return Value(out.shifted(block, 16), kind)
