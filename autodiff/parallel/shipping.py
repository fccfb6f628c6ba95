"""Packing a value for another machine, with the user's code that it needs and that code's source.

A worker follows a function only if `linecache` gives it the source, and it has neither the
notebook's cells nor the files beside the script. Installed packages are referred to by name.
"""

import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import _lru_cache_wrapper, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from autodiff.extras import require
from autodiff.follow.source import original_of
from autodiff.overloads.solving import calls, quadrature, roots  # noqa: F401
from autodiff.overloads.solving.ode import derivatives  # noqa: F401
from autodiff.wrapper import Transformed
from gradients.errors import refusal
from gradients.formulas import FLAT
from gradients.origins import ENGINE, USER, file_origin, origin_of
from gradients.registry import Rule, default_registry

_registry_lock = threading.Lock()


class Shipment(NamedTuple):
    pickled: bytes
    sources: dict[str, list[str]]

    def install_sources(self) -> None:
        for filename, lines in self.sources.items():
            # Without a time, linecache never looks for the file on this machine's disk.
            linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)

    def unpack(self) -> Any:
        return pickle.loads(self.pickled)


def pack(value: Any, name: str) -> Shipment:
    """`value`, which errors call `name`, ready to send."""
    cloudpickle = require("cloudpickle", "parallel")
    sources: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined]
        def reducer_override(self, item: Any) -> Any:
            if type(item) is CodeType and (lines := linecache.getlines(item.co_filename)):
                sources[item.co_filename] = lines
            return _by_value(item) or super().reducer_override(item)

    stream = io.BytesIO()
    with _users_modules_by_value(cloudpickle):
        try:
            Pickler(stream).dump(value)
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise refusal(
                f"{name} cannot be sent to workers: {error}.",
                "It travels with the globals and the modules of yours that it names. "
                "Keep open files, locks and connections out of those.",
            ) from error
    return Shipment(stream.getvalue(), sources)


def users_rules() -> dict[str, Rule]:
    """The rules that importing this package may not give a worker."""
    rules = default_registry.rules
    return {name: rule for name, rule in rules.items() if not _is_ours(rule)}


@contextmanager
def using_rules(rules: dict[str, Rule]) -> Iterator[None]:
    """`rules` in the default registry for a while: the worker may serve other programs too.

    The solvers' modules are imported above, since their names might be taken meanwhile.
    """
    registered = default_registry.rules
    replaced = {name: registered[name] for name in rules if name in registered}
    registered.update(rules)
    try:
        yield
    finally:
        for name in rules:
            del registered[name]
        registered.update(replaced)


def _is_ours(rule: Rule) -> bool:
    function = rule.function.func if isinstance(rule.function, partial) else rule.function
    return rule is FLAT or (function is not None and origin_of(function) is ENGINE)


def _by_value(item: Any) -> Any:
    """How to rebuild what cloudpickle would spoil, or look up by a name that workers lack."""
    if type(item) is CodeType:  # cloudpickle drops the file name, which leads to the source
        return marshal.loads, (marshal.dumps(original_of(item)),)
    if type(item) is ModuleType and _is_users(item):
        # Filled after it is made, so that modules can refer to each other.
        contents = {k: v for k, v in vars(item).items() if k not in _IMPORT_MACHINERY}
        return ModuleType, (item.__name__,), contents
    if isinstance(item, Transformed):
        return item.recipe()
    if type(item) is _lru_cache_wrapper and type(item.__wrapped__) is FunctionType:
        if file_origin[item.__wrapped__.__code__.co_filename] == USER:
            return _cached, (item.__wrapped__, item.cache_parameters())
    return None


_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__")


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and file_origin[file] == USER


@contextmanager
def _users_modules_by_value(cloudpickle: Any) -> Iterator[None]:
    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in sys.modules.copy().items()
            if type(module) is ModuleType and _is_users(module)
            if name == module.__name__ and name not in registered
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
