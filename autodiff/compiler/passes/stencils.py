"""Splitting shifted loops into a common interior and its edges, so that the interiors fuse.

`g[:-1] += a; g[1:] += b` cannot share a loop as it stands, and neither can the pieces of a `pad`,
`roll` or `concatenate` and the loop that reads them. So each loop is given a corner on a *grid*,
such that an entry of any array that they write is used at one point of the grid only. The loops
may then run box by box, and a temporary that only they use shrinks to the box.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from math import prod

from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Loop, Memory, Ref, Step, refs_of, temporary
from autodiff.compiler.passes.fusion import bundles
from autodiff.compiler.passes.views import Box, around, part_of, with_refs

_SMALLEST = 64  # entries, below which the edges cost more than the passes saved
_MOST_LOOPS = 120  # on one grid, since each edge repeats their code
_MAJOR = 0.75  # of the largest loop
_INTERIOR = 0.6  # likewise; a cube has more surface than a square
_CHECKED = Memory(0)  # stands for the outcome of all checks

Point = tuple[int, ...]
Origin = Point | str | None
"""Where on the grid an array starts. Otherwise how a reduction combines into it, or None."""


def align_stencils(steps: list[Step]) -> list[Step]:
    return _Aligner(steps).run()


@dataclass(eq=False)
class _Member:
    """Loops of one shape, of which only the last has a result that others use."""

    loops: list[Loop]
    slot: int  # its place among all steps
    corner: Point

    @property
    def box(self) -> Box:
        return [(start, start + n) for start, n in zip(self.corner, self.loops[-1].shape)]


@dataclass(eq=False)
class _Grid:
    """Members in their order, and what they use."""

    members: list[_Member] = field(default_factory=list)
    origins: dict[Memory, set[Origin]] = field(default_factory=lambda: defaultdict(set))
    written: set[Memory] = field(default_factory=set)

    @classmethod
    def used_by(cls, steps: list[Step]) -> "_Grid":
        """What steps use that are on no grid."""
        grid = cls(written={ref.memory for step in steps for ref in step.writes})
        grid.origins.update({ref.memory: {None} for step in steps for ref in refs_of(step)})
        grid.note_checks(steps[-1])
        return grid

    def note_checks(self, step: Step) -> None:
        """No check may wait until after a routine, which may count on it."""
        if type(step) is not Loop:
            self.origins[_CHECKED] = {None}
        elif step.op == "check":
            self.origins[_CHECKED] = {"check"}
            self.written.add(_CHECKED)

    def shared(self, other: "_Grid") -> list[Memory]:
        """The arrays through which the two depend on each other."""
        return [
            memory
            for memory, theirs in other.origins.items()
            if memory in self.origins and (memory in self.written or memory in other.written)
            if len(both := theirs | self.origins[memory]) > 1 or type(both.pop()) is not str
        ]

    def shift_to(self, other: "_Grid") -> Point | None:
        """By how much to move this grid for it to be part of `other`, if it can be."""
        shifts = {
            _plus(there, here, -1) if type(here) is tuple and type(there) is tuple else None
            for memory in self.shared(other)
            for here in self.origins[memory]
            for there in other.origins[memory]
        }
        size = sum(len(member.loops) for member in self.members + other.members)
        return shifts.pop() if len(shifts) == 1 and size <= _MOST_LOOPS else None

    def take(self, other: "_Grid", shift: Point) -> None:
        for member in other.members:
            member.corner = _plus(member.corner, shift)
        self.members = sorted(self.members + other.members, key=lambda member: member.slot)
        for memory, origins in other.origins.items():
            self.origins[memory] |= {_plus(x, shift) if type(x) is tuple else x for x in origins}
        self.written |= other.written


class _Aligner:
    """Visits steps in order. A grid is open until a step that cannot join it depends on it."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self.slots, self.open = steps, list[list[Step]](), list[_Grid]()
        refs = [ref for step in steps for ref in refs_of(step)]
        self.uses = Counter(ref.memory for ref in refs)
        # The largest view of each large array says what its axes are.
        large = sorted((r for r in refs if r.distinct >= _SMALLEST), key=lambda ref: ref.distinct)
        self.frames = {ref.memory: ref for ref in large}

    def run(self) -> list[Step]:
        if not self.frames:
            return self.steps
        for bundle in _small_steps_last(self.steps, self.frames):
            self._add(bundle)
        for grid in self.open:
            self._split(grid)
        return [step for slot in self.slots for step in slot]

    def _add(self, bundle: list[Step], may_defer: bool = True) -> None:
        new = self._grid_of(bundle)
        for grid in [g for g in self.open if g.shared(new) and g.shift_to(new) is None]:
            self.open.remove(grid)
            deferred = self._deferred(grid, bundle[-1]) if may_defer and new.members else []
            self._split(grid)
            if deferred:
                for steps in (*deferred, bundle):
                    self._add(steps, may_defer=False)
                return
        self.slots.append(bundle)
        if new.members:
            for grid, shift in [(g, g.shift_to(new)) for g in self.open if g.shared(new)]:
                assert shift is not None
                self.open.remove(grid)
                new.take(grid, shift)
            self.open.append(new)

    def _grid_of(self, bundle: list[Step]) -> _Grid:
        """The steps alone on a grid, which has no member if they do not suit one."""
        grid, loops = _Grid(), [step for step in bundle if type(step) is Loop]
        if len(loops) < len(bundle) or len({loop.shape for loop in loops}) > 1:
            return _Grid.used_by(bundle)
        corner = (0,) * len(loops[-1].shape)
        recomputed = {ref.memory for loop in loops[:-1] for ref in loop.writes}
        for loop in loops:
            for ref in loop.reads:
                grid.origins[ref.memory].add(self._origin(ref))
            for ref in loop.writes:
                grid.origins[ref.memory].add(self._origin(ref) or loop.combine)
                grid.written.add(ref.memory)
        is_placed = any(type(x) is tuple for origins in grid.origins.values() for x in origins)
        grid.origins.update({memory: {corner} for memory in recomputed})  # however small
        is_clear = all(len(x := grid.origins[m]) == 1 and None not in x for m in grid.written)
        if not (is_placed and is_clear) or loops[-1].op in ("gather", "scatter"):
            return _Grid.used_by(bundle)
        grid.note_checks(loops[-1])
        grid.members.append(_Member(loops, len(self.slots), corner))
        return grid

    def _origin(self, ref: Ref) -> Point | None:
        """Where its array starts, seen from `ref`, if `ref` is a box of that array."""
        frame = self.frames.get(ref.memory)
        if frame is None or len(frame.shape) != len(ref.shape):
            return None
        if (frame.anchor, frame.dtype) != (ref.anchor, ref.dtype):
            return None
        origin, rest, room = [0] * len(ref.shape), ref.offset, None
        for axis in sorted(range(len(origin)), key=lambda axis: -frame.strides[axis]):
            stride, length = frame.strides[axis], ref.shape[axis]
            if stride < 0 or (length > 1 and not 0 < stride == ref.strides[axis]):
                return None
            if stride:
                position, rest = divmod(rest, stride)
                if room is not None and (position + length) * stride > room:
                    return None
                origin[axis], room = -position, stride
        return None if rest else tuple(origin)

    def _deferred(self, grid: _Grid, step: Step) -> list[list[Step]]:
        """Take out the members that write what `step` does, if they can wait for it."""
        targets, deferred, later = {ref.memory for ref in step.writes}, [], _Grid()
        for member in grid.members[::-1]:
            alone = self._grid_of([*member.loops])
            if targets & alone.written and not later.shared(alone):
                grid.members.remove(member)
                deferred.append(self.slots[member.slot])
                self.slots[member.slot] = []
            else:
                later.take(alone, (0,) * len(member.corner))
        return deferred[::-1]

    def _split(self, grid: _Grid) -> None:
        """Put the edges and the interior in the place of the last member."""
        inside = self._interior(grid)
        if inside is None:
            return
        loops = [loop for member in grid.members for loop in member.loops]
        uses = Counter(ref.memory for loop in loops for ref in refs_of(loop))
        private = {
            memory
            for memory in grid.written
            if memory.temporary and uses[memory] == self.uses[memory]
            if all(type(origin) is tuple for origin in grid.origins[memory])
        }
        sides = zip(*[member.box for member in grid.members])
        whole = [(min(a for a, _ in spans), max(b for _, b in spans)) for spans in sides]
        for member in grid.members:
            self.slots[member.slot] = []
        for box in (*around(inside, whole), inside):
            self.slots[grid.members[-1].slot] += _within(box, grid.members, private)

    def _interior(self, grid: _Grid) -> Box | None:
        """What the major members have in common, if it is worth splitting them there."""
        most = max([_volume(member.box) for member in grid.members], default=0)
        major = {tuple(m.box) for m in grid.members if _volume(m.box) >= _MAJOR * most}
        inside = [(max(a for a, _ in s), min(b for _, b in s)) for s in zip(*major)]
        if len(major) < 2 or most < _SMALLEST or _volume(inside) < _INTERIOR * most:
            return None
        lines = [b - a for a, b in inside if b - a > 1]
        return inside if lines[-1] > UNROLLED else None  # columns of short rows fuse as they are


