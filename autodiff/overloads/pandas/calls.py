"""The one way into pandas: `call` runs it as it is on plain values, and else asks a rule."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property, lru_cache, partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.pandas import PandasStandIn, cells, tables
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.snapshots import state_of
from autodiff.overloads.pandas.tables import (
    GROUPS,
    HELPERS,
    WINDOWS,
    Helper,
    Table,
    real_of,
    table_of,
)
from autodiff.overloads.standins.base import is_subclass
from autodiff.overloads.standins.subclasses import without_class
from autodiff.overloads.table import unsupported
from autodiff.tape import (
    Tensor,
    as_operand,
    borrow,
    concretise,
    concretise_or_refuse,
    concretise_unguarded,
    is_tracked,
    is_watched,
    lift,
    snapshot,
    walker,
)
from autodiff.tape.context import captures, context, is_tracing, note_effect, unfollowed
from gradients.operation import Array

Rule = Callable[["Call"], Any]
R = TypeVar("R", bound=Rule)

RULES: dict[tuple[str, str], Rule] = {}
"""By the kind of a call's first argument, as `Call.kind` names it, and by the function's name."""

_ALWAYS: set[Rule] = set()
_OUTSIDE = re.compile(r"pandas\.(io|plotting|_config)\b")
_IMPURE = re.compile(
    "read_|to_(csv|excel|json|pickle|parquet|feather|hdf|sql|stata|orc|xml|clipboard|iceberg)$"
    "|(now|utcnow|today|info|hist|boxplot|plot)$"
)
_WAY_OUT = (
    "Take the numbers out with .to_numpy() and compute this step with NumPy.\n"
    "To hold them constant, pass them through ad.stop_gradient."
)


def rule(names: str, of: str = "tables", always: bool = False) -> Callable[[R], R]:
    """Use the decorated function for these functions and methods when an argument is tracked.

    With `always`, use it whatever the arguments: a callback may close over watched values.
    """

    def add(function: R) -> R:
        for key in ((kind, name) for kind in of.split() for name in names.split()):
            RULES[key] = function
        _ALWAYS.update([function] * always)
        return function

    return add


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each leaf changed."""
    return walker.mapped(value, change, _items_unless_tensor)


def _items_unless_tensor(value: Any) -> Any:
    return None if issubclass(type(value), Tensor) else walker.items(value)


class Call:
    """One call of a function or method of pandas. Rules run with following off.

    Attributes:
        args, kwargs: The arguments. Their only Tensors are tracked ones.
        follower: The one that was at work when the call was made, or None.
    """

    def __init__(self, name: str, function: Any, args: Any, kwargs: Any, follower: Any) -> None:
        self.name, self.function, self.follower = name, function, follower
        self.args, self.kwargs = args, kwargs

    @property
    def owner(self) -> Any:
        return self.args[0] if self.args else None

    @property
    def kind(self) -> str:
        owner = type(real_of(self.owner))
        return (
            "groups"
            if issubclass(owner, GROUPS)
            else "windows"
            if issubclass(owner, WINDOWS)
            else "tables"
        )

    @cached_property
    def bound(self) -> inspect.BoundArguments:
        try:
            return _signature(self.function).bind(*self.args, **self.kwargs)
        except (TypeError, ValueError):
            self.real()  # pandas' own error
            raise Unsupported from None

    def option(self, name: str, default: Any = None) -> Any:
        """The argument `name`; else its default; else, or for pandas' "no default", `default`."""
        parameter = self.bound.signature.parameters.get(name)
        value = self.bound.arguments.get(
            name, self.kwargs.get(name, getattr(parameter, "default", default))
        )
        return (
            default
            if value is pd.api.extensions.no_default or value is inspect.Parameter.empty
            else value
        )

    def changed(self, /, **arguments: Any) -> "Call":
        """This call with other values for some parameters."""
        signature = self.bound.signature
        bound = inspect.BoundArguments(signature, {**self.bound.arguments, **arguments})  # type: ignore[arg-type]
        more = {name: x for name, x in arguments.items() if name not in signature.parameters}
        return Call(self.name, self.function, bound.args, bound.kwargs | more, self.follower)

    def on(self, owner: Any) -> "Call":
        """This call with another first argument."""
        return Call(self.name, self.function, (owner, *self.args[1:]), self.kwargs, self.follower)

    def map(self, change: Callable[[Any], Any]) -> "Call":
        args, kwargs = mapped((self.args, self.kwargs), change)
        return Call(self.name, self.function, args, kwargs, self.follower)

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def real(self) -> Any:
        """pandas' own result, for the numbers of the arguments."""
        return self.map(_real).run()

    def leaves(self) -> Iterator[Any]:
        return walker.leaves((self.args, self.kwargs))

    def tensors(self) -> Iterator[Array]:
        return (tensor for leaf in self.leaves() for tensor in _tensors_in(leaf))

    def has_tensors(self) -> bool:
        return any(issubclass(type(x), Tensor | PandasStandIn) for x in self.leaves())

    def computed(self, real: Any, values: Array, columns: cells.Columns = None) -> Any:
        return tables.computed(real, values, columns, self._scale)

    def checked(self, result: Any) -> Any:
        """pandas' own result, with the handles of a `result` that was composed of other calls."""
        real = self.real()
        if type(result) is not Table:
            return self.computed(real, result)
        if not cells.have_same_labels(real, result._real):
            raise Unsupported
        columns = np.flatnonzero(tables.tracked_columns(result)).tolist()
        return self.computed(real, tables.numbers(result, columns), columns)

    def _scale(self) -> float:
        sizes = (np.abs(concretise_unguarded(tensor) + 0.0) for tensor in self.tensors())
        return max((np.max(x, where=np.isfinite(x), initial=0) for x in sizes), default=0)

    def followed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the user's, followed although pandas is not."""

        def resumed(*args: Any, **kwargs: Any) -> Any:
            outer, context.follower = context.follower, self.follower
            try:
                return context.follow(function)(*args, **kwargs)
            finally:
                context.follower = outer

        return resumed

    def decided(self, decide: Callable[["Call"], Any] = run) -> Any:
        """`decide(call)` on plain numbers, for an answer that is flat in them: an order, a label.

        Compiled code asks pandas again, and guards the answer.
        """
        answer = decide(self.map(_real))
        if not is_tracing():
            for tensor in self.tensors():
                concretise(tensor)
            return answer
        sources: Sources = {}
        coded = self.map(
            lambda leaf: _copied(tables.coded_of(leaf, sources)) if _tensors_in(leaf) else leaf
        )
        coded.follower, keys, expected = None, list(sources), state_of(answer)

        def stays(*arrays: Array) -> Any:
            again = coded.map(partial(_refilled, sources=dict(zip(keys, arrays))))
            return np.bool_(state_of(decide(again)) == expected)

        concretise(call_discrete(stays, *sources.values()))
        return answer


