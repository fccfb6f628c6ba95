"""The abstract interpreter: it reads Python's syntax tree, and emits the IR of what that does.

It knows a subset of Python. Whatever lies outside that raises Unstageable, which ends the present
branch: an iteration that gets there is left to Python.
"""

import ast
import inspect
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Truth
from autodiff.compiler.loops.frontend import (
    arrays,
    calls,
    flow,
    lists,
    objects,
    operators,
    outside,
    prelude,
)
from autodiff.compiler.loops.frontend.context import Context, Facts
from autodiff.compiler.loops.frontend.flow import PENDING_JUMP, Jump
from autodiff.compiler.loops.frontend.indexing import python_int
from autodiff.compiler.loops.frontend.iteration import (
    Generator,
    Thunk,
    for_each,
    is_unrolled,
    steps_of,
    unpacked,
)
from autodiff.compiler.loops.frontend.liveness import assigned, liveness_of, own_nodes
from autodiff.compiler.loops.frontend.operators import operate, python_bool, truth
from autodiff.compiler.loops.frontend.scopes import Closure, Scope, arguments, defaults_of
from autodiff.compiler.loops.frontend.values import (
    DEAD,
    KEYS,
    RESULT,
    UNBOUND,
    Slot,
    Steps,
    View,
    is_static,
)
from autodiff.compiler.loops.ir import Unstageable
from autodiff.follow import hooks
from autodiff.follow.loops import ENDLESS
from autodiff.follow.rewrite import CONSUMERS, OPERATORS
from autodiff.follow.source import definition_of
from autodiff.follow.swaps import unswapped_code
from autodiff.tape import Tensor
from autodiff.tape.context import captures
from gradients.origins import USER, origin_of

_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_MOST_NODES = 40_000
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_FRESH = (ast.List, ast.ListComp, ast.BinOp)  # expressions whose value has no other name


