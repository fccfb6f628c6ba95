"""Pure functions of explicit inputs, kept as Programs, and their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from autodiff.staging.errors import unsupported
from autodiff.staging.program import Program
from autodiff.staging.recorder import ProgramRecorder
from gradients.errors import AutodiffError, refusal
from gradients.operation import Array

T = TypeVar("T")
_PATHS = 128  # programs kept for one function


class NewPath(AutodiffError):
    """A callback takes a path that was never written down, and cannot be called to find it."""


def new_path() -> NewPath:
    error = refusal(
        "The derivative of a solver has to call its callback again, "
        "but what that callback refers to has changed since the solve.",
        "Pass what changes, such as a loop variable, through the solver's `args`.",
    )
    return NewPath(*error.args)


def confirm(replayed: Array) -> None:
    """Go on only if a solver's primitive found every path. Compiled code guards this."""
    if not replayed:
        raise new_path()


class Function:
    """A pure function from arrays to a list of arrays, kept as one program for each path."""

    def __init__(self, base: "Function | None" = None) -> None:
        self._base = base
        self.programs: list[tuple[Any, Program]] = []
        self.last_inlined: Sequence[Array] = ()

    @property
    def source(self) -> Any:
        """The callback that this is made from."""
        return self if self._base is None else self._base.source

    def __call__(self, *inputs: Array) -> list[Array]:
        """The results for plain inputs. They may share memory with inputs and constants."""
        program, slots = self.find(inputs)
        return [slots[slot] for slot in program.outputs]

    def inline(self, *inputs: Array) -> Sequence[Array]:
        """The results for inputs that may be Tensors."""
        raise NotImplementedError

    def _trace(self, inputs: Sequence[Array]) -> tuple[Program, Sequence[Array]]:
        """The program for these inputs, and the inputs, with any newly captured ones."""
        raise NotImplementedError

    def _form(self, inputs: Sequence[Array]) -> Any:
        return None

    def find(self, inputs: Sequence[Array], afresh: bool = False) -> tuple[Program, list[Array]]:
        """The program that these plain inputs take, and the values of its slots."""
        form, programs = self._form(inputs), self.programs
        for rank, (its_form, program) in enumerate(() if afresh else programs):
            try:
                slots = program.run(inputs) if its_form == form else None
            except Exception:  # the function itself may catch this, or else raises it again
                slots = None
            if slots is not None:
                if rank:
                    programs.insert(0, programs.pop(rank))
                return program, slots
        program, inputs = self._trace(inputs)
        self.programs = [(form, program), *programs[:_PATHS]]
        slots = program.run(inputs)
        if slots is None:
            refuse_unrepeatable()
        return program, slots  # type: ignore[return-value]

    def retrying(self, work: Callable[[], T]) -> T:
        """Do work that inlines this function. A solver inside it may need a new Program."""
        try:
            return work()
        except NewPath:
            self.source.find(self.source.last_inlined, afresh=True)
            return work()


def refuse_unrepeatable() -> NoReturn:
    unsupported(
        "A solver's callback that gives different results for the same arguments",
        "Draw random numbers before the solve, and let no result depend on earlier calls.",
    )


class Derived(Function):
    """A composition of ours that inlines `base`. Its inputs always have the same shapes."""

    def __init__(self, base: Function, composition: Callable[..., Sequence[Array]]) -> None:
        super().__init__(base)
        self.composition = composition

    def inline(self, *inputs: Array) -> Sequence[Array]:
        return self.composition(*inputs)

    def _trace(self, inputs: Sequence[Array]) -> tuple[Program, Sequence[Array]]:
        def trace() -> Program:
            program = ProgramRecorder([], (), discovers=False).trace(self.composition, inputs)
            program.unwatched.clear()
            return program

        return self.retrying(trace), inputs
