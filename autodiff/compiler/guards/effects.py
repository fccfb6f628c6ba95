"""Which calls a replay may leave out, among those that are neither followed nor in the journal.

Only those that are known to compute from their arguments alone. Anyone else's Python is followed,
so these are in NumPy, SciPy, the engine, or a few modules of the standard library.
"""

import decimal
import inspect
import io
import logging
import operator
import os
import pprint
import random
import re
import sys
import threading
import warnings
from collections import defaultdict, deque
from contextvars import ContextVar
from functools import _lru_cache_wrapper, lru_cache, partial
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.overloads.private import private
from autodiff.overloads.table import name_of
from autodiff.tape import walker
from gradients.errors import calling_frame
from gradients.origins import (
    ENGINE,
    FOLLOWED,
    INSTALLED,
    NUMERIC,
    STANDARD,
    Origin,
    file_origin,
    origin_of,
    package_of,
)

_PURE_MODULES = frozenset(
    """builtins math cmath operator _operator itertools functools _functools collections
    _collections copy copyreg dataclasses typing numbers abc _abc enum re contextlib string inspect
    types textwrap fractions decimal statistics bisect _bisect heapq _heapq weakref _weakref json
    struct _struct hashlib _hashlib zlib array pprint reprlib ast tokenize keyword unicodedata
    posixpath contextvars _contextvars warnings _warnings _py_warnings importlib random
    _random""".split()  # noqa: SIM905
)
_EXCEPTIONS = frozenset(
    map(id, (print, input, exec, eval, globals, breakpoint, warnings.warn, warnings.warn_explicit))
) | frozenset(map(id, (pprint.pprint, pprint.pp, random.SystemRandom, np.seterr, np.random.seed)))
_FILTERS = set(map(id, (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)))
_PURE_ROOMS = (
    "tape",
    "transforms",
    "overloads",
    "follow",
    "compiler",
    "devices",
    "debug",
    "testing.problem",
    "wrapper",
)
_FILE_MODULES = ("scipy.io", "scipy.datasets", "numpy.lib.npyio", "numpy.lib.format")
_FILE_WORDS = re.compile(r"file|fname|^fid$|^dump$")
_EDITS = frozenset(
    """append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse
    rotate update setdefault add discard""".split()  # noqa: SIM905
)
_LEVELS = {logging.Logger.debug: logging.DEBUG, logging.Logger.info: logging.INFO}
_QUESTIONS = frozenset(
    {os.getenv, np.get_printoptions, logging.Logger.getEffectiveLevel, logging.Logger.isEnabledFor}
)
_IGNORE_CONTENTS = frozenset(
    map(id, (len, id, callable, isinstance, issubclass, type, super, range))
) | {id(getattr(inspect, f"is{kind}")) for kind in ("class", "function", "method", "module")}
# Warnings that depend on no numbers. Like those of followed code, the recording shows them.
_BY_TYPES = (np.exceptions.ComplexWarning, DeprecationWarning, FutureWarning)
_IN_MEMORY = (io.StringIO, io.BytesIO)
_LOOK_UPS = ("get", "items", "keys", "values")
_MOVE = frozenset(
    map(id, (getattr, setattr, object.__setattr__, isinstance, type, SimpleNamespace))
)
_MAKE_TEXT = frozenset(map(id, (str, repr, ascii, format, str.format, str.format_map))) | frozenset(
    map(id, (np.array2string, np.array_str, np.array_repr, pprint.pformat))
)
_PATH_TEXT = ("join", "split", "splitext", "basename", "dirname", "normpath", "isabs")

_error_state = private("numpy._core.umath._extobj_contextvar")
error_state = _error_state.get if _error_state else object
"""Returns the same object for as long as `np.geterr()` stays, in a twentieth of the time."""


def stops_at_errors() -> bool:
    """Whether NumPy is set to act on floating-point errors, which compiled code does not notice."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def decimal_settings() -> tuple[int, str]:
    settings = decimal.getcontext()
    return settings.prec, settings.rounding


def of_call(callee: Any, args: Any, kwargs: Any) -> str | None:
    """Why this call has to be made every time, if it has to. A second line names a way out."""
    who, given = origin_of(callee), (*args, *kwargs.values())
    is_container_method = getattr(callee, "__objclass__", None) in (list, dict, set, deque)
    if is_container_method or callee is logging.getLogger or _only_names_a_file(callee):
        return None
    is_mro = type(callee) is BuiltinMethodType and callee.__name__ == "mro"
    if is_mro or any(callee is kind for kind in _IN_MEMORY):
        return None
    if callee is warnings.warn and is_librarys_call():
        return None  # NumPy's and SciPy's own, such as a deprecation: the recording issues it
    of_cache = getattr(callee, "__objclass__", None) is _lru_cache_wrapper  # as `cache_clear`
    if of_cache or id(callee) in _EXCEPTIONS or not _is_pure(callee, who, given):
        return f"it calls {name_of(callee)}"
    # These read the system's entropy where `draws` does not see it.
    reseeds = getattr(callee, "__name__", "") == "seed"
    if reseeds or callee is random.Random or callee is np.random.RandomState:
        if all(seed is None for seed in given[reseeds:]):
            return (
                f"it calls {name_of(callee)} without a seed\n"
                "Pass one, or use np.random.default_rng()."
            )
    if who is NUMERIC and any(type(x) is str and x in ("now", "today") for x in given):
        return "it reads the clock\nUse time.time()."
    if callee is np.errstate and _asks_to_stop(given):
        if "call" in kwargs and is_librarys_call():
            return None  # how `solve` raises LinAlgError, which our own does too
        return (
            "it asks NumPy to raise floating-point errors\n"
            "Test the result with np.isfinite instead."
        )
    if id(callee) in _FILTERS and any(type(x) is str and x == "error" for x in given):
        kinds = [x for x in given if issubclass(type(x), type)]
        is_seen = any(kind in _BY_TYPES or origin_of(kind) in FOLLOWED for kind in kinds)
        if not (is_seen or is_librarys_call()):
            return "it turns warnings into errors\nTest for the condition instead."
    return None


def is_packages_call() -> bool:
    """Whether the followed code that is running is an installed package's."""
    return file_origin[calling_frame(ENGINE).f_code.co_filename] == INSTALLED


