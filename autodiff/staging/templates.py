"""Templates: Programs with their numbers taken out, so that equal code is compiled once.

A model is solved again for each subject, dose and call, each time with a new closure. Its Programs
differ only in constants, and in which entries of a captured array they read. A Template has both
as inputs, called its *pieces*. Equal Templates are one object, which keeps what is made from it.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.staging.program import Equation, Program
from autodiff.tape import Tensor, dtype_of
from gradients.operation import Array, ShapeDtype
from gradients.primitive import frozen, ufunc_primitive
from gradients.rules.arithmetic import cast, item, make_complex

_REMEMBERED = 512
_READS = ("getitem", "reshape", "transpose")
_POWERS = ("power", "float_power")  # a known exponent makes faster code
_ARITHMETIC = frozenset(
    "add subtract multiply divide remainder maximum minimum where stack "  # noqa: SIM905
    "less less_equal greater greater_equal".split()
)


class Form(NamedTuple):
    """The type of a value, which is stored as `words` floats. A complex number takes two."""

    shape: tuple[int, ...]
    dtype: np.dtype
    kind: type  # ndarray, or the type of a scalar

    @classmethod
    def of(cls, value: Array) -> "Form":
        return cls(getattr(value, "shape", ()), dtype_of(value), type(value))

    @property
    def words(self) -> int:
        return prod(self.shape) * (2 if self.dtype.kind == "c" else 1)


def packed(values: Sequence[Array]) -> Array:
    """Any values as one vector of floats. They may be Tensors."""
    parts = [
        np.stack([np.real(x), np.imag(x)], -1) if dtype_of(x).kind == "c" else x for x in values
    ]
    if not any(getattr(part, "shape", ()) for part in parts):
        is_plain = Tensor not in map(type, parts)
        return np.array(parts, float) if is_plain else cast(np.stack(parts), _DOUBLE)
    parts = [cast(x if np.ndim(x) == 1 else np.reshape(x, -1), _DOUBLE) for x in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def unpacked(vector: Array, forms: Sequence[Form], start: int = 0) -> list[Array]:
    """The reverse of `packed`, from the entry `start` on."""
    values = []
    for form in forms:
        stop, step = start + form.words, 2 if form.dtype.kind == "c" else 1
        if form.kind is np.ndarray:
            parts = [vector[start + i : stop : step].reshape(form.shape) for i in range(step)]
        else:
            parts = [vector[start + i] for i in range(step)]
        value = cast(parts[0] if step == 1 else make_complex(*parts), form.dtype)
        values.append(value if issubclass(form.kind, np.ndarray | np.generic) else item(value))
        start = stop
    return values


_DOUBLE = np.dtype(float)


@dataclass(eq=False)
class Template:
    """A Program whose inputs are its `arguments`, then its `pieces`.

    Attributes:
        pinned: A guard holds a float that depends on the arguments to one value.
        derived: What others have made from it, such as compiled derivatives.
    """

    program: Program
    arguments: list[Form]
    pieces: list[Form]
    pinned: bool
    derived: dict[Hashable, Any] = field(default_factory=dict)


class Instance(NamedTuple):
    """A Template, with what fills its pieces: first entries of captured values, then constants.

    Attributes:
        owners: For each of the first kind, the position of its captured value.
        sources: For each of them, where its words are among the `packed` captured values.
    """

    template: Template
    owners: list[int]
    sources: list[np.ndarray]
    constants: np.ndarray

    @property
    def words(self) -> np.ndarray:
        """All the `sources`, end to end."""
        return np.concatenate(self.sources) if self.sources else np.zeros(0, np.int64)


_templates: OrderedDict[Hashable, Template] = OrderedDict()


def instance_of(
    program: Program, order: Sequence[int], arguments: Sequence[Form], captured: Sequence[Form]
) -> Instance:
    """The Template takes the Program's arguments in that `order`, with those Forms."""
    split = _Splitter(program, len(order), captured)
    equations = [each for equation in program.equations for each in split.rewritten(equation)]
    outputs = [split.used(slot) for slot in program.outputs]
    given = [program.inputs[position] for position in order]
    inputs = [*given, *split.pieces, *split.constants]
    forms = [*map(split.form, split.pieces), *map(Form.of, split.constants.values())]

    made = [slot for equation in equations for slot in equation.outputs]
    numbers = {slot: i for i, slot in enumerate(inputs + made)}

    def name(slot: int) -> Hashable:
        return numbers[slot] if slot in numbers else (frozen(split.slots[slot]),)

    steps = [
        (primitive, (attrs and frozen(attrs)) or None, frozen(expected), *map(name, operands))
        for primitive, operands, attrs, _, expected in equations
    ]
    key = (*arguments, len(split.pieces), *forms, *steps, tuple(map(name, outputs)))
    template = _templates.pop(key, None)
    if template is None:
        slots = [None if slot in numbers else value for slot, value in enumerate(split.slots)]
        body = Program(slots, split.types, dict(enumerate(inputs)), equations, outputs)
        template = Template(body, list(arguments), forms, program.is_pinned(order))
    if not any(map(_holds_closure, equations)):
        _templates[key] = template
    if len(_templates) > _REMEMBERED:
        _templates.popitem(last=False)
    views = [split.views[slot] for slot in split.pieces]
    constants = packed(list(split.constants.values()))
    return Instance(template, [v.owner for v in views], [v.words() for v in views], constants)


