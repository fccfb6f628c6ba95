"""Tests run on several releases of SciPy, whose names differ."""

import pkgutil

import scipy

SCIPY = tuple(map(int, scipy.__version__.split(".")[:2]))


def in_this_release(cases):
    def exists(case):
        module, _, name = case.name.split()[0].rpartition(".")
        return not module.startswith("scipy") or hasattr(pkgutil.resolve_name(module), name)

    return list(filter(exists, cases))
