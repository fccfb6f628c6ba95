"""Replaying one recording: check the guards, run the table, commit the writes, build the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.build import compile_call
from autodiff.compiler.miss import Miss
from autodiff.compiler.tracing.call import RecordedCall
from autodiff.compiler.tracing.trace import Layout


class Replay:
    def __init__(self, call: RecordedCall) -> None:
        self.executable = compile_call(call)
        self.check, self.guard_texts = call.check, call.guard_texts
        self.example = call.example
        self.written, self.assigned = call.written, call.assigned
        self.commits = bool(call.written or call.assigned)
        self._first_origin = len(call.inputs)
        self.allocate, self._result = _result_functions(call)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = self.check(args, kwargs)
        if isinstance(inputs, int):
            return Miss(guard=self.guard_texts[inputs])
        outputs = self.allocate()
        failed = self.executable.run(inputs + outputs)
        if failed is not None:
            return Miss(site=failed.sites[0], length=failed.name in ("nonzero", "flatnonzero"))
        if self.commits:
            for position, origin in zip(self.written, inputs[self._first_origin :]):
                origin[...] = inputs[position]
            for variable, value in zip(self.assigned, outputs[len(outputs) - len(self.assigned) :]):
                variable._replace(value if isinstance(variable._plain, np.ndarray) else value[()])
        return self._result(outputs)


def _result_functions(call: RecordedCall) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """One function that makes the output arrays, and one that nests them. Generated, for speed."""
    names: dict[str, Any] = {"unflatten": call.nesting.unflatten}
    makers, leaves, outputs = [], [], iter(enumerate(call.outputs))
    for i, (_, _, layout) in enumerate(call.outputs):
        names[f"make{i}"] = _maker(layout)
        makers.append(f"make{i}(), ")
    for position, leaf in enumerate(call.leaves):
        if leaf is None:
            i, (_, _, layout) = next(outputs)
            suffix = "" if layout.kind is np.ndarray else "[()]"
            leaves.append(f"o[{i}]" + (suffix if hasattr(layout.kind, "dtype") else ".item()"))
        else:
            names[f"leaf{position}"] = leaf[0]
            leaves.append(f"leaf{position}")
    source = f"lambda: ({''.join(makers)}), lambda o: unflatten([{', '.join(leaves)}])"
    return eval(source, names)  # type: ignore[no-any-return]


def _maker(layout: Layout) -> Callable[[], np.ndarray]:
    if 0 in layout.shape or np.empty(layout.shape, layout.dtype).strides == layout.strides:
        return partial(np.empty, layout.shape, layout.dtype)
    return partial(np.ndarray, layout.shape, layout.dtype, strides=layout.strides)
