"""Stopping at the first NaN or inf."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.tape import concretise_unguarded
from autodiff.tape.context import Monitor
from gradients.errors import AutodiffError, Line, calling_sites
from gradients.operation import Array, ForwardOperation
from gradients.regions import Scattered, filled


class NumericsError(AutodiffError, FloatingPointError):
    """`check_numerics` met a NaN or an inf.

    Examples:
        >>> with ad.debug.check_numerics():  # doctest: +ELLIPSIS
        ...     ad.grad(np.sqrt)(0.0)
        Traceback (most recent call last):
        autodiff.debug.NumericsError: In the backward pass, the gradient of 'sqrt' gave inf...
    """

    __module__ = "autodiff.debug"


def check_numerics(*, allow_inf: bool = False) -> Monitor:
    """A context that raises NumericsError at the first NaN or inf, forward or backward.

    The error names the operation and the line that ran it in the forward pass. It covers what
    tapes record on this thread; `ad.jit` runs eagerly meanwhile.

    Args:
        allow_inf: Stop only at a NaN, for programs that mask with infinities.

    Examples:
        >>> with ad.debug.check_numerics():  # doctest: +ELLIPSIS
        ...     ad.grad(lambda x: np.sqrt(x))(0.0)
        Traceback (most recent call last):
        autodiff.debug.NumericsError: In the backward pass, the gradient of 'sqrt' gave inf...
    """
    return _NumericsCheck(allow_inf)


class _NumericsCheck(Monitor):
    def __init__(self, allow_inf: bool) -> None:
        self._allow_inf = allow_inf
        self._rules_running = 0

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        if self._rules_running:
            return  # a rule may discard some of what it computes, so only its results count
        for result in _new_entries(op, values, results):
            if found := self._first(result):
                given = [i for i, x in enumerate(values) if x is not result and self._first(x)]
                given = [i for i in given if i or values[0] is not results[0]]
                cause = (
                    f"Its input {given[0]} held one already" if given else "Its inputs held none"
                )
                lines = "".join(f"\n  {Line.at(site)}" for site in calling_sites())
                raise NumericsError(
                    f"In the forward pass, {op.op_name!r} gave {found}. {cause}.{lines}"
                )

    def backward(self, op: ForwardOperation, grads: Sequence[Any], rule: Callable[[], Any]) -> Any:
        line = f"\n  {Line.at(op.site)}" if op.site else ""
        for grad in grads:
            if found := self._first(grad):
                raise NumericsError(
                    f"In the backward pass, the cotangent of {op.op_name!r} holds {found}: "
                    f"it was passed in, or a sum of gradients overflowed.{line}"
                )
        self._rules_running += 1
        try:
            results = rule()
        finally:
            self._rules_running -= 1
        for position, result in enumerate(results if isinstance(results, tuple | list) else ()):
            result = result.values if type(result) is Scattered else result
            if position not in op.skip_input_indices and (found := self._first(result)):
                raise NumericsError(
                    f"In the backward pass, the gradient of {op.op_name!r} gave {found}, "
                    f"for its input {position}. The forward pass ran it here:{line}"
                )
        return results

    def _first(self, value: Any) -> str | None:
        """The first entry that is not allowed, in words."""
        data = concretise_unguarded(value)
        if not isinstance(data, np.ndarray | np.generic | float | complex):
            return None
        data = np.asarray(data)
        if data.dtype.kind not in "fc":
            return None
        bad = np.isnan(data) if self._allow_inf else ~np.isfinite(data)
        if not bad.any():
            return None
        place = tuple(map(int, np.argwhere(bad)[0]))
        word = "NaN" if np.isnan(data[place]) else "inf"
        return f"{word} at {list(place)} ({bad.sum()} of {bad.size} entries)" if place else word


def _new_entries(op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> Array:
    """What an operation computed. The rest of its memory may be np.empty's leftovers."""
    if op.op_name in ("setitem", "add_at"):
        window = op.attrs["window"]
        target = results[0] if window is None else window.onto(results[0])
        return [target[filled(op.attrs["index"], values[2:])]]
    first = values[0] if values and type(values[0]) is np.ndarray else None
    return [x for x in results if first is None or not np.may_share_memory(x, first)]
