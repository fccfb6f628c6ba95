"""What a call becomes: a handler's code, an inlined function, or a library's Program."""

import inspect
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.compiler.loops.frontend import (
    arrays,
    builtins,
    draws,
    flow,
    indexing,
    library,
    numerics,
    objects,
    prelude,
)
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.programs import call_library, full_index
from autodiff.compiler.loops.frontend.scopes import Closure
from autodiff.compiler.loops.frontend.values import Either, Handler, Method, is_array, is_static
from autodiff.compiler.loops.ir import Unstageable
from autodiff.compiler.loops.numbers import kind_of
from autodiff.overloads.table import lookup, name_of
from autodiff.wrapper import Transformed
from gradients.origins import ENGINE, FOLLOWED, NUMERIC, origin_of, package_of
from gradients.primitive import Primitive

Inline = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

assert builtins  # it fills the table of handlers
_PRELUDE = {id(function): own for function, own in prelude.FUNCTIONS.items()}
_TRANSPARENT = ("jit", "differentiable")  # transforms that only run their function


def call(t: Context, inline: Inline, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    kind = type(callee)
    again = lambda function, *first: t.call(function, *first, *args, **kwargs)
    if kind is Either:
        return flow.cases(t, again, callee)
    if kind is Method:
        return again(callee.function, callee.owner)
    if kind is Closure or (kind is FunctionType and _is_followed(callee)):
        return inline(callee, args, kwargs)
    if kind in (MethodType, BuiltinMethodType) and type(callee.__self__) in draws.GENERATORS:
        return again(draws.method(callee.__self__, callee.__name__))
    if kind is MethodType and not objects.is_librarys(callee.__self__):
        return again(callee.__func__, t.imported(callee.__self__))
    if kind is BuiltinMethodType and type(callee.__self__) in (list, dict, deque, np.ndarray):
        return again(objects.attribute(t, t.imported(callee.__self__), callee.__name__))
    if kind is BuiltinMethodType and callee == np.add.at:
        return again(Handler(_add_at))
    if kind is partial:
        given = {name: t.imported(value) for name, value in callee.keywords.items()}
        return t.call(callee.func, *t.imported(callee.args), *args, **given | kwargs)
    if issubclass(kind, Transformed) and repr(callee).partition("(")[0] in _TRANSPARENT:
        return again(callee.__wrapped__)
    if (
        objects.is_instance(callee)
        and kind is not MethodType
        and origin_of(objects.class_of(callee)) in FOLLOWED
    ):
        if (
            result := objects.call_special(t, callee, "__call__", *args, **kwargs)
        ) is not NotImplemented:
            return result
    if issubclass(kind, type) and origin_of(callee) in FOLLOWED:
        return objects.instantiate(t, callee, args, kwargs)

    def on_options(*values: Any) -> Any:
        return _call_other(t, callee, values[: len(args)], dict(zip(kwargs, values[len(args) :])))

    return flow.cases(t, on_options, *args, *kwargs.values())


def _is_followed(function: FunctionType) -> bool:
    if function.__globals__ is vars(prelude):
        return id(function) not in library.HANDLERS
    return origin_of(function) in FOLLOWED and lookup(function) is None


def _call_other(t: Context, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    handler = callee.function if type(callee) is Handler else library.HANDLERS.get(id(callee))
    if isinstance(callee, type) and issubclass(callee, np.number | np.bool_):
        handler = partial(library.scalar_type, callee)
    elif handler is None and isinstance(callee, np.ufunc) and not callee.signature:
        handler = partial(_ufunc, callee)
    if handler is not None and _accepts(handler, t, *args, **kwargs):
        if (result := handler(t, *args, **kwargs)) is not NotImplemented:
            return result
    if (own := _PRELUDE.get(id(callee))) is not None and _accepts(own, *args, **kwargs):
        args = arrays.stored(t, args)
        if (result := t.call(own, *args, **kwargs)) is not NotImplemented:
            t.count()
            return result
    if type(callee) is Primitive and callee.builtin and not kwargs:
        return numerics.elementwise(t, callee.name, *args)
    if not is_static(callee):
        raise Unstageable("it calls a method in a way that is not known")
    origin = origin_of(callee)
    is_held = origin is ENGINE and getattr(callee, "__name__", "") == "stop_gradient"
    if origin is NUMERIC or is_held or package_of(callee) in ("math", "cmath"):
        return call_library(t, callee, args, kwargs)
    raise Unstageable(f"it calls {name_of(callee)}")


def _add_at(t: Context, a: Any, indices: Any, b: Any, /) -> Any:
    value = numerics.operand(t, b)
    if not is_array(a) or not np.can_cast(kind_of(value), a.dtype, "same_kind"):
        return NotImplemented
    indexing.write(t, arrays.stored(t, a), full_index(t, indices), value, add=True)
    return None


def _accepts(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    given = getattr(function, "args", ())
    try:
        _signature(getattr(function, "func", function)).bind(*given, *args, **kwargs)
    except TypeError:
        return False
    return True


_signature = cache(inspect.signature)


def _ufunc(ufunc: np.ufunc, t: Context, /, *args: Any, out: Any = None) -> Any:
    if len(args) == ufunc.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if len(args) != ufunc.nin or any(map(objects.is_instance, args)):
        return NotImplemented
    if out is None:
        return numerics.elementwise(t, ufunc, *args)
    if not is_array(out) or ufunc.nout != 1:
        return NotImplemented
    target, result = arrays.stored(t, out), numerics.elementwise(t, ufunc, *args)
    t.check(bool(np.can_cast(kind_of(result), target.dtype, "same_kind")), "a result does not fit")
    arrays.assign(t, target, result)
    return target
