"""`vmap` itself: its axes, the loop that defines it, and the choice to vectorise that loop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import index as as_integer
from typing import Any, ParamSpec

import numpy as np

from autodiff.follow import follow
from autodiff.tape import (
    Tensor,
    as_operand,
    assign,
    concretise_shape,
    lift,
    parameters,
    pytrees,
)
from autodiff.tape.arguments import scan
from autodiff.tape.context import context, mark_iteration, placing
from autodiff.tape.extend import moved, shape_of
from autodiff.transforms.evaluation import plain
from autodiff.transforms.vmap.exploring import FEWEST_TRACED, run_paths
from autodiff.transforms.vmap.paths import Path
from autodiff.transforms.vmap.purity import MustLoop, Purity
from autodiff.transforms.vmap.recorder import ExampleRecorder
from autodiff.transforms.vmap.staged import can_stage, staged_results
from autodiff.wrapper import transformed
from gradients.errors import refusal
from gradients.operation import Array
from gradients.regions import is_compact
from gradients.rules.shapes import copy

P = ParamSpec("P")
Stacked = tuple[list[Any], Any]
"""The stacked leaves of the results, and their nesting."""

FEWEST = 32  # examples for each recorded path, from which that pays without `jit`
_NUMBERS = (Tensor, np.ndarray, np.generic, float, int, complex, bool)


def vmap(f: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[P, Any]:
    """`f`, applied to each example of a batch: the same as a loop and `np.stack`.

    `f` may write to arrays, branch and loop. Where it has no side effects, all examples are
    computed at once.

    Args:
        in_axes: The axis along which the examples lie, or None for an argument that they share. A
            tuple has an entry for each positional argument, which may be a pytree of axes in turn.
            Keyword arguments are mapped along axis 0.
        out_axes: Where the examples go in each result. None is for a result that they share.

    Examples:
        >>> ad.vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
        array([3., 4.])
        >>> ad.vmap(ad.grad(lambda x: x**2 if x > 0 else -x))(np.array([-1.0, 3.0]))
        array([-1.,  6.])
    """
    in_axes = tuple(in_axes) if type(in_axes) is list else in_axes
    return transformed(_vmap, f, in_axes, out_axes, FEWEST)


def always_vectorised(f: Callable[P, Any]) -> Callable[P, Any]:
    """For checks: `vmap(f)`, which treats a small batch as it would a large one."""
    return transformed(_vmap, f, 0, 0, 1)


def _vmap(f: Any, in_axes: Any, out_axes: Any, fewest: int, args: Any, kwargs: Any) -> Any:
    call = _Call(f, in_axes, args, kwargs)
    may_stage = can_stage() and call.is_flat
    results, nesting = (
        _if_vectorised(call, fewest, is_choosy=may_stage)
        or (may_stage and (_staged(call) or _if_vectorised(call, fewest, is_choosy=False)))
        or _looped(call)
    )
    axes = _axes_like(out_axes, nesting.unflatten(results), _results, "out_axes")
    return nesting.unflatten(map(plain, map(_placed, results, axes)))


def _arguments(pytree: Any) -> tuple[list[Any], Any]:
    """Flatten arguments. In a dataclass, arrays are mapped and all else is shared."""
    is_mapped = lambda x: isinstance(x, np.ndarray | Tensor) and x.ndim > 0
    return parameters.flatten(pytree, parameters.is_dataclass, is_mapped)


def _results(pytree: Any) -> tuple[list[Any], Any]:
    """Flatten results. A dataclass's floats and NumPy values are stacked; the rest is fixed."""
    is_stacked = lambda x: isinstance(x, Tensor | np.ndarray | np.generic | float | complex)
    return parameters.flatten(pytree, parameters.is_dataclass, is_stacked)


