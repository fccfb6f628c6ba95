"""`grad` and its relatives. They take and return plain NumPy values, and nest in each other."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from autodiff.follow.scope import outlive, scoped
from autodiff.tape import duplicate, pytrees
from autodiff.tape.context import restoring, unrolled_loops
from autodiff.tape.extend import (
    Linearization,
    Port,
    check_differentiable,
    dense_jacobian,
    jacobian_dtype,
    seed_for,
)
from autodiff.transforms.differentiable import call_in_block
from autodiff.transforms.evaluation import Argnums, Evaluation, like, plain
from autodiff.transforms.probing.settling import evaluate
from autodiff.transforms.sparse import Colourings, sparse_blocks
from autodiff.wrapper import transformed
from gradients.errors import Line, calling_site, refusal
from gradients.operation import Array
from gradients.rules.arithmetic import cast

P = ParamSpec("P")
R = TypeVar("R")


def differentiable(f: Callable[P, R]) -> Callable[P, R]:
    """`f` with its calls followed, for use inside a GradientTape. The transforms do this for you.

    Examples:
        >>> def model(x):
        ...     out = np.zeros(2)
        ...     out[0] = math.exp(x)
        ...     return out.sum()
        >>> with ad.GradientTape() as tape:
        ...     x = tape.watch(0.0)
        ...     y = ad.differentiable(model)(x)
        >>> tape.gradient(y, x).numpy()
        np.float64(1.0)
    """
    return transformed(_differentiable, f)


def _differentiable(f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return call_in_block(f, args, kwargs)


def grad(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The gradient of `f`, which returns one real number.

    Args:
        argnums: Which positional argument to differentiate by; with several, the result is a
            tuple. An argument is a float, an array, a pandas Series or DataFrame, or a pytree of
            them in tuples, lists, dicts and dataclasses.
        has_aux: `f` returns `(value, aux)`, and the result is `(gradient, aux)`.

    Examples:
        >>> ad.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
        array([2., 4.])
    """
    return _described(transformed(_grad, f, argnums, has_aux), "The gradient", f)


def _described(derivative: Any, what: str, f: Any) -> Any:
    """`derivative`, with a docstring that says what it is before it repeats that of `f`."""
    name = getattr(f, "__name__", "a function")
    derivative.__doc__ = f"{what} of {name}.\n\n{f.__doc__ or ''}".strip()
    return derivative


