"""A Function, or a derivative of it, as something that a native routine can evaluate.

`Paths` keeps a Template for each known path. A *variant*, such as `pullback`, says what to compute
from a Template, and is traced and compiled once for it. A `NativeFunction` lists that code in a
vector, from which the routine makes an `Evaluator`. That tries one entry after another. If none
passes its guards, Python traces the new path; under `jit` the call is recorded again instead.
"""

import ctypes
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autodiff.staging import native
from autodiff.staging.function import Function, NewPath, refuse_unrepeatable
from autodiff.staging.program import Program, same_value
from autodiff.staging.subset import (
    Abort,
    Floats,
    Ints,
    Record,
    Signals,
    address,
    call_c_int,
    call_python,
    floats,
    floats_at,
    ints,
)
from autodiff.staging.templates import Form, Instance, Template, instance_of, packed, unpacked
from autodiff.tape import concretise_unguarded
from autodiff.tape.extend import linearize
from gradients.operation import Array
from gradients.rules.arithmetic import cast

T = TypeVar("T")

UNKNOWN_PATH = 1000
"""The code of an Abort."""

ANY_PATH = -1

_MOST_COMPILED = 24  # Templates of one function. Further ones are interpreted.
_NOWHERE = np.zeros(0, np.int64)
_HEADER, _ENTRY = 4, 8  # words, before the entries of a list and before the pieces of an entry

NO_FUNCTION = np.zeros(_HEADER)
"""In the place of a NativeFunction that a routine will not evaluate."""


class Call(NamedTuple):
    """What a variant computes from.

    Attributes:
        inputs: Those of the Template.
        wanted: The positions among them to differentiate by: arguments, then pieces.
        extra: The words that the routine put after the arguments.
        tangents: Those of the wanted pieces, for `pushforward`.
    """

    template: Template
    result: Form | None
    inputs: list[Array]
    wanted: list[int]
    extra: Array
    tangents: list[Array]

    def function(self, *inputs: Array) -> list[Array]:
        program, form = self.template.program, self.result
        if program.run(list(map(concretise_unguarded, inputs))) is None:
            refuse_unrepeatable()
        slots = program.inline(inputs)
        outputs = [slots[slot] for slot in program.outputs]
        if form is None:
            return outputs
        flat = np.reshape(outputs[0], -1 if form.shape else ())
        return [cast(flat if flat.shape == form.shape else flat * np.ones(form.shape), form.dtype)]


Variant = Callable[[Call], Sequence[Array]]


def values(call: Call) -> Sequence[Array]:
    return call.function(*call.inputs)


def pullback(call: Call) -> Sequence[Array]:
    """The gradients of the wanted inputs. The extra words are the cotangents of the results."""
    linear = linearize(call.function, call.inputs, call.wanted)
    forms = [Form.of(np.asarray(concretise_unguarded(x))) for x in linear.outputs]
    return linear.vjp(unpacked(call.extra, forms), call.wanted)


def pushforward(call: Call) -> Sequence[Array]:
    """The tangents of the results. The extra words are those of the wanted arguments."""
    arguments = call.template.arguments
    given = unpacked(call.extra, [arguments[i] for i in call.wanted if i < len(arguments)])
    return linearize(call.function, call.inputs, call.wanted).jvp([*given, *call.tangents])


class _Discovered(Exception):
    """A routine met a new path, so its arguments are out of date."""


