"""Captured pandas tables: their guards, their floats as inputs, and the writes to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from zlib import crc32

from autodiff.compiler.effects.recipes import Call
from autodiff.compiler.guards.captured_state import CapturedState
from autodiff.compiler.guards.check import Path
from autodiff.overloads import pandas
from autodiff.overloads.standins.base import is_stand_in
from autodiff.tape import wrap


class _Captured(NamedTuple):
    """A table that the function reached, the path to it, and what it held then."""

    table: Any
    path: Path
    labels: Any  # with a copy of the table as the call found it
    contents: Any


class Tables:
    """The Series and DataFrames that one recording has reached."""

    def __init__(self, state: CapturedState) -> None:
        self.state = state
        self._captured: list[_Captured] = []
        self._written: list[_Captured] = []

    def capture(self, table: Any, path: Path) -> None:
        """Guard all of a table; or if its floats differed before, all but those."""
        state, (leaves, labels) = self.state, pandas.flatten(table)
        if leaves and state.should_lift(crc32(leaves[0]) // 2, path.text):
            state.compare(table, path, labels.state_of)
            node = state.add_input(f"{state.guards.name(labels.numbers)}({path.name})", leaves[0])
            labels.lift(table, wrap(leaves[0], node))
        else:
            state.compare(table, path, pandas.state_of)
        self._captured.append(_Captured(table, path, labels, pandas.contents_of(table)))

    def calls(self) -> list[Call]:
        """What a replay does to leave each table as the call has."""
        self._written = [x for x in self._captured if pandas.contents_of(x.table) != x.contents]
        if self._written:  # a write must reach no other table
            self.state.keep_apart([each.path for each in self._captured], self._written[0].path)
        calls = []
        for each in self._written:
            leaves, labels = pandas.flatten(each.table)
            calls.append(Call(labels.overwrite, (each.path, *leaves), {}))
        return calls

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A block in which the tables are as the call found them."""
        finals = [each.table.copy(deep=False) for each in self._written]
        try:
            for each in self._written:
                pandas.take_over(each.table, each.labels.model)
            yield
        finally:
            for each, final in zip(self._written, finals):
                pandas.take_over(each.table, final)

    def close(self) -> None:
        for each in self._captured:
            if is_stand_in(each.table):
                each.table.__unlift__()
