"""Elementwise operations and reductions on real numbers."""

from collections.abc import Callable
from functools import partial
from math import pi
from typing import Any

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound, Value
from autodiff.compiler.ir.steps import BOOL, DOUBLE, Constant, Ref, neutral, temporary
from autodiff.compiler.kernels.elementary import shortened
from autodiff.compiler.kernels.functions import OUR_OWN
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts

Formula = Callable[..., Any]
FORMULAS: dict[str, tuple[Formula, str]] = {}
"""By a primitive's name: its formula of Expressions, and the kinds of dtype that it serves."""

_GROWING = ("add", "subtract", "multiply", "negative", "absolute")


def common_dtype(values: list[Value]) -> np.dtype:
    """NumPy's promotion, in which Python numbers yield."""
    weak = (bool, int, float, complex)
    return np.result_type(*[v.kind() if v.kind in weak else v.ref.dtype for v in values])


def _define(name: str, formula: Formula, kinds: str = "f", on: str = "result") -> None:
    """Lower `name` to a formula of operands cast to the "result" or "common" dtype, or "bool"."""
    FORMULAS[name] = formula, kinds

    @lowers(name)
    def lowering(builder: StepBuilder, op: Bound) -> Any:
        target = op.outputs[0].ref
        dtype = {"result": target.dtype, "common": common_dtype(op.inputs), "bool": BOOL}[on]
        if dtype.kind not in kinds or not all(converts(value, dtype) for value in op.inputs):
            return NotImplemented
        if (
            on == "common"
            and dtype.kind == "f"
            and all(v.ref.dtype.kind in "iu" for v in op.inputs)
        ):
            return NotImplemented  # NumPy compares int64 with uint64 exactly
        operands = list(map(builder.read, op.inputs))
        if op.outputs[0].kind is int and name in _GROWING:  # Python's integers never wrap around
            builder.check(abs(formula(*[x.to(DOUBLE) for x in operands])) < 2.0**62)
        if op.outputs[0].kind is int and name in ("floor_divide", "remainder"):  # Python raises
            builder.check(operands[1].to(dtype).differs(0))
        chosen = (lambda x, _: x.apply("sqrt")) if _is_square_root(op) else formula
        builder.finish(target, chosen(*[x.to(dtype) for x in operands]))


def _is_square_root(op: Bound) -> bool:
    """Whether NumPy takes this power by `sqrt`, which differs from `pow` at -inf and -0.0."""
    if op.primitive.name != "power" or op.inputs[1].ref.shape or op.inputs[1].known != 0.5:
        return False
    if op.primitive.function is np.power:
        return bool(np.signbit(np.power(-0.0, 0.5)))  # it depends on the release
    return op.inputs[0].kind is np.ndarray


def converts(value: Value, dtype: np.dtype) -> bool:
    """Whether a cast does what NumPy does with `value` where it needs a `dtype`.

    Not so for a Python number that may not fit an integer type: NumPy raises, or compares exactly.
    """
    if value.kind in (int, float) and dtype.kind in "iu" and dtype != value.ref.dtype:
        limits = np.iinfo(dtype)
        return value.known is not None and limits.min <= value.known.item() <= limits.max
    return (value.ref.dtype.kind, dtype.kind) != ("c", "b")


