"""Tests run on several releases of SciPy, whose names differ."""

import importlib
import pkgutil

import scipy

from autodiff.overloads import table

SCIPY = tuple(map(int, scipy.__version__.split(".")[:2]))


def in_this_release(cases):
    def exists(case):
        module, _, name = case.name.split()[0].rpartition(".")
        return not module.startswith("scipy") or hasattr(pkgutil.resolve_name(module), name)

    return list(filter(exists, cases))


def all_overloads():
    """The overloads of library callables, of every family. This loads them."""
    for library in list(table._unloaded):
        importlib.import_module(library)
    table.catch_up()
    entries = dict.fromkeys(table.OVERLOADS.values())
    return [
        entry
        for entry in entries
        if not table.name_of(entry.original).startswith(("tests.", "autodiff."))
    ]