class _Call:
    """One call of a mapped function.

    Attributes:
        batch: The mapped leaves of the arguments, each a view with its examples on axis 0.
    """

    def __init__(self, function: Any, in_axes: Any, args: Any, kwargs: Any) -> None:
        if type(in_axes) is tuple and len(in_axes) != len(args):
            raise refusal(
                f"in_axes has {len(in_axes)} entries, for a call with {len(args)} positional "
                "argument(s).",
                "Give one entry for each, or a single axis for all.",
                also=ValueError,
            )
        self.function = function
        # An argument that is shared as a whole stays the very object that it is.
        self._arguments = [*args, *kwargs.values()]
        self._keywords, self._mapped = list(kwargs), {}
        each = in_axes if type(in_axes) is tuple else [in_axes] * len(args)
        self.batch: list[Any] = []
        for position, axes in enumerate([*each, *[0] * len(kwargs)]):
            if axes is not None:
                argument = self._arguments[position]
                leaves, nesting = _arguments(argument)
                axes = _axes_like(axes, argument, _arguments, "in_axes")
                self._mapped[position] = nesting, leaves, axes
                self.batch += [
                    _leading(x, axis) for x, axis in zip(leaves, axes) if axis is not None
                ]
        self.size = _size(self.batch)

    @property
    def is_flat(self) -> bool:
        """Whether the mapped arguments are positional arrays."""
        return not self._keywords and all(
            tree.paths() == [()] for tree, *_ in self._mapped.values()
        )

    def flat(self) -> tuple[list[Any], list[bool]]:
        """The arguments of such a call, with the examples on axis 0, and which are mapped."""
        mapped = [i in self._mapped for i in range(len(self._arguments))]
        return self.on(lambda *arguments: list(arguments), self.batch), mapped

    def shared(self) -> list[Any]:
        """The function, and all that the examples share."""
        whole = [x for i, x in enumerate(self._arguments) if i not in self._mapped]
        parts = [x for _, xs, axes in self._mapped.values() for x, a in zip(xs, axes) if a is None]
        return [self.function, *whole, *parts]

    def on(self, function: Any, example: Sequence[Any]) -> Any:
        """What `function` returns for one example, given as an entry of each array in `batch`."""
        arguments, entries = self._arguments.copy(), iter(example)
        for position, (nesting, leaves, axes) in self._mapped.items():
            parts = [x if axis is None else next(entries) for x, axis in zip(leaves, axes)]
            arguments[position] = nesting.unflatten(parts)
        count = len(arguments) - len(self._keywords)
        return function(*arguments[:count], **dict(zip(self._keywords, arguments[count:])))

    def may_vectorise(self, fewest: int) -> bool:
        tracer = context.tracer
        if placing or context.leaked is not None or (tracer and tracer.masked_shapes):
            return False
        is_numeric = all(
            type(x) in (Tensor, np.ndarray) and x.dtype.kind in "biufc" for x in self.batch
        )
        return is_numeric and self.size >= (fewest if tracer is None else FEWEST_TRACED)


def _looped(call: _Call) -> Stacked:
    is_observed = context.recorders or context.follower or scan(call.batch)
    function, stack = (follow(x) if is_observed else x for x in (call.function, np.stack))
    if not call.size:  # one made-up example shows the shapes
        with np.errstate(all="ignore"):
            example = [np.ones(x.shape[1:], x.dtype)[()] for x in call.batch]
            leaves, nesting = _results(call.on(function, example))
        return [stack([leaf])[:0] for leaf in leaves], nesting
    results = []
    for row in range(call.size):
        mark_iteration()
        results.append(_results(call.on(function, [lift(x[row]) for x in call.batch])))
    mark_iteration()
    return _stacked(results, stack)


def _staged(call: _Call) -> Stacked | None:
    results = staged_results(call.function, *call.flat(), call.size)
    return _stacked(list(map(_results, results)), follow(np.stack)) if results else None


def _stacked(results: list[tuple[list[Any], Any]], stack: Callable[..., Any]) -> Stacked:
    nesting = results[0][1]
    forms = [(tree, list(map(shape_of, leaves))) for leaves, tree in results]
    for row, form in enumerate(forms):
        if form != forms[0]:
            first, other = (tree.unflatten(shapes) for tree, shapes in (forms[0], form))
            raise refusal(
                f"The results of examples 0 and {row} cannot be stacked: their shapes are "
                f"{first} and {other}.",
                "Return the same shapes for each example, or call the function in a loop.",
                also=ValueError,
            )
    return [stack(parts) for parts in zip(*[leaves for leaves, _ in results])], nesting


def _if_vectorised(call: _Call, fewest: int, is_choosy: bool) -> Stacked | None:
    if call.may_vectorise(fewest):
        with suppress(MustLoop, Exception):  # the loop raises whatever the function does
            return _vectorised(call, fewest, is_choosy)
    return None