def _copied(coded: Any) -> Any:
    if isinstance(coded, HELPERS):
        return tables.rebound(coded, coded.obj.copy())
    return coded.copy() if isinstance(coded, cells.TABLES) else coded


def _refilled(coded: Any, sources: Sources) -> Any:
    if isinstance(coded, HELPERS):
        return tables.rebound(coded, tables.decoded(coded.obj, sources))
    return tables.decoded(coded, sources)


@lru_cache(maxsize=1024)
def _signature(function: Any) -> inspect.Signature:
    return inspect.signature(function)


def _tensors_in(leaf: Any) -> Any:
    if type(leaf) is Helper:
        return [*_tensors_in(leaf._table), *_tensors_in(leaf._smoothing)]
    leaf = table_of(leaf)
    if type(leaf) is Table:
        return leaf._sources.values()
    return (leaf,) if issubclass(type(leaf), Tensor) else ()


def _real(leaf: Any) -> Any:
    if issubclass(type(leaf), Tensor):
        data = concretise_unguarded(leaf)
        return snapshot(data)
    return real_of(leaf)


def concretised(value: Any, use: str = "as a label, a key or an option") -> Any:
    """`value` with plain numbers, which compiled code guards. Refused if they are watched."""

    def plain(leaf: Any) -> Any:
        for tensor in _tensors_in(leaf):
            if context.leaked is None and is_watched(tensor):
                unsupported(f"A watched value that is used {use} in pandas", _WAY_OUT)
            concretise_or_refuse(tensor, f"used {use} in pandas")
        return _real(leaf)

    return mapped(value, plain)


def is_callback(value: Any) -> bool:
    """Whether pandas may call it, and it may be Python of the user's."""
    kind = type(value)
    if kind is MethodType or kind is partial:
        return True
    if kind is BuiltinMethodType and isinstance(value.__self__, dict | list):  # as `rates.get`
        return True
    module = str(getattr(value if kind is FunctionType else kind, "__module__", ""))
    is_python = kind is FunctionType or type(getattr(kind, "__call__", None)) is FunctionType  # noqa: B004
    is_ours = issubclass(kind, type | PandasStandIn)
    return is_python and not is_ours and module.partition(".")[0] not in ("pandas", "numpy")


def argument(leaf: Any) -> Any:
    """A leaf as rules expect it: tracked Tensors and stand-ins, or else plain values."""
    if type(leaf) is np.ndarray or is_subclass(leaf):
        numbers = lift(leaf) if type(leaf) is np.ndarray else without_class(leaf)
        if not issubclass(type(numbers), Tensor):
            return leaf
        if isinstance(leaf, np.ma.MaskedArray):
            numbers = context.follow(np.ma.filled)(leaf, np.nan)
        leaf = numbers
    if issubclass(type(leaf), Tensor):
        leaf = as_operand(leaf)
        if not is_tracked(leaf):
            return borrow(leaf)
        return (
            concretise(leaf) if leaf.dtype.kind in "iu" else leaf
        )  # integers are labels and options
    if type(leaf) is Table and Tensor not in map(type, leaf._sources.values()):
        return leaf.__unlift__()  # the search for leaked Tensors has been here
    if issubclass(type(leaf), HELPERS) and type(leaf.obj) is Table:  # since it was made
        return Helper(tables.rebound(leaf, leaf.obj._real), leaf.obj)
    return leaf


