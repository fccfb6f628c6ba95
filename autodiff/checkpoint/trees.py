"""From a pytree to named arrays and a description in JSON, and back.

A leaf's path is the tuple of keys, positions and field names that lead to it. optree is not used,
since its descriptions can only be pickled.
"""

import dataclasses
import importlib
import json
from collections import Counter, OrderedDict, namedtuple
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.overloads.pandas import is_table
from autodiff.tape import Tensor, Variable, concretise_unguarded, parameters
from gradients.errors import refusal

Path = tuple[Any, ...]

_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict}
_SEQUENCES = {"list": list, "tuple": tuple}
_NUMBERS = (bool, int, float, complex)


def leaves_by_name(pytree: Any) -> dict[str, Any]:
    leaves = dict(_leaves(pytree, ()))
    return {name: leaves[path] for path, name in _names(list(leaves)).items()}


def replace_leaves(pytree: Any, values: Iterator[Any]) -> Any:
    """A pytree like `pytree` that holds `values`, in the order of `leaves_by_name`."""
    children = _children(pytree)
    if children is None:
        return next(values)
    items = [replace_leaves(child, values) for _, child in children]
    if isinstance(pytree, dict):
        return type(pytree)(zip(pytree, items))
    if parameters.is_dataclass(pytree):
        return parameters.assembled(type(pytree), dict(zip(dict(children), items)))
    return pytree._make(items) if _is_namedtuple(pytree) else type(pytree)(items)


def describe(pytree: Any) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays of `pytree` by name, and what `rebuild` needs to put them together again."""
    names = _names([path for path, _ in _leaves(pytree, ())])
    arrays: dict[str, np.ndarray] = {}
    first_names: dict[int, str] = {}

    def visit(value: Any, path: Path) -> dict[str, Any]:
        children = _children(value)
        if children is not None:
            items = [visit(child, (*path, key)) for key, child in children]
            keys = [key for key, _ in children]
            if _is_namedtuple(value) or parameters.is_dataclass(value):
                kind = "namedtuple" if _is_namedtuple(value) else "dataclass"
                return {"kind": kind, "name": type(value).__name__, "keys": keys, "items": items}
            node = {"kind": type(value).__name__, "items": items}
            return {**node, "keys": keys} if isinstance(value, dict) else node
        if value is None or type(value) is str:
            return {"kind": "literal", "value": value}
        if type(value) is int and not -(2**63) <= value < 2**63:
            return {"kind": "long", "hex": hex(value)}

        name = names[path]
        if is_table(value):
            arrays[name] = _cells(value, name)
            axes = [[_checked_key(tuple(x.names)), list(map(_checked_key, x))] for x in value.axes]
            title = _checked_key(value.name) if value.ndim == 1 else None
            return {"kind": "table", "tensor": name, "axes": axes, "name": title}
        data = _plain(value, name)
        arrays[name] = np.asarray(data)
        kind = "array" if isinstance(data, np.ndarray) else "scalar"
        node = {"kind": "number" if type(data) in _NUMBERS else kind, "tensor": name}
        if isinstance(value, Variable):
            first = first_names.setdefault(id(value), name)  # tied weights stay tied
            return {"kind": "variable", "id": first, "trainable": value.trainable, "value": node}
        return node

    return arrays, visit(pytree, ())


def rebuild(description: Any, read: Callable[[str], np.ndarray]) -> Any:
    variables: dict[str, Variable] = {}

    def visit(node: dict[str, Any]) -> Any:
        match kind := node["kind"]:
            case "array":
                return read(node["tensor"])
            case "scalar":
                return read(node["tensor"])[()]
            case "number":
                return read(node["tensor"]).item()
            case "table":
                return _table(read(node["tensor"]), node["axes"], node["name"])
            case "literal":
                return node["value"]
            case "long":
                return int(node["hex"], 16)
            case "variable":
                if node["id"] not in variables:
                    variables[node["id"]] = Variable(visit(node["value"]), node["trainable"])
                return variables[node["id"]]
            case "namedtuple":
                # A new class: importing one that a file names would run code of its choice.
                made: Any = namedtuple(node["name"], node["keys"], rename=True)  # type: ignore[misc]
                return made._make(map(visit, node["items"]))
            case "dataclass":
                cls = dataclasses.make_dataclass(node["name"], node["keys"])
                return cls(*map(visit, node["items"]))
        items = map(visit, node["items"])
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](zip(map(_hashable, node["keys"]), items, strict=True))
        return _SEQUENCES[kind](items)

    return visit(description)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if type(value) in _MAPPINGS.values():
        return [(_checked_key(key), child) for key, child in value.items()]
    if type(value) in _SEQUENCES.values():
        return list(enumerate(value))
    if parameters.is_dataclass(value):
        return list(parameters.attributes_of(value).items())
    return list(zip(value._fields, value)) if _is_namedtuple(value) else None


def _is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _leaves(pytree: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    children = _children(pytree)
    if children is None:
        yield path, pytree
    for key, child in children or ():
        yield from _leaves(child, (*path, key))


def _names(paths: list[Path]) -> dict[Path, str]:
    """Keys joined by dots, as PyTorch names its weights. Where that won't do, the path in JSON."""
    dotted = {path: ".".join(map(str, path)) if path else "value" for path in paths}
    uses = Counter(dotted.values())

    def will_do(name: str) -> bool:
        reserved = name == "__metadata__" or name.startswith("[")
        return uses[name] == 1 and not reserved and name.isprintable()

    return {path: name if will_do(name) else json.dumps(path) for path, name in dotted.items()}