class Paths:
    """The known paths of `function`, whose inputs are its arguments and then captured values.

    Args:
        arguments: An example of each argument, in the order in which routines pack them.
        order: The position of each of those among the function's own.
        result: If given, the one result is broadcast and cast to this.
    """

    def __init__(
        self,
        function: Function,
        arguments: Sequence[Array],
        order: Sequence[int] | None = None,
        result: Form | None = None,
    ) -> None:
        self.function, self.result = function, result
        self.arguments = list(map(Form.of, arguments))
        self.order = list(range(len(arguments)) if order is None else order)
        self._sorted = sorted(range(len(self.order)), key=self.order.__getitem__)
        self.instances: list[Instance] = []
        self._numbers: dict[Program, int] = {}
        self._ranks: dict[Template, int] = {}

    def settle(self, work: Callable[[], T]) -> T:
        """Do `work`, which makes NativeFunctions and calls a routine, until no path is new."""
        while True:
            try:
                return work()
            except _Discovered:
                continue

    def update(self, captured: Sequence[Form]) -> None:
        """Take in the Programs that the function has for such arguments."""
        forms = [(self.arguments[i].shape, self.arguments[i].dtype) for i in self._sorted]
        for _, program in reversed(self.function.programs):
            if program not in self._numbers:
                kinds = [program.types[program.inputs[i]] for i in range(len(forms))]
                if [(kind.shape, kind.dtype) for kind in kinds] == forms:
                    self.number(program, captured)

    def number(self, program: Program, captured: Sequence[Form]) -> int:
        if program not in self._numbers:
            instance = instance_of(program, self.order, self.arguments, captured)
            self._ranks.setdefault(instance.template, len(self._ranks))
            self._numbers[program] = len(self.instances)
            self.instances.append(instance)
        return self._numbers[program]

    def compiles(self, template: Template) -> bool:
        return self._ranks[template] < _MOST_COMPILED


class Captured:
    """The captured values of one solve, and which of them to differentiate by.

    Attributes:
        vector: All their words, for an Evaluator.
        moving: The places in it of the *parameters*: the wanted words that some path reads.
    """

    def __init__(self, paths: Paths, values: Sequence[Array], wanted: Collection[int] = ()) -> None:
        self.paths, self.wanted = paths, wanted
        self.plain = list(map(concretise_unguarded, values))
        self.forms = list(map(Form.of, self.plain))
        self.vector = packed(list(map(native.held, values)))
        paths.update(self.forms)
        self._known = len(paths.instances)
        self._read = {id(each): self._words(each) for each in paths.instances if wanted}
        self.moving = np.unique(np.concatenate([*self._read.values()])) if self._read else _NOWHERE

    def pieces(self, instance: Instance) -> tuple[int, ...]:
        """Which of a path's pieces are wanted."""
        return tuple([i for i, owner in enumerate(instance.owners) if owner in self.wanted])

    def places(self, instance: Instance) -> Ints:
        """Where the words of those pieces are among the parameters."""
        words = self._read.get(id(instance))
        if words is None and not np.isin(words := self._words(instance), self.moving).all():
            raise _Discovered
        return self.moving.searchsorted(words)

    def _words(self, instance: Instance) -> Ints:
        return np.concatenate([_NOWHERE, *[instance.sources[i] for i in self.pieces(instance)]])

    def renewed(self, paths: Paths, values: Sequence[Array]) -> "Captured":
        """For the paths that are known by now."""
        paths.update(self.forms)
        is_current = paths is self.paths and len(paths.instances) == self._known
        return self if is_current else Captured(paths, values, self.wanted)

    def spread(self, parameters: Array) -> Array:
        """From a number for each parameter to one for each word, with zeros for the others."""
        if len(self.moving) == len(self.vector):
            return parameters
        places = np.full(len(self.vector), len(self.moving))
        places[self.moving] = np.arange(len(self.moving))
        return np.concatenate([parameters, np.zeros(1)])[places]

    def split(self, words: Array) -> list[Array]:
        """From a number for each word to a value like each wanted one. The others get None."""
        found, start = [], 0
        for i, form in enumerate(self.forms):
            form = form if form.kind is np.ndarray else form._replace(kind=form.dtype.type)
            found.append(unpacked(words, [form], start)[0] if i in self.wanted else None)
            start += form.words
        return found


