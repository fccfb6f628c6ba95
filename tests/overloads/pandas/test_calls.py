"""Tables at the edges of a transform, under other transforms, and in calls that are refused."""

import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autodiff as ad
from tests.follow.tools import POINT, total

pd = pytest.importorskip("pandas")

from tests.overloads.pandas.programs import DATA, long, series  # noqa: E402


def loss(x):
    table = long(x)
    return (table.groupby("site").z.transform("mean") * table.y.rolling(3).std()).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: long(x).y.astype(str).astype(float),
        lambda x: pd.read_csv(io.StringIO(long(x).to_csv())).y,
        lambda x: pd.cut(long(x).y, 3, retbins=True)[1],
        lambda x: pd.cut(DATA.dose, [0, x[1], 3], retbins=True)[1],
        lambda x: pd.cut(DATA.dose, 3, labels=x).astype(float),
        lambda x: pd.to_timedelta(long(x).y, "D").dt.total_seconds() / 1e5,
        lambda x: long(x).set_index("y").index,
        lambda x: DATA.dose.quantile(x[0]),
        lambda x: long(x).y.mode(),
    ],
)
def test_a_call_that_would_lose_a_slope_is_refused(function):
    with pytest.raises(ad.AutodiffError, match=r"test_calls\.py"):
        ad.grad(lambda x: x[0] * total(function(x)))(POINT)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: long(x)["absent"], KeyError),
        (lambda x: long(x).absent, AttributeError),
        (lambda x: long(x).sparse, AttributeError),
        (lambda x: long(x).y + x, ValueError),
        (lambda x: bool(long(x).y), ValueError),
    ],
)
def test_errors_are_those_of_pandas(function, error):
    with pytest.raises(error) as raised:
        ad.grad(function)(POINT)
    assert not isinstance(raised.value, ad.AutodiffError)


def test_second_derivatives():
    gradient, steps = ad.grad(loss), 1e-6 * np.eye(3)
    expected = [(gradient(POINT + step) - gradient(POINT - step)) / 2e-6 for step in steps]
    assert_allclose(ad.hessian(loss)(POINT), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "fit",
    [
        lambda y: optimize.least_squares(lambda a: y - a * DATA.dose, 1.0).x[0],
        lambda y: optimize.curve_fit(lambda t, a: a * t, DATA.dose, y)[0][0],
        lambda y: optimize.brentq(lambda a: (y - a * DATA.dose) @ DATA.dose, -9, 9),
    ],
)
def test_a_series_in_a_solver(fit):
    exact = ad.grad(lambda x: long(x).y @ DATA.dose / (DATA.dose @ DATA.dose))
    assert_allclose(ad.grad(lambda x: fit(long(x).y))(POINT), exact(POINT), rtol=1e-6)


def test_a_series_as_the_result():
    assert_allclose(ad.jacobian(lambda x: DATA.dose * x[0] + x[1])(POINT)[:, 0], DATA.dose)


def test_a_block_of_a_tape():
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = (x[0] * DATA.dose).cumsum().max()
    assert_allclose(tape.gradient(y, x).numpy(), [DATA.dose.sum(), 0, 0])


@pytest.mark.parametrize("prepare", [lambda f: f, ad.jit], ids=["eager", "jit"])
def test_a_table_beside_the_result_is_a_real_one(prepare):
    function = prepare(ad.grad(lambda x: (loss(x), long(x)), has_aux=True))
    for x in (POINT, 1.01 * POINT, POINT):
        with warnings.catch_warnings(action="error", category=ad.EagerWarning):
            _, table = function(x)
        assert type(table) is pd.DataFrame
        pd.testing.assert_frame_equal(table, long(x))


def test_a_column_that_the_function_stores_is_plain_afterwards():
    table = DATA.copy()

    def function(x):
        table["model"] = x[0] * table.dose
        return table.model.sum()

    assert_allclose(ad.grad(function)(POINT), [DATA.dose.sum(), 0, 0])
    assert type(table) is pd.DataFrame
    assert_allclose(table.model, POINT[0] * DATA.dose)


