"""Callback: a user's function as a pure Function of the state that the solve began with.

It is traced in *dry runs*: calls that make no output, and whose changes to its captured
state are undone. They also show what a real call would do to that state.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.solving.captured_state import CapturedState
from autodiff.overloads.solving.muting import Muting
from autodiff.staging.function import Function, new_path, refuse_unrepeatable
from autodiff.staging.program import Program, same_value
from autodiff.staging.recorder import Capture, ProgramRecorder
from autodiff.tape import Tensor, concretise_unguarded, dtype_of, is_watched, snapshot, wrap
from autodiff.tape.context import context
from autodiff.tape.extend import Node
from gradients.operation import Array


class Effects(IntEnum):
    """What the calls of a callback do besides returning a result."""

    NONE = 0
    OVERWRITE = 1  # as with a work array: only the last call's writes remain
    ACCUMULATE = 2  # as with a counter, a cache or a print: each call has to be made


class _KeyCounter(ProgramRecorder):
    """A recorder that adds no guard when a float is hashed or formatted, but counts those uses."""

    def __init__(self, captures: list[Capture], watched: Collection[int], discovers: bool) -> None:
        super().__init__(captures, watched, discovers)
        self.has_text = False
        self.hashes: Counter[int] = Counter()

    def hash_of(self, node: Node, data: Array) -> int | None:
        if node.dtype.kind != "f":
            return None
        self.hashes[key := hash((id(self), data))] += 1
        return key

    def observe_text(self, node: Node, data: Array) -> None:
        if node.dtype.kind == "f":
            self.has_text = True
        else:
            self.observe(node, data)


class _Steering(ProgramRecorder):
    """A recorder that makes a call decide as it would if its captures were the `others`."""

    def __init__(self, callback: "Callback", args: Sequence[Array], others: Sequence[Array]):
        super().__init__(callback.captures, callback.watched, discovers=True)
        self.args, self.others = args, others

    def all_inputs(self) -> list[Array]:
        return [*self.args, *self.others, *[x.value for x in self.found[len(self.others) :]]]

    def observe(self, node: Node, data: Array) -> Array:
        super().observe(node, data)
        guard = self.equations.pop()
        so_far = Program(self.slots, self.types, self.inputs, self.equations, [*guard.inputs])
        slots = so_far.run(self.all_inputs())
        assert slots is not None
        self.equations.append(guard._replace(expected=slots[guard.inputs[0]]))
        return self.equations[-1].expected


class _DryRun(NamedTuple):
    """One traced call of a callback, and what it would have done to the captured state."""

    args: Sequence[Array]
    program: Program
    outcome: list[Any]  # the results and the changed state, as plain values
    changed: set[Any]  # the places of that state
    has_output: bool


class Callback(Function):
    """A function of the user's. Its inputs are its `count` arguments, then what it captures.

    While it is `open`, new captures may turn up, and it can be traced for other values of them.
    Afterwards, the function can be called again only for the values that it captured then.

    Attributes:
        repeatable: False once a real call has differed from its program.
        compared: Its first program will be compared with a real call.
        reuses_result: Each call returns the same array, with new numbers in it.
    """

    state: CapturedState  # set when the solve turns out to be tracked

    def __init__(
        self, body: Callable[..., Sequence[Array]], count: int, watched: Collection[int]
    ) -> None:
        super().__init__(body)
        self.count, self.watched = count, watched
        self.captures: list[Capture] = []
        self.effects = Effects.NONE
        self.open = self.repeatable = True
        self.reuses_result = self.compared = False
        self._first: _DryRun | None = None
        self._latest: deque[_DryRun] = deque(maxlen=8)
        self._last_inlined: Sequence[Array] = ()

    def values(self) -> list[Array]:
        """The captures as plain values."""
        return [capture.value for capture in self.captures]

    def tensors(self) -> list[Tensor]:
        """The captures, as their recorders know them."""
        return [wrap(snapshot(capture.value), capture.node) for capture in self.captures]

    def inline(self, *inputs: Array) -> Sequence[Array]:
        program, slots = self._inline(inputs)
        return [slots[slot] for slot in program.outputs]

    def check_repeatable(self) -> None:
        if not self.repeatable:
            refuse_unrepeatable()

    @property
    def needs_real_calls(self) -> bool:
        return self.open and self.effects is Effects.ACCUMULATE

    def refresh(self) -> None:
        if self._last_inlined:
            self.find(self._last_inlined, afresh=True)

    def rewrites(self, position: int) -> bool:
        """Whether any path known so far changes that argument in place."""
        return any(position in program.rewritten for _, program in self.programs)

    def special_cases(self, x: Array) -> bool:
        """Whether the function branches on an equality that holds at this very argument."""
        tests = ("equal", "not_equal")
        if not any(
            equation.name in tests for _, each in self.programs for equation in each.equations
        ):
            return False
        program, slots = self.find([x, *self.values()])
        moving = program.dependents([0])
        guarded = {guard.inputs[0] for guard in program.guards}
        return any(
            np.any(slots[equation.inputs[0]] == slots[equation.inputs[1]])
            for equation in program.equations
            if equation.name in tests and not (moving & program.inexact).isdisjoint(equation.inputs)
            if not guarded.isdisjoint(program.downstream(equation.outputs))
        )

    def argument_after(self, position: int, *inputs: Array) -> Array:
        """Like `inline`, for what the call leaves in that argument."""
        program, slots = self._inline(inputs)
        slot = program.rewritten.get(position)
        return inputs[position] if slot is None else slots[slot]

    def _inline(self, inputs: Sequence[Array]) -> tuple[Program, list[Array]]:
        if any(map(is_watched, inputs)):
            self.check_repeatable()
        self._last_inlined = [snapshot(concretise_unguarded(x)) for x in inputs]
        program, _ = self.find(self._last_inlined)
        return program, program.inline(inputs)

    def _form(self, inputs: Sequence[Array]) -> Any:
        return super()._form(inputs[: self.count])

    def _trace(self, inputs: Sequence[Array]) -> tuple[Program, Sequence[Array]]:
        args = [snapshot(x) for x in inputs[: self.count]]
        if not self.open:
            self._check_unchanged(inputs[self.count :])
        elif not all(map(same_value, inputs[self.count :], self.values())):
            steering = _Steering(self, args, inputs[self.count :])
            return self._dry_run(args, recorder=steering).program, steering.all_inputs()
        made = self._dry_run_unkeyed(args)
        if self._first is None and not self.compared:  # random draws differ the second time
            earlier, made = made, self._dry_run_unkeyed(args)
            if not self._agree(earlier.program, made.program, args):
                refuse_unrepeatable()
        self._first = self._first or made
        if self.state.changed and self.effects < Effects.ACCUMULATE:
            self.effects = Effects.OVERWRITE if self._overwrites(made) else Effects.ACCUMULATE
        self._latest.append(made)
        program = self._evicting_caches(made) if self.state.may_write else made.program
        if self.needs_real_calls and self.state.hold_starts():
            # Real calls start from other numbers, and will show that those make no difference.
            self.programs.clear()
            self._latest.clear()
            self._first = None
            return self._trace(inputs)
        return program, [*args, *self.values()]

    def _dry_run_unkeyed(self, args: Sequence[Array]) -> _DryRun:
        """A dry run without guards on the hash or the text of a float, where none is needed.

        Such a guard pins a Program to one point. A memo or a log needs none, since real calls are
        then made and compared with the Program. A memo hashes its key twice, to look it up and to
        store it. A lookup table hashes it once, and does need the guard.
        """
        counter = _KeyCounter(self.captures, self.watched, self.open)
        try:
            made = self._dry_run(args, recorder=counter)
        except Exception:
            if not (counter.has_text or counter.hashes):
                raise
        else:
            if not (counter.has_text or counter.hashes):
                return made
            if (made.changed or made.has_output) and 1 not in counter.hashes.values():
                self.effects = Effects.ACCUMULATE
                return made
        return self._dry_run(args)

    def _dry_run(
        self,
        args: Sequence[Array],
        before: Sequence[Array] = (),
        probing: bool = False,
        recorder: ProgramRecorder | None = None,
    ) -> _DryRun:
        """Trace a call. It may come after one with the arguments `before`.

        When `probing`, those are the program's first inputs, and the changed state is among its
        results. Otherwise they are constants.
        """
        watched = () if probing else self.watched
        recorder = recorder or ProgramRecorder(self.captures, watched, self.open)
        muting = Muting(self.state.iterators)
        outcome: list[Any] = []
        changed: set[Any] = set()

        def call(*tensors: Array) -> Sequence[Array]:
            muting.start()
            if not self.open:
                recorder.pin_captures()
            earlier: Sequence[Array] = ()
            if probing:
                earlier = self.body(*tensors[: self.count])
                recorder.drop_guards()
            elif before:
                self.body(*[wrap(x.copy()) if type(x) is np.ndarray else x for x in before])
            results = self.body(*tensors[-self.count :])
            if earlier and np.may_share_memory(
                concretise_unguarded(earlier[0]), concretise_unguarded(results[0])
            ):
                self.reuses_result = True
            changed.update(self.state.differing() if self.state.may_write or probing else ())
            kept = self.state.contents() if changed else []
            outcome.extend(snapshot(concretise_unguarded(x)) for x in (*results, *kept))
            return [*results, *[x for x in kept if probing and type(x) is Tensor]]

        # Once the solve is over, the compiler must not take these writes for the function's own.
        with _paused() if self.effects and not self.open else nullcontext(), self.state.rewound():
            program = recorder.trace(context.follow(call), [*before, *args] if probing else args)
        muting.close()
        if muting.has_muted:
            self.effects = Effects.ACCUMULATE
        return _DryRun(args, program, outcome, changed, muting.has_muted)

    def _overwrites(self, new: _DryRun) -> bool:
        """Whether a call on this path overwrites all that another call wrote, and the reverse."""
        first = self._first or new
        # A path that writes other places, or none, may read these: a thermostat with a dead band.
        others = [x for x in self._latest if x is not first and x.changed != new.changed]
        others += [] if new is first else [first]
        for earlier, later in [(new, new), *[y for x in others for y in ((x, new), (new, x))]]:
            try:
                both = self._dry_run(later.args, earlier.args, probing=True)
            except Exception:  # SciPy may never make these two calls in a row
                return False
            inputs = [*earlier.args, *later.args, *self.values()]
            if (
                len(both.outcome) != len(later.outcome)
                or not all(map(same_value, both.outcome, later.outcome))
                or both.program.reads(inputs, range(self.count))
            ):
                return False
        return True

    def _evicting_caches(self, made: _DryRun) -> Program:
        """The Program of `made`, or one that first evicts a cache which `made` has hit.

        A hit hides how the result was computed. It shows as a path that ends a small step away,
        and a call from there evicts the cache.
        """
        program = made.program
        if not program.guards:
            return program
        beside = list(map(nudged, made.args))
        try:
            with np.errstate(all="ignore"):
                if program.run([*beside, *self.values()]) is not None:
                    return program
                primed = self._dry_run(made.args, beside)
        except Exception:  # that point is outside the function's domain
            return program
        if primed.changed <= made.changed:  # a hit would have stored less
            return program
        self.effects = Effects.ACCUMULATE
        return primed.program

    def _check_unchanged(self, captured: Sequence[Array]) -> None:
        """Raise NewPath unless the function still computes what it did during the solve."""
        if self._first is None or not all(map(same_value, captured, self.values())):
            raise new_path()
        args, first = self._first[:2]
        again = self._dry_run_unkeyed(args).program
        if not self._agree(first, again, args) or _used(first) - _used(again):
            raise new_path()

    def _agree(self, first: Program, second: Program, args: Sequence[Array]) -> bool:
        a, b = (program.run([*args, *self.values()]) for program in (first, second))
        return (a is not None and b is not None) and all(
            agree(a[i], b[j]) for i, j in zip(first.outputs, second.outputs)
        )


def agree(a: Array, b: Array) -> bool:
    """Whether two results differ by no more than rounding."""
    return np.shape(a) == np.shape(b) and (same_value(a, b) or np.allclose(a, b, 1e-7, 1e-12, True))


def nudged(x: Array, sign: int = 1) -> Array:
    """A point near `x` that differs from it in each entry, by more than a cache would overlook."""
    if dtype_of(x).kind not in "fc":
        return x
    step = sign * 6e-4 * (abs(x) + (np.max(np.abs(x), initial=0) or 1))
    return np.asarray(x + step, x.dtype) if type(x) is np.ndarray else type(x)(x + step)


@contextmanager
def _paused() -> Iterator[None]:
    """A block in which this thread's tapes and tracer record nothing."""
    recorders = [each for each in context.recorders if each.active and each.device is None]
    try:
        for recorder in recorders:
            recorder.active = False
        yield
    finally:
        for recorder in recorders:
            recorder.active = True


def _used(program: Program) -> set[int]:
    """The watched inputs that a program computes with."""
    slots = {
        slot for equation in program.equations if equation.primitive for slot in equation.inputs
    }
    slots.update(program.outputs)
    return {i for i, slot in program.inputs.items() if slot in slots} - program.unwatched