@dataclass(eq=False)
class _Code:
    """One Program of a variant."""

    program: Program
    sizes: tuple[int, int, int]  # of its two inputs and its result
    machine: native.MachineCode | None

    def __call__(self, request: int) -> int:
        """Run it for an Evaluator, which cannot do so itself. Returns zero unless a guard fails."""
        x, pieces, result = map(_floats_at, _words_at(request)[1:], self.sizes)
        try:
            with np.errstate(all="ignore"):
                if self.machine is not None:
                    return not self.machine.run(x, pieces, result)
                slots = self.program.run([x, pieces])
        except Exception:  # the function itself may catch this, or else raises it again
            return 1
        if slots is not None:
            result[:] = slots[self.program.outputs[0]]
        return slots is None


class _Variation(Function):
    """A variant of one Template, as a function of two vectors: the arguments and the pieces.

    It has paths of its own, since a derivative treats infinite slopes with more care.
    """

    def __init__(self, template: Template, result: Form | None, variant: Variant, wanted: Any):
        count = len(template.arguments)
        moving = [template.pieces[i - count] for i in wanted if i >= count]
        first_extra, first_tangent = (
            sum(form.words for form in forms) for forms in (template.arguments, template.pieces)
        )

        def body(x: Array, pieces: Array) -> list[Array]:
            inputs = [*unpacked(x, template.arguments), *unpacked(pieces, template.pieces)]
            tangents = unpacked(pieces, moving, first_tangent) if variant is pushforward else []
            found = variant(Call(template, result, inputs, list(wanted), x[first_extra:], tangents))
            return [packed(found if any(map(np.size, found)) else [0.0])]

        super().__init__(body)
        self.codes: dict[Program | _Code, _Code] = {}

    def code_for(self, x: Floats, pieces: Floats, compiles: bool) -> _Code:
        program, slots = self.find([x, pieces])
        if program not in self.codes:
            machine = native.backend.machine_code(program, [x, pieces]) if compiles else None
            sizes = x.size, pieces.size, slots[program.outputs[0]].size
            self.codes[program] = _Code(program, sizes, machine)
        return self.codes[program]


def _variation_of(
    template: Template, result: Form | None, variant: Variant, wanted: tuple[int, ...], size: int
) -> _Variation:
    key = variant, wanted, size, result
    if key not in template.derived:
        template.derived[key] = _Variation(template, result, variant, wanted)
    return template.derived[key]  # type: ignore[no-any-return]


def machine_code_of(template: Template, x: Floats, pieces: Floats) -> native.MachineCode | None:
    """The compiled `values` of a Template, given vectors that take its path."""
    return _variation_of(template, None, values, (), x.size).code_for(x, pieces, True).machine


