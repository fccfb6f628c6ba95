"""Loading a workload, and the arguments that it takes."""

import importlib.util
import sys

import numpy as np


def load(path):
    """Return a new copy of the workload module at `path`."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(f"workload_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def map_leaves(function, tree):
    if isinstance(tree, tuple | list):
        return tuple(map_leaves(function, branch) for branch in tree)
    return function(tree)


def second_point(args):
    """Change every argument, data too: jitter floats by 1% and rotate integers by one place."""
    rng = np.random.default_rng(0)

    def change(array):
        if array.dtype.kind != "f":
            return np.roll(array, 1)
        return (array * rng.uniform(0.99, 1.01, array.shape)).astype(array.dtype)

    return map_leaves(change, args)
