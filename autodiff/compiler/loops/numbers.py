"""Number: a scalar of a staged loop, with NumPy's arithmetic. Gradient rules run on it too."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partialmethod
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import BOOL, DOUBLE, INDEX
from autodiff.compiler.kernels.numpy_api import strided_loop
from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.ir import Unstageable, Value
from autodiff.compiler.lowering.elementwise import FORMULAS
from gradients.primitive import Primitive
from gradients.registry import default_registry

PYTHON = (bool, int, float, complex)
_NATIVE = frozenset(map(np.dtype, "?bhilqBHILQfdFD"))
_LIBRARIES = ("numpy", "scipy.special")
_NO_RULE_NEEDED = ("sign", "remainder")  # flat, and composed of others
_SWAPPED = {"greater": "less", "greater_equal": "less_equal"}
_ON_BOOLEANS = {
    **dict.fromkeys(["add", "maximum", "bitwise_or"], "logical_or"),
    **dict.fromkeys(["multiply", "minimum", "bitwise_and"], "logical_and"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


class Number:
    """A scalar of the Python or NumPy type `kind`. A complex one has two `parts`."""

    __slots__ = ("kind", "parts")
    __array_priority__, __iter__ = 1, None
    shape, ndim, size = (), 0, 1

    def __init__(self, kind: type, *parts: Value) -> None:
        self.kind, self.parts = kind, parts

    @property
    def value(self) -> Value:
        return self.parts[0]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.kind)

    def __bool__(self) -> bool:
        raise Unstageable("a gradient rule in it looks at its numbers")

    def __getitem__(self, index: tuple[()]) -> "Number":
        return self

    def _apply(self, name: str, *others: Any) -> "Number":
        return calculate(self.value.block.builder, name, self, *others)

    def _reflect(self, name: str, other: Any) -> "Number":
        return calculate(self.value.block.builder, name, other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "Number":
        return calculate(self.value.block.builder, ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.iscomplexobj:
            return len(self.parts) > 1
        if function is np.zeros_like:
            return convert(self.value.block.builder, 0, self.dtype.type)
        return calculate(self.value.block.builder, function.__name__, *args)

    @staticmethod
    def __apply_primitive__(primitive: Primitive, inputs: Any, attrs: Any) -> "Number":
        out = next(x for x in inputs if type(x) is Number).value.block.builder
        if primitive.name == "astype":
            return convert(out, inputs[0], attrs["dtype"].type)
        return calculate(out, primitive.name, *inputs)

    __add__, __radd__ = partialmethod(_apply, "add"), partialmethod(_reflect, "add")
    __sub__, __rsub__ = partialmethod(_apply, "subtract"), partialmethod(_reflect, "subtract")
    __mul__, __rmul__ = partialmethod(_apply, "multiply"), partialmethod(_reflect, "multiply")
    __truediv__, __rtruediv__ = partialmethod(_apply, "divide"), partialmethod(_reflect, "divide")
    __pow__, __rpow__ = partialmethod(_apply, "power"), partialmethod(_reflect, "power")
    __and__ = __rand__ = partialmethod(_apply, "logical_and")
    __or__ = __ror__ = partialmethod(_apply, "logical_or")
    __neg__, __abs__ = partialmethod(_apply, "negative"), partialmethod(_apply, "absolute")
    __invert__ = partialmethod(_apply, "invert")
    __lt__, __le__ = partialmethod(_apply, "less"), partialmethod(_apply, "less_equal")
    __gt__, __ge__ = partialmethod(_apply, "greater"), partialmethod(_apply, "greater_equal")
    __eq__ = partialmethod(_apply, "equal")  # type: ignore[assignment]
    __ne__ = partialmethod(_apply, "not_equal")  # type: ignore[assignment]


def number(value: Value) -> Number:
    """A Value as the NumPy scalar of its dtype."""
    return Number(value.dtype.type, value)


def is_number(value: Any) -> bool:
    kind = type(value)
    return kind is Number or kind in PYTHON or (issubclass(kind, np.generic) and is_native(value))


def is_native(value: Any) -> bool:
    return value.dtype in _NATIVE


def kind_of(value: Any) -> type:
    """The type of a scalar, or of the entries of an array."""
    if type(value) is Number:
        return value.kind
    return value.dtype.type if hasattr(value, "dtype") else type(value)  # type: ignore[no-any-return]


def python_kind(dtype: np.dtype) -> type:
    return type(dtype.type(0).item())


def part_dtypes(dtype: np.dtype) -> list[np.dtype]:
    return [np.dtype(f"f{dtype.itemsize // 2}")] * 2 if dtype.kind == "c" else [dtype]


def convert(out: Builder, x: Any, kind: type) -> Number:
    """Any number as a Number of that type."""
    dtype = np.dtype(kind)
    if type(x) is not Number:
        try:
            x = np.array(x, dtype)[()]
        except (OverflowError, TypeError, ValueError):
            raise Unstageable(f"a number does not fit the type {dtype}") from None
        parts = [out.constant(*pair) for pair in zip((x.real, x.imag), part_dtypes(dtype))]
    elif len(x.parts) > len(part_dtypes(dtype)):
        raise Unstageable("it turns a complex number into a real one")
    else:
        given = (*x.parts, out.constant(0, x.value.dtype))
        parts = [out.apply("astype", to, part) for part, to in zip(given, part_dtypes(dtype))]
    return Number(kind, *parts)


def promoted(*kinds: type) -> type:
    """The type that holds numbers of these types. Python's own yield to NumPy's."""
    if all(kind in PYTHON for kind in kinds):
        return max(kinds, key=PYTHON.index)
    return np.result_type(*[kind() for kind in kinds]).type  # type: ignore[no-any-return]


def common_kind(a: Any, b: Any) -> type | None:
    """The one type that serves for two numbers, each given as itself or as its type.

    None if a program could tell: an index must stay an integer, and `True + True` must stay 2.
    """
    kinds = [x if isinstance(x, type) else kind_of(x) for x in (a, b)]
    if kinds[0] is kinds[1]:
        return kinds[0]
    if not {bool, np.bool_}.isdisjoint(kinds):
        return None
    kind = promoted(*kinds)
    if np.dtype(kinds[0]) == np.dtype(kinds[1]):
        return kind
    # A constant yields to a wider type, as in `total = 0`, but not to `best = inf`.
    for constant, other, wider in ((a, b, kinds[1]), (b, a, kinds[0])):
        if type(constant) in PYTHON and wider is kind and _holds(kind, constant):
            return kind if isinstance(other, type) or np.isfinite(other) else None
    return None


def _holds(kind: type, constant: Any) -> bool:
    try:
        with np.errstate(all="ignore"):
            return bool(np.array(constant, kind).item() == constant)
    except OverflowError:
        return False


def ufunc_named(name: str) -> np.ufunc | None:
    found = (getattr(sys.modules.get(module), name, None) for module in _LIBRARIES)
    return next((ufunc for ufunc in found if isinstance(ufunc, np.ufunc)), None)


def library_ufunc(name: str) -> str | None:
    """The dotted name of a ufunc whose own loop for doubles native code can call."""
    ufunc = ufunc_named(name)
    if ufunc is None or f"{'d' * ufunc.nin}->d" not in ufunc.types:
        return None
    if strided_loop(ufunc, *[DOUBLE] * ufunc.nin) is None:
        return None
    return f"{'numpy' if getattr(np, name, None) is ufunc else 'scipy.special'}.{name}"


def _has_formulas(name: str) -> bool:
    rule = default_registry.rules.get(name)
    return name in _NO_RULE_NEEDED or (
        rule is not None and bool(rule.formulas or not rule.function)
    )


@cache
def has_slopes(name: str) -> bool:
    """Whether the formulas of an operation's gradient rule have kernels themselves."""
    out, rule = Builder(), default_registry.rules.get(name)
    try:
        for _, formula, reads in (name not in _COMPOSED and rule and rule.formulas) or ():
            formula(*[number(out.pinned("load", DOUBLE)) for _ in range(1 + len(reads))])
    except (Unstageable, AttributeError, TypeError):
        return False
    return True