def _vectorised(call: _Call, fewest: int, is_choosy: bool) -> Stacked:
    """The results of the whole batch, from one recorded example for each path."""
    outer, nestings = context.tracer, []
    purity = Purity(call.shared(), None if outer is None else outer.captures)

    def flat(*example: Array) -> list[Array]:
        leaves, nesting = _results(call.on(follow(call.function), example))
        nestings.append(nesting)
        if nesting != nestings[0] or not all(map(_is_bare, leaves)):
            raise MustLoop
        return [x if type(x) is Tensor else lift(np.asarray(x)) for x in leaves]

    def record(row: int) -> Path:
        with purity.dry_run():
            path = ExampleRecorder(purity).trace(flat, call.batch, row)
        path.outputs += path.arguments
        return path

    paths, results = run_paths(record, call.batch, fewest, is_choosy)
    count = len(results) - len(call.batch)
    outputs = list(map(copy, results[:count]))
    edited = [i for i in range(len(call.batch)) if any(p.arguments[i] != i for p in paths)]
    if not all(_is_its_own(call.batch, i, purity.arrays) for i in edited):
        raise MustLoop
    for i, values in [(i, copy(results[count + i])) for i in edited]:
        assign(call.batch[i], ..., values)
    return outputs, nestings[0]


def _is_its_own(batch: Sequence[Array], position: int, captured: Sequence[Array]) -> bool:
    """Whether a write to this array can reach no other example, and nothing that they share."""
    own, *others = map(
        concretise_shape, [batch[position], *batch[:position], *batch[position + 1 :], *captured]
    )
    if not is_compact(own[0, ...]):
        return False  # what was a view of the recorded copy, such as its `ravel`, may be a copy
    return own.flags.writeable and not any(np.may_share_memory(own, other) for other in others)


def _is_bare(leaf: Any) -> bool:
    return type(leaf) in _NUMBERS or issubclass(type(leaf), np.number | np.bool_)


def _axes_like(axes: Any, pytree: Any, flatten: Any, name: str) -> list[int | None]:
    """An axis for each leaf of `pytree`. One axis in `axes` may stand for a whole branch."""
    given, nesting = pytrees.flatten(axes, none_is_leaf=True)
    try:
        given = [axis if axis is None else as_integer(axis) for axis in given]
        branches = nesting.flatten_up_to(pytree)
    except (TypeError, ValueError):
        raise refusal(
            f"{name} has {axes!r} for a value with the structure "
            f"{str(pytrees.flatten(pytree)[1]).removeprefix('PyTreeSpec(')[:-1]}.",
            "Give an integer or None for it, or for each of its parts, nested in the same way.",
            also=ValueError,
        ) from None
    return [axis for axis, branch in zip(given, branches) for _ in flatten(branch)[0]]


def _leading(leaf: Any, axis: int) -> Any:
    """A view of an argument with its examples on axis 0."""
    leaf = as_operand(leaf) if isinstance(leaf, Tensor) else lift(leaf)
    if not isinstance(leaf, np.ndarray | Tensor) and hasattr(leaf, "iloc"):
        leaf = follow(np.asarray)(leaf)  # a table's `[]` goes by label
    _check_axis(axis, len(shape_of(leaf)), f"an argument of shape {shape_of(leaf)}", "in_axes")
    return _moved(leaf, axis, 0)


def _placed(result: Any, axis: int | None) -> Any:
    if axis is not None:
        _check_axis(axis, result.ndim, f"a stacked result of shape {result.shape}", "out_axes")
        return _moved(result, 0, axis)
    if np.any((result != result[0]) & (result == result)):
        raise refusal(
            "out_axes is None for a result that differs from one example to another.",
            "Give that result an axis.",
            also=ValueError,
        )
    return result[0]


def _moved(array: Any, source: int, destination: int) -> Any:
    if type(array) in (Tensor, np.ndarray):
        return moved(array, source, destination)
    return array if source == destination else follow(np.moveaxis)(array, source, destination)


def _check_axis(axis: int, rank: int, subject: str, name: str) -> None:
    if not -rank <= axis < rank:
        raise refusal(
            f"{name} names axis {axis} of {subject}, which has no such axis.",
            "Name an axis that it has, or give None for a value that all examples share.\n"
            "A list is a pytree here: use np.array to map along it.",
            also=ValueError,
        )


def _size(batch: Sequence[Any]) -> int:
    sizes = list(dict.fromkeys(len(array) for array in batch))
    if not sizes:
        raise refusal(
            "No argument is mapped, so there is no batch.",
            "Give in_axes an axis for at least one array.",
            also=ValueError,
        )
    if len(sizes) > 1:
        shapes = ", ".join(str(array.shape) for array in batch)
        raise refusal(
            f"The batches have unequal sizes, {sizes[0]} and {sizes[1]}. With the examples on the "
            f"first axis, the mapped arrays have the shapes {shapes}.",
            "Give them one size, or use None in in_axes for an array that all examples share.",
            also=ValueError,
        )
    return sizes[0]
