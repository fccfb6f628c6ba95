"""The Follower: what each callee becomes during one outermost followed call."""

import re
from collections.abc import Callable
from functools import _lru_cache_wrapper, partial
from traceback import walk_tb
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any
from weakref import CallableProxyType

import numpy as np

from autodiff.follow import hooks, library, numba, swaps
from autodiff.follow.caches import call_cached
from autodiff.follow.escape import check_escape
from autodiff.follow.holders import holds_memory
from autodiff.follow.source import INSTRUMENTED, instrumented_code, is_instrumented
from autodiff.follow.text import TextTaint, checked
from autodiff.overloads import pandas
from autodiff.overloads.standins.base import STAND_INS
from autodiff.overloads.standins.subclasses import Subclass, construct
from autodiff.overloads.table import lookup, name_of
from autodiff.tape import Tensor, lift, protocols
from autodiff.tape.context import captures, context, lifting, release_owned, unfollowed
from gradients.errors import (
    AutodiffError,
    calling_frame,
    calling_sites,
    refusal,
    ways_out_of_compiled_code,
    ways_to_a_derivative,
)
from gradients.origins import (
    ENGINE,
    FOLLOWED,
    NUMERIC,
    Origin,
    constructor_origin,
    is_generated,
    is_users_own,
    numba_kernel,
    origin_of,
    package_of,
)

_WRONG_TYPE = re.compile(r"has incorrect type .*, got (autodiff\.)?Tensor\)")  # Cython's words

Resolved = dict[int, tuple[Any, Any]]

_PERMANENT: tuple[Resolved, Resolved] = {}, {}
"""What each eager call's `Follower.resolved` starts from."""


def follow(function: Callable[..., Any], overloads: bool = True) -> Callable[..., Any]:
    """`function`, with its calls followed. Without `overloads`, its own overload is passed by."""

    def run(follower: protocols.Follower, args: Any, kwargs: Any) -> Any:
        callee = follower.resolve(function) if overloads else library.source_of(function)
        return lift(callee(*args, **kwargs))

    def followed(*args: Any, **kwargs: Any) -> Any:
        outer = context.follower
        if outer is not None and outer.tracer is context.tracer:
            return run(outer, args, kwargs)
        follower = Follower()
        try:
            context.follower = follower
            return run(follower, args, kwargs)
        except Exception as error:
            hidden = _refusal_behind(error)
            if hidden is None:
                raise
            raise hidden from None
        finally:
            context.follower = outer
            try:
                follower.finish()
            except KeyboardInterrupt:
                follower.finish()
                raise

    return followed


def _refusal_behind(error: BaseException) -> BaseException | None:
    """Our refusal, if a library answered it with an error of its own."""
    if isinstance(error, AutodiffError):
        return None
    if isinstance(error, TypeError) and _WRONG_TYPE.search(str(error)):
        frames = [x for x, _ in walk_tb(error.__traceback__) if is_instrumented(x.f_code)]
        sites = [(x.f_code, x.f_lasti) for x in frames if is_users_own(x.f_code.co_filename)]
        return refusal(
            "A watched value, or an array made beside one, reached compiled code that takes only "
            f"plain arrays ({error}).",
            ways_out_of_compiled_code(sites[-1:] or calling_sites()),
            sites=sites[-1:],
        )
    cause = error.__cause__ or error.__context__
    while cause is not None and not isinstance(cause, AutodiffError):
        cause = cause.__context__
    return cause if any(cause is tape.refusal for tape in context.recorders) else None


def _only_calls_its_owner(method: Any) -> bool:
    """Whether it is `owner.__call__`, and not that of a base class."""
    return method.__name__ == "__call__" and method == method.__self__.__call__


