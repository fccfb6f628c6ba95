"""The source rewrite. Control flow, line numbers, annotations and patterns stay as they are.

    f(a)        ->  hooks.call(f)(a)
    a + b       ->  hooks.op_add(a, b)
    a += b      ->  a = hooks.op_iadd(a, b)
    a.b, a[i]   ->  hooks.attributes(a, "b").b, hooks.items(a)[i]
    a.b += c    ->  hooks.updating(hooks.attributes(a, "b")).b += c
    a           ->  hooks.see(a), once some plain array stands for a Tensor
    for x in a  ->  for x in hooks.loop(a); `loops` has the rest
    x, y = a    ->  x, y = hooks.unpacked(a, pattern)
    f"a{b:c}"   ->  hooks.joined("a", hooks.formatted(b, "", "c"))

`hooks` is a placeholder constant here. `source` puts the module in its place.
"""

import ast
import copy
from collections.abc import Iterator
from typing import Any, TypeVar

from autodiff.tape import PRIVATE_NAMES

PLACEHOLDER = "<autodiff.follow.hooks>"

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
LOOPS = (ast.For, ast.While, ast.ListComp, ast.Call)
"""What may be staged. A Call is one of a builtin that uses up a generator, among `CONSUMERS`."""

CONSUMERS = ("sum", "max", "min", "any", "all", "list", "tuple")
_COMPOSERS = (
    "zip",
    "enumerate",
    "reversed",
    "pairwise",
    "product",
    "count",
    "ndindex",
    "ndenumerate",
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_UNTOUCHED = {"annotation", "returns", "pattern", "type_params"}
_SPECIAL_ATTRIBUTES = dict.fromkeys(PRIVATE_NAMES, "private")
_SPECIAL_ATTRIBUTES |= dict.fromkeys(("__array_interface__", "__array_struct__"), "exposing")
_PLACE = ("lineno", "col_offset", "end_lineno", "end_col_offset")

N = TypeVar("N", bound=ast.AST)


def _at(place: ast.AST, node: N) -> N:
    for name in _PLACE:
        setattr(node, name, getattr(place, name))
    return node


def place_of(node: ast.AST) -> Any:
    """Its position in the source, as a tuple."""
    return tuple(getattr(node, name) for name in _PLACE)


def _hook(place: ast.AST, name: str) -> ast.expr:
    hook = _at(place, ast.Attribute(_at(place, ast.Constant(PLACEHOLDER)), name, ast.Load()))
    hook.end_lineno, hook.end_col_offset = hook.lineno, hook.col_offset  # a call's line is this end
    return hook


def _call(place: ast.AST, name: str, *args: ast.expr) -> ast.expr:
    return _at(place, ast.Call(_hook(place, name), list(args), []))


def _is_literal(node: ast.AST) -> bool:
    """Whether Python may fold this into a constant, and drop the branches that it rules out."""
    while isinstance(node, ast.BinOp):
        if not _is_literal(node.right):
            return False
        node = node.left
    if isinstance(node, ast.UnaryOp):
        return _is_literal(node.operand)
    return isinstance(node, ast.Constant) or getattr(node, "id", None) == "__debug__"


def _pattern(target: ast.expr) -> Any:
    """The shape of a target: None for a name, `...` for a star, or a tuple of shapes."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return ... if isinstance(target, ast.Starred) else None


def _composing(node: ast.expr, changed: Any) -> Any:
    """`changed`, with the calls of `zip` and the like that make this iterable put off."""
    if isinstance(node, ast.Call):
        if getattr(node.func, "id", getattr(node.func, "attr", None)) in _COMPOSERS:
            changed.func.func.attr = "composing"
            changed.args = list(map(_composing, node.args, changed.args))
    return changed


def _returns_in(node: ast.AST) -> Iterator[ast.Return]:
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.Return):
            yield part
        elif not isinstance(part, (*_SCOPES, ast.expr)):
            yield from _returns_in(part)


def _offer(loop: ast.For | ast.While) -> ast.stmt:
    """The first statement of a loop's body, in which native code may run the loop."""
    at = loop.iter if isinstance(loop, ast.For) else loop.test

    def made(node: N) -> N:
        return _at(at, node)

    def ends_by(name: str, statement: ast.stmt) -> ast.stmt:
        return made(ast.If(_call(at, name), [made(statement)], []))

    body = [ends_by("breaks", ast.Break()), made(ast.Continue())]
    if returns := list(_returns_in(loop)):
        value = _call(at, "staged_value") if any(x.value for x in returns) else None
        body.insert(0, ends_by("returns", ast.Return(value)))
    arguments = made(ast.Constant(place_of(loop))), made(ast.Constant(isinstance(loop, ast.For)))
    test = ast.BoolOp(ast.And(), [_hook(at, "lifting"), _call(at, "stage", *arguments)])
    return made(ast.If(made(test), body, []))


class Rewriter(ast.NodeVisitor):
    """Instruments a syntax tree. `visit` returns a copy, and leaves the original as it is."""

    _in_comprehension = False  # whose variables the stager could not find in the frame

    def generic_visit(self, node: ast.AST) -> Any:
        changed = copy.copy(node)
        for name, value in ast.iter_fields(node):
            if name in _UNTOUCHED:
                continue
            if isinstance(value, list):
                value = [self.visit(x) if isinstance(x, ast.AST) else x for x in value]
            elif isinstance(value, ast.AST):
                value = self.visit(value)
            setattr(changed, name, value)
        return changed

    def _same(self, node: ast.AST) -> ast.AST:
        return node

    visit_TypeAlias = visit_Constant = visit_Load = visit_Store = _same

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> ast.AST:
        changed = self.generic_visit(node)
        changed.decorator_list = [_call(d, "call", d) for d in changed.decorator_list]
        if node.name == "__new__":  # it may choose a subclass, whose `__init__` Python calls next
            for part in ast.walk(changed):
                if isinstance(part, ast.Return) and part.value is not None:
                    part.value = _call(part.value, "lift", part.value)
        return changed

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _definition

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not isinstance(node.ctx, ast.Load) or _is_literal(node):
            return node
        return _at(node, ast.IfExp(_hook(node, "lifting"), _call(node, "lift", node), node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = _call(node.func, "call", self._operand(node.func))
        args = list(map(self.visit, node.args))
        changed = _at(node, ast.Call(callee, args, [self.visit(k) for k in node.keywords]))
        method = node.func
        if isinstance(method, ast.Attribute) and method.end_lineno != method.lineno:
            # In a chain of calls over several lines, Python blames the line of the method's name.
            changed.lineno = method.end_lineno or method.lineno
            changed.col_offset = max((method.end_col_offset or 0) - len(method.attr), 0)
        if getattr(method, "id", None) in CONSUMERS and args and type(args[0]) is ast.GeneratorExp:
            return self._offered(node, changed, args[0])
        return changed

    def visit_Starred(self, node: ast.Starred) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _at(node, ast.Starred(_call(node, "spread", self._operand(node.value)), node.ctx))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if _is_literal(node):
            return node
        chain = [node]  # a loop, since generated code has sums of hundreds of terms
        while isinstance(chain[-1].left, ast.BinOp) and not _is_literal(chain[-1].left):
            chain.append(chain[-1].left)
        result = self._operand(chain[-1].left)
        for link in reversed(chain):
            result = _call(
                link, f"op_{OPERATORS[type(link.op)]}", result, self._operand(link.right)
            )
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not) or _is_literal(node):
            return self.generic_visit(node)
        return _at(node, ast.UnaryOp(node.op, _call(node, "lift", self._operand(node.operand))))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target = node.target
        if isinstance(target, ast.Name):
            current = _at(target, ast.Name(target.id, ast.Load()))
            name = f"op_i{OPERATORS[type(node.op)]}"
            return _at(
                node, ast.Assign([target], _call(node, name, current, self.visit(node.value)))
            )
        changed = self.generic_visit(node)
        changed.target.value = _call(target, "updating", changed.target.value)
        return changed

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        hook = _SPECIAL_ATTRIBUTES.get(node.attr, "attributes")
        hook = "attributes" if isinstance(node.ctx, ast.Store) else hook
        name = _at(node.value, ast.Constant(node.attr))
        owner = _call(node.value, hook, self._operand(node.value), name)
        return _at(node, ast.Attribute(owner, node.attr, node.ctx))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        computed = any(isinstance(part, ast.Call | ast.JoinedStr) for part in ast.walk(node.slice))
        hook = "keyed_items" if computed and isinstance(node.ctx, ast.Load) else "items"
        owner = _call(node.value, hook, self._operand(node.value))
        return _at(node, ast.Subscript(owner, self.visit(node.slice), node.ctx))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        changed = self.generic_visit(node)
        sides, first = [changed.left, *changed.comparators], node.ops[0]
        orders = all(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
        if len(sides) == 2 and isinstance(first, ast.In | ast.NotIn):
            if not all(map(_is_literal, sides)):
                found = _call(node, "contained", *sides)
                return (
                    found if isinstance(first, ast.In) else _at(node, ast.UnaryOp(ast.Not(), found))
                )
        if orders or any(map(_is_literal, sides)):
            return changed
        if len(sides) == 2 and isinstance(first, ast.Eq | ast.NotEq):
            return _call(node, "equal" if isinstance(first, ast.Eq) else "unequal", *sides)
        hook = (
            "identity" if all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops) else "compared"
        )
        changed.left, *changed.comparators = [_call(side, hook, side) for side in sides]
        return changed

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        changed = self.generic_visit(node)
        pattern = _pattern(node.targets[0])
        if pattern and len(node.targets) == 1:
            if any(pattern) or not isinstance(node.value, ast.Tuple):
                shape = _at(node, ast.Constant(pattern))
                changed.value = _call(node.value, "unpacked", changed.value, shape)
        return changed

    def visit_comprehension(self, node: ast.For | ast.comprehension) -> Any:
        changed = self.generic_visit(node)
        if not getattr(node, "is_async", False):
            shape = _at(node.iter, ast.Constant(_pattern(node.target)))
            changed.iter = _call(node.iter, "loop", _composing(node.iter, changed.iter), shape)
        return changed

    def visit_For(self, node: ast.For) -> ast.AST:
        changed = self.visit_comprehension(node)
        changed.iter.args.append(_at(node.iter, ast.Constant(place_of(node))))
        changed.body.insert(0, _offer(node))
        return changed

    def visit_While(self, node: ast.While) -> ast.AST:
        changed = self.generic_visit(node)
        mark = _at(node.test, ast.Expr(_call(node.test, "mark_iteration")))
        changed.body[:0] = mark, _offer(node)
        changed.orelse.insert(0, mark)
        return changed

    def _comprehension(self, node: ast.expr) -> ast.AST:
        outer, self._in_comprehension = self._in_comprehension, True
        changed = self.generic_visit(node)
        self._in_comprehension = outer
        return self._offered(node, changed, changed) if type(node) is ast.ListComp else changed

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def _offered(self, node: ast.expr, changed: ast.expr, comprehension: Any) -> ast.expr:
        """`changed`, unless native code computes the same from the comprehension's iterable."""
        first = comprehension.generators[0]
        if self._in_comprehension or first.is_async:
            return changed
        iterable, first.iter.args[0] = first.iter.args[0], _call(node, "pending")
        test = _call(node, "comprehend", _at(node, ast.Constant(place_of(node))), iterable)
        return _at(node, ast.IfExp(test, _call(node, "staged_value"), changed))

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.AST:
        return _at(node, ast.YieldFrom(_call(node.value, "delegated", self.visit(node.value))))

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        changed = self.generic_visit(node)
        changed.body.insert(0, _at(node.body[0], ast.Expr(_call(node.body[0], "caught"))))
        return changed

    def visit_Match(self, node: ast.Match) -> ast.AST:
        changed = self.generic_visit(node)
        changed.subject = _call(node.subject, "compared", changed.subject)
        return changed

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return _call(node, "joined", *map(self._field, node.values))

    def _field(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.FormattedValue):
            return node
        conversion = _at(node, ast.Constant("" if node.conversion == -1 else chr(node.conversion)))
        spec = self.visit(node.format_spec) if node.format_spec else _at(node, ast.Constant(""))
        return _call(node.value, "formatted", self.visit(node.value), conversion, spec)

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        manager = _call(node.context_expr, "lift", self._operand(node.context_expr))
        return ast.withitem(manager, node.optional_vars and self.visit(node.optional_vars))

    def _operand(self, node: ast.expr) -> ast.expr:
        """An argument of a hook that looks at it anyway."""
        return node if isinstance(node, ast.Name) else self.visit(node)
