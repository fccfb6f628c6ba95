"""`definition_of` gives the tree of a function's code, whether or not it has source."""

import ast

import numpy as np

import autodiff as ad
from autodiff.follow.source import definition_of
from tests.follow.tools import sourceless


class _Model:
    @staticmethod
    def step(__rate, state):
        return state.__value * __rate + state.__dict__


def test_private_names_are_mangled_and_lines_are_true():
    code = _Model.step.__code__
    (statement,) = definition_of(code).body
    assert ast.unparse(statement) == "return state._Model__value * _Model__rate + state.__dict__"
    assert statement.lineno == code.co_firstlineno + 2


def test_lambdas_on_one_line_are_told_apart():
    first, second = lambda x: x + 1, lambda x: lambda y: x * y
    texts = [ast.unparse(definition_of(f.__code__).body) for f in (first, second, second(1))]
    assert texts == ["x + 1", "lambda y: x * y", "x * y"]


def test_instrumented_code_has_the_definition_of_its_original():
    def make(x):
        return lambda: np.sin(x)

    made = ad.differentiable(make)(1.0)
    assert ast.unparse(definition_of(made.__code__)) == "lambda: np.sin(x)"


def test_a_function_without_source_has_one_too():
    f = sourceless("def f(x):\n for i in range(3):\n  x = x * 2\n assert x\n return x")
    nodes = list(ast.walk(definition_of(f.__code__)))
    assert [node.lineno for node in nodes if type(node) is ast.BinOp] == [3]
    assert any(type(node) is ast.For for node in nodes)
    assert AssertionError in [node.value for node in nodes if type(node) is ast.Constant]


def test_a_generator_expression_has_none():
    assert definition_of((x for x in ()).gi_code) is None