class Interpreter(Context):
    """One pass over a loop. Each `_Name` method reads the syntax nodes of that name."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.scope: Scope
        self.has_branches = False
        self._nodes = 0
        self._inlined: list[ast.AST] = []
        flow.jump(self, Jump.NONE)

    def imported(self, value: Any) -> Any:
        if not is_static(value):
            return value
        if id(value) not in self.imports:
            with self.out.inside(self.out.root):
                real = captures().exposed(hooks.lift(value))
                self.imports[id(value)] = value, self._imported(real)
        return self.imports[id(value)][1]

    def _imported(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray or issubclass(kind, Tensor):
            return outside.imported_tensor(self, value)
        if kind in (list, tuple, deque):
            if (view := lists.imported(self, value)) is not NotImplemented:
                return view
        if issubclass(kind, tuple) and (kind is tuple or hasattr(kind, "_fields")):
            parts = [self.imported(part) for part in tuple.__iter__(value)]
            return tuple.__new__(kind, parts)
        if issubclass(kind, np.ndarray | tuple | list | dict) and kind not in (list, dict):
            raise Unstageable(f"it uses a {kind.__name__}")
        return value

    def visit(self, node: Any) -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise Unstageable("its body is too long")
        method = getattr(self, f"_{type(node).__name__}", None)
        before, self.node = (self.node, self.line), node
        if not self.in_prelude:
            self.line = self.scope.filename, node.lineno
        try:
            if method is None:
                raise Unstageable(f"it has a {type(node).__name__} {_category(node)}")
            return method(node)
        except Unstageable as error:
            self.locate(error)
            raise
        finally:
            self.node, self.line = before

    # Calls.

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self, self._inline, callee, args, kwargs)

    def _inline(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key, args = self.key(), arrays.stored(self, args)
        _refuse_iterators((args, *kwargs.values()))
        if type(function) is Closure:
            definition, defaults = function.definition, function.defaults
            scope = replace(function.scope, parent=function.scope, is_captured=False)
        else:
            definition, scope = self._definition(function)
            named = function.__kwdefaults__ or {}
            defaults = defaults_of(definition.args, function.__defaults__ or (), named)
        if self._inlined.count(definition) > 1:
            raise Unstageable("it is recursive")
        scope.owner, scope.liveness = key, liveness_of(definition)
        scope.names, scope.first_argument = scope.liveness.locals, args[0] if args else None
        given = arguments(self, definition.args, args, kwargs, defaults)
        for name in scope.names:
            scope.store(self, name, given.get(name, UNBOUND))
        outer, self.scope = self.scope, scope
        self._inlined.append(definition)
        try:
            with self.within(key[1:]):  # type: ignore[index]
                self.in_prelude |= scope.namespace is vars(prelude)
                return self._body(definition)
        finally:
            self.scope = outer
            self._inlined.pop()

    def _definition(self, function: FunctionType) -> tuple[Any, Scope]:
        code = unswapped_code(function)
        definition = definition_of(code)
        if definition is None or code.co_flags & _SUSPENDS:
            raise Unstageable(
                f"it calls {function.__name__}, which is a generator or has no source"
            )
        if function.__globals__ is not vars(prelude):
            hooks.call(function)  # for its guards
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        scope = replace(self.scope, namespace=function.__globals__, filename=code.co_filename)
        return definition, replace(scope, parent=None, cells=cells, is_captured=False)

    def _body(self, definition: Any) -> Any:
        scope = self.scope
        if isinstance(definition, ast.Lambda):
            result = self.visit(definition.body)
        else:
            self.state[Slot(scope.owner, RESULT)] = DEAD
            ending = ast.copy_location(ast.Return(None), definition.body[-1])
            self.block([*definition.body, ending])
            flow.jump(self, Jump.NONE)
            result = self.state.pop(Slot(scope.owner, RESULT))
        for name in () if scope.is_captured else scope.names:
            self.state.pop(Slot(scope.owner, name), None)
        return result

    # Statements.

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for i, statement in enumerate(statements):
            arrays.settle(self)
            self.visit(statement)
            goes_on = self.out.test("equal", flow.pending_jump(self), int(Jump.NONE))
            if goes_on is not True and statements[i + 1 :]:
                dead = self._dead_after(statements[-1])
                return self._unless_jumped(goes_on, statements[i + 1 :], dead)

    def _unless_jumped(self, goes_on: Truth, rest: Sequence[ast.stmt], dead: Any) -> None:
        def run() -> None:
            flow.jump(self, Jump.NONE)
            self.block(rest)

        flow.branch(self, goes_on, run, dead=dead)

    def _dead_after(self, statement: ast.AST) -> set[Slot]:
        return self.scope.dead(self.scope.liveness.after.get(statement, ()))

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Nonlocal = _Global = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        if len(node.targets) > 1 or not isinstance(node.targets[0], ast.Subscript):
            value = arrays.stored(self, value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, arrays.stored(self, self.visit(node.value)))

    def assign(self, target: ast.expr, value: Any) -> None:
        _refuse_iterators(value)
        match target:
            case ast.Name():
                self.scope.store(self, target.id, value)
            case ast.Attribute():
                objects.set_attribute(self, self.visit(target.value), target.attr, value)
            case ast.Subscript():
                objects.set_item(self, self.visit(target.value), self.visit(target.slice), value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                items = flow.cases(self, partial(self._taken_apart, parts), value)
                for part, item in zip(parts, items):
                    self.assign(
                        getattr(part, "value", part) if type(part) is ast.Starred else part, item
                    )

    def _taken_apart(self, targets: list[ast.expr], value: Any) -> tuple[Any, ...]:
        star = next((i for i, x in enumerate(targets) if isinstance(x, ast.Starred)), None)
        items = unpacked(self, value, len(targets) if star is None else None)
        if star is not None:
            end = len(items) - (len(targets) - star - 1)
            self.check(end >= star, "it unpacks the wrong number of values")
            items[star:end] = [lists.new(self, items[star:end])]
        return tuple(items)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, name = node.target, OPERATORS[type(node.op)]
        updated = lambda old: operators.update(self, name, old, self.visit(node.value))
        if isinstance(target, ast.Name):
            return self.assign(target, updated(self.scope.load(self, target.id)))
        owner = arrays.stored(self, self.visit(target.value))
        if isinstance(target, ast.Attribute):
            value = updated(objects.attribute(self, owner, target.attr))
            return objects.set_attribute(self, owner, target.attr, value)
        index = arrays.stored(self, self.visit(target.slice))
        old = objects.get_item(self, owner, index)
        if (value := updated(old)) is not old or type(owner) is not View:
            objects.set_item(self, owner, index, value)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.visit(target)
                self.assign(target, UNBOUND)
            elif isinstance(target, ast.Subscript):
                pop = objects.attribute(self, self.visit(target.value), "pop")
                self.call(pop, self.visit(target.slice))
            else:
                raise Unstageable("it deletes an attribute")

    def _If(self, node: ast.If) -> None:
        then, otherwise = (partial(self.block, arm) for arm in (node.body, node.orelse))
        flow.branch(self, self.test(node.test), then, otherwise, dead=self._dead_after(node))

    def test(self, node: ast.expr) -> Truth:
        """The truth of a condition."""
        self.has_branches = True
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.out.test("logical_not", self.test(node.operand))
        if not isinstance(node, ast.BoolOp):
            return truth(self, self.visit(node))
        result, is_or = self.test(node.values[0]), isinstance(node.op, ast.Or)
        for value in node.values[1:]:
            is_open = self.out.test("logical_not", result) if is_or else result
            next_test = partial(lambda part: python_bool(self.test(part)), value)
            result = truth(self, flow.branch(self, is_open, next_test, lambda: is_or))
        return result

    def _Match(self, node: ast.Match) -> None:
        def starting_at(i: int) -> None:
            for case in node.cases[i : i + 1]:
                found = self._matches(case.pattern, subject)
                if case.guard is not None:
                    guard = partial(lambda x: python_bool(self.test(x)), case.guard)
                    found = truth(self, flow.branch(self, found, guard, lambda: False))
                flow.branch(
                    self, found, partial(self.block, case.body), partial(starting_at, i + 1)
                )

        subject, self.has_branches = arrays.stored(self, self.visit(node.subject)), True
        starting_at(0)

    def _matches(self, pattern: ast.pattern, subject: Any) -> Truth:
        match pattern:
            case ast.MatchValue(value):
                return truth(self, self._compare(ast.Eq(), subject, self.visit(value)))
            case ast.MatchSingleton(value):
                return truth(self, self._compare(ast.Is(), subject, value))
            case ast.MatchOr(parts):
                found = [self._matches(part, subject) for part in parts]
                return reduce(partial(self.out.test, "logical_or"), found)
            case ast.MatchAs(None, None):
                return True
        raise Unstageable("it matches a pattern that binds a name")

    def _Assert(self, node: ast.Assert) -> None:
        self.check(not __debug__ or self.test(node.test), "an assertion fails")

    def _Raise(self, node: ast.Raise) -> None:
        raise Unstageable("it raises an exception")

    def _Try(self, node: ast.Try) -> None:
        """An iteration that raises is left to Python, so no handler is ever needed here."""
        if node.finalbody:
            raise Unstageable("it has a finally clause")
        self.tell_types()  # only Python's own numbers raise ZeroDivisionError
        self.block(node.body + node.orelse)

    def _With(self, node: ast.With) -> None:
        for item in node.items:
            match item:
                case ast.withitem(ast.Call(callee, [], keywords), None):
                    is_known = self.visit(callee) is np.errstate
                case _:
                    is_known = False
            if not is_known:
                raise Unstageable("it has a with statement")
            if any(self.visit(k.value) not in ("ignore", "warn") for k in keywords):
                raise Unstageable("it asks NumPy to raise floating-point errors")
        self.block(node.body)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unstageable("it applies a decorator")
        self.scope.store(self, node.name, self._Lambda(node))

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, package = _module(alias.name), alias.name.partition(".")[0]
            self.scope.store(
                self, alias.asname or package, module if alias.asname else _module(package)
            )

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = _module("." * node.level + (node.module or ""))
        for alias in node.names:
            value = objects.attribute(self, module, alias.name)
            self.scope.store(self, alias.asname or alias.name, value)

    def _Return(self, node: ast.Return) -> None:
        value = arrays.stored(self, node.value and self.visit(node.value))
        self.state.update(
            dict.fromkeys(self.scope.dead(self.scope.liveness.after.get(node, ())), DEAD)
        )
        self.state[self.result_slot] = value
        flow.jump(self, Jump.RETURN)

    @property
    def result_slot(self) -> Slot:
        return Slot(self.scope.owner if self._inlined else "function", RESULT)

    def _Break(self, node: ast.Break) -> None:
        flow.jump(self, Jump.BREAK)

    def _Continue(self, node: ast.Continue) -> None:
        flow.jump(self, Jump.CONTINUE)

    # Loops.

    def iteration(self, node: ast.For | ast.While) -> None:
        """The body of a loop, after which a `continue` is no longer pending."""
        self.block(node.body)
        code = flow.pending_jump(self)
        is_over = self.out.test("less", int(Jump.CONTINUE), code) if _may_leave(node) else False
        self.state[PENDING_JUMP] = python_int(self.out.choose(is_over, code, 0))

    def _For(self, node: ast.For) -> None:
        def body(item: Any) -> None:
            self.assign(node.target, item)
            self.iteration(node)

        dead = self.scope.dead(self.scope.liveness.head[node])
        flow.cases(
            self, lambda x: for_each(self, steps_of(self, x), body, dead), self.visit(node.iter)
        )
        self._after_loop(node)

    def _While(self, node: ast.While) -> None:
        dead = self.scope.dead(self.scope.liveness.head[node])

        def body(_: Any) -> None:
            arms = partial(self.iteration, node), partial(flow.jump, self, Jump.DONE)
            flow.branch(self, self.test(node.test), *arms, dead=dead)

        self.state[PENDING_JUMP] = python_int(flow.loop(self, ENDLESS, body, dead))
        self._after_loop(node)

    def _after_loop(self, node: ast.For | ast.While) -> None:
        out, ending = self.out, flow.pending_jump(self)
        has_return = any(isinstance(x, ast.Return) for x in own_nodes(node.body))
        returns = has_return and out.test("equal", ending, int(Jump.RETURN))
        self.state[PENDING_JUMP] = python_int(out.choose(returns, int(Jump.RETURN), 0))
        if node.orelse:
            is_whole = out.test("less", ending, int(Jump.BREAK))
            self._unless_jumped(is_whole, node.orelse, self._dead_after(node))

    # Comprehensions.

    def comprehension(self, node: Any, first: Any) -> Any:
        """The value of a list comprehension, or of a call on a generator, over `first`."""
        return (
            self._ListComp(node, first)
            if isinstance(node, ast.ListComp)
            else self._Call(node, first)
        )

    def _GeneratorExp(self, node: Any, first: Any = UNBOUND) -> Generator:
        """Only a builtin that uses it up at once gets one: see `_Call`."""
        outer = self.scope
        first = self.visit(node.generators[0].iter) if first is UNBOUND else first

        def level(clauses: list[Any], use: Callable[[Thunk], None], iterable: Any) -> None:
            def body(item: Any) -> None:
                self.assign(clauses[0].target, item)
                passing(clauses[0].ifs)

            def passing(tests: list[ast.expr]) -> None:
                if tests:
                    flow.branch(self, self.test(tests[0]), partial(passing, tests[1:]))
                elif clauses[1:]:
                    level(clauses[1:], use, self.visit(clauses[1].iter))
                else:
                    use(partial(self._element, node))

            dead = [Slot(self.scope.owner, name) for name in assigned([clauses[0].target])]
            flow.cases(
                self, lambda x: for_each(self, steps_of(self, x), body, dead, lists.SHORT), iterable
            )

        return Generator(
            lambda use: self._in_comprehension(outer, node, level, node.generators, use, first)
        )

    def _element(self, node: Any) -> Any:
        if isinstance(node, ast.DictComp):
            return self.visit(node.key), self.visit(node.value)
        return self.visit(node.elt)

    def _in_comprehension(self, outer: Scope, node: Any, function: Any, *args: Any) -> Any:
        if any(isinstance(x, ast.NamedExpr) for x in ast.walk(node)) or any(
            clause.is_async for clause in node.generators
        ):
            raise Unstageable("a comprehension in it assigns a name")
        names = frozenset(assigned([clause.target for clause in node.generators]))
        before, self.scope = self.scope, replace(outer, owner=self.key(), names=names, parent=outer)
        try:
            self.state.update({Slot(self.scope.owner, name): UNBOUND for name in names})
            return function(*args)
        finally:
            self.scope = before

    def _ListComp(self, node: ast.ListComp, first: Any = UNBOUND) -> Any:
        clause, fresh = node.generators[0], isinstance(node.elt, _FRESH)
        first = self.visit(clause.iter) if first is UNBOUND else first
        return flow.cases(self, partial(self._list_of, node, clause, fresh), first)

    def _list_of(self, node: ast.ListComp, clause: Any, fresh: bool, first: Any) -> Any:
        steps = steps_of(self, first)
        if clause.ifs or node.generators[1:] or is_unrolled(self, steps, lists.SHORT):
            result = lists.new(self, ())
            add = lambda element: lists.append(self, result, element(), fresh)
            self._GeneratorExp(node, steps).run(add)
            return result
        view = lists.reserved(self, steps.count, self.key())

        def body(index: Any) -> None:
            self.assign(clause.target, steps.item(index))
            element = self.visit(node.elt)
            flow.cases(self, lambda x: lists.place(self, view, index, x, fresh), element)

        def run() -> None:
            dead = [Slot(self.scope.owner, name) for name in self.scope.names]
            flow.loop(self, steps.count, body, dead)

        self._in_comprehension(self.scope, node, run)
        return view

    # Other expressions.

    def _Constant(self, node: ast.Constant) -> Any:
        return self.imported(node.value)

    def _Name(self, node: ast.Name) -> Any:
        return self.scope.load(self, node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = arrays.stored(self, self.visit(node.value))
        self.assign(node.target, value)
        return value

    def _Attribute(self, node: ast.Attribute) -> Any:
        return objects.attribute(self, self.visit(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        return objects.get_item(self, self.visit(node.value), self.visit(node.slice))

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.GeneratorExp):
                raise Unstageable("it hands a generator to a function")
            if isinstance(node, ast.Starred):
                items += unpacked(self, self.visit(node.value))
            else:
                items.append(self.visit(node))
        return tuple(items)

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return self._items(node.elts)

    def _List(self, node: ast.List) -> Any:
        return lists.new(self, self._items(node.elts))

    def _operand(self, node: ast.expr) -> Any:
        """The right side of a comparison, where a set can only be looked into."""
        if not isinstance(node, ast.Set):
            return self.visit(node)
        return frozenset(objects.dict_key(self, item) for item in self._items(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        if None in node.keys:
            raise Unstageable("it merges dicts")
        pairs = zip(node.keys, node.values)
        entries = {objects.dict_key(self, self.visit(key)): self.visit(x) for key, x in pairs}
        return objects.new_dict(self, entries)

    def _DictComp(self, node: ast.DictComp) -> Any:
        result = objects.new_dict(self, {})
        add = lambda element: objects.set_item(self, result, *element())
        self._GeneratorExp(node).run(add)
        return result

    def _BinOp(self, node: ast.BinOp) -> Any:
        return operate(
            self, OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right)
        )

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return python_bool(self.test(node))
        return operate(self, _UNARY[type(node.op)], self.visit(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        self.has_branches = True

        def starting_at(i: int) -> Any:
            value = arrays.stored(self, self.visit(node.values[i]))
            if i == len(node.values) - 1:
                return value
            is_open = truth(self, value)
            if isinstance(node.op, ast.Or):
                is_open = self.out.test("logical_not", is_open)
            return flow.branch(self, is_open, partial(starting_at, i + 1), lambda: value)

        return starting_at(0)

    def _IfExp(self, node: ast.IfExp) -> Any:
        then, otherwise = (partial(self.visit, arm) for arm in (node.body, node.orelse))
        return flow.branch(self, self.test(node.test), then, otherwise)

    def _Compare(self, node: ast.Compare) -> Any:
        def starting_at(i: int, left: Any) -> Any:
            right = self._operand(node.comparators[i])
            if i == len(node.ops) - 1:
                return self._compare(node.ops[i], left, right)
            right = arrays.stored(self, right)
            result = arrays.stored(self, self._compare(node.ops[i], left, right))
            return flow.branch(
                self, truth(self, result), lambda: starting_at(i + 1, right), lambda: result
            )

        return starting_at(0, self.visit(node.left))

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if type(op) in _COMPARISONS:
            return operate(self, _COMPARISONS[type(op)], left, right)
        if isinstance(op, ast.Is | ast.IsNot):
            found = flow.cases(self, partial(operators.identical, self), left, right)
        else:
            found = flow.cases(self, partial(operators.contains, self), right, left)
        if isinstance(op, ast.Is | ast.In):
            return found
        return python_bool(self.out.test("logical_not", truth(self, found)))

    def _Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in ast.walk(node)):
            raise Unstageable("it defines a generator")
        scope: Scope | None = self.scope
        while scope is not None:
            scope.is_captured, scope = True, scope.parent
        parameters = node.args
        pairs = zip(parameters.kwonlyargs, parameters.kw_defaults)
        named = {arg.arg: self.visit(value) for arg, value in pairs if value is not None}
        defaults = defaults_of(parameters, self._items(parameters.defaults), named)
        defaults = dict(zip(defaults, arrays.stored(self, tuple(defaults.values()))))
        return Closure(self.key(), len(self.loops), node, self.scope, defaults)

    def _Call(self, node: ast.Call, first: Any = UNBOUND) -> Any:
        callee, given = self.visit(node.func), node.args
        if callee is super and not given:
            return objects.Super(self.scope.load(self, "__class__"), self.scope.first_argument)
        if given and isinstance(given[0], ast.GeneratorExp) and _consumes(callee):
            args = self._GeneratorExp(given[0], first), *self._items(given[1:])
        else:
            args = self._items(given)
        kwargs = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            if keyword.arg is not None:
                kwargs[keyword.arg] = value
            elif objects.class_of(value) is dict:
                keys = objects.item_slot(self, value, KEYS)
                kwargs.update({key: objects.item_slot(self, value, key) for key in keys})
            else:
                raise Unstageable("it spreads a mapping that is no dict")
        return self.call(callee, *args, **kwargs)


def _refuse_iterators(value: Any) -> None:
    """One that has a name could be used twice, and would be empty the second time."""
    if type(value) is Generator or (type(value) is Steps and not value.is_range):
        raise Unstageable("it gives a name to an iterator")
    for part in value if type(value) is tuple else ():
        _refuse_iterators(part)


def _module(name: str) -> Any:
    """Only that of a library, whose attributes need no guards of their own."""
    module = sys.modules.get(name)
    if module is None or origin_of(module) is USER:
        raise Unstageable(f"it imports {name}")
    return module


def _consumes(callee: Any) -> bool:
    name = getattr(callee, "__name__", None) if is_static(callee) else None
    return name in (*CONSUMERS, "prod") and callee.__module__ in ("builtins", "math")


def _may_leave(loop: ast.For | ast.While) -> bool:
    return any(isinstance(node, ast.Break | ast.Return) for node in own_nodes(loop.body))


def _category(node: ast.AST) -> str:
    return "statement" if isinstance(node, ast.stmt) else "expression"
