"""The source rewrite. Control flow, line numbers, annotations and patterns stay as they are.

    f(a)        ->  hooks.call(f)(a)
    a + b       ->  hooks.add(a, b)
    a += b      ->  a = hooks.iadd(a, b)
    a.b, a[i]   ->  hooks.attributes(a).b, hooks.items(a)[i]
    a           ->  hooks.see(a), once some plain array stands for a Tensor
    for x in a  ->  for x in hooks.loop(a)

`hooks` is a placeholder constant here. `source` puts the module in its place.
"""

import ast
from typing import Any

PLACEHOLDER = "<autodiff.follow.hooks>"

_OPERATORS = {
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
_UNTOUCHED = {"annotation", "returns", "pattern", "type_params"}


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(PLACEHOLDER), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_hook(name), list(args), [])


def _is_literal(node: ast.AST) -> bool:
    return all(
        isinstance(part, ast.Constant | ast.BinOp | ast.UnaryOp | ast.operator | ast.unaryop)
        for part in ast.walk(node)
    )


class Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        return result if result is node else ast.copy_location(result, node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        kept = {name: getattr(node, name) for name in _UNTOUCHED if name in node._fields}
        for name in kept:
            setattr(node, name, None)
        super().generic_visit(node)
        for name, value in kept.items():
            setattr(node, name, value)
        return node

    def visit_TypeAlias(self, node: ast.AST) -> ast.AST:
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        self.generic_visit(node)
        callee = function if isinstance(function, ast.Name) else node.func
        node.func = ast.copy_location(_call("call", callee), node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.left, ast.Constant) and _is_literal(node.right):
            return node
        return _call(
            f"op_{_OPERATORS[type(node.op)]}", *map(self._operand, (node.left, node.right))
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node  # the proxies of attributes and items see it through
        current = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        update = _call(f"op_i{_OPERATORS[type(node.op)]}", current, node.value)
        return ast.Assign([node.target], ast.copy_location(update, node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = ast.copy_location(_call("attributes", self._operand(node.value)), node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        node.value = ast.copy_location(_call("items", self._operand(node.value)), node)
        node.slice = self.visit(node.slice)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        return ast.IfExp(_hook("adopting"), _call("see", node), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        orders = all(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
        if not orders and not any(isinstance(side, ast.Constant) for side in sides):
            hook = "identity" if isinstance(node.ops[0], ast.Is | ast.IsNot) else "compared"
            node.left, *node.comparators = [_call(hook, side) for side in sides]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.iter = ast.copy_location(_call("loop", node.iter), node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not node.is_async:
            node.iter = ast.copy_location(_call("loop", node.iter), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        turn = ast.copy_location(ast.Expr(_call("mark_iteration")), node.test)
        node.body.insert(0, turn)
        node.orelse.insert(0, turn)
        return node

    def _operand(self, node: ast.expr) -> ast.expr:
        """An argument of a hook that looks at it anyway."""
        return node if isinstance(node, ast.Name) else self.visit(node)
