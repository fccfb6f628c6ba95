"""Nests: tuples, lists and dicts of values, to any depth."""

from collections.abc import Sequence
from typing import Any

import optree

from gradients.errors import refusal

flatten = optree.tree_flatten
map_leaves = optree.tree_map


def leaves_like(structure: Any, nest: Any, name: str) -> Sequence[Any]:
    """What `nest`, the argument called `name`, holds at each leaf of `structure`."""
    try:
        return structure.flatten_up_to(nest)
    except ValueError:
        if structure.num_leaves > 1 and isinstance(nest, list | tuple):
            leaves, found = flatten(nest, none_is_leaf=True)
            if found.num_nodes == structure.num_nodes and len(leaves) == structure.num_leaves:
                return leaves  # a list in the place of a tuple
        raise refusal(
            f"{name} must have the structure {structure}, not {optree.tree_structure(nest)}.",
            "Pass one entry for each value, nested in the same way.",
            also=ValueError,
        ) from None
