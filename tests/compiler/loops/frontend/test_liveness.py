"""Which variables a loop has to carry."""

import ast
import textwrap

import pytest

from autodiff.compiler.loops.frontend.liveness import Liveness


@pytest.mark.parametrize(
    ("source", "live"),
    [
        ("for i in s:\n  t = i\n  a += t\nreturn a", "a"),
        ("for i in s:\n  if i:\n    t = i\n  a = t\nreturn i", "i t"),
        ("while a:\n  t = 1\n  a = t\nreturn [t for t in s]", "a s"),
        ("for i in s:\n  t = i\n  a = lambda: t", "t"),
        ("try:\n  for i in s:\n    t = 1\n    a = 1\nexcept E:\n  return t", "s t"),
        ("for i in s:\n  t = 1\nreturn locals()", "i s t"),
    ],
)
def test_live_at_the_head(source, live):
    (definition,) = ast.parse(f"def f(s):\n{textwrap.indent(source, '  ')}").body
    liveness = Liveness(definition)
    (head,) = liveness.head.values()
    assert (head | liveness.always) & liveness.locals == set(live.split())
