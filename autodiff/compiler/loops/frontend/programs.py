"""Any other call of NumPy or SciPy: it is traced once to a Program, whose equations are staged.

So every overload serves a staged loop, on arrays of fixed shapes. The trace runs on made-up
numbers. Its guards become checks, so other numbers that take another path are left to Python.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.guards import effects
from autodiff.compiler.loops.frontend import arrays, indexing, lists, numerics, prelude
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.values import Steps, View, is_array, is_list, is_static
from autodiff.compiler.loops.ir import Unstageable
from autodiff.compiler.loops.numbers import Number, convert, has_slopes, kind_of, signature
from autodiff.follow import hooks
from autodiff.overloads.table import name_of
from autodiff.staging.program import Equation, Program
from autodiff.staging.recorder import record_program
from autodiff.tape import Tensor, walker, wrap
from autodiff.tape import kind_of as kind_of_value
from gradients.origins import FOLLOWED, origin_of
from gradients.regions import filled

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, Random)
_DRAWS = ("rvs", "random", "rand", "resample")


@dataclass(frozen=True)
class Gap:
    """An operand or a result of a library call."""

    kind: type
    shape: tuple[int, ...] = ()
    dtype: np.dtype | None = None


@dataclass(frozen=True)
class Listed:
    """A list among the arguments or the results."""

    items: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Held:
    """Any other argument. It equals only itself, unless it is a number or a text."""

    value: Any

    def _key(self) -> Any:
        is_atom = type(self.value) in walker.ATOMS or type(self.value) is slice
        return type(self.value), repr(self.value) if is_atom else id(self.value)

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return type(other) is Held and self._key() == other._key()


class Traced(NamedTuple):
    """A call's Program, the Tensors that it reached through objects, and how its results nest."""

    program: Program
    captures: list[Tensor]
    results: Any


