"""What the fuzzers share: seeded batches that pytest-xdist can share out, and loading a program.

FUZZ_PROGRAMS sets how many programs each fuzzer runs, and FUZZ_SEED the first batch's seed.
"""

import linecache
import os
import warnings
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest

BATCH = 100
COMPILED_EVERY = 20  # compiling costs many times as much as the other checks

_numbers = count()


def in_batches(by_default, cost=1):
    """Parametrises a test by the `batch`, which seeds it, and by its `size`.

    A fuzzer whose programs `cost` many times as much runs that many times fewer.
    """
    programs = max(1, int(os.environ.get("FUZZ_PROGRAMS", by_default * cost)) // cost)
    first, size = int(os.environ.get("FUZZ_SEED", 0)), min(programs, BATCH)
    batches = range(first, first - (-programs // BATCH))
    return pytest.mark.parametrize(("batch", "size"), [(batch, size) for batch in batches])


@contextmanager
def loaded(source):
    """Compiled like a notebook cell, so that its calls can be followed."""
    name = f"<program {next(_numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    try:
        yield compile(source, name, "exec")
    finally:
        del linecache.cache[name]


@contextmanager
def reported(source):
    """A failure in this block shows the program."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"This program failed:\n{source}") from error


def check_generated(generate, check, batch, size):
    """`generate(rng)` gives a source and more, which `check` gets with `rng` and `compiled`."""
    for number in range(size):
        rng = np.random.default_rng([batch, number])
        source, more = generate(rng)
        with reported(source), warnings.catch_warnings(action="ignore"):
            check(source, more, rng, compiled=number % COMPILED_EVERY == 0)
