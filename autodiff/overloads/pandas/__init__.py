"""Watched values in pandas. The modules below load only when followed code first uses pandas.

pandas is never followed and never imitated. A table with watched cells is a stand-in for two real
ones: one has the numbers, and its *coded* copy has a *handle* in each watched cell, which is a
float that says where in which Tensor the number lies. Each call runs on the first, which gives its
labels, dtypes and errors. A rule then finds the handles of the result:

- `moves`: a call that only rearranges cells runs again, on the coded copy.
- `elementwise`, `interpolation`, `reductions`, `groups`, `windows`: a NumPy formula runs on the
  gathered Tensors.
- `callbacks`: pandas runs on the coded copy, and the user's function gets stand-ins.

Numbers that a rule finds are compared with pandas' own. A call without a rule, or whose numbers
differ, is refused. Start with `handles`, `tables` and `calls`. `labels` makes a table a parameter.
"""

import sys
from typing import TYPE_CHECKING, Any

from autodiff.overloads.standins.base import StandIn
from autodiff.tape import parameters
from autodiff.tape.context import unfollowed
from gradients.origins import package_of


class _PandasClasses(dict[type, bool]):
    """A cache of whether each class is one of pandas', or derives from one."""

    def __missing__(self, kind: type) -> bool:
        bases = vars(type)["__mro__"].__get__(kind)
        return self.setdefault(kind, any(package_of(base) == "pandas" for base in bases))


IS_PANDAS = _PandasClasses()


class PandasStandIn(StandIn):
    """A stand-in for the pandas object `_real`. Its attributes and operators are in `members`."""

    _real: Any
    __class__ = property(lambda self: type(self._real))  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]
    __array_priority__, __pandas_priority__ = 2000.0, 5000

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def is_pandas_class(kind: type) -> bool:
    """Whether its instances are pandas objects, or stand-ins for those."""
    return IS_PANDAS[kind] or issubclass(kind, PandasStandIn)


def is_pandas_object(value: Any) -> bool:
    """Whether it is a real one. A stand-in is not."""
    return IS_PANDAS[type(value)]


def is_table(value: Any) -> bool:
    """Whether it is a Series or a DataFrame, or the stand-in for one."""
    module = sys.modules.get("pandas")
    return module is not None and isinstance(value, module.Series | module.DataFrame)


def is_pandas_code(callee: Any) -> bool:
    """Whether calling it runs pandas: a class may inherit its constructor."""
    if (
        issubclass(type(callee), type)
        and IS_PANDAS[callee]
        and package_of(callee.__init__) == "pandas"
    ):
        return True
    return package_of(callee) == "pandas"


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function or class of pandas, or a method with its owner first."""
    from autodiff.overloads.pandas import members

    return members.call(function, *args, **kwargs)


def state_of(value: Any) -> Any:
    """The state of a pandas object, for a guard to compare."""
    from autodiff.overloads.pandas import snapshots

    return snapshots.state_of(value)


def flatten(table: Any) -> tuple[list[Any], Any]:
    """The floats of a table as one leaf, if it has any, and its `labels.Labels`."""
    from autodiff.overloads.pandas import labels

    return unfollowed(labels.flatten, table)


def contents_of(table: Any) -> Any:
    """A value that changes with any write to a table or to its stand-in."""
    from autodiff.overloads.pandas import labels

    return unfollowed(labels.contents_of, table)


def take_over(table: Any, other: Any) -> None:
    """Make a real table hold the memory and the labels of `other`."""
    from autodiff.overloads.pandas import labels

    labels.take_over(table, other)


parameters.OPENERS[is_table] = flatten