def _listed(argument: Any) -> Any:
    """An iterator may yield Tensors, and a rule may need its items twice."""
    is_lazy = type(argument).__name__ in ("generator", "map", "zip")
    return list(argument) if is_lazy else argument


def _as_records(data: Any) -> Any:
    """A DataFrame takes instances of a dataclass for dicts."""
    if type(data) is list and data and all(map(is_dataclass, data)):
        return [{x.name: context.follow(getattr)(row, x.name) for x in fields(row)} for row in data]
    return data


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function or class of pandas, or a method with its owner first."""
    is_table = isinstance(function, type) and issubclass(function, pd.Series | pd.DataFrame)
    if is_table and issubclass(function, pd.DataFrame) and args:
        args = _as_records(_listed(args[0])), *args[1:]
    name = "construct" if is_table else getattr(function, "__name__", "")
    return call_named(name, function, *args, **kwargs)


def call_named(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = tuple(map(_listed, args)), {key: _listed(x) for key, x in kwargs.items()}
    args, kwargs = mapped(given, argument)
    return unfollowed(dispatch, Call(name, function, args, kwargs, context.follower))


def dispatch(call: Call) -> Any:
    found = RULES.get((call.kind, call.name))
    captures().read([x for x in call.leaves() if not _tensors_in(x)])
    if found not in _ALWAYS and not call.has_tensors():
        return run_plain(call)
    try:
        if found is None:
            raise Unsupported
        if call.kwargs.get("inplace") is True and call.name not in ("eval", "query"):
            return RULES["tables", "inplace"](call)
        return found(call)
    except Unsupported as error:
        if context.leaked is None and any(map(is_watched, call.tensors())):
            what = " ".join([f"This call of {_description(call)}", *error.args])
            unsupported(f"{what}, on watched values,", _WAY_OUT)
        if call.kwargs.get("inplace") or call.name in WRITING:
            if type(target := table_of(call.owner)) is Table:
                concretised(target)
                target.__unlift__()
        return run_plain(call.map(concretised))


WRITING = frozenset("__setitem__ __delitem__ __setattr__ insert pop update isetitem".split())  # noqa: SIM905


def _description(call: Call) -> str:
    if call.name == "construct":
        return f"pandas.{call.function.__name__}"
    owner = type(real_of(call.owner))
    is_method = owner.__module__.startswith("pandas") and hasattr(owner, call.name)
    return f"{owner.__name__ if is_method else 'pandas'}.{call.name}"


def run_plain(call: Call) -> Any:
    """Run pandas as it is. Callbacks are followed, and may not return watched values."""
    if (reason := _effect(call)) is not None:
        note_effect(reason)
    return with_plain_callbacks(call).run()


def with_plain_callbacks(call: Call) -> Call:
    def plain(function: Any) -> Any:
        if not is_callback(function):
            return function
        followed = call.followed(function)
        return named_like(
            function, lambda *args, **kwargs: concretised(mapped(followed(*args, **kwargs), lift))
        )

    return call.map(plain)


def named_like(function: Any, wrapper: Any, default: str = "") -> Any:
    """pandas labels results with the names of functions."""
    while type(function) is partial:
        function = function.func
    wrapper.__name__ = getattr(function, "__name__", default or type(function).__name__)
    return wrapper


def _effect(call: Call) -> str | None:
    """Why compiled code has to make this call every time, if it has to."""
    name = _description(call)
    if call.function is pd.get_option:
        captures().cached(call.function, call.args, call.kwargs, call.run())
    elif _IMPURE.match(call.name) or _OUTSIDE.match(
        str(getattr(call.function, "__module__", "") or type(call.function).__module__)
    ):
        return f"it calls {name}"
    elif call.name == "sample":
        if not isinstance(seed := call.option("random_state"), int | np.integer):
            return f"it calls {name} without an integer for random_state"
        captures().call(np.random.RandomState, (seed,), {})  # as pandas is about to
    elif call.name.startswith(("Time", "Period", "Datetime", "to_date")) or call.name.endswith(
        "_range"
    ):
        if any(
            type(x) is str and x in ("now", "today") for x in (*call.args, *call.kwargs.values())
        ):
            return "it reads the clock"
    return None


def method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`owner.name(...)` within a rule, where `owner` may be real and an argument not."""
    return call_named(name, getattr(owner.__class__, name), owner, *args, **kwargs)