def is_librarys_call() -> bool:
    """Whether the followed code that is running is NumPy's or SciPy's."""
    return file_origin[calling_frame(ENGINE).f_code.co_filename] == NUMERIC


def _is_pure(callee: Any, who: Origin, given: tuple[Any, ...]) -> bool:
    if who is STANDARD:
        return package_of(callee) in _PURE_MODULES
    if who is NUMERIC:
        named = any(issubclass(type(x), str | bytes | os.PathLike | io.IOBase) for x in given)
        return not (named and takes_a_file(callee))
    if who is ENGINE:
        package, _, rest = str(getattr(callee, "__module__", "")).partition(".")
        if type(callee) is FunctionType:  # a public name hides its room
            package, _, rest = callee.__globals__["__name__"].partition(".")
        return package != "autodiff" or not rest or rest.startswith(_PURE_ROOMS)
    return who in FOLLOWED


@lru_cache(maxsize=1024)
def takes_a_file(callee: Any) -> bool:
    """Whether a callable of NumPy's or SciPy's is for files, by its module, name or parameters."""
    if str(getattr(callee, "__module__", "")).startswith(_FILE_MODULES):
        return True
    source = inspect.unwrap(callee.__new__ if isinstance(callee, type) else callee)
    code = getattr(source, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return any(map(_FILE_WORDS.search, (getattr(callee, "__name__", ""), *names)))


def _asks_to_stop(modes: Any) -> bool:
    return any(type(mode) is str and mode not in ("ignore", "warn") for mode in modes)


def may_call_back(callee: Any) -> bool:
    """Whether this callable of the standard library may call a function that it is given."""
    if origin_of(callee) is not STANDARD or callee is partial:
        return False
    return callee is defaultdict or package_of(callee) not in ("builtins", "collections")


def edits_its_owner(callee: Any) -> bool:
    owner = getattr(callee, "__objclass__", None)
    return owner in (list, dict, set, deque) and callee.__name__ in _EDITS


def stream_in_memory(callee: Any, args: Any, kwargs: Any) -> Any:
    """The StringIO or BytesIO that this call reads or writes, if any."""
    if callee is print:
        stream = kwargs.get("file")
    else:
        stream = args[0] if args and package_of(callee) == "_io" else None
    if any(stream is x for x in (sys.stdout, sys.stderr)):
        return None
    return stream if type(stream) in _IN_MEMORY else None


def only_moves(callee: Any, args: Any) -> bool:
    """Whether this call passes on what it is given, or what a dict holds, without reading it."""
    if callee is dict:
        return not args
    if getattr(callee, "__objclass__", None) is dict and callee.__name__ in _LOOK_UPS:
        return args[0] is not sys.modules and walker.ATOMS.issuperset(map(type, args[1:2]))
    return id(callee) in _MOVE


def after_error(error: Exception) -> str:
    """The effect of a call that has failed, in case the function catches that."""
    return f"it goes on after a {type(error).__name__}\nTest for that case with `if` instead."


def makes_text(callee: Any) -> bool:
    return id(callee) in _MAKE_TEXT


def ignores_contents(callee: Any) -> bool:
    return id(callee) in _IGNORE_CONTENTS


def deciding_query(callee: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    """A function and its arguments, such that while its answer stays the call may be left out."""
    if callee is np.geterr or (
        callee is np.seterr and not _asks_to_stop((*args, *kwargs.values()))
    ):
        return np.geterr, ()
    if args and args[0] is sys.modules and callee in (dict.get, operator.contains):
        return getattr(sys.modules, "get" if callee is dict.get else "__contains__"), args[1:]
    if _only_looks_up(callee):
        return partial(callee, **kwargs) if kwargs else callee, args
    level = _LEVELS.get(callee) if type(callee) is FunctionType else None
    if level is not None and not args[0].isEnabledFor(level):
        return logging.Logger.isEnabledFor, (args[0], level)
    return None


def _only_looks_up(callee: Any) -> bool:
    """Whether it is a cheap question about the state of the process."""
    if type(callee) is not FunctionType:
        return callee is ContextVar.get or callee is threading.get_ident
    if callee.__globals__.get("__name__") in (os.path.__name__, "genericpath"):
        return callee.__name__ not in _PATH_TEXT
    is_dispatch = callee.__code__.co_qualname == "singledispatch.<locals>.dispatch"
    return is_dispatch or callee in _QUESTIONS


def _only_names_a_file(callee: Any) -> bool:
    if isinstance(callee, type):
        return issubclass(callee, PurePath)
    return getattr(callee, "__qualname__", "").startswith("PurePath")
