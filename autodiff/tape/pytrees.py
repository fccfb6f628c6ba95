"""Pytrees: tuples, lists and dicts of values, to any depth."""

from collections.abc import Callable, Sequence
from typing import Any

import optree

from autodiff.tape.tensor import Tensor
from gradients.errors import AutodiffError, refusal

flatten = optree.tree_flatten


def map_leaves(function: Callable[[Any], Any], pytree: Any) -> Any:
    """As optree's tree_map, whose frame a refusal would name as the place of the trouble."""
    if type(pytree) is Tensor:
        return function(pytree)
    leaves, structure = flatten(pytree)
    return structure.unflatten(map(function, leaves))


def leaves_like(structure: Any, pytree: Any, name: str) -> Sequence[Any]:
    """What `pytree`, the argument called `name`, holds at each leaf of `structure`."""
    try:
        return structure.flatten_up_to(pytree)
    except AutodiffError:
        raise
    except ValueError:
        if structure.num_leaves > 1 and isinstance(pytree, list | tuple):
            leaves, found = flatten(pytree, none_is_leaf=True)
            if found.num_nodes == structure.num_nodes and len(leaves) == structure.num_leaves:
                return leaves  # a list in the place of a tuple
        wanted, given = (
            str(x).removeprefix("PyTreeSpec(")[:-1] for x in (structure, flatten(pytree)[1])
        )
        raise refusal(
            f"{name} must have the structure {wanted}, not {given}.",
            "Pass one entry for each value, nested in the same way.",
            also=ValueError,
        ) from None
