"""Programs on pandas give pandas' own values, and the slopes of their differences."""

from importlib.metadata import version

import pytest

from tests.follow.tools import check, check_replayed, total

pytest.importorskip("pandas")

from tests.overloads.pandas.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient(name):
    check(lambda x: total(PROGRAMS[name](x)))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled(name):
    if name == "moves, row by row" and version("pandas") < "3":
        pytest.skip("without copy-on-write the rows share the table's memory, so it runs eagerly")
    program = PROGRAMS[name]
    check_replayed(lambda x: total(program(x)))
