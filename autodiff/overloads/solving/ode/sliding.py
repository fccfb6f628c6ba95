"""A solution that is held on a switch, because the rates on both sides push it back.

A thermostat without a dead band does that. A solver crosses back and forth in tiny steps, which
have no derivative. Their limit, after Filippov, is the mixture of the two rates that stays on the
switch. That is again an equation with ordinary switches, if it applies in a thin layer.
"""

import numpy as np

from autodiff.overloads.solving.ode.system import System
from autodiff.staging.compiled import Captured
from autodiff.staging.templates import unpacked
from autodiff.tape.extend import linearize
from gradients.operation import Array

_LAYER = 1e-8  # its width, relative to the state


def sliding(system: System, captured: Captured, report: np.ndarray, span: float) -> System:
    """The equation that slides along the switch which a Locator has reported."""
    margin = system.margin(int(report[0]), int(report[1]))

    def measured(t: Array, y: Array, *inputs: Array) -> list[Array]:
        linear = linearize(margin, [t, y, *inputs], [0, 1])
        return [*linear.outputs, *linear.vjp([1.0], [0, 1])]

    (reached,) = unpacked(report, [system.state], 3)
    normal = np.abs(measured(report[2], reached, *captured.plain)[2])
    width = _LAYER * (normal @ (np.abs(reached) + 1e-3 * np.max(np.abs(reached)) + system.atol))

    def rates(t: Array, y: Array, *inputs: Array) -> list[Array]:
        (g,) = margin(t, y, *inputs)
        if not -width < g < width:
            return system.rates(t, y, *inputs)
        _, by_time, by_state = measured(t, y, *inputs)
        across = by_state / np.sum(np.abs(by_state) ** 2)
        below, above = (system.rates(t, y - (g + x * width) * across, *inputs)[0] for x in (2, -2))
        rise, fall = (
            span * (by_time + np.sum(np.real(np.conj(by_state) * f))) for f in (below, above)
        )
        if rise <= 0:
            return [below]
        if fall >= 0:
            return [above]
        return [below + (rise + 10 * g) / (rise - fall) * (above - below)]  # g decays to 0

    return system.like(rates)
