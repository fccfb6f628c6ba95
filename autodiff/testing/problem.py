"""Problem: the scalar that one order of a check differentiates."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.tape import Tensor, duplicate
from autodiff.testing.values import dot, plain_copy, random_like
from autodiff.transforms.derivatives import vjp
from gradients.operation import Array

Function = Callable[[Sequence[Array]], list[Array]]
"""From the differentiated leaves to the inexact results. It runs on arrays and on Tensors."""


class Problem:
    """The results of a function, weighted and summed.

    Attributes:
        values: The results at `point`, computed without a tape.
        weights: A random cotangent for each. A real scalar gets 1, to check its own gradient.
    """

    def __init__(self, function: Function, point: list[Array], rng: np.random.Generator) -> None:
        self.function, self.point = function, point
        self.values = self.evaluate(point)
        self.is_scalar = [(np.shape(x), np.isrealobj(x)) for x in self.values] == [((), True)]
        self.weights = [
            np.where(np.isfinite(x), 1.0 if self.is_scalar else random_like(rng, x), 0)
            for x in self.values
        ]

    def evaluate(self, point: Sequence[Array]) -> list[Array]:
        return list(map(plain_copy, self.function(list(map(plain_copy, point)))))

    def change(self, point: Sequence[Array]) -> float:
        """How much the weighted sum is greater there. NaN if the results have other shapes."""
        results = self.evaluate(point)
        if list(map(np.shape, results)) != list(map(np.shape, self.values)):
            return np.nan
        return sum(dot(w, new - old) for w, new, old in zip(self.weights, results, self.values))

    def record(self, point: Sequence[Array]) -> tuple[list[Array], Callable[[], list[Array]]]:
        """The results under a tape, and a function that then gives the gradient."""
        results, pullback = vjp(self.on_copies, list(point))
        return results, lambda: pullback(list(map(np.copy, self.weights)))[0]

    def gradient(self, point: Sequence[Array]) -> list[Array]:
        return self.record(point)[1]()

    def on_copies(self, point: Sequence[Any]) -> list[Array]:
        """Call the function on copies, since it may write to its arguments."""
        return self.function([duplicate(x) if isinstance(x, Tensor) else x for x in point])


class RecordedProblem(Problem):
    """A Problem whose values are all computed under a tape, so that monitors see each call."""

    def evaluate(self, point: Sequence[Array]) -> list[Array]:
        return list(map(plain_copy, self.record(point)[0]))
