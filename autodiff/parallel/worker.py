"""The tasks that run on workers."""

import threading
import warnings
from collections.abc import Sequence
from traceback import walk_tb
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.jit import jit
from autodiff.parallel.shipping import Shipment, using_rules
from autodiff.tape import parameters
from autodiff.transforms.derivatives import value_and_grad
from gradients.errors import AutodiffError, Line, calling_site
from gradients.origins import USER, file_origin


class Leaves:
    """The leaves of a pytree. Dask would search a list or a dataclass for tasks and keys."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __sizeof__(self) -> int:
        """Tells the scheduler what moving them costs."""
        return sum(getattr(value, "nbytes", 0) for value in self.values)


class Params(Leaves):
    """One step's parameters, and the user's line that called it."""

    def __init__(self, values: Sequence[Any], nesting: Shipment) -> None:
        super().__init__(values)
        self.nesting = nesting
        self.line = Line.at(calling_site())
        self.quoted_line = str(self.line)


class Sum(NamedTuple):
    """A value and then its gradient's leaves, with the warnings raised on the way."""

    terms: list[Any]
    warned: list[tuple[str, type[Warning], str, int]]


class _Program:
    def __init__(self, shipment: Shipment) -> None:
        loss, self.data_nesting, self.rules = shipment.unpack()
        self.compiled = jit(value_and_grad(loss))
        self.nestings: dict[bytes, Any] = {}

    def run(self, params: Params, shard: Leaves) -> list[Any]:
        nesting = params.nesting
        if nesting.pickled not in self.nestings:
            self.nestings = {nesting.pickled: nesting.unpack()}
        # The worker's other shards share the parameters, and later steps share this shard.
        own = [leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf for leaf in params.values]
        with using_rules(self.rules):
            value, gradient = self.compiled(
                self.nestings[nesting.pickled].unflatten(own),
                self.data_nesting.unflatten(map(_read_only, shard.values)),
            )
        return [value, *parameters.flatten(gradient)[0]]


# Kept outside Dask, which may drop a worker's copy of any value between two steps.
_programs: dict[str, _Program] = {}
# The sources in linecache, the rules and the filters of warnings belong to the whole process.
_one_at_a_time = threading.Lock()


def evaluate(token: str, program: Shipment, params: Params, shard: Leaves, number: int) -> Sum:
    # What is said of the call as a whole would name this line of Dask's instead of the user's.
    dasks_line = Line.at(calling_site())
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        program.install_sources()
        if token not in _programs:
            _programs[token] = _Program(program)
        try:
            terms = _programs[token].run(params, shard)
        except Exception as error:
            if isinstance(error, AutodiffError):
                error.args = (str(error).replace(str(dasks_line), params.quoted_line),)
            error.add_note(f"Raised on a worker, for shard {number}{_users_line(error)}")
            raise
    warned = []
    for warning in caught:
        place = warning.filename, warning.lineno
        place = params.line[:2] if place == dasks_line[:2] else place
        warned.append((str(warning.message), warning.category, *place))
    return Sum(terms, warned)


def add(left: Sum, right: Sum) -> Sum:
    return Sum(list(map(_plus, left.terms, right.terms)), left.warned + right.warned)


def forget(token: str) -> None:
    _programs.pop(token, None)


def hold(value: Any) -> Any:
    """A task, unlike scattered data, is run again if the worker that has its result dies."""
    return value


def join(*leaves: Any) -> Leaves:
    return Leaves(leaves)


def _plus(a: Any, b: Any) -> Any:
    return np.asarray(a + b) if isinstance(a, np.ndarray) else a + b  # 0-d stays 0-d


def _read_only(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        leaf = leaf.view()
        leaf.flags.writeable = False
    return leaf


def _users_line(error: Exception) -> str:
    places = [(frame.f_code, number) for frame, number in walk_tb(error.__traceback__)]
    lines = [Line(code.co_filename, number, code.co_name) for code, number in places]
    lines = [line for line in lines if file_origin[line.filename] == USER]
    named_already = isinstance(error, AutodiffError)
    return f", at\n  {lines[-1]}" if lines and not named_already else "."
