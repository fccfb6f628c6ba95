"""Caller: a Function as machine code, for a solver that calls it from Python."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.staging.compiled import machine_code_of
from autodiff.staging.function import Function
from autodiff.staging.program import Program
from autodiff.staging.subset import Floats
from autodiff.staging.templates import Form, Instance, instance_of, packed
from autodiff.tape import dtype_of
from gradients.operation import Array

_MOST_COMPILED = 24  # paths of one function. Further ones are interpreted.


class _Compiled:
    """One Program, for arguments of given types. All values are real."""

    def __init__(
        self, instance: Instance, args: Sequence[Array], captured: Floats, results: list[Form]
    ) -> None:
        self.types, self.constants = _types(args), instance.constants
        self.sources = np.concatenate([np.zeros(0, int), *instance.sources])
        self.ends = list(accumulate(form.words for form in results))
        self.results = results
        self.machine = machine_code_of(instance.template, _packed(args), self.pieces(captured))

    def pieces(self, captured: Floats) -> Floats:
        return np.concatenate([captured[self.sources], self.constants, [0.0]])

    def __call__(self, x: Floats, pieces: Floats) -> list[Array] | None:
        """The results, or None if a guard fails."""
        words = np.empty(self.ends[-1])
        if self.machine is None or not self.machine.run(x, pieces, words):
            return None
        return [
            words[end - form.words : end].reshape(form.shape).astype(form.dtype, copy=False)
            if form.kind is np.ndarray
            else form.kind(words[end - 1])
            for form, end in zip(self.results, self.ends)
        ]


_compiled: WeakKeyDictionary[Program, _Compiled] = WeakKeyDictionary()


class Caller:
    """Calls `function(*args, *captured())`. The captured values may grow, but never change."""

    def __init__(self, function: Function, captured: Callable[[], Sequence[Array]]) -> None:
        self.function, self.captured = function, captured
        self._paths: dict[Program, tuple[_Compiled, Floats]] = {}
        for _, program in function.programs:
            if program in _compiled:
                self._bind(program)

    def find(self, args: Sequence[Array]) -> tuple[Program, Any]:
        """Like `Function.find`, but only the slots of results and rewritten arguments are sure."""
        if (found := self._run(args)) is not None:
            return found
        program, slots = self.function.find([*args, *self.captured()])
        if program in self._paths or not self._compile(program, args, slots):
            return program, slots
        self._bind(program)
        return self._run(args) or (program, slots)  # with the rounding that later calls will have

    def _run(self, args: Sequence[Array]) -> tuple[Program, Mapping[int, Array]] | None:
        types = _types(args)
        for program, (compiled, pieces) in self._paths.items():
            if compiled.types == types and (found := compiled(_packed(args), pieces)) is not None:
                return program, dict(zip(program.outputs, found))
        return None

    def _bind(self, program: Program) -> None:
        compiled = _compiled[program]
        self._paths[program] = compiled, compiled.pieces(packed(self.captured()))

    def _compile(self, program: Program, args: Sequence[Array], slots: list[Array]) -> bool:
        """Returns False for a path that stays interpreted."""
        given, results = list(map(Form.of, args)), [Form.of(slots[i]) for i in program.outputs]
        if (
            program.rewritten
            or len(self.function.programs) > _MOST_COMPILED
            or not all(form.dtype.kind in "fiub" and form.words for form in (*given, *results))
        ):
            return False
        captured = self.captured()
        instance = instance_of(program, range(len(args)), given, list(map(Form.of, captured)))
        if not instance.template.pinned:
            _compiled[program] = _Compiled(instance, args, packed(captured), results)
        return program in _compiled


def _types(args: Sequence[Array]) -> list[Any]:
    return [(getattr(x, "shape", ()), dtype_of(x)) for x in args]


def _packed(args: Sequence[Array]) -> Floats:
    """`packed` for plain real values, with less overhead."""
    if len(args) == 1:
        return np.array(args[0], float, order="C").reshape(-1)
    return np.concatenate(list(map(np.ravel, args)), dtype=float)