def _call(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


def _power(x: Expression, y: Expression) -> Expression:
    exponent = float(y.value.value) if type(y.value) is Constant else None
    if exponent is not None and abs(exponent) < 4 and exponent % 1 == 0.5:
        root = x.equals(-np.inf).choose(np.inf, abs(x.apply("sqrt")))  # as pow has -inf and -0.0
        size = root if abs(exponent) < 1 else _power(abs(x), x.like(abs(exponent) // 1)) * root
        return size if exponent > 0 else 1 / size
    if exponent is None or not exponent.is_integer() or abs(exponent) > 16:
        return x.apply("power", y)
    if exponent == 0:
        return x.like(1)
    # The reciprocal comes first, since a high power may overflow where its reciprocal is not 0.
    base = result = x if exponent > 0 else 1 / x
    for bit in bin(int(abs(exponent)))[3:]:
        result = result * result * base if bit == "1" else result * result
    return result


def sign(x: Expression) -> Expression:
    return (x > 0).choose(1, (x < 0).choose(-1, x.equals(0).choose(0, x)))


def _logaddexp(x: Expression, y: Expression) -> Expression:
    gap = x.equals(y).choose(0, -abs(x - y))
    return x.apply("maximum", y) + gap.apply("exp").apply("log1p")


def _times_log(x: Expression, y: Expression, name: str) -> Expression:
    return (x.equals(0) & y.equals(y)).choose(0, x * y.apply(name))


def _logit(p: Expression) -> Expression:
    """log(p / (1 - p)) is log1p((2 p - 1) / (1 - p)), or minus that of 1 - p."""
    excess = p + p - 1
    size = (abs(excess) / p.apply("minimum", 1 - p)).apply("log1p")
    tiny = (p > 0) & (p < 1e-30)  # where the quotient may overflow
    return tiny.choose(p.apply("log"), p.equals(0).choose(-np.inf, size.apply("copysign", excess)))


def _divided(name: str, x: Expression, y: Expression) -> Expression:
    """`floor_divide`, `remainder` or `fmod`, from the division that rounds towards zero."""
    is_float = x.dtype.kind == "f"
    quotient, rest = (_divided_floats if is_float else _divided_integers)(x, y)
    crosses = rest.differs(0) & (rest < 0).differs(y < 0)
    if name == "floor_divide":
        result = crosses.choose(quotient - 1, quotient)
    else:
        result = crosses.choose(rest + y, rest) if name == "remainder" else rest
    if not is_float:
        return result
    result = result.apply("copysign", y) if name == "remainder" else result
    is_plain = (abs(x) < abs(y) * 2**20) & (abs(y) < 1e30) & (abs(y) > 1e-30)
    return result.apply(f"rarely numpy.{name}", ~is_plain, x, y)


def _divided_integers(x: Expression, y: Expression) -> tuple[Expression, Expression]:
    """The processor would trap at a divisor of 0, and may at -1."""
    trivial = y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)
    quotient, rest = (x.apply(name, trivial.choose(1, y)) for name in ("quotient", "rest"))
    return trivial.choose(x * y, quotient), rest


def _divided_floats(x: Expression, y: Expression) -> tuple[Expression, Expression]:
    """Exact for a quotient of up to 20 bits, whose products with both halves of `y` are."""
    a, b = abs(x).to(DOUBLE), abs(y).to(DOUBLE)
    quotient, high = (a / b).apply("trunc"), shortened(b, 26)
    rest = (a - quotient * high) - quotient * (b - high)
    quotient, rest = (rest < 0).choose(quotient - 1, quotient), (rest < 0).choose(rest + b, rest)
    return quotient.to(x.dtype).apply("copysign", x * y), rest.to(x.dtype).apply("copysign", x)


def _tanh_slope(x: Expression, value: Expression) -> Expression:
    """1 - |tanh x| is also exp(-2 |x|) (1 + |tanh x|), which keeps its digits in the tails.

    A double has digits to spare until far out, so it gets the exponential only there.
    """
    size, exponent = abs(value), -2 * abs(x)
    if x.dtype != DOUBLE:
        return exponent.apply("exp") * (1 + size) * (1 + size)
    tail = exponent < -8
    return (1 - size).apply("rarely exp", tail, exponent) * tail.choose(1 + size, 1) * (1 + size)


def _expit_slope(x: Expression, value: Expression) -> Expression:
    """Likewise, 1 - expit(x) is exp(-x) expit(x)."""
    if x.dtype != DOUBLE:
        larger = value.apply("maximum", 1 - value)
        return (-abs(x)).apply("exp") * larger * larger
    tail = x > 7
    return (1 - value).apply("rarely exp", tail, -x) * tail.choose(value, 1) * value


def hypot(x: Expression, y: Expression) -> Expression:
    a, b = abs(x), abs(y)
    large, small = a.apply("maximum", b), a.apply("minimum", b)
    ratio = small / large
    length = large.equals(0).choose(0, large * (1 + ratio * ratio).apply("sqrt"))
    return (a.equals(np.inf) | b.equals(np.inf)).choose(np.inf, length)


for _name in ("add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum"):
    _define(_name, _call(_name), "fiu")
for _name in ("divide", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", *OUR_OWN):
    _define(_name, _call(_name))
for _name in ("less", "less_equal", "equal", "not_equal"):
    _define(_name, _call(_name), "fiub", "common")
for _name in ("and", "or", "xor"):
    _define(f"bitwise_{_name}", _call(_name), "iub")
    _define(f"logical_{_name}", _call(_name), "b", "bool")
for _name in ("positive", "conjugate", "astype"):
    _define(_name, lambda x: x, "fiub")
for _name in ("power", "float_power"):
    _define(_name, _power)
for _name in ("deg2rad", "radians"):
    _define(_name, lambda x: x * (pi / 180))
for _name in ("rad2deg", "degrees"):
    _define(_name, lambda x: x * (180 / pi))
for _name in ("floor_divide", "remainder", "fmod"):
    _define(_name, partial(_divided, _name), "fiu")
_define("greater", lambda x, y: y < x, "fiub", "common")
_define("greater_equal", lambda x, y: y <= x, "fiub", "common")
_define("invert", lambda x: ~x, "iub")
_define("logical_not", lambda x: ~x, "b", "bool")
_define("isnan", lambda x: x.differs(x), "fiub", "common")
_define("isinf", lambda x: abs(x).equals(np.inf), "f", "common")
_define("isfinite", lambda x: abs(x) < np.inf, "f", "common")
_define("square", lambda x: x * x, "fiu")
_define("reciprocal", lambda x: 1 / x)
_define("fabs", abs)
_define("sign", sign, "fi")
_define("fmax", lambda x, y: ((x >= y) | y.differs(y)).choose(x, y), "fiu")
_define("fmin", lambda x, y: ((x <= y) | y.differs(y)).choose(x, y), "fiu")
_define("hypot", hypot)
_define("logaddexp", _logaddexp)
_define("expit", lambda x: 1 / (1 + (-x).apply("exp")))
_define("log_expit", lambda x: -((-abs(x)).apply("exp").apply("log1p") - x.apply("minimum", 0)))
_define("sinc", lambda x: x.equals(0).choose(1, (x * pi).apply("sin") / (x * pi)))
_define("logit", _logit)
_define("xlogy", lambda x, y: _times_log(x, y, "log"))
_define("xlog1py", lambda x, y: _times_log(x, y, "log1p"))
_define("heaviside", lambda x, y: x.equals(0).choose(y, (x > 0).choose(1, (x < 0).choose(0, x))))
_define("expit_slope", _expit_slope)
_define("tanh_slope", _tanh_slope)
_define("revalue", lambda formula, value: value)
_define("cone_root", _call("sqrt"))


@lowers("around")
def around(builder: StepBuilder, op: Bound) -> Any:
    x, decimals, result = builder.read(op.inputs[0]), op.attrs["decimals"], op.outputs[0].ref
    if x.dtype.kind != "f" or not 0 < decimals <= 22:  # the powers of ten that are exact
        return NotImplemented
    builder.finish(result, (x * 10.0**decimals).apply("rint") / 10.0**decimals)


@lowers("squared_distances")
def squared_distances(builder: StepBuilder, op: Bound) -> None:
    a, b, result = (value.ref for value in op.inputs + op.outputs)
    if result.size:
        gaps = builder.read(a.expand(1)) - builder.read(builder.copied(b, b.dtype, (1, 0)))
        reduce_into(builder, result.expand(-1), gaps * gaps, (*result.shape, a.shape[1]))


@lowers("where", complex=True)
def where(builder: StepBuilder, op: Bound) -> Any:
    condition, *choices = op.inputs
    if condition.ref.dtype.kind == "c":
        return NotImplemented
    sides = [padded_parts(builder, value) for value in choices]
    for target, yes, no in zip(parts(op.outputs[0].ref), *sides):
        chosen = builder.read(condition).to(BOOL).choose(yes.to(target.dtype), no.to(target.dtype))
        builder.finish(target, chosen)


def padded_parts(builder: StepBuilder, value: Value) -> list[Expression]:
    """The real and the imaginary part of any number."""
    if value.ref.dtype.kind == "c":
        return list(map(builder.read, parts(value.ref)))
    real = builder.read(value)
    return [real, real.like(0)]


@lowers("sum", complex=True)
@lowers("max", "min")
def reduce(builder: StepBuilder, op: Bound) -> Any:
    name, (source,), result = op.primitive.name, op.inputs, op.outputs[0].ref
    if result.dtype.kind == "b":
        return NotImplemented
    for target, part in zip(parts(result), parts(source.ref)):
        for axis in () if op.attrs["keepdims"] else op.attrs["axis"]:
            target = target.expand(axis)
        combine = {"sum": "add", "max": "maximum", "min": "minimum"}[name]
        terms = builder.read(part)
        if name == "sum" and part.size == target.size:
            terms = terms + 0  # even one negative zero sums to 0.0
        reduce_into(builder, target, terms, part.shape, combine)


def reduce_into(
    builder: StepBuilder,
    target: Ref,
    terms: Expression,
    shape: tuple[int, ...],
    combine: str = "add",
) -> None:
    """Reduce `terms` along the axes on which `target` has length one."""
    total = target
    if combine == "add" and target.dtype == np.float32 and np.prod(shape) > 1024 * target.size:
        # NumPy's pairwise sum keeps more digits than a loop would.
        total = temporary(target.shape, DOUBLE)
    builder.fill(total, neutral(combine, total.dtype))
    builder.write(total.broadcast(shape), terms, combine)
    if total is not target:
        builder.write(target, builder.read(total))