class NativeFunction(native.Linked):
    """An argument of a routine, for an Evaluator. Make it inside `Paths.settle`.

    Args:
        arguments: The positions of those to differentiate by, as routines pack them.
        extra: How many words a routine puts after the arguments.
    """

    def __init__(
        self,
        captured: Captured,
        variant: Variant = values,
        arguments: Sequence[int] = (),
        extra: int = 0,
    ) -> None:
        self.paths, self.captured, self.variant = captured.paths, captured, variant
        self.arguments, self.differentiates = tuple(arguments), extra > 0
        self.size = sum(form.words for form in self.paths.arguments) + extra
        self._listed: dict[tuple[int, _Code], None] = {}
        self._later: list[Floats] = []  # lists that a running routine points into
        self._error: Exception | None = None
        numbers = self._list(range(len(self.paths.instances)))
        super().__init__(numbers, tuple(dict.fromkeys(code for _, code in self._listed)))

    def begin(self) -> Floats:
        self._answering = partial(NativeFunction._answer, weakref.proxy(self))
        numbers, self._known = self.numbers.copy(), len(self._listed)
        numbers[0] = id(self._answering)
        return numbers

    def end(self) -> None:
        if self._error is not None:
            raise self._error from None
        if len(self._listed) > self._known:
            raise _Discovered

    def _variation(self, instance: Instance) -> _Variation:
        template, count = instance.template, len(self.paths.arguments)
        pieces = self.captured.pieces(instance) if self.differentiates else ()
        wanted = (*self.arguments, *[count + i for i in pieces])
        return _variation_of(template, self.paths.result, self.variant, wanted, self.size)

    def _pieces(self, instance: Instance) -> tuple[Ints, Ints]:
        """The places of a path's pieces among the captured words, and among the parameters."""
        return instance.words, self.captured.places(instance) if self.differentiates else _NOWHERE

    def _list(self, paths: Sequence[int]) -> Floats:
        """The entries of those paths that have not been listed yet; see `Evaluator`."""
        parts: list[Any] = []
        for path in paths:
            instance = self.paths.instances[path]
            sources, moving = self._pieces(instance)
            for code in self._variation(instance).codes.values():
                if (path, code) not in self._listed:
                    self._listed[path, code] = None
                    machine = code.machine
                    place = (machine.address, machine.scratch) if machine else (0, 0)
                    counts = code.sizes[2], sources.size, instance.constants.size, moving.size
                    parts += (path, id(code), *place, *counts), sources, instance.constants, moving
        header = 0, self.size, self.variant is pushforward, len(parts) // 4
        return np.concatenate([header, *parts], dtype=float)

    def _answer(self, request: int) -> int:
        """Called by an Evaluator that has no entry for its point.

        Returns the address of more entries; 0 if the path that it asked for fails there; or -1.
        """
        path, x, direction, captured = _words_at(request)
        vector = _floats_at(captured, np.size(self.captured.vector)).copy()
        point = _floats_at(x, self.size).copy()
        tangents = np.zeros(len(self.captured.moving))
        if self.variant is pushforward:
            tangents[:] = _floats_at(direction, len(tangents))
        try:
            with np.errstate(all="ignore"):
                found = self._discover(path, point, vector, tangents)
        except Exception as error:
            if path != ANY_PATH and isinstance(error, ArithmeticError | LookupError | ValueError):
                return 0
            self._error = error
            return -1
        self._later.append(found)
        return int(found.ctypes.data)

    def _discover(self, path: int, x: Floats, vector: Floats, tangents: Floats) -> Floats:
        if path != ANY_PATH:
            return self._learn(path, x, vector, tangents)
        try:
            return self._learn(self._path_at(x, vector, afresh=False), x, vector, tangents)
        except NewPath:  # a solver inside the function was traced at another point
            return self._learn(self._path_at(x, vector, afresh=True), x, vector, tangents)

    def _path_at(self, x: Floats, vector: Floats, afresh: bool) -> int:
        paths, captured = self.paths, self.captured
        given = dict(zip(paths.order, unpacked(x, paths.arguments)))
        is_own = same_value(vector, concretise_unguarded(captured.vector))
        inputs = [given[i] for i in sorted(given)]
        inputs += captured.plain if is_own else unpacked(vector, captured.forms)
        program, _ = paths.function.find(inputs, afresh)
        if paths.function.needs_real_calls:
            raise Abort(UNKNOWN_PATH)
        if max(program.inputs) >= len(inputs):  # it captures something more
            raise _Discovered
        return paths.number(program, captured.forms)

    def _learn(self, path: int, x: Floats, vector: Floats, tangents: Floats) -> Floats:
        instance = self.paths.instances[path]
        (sources, moving), variation = self._pieces(instance), self._variation(instance)
        pieces = np.concatenate([vector[sources], instance.constants, tangents[moving], [0.0]])
        code = variation.code_for(x, pieces, self.paths.compiles(instance.template))
        if (path, code) in self._listed and code.machine:  # it rounds to the other side of a guard
            variation.codes.setdefault(code, replace(code, machine=None))
        return self._list([path])


def _words_at(request: int) -> list[int]:
    return list((ctypes.c_int64 * 4).from_address(request))


def _floats_at(address: int, size: int) -> Floats:
    return np.frombuffer((ctypes.c_double * size).from_address(address))