def _small_steps_last(steps: list[Step], large: Container[Memory]) -> Iterator[list[Step]]:
    """Bundles, with small steps that use a total held back until a large step needs them.

    Otherwise the last steps of a value would close the grid that its gradient could join.
    """
    waiting, held, totals = list[list[Step]](), _Grid(), set[Memory]()
    for bundle in bundles(steps):
        uses = _Grid.used_by(bundle)
        if any(memory in large for memory in uses.origins):
            if held.shared(uses):
                yield from waiting
                waiting, held = [], _Grid()
            totals |= uses.written - {_CHECKED}
        elif held.shared(uses) or not totals.isdisjoint(uses.origins):
            waiting.append(bundle)
            held.take(uses, ())
            continue
        yield bundle
    yield from waiting


def _within(box: Box, members: list[_Member], private: set[Memory]) -> Iterator[Loop]:
    """The members' loops over one box of the grid."""
    shape, homes = tuple(b - a for a, b in box), dict[Memory, Ref]()
    for member in members:
        common = [(max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, member.box)]

        def moved(ref: Ref, common: Box = common) -> Ref:
            if ref.memory not in private:
                return ref
            if ref.memory not in homes:
                order = sorted(range(len(shape)), key=lambda axis: -ref.strides[axis])
                homes[ref.memory] = temporary(shape, ref.dtype, order)
            home = homes[ref.memory]
            for axis, ((a, b), (start, _)) in enumerate(zip(common, box)):
                home = home.cut(axis, a - start, b - start)
            return home.broadcast(home.shape)

        part = [(a - start, b - start) for (a, b), start in zip(common, member.corner)]
        for loop in member.loops if _volume(common) else ():
            yield with_refs(part_of(loop, part), moved)


def _volume(box: Box) -> int:
    return prod(max(stop - start, 0) for start, stop in box)


def _plus(first: Point, second: Point, sign: int = 1) -> Point:
    return tuple(a + sign * b for a, b in zip(first, second))
