"""Complex arithmetic, as loops over real and imaginary parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.elementwise import common_dtype, converts, hypot, padded_parts

Pair = tuple[Expression, ...]


def _define(name: str, formula: Callable[..., Pair]) -> None:
    """Lower `name` to a formula of the operands' parts, which returns the result's parts."""

    @lowers(name, real=False, complex=True)
    def lowering(builder: StepBuilder, op: Bound) -> Any:
        if name == "astype" and not converts(op.inputs[0], op.outputs[0].ref.dtype):
            return NotImplemented
        precision = np.finfo(common_dtype(op.inputs + op.outputs)).dtype
        operands = [x.to(precision) for value in op.inputs for x in padded_parts(builder, value)]
        for target, part in zip(parts(op.outputs[0].ref), formula(*operands)):
            builder.write(target, part)


def product(x: Sequence[Expression], y: Sequence[Expression]) -> Pair:
    """Of two real or of two complex numbers, each given by its parts."""
    if len(x) == 1:
        return (x[0] * y[0],)
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _divide(a: Expression, b: Expression, c: Expression, d: Expression) -> Pair:
    """Scaled by the larger part of the divisor, so that nothing overflows early."""
    wide = abs(c) >= abs(d)
    large, small = wide.choose(c, d), wide.choose(d, c)
    first, second = wide.choose(a, b), wide.choose(b, a)
    ratio = large.equals(0).choose(0, small / large)
    scale = 1 / (large + small * ratio)
    by_zero = large.equals(0)
    real = by_zero.choose(a / abs(c), (first + second * ratio) * scale)
    imag = (second - first * ratio) * scale
    return real, by_zero.choose(b / abs(c), wide.choose(imag, -imag))


def _exp(a: Expression, b: Expression) -> Pair:
    """In two factors near overflow, where a part may be finite although the modulus is not."""
    large = a > float(np.log(np.finfo(a.dtype).max)) - 1
    first = large.choose(a * 0.5, a).apply("exp")
    second = large.choose(first, 1)
    # With an infinite real part, the angle does not matter, even if it is not finite.
    aimless = abs(a).equals(np.inf) & ~(abs(b) < np.inf)
    real = aimless.choose(first, first * b.apply("cos") * second)
    imag = (aimless & (a < 0)).choose(0, first * b.apply("sin") * second)
    return real, b.equals(0).choose(b, imag)


def _sign(a: Expression, b: Expression) -> Pair:
    size = hypot(a, b)
    return size.equals(0).choose(0, a / size), size.equals(0).choose(0, b / size)


_define("add", lambda a, b, c, d: (a + c, b + d))
_define("subtract", lambda a, b, c, d: (a - c, b - d))
_define("multiply", lambda *both: product(both[:2], both[2:]))
_define("divide", _divide)
_define("negative", lambda a, b: (-a, -b))
_define("conjugate", lambda a, b: (a, -b))
_define("astype", lambda a, b: (a, b))
_define("real", lambda a, b: (a,))
_define("imag", lambda a, b: (b,))
_define("complex", lambda a, _, b, __: (a, b))
_define("absolute", lambda a, b: (hypot(a, b),))
_define("equal", lambda a, b, c, d: (a.equals(c) & b.equals(d),))
_define("not_equal", lambda a, b, c, d: (a.differs(c) | b.differs(d),))
_define("isnan", lambda a, b: (a.differs(a) | b.differs(b),))
_define("isinf", lambda a, b: (abs(a).equals(np.inf) | abs(b).equals(np.inf),))
_define("isfinite", lambda a, b: ((abs(a) < np.inf) & (abs(b) < np.inf),))
_define("positive", lambda a, b: (a, b))
_define("square", lambda *z: product(z, z))
_define("exp", _exp)
_define("sign", _sign)
_define("revalue", lambda a, b, c, d: (c, d))
