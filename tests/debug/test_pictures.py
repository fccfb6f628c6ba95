import re
from xml.etree import ElementTree

import numpy as np
from IPython.core.formatters import DisplayFormatter

import autodiff as ad

QUOTED = r'"(?:[^"\\]|\\.)*"'


def texts(tape):
    root = ElementTree.fromstring(tape._repr_svg_())
    assert {element.tag.partition("}")[2] for element in root} == {"rect", "path", "text"}
    return [element.text for element in root if element.text]


def looped(turns):
    with ad.GradientTape() as tape:
        x = y = tape.watch(np.ones(3))
        for _ in range(turns):
            y = np.sin(y) * x
        np.sum(y)
    return tape


def arrows(tape):
    return {(int(a), int(b)) for a, b in re.findall(r"n(\d+) -> n(\d+)", tape.to_dot())}


def test_a_short_loop_is_drawn_in_full():
    assert arrows(looped(2)) == {(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (0, 4), (4, 5)}


def test_a_long_loop_folds():
    tape = looped(1000)
    assert arrows(tape) == {(0, 1), (1, 2), (0, 2), (2, 1), (2, 3)}
    assert "sin \N{MULTIPLICATION SIGN} 1000  float64[3]" in texts(tape)


def test_long_straight_code_and_many_sources_fold_too():
    with ad.GradientTape() as tape:
        xs = tape.watch([1.0] * 200)
        eval(" + ".join(f"xs[{i}]" for i in range(200)), {"xs": xs})
    assert arrows(tape) == {(0, 1), (1, 1)}


def test_names_stay_text():
    name = '</text><b a="1">&lt;\\"];\n\0x'
    with ad.GradientTape() as tape:
        ad.primitive(name)(np.sin)(tape.watch(1.0))
    assert '</text><b a="1">&lt;\\"];  x  float64' in texts(tape)
    statement = tape.to_dot().splitlines()[3]
    assert re.sub(QUOTED, "Q", statement) == "  n1 [label=Q, fillcolor=Q];"
    assert r"</text><b a=\"1\">&amp;lt;\\\"];" in statement


def test_a_notebook_shows_a_picture_or_else_the_repr():
    with ad.GradientTape() as tape:
        x = tape.watch(1.0)
        y = x * x
    formatter = DisplayFormatter()
    assert "multiply" in formatter.format(tape)[0]["image/svg+xml"]
    tape.gradient(y, x)
    assert formatter.format(tape)[0] == {"text/plain": "<GradientTape: spent>"}
