"""The table of overloads: which of our functions is called in the place of which library callable.

An overload takes the arguments of the callable that it replaces, with any mix of Tensors, arrays,
numbers and lists. Its own code is not followed: it uses primitives, and NumPy calls that dispatch.
A keyword that it does not declare is refused, except `out=`, which is handled here. It may return
NotImplemented to have the library's own Python source followed instead.

The installed release may differ from those that we know: `signatures` deals with other parameters,
and `private` with names that are gone.
"""

import importlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from types import ModuleType
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

from autodiff.overloads import scipy
from autodiff.overloads.orders import ASKED, in_order_of
from autodiff.overloads.private import Missing, is_private, private
from autodiff.overloads.signatures import Arguments, translator
from autodiff.tape import assign, concretise
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context, is_tracing, remembered, unfollowed
from gradients import default_registry
from gradients.errors import calling_sites, lacking, refusal, ways_out_of_compiled_code

F = TypeVar("F", bound=Callable[..., Any])

Reason = Literal[
    "compiled", "solver", "callback", "flat", "kink", "stability", "jit", "speed", "refusal"
]
"""Why following the source of a Python function does not serve.

compiled: The source ends in compiled code, or the overload also serves a compiled method.
solver: The derivative is that of the problem solved, not of the iterations.
callback: It calls a function of the user's, which has to be followed.
flat: The result has no gradient, so the library can compute it on plain numbers.
kink: At a tie, a zero or a repeated eigenvalue, the source loses a term or raises a doubt.
stability: The derivative of the source loses its digits, or overflows.
jit: Compiled, the source would need more recordings, callbacks or kernels.
speed: Following the source is at least half as much work again.
refusal: There is no derivative, and the source would hide that or name no way out.
"""


@dataclass(eq=False)
class Overload:
    """A library callable, and the function that is called in its place."""

    original: Any
    function: Callable[..., Any]
    always: bool
    reason: Reason | None = None

    @cached_property
    def translate(self) -> Callable[..., Arguments] | None:
        return translator(self.original, self.function, not is_private(self.original))

    @cached_property
    def asks_order(self) -> bool:
        return name_of(self.original) in ASKED


OVERLOADS: dict[int, Overload] = {}
UNLOADED_MODULES: dict[str, Exception] = {}
"""Modules of overloads that could not be loaded with this release, with the error."""
# Families that load only once someone has imported the library module that they serve.
_unloaded = {
    f"scipy.{module.name}": f"{scipy.__name__}.{module.name}"
    for module in pkgutil.iter_modules(scipy.__path__)
} | {
    "scipy.sparse.csgraph": "autodiff.overloads.scipy.sparse.csgraph",
    "scipy.sparse.linalg": "autodiff.overloads.scipy.sparse.linalg",
    "numpy.random": "autodiff.overloads.numpy.random",
    "statistics": "autodiff.overloads.python.statistics",
}
_modules_when_checked = 0


def overload(
    *originals: Any, reason: Reason | None = None, always: bool = False
) -> Callable[[F], F]:
    """Use the decorated function for these callables when an argument is tracked.

    Name those of NumPy and SciPy by their dotted names: one that this release lacks is skipped.
    A callable that is written in Python needs a `reason`. With `always`, the overload is used in
    followed code whatever the arguments: a solver's callback may close over watched values.
    """
    found = [private(x) if isinstance(x, str) else x for x in originals]
    present = {id(x): x for x in found if not isinstance(x, Missing | None)}

    def add(function: F) -> F:
        for original in present.values():
            assert id(original) not in OVERLOADS, f"{original} has two overloads"
            entry = OVERLOADS[id(original)] = Overload(original, function, always, reason)
            # NumPy sometimes calls what is behind its own dispatcher.
            OVERLOADS[id(getattr(original, "_implementation", original))] = entry
            OVERLOADS[id(_behind_array_api(original))] = entry
        return function

    return add


def overload_each(
    owner: str,
    names: str,
    function: Callable[..., Any],
    *,
    reason: Reason | None = None,
    always: bool = False,
) -> None:
    """Overload these members of a module or a class. `function` gets the original first."""
    for name in names.split():
        original = private(f"{owner}.{name}")
        overload(original, reason=reason, always=always)(partial(function, original))


def _behind_array_api(original: Any) -> Any:
    """With SCIPY_ARRAY_API=1, a public function may wrap the one that SciPy itself calls."""
    inner = getattr(original, "__wrapped__", None)
    if inspect.isfunction(inner) and inspect.isfunction(original):
        if original.__code__.co_filename.endswith("_support_alternative_backends.py"):
            return inner
    return original


