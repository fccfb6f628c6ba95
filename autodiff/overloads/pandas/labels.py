"""A Series or a DataFrame as parameters: its columns of floats are one leaf."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.overloads.pandas import cells, members, tables  # noqa: F401 - a Table needs members
from autodiff.overloads.pandas.snapshots import state_of
from autodiff.tape import Tensor, concretise_unguarded, is_tracked, lift
from gradients.errors import refusal
from gradients.operation import Array


@dataclass(eq=False)
class Labels:
    """The template of a table: see `tape.parameters`.

    Attributes:
        model: A real table with its labels, and with the other columns, which pass through.
        columns: The positions of the columns that make the leaf.
    """

    model: Any
    columns: list[int]

    def __post_init__(self) -> None:
        rows, dtypes = len(self.model), cells.dtypes_of(self.model, self.columns)
        self.shape = (rows, len(self.columns))[: self.model.ndim]
        self.num_leaves = int(bool(self.columns))
        self._is_uniform = len(set(dtypes)) == 1 and cells.common_dtype(dtypes) is not None
        self._is_whole = self._is_uniform and self.shape == self.model.shape

    def numbers(self, table: Any) -> Array:
        """The leaf of a table with these labels, in new memory."""
        if type(table) is tables.Table:
            return tables.numbers(table, self.columns).copy()
        if self._is_whole and table.ndim == 1:
            return table._values.copy()
        return np.array(tables.numbers(table, self.columns), order="C")

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """A leaf of another shape, such as a block of a Jacobian, stays as it is."""
        if not leaves:
            return self.model.copy()
        values, model = lift(leaves[0]), self.model
        if not isinstance(values, np.ndarray | Tensor) or values.shape != self.shape:
            return values
        plain = np.array(concretise_unguarded(values))
        if self._is_whole:
            name = {"name": model.name} if model.ndim == 1 else {}
            real = type(model)(plain, *model.axes, **name, copy=False)
        else:
            real = cells.with_cells(model.copy(), self.columns, plain)
            real = real if self._is_uniform else cells.with_dtypes_of(real, model)
        return tables.computed(real, values, self.columns) if is_tracked(values) else real

    def flatten_up_to(self, other: Any) -> list[Any]:
        real = tables.real_of(other)
        if not isinstance(real, cells.TABLES):
            return [other] * self.num_leaves
        if not cells.have_same_labels(real, self.model):
            raise refusal(
                f"Expected a {type(self.model).__name__} with the same labels, in the same order.",
                "Align it with reindex_like.",
                also=ValueError,
            )
        return [self.numbers(other)] * self.num_leaves

    def paths(self) -> list[tuple[Any, ...]]:
        return [()] * self.num_leaves

    def state_of(self, table: Any) -> Any:
        """The state of a table but for its leaf, for a guard to compare."""
        return state_of(table, self.columns)

    def lift(self, table: Any, values: Tensor) -> None:
        """Turn the real `table` into its stand-in, in place, with `values` for its leaf."""
        if type(new := self.unflatten([values])) is tables.Table:
            vars(tables.lift_in_place(table)).update(_coded=new._coded, _sources=new._sources)

    def overwrite(self, table: Any, *leaves: Any) -> None:
        """Give a real table these labels and numbers. A column that stays keeps its memory."""
        new, width = self.unflatten(leaves), table.shape[-1]
        only_grows = table.ndim == 2 and table.attrs == new.attrs
        if only_grows and _axes_state(table.axes) == _axes_state([new.index, new.columns[:width]]):
            old = cells.columns_of(table)
            for j, column in enumerate(cells.columns_of(new)):
                if j >= width:
                    table.insert(j, new.columns[j], column, allow_duplicates=True)
                elif state_of(column) != state_of(old[j]):
                    table.isetitem(j, column)
        else:
            take_over(table, new)


def _axes_state(axes: list[Any]) -> list[Any]:
    return list(map(state_of, axes))


def take_over(table: Any, other: Any) -> None:
    """Make a real table hold the memory and the labels of `other`."""
    table._update_inplace(other)
    table.attrs = other.attrs
    if table.ndim == 1:
        table.name = other.name


def flatten(table: Any) -> tuple[list[Array], Labels]:
    real = tables.real_of(table)
    is_float = [dtype.kind in "fc" for dtype in cells.dtypes_of(real)]
    columns = np.flatnonzero(is_float | tables.tracked_columns(table)).tolist()
    labels = Labels(real.copy(), columns)
    return [labels.numbers(table)] if columns else [], labels


def contents_of(table: Any) -> Any:
    """A value that changes with any write to a table or to its stand-in."""
    return state_of(table), type(table) is tables.Table and state_of(table._coded)
