"""The result of a recorded call, and how a replay makes it again.

As in plain Python, an array in it may be an argument, a captured array, another part of the
result, or a view of one of those.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from enum import Enum
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autodiff.compiler.guards.arguments import Arguments
from autodiff.compiler.guards.captures import Captures
from autodiff.compiler.guards.strided import View
from autodiff.compiler.ir.trace import Place
from autodiff.compiler.tracing.masked_shapes import masked
from autodiff.overloads.opaque import is_numeric
from autodiff.overloads.standins.subclasses import Subclass, original, with_class_of, without_class
from autodiff.tape import (
    Tensor,
    concretise_shape,
    lift,
    owner_of,
    parameters,
    raw_value,
    walker,
)
from autodiff.tape.extend import node_of
from autodiff.tape.walker import ATOMS
from gradients.errors import Site
from gradients.regions import is_compact

_COMPRESSED = ("data", "indices", "indptr")
_UNCHANGING = (Enum, np.dtype, np.ufunc, PurePath)


class Source(NamedTuple):
    """A leaf of the result: one of a replay's outputs or inputs, or a view of it."""

    is_input: bool
    position: int
    view: View | None = None


class FixedLeaf(NamedTuple):
    """A leaf that every replay returns as it is."""

    value: Any


class Results:
    """The outputs of a recording. The last ones are the new values of the `assigned` Variables."""

    def __init__(self, result: Any, captures: Captures, arguments: Arguments, site: Site) -> None:
        self.outputs: list[Place] = []
        self.values: list[Any] = []  # of the outputs, in the recorded call
        self._tracer, self._state, self._arguments = captures.tracer, captures.state, arguments
        self._taken = {item.place[0] for item in self._state.inputs}
        self._callers = {item.place[0]: item for item in self._state.inputs if item.origin}
        self._captured = {buffer for _, buffer in self._state.arrays}
        leaves, nesting = parameters.flatten(
            result, lambda x: not self._state.path(x), chosen=parameters.everything
        )
        self.unflatten: Callable[[Any], Any] = nesting.unflatten
        if any(map(_has_fixed_class, leaves)):
            models = [_typed(np.empty(0), x) if _has_fixed_class(x) else None for x in leaves]
            leaves = [x if model is None else without_class(x) for x, model in zip(leaves, models)]
            self.unflatten = lambda leaves: nesting.unflatten(map(_typed, leaves, models))
        if any(map(self._is_new_matrix, leaves)):
            leaves = self._with_matrices_apart(leaves)
        self.is_plain = self.unflatten == nesting.unflatten and _has_display(nesting)
        leaves = list(map(lift, leaves))
        arrays = {id(x): x for x in leaves if type(x) is Tensor or is_numeric(x)}
        sources = self._sources(list(arrays.values()))
        self.leaves = [sources.get(id(leaf)) or self._constant(leaf, site) for leaf in leaves]
        self.assigned = [each for each in self._tracer.assigned if each in captures.variables]
        for variable in self.assigned:
            self._output(self._tracer.assigned[variable], raw_value(variable))
        self._tracer.cut()

    def _is_new_matrix(self, leaf: Any) -> bool:
        """Whether it is a compressed sparse matrix that the call has made."""
        is_sparse = type(leaf).__module__.startswith("scipy.sparse.")
        return is_sparse and "indptr" in walker.instance_dict(leaf) and not self._state.path(leaf)

    def _with_matrices_apart(self, leaves: list[Any]) -> list[Any]:
        """The leaves, with the three arrays of each sparse matrix in its place."""
        shells = [_shell(leaf) if self._is_new_matrix(leaf) else None for leaf in leaves]
        unflatten = self.unflatten

        def rebuilt(parts: Any) -> Any:
            parts = iter(parts)
            return unflatten([next(parts) if x is None else _matrix(*x, parts) for x in shells])

        self.unflatten = rebuilt
        return [
            part
            for leaf, shell in zip(leaves, shells)
            for part in ([leaf] if shell is None else map(vars(leaf).get, _COMPRESSED))
        ]

    def _constant(self, leaf: Any, site: Site) -> Source | FixedLeaf:
        if (path := self._state.path(leaf)) is not None and type(leaf) not in ATOMS:
            return Source(True, self._state.pass_on(path.name))
        is_scalar = issubclass(type(leaf), np.generic) and type(leaf) is not np.void
        if not (type(leaf) in ATOMS or is_scalar or issubclass(type(leaf), _UNCHANGING)):
            self._tracer.effect(
                f"it returns or stores a {type(leaf).__name__}\n"
                "Hand out its arrays and numbers, and make the object outside the function.",
                site,
            )
        return FixedLeaf(leaf)

    def _sources(self, leaves: list[Any]) -> dict[int, Source]:
        sources, by_owner = {}, defaultdict(list)
        for leaf in leaves:
            data = concretise_shape(leaf)
            if (source := self._of_the_caller(leaf, data)) is not None:
                sources[id(leaf)] = source
            else:
                by_owner[id(owner_of(data) if type(data) is np.ndarray else leaf)].append(leaf)
        for group in by_owner.values():
            sources |= self._overlapping(group) or {
                id(leaf): self._output(self._tracer.place_of(leaf), concretise_shape(leaf))
                for leaf in group
            }
        return sources

    def _buffer(self, leaf: Any) -> int | None:
        """The buffer that mirrors the memory of `leaf`. None for a constant."""
        node = node_of(leaf) if type(leaf) is Tensor else None
        if node is None or self._tracer not in node.recorders:
            return None
        return -1 if masked(node) else int(node.place[0][0])

    def _of_the_caller(self, leaf: Any, data: Any) -> Source | None:
        if type(data) is not np.ndarray:
            return None
        path, buffer = self._state.path(data), self._buffer(leaf)
        if path is not None and (buffer is None or buffer in self._captured):
            return Source(True, self._state.pass_on(path.name))
        if buffer not in self._callers:
            return None
        item = self._callers[buffer]
        _, view = self._arguments.located(item, data)
        return Source(True, self._state.pass_on(str(item.origin)), view)

    def _overlapping(self, group: list[Any]) -> dict[int, Source] | None:
        """Leaves in one block of memory, if some of them overlap: views of one output."""
        if len(group) == 1:
            return None
        first, data = group[0], concretise_shape(group[0])
        owner, buffers = owner_of(data), set(map(self._buffer, group))
        bounds = sorted(byte_bounds(concretise_shape(leaf)) for leaf in group)
        if len(buffers) > 1 or all(low >= high for (_, high), (low, _) in pairwise(bounds)):
            return None
        if not (is_numeric(owner) and is_compact(owner)):
            return None
        if (buffer := buffers.pop()) is None:
            place = self._tracer.trace.constant(owner)
        elif buffer >= 0 and self._tracer.trace.sizes[buffer] == owner.nbytes:
            place = self._tracer.part(self._tracer.place_of(first), data, owner)
        else:
            return None
        whole = self._output(place, owner)
        views = {id(leaf): concretise_shape(leaf) for leaf in group}
        return {
            key: whole if view is owner else whole._replace(view=View.between(owner, view))
            for key, view in views.items()
        }

    def _output(self, place: Place, data: Any) -> Source:
        """An output is a whole buffer of its own, so that the caller's array can be that buffer."""
        trace, array = self._tracer.trace, np.asarray(data)
        whole = array.nbytes == trace.sizes[place[0]] and is_compact(array)
        is_taken = place[0] in self._taken or place[0] in trace.constants
        if is_taken or not whole or place[2].strides != array.strides:
            place = self._tracer.copied(place, np.empty_like(array))
        self._taken.add(place[0])
        layout = trace.layout(place[2].shape, place[2].strides, array.dtype, type(data))
        self.outputs.append((place[0], 0, layout))
        self.values.append(array)
        return Source(False, len(self.outputs) - 1)


