"""The compiler as the `Backend` of `staging/native.py`. It loads LLVM only when it is used."""

from collections.abc import Sequence

from autodiff.staging import native
from autodiff.staging.program import Program
from autodiff.staging.subset import Floats


class Backend:
    """Routines and classes are compiled once, and their code is never freed."""

    def kernel(self, routine: native.Routine) -> int:
        from autodiff.compiler import routines

        return routines.kernel(routine)

    def class_table(self, record: type) -> int:
        from autodiff.compiler import routines

        return routines.class_table(record)

    def machine_code(self, program: Program, inputs: Sequence[Floats]) -> native.MachineCode:
        from autodiff.compiler.programs import CompiledProgram

        return CompiledProgram(program, inputs)


native.backend = Backend()
