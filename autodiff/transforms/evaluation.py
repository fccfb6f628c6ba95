"""Evaluation: one call of a function under a tape of its own. Every transform starts with one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.follow import follow
from autodiff.follow.holders import doubt_foreign_memory
from autodiff.overloads.dispatch import is_foreign
from autodiff.overloads.standins.base import is_stand_in, is_subclass
from autodiff.overloads.standins.subclasses import with_class_of
from autodiff.tape import (
    GradientTape,
    Tensor,
    Variable,
    as_operand,
    assign,
    concretise_shape,
    concretise_unguarded,
    dtype_of,
    duplicate,
    is_tracked,
    kind_of,
    laid_out_like,
    parameters,
    pytrees,
    raw_value,
    same_bytes,
    walker,
)
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context, placing
from autodiff.tape.extend import (
    Doubt,
    Linearization,
    Node,
    Stream,
    check_differentiable,
    doubts_of,
    node_of,
    owned,
    raw_node,
    raw_storage,
    seed_for,
    version_of,
)
from gradients.errors import refusal
from gradients.operation import Array
from gradients.rules.arithmetic import astype

Argnums = int | Sequence[int]
_NUMBERS = (Tensor, np.ndarray, np.generic, float, complex, int)


class Evaluation:
    """Runs `function`, watching the arguments at `argnums`.

    Attributes:
        sources, nesting: The watched leaves, and how to arrange their gradients.
        roots: The node of each source before any write.
        stream: With `tangents`, it takes the derivative along them while the function runs.
        output, aux: What the function returned. The first is a plain pytree of arrays.
        structure: That of the result itself, which may have dataclasses and tables in it.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        argnums: Argnums,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        has_aux: bool = False,
        persistent: bool = False,
        tangents: tuple[Any, ...] | None = None,
    ) -> None:
        self.function, self.argnums, self.args, self.kwargs = function, argnums, args, kwargs
        self.has_aux, self._persistent = has_aux, persistent
        self._positions = _positions(argnums, len(args))
        chosen = [args[position] for position in self._positions]
        self._single = isinstance(argnums, (int, np.integer))
        self._given, self.nesting = parameters.flatten(chosen[0] if self._single else tuple(chosen))
        if not self._given and type(self.nesting) is parameters.Structure:
            raise refusal(
                "No field or column of this argument holds floats, so it has no gradient.",
                "Write 2.0 for 2, declare the field as a float, or call astype(float).",
                also=TypeError,
            )
        self._from_host = Tensor not in map(type, self._given)
        # Copies with nodes of their own, so that nested derivatives stay apart.
        self.sources = list(map(duplicate, map(_checked_source, self._given)))
        self.tape = GradientTape(persistent, watch_accessed_variables=False)
        with self.tape:
            self.roots: list[Any] = [
                raw_node(self.tape.add_source(source)) for source in self.sources
            ]
            self.stream = None if tangents is None else self._stream(tangents)
            arrays = list(map(_in_place_of, self.sources, self._given))
            versions = [version_of(x) for x in arrays]
            args = self._with_leaves(map(with_class_of, arrays, self._given))
            self.output = follow(function)(*args, **kwargs)
            if self.output is None:
                raise refusal(
                    "The function returned None, and a derivative needs a scalar or an array.",
                    "Add the missing `return`.",
                    also=TypeError,
                )
            if context.owned:
                doubt_foreign_memory()
            self.aux = None
            if has_aux:
                self.output, self.aux = _pair(self.output)
            self._results, self.structure = parameters.flatten(self.output)
            self.output = tuple(map(_checked_result, self._results))
            if type(self.structure) is not parameters.Structure:
                self.output = self.structure.unflatten(self.output)
            self._edited = {
                i: _checked_result(x) for i, x in enumerate(arrays) if _was_written(x, versions[i])
            }
        for i, leaf in enumerate(self._given):
            if i not in self._edited:
                _check_unchanged(leaf, self.sources[i])

    def directions(self, pytree: Any, name: str) -> list[Array]:
        """A copy of what `pytree` holds for each source, checked and cast. None stays None."""
        leaves = pytrees.leaves_like(self.nesting, pytree, name)
        return [
            v if v is None else owned(seed_for(x, v, name)) for x, v in zip(self.sources, leaves)
        ]

    def _stream(self, tangents: tuple[Any, ...]) -> Stream:
        recording, values = self.tape.recorder, map(concretise_unguarded, self.sources)
        directions = self.directions(tangents, "A tangent")
        stream = Stream(recording, dict(zip(self.roots, values)), directions)
        if context.recorders == [recording]:  # any other recorder would keep everything anyway
            recording.operations = stream
        return stream

    def _with_leaves(self, leaves: Iterable[Any]) -> list[Any]:
        """The arguments, with `leaves` in the place of the sources."""
        args, pytree = list(self.args), parameters.instantiate(self.nesting, leaves, self._given)
        for position, value in zip(self._positions, [pytree] if self._single else pytree):
            args[position] = value
        return args

    @property
    def point(self) -> list[np.ndarray]:
        """The numbers of the sources as they were given."""
        return [np.asarray(concretise_unguarded(as_operand(leaf))) for leaf in self._given]

    def doubts(self) -> list[Doubt]:
        recording = self.tape.recorder
        if recording.refusal is not None:
            raise recording.refusal
        if self.stream is not None and self.stream.has_dropped:
            return self.stream.finish(self.linearize().targets)
        return doubts_of(recording, lambda: dict(zip(self.roots, self.point)))

    def moved(self, offsets: Sequence[Array], plain: bool = False) -> list[Any]:
        """The arguments with each source moved; with `plain`, unknown to outer tapes."""
        leaves = self._given
        return self._with_leaves(
            map(shifted, map(concretise_unguarded, leaves) if plain else leaves, offsets)
        )

    def again(self, offsets: Sequence[Array] | None = None) -> "Evaluation":
        args = self.args if offsets is None else self.moved(offsets)
        options = self.kwargs, self.has_aux, self._persistent
        return Evaluation(self.function, self.argnums, args, *options)

    def with_results_of(self, other: "Evaluation") -> "Evaluation":
        """This tape's slopes, with the values and edits of a call that is a rounding error away."""

        def corrected(mine: Array, theirs: Array) -> Array:
            gap = np.subtract(concretise_unguarded(theirs), concretise_unguarded(mine))
            return mine + np.where(np.isfinite(gap), gap, 0)[()] if np.any(gap) else mine

        mine, nesting = pytrees.flatten(self.output)
        with self.tape:
            self.output = nesting.unflatten(map(corrected, mine, pytrees.flatten(other.output)[0]))
        self.aux, self._given, self._edited = other.aux, other._given, other._edited
        return self

    def linearize(self) -> Linearization:
        """The derivative of the leaves of `output` by the sources, valid while `tape` is."""
        self.tape.recorder.placeholder = None  # no caller holds a value that could miss the tape
        return self.tape.linearize(pytrees.flatten(self.output)[0], self.sources)

    def pull_back_once(self, cotangents: Sequence[Array]) -> list[Array | None]:
        """The gradients of the sources. The tape frees its values on the way."""
        with self.tape.answering():
            return self.linearize().pullback(cotangents, release=True)

    def hand_back(self) -> None:
        """Copy what the function wrote into its copies of the arguments to the caller's arrays."""
        if not self._edited:
            return
        given = self._given
        others = [arg for i, arg in enumerate(self.args) if i not in self._positions], self.kwargs
        for i in self._edited:
            mine = concretise_shape(as_operand(given[i]))
            for other in map(
                concretise_shape, [*given[:i], *given[i + 1 :], *pytrees.flatten(others)[0]]
            ):
                if type(other) is np.ndarray and np.shares_memory(mine, other):
                    raise refusal(
                        "The function writes to an argument that overlaps another argument.",
                        "Pass a copy of one of them.",
                    )
        for i, edited in self._edited.items():
            if isinstance(given[i], Variable):
                given[i].assign(edited)
            else:
                assign(as_operand(given[i]), ..., edited)

    def gradients(self, grads: Sequence[Array | None]) -> Any:
        """Gradients nested like the sources, and of their kind. None stands for zeros."""
        return self.returned(self.nesting.unflatten(map(like, grads, self.sources)))

    def typed(self, leaves: Iterable[Array]) -> Any:
        """The result, from copies of the leaves of `output`, with the types that were returned."""
        return self.structure.unflatten(map(_typed, map(plain, leaves), self._results))

    def returned(self, result: Any) -> Any:
        """`result`, copied out of a device if the arguments came from the host."""
        if placing and self._from_host:
            back = context.devices.brought_back
            return parameters.map_leaves(lambda x: replace_tensors(x, back), result)
        return result


