"""Text made of a watched value may be printed. Parsed again, it must not lose a gradient."""

import ast
import decimal
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad


def through_a_file(x, path):
    path.write_text(f"{x:.10f} 1.0\n")
    return np.loadtxt(path)[0]


def through_a_table(x, path):
    pandas = pytest.importorskip("pandas")
    return pandas.read_csv(io.StringIO(f"level\n{x:.12f}\n")).to_numpy()[0, 0]


TRIPS = {
    "format": lambda x, _: float(f"{x:.17g}"),
    "four digits": lambda x, _: float(f"{x:.4g}"),
    "str": lambda x, _: float(str(x)),
    "repr": lambda x, _: float(repr(float(x))),
    "percent": lambda x, _: float("%.9e" % x),  # noqa: UP031
    "str.format": lambda x, _: float("level = {:.8f}".format(x).split()[-1]),  # noqa: UP032
    "map": lambda x, _: sum(map(float, f"{x} 0.0".split())),
    "complex": lambda x, _: complex(str(x)).real,
    "np.float64": lambda x, _: np.float64(str(x)),
    "np.array": lambda x, _: np.array([str(x)], float)[0],
    "astype": lambda x, _: np.array([x]).astype(str).astype(float)[0],
    "array2string": lambda x, _: float(np.array2string(np.array([x]))[1:-1]),
    "fromstring": lambda x, _: np.fromstring(f"{x} 1", sep=" ")[0],
    "json": lambda x, _: json.loads(f'{{"level": {x}}}')["level"],
    "literal_eval": lambda x, _: ast.literal_eval(f"[{x}]")[0],
    "eval": lambda x, _: eval(f"1 * {x}"),
    "decimal": lambda x, _: float(decimal.Decimal(str(x))),
    "file": through_a_file,
    "pandas": through_a_table,
}


@pytest.mark.parametrize("trip", TRIPS.values(), ids=TRIPS)
@pytest.mark.parametrize("x", [3.0, 1.2345678])
def test_a_round_trip_is_refused(trip, x, tmp_path):
    with pytest.raises(ad.AutodiffError, match=r"test_text\.py"):
        ad.grad(lambda x: x * trip(x, tmp_path / "deck.txt"))(x)


def test_a_round_trip_in_a_tapes_block_is_refused():
    with pytest.raises(ad.AutodiffError, match="parsed again"), ad.GradientTape() as tape:
        float(f"{tape.watch(3.0):.17g}")


def test_printing_calls_the_function_once(capsys):
    settings = {"scale": 2.0, "0.5": 1.0}

    def loss(x):
        print(f"x = {x:.3f}", round(x, 6))
        return settings["scale"] * x * np.zeros(2, "float64").size * float("inf") ** 0

    assert ad.grad(loss)(3.0) == 4
    assert capsys.readouterr().out == "x = 3.000 3.0\n"


def test_parsing_other_text_is_no_error():
    assert ad.grad(lambda x: len(f"{x:.3f}") * x * float("2.5"))(3.0) == 12.5


def found_by_exception(table, x):
    try:
        return table[round(x, 8)]
    except KeyError:
        return table.setdefault(round(x, 8), x**3)


def last_rounded(table, x):
    key = np.round(x * np.ones(2), 8)
    if not np.array_equal(key, table.get("key")):
        table.update(key=key, value=x**3)
    return table["value"]


CACHES = {
    "text": lambda table, x: table.setdefault(f"x={x:.6f}", x**3),
    "tuple": lambda table, x: table.setdefault(tuple(np.round([x, 2 * x], 8)), x**3),
    "bytes": lambda table, x: table.setdefault(np.round([x], 8).tobytes(), x**3),
    "exception": found_by_exception,
}


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_a_cache_keyed_on_digits_is_right_until_it_hits(cached):
    table = {}
    gradient = ad.grad(lambda x: cached(table, x) + x)
    assert_allclose(gradient(1.25), 3 * 1.25**2 + 1)
    with pytest.raises(ad.AutodiffError, match="by the digits"):
        gradient(1.25)


def test_a_cache_of_the_last_rounded_value():
    table = {}
    last_rounded(table, 1.25)
    assert_allclose(ad.grad(lambda x: last_rounded(table, x) + x)(1.25), 3 * 1.25**2 + 1)
