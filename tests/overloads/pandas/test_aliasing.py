"""Where a write would show in another array or table, the result is pandas' own or refused."""

from contextlib import suppress

import numpy as np
import pytest

import autodiff as ad
from tests.follow.tools import check, total

pd = pytest.importorskip("pandas")

from tests.overloads.pandas.programs import WIDE, long  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def to_the_array_behind(x):
    array = np.outer(x, x)
    table = pd.DataFrame(array, copy=False)
    array[0, 0] = x[0] ** 3
    return table


def to_a_table_around(x):
    array = 2 * x
    pd.Series(array, copy=False).iloc[0] = x[1] ** 2
    return array


def after_to_numpy(x):
    table = long(x)
    array = table.y.to_numpy()
    table.loc[0, "y"] = x[0] ** 2
    return array


def after_values_of_a_plain_table(x):
    table = WIDE.copy()
    array = table.values
    table.iloc[0, 0] = x[0]
    return array * x[1]


def to_the_parent(x):
    table = long(x)
    column = table["y"]
    table.loc[0, "y"] = x[0] ** 3
    return column


def chained(x):
    table = long(x)
    table["y"][1] = x[0] ** 3
    return table.y


def to_a_column_in_place(x):
    table = WIDE.copy()
    column = table.a
    column *= x[0]
    return table.a * x[1]


def to_a_later_row(x):
    table = WIDE.reset_index(drop=True).copy()
    for i, row in table.iterrows():
        table.at[(i + 1) % 12, "a"] = row.a * x[0]
    return table


@pytest.mark.parametrize(
    "write",
    [
        to_the_array_behind,
        to_a_table_around,
        after_to_numpy,
        after_values_of_a_plain_table,
        to_the_parent,
        chained,
        to_a_column_in_place,
        to_a_later_row,
    ],
)
def test_right_or_refused(write):
    with suppress(ad.AutodiffError):
        check(lambda x: total(write(x)))


def test_a_write_that_nobody_reads_is_harmless():
    def function(x):
        array = np.exp(x)
        table = pd.Series(array, copy=False)
        table.iloc[0] = x[1] ** 2
        return total(table)

    check(function)
