"""Prints, log records, warnings and writes compile, and show the numbers of each call."""

import collections
import contextlib
import io
import logging
import re
import sys
import warnings

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.effects.world import (
    CALLS,
    Entry,
    World,
    X,
    assert_equal,
    check_eager,
    check_replayed,
    history,
    source_of,
)
from tests.compiler.tools import assert_same, compiled

Pair = collections.namedtuple("Pair", "a b")


class Shown:
    def __init__(self, value):
        self.value = value

    def __str__(self):
        return f"<{self.value:.3f}>"


def now_and_then(w, x):
    w.count += 1
    if w.count % 3 == 0:
        print(f"step {w.count:3d}: {x[0]:.4f}", file=w.stream)


def before_and_after_a_write(w, x):
    print(x, file=w.stream)
    x[0] = 7
    print(x, file=w.stream)


def built_in_steps(w, x):
    line = "a: " + str(x[0]) + " %5.2f" % x[1]  # noqa: UP031
    line += ", ".join(f"{value:.1e}" for value in x).upper().ljust(40, ".")
    w.stream.write(line + "\n")


def with_print_options(w, x):
    with np.printoptions(precision=2):
        print(x, file=w.stream)
        w.logger.info("%s", x)


REPLAYED = [
    with_print_options,
    lambda w, x: print(Entry(w.count, x[0]), f"{[Pair(x[1], 2)]}", file=w.stream),
    *(now_and_then, before_and_after_a_write, built_in_steps),
    lambda w, x: print("x", x[0], [x[1], 2], {"k": x}, sep="|", end="!", file=w.stream),
    lambda w, x: print(f"{x!r} {x[0]=} {x[1]:>{8}.{2}f}", Shown(x[2]), file=w.stream),
    lambda w, x: print("{:.2f} {b}".format(x[0], b=np.round(x, 1)), file=w.stream),  # noqa: UP032
    lambda w, x: w.stream.write(f"{x[0]}"),
    lambda w, x: w.rows.writerow([x[0], "a", x[1]]),
    lambda w, x: w.logger.info("step %d: %.3f %s", 1, x[0], x),
    lambda w, x: w.logger.warning(f"{x[0]:.3f}"),
    lambda w, x: f"{x[0]:.3f}",
]


@pytest.mark.parametrize("effect", REPLAYED, ids=source_of)
def test_it_is_replayed(effect):
    check_replayed(effect)


def redirected(w, x):
    with contextlib.redirect_stdout(w.stream):
        print(x)


@pytest.mark.parametrize(
    "effect",
    [
        lambda w, x: len(f"{x[1] * 30:.0f}"),
        lambda w, x: float(f"{x[0]:.1f}"),
        lambda w, x: f"{x[0]:.0f}" in "0 1 2 3",
        lambda w, x: {"3": 1}.get(f"{x[0]:.0f}", 0),
        lambda w, x: "{}".format(Shown(x[0])) == "<0.500>",  # noqa: UP032
        lambda w, x: str({f"{x[0]:.1f}"}),
        lambda w, x: np.array([f"{x[0]:.1f}"]).astype(float),
    ],
    ids=source_of,
)
@pytest.mark.slow
def test_text_that_is_read_is_never_stale(effect):
    with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
        assert_equal(history(ad.jit(effect)), history(effect))


def test_a_print_that_is_redirected_runs_eagerly():
    check_eager(redirected, "outside the function")


def test_prints_go_to_the_stream_of_the_moment():
    def loss(x):
        print("loss", value := np.sum(x**2))
        sys.stdout.write("-\n")
        return value

    slope = compiled(ad.grad(loss))
    for step in range(CALLS):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            assert_same(slope(X * step), 2 * X * step)
        assert stream.getvalue() == f"loss {5.25 * step**2}\n-\n"


def test_a_logger_that_is_turned_on():
    world = World()
    f = compiled(lambda x: world.logger.debug(f"step {x[0]}"))
    for step in range(CALLS):
        world.logger.disabled = step != CALLS - 1
        f(X * step)
    assert world.stream.getvalue().split()[1:] == ["step", str(X[0] * (CALLS - 1))]


def test_the_root_logger_and_one_that_is_looked_up(caplog):
    def f(x):
        logging.warning("first %s", x[0])
        logging.getLogger("fit").error("second %s", x[1])

    f = compiled(f)
    for step in range(3):
        f(X * step)
    assert caplog.messages[-2:] == ["first 1.0", "second -2.0"]
    assert {(x.filename, x.funcName) for x in caplog.records} == {("test_outputs.py", "f")}


def test_a_warning_names_its_line():
    f = ad.jit(lambda x: warnings.warn(f"large: {x[0]}", RuntimeWarning, stacklevel=1))
    with pytest.warns(RuntimeWarning) as caught:
        for step in range(3):
            f(X * step)
    assert [str(x.message) for x in caught] == ["large: 0.0", "large: 0.5", "large: 1.0"]
    assert {(x.filename, x.lineno) for x in caught} == {
        (__file__, f.__wrapped__.__code__.co_firstlineno)
    }


def test_a_file_that_is_opened_at_each_call(tmp_path):
    def f(x):
        with open(tmp_path / "all.txt", "a") as file:
            file.write(f"{x[0]}\n")
        for line in ("a long line", x[0]):
            with open(tmp_path / "last.txt", "w") as file:
                print(line, file=file)

    f = compiled(f)
    for step in range(CALLS):
        f(X * step)
    assert_same(np.loadtxt(tmp_path / "all.txt"), X[0] * np.arange(CALLS))
    assert (tmp_path / "last.txt").read_text() == f"{X[0] * (CALLS - 1)}\n"


def test_a_question_about_text_is_a_check_on_its_answer():
    def name(w, x):
        w.count += 1
        text = f"system[{w.count}]"
        return x * bool(re.match(r"system\[\d\]", text)) * text.endswith("]") * len(text)

    check_replayed(name)


def test_a_stream_that_the_function_makes_is_no_effect():
    def f(x):
        print("2 3", file=(stream := io.StringIO()))
        return x * len(stream.getvalue())

    assert_same(compiled(f)(X), 4 * X)


def test_a_captured_stream_that_is_also_the_standard_one():
    kept = io.StringIO()
    f = compiled(lambda x: (print("a", file=kept), print("b", file=sys.stdout)))
    for stream in (kept, kept, other := io.StringIO()):
        with contextlib.redirect_stdout(stream):
            f(X)
    assert (kept.getvalue().split(), other.getvalue()) == (list("ababa"), "b\n")