def shifted(value: Array, offset: Array) -> Array:
    """`value + offset` in new memory, with the type and dtype of `value`."""
    if is_subclass(value):
        return with_class_of(shifted(as_operand(value), offset), value)
    offset = np.asarray(offset, dtype_of(value))
    if kind_of(value) is np.ndarray:
        return value + offset if value.ndim else np.copy(value + offset)
    return value + (offset.item() if kind_of(value) in (float, complex) else offset[()])


def like(value: Array | None, model: Array) -> Array:
    """`value`, or zeros, as an array if `model` is one and otherwise as a NumPy scalar."""
    if type(value) is kind_of(model) is np.ndarray:
        return value
    if value is None:
        value = np.zeros(np.shape(model), dtype_of(model))
    is_array = kind_of(model) is np.ndarray
    if (kind_of(value) is np.ndarray) != is_array:
        value = np.copy(value) if is_array else value[()]
    return plain(value)


def plain(value: Any) -> Any:
    """`value` with plain NumPy values for its Tensors, unless something outside is recording."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if type(value) is Tensor:
        return _plain(value)
    return walker.mapped(replace_tensors(value, _plain), _unlifted)


def _unlifted(leaf: Any) -> Any:
    if is_stand_in(leaf) and not leaf.__is_tracked__():
        return leaf.__unlift__()
    return leaf


def _plain(tensor: Tensor) -> Array:
    if type(raw_value(tensor)) in (float, complex):
        tensor = (
            astype(tensor, dtype=tensor.dtype) if is_tracked(tensor) else np.asarray(tensor)[()]
        )
    return (
        tensor
        if is_tracked(tensor) or issubclass(type(tensor), Variable)
        else concretise_shape(tensor)
    )


def _positions(argnums: Any, count: int) -> list[int]:
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    wanted = [argnums] if isinstance(argnums, int) or not np.iterable(argnums) else list(argnums)
    if not all(isinstance(n, int | np.integer) for n in wanted):
        raise refusal(
            f"argnums holds the positions of arguments, such as 0 or (0, 1), not {argnums!r}.",
            "The point goes into a second call: ad.grad(f, argnums=0)(x).",
            also=TypeError,
        )
    if not all(-count <= n < count for n in wanted) or len({n % count for n in wanted}) < len(
        wanted
    ):
        raise refusal(
            f"argnums={argnums} does not fit a call with {count} positional argument(s).",
            "Name each position once, and pass those arguments by position.",
            also=TypeError,
        )
    return [int(n) % count for n in wanted]


def _checked_source(leaf: Any) -> Array:
    if type(leaf) is np.ndarray and leaf.dtype.kind == "f":
        return leaf
    if not isinstance(leaf, _NUMBERS):
        raise refusal(
            f"Cannot differentiate by a {type(leaf).__name__}.",
            "Pass floats and arrays, alone or in tuples, lists, dicts and dataclasses. For "
            "parameters in another object, pass a dict and build the object inside the function.",
            also=TypeError,
        )
    leaf = as_operand(leaf)
    check_differentiable(leaf, "source")
    return leaf


def _in_place_of(source: Tensor, leaf: Any) -> Tensor:
    """What the function gets for the argument `leaf`, whose copy is `source`."""
    if type(leaf) is not np.ndarray:
        if isinstance(leaf, Variable) or not isinstance(leaf, np.ndarray):
            return source
        leaf = as_operand(leaf)
    return laid_out_like(source, raw_value(leaf) if type(leaf) is Tensor else leaf)


def _check_unchanged(argument: Any, source: Tensor) -> None:
    if type(argument) is not np.ndarray:
        return
    if not same_bytes(
        argument, concretise_unguarded(source).reshape(argument.shape)
    ):  # it may be reshaped
        raise refusal(
            "While it ran, the function changed one of its arguments under another name.",
            "Pass a copy of that argument.",
        )


def _pair(output: Any) -> tuple[Any, Any]:
    if not isinstance(output, tuple | list) or len(output) != 2:
        found = f"{len(output)} items" if isinstance(output, tuple | list) else "a single value"
        raise refusal(
            f"With has_aux=True the function must return a pair, not {found}.",
            "Return (value, aux).",
            also=TypeError,
        )
    return output[0], output[1]


def _checked_result(leaf: Any) -> Array:
    """One leaf of the result as an array. A view is read again now, while the tape records."""
    if not isinstance(leaf, _NUMBERS) and _is_duck_array(leaf):
        leaf = follow(np.asarray)(leaf)
    if not isinstance(leaf, _NUMBERS):
        raise refusal(
            f"The function returned a {type(leaf).__name__}, which has no derivative.",
            "Return numbers or arrays. With has_aux=True, other results can go beside them.",
            also=TypeError,
        )
    leaf = as_operand(leaf)
    if isinstance(leaf, Tensor):
        node_of(leaf)
    return leaf


def _is_duck_array(value: Any) -> bool:
    speaks = hasattr(type(value), "__array__") and hasattr(type(value), "__array_ufunc__")
    return speaks and is_foreign(value) and not is_subclass(value)


def _typed(value: Array, returned: Any) -> Any:
    return returned if _is_duck_array(returned) else with_class_of(value, returned)


def _was_written(source: Tensor, first: Node | None) -> bool:
    return raw_storage(source) is not None and raw_storage(source).node is not first