EDITS = {
    "a float": lambda table: table.__setitem__("dose", table.dose + 1),
    "a gap": lambda table: table.loc.__setitem__((2, "dose"), np.nan),
    "a string": lambda table: table.loc.__setitem__((2, "site"), "a"),
    "an integer": lambda table: table.loc.__setitem__((2, "year"), 2000),
    "a row": lambda table: table.loc.__setitem__(12, table.loc[0]),
    "the index": lambda table: setattr(table, "index", table.index[::-1]),
    "the columns": lambda table: setattr(table, "columns", ["site", "year", "gappy", "dose"]),
    "attrs": lambda table: table.attrs.update(gain=2),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_compiled_code_is_never_stale(edit):
    table = DATA.copy()

    def function(x):
        means = table[table.year > 2010].groupby("site").dose.mean()
        return total(x * means + x[0] * table.dose[0] * table.attrs.get("gain", 1))

    compiled = ad.jit(ad.grad(function))
    with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        before = compiled(POINT)
        EDITS[edit](table)
        assert not np.allclose(compiled(POINT), before)
        assert_allclose(compiled(POINT), ad.grad(function)(POINT))


def new_columns(x, table):
    table["model"] = x[0] * table.dose ** x[1]
    table["high"] = table.model > 100
    table["label"] = table.site + "!"
    return total(table.model)


def running_total(x, table):
    table["dose"] += x[0] * table.year / 1000
    table.loc[3, "gappy"] = x[1]
    return total(table.dose * table.gappy)


def fewer_rows(x, table):
    table.drop(table.index[table.site == "c"], inplace=True)
    table.index.name = "trial"
    return total(x[0] * table.dose)


@pytest.mark.filterwarnings("ignore:The inplace keyword", "error::autodiff.EagerWarning")
@pytest.mark.parametrize("function", [new_columns, running_total, fewer_rows])
@pytest.mark.parametrize("afresh", [pytest.param(False, marks=pytest.mark.slow), True])
def test_compiled_code_writes_to_the_callers_table(function, afresh):
    eager = ad.grad(function)
    compiled, ours, theirs = ad.jit(eager), DATA.copy(), DATA.copy()
    for step in range(4):
        x = POINT + step / 10
        ours, theirs = (DATA.copy(), DATA.copy()) if afresh else (ours, theirs)
        assert_allclose(compiled(x, ours), eager(x, theirs))
        assert type(ours) is pd.DataFrame
        pd.testing.assert_frame_equal(ours, theirs)
    assert len(compiled.replays) <= 2 - afresh


def test_a_table_whose_floats_keep_changing_becomes_an_input():
    table = DATA.copy()
    eager = ad.grad(lambda x: total(x * table.groupby("site").gappy.mean() + (table is None)))
    compiled = ad.jit(eager)
    for _ in range(4):
        table["gappy"] *= 1.1
        assert_allclose(compiled(POINT), eager(POINT))
    assert len(compiled.replays) == 2
    assert type(table) is pd.DataFrame


@pytest.mark.slow
def test_a_write_shows_under_each_name_of_a_table():
    def function(x, first, second):
        first["dose"] = x[0] * first.dose
        return total(second.dose * x[1])

    compiled = ad.jit(ad.grad(function))
    for scale, same in [(1, False), (2, False), (3, True), (4, True), (5, False)]:
        tables = [DATA.assign(dose=DATA.dose * scale) for _ in range(4)]
        ours, theirs = ([a, a if same else b] for a, b in (tables[:2], tables[2:]))
        assert_allclose(compiled(POINT, *ours), ad.grad(function)(POINT, *theirs))


@pytest.mark.slow
def test_a_look_up_in_columns_needs_one_recording():
    knots = DATA.sort_values("dose")
    eager = ad.grad(lambda x: np.sum(np.interp(x, knots.dose, knots.year**2)))
    compiled = ad.jit(eager)
    for x in (POINT, POINT + 0.3, POINT + 0.6):
        assert_allclose(compiled(x), eager(x))
    assert len(compiled.replays) == 1


def test_compiled_code_sees_a_new_gap():
    function = ad.grad(lambda x: np.log(series(x) - 1).mean())
    compiled = ad.jit(function)
    with np.errstate(invalid="ignore"):
        for x in (POINT, POINT / 2):
            assert_allclose(compiled(x), function(x))


@pytest.mark.slow
def test_pandas_is_not_imported_for_those_who_do_without():
    script = (
        "import sys, numpy as np, autodiff as ad\n"
        "ad.jit(ad.grad(lambda x: np.sum(np.ma.array(x) ** 2)))(np.ones(3))\n"
        "assert not {'pandas', 'xarray', 'pint', 'astropy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_describing_columns_with_the_same_label():
    weights = np.array([[1.0, 2.0, 3.0], [3.0, 6.0, 5.0]])

    def means(x, **more):
        table = pd.DataFrame(weights * x, columns=["a", "b", "a"]).assign(**more)
        return table.describe().loc["mean"].sum()

    assert_allclose(ad.grad(means)(POINT), weights.mean(axis=0))
    with pytest.raises(ad.AutodiffError, match="repeated column labels"):
        ad.grad(means)(POINT, name="text")
