"""Batched reads and writes, against a loop over the examples."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from autodiff.transforms.vmap import mapping

SHAPE = (3, 4, 3, 4)
EXAMPLES = 5
PARTS = [0, -1, slice(None), slice(None, 0, -2), None, "fixed", "own", "own number", "mask"]


def index_of(parts, rows, number):
    kinds = {"fixed": np.array([[2], [0]]), "own": rows, "own number": number}
    return tuple(kinds.get(part, part) if type(part) is str else part for part in parts)


@st.composite
def indices(draw):
    """Parts of an index, where a name stands for an array that is shared or mapped."""
    parts = draw(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4))
    if draw(st.booleans()):
        parts.insert(draw(st.integers(0, len(parts))), ...)
    axis, spare = 0, len(SHAPE) - sum(part not in (None, ...) for part in parts)
    for i, part in enumerate(parts):
        if part == "mask":
            parts[i] = np.arange(SHAPE[axis]) < 2
        axis += spare if part is ... else part is not None
    return parts


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(indices(), st.booleans())
def test_any_index(parts, is_shared):
    rng = np.random.default_rng(0)
    arrays = rng.integers(99, size=(EXAMPLES, *SHAPE)).astype(float)
    batch = arrays, rng.integers(3, size=(EXAMPLES, 2)), rng.integers(3, size=EXAMPLES)

    def f(x, rows, number):
        index, source = index_of(parts, rows, number), arrays[0] + 0.0 if is_shared else x
        part = np.copy(source[index])
        written, added = source.copy(), np.zeros(SHAPE[::-1]).T
        written[index] = 2 * part + x[0, 0, 0, 0]
        np.add.at(added, index, part)
        return part, written, added

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapping, "_looped", None)
        found = mapping.always_vectorised(f)(*batch)
    for own, wanted in zip(found, zip(*map(f, *batch)), strict=True):
        assert_array_equal(own, np.stack(wanted), strict=True)
