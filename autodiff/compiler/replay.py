"""Replaying one recording: check the guards, run the table, commit the writes, build the result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.build import compile_call
from autodiff.compiler.ir.table import Launch
from autodiff.compiler.ir.trace import Layout
from autodiff.compiler.kernels.llvm import unmap_llvm
from autodiff.compiler.miss import Miss
from autodiff.compiler.recording import RecordedCall
from autodiff.compiler.results import FixedLeaf, Results
from autodiff.compiler.runtime.python_api import array_test
from autodiff.compiler.verification import agrees
from autodiff.tape import raw_value, snapshot

_LARGEST_EXAMPLE = 2**17  # bytes


class Replay:
    """A compiled recording. `run` gives the function's result, or a Miss."""

    def __init__(self, call: RecordedCall) -> None:
        assert call.results is not None
        self.executable, self.listing = compile_call(call)
        self.check, self.guard_texts = call.check, call.guard_texts
        for name, like in call.array_tests.items():
            self.check.__globals__[name] = array_test(*like)
        # For `explain` to time kernels on. Larger arrays are not kept.
        is_small = sum(x.nbytes for x in call.example if type(x) is np.ndarray) <= _LARGEST_EXAMPLE
        self.example = list(map(snapshot, call.example)) if is_small else None
        if not is_small:
            unmap_llvm()  # the first replay is about to need memory for its arrays
        self.written, self.assigned = call.written, call.results.assigned
        self.commits = bool(self.written or self.assigned or call.epilogue)
        self._first_origin, self._regions = len(call.inputs), call.regions
        self.allocate, self._result = _result_functions(call.results)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = self.check(args, kwargs)
        if type(inputs) is int:
            return Miss(guard=self.guard_texts[inputs])
        outputs = self.allocate()
        failed = self.executable.run(inputs + outputs)
        if failed is not None:
            return _miss(failed)
        if self.commits:
            self._commit(inputs, outputs)
        return self._result(inputs, outputs)

    def _commit(self, inputs: Any, outputs: Any) -> None:
        for i, region, origin in zip(self.written, self._regions, inputs[self._first_origin :]):
            origin[...] = inputs[i][region]
        for variable, value in zip(self.assigned, outputs[len(outputs) - len(self.assigned) :]):
            variable.store(value if isinstance(raw_value(variable), np.ndarray) else value[()])

    def repeat(self, call: RecordedCall) -> Any:
        """Make the recorded call again, writing nothing. Returns the result to give, or a Miss."""
        found = self._run(call.before)
        if isinstance(found, Miss):
            return found
        inexact = {x.dtype for x in call.trace.layouts.values() if x.dtype.kind in "fc"}
        epsilon = max(float(np.finfo(dtype).eps) for dtype in {np.dtype(float), *inexact})
        if not agrees(self._run, call.before, found, call.after, epsilon):
            return Miss()
        # The replay's own result has the very bits that later calls will get.
        return call.result if self.commits else self._result(call.example, found)

    def _run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray] | Miss:
        """The outputs, and then the new values of the written inputs."""
        inputs = [x.copy("K") if i in self.written else x for i, x in enumerate(inputs)]
        written, outputs = [inputs[i] for i in self.written], self.allocate()
        failed = self.executable.run((*inputs, *written, *outputs))
        return (*outputs, *written) if failed is None else _miss(failed)


class ReplayWithEffects(Replay):
    """A Replay whose results are the leaves of an Epilogue, which makes the function's own."""

    def __init__(self, call: RecordedCall) -> None:
        super().__init__(call)
        assert call.epilogue is not None
        self.epilogue = call.epilogue

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.epilogue.lock:
            inputs = self.check(args, kwargs)
            if type(inputs) is int:
                return Miss(guard=self.guard_texts[inputs])
            outputs = self.allocate()
            frame = self.epilogue.prepare(inputs, partial(self._leaves, inputs, outputs))
            if isinstance(frame, Miss):
                return frame
            if self.written or self.assigned:
                self._commit(inputs, outputs)
            return self.epilogue.commit(frame)

    def _leaves(self, inputs: Any, outputs: Any) -> Any:
        failed = self.executable.run(inputs + outputs)
        return self._result(inputs, outputs) if failed is None else _miss(failed)


def replay_of(call: RecordedCall) -> Replay:
    return Replay(call) if call.epilogue is None else ReplayWithEffects(call)


def _miss(failed: Launch) -> Miss:
    return Miss(site=failed.sites[0], length=failed.checks_length)


def _result_functions(results: Results) -> tuple[Callable[[], Any], Callable[[Any, Any], Any]]:
    """One function that makes the output arrays, and one that nests them. Generated, for speed."""
    names: dict[str, Any] = {"unflatten": results.unflatten}
    makers, leaves = [], []
    for i, (_, _, layout) in enumerate(results.outputs):
        names[f"make{i}"] = _maker(layout)
        makers.append(f"make{i}(), ")
    for i, leaf in enumerate(results.leaves):
        if isinstance(leaf, FixedLeaf):
            names[f"leaf{i}"] = leaf.value
            leaves.append(f"leaf{i}")
            continue
        text = f"{'i' if leaf.is_input else 'o'}[{leaf.position}]"
        if leaf.view is not None:
            names[f"view{i}"], text = leaf.view.of, f"view{i}({text})"
        elif (
            not leaf.is_input and (kind := results.outputs[leaf.position][2].kind) is not np.ndarray
        ):
            text += "[()]" if hasattr(kind, "dtype") else ".item()"
        leaves.append(text)
    source = f"lambda: ({''.join(makers)}), lambda i, o: {_spelled(results, leaves)}"
    return eval(source, names)  # type: ignore[no-any-return]


def _spelled(results: Results, leaves: list[str]) -> str:
    """The result as an expression of its leaves: a display, if there is one for it."""

    def display(tree: Any) -> str:
        if type(tree) is str:
            return tree
        if type(tree) is dict:
            return "{" + ", ".join(f"{key!r}: {display(item)}" for key, item in tree.items()) + "}"
        items = "".join(f"{display(item)}, " for item in tree)
        return f"({items})" if type(tree) is tuple else f"[{items}]"

    if results.is_plain:
        return display(results.unflatten(leaves))
    return f"unflatten([{', '.join(leaves)}])"


def _maker(layout: Layout) -> Callable[[], np.ndarray]:
    if 0 in layout.shape or np.empty(layout.shape, layout.dtype).strides == layout.strides:
        return partial(np.empty, layout.shape, layout.dtype)
    return partial(np.ndarray, layout.shape, layout.dtype, strides=layout.strides)
