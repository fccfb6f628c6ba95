"""Linear systems. SciPy's source is followed, except where it takes a special path.

It drops a leading coefficient or an input that is exactly zero, and skips a factor of one. That is
where a fit often starts, and the gradient by that number would be lost.
"""

from typing import Any

import numpy as np
from scipy import signal

from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import from_source, operand
from autodiff.tape import concretise_unguarded, is_watched, varies
from autodiff.tape.arguments import Holds, scan
from gradients.operation import Array

_NOISE = 1e-10  # relative; where terms cancel, as in `ss2tf`, their slopes leave rounding behind


def _first_moving_zero(coefficients: Array) -> int | None:
    """The place of the first leading zero of a polynomial that varies with the sources."""
    for place in range(coefficients.shape[-1] if is_watched(coefficients) else 0):
        if np.any(coefficients[..., place] != 0):
            break
        if varies(
            coefficients[..., place], _NOISE * np.max(np.abs(concretise_unguarded(coefficients)))
        ):
            return place
    return None


def _require_fixed_degree(name: str, *polynomials: Any) -> None:
    if any(_first_moving_zero(np.atleast_1d(operand(p))) is not None for p in polynomials):
        unsupported(
            f"scipy.signal.{name} with a leading coefficient that passes through zero",
            "A root is at infinity there. Leave that coefficient out, or start away from zero.",
        )


def _aligned(b: Any) -> Array:
    """Numerators of any lengths, as one array."""
    if not isinstance(b, list | tuple) or not len(b) or not operand(b[0]).ndim:
        return np.atleast_1d(operand(b))
    width = max(map(len, b))
    return np.stack([np.pad(operand(row), (width - len(row), 0)) for row in b])


@overload("scipy.signal.normalize", reason="kink")
def normalize(b: Any, a: Any) -> tuple[Array, Array]:
    """`signal.normalize`, keeping a leading zero of the numerator if that zero varies."""
    if scan((b, a)) is not Holds.WATCHED:
        return NotImplemented
    _require_fixed_degree("normalize", a)
    numerator, denominator = from_source(signal.normalize, b, a)
    whole = _aligned(b)
    first = _first_moving_zero(whole)
    if first is not None:
        lead = np.atleast_1d(operand(a))[-len(denominator)]
        numerator = np.reshape(whole[..., first:] / lead, (*numerator.shape[:-1], -1))
    return numerator, denominator


@overload("scipy.signal.tf2zpk", reason="refusal")
def tf2zpk(b: Any, a: Any) -> Any:
    _require_fixed_degree("tf2zpk", _aligned(b))
    return NotImplemented


@overload("scipy.signal.bilinear", reason="refusal")
def bilinear(b: Any, a: Any, fs: Any = 1.0) -> Any:
    _require_fixed_degree("bilinear", b, a)
    return NotImplemented


@overload("scipy.signal.lp2hp", reason="kink")
def lp2hp(b: Any, a: Any, wo: Any = 1.0) -> Any:
    """SciPy skips a cutoff of one. Doubling it and the prototype's width gives the same filter."""
    wo = operand(wo)
    if not is_watched(wo) or np.ravel(wo)[0] != 1:
        return NotImplemented
    b, a = (np.atleast_1d(operand(p)) for p in (b, a))
    b, a = (p * np.float32(0.5) ** np.arange(len(p), dtype=np.float32)[::-1] for p in (b, a))
    return from_source(signal.lp2hp, b, a, 2 * wo)


@overload("scipy.signal.lsim", reason="kink")
def lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: bool = True) -> Any:
    """SciPy skips an input of zeros. By linearity, use the response to U + 1 less that to 1."""
    if scan((U,)) is not Holds.WATCHED or not operand(U).ndim or np.any(operand(U) != 0):
        return NotImplemented
    ones = np.ones(operand(U).shape)
    times, *free = from_source(signal.lsim, system, None, T, X0, interp)
    moved, fixed = (
        from_source(signal.lsim, system, u, T, None, interp)[1:] for u in (operand(U) + ones, ones)
    )
    return times, *[own + (more - less) for own, more, less in zip(free, moved, fixed)]