def lookup(original: Any) -> Overload | None:
    return OVERLOADS.get(id(original)) or (OVERLOADS.get(id(original)) if catch_up() else None)


def catch_up() -> bool:
    """Load the overloads of the modules that were imported since the last call."""
    global _modules_when_checked
    if len(sys.modules) == _modules_when_checked:
        return False
    for library, family in list(_unloaded.items()):
        if library in sys.modules:
            unfollowed(_all_or_nothing, _load_family, family)
            _unloaded.pop(library, None)  # another thread may have been faster
    if not any(library in sys.modules for library in list(_unloaded)):
        _modules_when_checked = len(sys.modules)
    return True


def _load_family(name: str) -> None:
    load_package(importlib.import_module(name))


def _all_or_nothing(load: Callable[[str], Any], name: str) -> None:
    """Load overloads, and undo that after an error or Ctrl-C, so that it can be repeated."""
    tables: list[dict[Any, Any]] = [OVERLOADS, default_registry.rules]
    before, modules = list(map(set, tables)), set(sys.modules)
    try:
        load(name)
    except BaseException:
        for table, known in zip(tables, before):
            for key in table.keys() - known:
                del table[key]
        for module in sorted(sys.modules.keys() - modules, reverse=True):
            if module.startswith(("autodiff.overloads.", "gradients.")):
                package, _, attribute = module.rpartition(".")
                vars(sys.modules[package]).pop(attribute, None)
                del sys.modules[module]
        raise


def load_package(package: ModuleType) -> None:
    """Import each module of overloads. The callables of one that fails are followed or refused."""
    for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
        name = f"{package.__name__}.{module.name}"
        if name not in _unloaded.values():
            try:
                _all_or_nothing(importlib.import_module, name)
            except (AttributeError, ImportError) as error:
                UNLOADED_MODULES[name] = error


def invoke(entry: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = entry.function
    if "out" in kwargs and "out" not in inspect.signature(function).parameters:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
        return deliver(invoke(entry, args, kwargs), out)
    for monitor in context.monitors if entry.reason == "solver" else ():
        args, kwargs = monitor.solver_arguments(entry.original, args, kwargs)
    try:
        if entry.translate is None:
            result = function(*args, **kwargs)
        else:
            own_args, own_kwargs = entry.translate(args, kwargs)
            result = function(*own_args, **own_kwargs)
    except (ArithmeticError, LookupError, RuntimeError, ValueError):
        if is_tracing():  # if the caller catches this, its path depends on them
            replace_tensors((args, kwargs), concretise)
        raise
    except AttributeError as error:
        if _is_of_private_attribute(error):
            raise remembered(lacking(f"SciPy's private {error.name}")) from error
        raise
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        with suppress(ValueError):  # a compiled function may have no signature
            inspect.signature(entry.original).bind(*args, **kwargs)  # the caller's own mistake
        unsupported(f"This form of {name_of(entry.original)} ({str(error).partition('() ')[2]})")
    return in_order_of(entry.original, args, kwargs, result) if entry.asks_order else result


def _is_of_private_attribute(error: AttributeError) -> bool:
    """Whether an overload missed a private attribute of one of SciPy's objects."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_overload = frame.f_globals.get("__name__", "").startswith(scipy.__name__)
    of_scipy = any(cls.__module__.startswith("scipy.") for cls in type(error.obj).__mro__)
    return in_overload and of_scipy and str(error.name).startswith("_")


def deliver(result: Any, out: Any) -> Any:
    """`result`, written into `out` if there is one."""
    if out is None or result is NotImplemented:
        return result
    if np.shape(out) != np.shape(result):
        raise ValueError(f"out has shape {np.shape(out)}, but the result has {np.shape(result)}")
    assign(out, ..., result)
    return out


def unsupported(what: str, way_out: str = "") -> NoReturn:
    """Refuse a call, or one of its options, by name."""
    raise remembered(
        refusal(
            f"{what} cannot be differentiated.",
            way_out or ways_out_of_compiled_code(calling_sites()),
        )
    )


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if name is None:
        return f"This {type(function).__name__}"
    module = getattr(function, "__module__", None) or "builtins"
    public = ".".join(takewhile(lambda part: not part.startswith("_"), module.split(".")))
    return name if public in ("", "builtins") else f"{public}.{name}"
