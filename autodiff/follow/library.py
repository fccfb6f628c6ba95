"""Calls from followed code into NumPy, SciPy, the standard library and compiled modules.

With nothing tracked among the arguments, the library runs as it is. Otherwise the call goes to
its overload; failing that, its Python source is followed; failing that, it is refused.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.follow.authors import Author, author, package_of
from autodiff.overloads.arguments import Holds, replace_tensors, scan
from autodiff.overloads.opaque import call_plain, call_traced
from autodiff.overloads.table import Overload, invoke, lookup, name_of
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import nests
from autodiff.tape.adoption import see
from autodiff.tape.context import context, remembered, unfollowed
from autodiff.tape.indexing import assign
from autodiff.tape.linking import link
from autodiff.tape.recording import same_bytes
from autodiff.tape.tensor import Tensor, data_of, is_watched, look, wrap
from gradients.errors import refusal

# Standard modules that read an array's memory, and so cannot take even a constant Tensor.
_READ_MEMORY = {"_hashlib", "hashlib", "_struct", "zlib", "json", "array", "fractions", "decimal"}


def stand_in(callee: Any, who: Author) -> Callable[..., Any]:
    entry = lookup(callee)
    if entry is None and who is Author.STANDARD:
        return _standard(callee)
    if isinstance(callee, np.ufunc):
        return partial(_call_ufunc, callee, "__call__")
    return partial(_call, callee, who, entry)


def source_of(callee: Any) -> Callable[..., Any]:
    return partial(_call, callee, author(callee), None)


def is_bound(method: Any) -> bool:
    return method.__self__ is not None and not isinstance(method.__self__, ModuleType | type)


def bound_method(method: Any) -> Callable[..., Any]:
    """A method of a compiled class, such as `X.dot` or `np.add.at`."""
    owner, name = method.__self__, method.__name__
    if isinstance(owner, np.ufunc) and name != "resolve_dtypes":
        return partial(_call_ufunc, owner, name)
    if isinstance(owner, np.ndarray | np.generic):
        return partial(_call_array_method, method)
    unbound = getattr(type(owner), name, None)
    if unbound is None or (package_of(unbound) == "builtins" and context.tracer is None):
        return method
    return MethodType(context.follower.resolve(unbound), owner)


def _standard(callee: Any) -> Callable[..., Any]:
    if package_of(callee) in _READ_MEMORY or callee is memoryview:
        return lambda *args, **kwargs: (
            callee if scan((args, kwargs)) != Holds.CONSTANT else partial(_plainly, callee)
        )(*args, **kwargs)
    if context.tracer is None or callee in (super, locals, globals, vars, dir, eval, exec):
        if context.tracer is not None:
            context.tracer.captures.call(callee, (), {})
        return callee  # some of these read their caller's frame

    def call(*args: Any, **kwargs: Any) -> Any:
        if context.tracer is not None:
            context.tracer.captures.call(callee, args, kwargs)
        return callee(*args, **kwargs)

    return call


def _plainly(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_plain(callee, args, kwargs)


def _call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if type(args[0] if args else None) is Tensor and method == "__call__" and not kwargs:
        return call_ufunc(ufunc, method, *args)
    objects: list[Any] = []
    holds = scan((args, kwargs), objects)
    if holds >= Holds.TRACED:
        return call_ufunc(ufunc, method, *args, **kwargs)
    return call_plain(getattr(ufunc, method), args, kwargs)


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner = see(method.__self__)
    if not isinstance(owner, Tensor) and scan((args, kwargs)) < Holds.TRACED:
        return call_plain(method, args, kwargs)
    return getattr(Tensor, method.__name__)(owner, *args, **kwargs)


def _call(callee: Any, who: Author, entry: Overload | None, /, *args: Any, **kwargs: Any) -> Any:
    if entry is not None and entry.always:
        result = invoke(entry, args, kwargs)
        if result is not NotImplemented:
            return result
        entry = None
    if context.tracer is not None and entry is None:
        context.tracer.captures.call(callee, args, kwargs)
    objects: list[Any] = []
    holds = scan((*args, *kwargs.values()), objects)
    if context.tracer is not None and entry is not None and holds < Holds.TRACED:
        context.tracer.captures.call(callee, args, kwargs)
    hidden = holds < Holds.WATCHED and bool(objects) and hides_tensors(objects)
    if holds < Holds.TRACED and not hidden:
        if who is not Author.STANDARD:
            return call_plain(callee, args, kwargs)
        if not holds:
            return callee(*args, **kwargs)

    result = NotImplemented if entry is None else invoke(entry, args, kwargs)
    if result is NotImplemented and who is Author.STANDARD:
        return callee(*args, **kwargs)
    if result is NotImplemented and holds == Holds.TRACED and not hidden:
        if context.tracer is not None and who is Author.NUMERIC:
            result = call_traced(callee, args, kwargs)
    if result is not NotImplemented:
        return result
    source = getattr(callee, "_implementation", callee)  # behind NumPy's dispatcher
    if type(source) is FunctionType or _is_python_class(source):
        return (context.follower.source(source))(*args, **kwargs)
    return _call_compiled(callee, args, kwargs)


def _is_python_class(callee: Any) -> bool:
    return isinstance(callee, type) and FunctionType in map(type, (callee.__init__, callee.__new__))  # type: ignore[misc]


def hides_tensors(objects: list[Any]) -> bool:
    """Whether objects hold Tensors, or are the user's callbacks, which may reach some."""
    seen: set[int] = set()
    while objects:
        value = objects.pop()
        if id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            if author(value) is not Author.NUMERIC:
                return True
        elif type(value) is MethodType:
            objects += value.__func__, value.__self__
        elif type(value) is partial:
            objects.append(value.func)
            if scan((value.args, value.keywords), objects):
                return True
        elif author(type(value)) is not Author.STANDARD or type(value) is SimpleNamespace:
            if callable(value) and author(type(value)) is Author.PYTHON:
                return True
            if scan(getattr(value, "__dict__", {}).values(), objects):
                return True
    return False


def _call_compiled(callee: Any, args: Any, kwargs: Any) -> Any:
    """Compiled code gets plain copies, if that loses no gradient or custom_gradient supplies it."""
    tensors: list[tuple[Tensor, Any]] = []

    def copied(tensor: Tensor) -> Any:
        data = look(tensor)
        tensors.append((tensor, data.copy("K") if type(data) is np.ndarray else data))
        return tensors[-1][1]

    args, kwargs = replace_tensors((args, kwargs), copied)
    watched = [tensor for tensor, _ in tensors if is_watched(tensor)]
    name = name_of(callee)
    if watched and context.escapes is None:
        raise remembered(
            refusal(
                f"{name} is compiled code, so the gradient of its argument would be lost.",
                "To give it a derivative, wrap it with ad.custom_gradient.\n"
                "To hold it constant, pass its arguments through ad.stop_gradient.",
            )
        )
    result = unfollowed(callee, *args, **kwargs)

    def linked(value: Any) -> Any:
        """Tied to the arguments by an operation without a rule, to refuse a higher derivative."""
        inexact = isinstance(value, np.ndarray | np.generic | float | complex)
        if not watched or not inexact or np.result_type(value).kind not in "fc":
            return value
        return link(name, watched, [wrap(value)], {})[0]

    for tensor, given in tensors:
        if type(given) is np.ndarray and not same_bytes(given, data_of(tensor)):
            assign(tensor, ..., linked(given))
    return nests.map_leaves(linked, result) if watched else result
