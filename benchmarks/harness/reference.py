"""The right answer, from plain NumPy and central differences."""

import numpy as np

from harness.workload import leaves, map_leaves

DIRECTIONS = 3
DIFFERENCE_STEPS = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
VALUE_TOLERANCE = {"float64": 1e-10, "float32": 1e-5}
SLOPE_TOLERANCE = {"float64": 1e-6, "float32": 2e-4}


class Reference:
    """The plain NumPy value at one point, and central differences for each parameter array.

    Both are computed in float64, whatever the precision of the workload.
    """

    def __init__(self, objective, args):
        self.params = leaves(args[0])
        self.precision = self.params[0].dtype.name
        wide = map_leaves(lambda a: a.astype(np.float64 if a.dtype.kind == "f" else a.dtype), args)
        self.value = float(objective(*wide))
        rng = np.random.default_rng(1)
        self.probes = []
        for param in leaves(wide[0]):
            size = np.sqrt(np.mean(param**2)) or 1.0
            directions = rng.normal(scale=size, size=(DIRECTIONS, *param.shape))
            slopes = self._settled_slopes(lambda: objective(*wide), param, directions)
            self.probes.append((directions.reshape(DIRECTIONS, -1), slopes))

    def _settled_slopes(self, evaluate, param, directions):
        """Shrink the step until two successive central differences agree."""
        origin = param.copy()

        def value_at(offset):
            param[...] = origin + offset
            value = evaluate()
            param[...] = origin
            return value

        previous = np.full(DIRECTIONS, np.inf)
        for step in DIFFERENCE_STEPS:
            rises = [value_at(step * d) - value_at(-step * d) for d in directions]
            slopes = np.array(rises) / (2 * step)
            if relative_error(previous, slopes) < SLOPE_TOLERANCE[self.precision] / 4:
                return slopes
            previous = slopes
        raise ArithmeticError("central differences do not settle: the workload is too rough")

    def objection(self, value, gradient):
        """Say what is wrong with an answer, or return None. A `gradient` of None is not checked."""
        if value.shape != () or value.dtype.kind != "f":
            return f"value is {value.dtype}{list(value.shape)}, not a float"
        if not relative_error(float(value), self.value) <= VALUE_TOLERANCE[self.precision]:
            return f"value {float(value)!r}, expected {self.value!r}"
        if gradient is None:
            return None
        found = [f"{part.dtype}{list(part.shape)}" for part in gradient]
        expected = [f"{param.dtype}{list(param.shape)}" for param in self.params]
        if found != expected:
            return f"gradient is {' '.join(found)}, expected {' '.join(expected)}"
        for index, (directions, slopes) in enumerate(self.probes):
            error = relative_error(directions @ gradient[index].ravel(), slopes)
            if not error <= SLOPE_TOLERANCE[self.precision]:
                return f"gradient of parameter {index} is off by {error:.1e}"
        return None


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
