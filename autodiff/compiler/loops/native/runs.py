"""NativeLoop: runs the machine code of a staged loop, forward and backward.

A run gets a new arena. Its forward pass fills a stack, and pauses when that passes a budget. A
snapshot of the state is then taken, and the backward pass runs each such *segment* again.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.kernels import llvm
from autodiff.compiler.loops.ir import (
    STACK,
    Call,
    Control,
    Failure,
    Procedure,
    Region,
    Slab,
    Stopped,
)
from autodiff.compiler.loops.native.emit import OVERFLOWED, WORK_BETWEEN_POLLS, Word
from autodiff.compiler.loops.native.threads import SharingEmitter
from autodiff.compiler.loops.passes.analysis import written_regions
from autodiff.compiler.loops.passes.copying import simplify
from autodiff.compiler.loops.passes.doubts import has_ties, with_checks
from autodiff.compiler.loops.passes.reverse import reverse
from autodiff.compiler.loops.passes.tangent import tangent_of
from autodiff.compiler.runtime import threads
from autodiff.tape.context import context
from gradients.operation import Array

BUDGET = 2**26
"""Bytes of stack, past which a forward pass pauses for a snapshot."""

NEVER = 2**62

_FIRST_STACK = 2**22
_MOST_IN_A_TABLE, _SPARE = 2**21, 2**14  # bytes
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
_tokens = count(1)


class Code:
    """A compiled Procedure."""

    def __init__(self, procedure: Procedure) -> None:
        emitter = SharingEmitter(procedure, llvm.host().vector_bytes // 8)
        self.procedure, self.failures, self.calls = procedure, emitter.failures, emitter.calls
        (self._native,) = llvm.host().compile([emitter.code])
        self.address, self.is_shared = self._native.address, bool(emitter.kernels)
        self.function = _SIGNATURE(self.address)

    @cached_property
    def state(self) -> list[slice]:
        """The bytes of the arena that it may change."""
        regions = written_regions(self.procedure.body) - {STACK}
        return [slice(x.base + at, x.base + at + size) for x in regions for at, size in x.spans]


class Segment(NamedTuple):
    """Iterations that fit on the stack together, and the state before them."""

    start: int
    stop: int
    snapshot: list[np.ndarray]


class Memory:
    """The header and the stack, which one thread uses again for each run of a loop."""

    def __init__(self) -> None:
        self.header = (ctypes.c_int64 * len(Word))()
        self.is_segmented = False  # a run has needed snapshots
        self.run: Run | None = None  # the one whose stack this is
        self.stack = np.empty(0, np.uint8)

    def grow(self) -> None:
        self.stack = np.empty(max(8 * len(self.stack), _FIRST_STACK), np.uint8)
        self.header[Word.STACK], self.header[Word.CAPACITY] = (
            self.stack.ctypes.data,
            len(self.stack),
        )


class Run:
    """One arena, and the segments that have been run in it."""

    def __init__(self, size: int, memory: Memory, control: Control) -> None:
        raw = np.zeros(size + 128, np.uint8)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(raw))
        skipped = -self.address % 64
        self.arena, self.address = (
            raw[skipped : skipped + -(-size // 8) * 8],
            self.address + skipped,
        )
        self.words = memoryview(self.arena).cast("q")
        self.header, self.control, self.token = memory.header, control, next(_tokens)
        self.segments: list[Segment] = []
        self.outputs: list[Slab] = []
        self.plan: Any = None
        self.has_polled = False

    def execute(self, code: Code) -> int:
        """Returns OVERFLOWED or zero. Raises Stopped."""

        def host() -> None:
            self.has_polled = True
            if (request := self.header[Word.REQUEST]) >= 0:
                self._call_back(code.calls[request])

        if code.is_shared:
            threads.start_workers()
        status = code.function(self.address, self.header, host)
        if status > 0:
            raise Stopped(code.failures[status - 1], self.header[Word.PROGRESS])
        return status  # type: ignore[no-any-return]

    def _call_back(self, call: Call) -> None:
        tracer, context.tracer = context.tracer, None
        try:
            with np.errstate(all="ignore"):
                results = call.function(*[slab.read(self.arena) for slab in call.inputs])
                for slab, result in zip(call.outputs, map(np.asarray, results), strict=True):
                    if (result.shape, result.dtype) != (slab.shape, slab.dtype):
                        raise ValueError("a result has another type than it had")
                    slab.onto(self.arena)[...] += result
        except Exception as error:
            raise Stopped(call.failure, self.header[Word.PROGRESS]) from error
        finally:
            context.tracer = tracer

    def advance(self, code: Code, start: int, stop: int, pause: int) -> int:
        self.words[self.control.start], self.words[self.control.stop] = start, stop
        self.header[Word.TOP], self.header[Word.PAUSE], self.header[Word.PROGRESS] = 0, pause, start
        return self.execute(code)

    def restore(self, code: Code, segment: Segment, is_first: bool) -> None:
        for span, content in zip(code.state, segment.snapshot):
            self.arena[span] = content
        self.words[self.control.fresh] = is_first


class Workspace(NamedTuple):
    """What a table needs to run a small loop by itself; see `lowering`."""

    stack: int  # bytes
    outputs: list[Slab]
    words: dict[int, int]  # of the arena, which have to end as they did in the recorded run


@dataclass(eq=False)
class NativeLoop:
    """The iterations from `first` up to `stop` of a Procedure, for `gradients.rules.loops`.

    Attributes:
        planner: Reads from the arena's words where the results lie.
        wanted: The inputs that a gradient may be asked for.
        doubted: The inputs by which ties are checked. Their tangents are further inputs.
        shifts: How far after the results their tangents lie, once for each order.
        structure: That of the recorded run's Plan, which every later one has to match.
    """

    procedure: Procedure
    inputs: list[Slab]
    control: Control
    first: int
    stop: int
    planner: Callable[[Any], Any]
    wanted: tuple[int, ...]
    doubted: tuple[int, ...] = ()
    shifts: tuple[int, ...] = ()
    structure: Any = None
    workspace: Workspace | None = None

    def __post_init__(self) -> None:
        self._threads = _PerThread()
        self._tangents: dict[Any, NativeLoop] = {}

    def _regions(self, positions: Any) -> set[Region]:
        return {self.inputs[i].region for i in positions}

    @cached_property
    def _checked(self) -> Procedure:
        if not has_ties(self.procedure, self._regions(self.doubted)):
            return self.procedure
        return with_checks(self.procedure, self._regions(self.doubted))

    @cached_property
    def _plain(self) -> Code:
        return Code(self._checked)

    @cached_property
    def passes(self) -> tuple[Code, Code]:
        """The forward pass that fills the stack, and the backward pass."""
        forward, backward = reverse(self._checked, self._regions(self.wanted))
        return Code(forward), Code(backward)

    @property
    def is_segmented(self) -> bool:
        return self._threads.memory.is_segmented

    def code(self, keeps: bool) -> Code:
        return self.passes[0] if keeps else self._plain

    def forward(self, values: Sequence[Array], keeps: bool) -> Run:
        """One run. If it `keeps` what a backward pass needs, it waits for that."""
        memory, code = self._threads.memory, self.code(keeps)
        memory.run = None
        while True:
            run = Run(code.procedure.size * (1 + keeps), memory, self.control)
            for slab, value in zip(self.inputs, values):
                slab.onto(run.arena)[...] = value
            if self._advance(run, code, memory, keeps):
                break
        run.plan = self.planner(run.words)
        if self.structure is not None and run.plan.structure != self.structure:
            raise Stopped(Failure("its results fit together in another way", "", 0), self.stop)
        run.outputs = run.plan.slabs
        for shift in self.shifts:
            run.outputs = run.outputs + [x._replace(offset=x.offset + shift) for x in run.outputs]
        memory.run = run if keeps else None
        return run

    def _advance(self, run: Run, code: Code, memory: Memory, keeps: bool) -> bool:
        """Run all segments. False to start again, with more memory or with snapshots."""
        start, words, saved = self.first, run.words, 0
        state = code.state if keeps and memory.is_segmented else []
        while True:
            words[self.control.fresh] = not run.segments
            snapshot = [run.arena[span].copy() for span in state]
            # Snapshots and the stack take turns to grow, so both grow as the root of the length.
            saved += sum(map(len, snapshot))
            # Once segments are run twice anyway, it pays to keep their stack in cache.
            pause = max(BUDGET // 8 if memory.is_segmented else BUDGET, saved)
            while run.advance(code, start, self.stop, pause) == OVERFLOWED:
                memory.grow()
                if not memory.is_segmented:
                    return False
                run.restore(code, Segment(start, start, snapshot), not run.segments)
            run.segments.append(Segment(start, words[self.control.end], snapshot))
            start = words[self.control.end]
            if words[self.control.jump] or start >= self.stop:
                return True
            if not memory.is_segmented:
                memory.is_segmented = True
                return False

    def fit_into_a_table(self, run: Run, margin: int) -> None:
        """Give it a `workspace` for `margin` times what this run needed, if that is small."""
        code, stack = self.code(bool(self.wanted)), margin * run.header[Word.TOP]
        is_quick = (
            not (run.has_polled or code.calls)
            and 4 * margin * run.header[Word.WORK] < WORK_BETWEEN_POLLS
        )
        if is_quick and len(run.segments) == 1 and code.procedure.size + stack <= _MOST_IN_A_TABLE:
            words = _Noted(run.words)
            self.planner(words)
            self.workspace = Workspace(
                -(-stack // 64) * 64 + _SPARE * (margin > 1), run.outputs, dict(words)
            )

    # What the primitives call.

    def results(self, values: Sequence[Array], keeps: bool) -> tuple[Array, ...]:
        """A token for the run, and then its results."""
        run, size = self.forward(values, keeps), 8
        if self.workspace is not None:
            size = self.code(keeps).procedure.size + 8 * len(Word) + self.workspace.stack
        token = np.empty(size // 8, np.int64)
        token[0] = run.token
        return token, *[slab.read(run.arena) for slab in run.outputs]

    def gradients(
        self, token: Array, values: Sequence[Array], seeds: dict[int, Array]
    ) -> tuple[Array, ...]:
        """The gradient of each wanted input. The run is made again unless it is still there."""
        memory, (forward, backward) = self._threads.memory, self.passes
        is_there = memory.run is not None and memory.run.token == token[0]
        run = memory.run if memory.run and is_there else self.forward(values, keeps=True)
        memory.run, distance = None, forward.procedure.size
        for position, seed in seeds.items():
            run.outputs[position].onto(run.arena, distance)[...] += seed
        for number, segment in reversed(list(enumerate(run.segments))):
            if segment is not run.segments[-1]:
                run.restore(forward, segment, is_first=not number)
                run.advance(forward, segment.start, segment.stop, NEVER)
            run.execute(backward)
        slabs = (self.inputs[i] for i in self.wanted)
        numpys = (x if x.kind is np.ndarray else x._replace(kind=x.dtype.type) for x in slabs)
        return tuple(slab.read(run.arena, distance) for slab in numpys)

    def tangent(self, along: tuple[int, ...], is_smooth: bool) -> "NativeLoop":
        """The loop that also takes a tangent for these inputs, and gives one for each result."""
        if (along, is_smooth) not in self._tangents:
            source, inputs = self.procedure, self.inputs
            # The ties have been checked, and the inputs for that lie between the two halves.
            source = replace(source, size=2 * source.size) if self.doubted else source
            procedure, shadows = tangent_of(source, self._regions(along), is_smooth)
            self._tangents[along, is_smooth] = replace(
                self,
                procedure=simplify(procedure),
                inputs=inputs
                + [inputs[i]._replace(region=shadows[inputs[i].region]) for i in along],
                wanted=(*self.wanted, *range(len(inputs), len(inputs) + len(along))),
                doubted=(),
                shifts=(*self.shifts, source.size),
                workspace=None,
            )
        return self._tangents[along, is_smooth]


class _PerThread(threading.local):
    """The Memory of each thread that runs one loop."""

    def __init__(self) -> None:
        self.memory = Memory()


class _Noted(dict[int, int]):
    """Words of an arena, which notes those that are read."""

    def __init__(self, words: Any) -> None:
        self._words = words

    def __missing__(self, index: int) -> int:
        return self.setdefault(index, self._words[index])
