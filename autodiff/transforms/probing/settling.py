"""The steps that settle a doubt.

1. A call some way off evicts a cache or a warm start. The function is recorded again, and if that
   recording has no doubt, it is exact. So is one for which the entries that it found under rounded
   keys are hidden.
2. Otherwise its slope is compared with differences of the plain function, on both sides.
3. It is also recorded a rounding error away, where a cache of many entries misses. That slope is
   confirmed by the differences, or else by the slopes of recordings a little further on.
4. If neither slope is confirmed, the gradient is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.tape.context import context
from autodiff.tape.extend import Doubt, doubt_eraser, refusal_of
from autodiff.transforms.evaluation import Argnums, Evaluation
from autodiff.transforms.probing.check import Check
from autodiff.transforms.probing.probe import Entry, Probe, arrays_of, without

_NUDGE, _ATTEMPTS = 1e-12, 3
_UNREPEATABLE = "The function does not repeat itself, so it cannot be checked."


def evaluate(
    function: Callable[..., Any],
    argnums: Argnums,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    has_aux: bool = False,
    persistent: bool = False,
    tangents: tuple[Any, ...] | None = None,
) -> Evaluation:
    """An Evaluation whose tape has missed nothing, with its edits of arguments handed back."""
    forget = doubt_eraser()
    run = Evaluation(function, argnums, args, kwargs, has_aux, persistent, tangents)
    if doubts := run.doubts():
        if context.tracer is not None:
            reason = (
                "a test is at a tie, where the gradient has to be checked\n"
                "If the test is to carry no gradient, compare ad.stop_gradient(x)."
            )
            context.tracer.effect(reason, doubts[0].sites[0], may_settle=True)
        run = _settled(Probe(run, forget, max(doubt.reach for doubt in doubts)), doubts)
    run.hand_back()
    return run


def _settled(probe: Probe, doubts: list[Doubt]) -> Evaluation:
    first = probe.first
    far = probe.evict()
    second = probe.record()
    values = arrays_of(second.output)
    before = probe.at(probe.away, 0) if probe.draws.were_made() else probe.total(probe.values)
    now = probe.total(values)
    if not _repeats(before, now, far):
        raise refusal_of(doubts[0], _UNREPEATABLE)
    remaining = second.doubts()
    if not remaining:
        return second
    probe.values = values
    try:
        for doubt in remaining:
            if doubt.of_value and not _repeats(probe.at(probe.away, 0), now, None):
                raise refusal_of(doubt, "The plain function has another value.")
        settled = _past_entries(probe, second, remaining)
    finally:
        probe.restore()
    if settled is second and probe.draws.were_made() and _lines(doubts) == _lines(remaining):
        probe.draws.rewind()
        return first  # it had the random numbers that a single call would have
    return settled


def _past_entries(probe: Probe, run: Evaluation, doubts: list[Doubt]) -> Evaluation:
    """`_verified`, after a recording that has to compute what `run` looked up by its digits.

    A dict that does not get a hidden entry back is no cache but a table, which has no slope.
    """
    fresh, hidden = run, probe.hidden
    is_cache: dict[int, bool] = {}  # by the id of a dict
    while True:  # a miss may lead to a hit in another cache
        found = _entries(doubts)
        for table in {table for table, _ in found} - set(is_cache):
            own = [entry for place, entry in found.items() if place[0] == table]
            probe.evict()
            with without([*hidden.values(), *own]):
                probe.at(probe.away, 0)
                is_cache[table] = any(key in mapping for mapping, key in own)
        if not (hits := [x for x in found if is_cache[x[0]] and x not in hidden]):
            break
        hidden.update((place, found[place]) for place in hits)
        probe.evict()
        fresh = probe.record()
        doubts = fresh.doubts()
    doubts = _distinct(doubts, is_cache)
    settled = _verified(probe, fresh, doubts, is_cache) if doubts else fresh
    return run if settled is run else settled.with_results_of(run)


def _distinct(doubts: list[Doubt], is_cache: dict[int, bool]) -> list[Doubt]:
    """One for each line and width, and none for a table."""
    kept = (x for x in doubts if not x.entry or is_cache.get(id(x.entry[0]), True))
    return list({(x.sites[-1], x.reason, x.width): x for x in kept}.values())


def _verified(
    probe: Probe, run: Evaluation, doubts: list[Doubt], is_cache: dict[int, bool]
) -> Evaluation:
    """`run` or a recording beside it, whichever has the slope that the neighbours confirm."""
    checks = [Check(probe, doubt, run) for doubt in doubts]
    failed = next((check for check in checks if not check.passes(run)), None)
    # A nudge may round to the very value of an earlier one, which is in the cache by now.
    for _ in range(_ATTEMPTS if all(doubt.isolated for doubt in doubts) else 0):
        precision = max(np.finfo(x.dtype).eps for x in probe.first.point)
        size = max(_NUDGE, 4 * precision)
        near = probe.nudged(size)
        if near and (failed or any(check.is_refined(run, near, size) for check in checks)):
            other = probe.nudged(30 * size)
            if other and all(check.confirms(other, near, size) for check in checks):
                # The code that a cache had skipped may have doubts of its own.
                new = [
                    x for x in _distinct(near.doubts(), is_cache) if x.sites not in _lines(doubts)
                ]
                checks, run = [Check(probe, doubt, near) for doubt in new], near
                failed = next((check for check in checks if not check.passes(near)), None)
                break
        if not failed:
            break
    if failed:
        raise refusal_of(failed.doubt, failed.finding())
    return run


def _entries(doubts: list[Doubt]) -> dict[tuple[int, Any], Entry]:
    """The entries that were looked up, by the id of the dict and the key."""
    return {(id(x.entry[0]), x.entry[1]): x.entry for x in doubts if x.entry}


def _repeats(first: float | None, second: float | None, far: float | None) -> bool:
    """Whether two calls at one point differ by no more than a solver's tolerance explains."""
    if first is None or second is None:
        return first is second
    return abs(second - first) <= 1e-6 + (0 if far is None else 0.1 * abs(far - first))


def _lines(doubts: list[Doubt]) -> list[Any]:
    return [doubt.sites for doubt in doubts]
