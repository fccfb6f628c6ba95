"""Expressions: formulas in Python's notation, which a Builder turns into steps or scalar code."""

from typing import Any, Protocol

import numpy as np

from autodiff.compiler.ir.steps import BOOL

PREDICATES = frozenset({"less", "less_equal", "equal", "not_equal"})


class Builder(Protocol):
    """What an Expression calls to make its operations and constants."""

    def operation(self, name: str, dtype: np.dtype, *operands: Any) -> Any: ...

    def constant(self, value: Any, dtype: np.dtype) -> Any: ...


class Expression:
    """A value of one dtype. Python numbers beside it take that dtype."""

    __slots__ = ("builder", "dtype", "value")
    __array_ufunc__ = None

    def __init__(self, builder: Builder, value: Any, dtype: np.dtype) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    def like(self, other: Any) -> "Expression":
        if isinstance(other, Expression):
            return other
        return Expression(self.builder, self.builder.constant(other, self.dtype), self.dtype)

    def apply(self, name: str, *others: Any, dtype: np.dtype | None = None) -> "Expression":
        dtype = dtype or (BOOL if name in PREDICATES else self.dtype)
        operands = [self.value, *(self.like(other).value for other in others)]
        return Expression(self.builder, self.builder.operation(name, dtype, *operands), dtype)

    def to(self, dtype: np.dtype) -> "Expression":
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def choose(self, yes: Any, no: Any) -> "Expression":
        model = yes if isinstance(yes, Expression) else no
        return self.apply("select", model.like(yes), model.like(no), dtype=model.dtype)

    def equals(self, other: Any) -> "Expression":
        return self.apply("equal", other)

    def differs(self, other: Any) -> "Expression":
        return self.apply("not_equal", other)

    def __add__(self, other: Any) -> "Expression":
        return self.apply("add", other)

    def __sub__(self, other: Any) -> "Expression":
        return self.apply("subtract", other)

    def __rsub__(self, other: Any) -> "Expression":
        return self.like(other) - self

    def __mul__(self, other: Any) -> "Expression":
        return self.apply("multiply", other)

    def __truediv__(self, other: Any) -> "Expression":
        return self.apply("divide", other)

    def __rtruediv__(self, other: Any) -> "Expression":
        return self.like(other) / self

    def __and__(self, other: Any) -> "Expression":
        return self.apply("and", other)

    def __or__(self, other: Any) -> "Expression":
        return self.apply("or", other)

    def __invert__(self) -> "Expression":
        return self.apply("xor", -1)

    def __neg__(self) -> "Expression":
        return self.apply("negative")

    def __abs__(self) -> "Expression":
        return self.apply("absolute")

    def __lt__(self, other: Any) -> "Expression":
        return self.apply("less", other)

    def __le__(self, other: Any) -> "Expression":
        return self.apply("less_equal", other)

    def __gt__(self, other: Any) -> "Expression":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Expression":
        return self.like(other) <= self

    __radd__, __rmul__ = __add__, __mul__
