"""Staged: one translated loop on its way to the tape. It is compiled, tried out, and recorded."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from autodiff.compiler.loops.frontend.draws import Stream
from autodiff.compiler.loops.frontend.flow import Jump
from autodiff.compiler.loops.frontend.forms import Pointer, forms_in
from autodiff.compiler.loops.frontend.translate import Request, Translation
from autodiff.compiler.loops.handover import Handover
from autodiff.compiler.loops.ir import If, Loop, Procedure, Region, Slab, Stopped, Unstageable, walk
from autodiff.compiler.loops.native.runs import NativeLoop
from autodiff.compiler.loops.passes.analysis import dependents, read_regions, varied
from autodiff.compiler.loops.passes.copying import simplify
from autodiff.compiler.loops.passes.doubts import has_ties
from autodiff.compiler.loops.plans import Planner
from autodiff.compiler.loops.policy import Experience
from autodiff.follow.loops import Ending, Outcome
from autodiff.tape import apply, as_operand, concretise_unguarded, detached, is_tracked, is_watched
from autodiff.tape.context import unfollowed
from autodiff.tape.extend import Activity, node_of, unrecorded
from gradients.operation import Array
from gradients.rules.loops import loop

_TINY = 1e-7  # an input below this may stand for zero, and not for a small unit


class Staged:
    """One translated loop, on its way to the tape."""

    def __init__(self, request: Request, translation: Translation) -> None:
        self.request, self.translation, t = request, translation, translation.context
        self.fixed: list[Any] = []
        self.planner = Planner(translation, self.fixed)
        self.source = Procedure(
            t.out.root, -(-t.size // 64) * 64, t.results | self.planner.regions()
        )
        self.inputs = [(value, slab._replace(region=slab.region.root)) for value, slab in t.inputs]

    def is_decided(self, experience: Experience) -> bool:
        """Whether the path through it follows the numbers that move from call to call."""
        moves = is_tracked if experience.has_missed else is_watched
        sources = [slab.region for value, slab in self.inputs if any(map(moves, _samples(value)))]
        found = dependents(self.source, sources)
        return any(value in found for value in self.translation.context.decisions)

    def leaves_an_alias(self) -> bool:
        """Whether a variable that is used after the loop may be an array or a list in a list."""
        t, node = self.translation.context, self.request.node
        listed = {key for copy in t.aliases for key in copy.keys}
        dead = t.scope.dead(t.scope.liveness.after.get(node, ()))
        forms = [x for slot, x in self.translation.carried.forms.items() if slot not in dead]
        return any(type(x) is Pointer and x.keys & listed for x in forms_in(forms))

    def try_out(self) -> Stopped | None:
        native = self.native
        try:
            self.run = unfollowed(native.forward, self.values, bool(native.wanted))
        except Stopped as stopped:
            return stopped
        return None

    @property
    def is_whole(self) -> bool:
        return self.native.stop == self.translation.count

    @cached_property
    def native(self) -> NativeLoop:
        procedure = simplify(self.source)
        used = read_regions(procedure.body) | procedure.results
        pairs = [(x, slab) for x, slab in self.inputs if slab.region in used or type(x) is Stream]
        self.streams = {i: x for i, (x, _) in enumerate(pairs) if type(x) is Stream}
        self.operands = [
            x.previewed(*slab.shape) if type(x) is Stream else as_operand(x) for x, slab in pairs
        ]
        slabs = [slab for _, slab in pairs]
        wanted = tuple(i for i, x in enumerate(self.operands) if is_watched(x))
        checked = [i for i in wanted if any(x.checks_ties for x in _tapes(self.operands[i]))]
        doubted = tuple(checked) if has_ties(procedure, [slabs[i].region for i in checked]) else ()
        for i in doubted:
            self.operands.append(_direction(self.operands[i], _signs(slabs[i], i)))
            slabs.append(slabs[i]._replace(offset=slabs[i].offset + procedure.size))
        self.values = list(map(concretise_unguarded, self.operands))
        translation = self.translation
        bounds = translation.control, self.request.first, translation.count
        return NativeLoop(procedure, slabs, *bounds, self.planner, wanted, doubted)

    def test_derivatives(self) -> None:
        """Native code knows only the strong zeros of selections. The tape settles any other."""
        native, run, values = self.native, self.run, self.values
        self.plan, native.structure = run.plan, run.plan.structure
        tracked = [slab.region for slab, x in zip(native.inputs, self.operands) if is_tracked(x)]
        tracked += [native.inputs[i].region for i in self.streams]
        self.moving = dependents(native.procedure, tracked)
        if self.moving.isdisjoint(self.planner.pointers()):
            native.fit_into_a_table(
                run, 4 if _has_moving_path(native.procedure, self.moving) else 1
            )
        tapes = {tape for i in native.wanted for tape in _tapes(self.operands[i])}
        for order in range(len(tapes)):
            if order:
                values = [*values, *[_signs(native.inputs[i], i) for i in native.wanted]]
                native = native.tangent(native.wanted, is_smooth=True)
                run = unfollowed(native.forward, values, True)
            seeds = {i: _signs(x, i) for i, x in enumerate(run.outputs) if x.dtype.kind in "fc"}
            found = unfollowed(native.gradients, [run.token], values, seeds)
            if not all(np.isfinite(part).all() for part in found):
                raise Unstageable("a slope in it is not finite")

    def record(self) -> tuple[Outcome, list[Any]]:
        """Also returns the lists and objects that must not change from now on."""
        native, plan = self.native, self.plan
        for i, stream in self.streams.items():
            self.operands[i] = stream.drawn(native.stop - native.first, len(self.operands[i]))
        results = apply(loop, self.operands, {"native": native, "keeps": bool(native.wanted)})[1:]
        sloping = varied(native.procedure, [native.inputs[i].region for i in native.wanted])
        results = list(map(partial(_as_known, self.moving, sloping), results, plan.regions))
        node, scope = self.request.node, self.translation.context.scope
        has_else = bool(getattr(node, "orelse", None))
        is_over = (self.is_whole or plan.jump) and not has_else and node in scope.liveness.head
        handover = Handover(self.translation, self.fixed, plan, results)
        value = handover.run(scope.dead(scope.liveness.after[node]) if is_over else ())
        ending = Ending.CONTINUE if plan.jump == Jump.DONE and has_else else _ENDINGS[plan.jump]
        return Outcome(ending, value), handover.copies


_ENDINGS = {
    Jump.NONE: Ending.NONE,
    Jump.DONE: Ending.BREAK,
    Jump.BREAK: Ending.BREAK,
    Jump.RETURN: Ending.RETURN,
}


def _as_known(moving: set[Any], sloping: set[Any], result: Array, regions: set[Region]) -> Array:
    """A result that no watched input moves is not watched, and one that no input moves is plain."""
    if moving.isdisjoint(regions):
        return concretise_unguarded(result)
    return detached(result) if is_watched(result) and sloping.isdisjoint(regions) else result


def _has_moving_path(procedure: Procedure, moving: set[Any]) -> bool:
    return any(type(x) in (If, Loop) and x in moving for x in walk(procedure.body))


def _samples(value: Any) -> list[Any]:
    """The value, or the ends of a list."""
    if type(value) in (list, tuple):
        return [x for part in (*value[:1], *value[-1:]) for x in _samples(part)]
    return [value]


def _tapes(value: Array) -> list[Any]:
    node = node_of(value)
    return [x for x in (node.recorders if node else ()) if x.differentiates and x.active]


def _direction(value: Array, signs: np.ndarray) -> Array:
    """The tangent along which ties are checked. Each entry moves by about its own size."""
    size = np.absolute(detached(value))
    return signs[()] * (size + ((size < _TINY) & ((size > 0) | _may_move(value))))


def _may_move(value: Array) -> Any:
    """False at the zeros that stay zero nearby, as those of an array that is partly filled."""
    node, tapes = node_of(value), _tapes(value)
    if node is None or len(tapes) > 1 or np.all(concretise_unguarded(value)):
        return True
    with unrecorded():
        return unfollowed(Activity(tapes[0], tapes[0].operations).of, node)


def _signs(slab: Slab, seed: int) -> np.ndarray:
    """Numbers near 1 and -1, with no pattern that a sum could cancel."""
    rng = np.random.default_rng(seed)
    parts = rng.uniform(0.5, 1, (2, *slab.shape)) * rng.choice([-1, 1], (2, *slab.shape))
    return np.asarray(parts[0] + 1j * parts[1] if slab.dtype.kind == "c" else parts[0], slab.dtype)
