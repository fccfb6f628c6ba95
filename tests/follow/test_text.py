"""Text made of a watched value may be printed. Parsed again, it must not lose a gradient."""

import ast
import decimal
import hashlib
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


def digest(array):
    return hashlib.sha1(array).hexdigest()


CACHES = {
    "text": lambda table, x: table.setdefault(f"x={x:.6f}", x**3),
    "short text": lambda table, x: table.setdefault(str(np.array([4 * x])), x**3),
    "tuple": lambda table, x: table.setdefault(tuple(np.round([x, 2 * x], 8)), x**3),
    "bytes": lambda table, x: table.setdefault(np.round([x], 8).tobytes(), x**3),
    "exception": found_by_exception,
    "two decimals": lambda table, x: table.setdefault(round(x, 2), x**3),
    "zero": lambda table, x: table.setdefault(round(x - 1.25, 8), x**3),
    "integer": lambda table, x: table.setdefault(int(round(x * 1e8)), x**3),  # noqa: RUF046
    "rounded text": lambda table, x: table.setdefault(str(np.round([x], 8)), x**3),
    "rounded hash": lambda table, x: table.setdefault(hash(round(x, 8)), x**3),
    "rounded digest": lambda table, x: table.setdefault(digest(np.round([x], 8)), x**3),
    "tobytes": lambda table, x: table.setdefault(np.array([x]).tobytes(), x**3),
    "hash": lambda table, x: table.setdefault(hash((x, 1)), x**3),
    "digest": lambda table, x: table.setdefault(digest(np.array([x])), x**3),
}


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_cache_keyed_on_digits(cached):
    table = {}
    both = ad.value_and_grad(lambda x: cached(table, x) + x)
    for each in (both, both, ad.jit(both)):
        assert_allclose(each(1.25), (1.25**3 + 1.25, 3 * 1.25**2 + 1), rtol=1e-10)


def test_a_cache_behind_a_cache():
    outer, inner = {}, {}

    def cube(x):
        if f"{x:.6f}" not in outer:
            outer[f"{x:.6f}"] = x * inner.setdefault(round(x, 4), x**2)
        return outer[f"{x:.6f}"]

    cube(1.25)
    assert_allclose(ad.hessian(cube)(1.25), 6 * 1.25)


def test_a_table_keyed_on_digits_has_no_slope_and_stays_as_it_is():
    table = {0.124: 1.0, 0.125: 2.0, 0.126: 3.0}
    assert ad.grad(lambda x: table[round(x, 3)] * x)(0.125) == 2
    assert list(table.items()) == [(0.124, 1.0), (0.125, 2.0), (0.126, 3.0)]


@pytest.mark.parametrize("spell", [np.ndarray.tobytes, bytes])
def test_a_round_trip_through_bytes_is_refused(spell):
    with pytest.raises(ad.AutodiffError, match=r"(?s)bytes.*test_text\.py"):
        ad.grad(lambda x: np.frombuffer(spell(x)) @ x)(np.ones(2))


def test_a_cache_of_the_last_rounded_value():
    table = {}
    last_rounded(table, 1.25)
    assert_allclose(ad.grad(lambda x: last_rounded(table, x) + x)(1.25), 3 * 1.25**2 + 1)