def _has_display(nesting: Any, depth: int = 8) -> bool:
    """Whether it is made of tuples, lists, and dicts with strings for keys."""
    if type(nesting) is parameters.Structure:
        return False
    if nesting.is_leaf():
        return True
    keys = nesting.entries() if nesting.type is dict else ()
    is_plain = depth and nesting.type in (tuple, list, dict) and all(type(k) is str for k in keys)
    return bool(is_plain) and all(_has_display(child, depth - 1) for child in nesting.children())


def _shell(matrix: Any) -> tuple[type, dict[str, Any]]:
    """A sparse matrix without its arrays."""
    return type(matrix), {k: v for k, v in vars(matrix).items() if k not in _COMPRESSED}


def _matrix(kind: type, attributes: dict[str, Any], arrays: Any) -> Any:
    """SciPy's constructor would check the indices again, which costs more than a small call."""
    matrix: Any = object.__new__(kind)
    vars(matrix).update(zip(_COMPRESSED, arrays), **attributes)
    return matrix


def _has_fixed_class(leaf: Any) -> bool:
    """Whether it is a new instance of a subclass of ndarray, with constants for attributes."""
    is_new = type(leaf) is Subclass and original(leaf) is leaf
    return is_new and next(walker.leaves(vars(leaf).values()), None) is None


def _typed(array: Any, model: Any) -> Any:
    """`array` in the class of `model`, with attributes that no other result shares."""
    result = with_class_of(array, model)
    for name, value in walker.attributes(result).items() if model is not None else ():
        walker.set_attribute(result, name, deepcopy(value))
    return result