def call_library(t: Context, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands: list[Any] = []
    template = _template(t, (args, tuple(kwargs.items())), operands)
    owner = getattr(callee, "__self__", None)
    held = [x.value for x in _leaves(template) if type(x) is Held]
    name = name_of(callee)
    draws = name.rpartition(".")[2] in _DRAWS or name.startswith("numpy.random")
    if draws or any(isinstance(x, _GENERATORS) for x in (owner, *held)):
        raise Unstageable("it draws random numbers")
    if (reason := effects.of_call(callee, held, {})) is not None:
        raise Unstageable(reason.splitlines()[0])
    if any(
        callable(x) and (origin_of(x) in FOLLOWED or type(x).__name__ == "function") for x in held
    ):
        raise Unstageable(f"it hands a function to {name}")
    t.exposed += [callee, *held]
    key = Held(callee), template
    if key not in t.facts.programs:
        t.facts.programs[key] = _trace(callee, template)
    traced = t.facts.programs[key]
    if traced is None:
        raise Unstageable(f"{name} cannot be traced apart from its numbers")
    captures = [_read_only(t.imported(tensor)) for tensor in traced.captures]
    outputs = iter(_inline(t, traced.program, [*operands, *captures]))
    return _result(t, traced.results, outputs)


def _read_only(value: Any) -> Any:
    return replace(value, writeable=False) if type(value) is View else value


def _template(t: Context, value: Any, operands: list[Any]) -> Any:
    """The arguments, with a Gap for each that varies."""
    if issubclass(type(value), tuple):
        return tuple(_template(t, part, operands) for part in value)
    if is_list(value) and type(value) is not View:
        return Listed(_template(t, tuple(lists.items(t, value)), operands))
    if is_static(value):
        return Held(value)
    if type(value) not in (Number, View, Steps) and not is_array(value):
        raise Unstageable("it hands an object of its own to a library")
    operands.append(value := arrays.stored(t, numerics.operand(t, value)))
    if not arrays.is_fixed(value.shape):
        raise Unstageable(
            "it hands an array whose shape varies to a function that needs a fixed one"
        )
    return Gap(np.ndarray if is_array(value) else value.kind, value.shape, value.dtype)


def _leaves(template: Any) -> Iterator[Any]:
    if type(template) in (tuple, Listed):
        for part in getattr(template, "items", template):
            yield from _leaves(part)
    else:
        yield template


def _filled(template: Any, values: Iterator[Any]) -> Any:
    if type(template) is tuple:
        return tuple(_filled(part, values) for part in template)
    if type(template) is Listed:
        return list(_filled(template.items, values))
    return next(values) if type(template) is Gap else template.value


def _trace(callee: Any, template: Any) -> Traced | None:
    gaps = [leaf for leaf in _leaves(template) if type(leaf) is Gap]
    nesting: list[Any] = []

    def run(*values: Any) -> list[Any]:
        args, kwargs = _filled(template, iter(values))
        results: list[Any] = []
        nesting[:] = [_described(hooks.call(callee)(*args, **dict(kwargs)), results)]
        return results

    for second_try in (False, True):
        rng = np.random.default_rng(0)
        examples = [_example(gap, rng, second_try) for gap in gaps]
        try:
            with np.errstate(all="ignore"):
                program, captures = record_program(run, examples, range(len(gaps)))
        except Exception:
            continue
        if all(np.asarray(guard.expected).dtype == bool for guard in program.guards):
            return Traced(program, [wrap(x.value, x.node) for x in captures], nesting[0])
    return None


def _example(gap: Gap, rng: np.random.Generator, second_try: bool) -> Any:
    """Numbers that most functions accept: below one at first, then above it and symmetric."""
    assert gap.dtype is not None
    if gap.dtype.kind not in "fc":
        values = np.full(gap.shape, not second_try, gap.dtype)
    else:
        values = rng.uniform(0.3, 0.8, gap.shape) + second_try
        if len(gap.shape) > 1 and gap.shape[-1] == gap.shape[-2]:
            values = values + values.mT * second_try + 4 * gap.shape[-1] * np.eye(gap.shape[-1])
    values = np.asarray(values).astype(gap.dtype, order="C")
    return values if gap.kind is np.ndarray else gap.kind(values[()])


def _described(result: Any, leaves: list[Any]) -> Any:
    if type(result) is list:
        return Listed(tuple(_described(part, leaves) for part in result))
    if issubclass(type(result), tuple):
        if walker.instance_dict(result):
            raise TypeError("a tuple with attributes")
        return tuple.__new__(type(result), [_described(part, leaves) for part in result])
    if result is None or isinstance(result, str | type | np.dtype):
        return Held(result)
    kind = kind_of_value(result)
    if kind not in (np.ndarray, bool, int, float, complex) and not issubclass(kind, np.generic):
        raise TypeError("an object")
    leaves.append(result)
    return Gap(kind)


def _result(t: Context, nesting: Any, outputs: Iterator[Any]) -> Any:
    if type(nesting) is Listed:
        return lists.new(t, _result(t, nesting.items, outputs))
    if issubclass(type(nesting), tuple):
        return tuple.__new__(type(nesting), [_result(t, part, outputs) for part in nesting])
    if type(nesting) is Held:
        return nesting.value
    value = next(outputs)
    if nesting.kind is np.ndarray:
        return numerics.as_array(t, value)
    value = arrays.scalar_if_0d(t, value) if is_array(value) else value
    return numerics.folded(convert(t.out, value, nesting.kind))


# Equations.


def _inline(t: Context, program: Program, inputs: list[Any]) -> list[Any]:
    """The results of a Program. What it does to its arguments is done to `inputs`."""
    slots = {slot: inputs[position] for position, slot in program.inputs.items()}
    uses = Counter(slot for equation in program.equations for slot in equation.inputs)
    uses.update([*program.outputs, *program.rewritten.values()])

    def get(slot: int, is_only_read: bool = False) -> Any:
        if slot in slots:
            return slots[slot]
        constant = t.imported(program.slots[slot])
        return arrays.copied(t, constant) if is_array(constant) and not is_only_read else constant

    with t.within(None):
        t.in_prelude = True
        for equation in program.equations:
            if equation.name == "as_strided":  # of a copy, which stands for the argument
                for view in filter(is_array, inputs):
                    t.note_copy(view.keys, carried=True, rank=len(view.shape))
            outputs = [(program.types[s].shape, program.types[s].dtype) for s in equation.outputs]
            is_pure = equation.name in prelude.PRIMITIVES
            results = _equation(t, equation, [get(x, is_pure) for x in equation.inputs], outputs)
            for slot, value, (_, dtype) in zip(equation.outputs, results, outputs):
                if np.dtype(kind_of(value)) != dtype:
                    value = numerics.cast(t, value, dtype)
                slots[slot] = arrays.stored(t, value) if uses[slot] > 1 else value
        results = list(map(get, program.outputs))
        for position, slot in program.rewritten.items():
            if slot in program.outputs:
                results[program.outputs.index(slot)] = inputs[position]
            arrays.assign(t, inputs[position], get(slot))
    t.count()
    return results


def _equation(
    t: Context, equation: Equation, xs: list[Any], outputs: Sequence[numerics.Type]
) -> Any:
    primitive, attrs = equation.primitive, equation.attrs
    if primitive is None:
        differs = numerics.elementwise(t, np.not_equal, xs[0], t.imported(equation.expected))
        differs = numerics.as_array(t, differs)
        count = indexing.as_int(t, numerics.total(t, differs, range(len(differs.shape))))
        t.check(t.out.test("equal", count, 0), "a library function takes an unusual path")
        return ()
    name, result = primitive.name if primitive.builtin else "", NotImplemented
    if name in _PRIMITIVES:
        result = _PRIMITIVES[name](t, *xs, **attrs)
    elif name in prelude.PRIMITIVES:
        xs = list(arrays.stored(t, tuple(xs)))
        result = t.call(prelude.PRIMITIVES[name], *xs, **attrs)
    elif name and not attrs and _has_kernel(name, xs):
        result = numerics.elementwise(t, name, *xs)
    if result is NotImplemented:
        results = arrays.stored(t, tuple(numerics.opaque(t, primitive, xs, outputs, **attrs)))
        if name == "sort" and results[0].dtype.kind == "f":
            t.call(prelude.note_triples, xs[0], results[0], attrs["axis"])
        return results
    return result if len(outputs) > 1 else (result,)


def _has_kernel(name: str, operands: list[Any]) -> bool:
    try:
        return signature(name, tuple(map(kind_of, operands))) is not None and has_slopes(name)
    except TypeError:
        return False


def _window(t: Context, source: Any, window: Any) -> View:
    """A Window onto a copy that the recorder has made in the window's order."""
    view = arrays.stored(t, numerics.as_array(t, source))
    if window is None:
        return view  # type: ignore[no-any-return]
    layout = {"shape": window.shape, "strides": window.strides, "dtype": window.dtype}
    return replace(view, offset=view.offset + window.offset, **layout)  # type: ignore[no-any-return]


def _copy(t: Context, source: Any, order: Any = None) -> Any:
    source = numerics.as_array(t, source)
    if order is None:
        return arrays.copied(t, source)
    ordered = arrays.copied(t, indexing.transposed(t, source, order))
    return indexing.transposed(t, ordered, np.argsort(order).tolist())


def _writer(add: bool) -> Callable[..., Any]:
    def write(t: Context, base: Any, value: Any, *picks: Any, index: Any, window: Any) -> Any:
        base = arrays.stored(t, base)
        indexing.write(t, _window(t, base, window), full_index(t, filled(index, picks)), value, add)
        return base

    return write


def full_index(t: Context, index: Any) -> list[Any]:
    """An index as a list of parts, with arrays for lists and positions for masks."""
    parts: list[Any] = []
    for part in index if issubclass(type(index), tuple) else (index,):
        if is_list(part) or type(part) in (tuple, range, Steps):
            part = numerics.operand(t, part)
        is_mask = is_array(part) and part.dtype == bool and part.shape
        parts += (
            map(indexing.Masked, t.call(prelude.nonzero, part), part.shape) if is_mask else [part]
        )
    return parts


def _on_array(function: Callable[..., Any], option: str) -> Callable[..., Any]:
    return lambda t, x, **attrs: function(t, numerics.as_array(t, x), attrs[option])


def _extreme(combine: str) -> Callable[..., Any]:
    return lambda t, x, axis, keepdims: numerics.extreme(
        t, combine, numerics.as_array(t, x), axis, keepdims
    )


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "getitem": lambda t, x, *picks, index: indexing.read(
        t, numerics.as_array(t, x), full_index(t, filled(index, picks))
    ),
    "setitem": _writer(add=False),
    "add_at": _writer(add=True),
    "as_strided": _window,
    "copy": _copy,
    "reshape": _on_array(indexing.reshaped, "shape"),
    "transpose": _on_array(indexing.transposed, "axes"),
    "broadcast_to": _on_array(indexing.broadcast, "shape"),
    "astype": numerics.cast,
    "item": lambda t, x: arrays.entry(t, x, (0,) * len(getattr(x, "shape", ()))),
    "real": lambda t, x: numerics.part(t, x, 0),
    "imag": lambda t, x: numerics.part(t, x, 1),
    "stack": lambda t, *parts: numerics.stack(t, parts),
    "concatenate": lambda t, *parts, axis: numerics.concatenate(t, parts, axis),
    "sum": lambda t, x, axis, keepdims: numerics.total(t, numerics.as_array(t, x), axis, keepdims),
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "matmul": numerics.matmul,
}
