"""A linearisation that holds on every known path of a Function.

Inlining guards one path, so `jit` would record again whenever the point crosses to another.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.staging import compiled, native
from autodiff.staging.compiled import Captured, Evaluator, NativeFunction, Paths
from autodiff.staging.function import Function
from autodiff.staging.recorder import may_be_differentiated
from autodiff.staging.subset import Floats
from autodiff.staging.templates import Form, packed, unpacked
from autodiff.tape import concretise_unguarded
from autodiff.tape.context import is_tracing
from autodiff.tape.extend import linearize
from gradients.operation import Array


def linearize_on_any_path(
    function: Function, inputs: Sequence[Array], wanted: Sequence[int], cotangent: Array
) -> Any:
    """`linearize` for a function of one argument and one result. `wanted` starts with 0.

    `cotangent` stands for those that it will get. If no derivative is taken of anything that it
    returns, and there is more than one path, it evaluates compiled code that chooses the path.
    """
    if is_tracing() and len(function.programs) > 1:
        plain = list(map(concretise_unguarded, inputs))
        if not may_be_differentiated(cotangent, *inputs):
            like = np.asarray(function(*plain)[0])
            result = Form((like.size,), np.result_type(like, plain[0]), np.ndarray)
            paths = Paths(function, plain[:1], result=result)
            paths.update(list(map(Form.of, plain[1:])))
            if len(paths.instances) > 1:
                function.check_repeatable()
                return _Linearization(paths, inputs, wanted, like.shape)
    return linearize(function.inline, inputs, wanted)


def _evaluate(
    function: Floats, captured: Floats, x: Floats, size: int, n: int, out: Floats
) -> None:
    """The first `n` words of the results, and then any gradient of the parameters."""
    evaluator = Evaluator(function, captured)
    for i in range(size):
        evaluator.x[i] = x[i]
    result = evaluator.evaluate()
    for i in range(n):
        out[i] = result[i]
    evaluator.add_gradient(n, 1.0, out[n:])


class _Linearization:
    """The `outputs` and the `vjp` of the tape's Linearization."""

    def __init__(
        self, paths: Paths, inputs: Sequence[Array], wanted: Sequence[int], shape: tuple[int, ...]
    ) -> None:
        assert paths.result is not None
        self.paths, self.x, self.result = paths, inputs[0], paths.result
        self.captured = Captured(paths, inputs[1:], [i - 1 for i in wanted[1:]])
        words = self._call(compiled.values, [], self.result.words)
        self.outputs = [np.reshape(unpacked(words, [self.result])[0], shape)]

    def vjp(self, cotangents: Sequence[Array], positions: Sequence[int]) -> list[Array]:
        (form,), captured = self.paths.arguments, self.captured
        seed = np.asarray(1, self.result.dtype) * cotangents[0]
        words = self._call(compiled.pullback, [seed], form.words)
        grads = [*unpacked(words, [form]), *captured.split(captured.spread(words[form.words :]))]
        return [grads[i] for i in positions]

    def _call(self, variant: compiled.Variant, extra: Sequence[Array], count: int) -> Array:
        def work() -> list[Array]:
            x, captured = packed([self.x, *extra]), self.captured
            own = ([0], self.result.words) if extra else ()
            given = NativeFunction(captured, variant, *own), captured.vector, x, len(x), count
            return native.call(_evaluate, *given, native.Result((count + len(captured.moving),)))

        return self.paths.settle(work)[0]