def _grad(f: Any, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    value, gradient = _value_and_grad(f, argnums, has_aux, args, kwargs)
    return (gradient, value[1]) if has_aux else gradient


def value_and_grad(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """Like `grad`, but returns `(value, gradient)`: scipy.optimize's `fun` with `jac=True`.

    With `has_aux`, it returns `((value, aux), gradient)`.

    Examples:
        >>> ad.value_and_grad(lambda x: x**2)(3.0)
        (np.float64(9.0), np.float64(6.0))
    """
    return _described(
        transformed(_value_and_grad, f, argnums, has_aux), "The value and gradient", f
    )


def _value_and_grad(
    f: Any, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    run = evaluate(f, argnums, args, kwargs, has_aux)
    value = run.output
    if issubclass(type(value), (tuple, list, dict)) or getattr(value, "shape", ()) != ():
        _refuse_result(run.typed(pytrees.flatten(value)[0]))
    if type(value) is int:
        value = float(value)  # `return 0` on one branch
    check_differentiable(value, "target")
    grads = run.pull_back_once([seed_for(value, None)])
    if grads and all(grad is None for grad in grads):
        line = Line.at(calling_site())
        message = "The result does not depend on the arguments, so the gradient is zero."
        warnings.warn_explicit(message, UserWarning, line.filename, line.number)
    value = run.typed([value])
    value = (value, plain(run.aux)) if has_aux else value
    return run.returned(value), run.gradients(grads)


def _refuse_result(value: Any) -> NoReturn:
    found = f"shape {value.shape}" if hasattr(value, "shape") else f"a {value.__class__.__name__}"
    way_out = "Reduce it to one number, or use ad.jacobian or ad.vjp."
    if isinstance(value, tuple | list) and len(value) == 2:
        way_out += "\nTo differentiate the first item and keep the second, pass has_aux=True."
    raise refusal(
        f"A gradient needs a scalar result, but the function returned {found}.",
        way_out,
        also=TypeError,
    )


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The value `f(*primals)`, and its pullback.

    The pullback takes a cotangent shaped like the value and returns one gradient for each primal.
    It can be called any number of times.

    Examples:
        >>> value, pullback = ad.vjp(np.sin, np.zeros(2))
        >>> pullback(np.array([1.0, 2.0]))
        (array([1., 2.]),)
    """
    return scoped(_vjp, f, primals)


def _vjp(f: Any, primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    run = evaluate(f, range(len(primals)), primals, {}, persistent=True)
    linearization, (targets, nesting, value) = run.linearize(), _results(run)
    outlive(run.tape.recorder)

    @restoring
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        weights = pytrees.leaves_like(nesting, cotangent, "The cotangent")
        seeds = [
            None if weight is None else seed_for(target, weight, "A cotangent")
            for target, weight in zip(targets, weights)
        ]
        return run.gradients(linearization.pullback(seeds))

    return value, pullback


def _results(run: Evaluation) -> tuple[list[Array], Any, Any]:
    """The targets, their nesting, and a copy of them that the caller may edit."""
    targets = pytrees.flatten(run.output)[0]
    return targets, run.structure, run.returned(run.typed(map(duplicate, targets)))


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The value `f(*primals)`, and its derivative along `tangents`, one for each primal.

    This is forward mode: its memory does not grow with the length of the computation.

    Examples:
        >>> ad.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
        (np.float64(6.0), np.float64(3.0))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise refusal(
            "primals and tangents must be tuples, with one entry for each argument.",
            "Write ad.jvp(f, (x,), (v,)).",
            also=TypeError,
        )
    return scoped(_jvp, f, primals, tangents)


def _jvp(f: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    run = evaluate(f, range(len(primals)), primals, {}, persistent=True, tangents=tuple(tangents))
    linearization, (targets, nesting, value) = run.linearize(), _results(run)
    if run.stream is not None and run.stream.has_dropped:
        found = run.stream.results
    elif linearization.is_linear():
        given = (
            run.stream.tangents
            if run.stream is not None
            else run.directions(tuple(tangents), "A tangent")
        )
        found = linearization.pushforward(given)
    else:
        raise refusal(
            "A custom gradient is not linear in its cotangent, so it has no forward "
            "derivative. It may clip the cotangent, or pass it through stop_gradient.",
            "Use ad.vjp or ad.jacobian.",
        )
    return value, run.returned(nesting.unflatten(map(like, found, targets)))


def jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Callable[P, Any]:
    """The Jacobian of `f`: the axes of its result, then those of the argument.

    `f` is called once. Its rows or its columns, whichever are fewer, are then found many at a time.
    A nested result holds, at each leaf, a pytree like the argument. It fits scipy.optimize's `jac`.

    Args:
        sparse: Return a `scipy.sparse.csr_array`, with a row for each entry of the result and a
            column for each entry of the argument. Its pattern is found from what `f` does.

    Examples:
        >>> ad.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
        array([[4., 0.],
               [3., 2.]])
        >>> ad.jacobian(np.diff, sparse=True)(np.zeros(1000)).nnz
        1998
    """
    blocks = partial(sparse_blocks, False, Colourings()) if sparse else _dense_blocks
    return _described(transformed(_jacobian, f, argnums, has_aux, blocks), "The Jacobian", f)


def _jacobian(f: Any, argnums: Argnums, has_aux: bool, blocks: Any, args: Any, kwargs: Any) -> Any:
    with nullcontext() if blocks is _dense_blocks else unrolled_loops():  # for their patterns
        run = evaluate(f, argnums, args, kwargs, has_aux, persistent=True)
    targets, nesting = pytrees.flatten(run.output)[0], run.structure
    for target in targets:
        check_differentiable(target, "target")
    result = nesting.unflatten(map(run.nesting.unflatten, blocks(run.linearize())))
    return run.returned((result, plain(run.aux)) if has_aux else result)


def _dense_blocks(linear: Linearization) -> list[list[Array]]:
    rows = zip(linear.targets, dense_jacobian(linear))
    return [list(map(partial(_block, target), linear.sources, row)) for target, row in rows]


def _block(target: Port, source: Port, block: Array | None) -> Array:
    dtype = jacobian_dtype(target, source)
    block = np.zeros(target.shape + source.shape, dtype) if block is None else block
    return plain(cast(block if block.ndim else block[()], dtype))


def hessian(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Callable[P, Any]:
    """The second derivatives of `f`, which returns one real number: scipy.optimize's `hess`.

    Args:
        sparse: Return a `scipy.sparse.csr_array`, as `jacobian` does.

    Examples:
        >>> ad.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 2.0]))
        array([[4., 2.],
               [2., 0.]])
    """
    blocks = partial(sparse_blocks, True, Colourings()) if sparse else _dense_blocks
    return _described(transformed(_hessian, f, argnums, has_aux, blocks), "The Hessian", f)


def _hessian(f: Any, argnums: Argnums, has_aux: bool, blocks: Any, args: Any, kwargs: Any) -> Any:
    gradient = transformed(_grad, f, argnums, has_aux)
    return _jacobian(gradient, argnums, has_aux, blocks, args, kwargs)


def hvp(f: Callable[..., Any]) -> Callable[..., Any]:
    """`hvp(f)(x, v, *args)` is the Hessian of `f` at `x` times `v`: scipy.optimize's `hessp`.

    It costs a few gradients, and never forms the Hessian.

    Examples:
        >>> ad.hvp(lambda x: np.sum(x**3))(np.array([1.0, 2.0]), np.array([1.0, 0.0]))
        array([6., 0.])
    """
    product = _described(transformed(_hvp, f), "A vector times the Hessian", f)
    product.__signature__ = inspect.signature(lambda x, v, /, *args, **kwargs: None)
    return product


def _hvp(f: Any, args: Any, kwargs: Any) -> Any:
    if len(args) < 2:
        raise refusal(
            "A Hessian-vector product needs a point and a vector.",
            "Write ad.hvp(f)(x, v, *args).",
            also=TypeError,
        )
    x, v, *rest = args
    run = evaluate(transformed(_grad, f, 0, False), 0, (x, *rest), kwargs)
    seeds = run.directions(v, "The vector")
    return run.gradients(run.pull_back_once(seeds))
