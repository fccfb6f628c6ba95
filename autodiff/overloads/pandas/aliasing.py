"""Memory that a table shares with arrays and with other tables.

A stand-in shares no Tensor with anyone, so a write on one side never shows on the other. Where it
would in pandas, that is a doubt, which a probe of the plain function settles.
"""

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import cells
from autodiff.overloads.pandas.tables import Table, real_of
from autodiff.tape import Tensor, owner_of, raise_doubt, walker
from autodiff.tape.context import context, note_effect
from autodiff.tape.extend import storage_of

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def _doubt() -> None:
    note_effect("it writes to memory that a pandas table shares")
    raise_doubt(
        [recorder for recorder in context.recorders if recorder.differentiates],
        "A write went to memory that a pandas table shares with an array or another table, so "
        "the result depends on the arguments in a way that the tape cannot see.",
        "Take a copy of the other array or table, with .copy(), before the write.",
        of_value=True,
    )


def _overlaps(array: Any, table: Any) -> bool:
    columns = [x for x in cells.columns_of(table) if type(x) is np.ndarray]
    return type(array) is np.ndarray and any(np.may_share_memory(array, x) for x in columns)


def note_shared_output(tensor: Any, array: np.ndarray, table: Any) -> None:
    """`tensor` takes the place of `array`, which may be a view of the real `table`."""
    if type(tensor) is Tensor and _overlaps(array, table):
        weakref.finalize(tensor, id, array)  # the view lives as long, for `_shared_blocks` to see
        storage_of(tensor).before_write(_doubt)


def note_shared_inputs(given: Any, plain: Any, table: Any) -> None:
    """The real `table` was made of `plain`, which has arrays where `given` has Tensors."""
    for tensor, array in zip(walker.leaves([given]), walker.leaves([plain])):
        note_shared_output(tensor, array, table)


def _reference_counts(arrays: dict[int, Any]) -> dict[int, int]:
    return {key: sys.getrefcount(arrays[key]) for key in arrays}


_UNSHARED = _reference_counts({0: np.empty(0)})[0]


def _shared_blocks(table: Any) -> list[np.ndarray]:
    """The memory of a real table to which anything else refers."""
    vars(table).get("_item_cache", {}).clear()
    blocks = [block for block in table._mgr.blocks if type(block.values) is np.ndarray]
    own = Counter(id(owner_of(block.values)) for block in blocks)
    owners = {id(owner_of(block.values)): owner_of(block.values) for block in blocks}
    counts = _reference_counts(owners)
    return [owners[key] for key in owners if counts[key] > _UNSHARED + own[key]]


@contextmanager
def writing(table: Table, skip: bool) -> Iterator[None]:
    """Around a write to cells of `table`, unless it replaces whole columns and says to `skip`."""
    shared = [] if skip else _shared_blocks(table._real)
    before = cells.cells_of(table._coded).copy() if shared else None
    yield
    if before is not None and before.shape == (after := cells.cells_of(table._coded)).shape:
        changed = np.atleast_1d(((before != after) & ~(np.isnan(before) & np.isnan(after))).any(0))
        for column, is_changed in zip(cells.columns_of(table._real), changed):
            if is_changed and type(column) is np.ndarray:
                if any(owner_of(column) is owner for owner in shared):
                    _doubt()


def parent_of(series: Any) -> tuple[Any, Any] | None:
    """In pandas 2: the DataFrame that an update of its column `series` reaches, and the label."""
    label, reference = vars(series).get("_cacher") or (None, lambda: None)
    frame = reference()
    is_view = frame is not None and _overlaps(series._values, real_of(frame))
    return (frame, label) if is_view else None


def note_update(table: Any) -> None:
    """All of `table` is about to be updated in place, which in pandas 2 writes to its memory."""
    if not COPIES_ON_WRITE and _shared_blocks(real_of(table)):
        _doubt()
