"""Compiling LLVM IR for this processor. Equal kernels are compiled once."""

import ctypes
import mmap
import os
import re
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from autodiff.compiler.kernels.writer import ENTRY, declarations_for

_REMEMBERED = 4096
_LLVMS_CODE = re.compile(rb"^(\w+)-(\w+) r-xp .*/libllvmlite\.so$", re.MULTILINE)


class Native(NamedTuple):
    """A compiled kernel."""

    address: int
    engine: Any  # owns the machine code


class Processor:
    """A compiler for the host. Tests imitate older processors by naming features in `without`."""

    def __init__(self, without: Iterable[str] = ()) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            self.features = llvm.get_host_cpu_features()
        except RuntimeError:  # as on some AArch64 systems: the processor's name then decides
            self.features = llvm.FeatureMap()
        prefixes = tuple(without)
        self.features.update({name: False for name in self.features if name.startswith(prefixes)})
        has = self.features.get
        self.vector_bytes = 64 if has("avx512f") else 32 if has("avx") else 16
        is_aarch64 = llvm.get_process_triple().startswith(("aarch64", "arm64"))
        self.registers = 32 if has("avx512f") or is_aarch64 else 16
        self._machine = self._new_machine()
        self._kernels: OrderedDict[str, Native] = OrderedDict()

    def compile(self, codes: list[str]) -> list[Native]:
        """Machine code for each function, which is named `ENTRY`."""
        with _lock:
            new = [code for code in dict.fromkeys(codes) if code not in self._kernels]
            if new:
                text = "\n".join(code.replace(ENTRY, f"@kernel{i}") for i, code in enumerate(new))
                engine = self._engine(text + declarations_for(text))
                for i, code in enumerate(new):
                    self._kernels[code] = Native(engine.get_function_address(f"kernel{i}"), engine)
            found = [self._kernels[code] for code in codes]
            while len(self._kernels) > _REMEMBERED:
                self._kernels.popitem(last=False)
            return found

    def optimised(self, text: str) -> Any:
        """The engine that owns the code of a module which was written without care for speed."""
        with _lock:
            return self._engine(text, optimises=True)

    def _new_machine(self) -> Any:
        return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), self.features.flatten(), opt=2, jit=True
        )

    def _engine(self, text: str, optimises: bool = False) -> Any:
        """It only loads the code. One that compiled it would hold on to about a megabyte."""
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._new_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(self._object(text, optimises)))
        engine.finalize_object()
        return engine

    def _object(self, text: str, optimises: bool) -> bytes:
        machine, module = self._machine, llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.PipelineTuningOptions(2 if optimises else 0)
        tuning.loop_unrolling = tuning.loop_interleaving = False  # most vectors are short
        tuning.slp_vectorization = optimises
        builder = llvm.create_pass_builder(machine, tuning)
        if optimises:
            passes = builder.getModulePassManager()
        else:  # kernels come vectorised and simplified, but their variables are not yet registers
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def host() -> Processor:
    processor = Processor()
    unmap_llvm()  # starting up has paged in much that never runs again
    return processor


def unmap_llvm() -> None:
    """Take LLVM's own machine code, some 40 MB, out of this process's resident memory.

    The pages are clean, so those that are needed again come back from the system's cache of files.
    """
    if sys.platform == "linux":
        advise = ctypes.CDLL(None).madvise
        with suppress(OSError):
            for span in _LLVMS_CODE.findall(Path("/proc/self/maps").read_bytes()):
                start, stop = (int(end, 16) for end in span)
                advise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
