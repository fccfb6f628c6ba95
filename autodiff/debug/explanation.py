"""`explain`: what `jit` made of a function."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from autodiff.compiler.jit import Jitted
from autodiff.debug.loops import loop_callbacks, loop_lines, loop_listings
from autodiff.debug.text import Report, counted
from gradients.errors import Line, refusal
from gradients.rules.loops import loop, loop_pullback

_MOST_KERNELS = 20
_MOST_LINES = 3
_RUNS = 3


class Explanation(Report):
    """The text of `explain`, with the IR of the recording that it is about."""

    listing: object = "Nothing has been compiled."
    loops: Sequence[Any] = ()

    @property
    def ir(self) -> str:
        return Report("\n".join([str(self.listing), *loop_listings(self.loops)]))


def explain(jitted: Any, *args: Any, **kwargs: Any) -> Explanation:
    """A report on a function from `ad.jit`.

    It lists the kernels with their share of the time and your lines behind them, what still calls
    back into NumPy, which loops run natively and why others do not, and why the function was
    recorded again or runs eagerly. Kernels are timed on the arguments given here, and nothing is
    written. Without any, a copy of the recorded call's serves if they were small; otherwise the
    shares are estimated.

    The report's attribute `ir` shows the trace, the steps, the kernels, the table and the loops.

    Examples:
        >>> f = ad.jit(ad.grad(lambda x: np.sum(np.sin(x))))
        >>> _ = f(np.ones(100))
        >>> "Nothing calls back into NumPy." in ad.debug.explain(f)
        True
        >>> "= cos b0[100]" in ad.debug.explain(f).ir
        True
    """
    jitted = getattr(jitted, "__func__", jitted)
    if not isinstance(jitted, Jitted):
        raise refusal(
            f"explain needs a function from ad.jit, not {jitted!r}.",
            "Write f = ad.jit(...), call f, and then ad.debug.explain(f).",
            also=TypeError,
        )
    lines = [f"{jitted!r} has {counted(len(jitted.replays), 'recording')}."]
    if jitted.eager_reason is not None:
        lines.append(f"It runs eagerly, because {jitted.eager_reason}")
    elif jitted.lessons and not jitted.replays:
        lines.append("Its first call showed what it changes. The next one will compile it.")
    elif not jitted.replays:
        lines.append("It has not been called yet, or only under a tape.")
    lines += [f"Recorded again, because {reason}." for reason in jitted.history]
    lines += loop_lines(jitted.loops)
    if not jitted.replays:
        return Explanation("\n".join(lines))
    fitting = (r for r in jitted.replays if not isinstance(r.check(args, kwargs), int))
    fits = next(fitting, None) if args or kwargs else None
    replay = fits or jitted.replays[0]
    lines += _kernels(replay, replay.check(args, kwargs) if fits else replay.example)
    callbacks = dict.fromkeys([*_callbacks(replay), *loop_callbacks(jitted.loops)])
    lines += ["", "These call back into NumPy:" if callbacks else "Nothing calls back into NumPy."]
    lines += callbacks
    explanation = Explanation("\n".join(lines))
    explanation.listing, explanation.loops = replay.listing, jitted.loops
    return explanation


def _timed(replay: Any, inputs: Any) -> dict[Any, float]:
    seconds: dict[Any, float] = defaultdict(float)
    arrays = [x.copy("K") if i in replay.written else x for i, x in enumerate(inputs)]
    for call, spent in replay.executable.profile((*arrays, *replay.allocate())):
        seconds[call] += spent
    return seconds


def _kernels(replay: Any, inputs: Any) -> list[str]:
    executable = replay.executable
    counts = Counter(call for rows in executable.table.bodies for _, call in rows)
    times: dict[Any, float] = {call: call.work * counts[call] for call in executable.calls}
    if inputs is not None:
        runs = [_timed(replay, inputs) for _ in range(_RUNS)]
        times = {call: min(run[call] for run in runs) for call in times}
    total = sum(times.values()) or 1.0
    lines = [
        f"{counted(len(times), 'kernel')} in {counted(counts.total(), 'call')}; "
        f"{executable.table.arena_size:,} bytes of working memory.",
        ""
        if inputs is not None
        else "Times are estimates. To measure, give explain the arguments.",
        "  time   calls  kernel",
    ]
    ranked = sorted(times, key=lambda call: -times[call])
    shown = [call for call in ranked[:_MOST_KERNELS] if times[call] >= 0.01 * total]
    shown = shown or ranked[:_MOST_KERNELS]  # all too short for the clock
    for call in shown:
        name = f"{call.name} (NumPy)" if _calls_numpy(call) else call.name
        lines.append(f"{times[call] / total:6.1%} {counts[call]:7,}  {name}")
        places = list(dict.fromkeys(map(Line.at, call.sites)))
        lines += [f"{'':18}{line}" for line in places[:_MOST_LINES]]
        if len(places) > _MOST_LINES:
            lines.append(f"{'':18}and {len(places) - _MOST_LINES} more lines")
    if len(ranked) > len(shown):
        rest = sum(times[call] for call in ranked[len(shown) :])
        lines.append(
            f"{rest / total:6.1%} {'':7}  {counted(len(ranked) - len(shown), 'more kernel')}"
        )
    return lines


def _calls_numpy(call: Any) -> bool:
    """A native loop is started from Python too, but that is all."""
    return call.callback is not None and call.callback.primitive not in (loop, loop_pullback)


def _callbacks(replay: Any) -> Iterator[str]:
    for call in filter(_calls_numpy, replay.executable.calls):
        yield f"  {call.name}, at {Line.at(call.sites[0])}"