def _holds_closure(equation: Equation) -> bool:
    """Whether it may refer to the user's objects, as a solver does, which must not be kept."""
    primitive = equation.primitive
    return not (primitive is None or primitive.builtin or primitive.name == "library_call")


class _View(NamedTuple):
    """Entries of a captured value, each given as the place of its first word."""

    owner: int
    places: Any
    form: Form

    def words(self) -> np.ndarray:
        places = self.places.reshape(-1)
        return np.stack([places, places + 1], -1).ravel() if self.form.dtype.kind == "c" else places


class _Splitter:
    """Goes through a Program's equations, and collects the slots that become pieces."""

    def __init__(self, program: Program, count: int, captured: Sequence[Form]) -> None:
        self.program, self.slots, self.types = program, program.slots[:], program.types[:]
        self.views: dict[int, _View] = {}
        self.pieces: dict[int, None] = {}
        self.constants: dict[int, Array] = {}
        self._computed = {program.inputs[i] for i in range(count)}  # slots that are no pieces
        start = 0
        for owner, form in enumerate(captured):
            if count + owner in program.inputs:
                step = 2 if form.dtype.kind == "c" else 1
                places = np.arange(start, start + form.words, step).reshape(form.shape)
                self.views[program.inputs[count + owner]] = _View(owner, places, form)
            start += form.words

    def form(self, slot: int) -> Form:
        return self.views[slot].form

    def rewritten(self, equation: Equation) -> list[Equation]:
        primitive, operands, attrs, outputs, expected = equation
        if self._computed.issuperset(operands) and primitive is not None:
            self._computed.update(outputs)
            return [equation]
        if primitive is None:
            if dtype_of(expected).kind == "b" or np.any(expected != expected):
                return [equation._replace(inputs=(self.used(operands[0]),))]
            same = self._new(None, ShapeDtype(np.shape(expected), np.dtype(bool)))
            sides = self.used(operands[0]), self._constant(_as_float(expected))
            return [
                Equation(ufunc_primitive(np.equal), sides, {}, (same,)),
                Equation(None, (same,), {}, (), np.ones(np.shape(expected), bool)[()]),
            ]
        if primitive.name in _READS and len(operands) == 1 and operands[0] in self.views:
            owner, places, form = self.views[operands[0]]
            places = primitive.function(places, **attrs)
            kind = np.ndarray if type(places) is np.ndarray else form.dtype.type
            self.views[outputs[0]] = _View(owner, places, Form(places.shape, form.dtype, kind))
            return []
        self._computed.update(outputs)
        inexact = primitive.name in _ARITHMETIC and not self.program.inexact.isdisjoint(operands)
        inputs = [self.used(slot, inexact) for slot in operands[:1]]
        for slot in operands[1:]:
            is_exponent = primitive.name in _POWERS and np.ndim(self.slots[slot]) == 0
            inputs.append(self.used(slot, inexact, lifts=not is_exponent))
        return [Equation(primitive, tuple(inputs), attrs, outputs)]

    def used(self, slot: int, beside_floats: bool = False, lifts: bool = True) -> int:
        """The slot to read in its place. An integer is a piece only where it acts as a float."""
        value = self.slots[slot]
        if slot in self.views:
            self.pieces[slot] = None
        elif value is not None and lifts:
            if dtype_of(value).kind in "fc":
                return self._constant(value)
            if beside_floats and type(value) in (int, np.int64):
                return self._constant(_as_float(value))
        return slot

    def _constant(self, value: Array) -> int:
        slot = self._new(None, ShapeDtype(getattr(value, "shape", ()), dtype_of(value)))
        self.constants[slot] = value
        return slot

    def _new(self, value: Array, kind: ShapeDtype) -> int:
        self.slots.append(value)
        self.types.append(kind)
        return len(self.slots) - 1


def _as_float(value: Array) -> Array:
    if dtype_of(value).kind in "fc":
        return value
    return float(value) if type(value) is int else value.astype(float)
