"""Programs on pandas give pandas' own values, and the slopes of their differences."""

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
    program = PROGRAMS[name]
    check_replayed(lambda x: total(program(x)))