@lru_cache(maxsize=4096)
def signature(name: str, kinds: tuple[type, ...]) -> tuple[type, ...] | None:
    """The types that the operands are cast to, then that of the result. None without a kernel."""
    ufunc = ufunc_named(name)
    if name == "where":
        return np.bool_, *[np.dtype(promoted(*kinds[1:])).type] * 3
    if name in ("real", "imag", "stop_gradient"):
        dtype = np.dtype(kinds[0])
        return dtype.type, (dtype if name == "stop_gradient" else part_dtypes(dtype)[0]).type
    if isinstance(ufunc, np.ufunc):
        weak = any(kind not in PYTHON for kind in kinds)
        given = [kind if weak and kind in PYTHON[1:] else np.dtype(kind) for kind in kinds]
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    else:
        dtypes = (np.dtype(promoted(*kinds, float)),) * (len(kinds) + 1)
        if name == "complex":
            return *[dtypes[0].type] * 2, promoted(dtypes[0].type, complex)
    first = dtypes[0]
    if len(dtypes) != len(kinds) + 1 or not _NATIVE.issuperset(dtypes) or len({*dtypes[:-1]}) > 1:
        return None
    if first.kind == "c":
        has_kernel = name in _COMPLEX
    else:
        real = _ON_BOOLEANS.get(name, name) if first == BOOL else name
        served = _KINDS.get(real) or FORMULAS.get(real, (None, "f" * bool(library_ufunc(name))))[1]
        has_kernel = first.kind in served and (dtypes[-1].kind != "f" or _has_formulas(name))
    return tuple(dtype.type for dtype in dtypes) if has_kernel else None