class Follower(protocols.Follower):
    """Resolves callees, and remembers what it has instrumented, for one outermost followed call."""

    def __init__(self) -> None:
        self.tracer = context.tracer
        self.classes: set[type] = set()
        # Classes with a property or operator that cannot be followed, and the reason.
        self.sourceless: dict[type, tuple[FunctionType, str]] = {}
        # By id: a callee, kept alive so that its id stays its own, and what it became.
        # The second table serves while loads are inspected: see `hooks.lifting`.
        first, second = _PERMANENT if self.tracer is None else ({}, {})
        self.resolved: tuple[Resolved, ...] = first.copy(), second.copy()
        # Classes with a `__getattribute__` of their own, and that method.
        self.intercepting: dict[type, FunctionType] = {}
        # By id: a function, its code and defaults as they were, and its clone.
        self._clones: dict[int, tuple[Any, ...]] = {}
        self.holders: set[type] = set()  # classes that may read an owned array unseen
        self.taint: TextTaint | None = None
        self._evaluates = False
        self._swapped: list[FunctionType] = []
        self._memos: dict[Any, dict[Any, Any]] = {}
        if self.tracer is not None:
            hooks.inspect_loads()

    def finish(self) -> None:
        for function in self._swapped:
            swaps.restore(function, self)
        release_owned()

    def note_text(self, tensor: Any, digits: Any) -> None:
        """Text or rounded numbers were made of a watched value. Watch out for their return."""
        if self.taint is None:
            self.taint = TextTaint()
            hooks.inspect_loads()
        self.taint.note(tensor, digits)
        if self._evaluates and self.taint.has_text:
            self.taint.doubt_parsing()

    def resolve(self, callee: Any) -> Any:
        """What followed code calls in the place of `callee`."""
        if type(callee) is MethodType and type(callee.__self__) is Tensor and self.tracer is None:
            if callee.__name__ != "__array__":
                return callee
        clone = self._clones.get(id(callee))
        if clone and clone[1] is callee.__code__ and clone[2] is callee.__defaults__:
            return clone[3]  # networkx replaces a function's code at its first call
        resolved = self.resolved[is_lifting := bool(lifting)]
        known = resolved.get(id(callee))
        if known is not None:
            return known[1]
        kind = type(callee)
        if kind is MethodType:
            owner = callee.__self__
            self.instrument_class(owner if isinstance(owner, type) else type(owner))
            return MethodType(self.resolve(callee.__func__), owner)
        if kind is FunctionType:
            code = callee.__code__
            if id(code) in INSTRUMENTED and callee not in swaps.SWAPPED and callee.__code__ is code:
                if self.tracer is not None:
                    self.tracer.captures.function(callee)
                    return self._offered(callee, callee)
                return callee  # made by followed code, perhaps one in each iteration of a loop
        elif kind is MethodWrapperType and _only_calls_its_owner(callee):
            return self.resolve(callee.__self__)
        elif kind in (BuiltinMethodType, MethodWrapperType) and library.is_bound(callee):
            return checked(callee, library.bound_method(callee))
        elif issubclass(kind, partial) and kind.__call__ is partial.__call__:
            return partial(self.resolve(callee.func), *callee.args, **callee.keywords)
        elif kind is staticmethod:
            return self.resolve(callee.__func__)
        elif kind is CallableProxyType:
            return self.resolve(callee.__call__)
        elif not callable(callee):
            return callee  # Python raises its own error
        elif type(kind.__call__) is FunctionType and not isinstance(callee, type):
            if origin_of(callee) is not ENGINE and not (lookup(callee) or numba_kernel(callee)):
                return self.resolve(MethodType(kind.__call__, callee))
        origin = origin_of(callee)
        found = self._resolve(callee, origin)
        if callee is eval:  # it reads its caller's frame, so it cannot be replaced
            self._evaluates = True
            if self.taint is not None and self.taint.has_text:
                self.taint.doubt_parsing()
        if kind is FunctionType and origin in FOLLOWED:
            found = self._offered(callee, found)
            self._clones[id(callee)] = callee, callee.__code__, callee.__defaults__, found
        elif callee is not eval and callee is not exec:  # what they can reach is checked each time
            resolved[id(callee)] = callee, found
            if self.tracer is None and origin not in FOLLOWED and library.is_permanent(callee):
                _PERMANENT[is_lifting][id(callee)] = callee, found
        return found

    def _offered(self, function: FunctionType, usual: Any) -> Any:
        loops = None if self.tracer is None else self.tracer.loops
        return usual if loops is None else loops.offered(function, usual)

    def _resolve(self, callee: Any, origin: Origin) -> Any:
        if origin is ENGINE and lookup(callee) is None:
            if self.tracer is not None:
                self.tracer.captures.engine(callee)
            return callee
        if id(callee) in hooks.OPERATOR_FUNCTIONS:
            return hooks.OPERATOR_FUNCTIONS[id(callee)]
        if pandas.is_pandas_code(callee):
            return self._of_library(callee, partial(pandas.call, callee))
        if (found := numba.replacement(callee)) is not None:
            return found
        if type(callee) is _lru_cache_wrapper and origin is not NUMERIC:
            return partial(call_cached, callee, self._memos.setdefault(callee, {}))
        if origin in FOLLOWED and lookup(callee) is None:
            source = self.source(callee)
            origin = constructor_origin(callee) if isinstance(callee, type) else origin
            if origin in FOLLOWED:
                return source
        return self._of_library(callee, library.replacement(callee, origin))

    def _of_library(self, callee: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
        usual = checked(callee, replacement)
        if self.tracer is None or usual is callee:  # the latter reads its caller's frame
            return usual
        return partial(_perform, callee, usual)

    def source(self, callee: Any) -> Any:
        """A Python function or class, running its own source."""
        if isinstance(callee, type):
            self.instrument_class(callee)
            if self.tracer is not None:
                self.tracer.captures.constructor(callee)
            return partial(construct, callee) if STAND_INS[callee] is Subclass else callee
        if is_generated(callee):
            if self.tracer is not None:
                self.tracer.captures.function(callee)
            return callee
        code = self._code_for(callee)
        if isinstance(code, str):
            return partial(_call_unfollowed, callee, code)
        clone = FunctionType(
            code, callee.__globals__, callee.__name__, callee.__defaults__, callee.__closure__
        )
        clone.__kwdefaults__, clone.__qualname__ = callee.__kwdefaults__, callee.__qualname__
        return clone

    def _code_for(self, function: FunctionType) -> CodeType | str:
        """The instrumented code of a function that is about to run, or why it has none."""
        code = instrumented_code(swaps.unswapped_code(function), function.__globals__)
        if context.scope is not None:
            context.scope.called[function] = None
        if self.tracer is not None:
            self.tracer.captures.function(function)
            if isinstance(code, str):
                self.tracer.effect(
                    f"{name_of(function)} cannot be followed: {code}\nDefine it in a file."
                )
        return code

    def instrument_class(self, cls: type) -> None:
        """From now on, follow the methods of `cls` that Python calls by itself."""
        if cls in self.classes:
            return
        self.classes.add(cls)
        if cls in (object, type, FunctionType, ModuleType):
            return
        if holds_memory(cls):
            self.holders.add(cls)
        if origin_of(cls) not in (*FOLLOWED, NUMERIC) or package_of(cls) == "pandas":
            return
        if context.scope is not None and "<locals>" in cls.__qualname__:
            context.scope.roots.append(cls)  # no name may lead to it, and caches keep it alive
        for related in (*cls.__bases__, type(cls), *swaps.descriptor_classes(cls)):
            self.instrument_class(related)
            if related in self.sourceless:
                self.sourceless[cls] = self.sourceless[related]
        load = next(x for base in cls.__mro__ if (x := vars(base).get("__getattribute__")))
        if type(load) is FunctionType and origin_of(load) in FOLLOWED:
            self.intercepting[cls] = load
        for function in swaps.implicit_methods(cls):
            if origin_of(function) in (*FOLLOWED, NUMERIC) and not is_generated(function):
                if (why := self.instrument(function)) is not None:
                    self.sourceless[cls] = function, why

    def instrument(self, function: FunctionType) -> str | None:
        """From now on, follow `function` whoever calls it. Returns why not, if it cannot be."""
        code = self._code_for(function)
        if isinstance(code, str):
            return code
        self._swapped.append(function)
        swaps.swap(function, code, self)
        return None

    def load(self, owner: Any, name: str) -> Any:
        """`owner.name`, with its class's own `__getattribute__` followed."""
        try:
            return self.resolve(self.intercepting[type(owner)])(owner, name)
        except AttributeError:
            if not hasattr(type(owner), "__getattr__"):
                raise
        return type(owner).__getattr__(owner, name)

    def operate(self, owner: Any, special: str, *args: Any) -> Any:
        """Run a special method of a library's class. NotImplemented leaves it to Python."""
        method = getattr(type(owner), special, None)
        if type(method) is FunctionType and (
            origin_of(method) is NUMERIC or lookup(method) or pandas.is_pandas_code(method)
        ):
            return self.resolve(method)(owner, *args)
        self.instrument_class(type(owner))
        return NotImplemented

    def as_array(self, value: Any) -> Any:
        """What the `__array__` of an object returns, which may be a Tensor; or else the object."""
        method = getattr(type(value), "__array__", None)
        if pandas.is_pandas_object(value):
            return value
        if type(method) is FunctionType and origin_of(method) is not ENGINE:
            if library.hides_tensors([value]) or self.tracer is not None:
                return lift(self.source(method)(value))
            if method in swaps.SWAPPED:  # called by NumPy, it could return a Tensor
                return unfollowed(np.asarray, value)
        return value

    def sees_caller(self) -> bool:
        """Whether the code that called into the engine is instrumented code."""
        return is_instrumented(calling_frame(ENGINE).f_code)

    def advice(self) -> str:
        """Why a value could leak here although calls are being followed."""
        frame = calling_frame(ENGINE)
        code = frame.f_code
        if is_instrumented(code):
            if is_users_own(code.co_filename):
                return "Compute this with NumPy, or give it a derivative with ad.custom_gradient."
            return ways_to_a_derivative(calling_sites())
        for suspect in (frame, calling_frame()):  # NumPy's own code, then whoever called it
            why = instrumented_code(suspect.f_code, suspect.f_globals)
            if isinstance(why, str):
                return (
                    f"{suspect.f_code.co_qualname} was not followed, because {why}. "
                    "Put this code in a function, in a file or a notebook cell."
                )
        return (
            f"{code.co_qualname} was not followed, because compiled code or the standard "
            "library called it. Wrap it in ad.differentiable."
        )


def _perform(callee: Any, usual: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return captures().perform(callee, args, kwargs, usual)


def _call_unfollowed(function: FunctionType, why: str, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tuple(map(lift, args)), {name: lift(value) for name, value in kwargs.items()}
    check_escape(function, f"was not followed, because {why}", function, args, kwargs)
    return lift(function(*args, **kwargs))
