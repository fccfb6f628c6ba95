"""Numba: a compiled function that gets a watched value is followed through its Python source.

Numba freezes globals, wraps integers and has a random generator of its own. So the compiled
function is called too, on copies, and the call is refused unless the two agree.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import combinations
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autodiff.follow import hooks
from autodiff.follow.escape import globals_named
from autodiff.follow.scalars import lifted_scalars
from autodiff.follow.source import is_instrumented, original_of
from autodiff.overloads.opaque import call_plain, call_traced
from autodiff.tape import (
    Tensor,
    as_operand,
    assign,
    concretise,
    concretise_unguarded,
    lift,
    snapshot,
    walker,
    wrap,
)
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import (
    context,
    is_tracing,
    note_effect,
    present_follower,
    remembered,
    unfollowed,
)
from gradients.errors import AutodiffError, refusal
from gradients.origins import numba_kernel

_DECORATORS = ("numba.core.decorators", "numba.np.ufunc.decorators")
_IMPURE = frozenset({"random", "print", "objmode"})
_NOISE = 1024  # what rounding may be worth, in units in the last place
_MARGIN = 16  # how much larger than its response to such noise a difference may be


class _Source(NamedTuple):
    """The Python function of a compiled one, and what it and those that it names may use."""

    kernel: FunctionType
    is_impure: bool  # they draw random numbers, or print
    types: list[Any]  # Numba's scalar types, which NumPy does not take as dtypes
    functions: list[FunctionType]  # the kernel, and those that it names


class _Nesting(threading.local):
    """Whether this thread is in the source of a compiled function, whose check covers all in it."""

    inside = False


_nesting = _Nesting()


def is_ufunc(callee: Any) -> bool:
    return hasattr(type(callee), "nin")


def replacement(callee: Any) -> Callable[..., Any] | None:
    """What followed code calls in the place of one of Numba's callables. None for any other."""
    if "numba" not in sys.modules:
        return None
    if callee is getattr(sys.modules["numba"], "prange", None):
        return present_follower().resolve(range)  # type: ignore[no-any-return]
    if type(callee) is FunctionType:
        is_decorator = callee.__globals__.get("__name__") in _DECORATORS
        return partial(_decorate, callee) if is_decorator else None
    kernel = numba_kernel(callee)
    return kernel and partial(_call, callee, _survey(kernel))


