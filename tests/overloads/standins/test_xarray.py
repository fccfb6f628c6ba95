"""Programs on xarray give its own values, and the slopes of their differences."""

import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.follow.tools import POINT, check, check_replayed, total

pytest.importorskip("xarray")

from tests.overloads.standins.xarray_programs import FIELD, PROGRAMS

QUICK = ["aligned", "interp", "interp at watched points", "groupby", "written"]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in PROGRAMS]
)
def test_gradient(name):
    check(lambda x: total(PROGRAMS[name](x)))


@pytest.mark.slow
def test_equal_arrays_share_a_recording():
    eager = ad.grad(lambda x, field, other: float(((field - other) ** 2 * x).sum()))
    compiled = ad.jit(eager)
    for scale in (1, 2, 3, 4):
        given = POINT, FIELD.copy(deep=True) * scale, FIELD.copy(deep=True)[::-1]
        assert_allclose(compiled(*given), eager(*given))
    assert len(compiled.replays) == 1
    given = POINT, given[1], given[2].assign_coords(time=FIELD.time.values)
    assert_allclose(compiled(*given), eager(*given))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK, "dropped", "rolling", "weighted"])
def test_compiled(name):
    program = PROGRAMS[name]
    check_replayed(lambda x: total(program(x)))