def _checked_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_checked_key, key))
    if isinstance(key, np.str_ | np.integer | np.floating):
        key = key.item()  # an equal key with an equal hash
    if key is None or type(key) in (str, bool, int, float):
        return key
    raise refusal(
        f"A checkpoint cannot hold the key {key!r}, which is a {type(key).__name__}.",
        "Use strings, numbers or tuples of them as keys.",
        also=TypeError,
    )


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _cells(table: Any, name: str) -> Any:
    if table.ndim == 2 and len(set(table.dtypes)) > 1:
        raise refusal(
            f"A checkpoint cannot hold {name!r}, whose columns have several dtypes.",
            "Move labels into the index with set_index, or save a dict of its columns.",
            also=TypeError,
        )
    return _plain(table.to_numpy(), name)


def _table(cells: np.ndarray, axes: list[Any], name: Any) -> Any:
    pandas = importlib.import_module("pandas")
    indexes = [pandas.Index(list(map(_hashable, labels))) for _, labels in axes]
    for index, (names, _) in zip(indexes, axes):
        index.names = list(map(_hashable, names))
    if cells.ndim == 1:
        return pandas.Series(cells, *indexes, name=_hashable(name))
    return pandas.DataFrame(cells, *indexes)


def _plain(leaf: Any, name: str) -> Any:
    if isinstance(leaf, Variable):
        leaf = concretise_unguarded(leaf)  # never written in place, so it needs no copy
    elif isinstance(leaf, Tensor):
        leaf = leaf.numpy()
    if type(leaf) in _NUMBERS:
        return leaf
    found = f"a {type(leaf).__name__}"
    if type(leaf) in (np.ndarray, np.memmap) or isinstance(leaf, np.generic):
        if leaf.dtype.kind in "biufc" and leaf.dtype.char not in "gG":  # not long doubles
            return leaf
        found = f"of dtype {leaf.dtype}"
    raise refusal(
        f"A checkpoint cannot hold {name!r}, which is {found}.",
        "Convert it to arrays of numbers, Variables, numbers, strings or None, "
        "in plain dicts, lists, tuples and dataclasses.",
        also=TypeError,
    )
