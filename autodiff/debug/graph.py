"""A recording as boxes and arrows, folded until it is small enough to look at."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from autodiff.debug.text import counted, type_of
from autodiff.tape import Variable
from autodiff.tape.extend import Node, Recording
from gradients.errors import Line
from gradients.operation import ForwardOperation

_UNFOLDED = 4  # an operation that one place runs more often than this is a loop
_MOST_BOXES = 120
_MOST_SOURCES = 24


@dataclass
class Box:
    """Operations from one place in the source, or sources if it has no `line`."""

    line: Line | None
    names: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)

    @property
    def folded(self) -> bool:
        return self.names.total() > 1

    @property
    def title(self) -> str:
        if len(self.names) > 1:
            return f"{counted(self.names.total(), 'operation')}: {', '.join(self.names)}"
        ((name, count),) = self.names.items()
        return f"{name} \N{MULTIPLICATION SIGN} {count}" if self.folded else name

    @property
    def type(self) -> str:
        return next(iter(self.types)) if len(self.types) == 1 else "various types"


@dataclass
class Graph:
    boxes: list[Box]
    arrows: list[tuple[int, int]]  # one that does not point to a later box closes a loop


def graph_of(recording: Recording) -> Graph:
    """Loops always fold. While there are too many boxes, so do lines, functions, and then all."""
    operations, line_at = recording.operations, cache(Line.at)
    runs = Counter((op.op_name, op.site) for op in operations)
    groupings: list[Callable[[ForwardOperation], Hashable]] = [
        lambda op: (op.op_name, op.site) if runs[op.op_name, op.site] > _UNFOLDED else op,
        lambda op: line_at(op.site),
        lambda op: op.site and op.site[0],
    ]
    fitting = (key for key in groupings if len(set(map(key, operations))) <= _MOST_BOXES)
    return _grouped(recording, next(fitting, lambda op: None), line_at)


def _grouped(
    recording: Recording, key_of: Callable[[ForwardOperation], Hashable], line_at: Any
) -> Graph:
    variables = {
        node: id(value)
        for value, nodes in recording.watched.values()
        if isinstance(value, Variable)
        for node in nodes
    }
    many_sources = len(recording.watched) > _MOST_SOURCES
    boxes: list[Box] = []
    places: dict[Hashable, int] = {}
    makers: dict[Node, int] = {}
    arrows: dict[tuple[int, int], None] = {}

    def add(key: Hashable, line: Line | None, name: str, outputs: Any) -> int:
        place = places.setdefault(key, len(boxes))
        if place == len(boxes):
            boxes.append(Box(line))
        boxes[place].names[name] += 1
        boxes[place].types[", ".join(map(type_of, outputs))] += 1
        makers.update(dict.fromkeys(outputs, place))
        return place

    for op in recording.operations:
        inputs = [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]
        for node in inputs:
            if node not in makers:
                name = "Variable" if node in variables else "source"
                add(name if many_sources else variables.get(node, node), None, name, [node])
        starts = [makers[node] for node in inputs]
        place = add(key_of(op), line_at(op.site), op.op_name, op.outputs)
        arrows.update(dict.fromkeys((start, place) for start in starts))
    return Graph(boxes, list(arrows))
