"""What a tape costs: operations, saved bytes and backward time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from autodiff.debug.text import Report, counted
from autodiff.tape import GradientTape, owner_of
from autodiff.tape.context import Monitor, context
from autodiff.tape.extend import Node, Recording, backward
from gradients.errors import AutodiffError, Line, refusal
from gradients.operation import ForwardOperation

_ROWS = 20


@dataclass
class Cost:
    operations: int = 0
    saved_bytes: int = 0
    backward_seconds: float = 0.0


class Summary(Report):
    """The tables as text. The attributes have every row, as numbers."""

    total: Cost
    by_operation: dict[str, Cost]
    by_line: dict[Line, Cost]


def summary(tape: GradientTape) -> Summary:
    """The number of operations, the bytes that they keep and their backward time, in tables.

    The time is that of one backward pass from all of the tape's results, which is run now and
    does not spend the tape. Memory that several operations share counts for the first of them.

    Examples:
        >>> with ad.GradientTape() as tape:
        ...     y = np.sum(np.exp(tape.watch(np.ones(1000))))
        >>> tape.summary().by_operation["exp"].saved_bytes
        8000
    """
    recording = recording_of(tape)
    seconds, note = _backward_times(recording)
    total = Cost()
    by_operation: dict[str, Cost] = defaultdict(Cost)
    by_line: dict[Line, Cost] = defaultdict(Cost)
    line_at = cache(Line.at)
    seen: set[int] = set()
    for op in recording.operations:
        fresh = {id(x): x.nbytes for x in _saved(recording, op) if id(x) not in seen}
        seen.update(fresh)
        for cost in (total, by_operation[op.op_name], by_line[line_at(op.site)]):
            cost.operations += 1
            cost.saved_bytes += sum(fresh.values())
            cost.backward_seconds += seconds.get(id(op.outputs), 0.0)
    headline = (
        f"{counted(total.operations, 'operation')}, {_bytes(total.saved_bytes)} saved, "
        f"{_seconds(total.backward_seconds)} backward{note}"
    )
    tables = _table("operation", by_operation, total), _table("line", by_line, total)
    result = Summary("\n\n".join([headline, *tables]))
    result.total, result.by_operation, result.by_line = total, dict(by_operation), dict(by_line)
    return result


def recording_of(tape: GradientTape) -> Recording:
    if tape.spent:
        raise refusal(
            "This tape has given its gradient and has freed its recording.",
            "Look at it before asking for the gradient, or make it with persistent=True.",
            also=RuntimeError,
        )
    return tape.recorder


def _saved(recording: Recording, op: ForwardOperation) -> Iterator[np.ndarray | np.generic]:
    """The memory that `op` keeps alive for its rule. A view keeps all that it is a view of."""
    operands, rule = [*op.inputs, *op.outputs], recording.rules.get(op.op_name)
    if rule is not None:
        _, kept = rule.plan(len(op.inputs), len(op.outputs), tuple(sorted(op.skip_input_indices)))
        operands = [operands[position] for position in kept]
    for operand in (*operands, *op.attrs.values()):
        value = operand.value if type(operand) is Node else operand
        if type(value) is np.ndarray:
            yield owner_of(value)
        elif issubclass(type(value), np.generic):
            yield value


class _Clock(Monitor):
    """Charges an operation with its rule, and with adding up what the rule returned."""

    def __init__(self, recording: Recording) -> None:
        self.seconds = dict.fromkeys((id(op.outputs) for op in recording.operations), 0.0)
        self._running: int | None = None
        self._since = 0.0

    def backward(self, op: ForwardOperation, grads: Sequence[Any], rule: Callable[[], Any]) -> Any:
        if id(op.outputs) in self.seconds:  # not an operation inside another's rule
            self.switch(id(op.outputs))
        return rule()

    def switch(self, key: int | None) -> None:
        if self._running is not None:
            self.seconds[self._running] += perf_counter() - self._since
        self._running, self._since = key, perf_counter()


def _backward_times(recording: Recording) -> tuple[dict[int, float], str]:
    """Seconds by the id of each operation's outputs; and a note if the pass did not finish."""
    used = {id(operand) for op in recording.operations for operand in op.inputs}
    ends = [node for op in recording.operations for node in op.outputs if id(node) not in used]
    seeds = [(end, np.ones(end.shape, end.dtype)[()]) for end in ends if end.dtype.kind in "fc"]
    # Open tapes must not record this pass, nor remember a refusal from it.
    states = [(tape, tape.active, tape.refusal) for tape in {recording, *context.recorders}]
    clock, note = _Clock(recording), ""
    try:
        for tape, _, _ in states:
            tape.active = False
        with clock:
            backward(recording, seeds, list(recording.roots), release=False)
    except AutodiffError as error:
        note = f", until it was refused: {str(error).splitlines()[0]}"
    finally:
        clock.switch(None)
        for tape, was_recording, earlier_refusal in states:
            tape.active, tape.refusal = was_recording, earlier_refusal
    return clock.seconds, note


def _table(title: str, costs: dict[Any, Cost], total: Cost) -> str:
    def share(name: Any) -> float:
        time = costs[name].backward_seconds / (total.backward_seconds or 1)
        return time + costs[name].saved_bytes / (total.saved_bytes or 1)

    rows = [f"{'count':>8} {'saved':>10} {'backward':>10}  {title}"]
    for name in sorted(costs, key=share, reverse=True)[:_ROWS]:
        cost = costs[name]
        rows.append(
            f"{cost.operations:>8,} {_bytes(cost.saved_bytes):>10} "
            f"{_seconds(cost.backward_seconds):>10}  {name}"
        )
    if len(costs) > _ROWS:
        rows.append(f"{'':>30}  and {len(costs) - _ROWS} more")
    return "\n".join(rows)


def _bytes(count: int) -> str:
    for size, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _seconds(time: float) -> str:
    return f"{time:.2f} s" if time >= 1 else f"{time * 1e3:.3f} ms"
