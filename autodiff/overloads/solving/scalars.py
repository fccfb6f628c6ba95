"""Functions of one number, as native routines and SciPy's C code call them."""

from autodiff.overloads.solving.brent import Scalar
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import Floats

__all__ = ["Compiled", "Scalar", "value_at"]


class Compiled(Scalar):
    """The first result of a NativeFunction."""

    function: Evaluator

    def __init__(self, function: Floats, captured: Floats) -> None:
        self.function = Evaluator(function, captured)

    def at(self, x: float) -> float:
        self.function.x[0] = x
        return self.function.evaluate()[0]


def value_at(x: float, f: Scalar) -> float:
    """For `c_callback`."""
    return f.at(x)