def _decorate(decorator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Numba cannot compile instrumented code, nor a closure over Tensors."""
    function = args[0] if args else None
    if type(function) is FunctionType and is_instrumented(function.__code__):
        if (
            scan(map(walker.parts, function.__closure__ or ()))
            and "ufunc" not in decorator.__module__
        ):
            return function
        function.__code__ = original_of(function.__code__)
    note_effect("it applies one of Numba's decorators\nDefine that function beforehand.")
    return unfollowed(decorator, *args, **kwargs)


def _named(function: FunctionType) -> list[Any]:
    """What the globals and the closure of `function` hold."""
    cells = [x for cell in function.__closure__ or () for x in walker.parts(cell)]
    return [space[name] for space, name in globals_named(function)] + cells


def _survey(kernel: FunctionType) -> _Source:
    def called(function: FunctionType) -> list[FunctionType]:
        return list(filter(None, map(numba_kernel, _named(function))))

    functions = list(walker.walk([kernel], called))
    scalars = sys.modules["numba"].types.Number, sys.modules["numba"].types.Boolean
    types = [x for function in functions for x in _named(function) if issubclass(type(x), scalars)]
    is_impure = any(_IMPURE.intersection(x.__code__.co_names) for x in functions)
    return _Source(kernel, is_impure, types, functions)


def _call(compiled: Any, source: _Source, /, *args: Any, **kwargs: Any) -> Any:
    kernel, is_impure = source.kernel, source.is_impure
    if context.follower is None:
        return compiled(*args, **kwargs)
    if _nesting.inside and not is_ufunc(compiled):
        return context.follower.resolve(kernel)(*args, **kwargs)
    if is_impure:
        note_effect(f"Numba's {kernel.__name__} draws or prints\nDo that outside Numba.")
    objects: list[Any] = []
    holds = scan((*args, *kwargs.values()), objects)
    if holds is Holds.TRACED and is_tracing() and not (is_impure or objects):
        if (result := call_traced(compiled, args, kwargs)) is not NotImplemented:
            return result
    if holds < Holds.TRACED and not _nesting.inside:
        if objects:
            note_effect(f"Numba's {kernel.__name__} gets an object\nPass arrays and numbers.")
        return call_plain(compiled, args, kwargs)
    return _follow_and_check(compiled, source, args, kwargs)


def _follow_and_check(compiled: Any, source: _Source, args: Any, kwargs: Any) -> Any:
    kernel, is_impure = source.kernel, source.is_impure
    before = _copied((args, kwargs))
    try:
        expected = _run(compiled, before)
    except Exception:
        walker.mapped((args, kwargs), concretise)  # if this is caught, the path depends on them
        raise
    try:
        with _inside(source):
            if is_ufunc(compiled):
                result = _apply_ufunc(compiled, kernel, args, kwargs, expected[0])
            else:
                result = present_follower().resolve(kernel)(*args, **kwargs)
    except AutodiffError:
        raise
    except Exception as error:
        _refuse(
            f"Numba compiles {kernel.__name__}, but as Python it raises {error!r}",
            "Write it so that its py_func runs too, with its indices within bounds.",
        )
    if context.tracer is not None:
        _guard_frozen(source)
    found = _numbers((result, args, kwargs))
    if _overlap(found[len(_numbers(result)) :]):
        return result
    rerun = None if is_impure else partial(_run, compiled, before)
    if not _agrees(found, _numbers(expected), rerun):
        _refuse(
            f"{kernel.__name__} gives other numbers as Python than compiled by Numba",
            "Numba freezes the globals that it first sees, wraps integers, and has random numbers "
            "of its own.\nPass what changes, and what is drawn, as an argument.",
        )
    return result


def _guard_frozen(source: _Source) -> None:
    """What Numba froze must not be an input under `jit`: other numbers need another comparison."""
    named = tuple(x for function in source.functions for x in _named(function))
    for holder in walker.walk([named], walker.fixed_items):
        for value in walker.fixed_items(holder) or ():
            if issubclass(type(value), np.ndarray | float):
                concretise(hooks.lift(value))


def _refuse(reason: str, way_out: str) -> NoReturn:
    raise remembered(refusal(f"{reason}, so its source does not give its gradient.", way_out))


@contextmanager
def _inside(source: _Source) -> Iterator[None]:
    """A block in which Numba's types load as NumPy's, and which leaves `np.random` unmoved."""
    outer = _nesting.inside
    state = np.random.get_state(legacy=False) if source.is_impure else None
    types = {id(x): partial(_numpys_type, x) for x in source.types if id(x) not in lifted_scalars}
    try:
        _nesting.inside = True
        if types:
            hooks.inspect_loads()
            lifted_scalars.update(types)
        yield
    finally:
        _nesting.inside = outer
        for key in types:
            lifted_scalars.pop(key, None)
        if state is not None:
            np.random.set_state(state)


def _numpys_type(kind: Any) -> Any:
    return np.dtype(kind.name).type if _nesting.inside else kind


# The comparison.


def _copied(value: Any, nudge: Callable[[Any], Any] = lambda x: x) -> Any:
    """`value` with plain copies of the arrays and generators in it."""
    copies: dict[int, Any] = {}

    def copy(leaf: Any) -> Any:
        if id(leaf) not in copies:
            data = nudge(snapshot(concretise_unguarded(lift(leaf))))
            copies[id(leaf)] = deepcopy(data) if type(data) is np.random.Generator else data
        return copies[id(leaf)]

    return walker.mapped(value, copy, skip=())


def _run(compiled: Any, arguments: Any, nudge: Callable[[Any], Any] = lambda x: x) -> Any:
    """The compiled function's result, and its arguments as it leaves them."""
    args, kwargs = _copied(arguments, nudge)
    return unfollowed(compiled, *args, **kwargs), args, kwargs


def _numbers(value: Any) -> list[np.ndarray]:
    found: list[Any] = []
    walker.mapped(value, lambda x: found.append(concretise_unguarded(lift(x))), skip=())
    return [
        np.asarray(x)
        for x in found
        if isinstance(x, np.ndarray | np.number | int | float | complex | np.bool_)
    ]


def _overlap(arrays: list[np.ndarray]) -> bool:
    """Whether copies of these would behave otherwise, if one were written."""
    return any(a is not b and np.may_share_memory(a, b) for a, b in combinations(arrays, 2))


def _agrees(found: list[np.ndarray], expected: list[np.ndarray], rerun: Any) -> bool:
    """Whether they differ only by rounding. `rerun(nudge)` shows how far that is amplified."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return False
    kinds = {x.dtype for x in (*found, *expected) if x.dtype.kind in "fc"}
    epsilon = max(float(np.finfo(kind).eps) for kind in {np.dtype(float), *kinds})
    with np.errstate(all="ignore"):
        errors = list(map(_distance, found, expected))
        sizes = [_distance(x, np.where(np.isfinite(x), 0, x)) for x in expected]
        errors = [x if x > epsilon**0.5 * size else 0 for x, size in zip(errors, sizes)]
        if not any(errors) or rerun is None:
            return not any(errors)
        nearby = _numbers(rerun(partial(_nudged, _NOISE * epsilon)))
        return all(
            a.shape != b.shape or error <= _MARGIN * _distance(a, b) or error < _NOISE * epsilon
            for error, a, b in zip(errors, nearby, expected)
        )


def _nudged(step: float, value: Any) -> Any:
    is_inexact = (
        isinstance(value, np.ndarray | np.generic | float) and np.result_type(value).kind in "fc"
    )
    return value * (1 + step) if is_inexact else value


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    differs = (first != second) & ((first == first) | (second == second))
    if not differs.any():
        return 0.0
    return float(np.nan_to_num(np.abs(first[differs] * 1.0 - second[differs]), nan=np.inf).max())


# Ufuncs. The compiled call has checked the arguments, and gives the shapes and dtypes.


def _apply_ufunc(ufunc: Any, kernel: Any, args: Any, kwargs: Any, expected: Any) -> Any:
    if kwargs.keys() - {"out"}:
        _refuse(f"{kernel.__name__} gets options other than out=", "Leave them out.")
    given = kwargs.get("out", args[ufunc.nin :])
    given = given if type(given) is tuple else (given,)
    models = expected if type(expected) is tuple else (expected,)
    outputs = [wrap(np.zeros(np.shape(x), np.result_type(x))) for x in models]
    for output, target in zip(outputs, given):
        assign(output, ..., target)  # a kernel may read it, or leave parts of it alone
    inputs = [_as_array(x) for x in args[: ufunc.nin]]
    if ufunc.signature is None:
        columns = [np.broadcast_to(x, outputs[0].shape).reshape(-1) for x in inputs]
        loop = present_follower().source(_each_entry)
        loop(kernel, outputs[0].reshape(-1), *columns)
    else:
        rows = _rows(ufunc, inputs + outputs)
        present_follower().source(_each_row)(kernel, len(rows[-1]), *rows)
    for output, target in zip(outputs, given):
        assign(target, ..., output)
    results = [*given, *[x if x.ndim else x[()] for x in outputs[len(given) :]]]
    return tuple(results) if type(expected) is tuple else results[0]


def _as_array(value: Any) -> Any:
    value = as_operand(lift(value))
    return (
        np.reshape(value, np.shape(value)) if isinstance(value, Tensor) else wrap(np.array(value))
    )


def _rows(gufunc: Any, operands: list[Any]) -> list[Any]:
    """The operands, each with one axis in front of those that the kernel sees."""
    inputs, outputs = gufunc.expected_ndims()
    declared = next(iter(gufunc.gufunc_builder.nb_func.overloads)).args
    batch = operands[-1].shape[: operands[-1].ndim - outputs[-1]]
    rows = []
    for operand, rank, kind in zip(operands, inputs + outputs, declared):
        core = operand.shape[operand.ndim - rank :]
        whole = operand if operand.shape == batch + core else np.broadcast_to(operand, batch + core)
        seen = core or (1,) * getattr(kind, "ndim", 0)  # a scalar may be declared as an array
        rows.append(whole.reshape(int(np.prod(batch)), *seen))
    return rows


def _each_entry(kernel: Any, out: Any, *columns: Any) -> None:
    for i in range(len(out)):
        out[i] = kernel(*[column[i] for column in columns])


def _each_row(kernel: Any, count: int, *operands: Any) -> None:
    for i in range(count):
        kernel(*[operand[i] for operand in operands])
