"""`flatten`: structured parameters as one vector, for optimisers that take nothing else."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.follow.scope import scoped
from autodiff.overloads.standins.subclasses import with_class_of, without_class
from autodiff.overloads.tools import as_array
from autodiff.tape import concretise_unguarded, kind_of, lift, parameters, snapshot
from autodiff.tape.context import captures
from autodiff.transforms.evaluation import plain
from gradients.errors import refusal
from gradients.operation import Array
from gradients.rules.arithmetic import cast, item, make_complex


def flatten(params: Any) -> tuple[Array, Callable[[Array], Any]]:
    """The floats in `params` as one float64 vector, and the function that puts a vector back.

    `params` is anything that `grad` takes: floats and arrays in tuples, lists, dicts, dataclasses
    and pandas tables. Other values pass through. A complex number takes two entries. Both
    directions can be differentiated and compiled.

    Examples:
        >>> vector, unflatten = ad.flatten({"rate": 0.5, "weights": np.ones(2), "name": "decay"})
        >>> vector
        array([0.5, 1. , 1. ])
        >>> unflatten(2 * vector)
        {'rate': 1.0, 'weights': array([2., 2.]), 'name': 'decay'}
    """
    leaves, structure = parameters.flatten(params)
    parts = [np.empty(0)]
    for leaf in filter(parameters.is_float, leaves):
        entries = np.ravel(as_array(lift(without_class(leaf))))
        parts += [entries.real, entries.imag] if entries.dtype.kind == "c" else [entries]
    vector = np.concatenate(parts, dtype=float)
    if not vector.size:
        raise refusal(
            f"There is no float in this {type(params).__name__} to flatten.",
            "Pass floats and arrays in tuples, lists, dicts or dataclasses, and write 2.0 for 2.",
            also=TypeError,
        )
    return plain(vector), Unflatten(leaves, structure, vector.size)


class Unflatten:
    """Turns a vector into parameters with the structure, shapes and dtypes of those given."""

    def __init__(self, leaves: list[Any], structure: Any, size: int) -> None:
        self._leaves = [
            snapshot(concretise_unguarded(x)) if parameters.is_float(x) else x for x in leaves
        ]
        self._structure, self._size = structure, size
        # What passes through, which compiled code has to guard.
        blank = structure.unflatten([None if parameters.is_float(x) else x for x in leaves])
        self.constants = parameters.flatten(blank, chosen=parameters.everything)[0]

    def __call__(self, vector: Array) -> Any:
        return scoped(self._unflatten, vector)

    def _unflatten(self, vector: Array) -> Any:
        vector = as_array(lift(vector))
        if vector.shape != (self._size,):
            raise refusal(
                f"These parameters take a vector of {self._size} entries, not {vector.shape}.",
                "Pass a vector like the one that ad.flatten returned with this function.",
                also=ValueError,
            )
        captures().constant_attribute(self, "constants")
        leaves, start = list(self._leaves), 0
        for position, model in enumerate(leaves):
            if parameters.is_float(model):
                end = start + np.size(model) * (2 if np.iscomplexobj(model) else 1)
                leaves[position], start = _like(model, vector[start:end]), end
        return parameters.instantiate(self._structure, leaves, self._leaves)


def _like(model: Any, entries: Array) -> Any:
    """`entries` in new memory, with the shape, the dtype and the type of `model`."""
    numbers = without_class(model)
    if np.iscomplexobj(numbers):
        entries = make_complex(entries[: np.size(numbers)], entries[np.size(numbers) :])
    array = cast(entries, np.result_type(numbers)).reshape(np.shape(numbers))
    if kind_of(numbers) is np.ndarray:
        return with_class_of(array.copy(), model)
    return item(array) if kind_of(numbers) in (float, complex) else array[()]
