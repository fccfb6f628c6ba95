"""`custom_gradient` inside a callback.

The user's `grad_fn` closes over the values of one call, whereas a Program runs again on others. So
`grad_fn` is traced as a Callback of its own, and what it captures becomes operands of one equation.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.overloads.solving.runs import Run, UserFunction
from autodiff.overloads.tools import operand
from autodiff.staging.recorder import may_be_differentiated
from autodiff.tape import Tensor, Variable, concretise_unguarded, detached, snapshot
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import ALL, register


def _results(*inputs: Array, count: int, **attrs: Any) -> tuple[Array, ...]:
    return tuple(map(snapshot, inputs[:count]))


_custom = Primitive("solver.custom_gradient", _results, builtin=False)
_ruleless = Primitive("derivative of a custom_gradient with compiled code", _results, builtin=False)


def with_staged_rule(
    results: Sequence[Any],
    sources: Sequence[Any],
    rule: Callable[..., Sequence[Array]],
    is_complete: bool,
) -> list[Array]:
    """`results`, whose cotangents `rule` turns into a gradient, or None, for each of `sources`.

    If the forward pass was not `is_complete`ly recorded, there is no second derivative.
    """
    results = list(map(detached, results))
    moving = [i for i, x in enumerate(sources) if isinstance(x, Tensor | Variable)]
    moving = [i for i in moving if sources[i].dtype.kind in "fc"]
    zeros = [np.zeros(sources[i].shape, sources[i].dtype) for i in moving]
    if not moving:
        return results

    def gradients(*cotangents: Array) -> list[Array]:
        found = rule(*cotangents)
        return [zero if found[i] is None else found[i] for i, zero in zip(moving, zeros)]

    count, operands = len(results), [operand(sources[i]) for i in moving]
    ones = [np.ones_like(concretise_unguarded(x))[()] for x in results]
    function = UserFunction(gradients, count=count, watched=range(count), several=True)
    run = Run([function], [*results, *operands])
    if not run.tracked:
        return results
    try:
        function.callback.find(ones)
    finally:
        run.close()
    attrs = {"count": count, "callback": function.callback, "is_complete": is_complete}
    return list(_custom(*results, *operands, *function.callback.tensors(), **attrs))


@register("solver.custom_gradient", unused_outputs=ALL)
def custom_grad(op: ForwardOperation, *grads: Array) -> list[Array]:
    count, callback = op.attrs["count"], op.attrs["callback"]
    first_capture = len(op.inputs) - len(callback.captures)
    sources, captured = op.inputs[count:first_capture], op.inputs[first_capture:]
    found = callback.inline(*grads, *captured)
    if not op.attrs["is_complete"] and may_be_differentiated(*sources):
        found = _ruleless(*found, *sources, count=len(found))
    return [*[None] * count, *found, *[None] * len(captured)]
