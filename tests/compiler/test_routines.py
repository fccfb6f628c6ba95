"""The Python subset means in machine code what it means in Python."""

import math
from abc import abstractmethod

import numpy as np
import pytest

from autodiff.staging import native
from autodiff.staging.subset import Abort, Floats, Record, floats

TABLE = np.array([2.0, 3.0, 5.0])


class Shape(Record):
    side: float

    def __init__(self, side: float) -> None:
        self.side = side

    @abstractmethod
    def area(self) -> float: ...


class Square(Shape):
    def area(self) -> float:
        return self.side**2


class Circle(Shape):
    def area(self) -> float:
        return math.pi * self.side**2 / 4


def medley(kind: type[Shape], x: float, k: int, out: Floats) -> None:
    out[0], out[1], out[2] = k // 3, k % 3, k / 4
    out[3] = kind(x).area() if 0 < x <= 2 or not k > 0 else max(x, math.nan)
    partial, total = floats(3), 0.0
    for i in range(2, -1, -1):
        if i == 1:
            continue
        partial[i] = total = total + TABLE[i] * abs(x)
    while True:
        total /= 2
        if total < 1:
            break
    rest = out[4:]
    rest[0], rest[1] = total, partial[0] - partial[1]


def halved(x: Floats, count: int, out: Floats) -> None:
    for i in range(count):
        out[i] = _half(x[i])


def _half(x: float) -> float:
    if x < 0:
        raise Abort(7)
    return x / 2


def listed(out: Floats) -> None:
    out[0] = [1.0][0]


@pytest.mark.parametrize("arguments", [(Square, 1.5, 7), (Circle, -3.0, -7), (Circle, 4.0, 2)])
def test_machine_code_equals_python(arguments):
    expected = np.zeros(6)
    medley(*arguments, expected)
    np.testing.assert_allclose(native.call(medley, *arguments, native.Result((6,)))[0], expected)


def test_an_abort_has_its_code_and_the_results_so_far():
    with pytest.raises(Abort) as caught:
        native.call(halved, [4.0, -1.0, 2.0], 3, native.Result((3,)))
    assert (caught.value.code, caught.value.results[0].tolist()) == (7, [2, 0, 0])


def test_other_syntax_is_rejected():
    with pytest.raises(TypeError, match="outside the subset"):
        native.call(listed, native.Result((1,)))
