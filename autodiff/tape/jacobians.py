"""Jacobians of a Linearization, and their products with many seed vectors at once.

The entries of all sources, each in C order, are the columns. Those of all targets are the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

import numpy as np

from autodiff.tape.context import context, mark_iteration
from autodiff.tape.forward import record
from autodiff.tape.forward_mode.batching import moved, widened
from autodiff.tape.forward_mode.tangents import Singular, TangentPass, hides_curvature, is_known
from autodiff.tape.linearize import Linearization, Port
from autodiff.tape.memory.tuning import capacity
from autodiff.tape.recorder import Recorder
from autodiff.tape.slices import backward_slice
from gradients.errors import AutodiffError, refusal
from gradients.operation import Array
from gradients.rules.arithmetic import cast, make_complex
from gradients.rules.shapes import broadcast_to, concatenate, copy, reshape

_LIVE_ENTRIES = 2**22  # in the tangents of one pass
_FEW_ROWS = 16  # up to which recording the pullback costs more than repeating it
_FEW_ROWS_TRACED = 3  # compiled code pays for that only once
_LARGE_SEEDS = 2**18  # entries, from which compiled code makes seeds instead of storing them


def dense_jacobian(linear: Linearization) -> list[list[Array | None]]:
    """`blocks[i][j]` has the axes of target i, then those of source j; None if unconnected."""
    rows, columns = check_jacobian(linear)
    _check_memory(linear, rows, columns)
    targets, sources, found = linear.targets, linear.sources, None
    if prefers_columns(linear, rows, columns):
        with suppress(AutodiffError):  # a rule that cannot be differentiated again: rows do not ask
            found = products(linear, np.arange(columns), forward=True)
    if found is None:
        found = products(linear, np.arange(rows), forward=False)
        return [
            [None if x is None else _block(x, part, target.shape) for x in found]
            for target, part in zip(targets, spans(targets))
        ]
    blocks = []
    for target, x in zip(targets, found):
        reached = {*backward_slice(linear.recording.operations, target.nodes)[1]}
        roots = linear.recording.roots
        blocks.append(
            [
                None
                if x is None or (roots.issuperset(port.nodes) and reached.isdisjoint(port.nodes))
                else reshape(copy(moved(x[part], 0, -1)), shape=target.shape + port.shape)
                for port, part in zip(sources, spans(sources))
            ]
        )
    return blocks


def _block(rows: Array, part: slice, shape: tuple[int, ...]) -> Array:
    return reshape(copy(rows[part]), shape=shape + rows.shape[1:])


def check_jacobian(linear: Linearization) -> tuple[int, int]:
    """The number of rows and of columns, if there is a Jacobian."""
    if all(any(x.dtype.kind == "c" for x in side) for side in (linear.targets, linear.sources)):
        raise refusal(
            "A complex result of a complex source has no single Jacobian.",
            "Differentiate its real and imaginary parts, or use ad.jvp or ad.vjp.",
            also=TypeError,
        )
    return sum(x.size for x in linear.targets), sum(x.size for x in linear.sources)


def jacobian_dtype(target: Port, source: Port) -> np.dtype:
    return np.result_type(source.dtype, 1j) if target.dtype.kind == "c" else source.dtype


def _check_memory(linear: Linearization, rows: int, columns: int) -> None:
    size = rows * columns * max([port.dtype.itemsize for port in linear.sources], default=0)
    if size > 2**27 and 2 * size > capacity():  # it is put together from parts
        raise refusal(
            f"A dense matrix of {rows:,} by {columns:,} derivatives takes {size / 1e9:,.1f} GB, "
            f"and twice that while it is made, but there are {capacity() / 1e9:,.1f} GB of memory.",
            "If most of them are zero, pass sparse=True to ad.jacobian or ad.hessian.\n"
            "For products with vectors, use ad.jvp, ad.vjp or ad.hvp.",
        )


def prefers_columns(linear: Linearization, rows: int, columns: int) -> bool:
    """Whether that many forward passes are possible, and cheaper than that many backward ones."""
    if linear.recording.active or rows < 2:
        return False
    if has_known_rules(linear):
        return rows >= columns
    return rows > 2 * columns + 4 and linear.is_linear()  # transposing costs about two passes


def has_known_rules(linear: Linearization) -> bool:
    names = {op.op_name for op in linear.recording.operations}
    return all(is_known(linear.recording.rules.get(name)) for name in names)


def spans(ports: Sequence[Port]) -> list[slice]:
    """Where each port lies among the entries of all."""
    ends = list(accumulate(port.size for port in ports))
    return list(map(slice, [0, *ends], ends))


def products(
    linear: Linearization, colours: np.ndarray, forward: bool, checked: bool = True
) -> list[Array | None]:
    """For each colour, the sum of the columns (or else of the rows) that have it.

    Returns an array for each target (or else each source), with a first axis of colours, or None
    for zeros. A colour of -1 is left out. A complex entry is seeded with 1, and then with 1j.
    Unless they are `checked`, an inf or a NaN among them may stand for any number.
    """
    inputs, outputs = (linear.sources, linear.targets)[:: 1 if forward else -1]
    count = int(colours.max(initial=-1)) + 1
    if not count:
        return [np.zeros((0, *port.shape), port.dtype) for port in outputs]
    painted = [colours[part].reshape(port.shape) for port, part in zip(inputs, spans(inputs))]

    def sweep(width: int, push: Callable[[list[Array], int], Sequence[Array]]) -> list[Array]:
        found = _joined(outputs, _chunks(push, inputs, painted, count, width, 1))
        if any(port.dtype.kind == "c" for port in inputs):
            turned = _joined(outputs, _chunks(push, inputs, painted, count, width, 1j))
            found = [x if y is None else make_complex(x, y) for x, y in zip(found, turned)]
        return found

    if forward or _may_record_pullback(linear, count):
        with suppress(Singular):
            walk = TangentPass(linear if forward else linear.transposed())
            chunks = -(-count * walk.peak() // _LIVE_ENTRIES) or 1
            return sweep(-(-count // chunks), lambda seeds, n: walk.run(seeds, (n,), checked))
    return sweep(1, partial(_one_by_one, linear.transposed() if forward else linear))


def _may_record_pullback(linear: Linearization, count: int) -> bool:
    """A pullback is linear, so a forward pass over its recording takes many cotangents at once."""
    recording = linear.recording
    few = _FEW_ROWS if context.tracer is None else _FEW_ROWS_TRACED
    if count <= few or recording.active or not has_known_rules(linear):
        return False
    return not any(hides_curvature(op, recording) for op in recording.operations)


def _one_by_one(linear: Linearization, seeds: list[Array], count: int) -> list[Array]:
    grads = linear.pullback([None if seed is None else seed[0] for seed in seeds])
    return [None if grad is None else grad[None] for grad in grads]


def _chunks(
    push: Callable[[list[Array], int], Sequence[Array]],
    ports: Sequence[Port],
    painted: list[np.ndarray],
    count: int,
    width: int,
    unit: complex,
) -> Iterator[tuple[int, Sequence[Array]]]:
    """The results for `width` colours at a time, each with its number of colours."""
    ranges = [(x.min(initial=count), x.max(initial=-1)) for x in painted]
    if width > 1 or 1 < count < 64:
        painted = [_traced(x) if x.size * count > _LARGE_SEEDS else x for x in painted]
    for start in range(0, count, width):
        if width < count:
            mark_iteration()
        chosen = np.arange(start, min(start + width, count))
        seeds = []
        for port, colours, (low, high) in zip(ports, painted, ranges):
            seed = None
            if low <= chosen[-1] and high >= start and (unit == 1 or port.dtype.kind == "c"):
                seed = cast(colours == widened(chosen, len(port.shape)), port.dtype)
            seeds.append(seed if seed is None or unit == 1 else seed * unit)
        yield len(chosen), push(seeds, len(chosen))
    if width < count:
        mark_iteration()


def _traced(constant: np.ndarray) -> Array:
    """A constant whose uses the compiler records, instead of storing their results."""
    if not isinstance(tracer := context.tracer, Recorder):
        return constant
    return record(copy, [None], [constant], [constant.copy()], {}, (tracer,))[0]


def _joined(ports: Sequence[Port], chunks: Iterator[tuple[int, Sequence[Array]]]) -> list[Array]:
    counts, results = zip(*chunks)
    found = []
    for port, parts in zip(ports, zip(*results)):
        if len(parts) == 1 or all(part is None for part in parts):
            found.append(parts[0])
            continue
        zeros = [broadcast_to(port.dtype.type(0), shape=(n, *port.shape)) for n in counts]
        found.append(concatenate(*[z if x is None else x for x, z in zip(parts, zeros)], axis=0))
    return found