class _Entry(Record):
    """The code of one path, with its pieces. Entries form a ring."""

    path: int
    runner: int
    code: int
    scratch: Floats
    size: int
    result: Floats
    pieces: Floats
    tangents: Floats
    count: int
    moving: Ints
    words: int
    following: "_Entry"

    def __init__(self, listed: Floats, captured: Floats) -> None:
        self.path, self.runner, self.code = int(listed[0]), int(listed[1]), int(listed[2])
        self.size, self.count = int(listed[4]), int(listed[7])
        self.scratch, self.result = floats(int(listed[3]) // 8 + 1), floats(self.size)
        gathered, given, rest = int(listed[5]), int(listed[5] + listed[6]), listed[_ENTRY:]
        self.pieces, self.moving = floats(given + self.count + 1), ints(self.count)
        self.tangents, self.words = self.pieces[given:], _ENTRY + given + self.count
        for i in range(given):
            self.pieces[i] = captured[int(rest[i])] if i < gathered else rest[i]
        for i in range(self.count):
            self.moving[i] = int(rest[given + i])
        self.following = self


class Evaluator(Record):
    """A NativeFunction inside a routine. Write the arguments to `x`, and call `evaluate`.

    Attributes:
        direction: For a `pushforward`, the tangents of the parameters. Set it before a call.
        entry: The one that was evaluated last. It has the `path`, the `result` and its `size`.
    """

    x: Floats
    direction: Floats
    entry: _Entry
    entries: int
    captured: Floats
    discover: int
    pushes: bool
    request: Ints
    signals: Signals

    def __init__(self, function: Floats, captured: Floats) -> None:
        self.discover, self.pushes = int(function[0]), function[2] != 0
        self.x = self.direction = floats(int(function[1]))
        self.captured, self.request, self.signals = captured, ints(4), Signals()
        self._add(function)

    def evaluate(self) -> Floats:
        """The results, which stay valid until the next call."""
        self.signals.poll()
        if self.entries == 0 or not self._passes(self.entry):
            if not self.evaluate_on(ANY_PATH):
                raise Abort(UNKNOWN_PATH)
        return self.entry.result

    def evaluate_on(self, path: int) -> bool:
        """Evaluate by the code of one path. Returns whether its guards passed."""
        if self._search(path):
            return True
        if self.discover == 0:
            return False
        request = self.request
        request[0], request[1] = path, address(self.x)
        request[2], request[3] = address(self.direction), address(self.captured)
        found = call_python(self.discover, address(request))
        if found < 0:
            raise Abort(UNKNOWN_PATH)
        if found > 0:
            self._add(floats_at(found))
        return found > 0 and self._search(path)

    def add_gradient(self, start: int, factor: float, gradient: Floats) -> None:
        """After a `pullback`: add its results from `start` on to the gradient of the parameters."""
        entry = self.entry
        for i in range(entry.count):
            gradient[entry.moving[i]] += factor * entry.result[start + i]

    def _search(self, path: int) -> bool:
        for _ in range(self.entries):
            if (path == ANY_PATH or path == self.entry.path) and self._passes(self.entry):
                return True
            self.entry = self.entry.following
        return False

    def _passes(self, entry: _Entry) -> bool:
        if self.pushes:
            for i in range(entry.count):
                entry.tangents[i] = self.direction[entry.moving[i]]
        if entry.code != 0:
            return call_c_int(entry.code, self.x, entry.pieces, entry.result, entry.scratch) == 0
        request = self.request
        request[1], request[2] = address(self.x), address(entry.pieces)
        request[3] = address(entry.result)
        return call_python(entry.runner, address(request)) == 0

    def _add(self, function: Floats) -> None:
        listed = function[_HEADER:]
        for _ in range(int(function[3])):
            entry = _Entry(listed, self.captured)
            if self.entries > 0:
                entry.following, self.entry.following = self.entry.following, entry
            self.entry, self.entries, listed = entry, self.entries + 1, listed[entry.words :]
