"""A result takes the memory of a large value only if that is dead, entry by entry."""

import pytest

from autodiff.compiler.passes.fusion import fuse
from autodiff.compiler.passes.in_place import overwritten
from tests.compiler.ir_text import parse


@pytest.mark.parametrize(
    ("middle", "homes"),
    [
        ("t2[5000] = sin t1[5000]", {"t1": "t2"}),
        ("t2[5000] = sin t1+4999[5000:-1]", {}),
        ("t2[5000] = sin t1[5000]\nb4[5000] = routine 'cumsum' t1[5000]", {}),
    ],
    ids=["last read", "read in another order", "read again later"],
)
def test_homes(middle, homes):
    first, last = "t1[5000] = routine 'cumsum' b0[5000]", "b3[5000] = routine 'cumsum' t2[5000]"
    steps, printer = parse(f"{first}\n{middle}\n{last}")
    found = overwritten(fuse(steps))
    assert {printer.names[old]: printer.names[new] for old, new in found.items()} == homes