def calculate(out: Builder, name: str, *operands: Any) -> Number:
    """The elementwise primitive `name` of any numbers, as NumPy computes it."""
    types = signature(name, tuple(map(kind_of, operands)))
    if types is None:
        raise Unstageable(f"{name} has no kernel for single numbers of this type")
    xs = [convert(out, x, kind) for x, kind in zip(operands, types)]
    dtype, first = np.dtype(types[-1]), xs[0].dtype
    if name == "where":
        pairs = zip(xs[1].parts, xs[2].parts)
        parts = [out.apply(name, a.dtype, xs[0].value, a, b) for a, b in pairs]
        return Number(types[-1], *parts)
    if name == "complex":
        return Number(types[-1], xs[0].value, xs[1].value)
    if name == "stop_gradient":
        return Number(types[-1], *[out.apply(name, x.dtype, x) for x in xs[0].parts])
    if first.kind == "c":
        results = _COMPLEX[name](*[number(part) for x in xs for part in x.parts])
        return Number(types[-1], *[part.value for part in results])
    if name in _COMPOSED:
        return convert(out, _COMPOSED[name](out, *xs), types[-1])
    if name in _SWAPPED:
        name, xs = _SWAPPED[name], xs[::-1]
    name = _ON_BOOLEANS.get(name, name) if first == BOOL else name
    return Number(types[-1], out.apply(name, dtype, *[x.value for x in xs]))


def raw(out: Builder, op: str, *xs: Number) -> Number:
    """An operation of the IR whose result has the type of its first operand."""
    return Number(xs[0].kind, out.apply(op, xs[0].dtype, *[x.value for x in xs]))


def _divmod(out: Builder, x: Number, y: Number) -> tuple[Any, Any]:
    """Python's, from C's: the remainder takes the sign of the divisor."""
    is_float = x.dtype.kind == "f"
    rest = raw(out, "fmod" if is_float else "rest", x, y)
    quotient = np.rint((x - rest) / y) if is_float else raw(out, "quotient", x, y)
    wrong = (rest != 0) & np.logical_xor(rest < 0, y < 0)
    if x.dtype == INDEX and x.value.low >= 0 and y.value.low > 0:
        return quotient, rest
    return np.where(wrong, quotient - 1, quotient), np.where(wrong, rest + y, rest)


def _power(out: Builder, x: Number, y: Number) -> Any:
    if x.dtype.kind == "f":
        return raw(out, "power", x, y)
    if y.value.op != "constant" or not 0 <= y.value.low <= 8:
        raise Unstageable("it takes a power of an integer whose exponent varies")
    result = convert(out, 1, x.kind)
    for _ in range(y.value.low):
        result = result * x
    return result


_COMPOSED: dict[str, Callable[..., Any]] = {
    "floor_divide": lambda out, x, y: _divmod(out, x, y)[0],
    "remainder": lambda out, x, y: _divmod(out, x, y)[1],
    "power": _power,
    "real": lambda out, x: x,
    "imag": lambda out, x: 0,
    "positive": lambda out, x: x,
    "conjugate": lambda out, x: x,
}
_KINDS = {"floor_divide": "fi", "remainder": "fi", "power": "fi", "fmod": "f"}

Parts = Sequence[Number]


def _divide(a: Number, b: Number, c: Number, d: Number) -> Parts:
    """Both sides are scaled, so that nothing overflows early."""
    scale = calculate(a.value.block.builder, "stop_gradient", np.maximum(abs(c), abs(d)))
    a, b, c, d = a / scale, b / scale, c / scale, d / scale
    size = c * c + d * d
    return (a * c + b * d) / size, (b * c - a * d) / size


def _polar(size: Number, angle: Number) -> Parts:
    return size * np.cos(angle), size * np.sin(angle)


def _square(a: Number, b: Number) -> Parts:
    return a * a - b * b, 2 * a * b


_COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "divide": _divide,
    "square": _square,
    "positive": lambda a, b: (a, b),
    "negative": lambda a, b: (-a, -b),
    "conjugate": lambda a, b: (a, -b),
    "real": lambda a, b: (a,),
    "imag": lambda a, b: (b,),
    "absolute": lambda a, b: (np.hypot(a, b),),
    "equal": lambda a, b, c, d: ((a == c) & (b == d),),
    "not_equal": lambda a, b, c, d: ((a != c) | (b != d),),
    "isfinite": lambda a, b: (np.isfinite(a) & np.isfinite(b),),
    "isnan": lambda a, b: (np.isnan(a) | np.isnan(b),),
    "exp": lambda a, b: _polar(np.exp(a), b),
    "log": lambda a, b: (np.log(np.hypot(a, b)), np.arctan2(b, a)),
    "sin": lambda a, b: (np.sin(a) * np.cosh(b), np.cos(a) * np.sinh(b)),
    "cos": lambda a, b: (np.cos(a) * np.cosh(b), -np.sin(a) * np.sinh(b)),
}
