"""`differentiable`: a followed call in a tape's block, whose doubts are settled by probing."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, cast

import numpy as np

from autodiff.follow import follow
from autodiff.follow.holders import doubt_foreign_memory, refuse_later_reads
from autodiff.tape import Tensor, Variable, as_operand, is_watched, parameters, wrap
from autodiff.tape.context import context
from autodiff.tape.extend import Recording, Section, node_of
from autodiff.tape.walker import ATOMS
from autodiff.transforms.probing.settling import evaluate


def call_in_block(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    tape = next((r for r in reversed(context.recorders) if r.active and r.checks_ties), None)
    if context.follower is not None or not isinstance(tape, Recording):
        return follow(function)(*args, **kwargs)
    given = [x for x in _leaves((args, kwargs))[0] if type(x) is Tensor and is_watched(x)]
    nodes: list[Any] = list(map(node_of, given))
    with closing(Section(tape)) as section:
        result = follow(function)(*args, **kwargs)
        doubt_foreign_memory()
    if doubts := section.doubts(dict(zip(nodes, given))):
        reads = {n: x for x, read in tape.watched.values() if isinstance(x, Variable) for n in read}
        variables = list(dict.fromkeys(reads[n] for n in section.inputs() if n in reads))
        leaves = _leaves(result)[0]
        if (
            section.inputs() <= {*nodes, *reads}
            and nodes == list(map(node_of, given))
            and all(
                type(x) in ATOMS or isinstance(x, np.ndarray | np.generic | Tensor) for x in leaves
            )
        ):
            with closing(Section(tape)):
                result = _settled(function, (args, kwargs), given, variables)
        else:  # it wrote to an argument, or has inputs or results that a probe cannot get at
            tape.doubts += doubts
    refuse_later_reads()
    return result


def _settled(
    function: Callable[..., Any], call: Any, given: list[Tensor], variables: Sequence[Variable]
) -> Any:
    """The result of the call, made as a function of the watched arguments and the Variables."""
    leaves, nesting = _leaves(call)

    def of_sources(arguments: list[Any], values: list[Any]) -> tuple[Any, Any]:
        moved = dict(zip(map(id, given), arguments))
        args, kwargs = nesting.unflatten(moved.get(id(leaf), leaf) for leaf in leaves)
        try:
            for variable, value in zip(variables, values):
                variable.substitute = value if type(value) is Tensor else wrap(value)
            results, structure = _leaves(follow(function)(*args, **kwargs))
        finally:
            for variable in variables:
                variable.substitute = None
        numbers = {i: x for i, x in enumerate(results) if _is_inexact(x)}
        return numbers, (results, structure)

    run = evaluate(of_sources, (0, 1), (given, list(map(as_operand, variables))), {}, has_aux=True)
    results, structure = cast(tuple[list[Any], Any], run.aux)
    return structure.unflatten(run.output.get(i, x) for i, x in enumerate(results))


def _leaves(pytree: Any) -> tuple[list[Any], Any]:
    """A table stays a leaf, since it gives new Tensors each time it is opened."""
    return parameters.flatten(
        pytree,
        lambda x: parameters.is_dataclass(x) and parameters.holds_watched(x),
        chosen=parameters.everything,
    )


def _is_inexact(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return value.dtype.kind in "fc" if is_array else isinstance(value, float | complex)
