"""Bounds and constraints, in each form that SciPy takes, as the rows of one Problem."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.scipy.optimize.objects import Fields, Matrix, MatrixFunction, packed
from autodiff.overloads.scipy.sparse.arithmetic import apply_to
from autodiff.overloads.solving.optima import Problem, as_optimum
from autodiff.overloads.solving.roots import as_root, gradient_of
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.tools import inexact
from autodiff.staging.function import Function
from autodiff.tape import detached, pytrees
from gradients.operation import Array


class Term(NamedTuple):
    """An objective or some constraints: the first result of `function(x, *inputs)`."""

    function: Function
    inputs: Sequence[Array]
    limits: Sequence[Any] = ()

    @classmethod
    def of(cls, function: UserFunction, *limits: Any) -> "Term":
        return cls(function.callback, function.callback.tensors(), limits)

    @classmethod
    def linear(cls, matrix: Any, *limits: Any) -> "Term":
        """The product with a dense or a sparse matrix, which may be packed."""
        matrix = packed(matrix)
        if type(matrix) is not Matrix:
            return cls(Function(lambda x, a: [a @ x]), [inexact(matrix)], limits)
        pattern = matrix.entries._replace(values=None)
        product = Function(lambda x, values: [apply_to(pattern._replace(values=values), x)])
        return cls(product, [inexact(matrix.entries.values)], limits)

    def at(self, x: Array) -> Array:
        return self.function.retrying(lambda: self.function.inline(x, *self.inputs)[0])


def bounds_of(bounds: Any) -> Sequence[Array]:
    """The lower and the upper bounds, from one pair for all the unknowns. Empty if none."""
    if type(bounds := packed(bounds)) is Fields:
        bounds = bounds.fields["lb"], bounds.fields["ub"]
    return [] if bounds is None else [inexact(end) for end in bounds]


def bounds_of_pairs(bounds: Any) -> Sequence[Array]:
    """The lower and the upper bounds, from a pair for each unknown, in which None is no bound."""
    if bounds is None or type(packed(bounds)) is Fields:
        return bounds_of(bounds)
    pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
    return bounds_of(list(zip(*pairs))) if pairs else []


def wrap_constraints(constraints: Any) -> list[Any]:
    """The `constraints` of `minimize` as a list, packed, with UserFunctions in them."""
    is_several = isinstance(constraints, list | tuple)
    found = packed(list(constraints) if is_several else [constraints] if constraints else [])
    return [
        each._replace(fields=_wrapped(each.fields)) if type(each) is Fields else _wrapped(each)
        for each in found
    ]


def _wrapped(fields: Any) -> Any:
    if not isinstance(fields, dict) or "fun" not in fields:
        return fields  # a linear one, or one for which SciPy raises its own error
    args = tuple(fields.get("args", ()))
    found = {name: value for name, value in fields.items() if name != "args"}
    found["fun"] = UserFunction(fields["fun"], args)
    for name, count in (("jac", 1), ("hess", 2)):
        if callable(fields.get(name)):
            found[name] = MatrixFunction(fields[name], args, None, count)
    return found


def term_of(constraint: Any) -> Term:
    """The Term of a constraint from `wrap_constraints`, once the solve is over."""
    if type(constraint) is dict:
        return Term.of(
            constraint["fun"], 0.0, 0.0 if constraint["type"].lower() == "eq" else np.inf
        )
    fields = constraint.fields
    make, source = (Term.of, "fun") if "fun" in fields else (Term.linear, "A")
    return make(fields[source], fields["lb"], fields["ub"])


def optimum(
    x: Array,
    objective: Term,
    bounds: Sequence[Array],
    constraints: Sequence[Term],
    scale: Array,
    doubtful: bool = False,
    reach: float = 1e-3,
) -> Array:
    """A solver's `x`, with the derivative of the optimum. See `as_root` and `Problem`."""
    if not bounds and not constraints:
        return as_root(x, gradient_of(objective.function), objective.inputs, scale, doubtful)
    functions, shape = [term.function for term in (objective, *constraints)], np.shape(x)
    sizes = [np.size(x), *[np.size(term.at(detached(x))) for term in constraints]]
    pairs = [bounds or (-np.inf, np.inf), *[term.limits for term in constraints]]
    inputs = [list(term.inputs) for term in (objective, *constraints)]
    parameters, nesting = pytrees.flatten((inputs, [list(map(inexact, pair)) for pair in pairs]))

    def values(x: Array, *parameters: Array) -> list[Array]:
        x, (inputs, _) = np.reshape(x, shape)[()], nesting.unflatten(parameters)
        found = [function.inline(x, *given)[0] for function, given in zip(functions, inputs)]
        return [np.concatenate([np.ravel(each) for each in found], dtype=float)]

    def limits(*parameters: Array) -> list[Array]:
        return [
            np.concatenate([np.broadcast_to(np.ravel(end), size) for end, size in zip(ends, sizes)])
            for ends in zip(*nesting.unflatten(parameters)[1])
        ]

    problem = Problem(Function(values, *functions), limits, reach)
    return as_optimum(x, problem, parameters, scale, doubtful)
