"""Function: a pure function of explicit inputs, kept as one Program for each path through it."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from autodiff.staging.program import Program
from autodiff.staging.recorder import ProgramRecorder
from autodiff.tape import dtype_of
from autodiff.tape.context import remembered
from gradients.errors import AutodiffError, refusal
from gradients.operation import Array

T = TypeVar("T")
_PATHS = 128  # programs kept for one function


class NewPath(AutodiffError):
    """A callback takes a path that was never traced, and cannot be called to find it."""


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
    """A pure function from arrays to a list of arrays. It is traced when a new path turns up.

    `body` must take every tracked value as an argument: what it closes over becomes a constant.

    Attributes:
        bases: The Functions that `body` inlines.
        programs: Each known path with the types of its inputs, the last one used first.
    """

    def __init__(self, body: Callable[..., Sequence[Array]], *bases: "Function") -> None:
        self.body, self.bases = body, bases
        self.programs: list[tuple[Any, Program]] = []

    @property
    def source(self) -> Any:
        """The Function that this one is derived from in the end, or else itself."""
        return self.bases[0].source if self.bases else self

    @property
    def needs_real_calls(self) -> bool:
        """Whether its Programs have turned out not to stand for the calls that a solver makes."""
        return False

    def check_repeatable(self) -> None:
        """Refuse if a real call of a callback behind this function differed from its Program."""
        for base in self.bases:
            base.check_repeatable()

    def __call__(self, *inputs: Array) -> list[Array]:
        """The results for plain inputs. They may share memory with inputs and constants."""
        program, slots = self.find(inputs)
        return [slots[slot] for slot in program.outputs]

    def inline(self, *inputs: Array) -> Sequence[Array]:
        """The results for inputs that may be Tensors."""
        return self.body(*inputs)

    def _trace(self, inputs: Sequence[Array]) -> tuple[Program, Sequence[Array]]:
        """The program for these inputs, and the inputs, with any newly captured ones."""
        program = self.retrying(
            lambda: ProgramRecorder([], (), discovers=False).trace(self.body, inputs)
        )
        program.unwatched.clear()
        return program, inputs

    def _form(self, inputs: Sequence[Array]) -> Any:
        """What the inputs must have in common with those that a Program was traced on."""
        return [(getattr(x, "shape", ()), dtype_of(x)) for x in inputs]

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
        """Do work that inlines this function. A solver inside it may need a fresh trace."""
        try:
            return work()
        except NewPath:
            self.refresh()
            return work()

    def refresh(self) -> None:
        """Trace again the path that each callback behind this function was last inlined on."""
        for base in self.bases:
            base.refresh()


def refuse_unrepeatable() -> NoReturn:
    raise remembered(
        refusal(
            "A solver's callback that gives different results for the same arguments cannot be "
            "differentiated.",
            "Draw random numbers before the solve, and let no result depend on earlier calls.",
        )
    )


class Derived(Function):
    """A Function whose body inlines `base`, such as its gradient. Its input types never change."""

    def __init__(self, base: Function, body: Callable[..., Sequence[Array]]) -> None:
        super().__init__(body, base)

    def _form(self, inputs: Sequence[Array]) -> Any:
        return None
