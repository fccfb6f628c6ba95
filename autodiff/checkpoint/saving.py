"""`save`, `load` and `restore`."""

from typing import Any

import numpy as np

from autodiff.checkpoint import ties, trees
from autodiff.checkpoint.files import Location, replacing
from autodiff.checkpoint.header import damaged, encode
from autodiff.checkpoint.reader import CheckpointReader
from autodiff.extras import require
from autodiff.overloads.pandas import is_table
from autodiff.tape import Variable, concretise_shape
from gradients.errors import refusal

_MOST_LISTED = 8


def save(path: Location, tree: Any) -> None:
    """Write a pytree of arrays, numbers and Variables to a path or an fsspec URL.

    A local save is atomic: whatever happens, `path` holds the whole old file or the whole new one.

    Examples:
        >>> ad.checkpoint.save("memory://run.safetensors", {"w": np.arange(3.0), "step": 7})
        >>> ad.checkpoint.load("memory://run.safetensors")
        {'w': array([0., 1., 2.]), 'step': 7}
    """
    safetensors = require("safetensors", "checkpoint")
    save_file = require("safetensors.numpy", "checkpoint").save_file
    with replacing(path) as draft:
        tensors, metadata = encode(*trees.describe(tree))
        try:
            save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path} could not be written, and is as it was: {error}") from error


def load(path: Location) -> Any:
    """The pytree that was saved, bit for bit. Another program's file gives arrays by name.

    Examples:
        >>> ad.checkpoint.save("memory://run.safetensors", [ad.Variable([1.0, 2.0]), (1j, None)])
        >>> weights, rest = ad.checkpoint.load("memory://run.safetensors")
        >>> weights.numpy(), rest
        (array([1., 2.]), (1j, None))
    """
    with CheckpointReader(path) as reader:
        if reader._tree is None:
            return {name: reader.get_tensor(name) for name in reader.names()}
        unread = set(reader.names())

        def read(name: str) -> np.ndarray:
            unread.discard(name)
            return reader.get_tensor(name)

        try:
            pytree = trees.rebuild(reader._tree, read)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(str(path), f"its pytree does not fit its tensors ({error!r})") from error
        for name in sorted(unread):  # the copies of a tied Variable, which are checked too
            reader.get_tensor(name)
        return pytree


def restore(path: Location, variables: Any) -> Any:
    """Set the Variables and arrays of a pytree, in place, to the same names' values in a file.

    Names and shapes must match, and a dtype may only widen. Names that share a Variable or memory
    must have equal values in the file. Otherwise nothing is changed.

    The result is a pytree like `variables`. It holds the same Variables and arrays, and the saved
    values in the place of numbers, strings, None and tables.

    Examples:
        >>> ad.checkpoint.save("memory://run.safetensors", {"w": np.ones(2), "step": 7})
        >>> w = ad.Variable(np.zeros(2))
        >>> ad.checkpoint.restore("memory://run.safetensors", {"w": w, "step": 0})["step"]
        7
        >>> w.numpy()
        array([1., 1.])
    """
    targets = trees.leaves_by_name(variables)
    saved = {
        name: concretise_shape(leaf) for name, leaf in trees.leaves_by_name(load(path)).items()
    }
    problems = [f"{name!r} is missing from the file" for name in targets if name not in saved]
    problems += [f"{name!r} is in the file only" for name in saved if name not in targets]
    for name, target in targets.items():
        if name in saved and (misfit := _misfit(target, saved[name])):
            problems.append(f"{name!r} {misfit}")
    problems = problems or [
        f"{name!r} is tied to another name here, and they differ in the file"
        for name in ties.conflicts(targets, saved)
    ]
    if problems:
        if len(problems) > _MOST_LISTED:
            problems[_MOST_LISTED:] = [f"and {len(problems) - _MOST_LISTED} more"]
        raise refusal(
            f"{path} does not match the variables, so none was changed: {'; '.join(problems)}.",
            "Pass a pytree like the saved one, or pick tensors with CheckpointReader.",
            also=ValueError,
        )
    return trees.replace_leaves(variables, (_set(targets[name], saved[name]) for name in targets))


def _misfit(target: Any, value: Any) -> str | None:
    """Why `value` cannot go into `target`."""
    if is_table(target):
        labels = [[list(axis) for axis in getattr(x, "axes", ())] for x in (target, value)]
        return None if labels[0] == labels[1] else "has other labels in the file than here"
    in_place = isinstance(target, Variable | np.ndarray)
    if not in_place and not isinstance(target, np.generic | int | float | complex | str | None):
        return f"is a {type(target).__name__} here, which cannot be restored"
    if np.shape(value) != np.shape(target):
        return f"has shape {np.shape(value)} in the file and {np.shape(target)} here"
    if not in_place:
        return None
    if not isinstance(target, Variable) and not concretise_shape(target).flags.writeable:
        return "is a read-only array here"
    dtype = np.asarray(value).dtype
    if dtype.kind != target.dtype.kind or not np.can_cast(dtype, target.dtype):
        return f"has dtype {dtype} in the file and {target.dtype} here"
    return None


def _set(target: Any, value: Any) -> Any:
    if isinstance(target, Variable):
        return target.assign(value)
    if isinstance(target, np.ndarray):
        target[...] = value
        return target
    return value
