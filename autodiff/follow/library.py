"""Calls from followed code into NumPy, SciPy, the standard library and compiled modules.

With nothing tracked among the arguments, the library runs as it is. Otherwise the call goes to
its overload; failing that, its Python source is followed; failing that, it is refused.
"""

import builtins
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from autodiff.follow import standard
from autodiff.follow.escape import check_escape, hides_tensors
from autodiff.follow.holders import doubt_compiled_call
from autodiff.overloads.dispatch import FOREIGN, is_foreign, override_function
from autodiff.overloads.opaque import call_plain, call_traced
from autodiff.overloads.python.numbers import to_float
from autodiff.overloads.python.replacements import REPLACEMENTS
from autodiff.overloads.spies import call_foreign
from autodiff.overloads.standins.base import is_needed
from autodiff.overloads.standins.subclasses import Subclass, without_class
from autodiff.overloads.table import Overload, invoke, lookup, name_of
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import (
    Tensor,
    as_entry,
    as_operand,
    assign,
    concretise,
    concretise_shape,
    concretise_unguarded,
    fast_paths,
    is_watched,
    lift,
    link,
    pytrees,
    same_bytes,
    snapshot,
    wrap,
)
from autodiff.tape.arguments import Holds, claimed, replace_tensors, scan
from autodiff.tape.context import (
    context,
    lifting,
    note_effect,
    present_follower,
    remembered,
    unfollowed,
)
from gradients import default_registry
from gradients.errors import calling_sites, refusal, ways_out_of_compiled_code
from gradients.origins import (
    COMPILED,
    FOLLOWED,
    NUMERIC,
    STANDARD,
    Origin,
    has_python_constructor,
    origin_of,
    package_of,
)

_CONTAINERS = (list, dict, set, str, tuple)
_METHODS_OF_UFUNCS: dict[Any, str] = {np.absolute: "__abs__", np.negative: "__neg__"}
_NAMED = (type, FunctionType, BuiltinMethodType, np.ufunc, type(np.sum))
_DESCRIPTORS = (MethodDescriptorType, WrapperDescriptorType)


def replacement(callee: Any, origin: Origin) -> Callable[..., Any]:
    if id(callee) in REPLACEMENTS:
        return REPLACEMENTS[id(callee)]
    entry = lookup(callee)
    if entry is None and origin is STANDARD:
        usual = standard.replacement(callee)
        of_class = callee.__objclass__ if type(callee) is WrapperDescriptorType else None
        if of_class is float:
            return partial(_call_float_slot, callee)
        return partial(_call_slot, callee.__name__, usual) if of_class is object else usual
    if not isinstance(callee, np.ufunc):
        usual = partial(_call, callee, origin, entry)
        return fast_paths.array(usual) if callee is np.array else usual
    found = partial(_call_ufunc, callee, "__call__")
    return fast_paths.for_ufunc(callee, found) if entry is None and not callee.signature else found


def is_permanent(callee: Any) -> bool:
    """Whether it lives as long as the process, and its `replacement` never changes."""
    if lookup(callee) is not None:
        return True
    name = callee.__name__ if type(callee) in _NAMED else ""
    if type(callee) is np.ufunc:
        return name in default_registry
    return vars(builtins).get(name) is callee or vars(np).get(name) is callee


def _call_slot(name: str, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A special method of `object`, which would see a stand-in's own class."""
    if args and type(args[0]) is Subclass:
        return Subclass.__call_method__(name, *args, **kwargs)
    return usual(*args, **kwargs)


def _call_float_slot(slot: Any, /, *args: Any) -> Any:
    """A special method such as `float.__mul__`, which would not take a Tensor for a float."""
    result = slot(*map(concretise_unguarded, args))  # Python's own error, or NotImplemented
    if result is NotImplemented or Tensor not in map(type, args):
        return result
    owner, *others = (to_float(x) if isinstance(x, float) else x for x in args)
    if slot is float.__float__:
        return owner
    return getattr(owner if type(owner) is Tensor else wrap(owner), slot.__name__)(*others)


def source_of(callee: Any) -> Callable[..., Any]:
    return partial(_call, callee, origin_of(callee), None)


def is_bound(method: Any) -> bool:
    return method.__self__ is not None and not isinstance(method.__self__, (ModuleType, type))


def bound_method(method: Any) -> Callable[..., Any]:
    """A method of a compiled class, such as `X.dot` or `np.add.at`."""
    owner, name = method.__self__, method.__name__
    if type(owner) in _CONTAINERS and not lifting and name != "sort":
        return method
    if isinstance(owner, np.ufunc) and name != "resolve_dtypes":
        return partial(_call_ufunc, owner, name)
    if isinstance(owner, np.ndarray | np.generic):
        if name == "__array_namespace__":
            return method
        if type(method) is BuiltinMethodType or name == "__setitem__":
            return partial(_call_array_method, method)
        return method if lift(owner) is owner else getattr(lift(owner), name)
    for base in type(owner).__mro__:  # past the overrides, if it came from super()
        unbound: Any = vars(base).get(name)
        if type(unbound) in _DESCRIPTORS and unbound.__get__(owner) == method:
            return MethodType(present_follower().resolve(unbound), owner)
    return partial(_call, method, COMPILED, None)


def _call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is Tensor and method == "__call__" and not kwargs:
        return call_ufunc(ufunc, method, *args)
    objects: list[Any] = []
    holds = scan((*args, *kwargs.values()), objects)
    if _meets_foreign(objects, holds):
        return call_ufunc(ufunc, method, *args, **kwargs)
    if objects and hides_tensors(objects):
        if len(args) == 1 and method == "__call__" and not kwargs and _is_one_object(args[0]):
            name = _METHODS_OF_UFUNCS.get(ufunc, ufunc.__name__)
            if hasattr(args[0], name):
                return context.follow(getattr(args[0], name))()
        args = _arrays_for(args)
        holds = scan((args, kwargs))
    if holds >= Holds.TRACED:
        return call_ufunc(ufunc, method, *args, **kwargs)
    if lifting and ufunc.ntypes == 1 and "O" in ufunc.types[0]:  # made by np.frompyfunc
        _before_unfollowed(ufunc, args, kwargs, calls_back=True)
    return call_plain(getattr(ufunc, method), args, kwargs)


def _meets_foreign(objects: list[Any], holds: Holds) -> bool:
    """Whether a foreign array is among `objects`, and the call involves a Tensor that matters."""
    foreign = [x for x in objects if FOREIGN[type(x)]]
    if not foreign:
        return False
    return is_needed(foreign, holds) or hides_tensors(foreign)


def _is_one_object(value: Any) -> bool:
    """Whether a ufunc would call a method of it, as it does for a sparse matrix."""
    try:
        len(value)
    except TypeError:
        return not hasattr(value, "__array__") and not hasattr(value, "__array_ufunc__")
    return False


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, taint = lift(method.__self__), context.follower and context.follower.taint
    if taint and taint.may_parse(method, [owner], {}):
        return taint.parse(method, partial(_call_array_method, method, *args, **kwargs))
    objects: list[Any] = []
    holds = scan((owner, *args, *kwargs.values()), objects)
    if objects and _meets_foreign(objects, holds):
        return Subclass.__call_method__(method.__name__, owner, *args, **kwargs)
    if type(owner) is np.ndarray and owner.dtype.hasobject:
        if method.__name__ != "astype" or not scan((owner,)):
            return lift(method(*args, **kwargs))
    elif not isinstance(owner, Tensor) and holds < Holds.TRACED:
        return call_plain(method, args, kwargs)
    return getattr(Tensor, method.__name__)(owner, *args, **kwargs)


def _arrays_for(values: Any) -> Any:
    """Arguments, with each object that NumPy would convert through `__array__` converted."""

    def convert(value: Any) -> Any:
        if type(value) in (list, tuple):
            items = _arrays_for(value)
            return value if all(a is b for a, b in zip(items, value)) else type(value)(items)
        kind = type(value)
        if not hasattr(kind, "__array__") or hasattr(kind, "__array_function__"):
            return value
        if context.follower is None or origin_of(kind) not in FOLLOWED:
            return value  # NumPy's and SciPy's own classes mean something to their functions
        return context.follower.as_array(value)

    return tuple(map(convert, values))


def _call(callee: Any, origin: Origin, entry: Overload | None, /, *args: Any, **kwargs: Any) -> Any:
    if context.follower is None:  # a callback of code that is not followed
        return callee(*args, **kwargs)
    tracer, taint = context.tracer, context.follower.taint
    if taint is not None and taint.may_parse(callee, args, kwargs):
        return taint.parse(callee, partial(_call, callee, origin, entry, *args, **kwargs))
    if entry is not None and tracer is not None:
        tracer.captures.whole([*args, *kwargs.values()])  # overloads are not followed
    if entry is not None and entry.always:
        result = invoke(entry, *_for_solver(callee, args, kwargs))
        if result is not NotImplemented:
            return result
        entry = None
    objects: list[Any] = []
    holds = scan((*args, *kwargs.values()) if kwargs else args, objects)
    if entry is not None and holds is Holds.WATCHED and not objects:  # the usual case
        result = invoke(entry, args, kwargs)
        if result is not NotImplemented:
            return result
        entry = None
    elif tracer is not None and (entry is None or holds < Holds.TRACED):
        tracer.captures.call(callee, args, kwargs)
    if origin is STANDARD:
        if objects and entry and package_of(callee) in ("math", "cmath") and hides_tensors(objects):
            args = tuple(map(as_entry, args))
            holds = scan(args)
        result = invoke(entry, args, kwargs) if holds and entry else NotImplemented
        return callee(*args, **kwargs) if result is NotImplemented else result

    if objects and (origin is NUMERIC or entry) and any(map(is_foreign, objects)):
        if _meets_foreign(objects, holds):
            result = _call_on_foreign(callee, args, kwargs)
            if result is not NotImplemented:
                return result
    hidden = holds < Holds.WATCHED and bool(objects) and hides_tensors(objects)
    if hidden and entry is not None:
        args, objects = _arrays_for(args), []
        holds = scan((*args, *kwargs.values()), objects)
        hidden = holds < Holds.WATCHED and hides_tensors(objects)
    if holds < Holds.TRACED and not hidden:
        if origin is COMPILED:
            _before_unfollowed(callee, args, kwargs, calls_back=False)
        if holds is Holds.PLAIN:
            if objects and tracer is not None:
                tracer.captures.read(objects)
            return claimed([unfollowed(callee, *args, **kwargs)])
        return call_plain(callee, args, kwargs)

    result = NotImplemented if entry is None else invoke(entry, args, kwargs)
    if result is NotImplemented and holds == Holds.TRACED and not hidden:
        if tracer is not None and origin is NUMERIC:
            result = call_traced(callee, args, kwargs)
    if result is not NotImplemented:
        return result
    source = getattr(callee, "_implementation", callee)  # behind NumPy's dispatcher
    if type(source) is FunctionType or (
        isinstance(source, type) and has_python_constructor(source)
    ):
        return context.follower.source(source)(*args, **kwargs)
    _before_unfollowed(callee, args, kwargs, calls_back=hidden)
    if holds < Holds.TRACED:
        return call_plain(callee, args, kwargs)
    return _call_compiled(callee, args, kwargs)


def _for_solver(callee: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A solver converts its start and its bounds. What it passes on in `args` keeps its class."""
    if not any(map(is_foreign, (*args, *kwargs.values()))) or origin_of(callee) is not NUMERIC:
        return args, kwargs
    named = {name: x if name == "args" else _converted(x) for name, x in kwargs.items()}
    return tuple(map(_converted, args)), named


def _converted(value: Any) -> Any:
    """The numbers of a subclass's stand-in, or of a vector such as a Series that holds Tensors."""
    if type(value) is Subclass:
        return without_class(value)
    is_vector = is_foreign(value) and getattr(value, "ndim", None) == 1
    return as_operand(value) if is_vector and hides_tensors([value]) else value


def _call_on_foreign(callee: Any, args: Any, kwargs: Any) -> Any:
    """An override; or the overload, if only the numbers matter; or else the library's source."""
    result = override_function(callee, args, kwargs)
    if result is not NotImplemented:
        return result
    if getattr(callee, "__objclass__", None) is np.ndarray:
        return Subclass.__call_method__(callee.__name__, *args, **kwargs)
    return call_foreign(callee, args, kwargs)


def _before_unfollowed(callee: Any, args: Any, kwargs: Any, calls_back: bool) -> None:
    """Arrays among the arguments are dealt with. Those behind objects are not."""
    if context.owned:
        objects = [callee]
        scan((*args, *kwargs.values()), objects)
        check_escape(callee, "is compiled code", objects)
        if origin_of(callee) is COMPILED:
            doubt_compiled_call(callee)
    if calls_back:
        note_effect(f"{name_of(callee)} is compiled code that may call back into Python")


def _call_compiled(callee: Any, args: Any, kwargs: Any) -> Any:
    """Compiled code gets plain copies, if that loses no gradient or custom_gradient supplies it."""
    tensors: list[tuple[Tensor, Any]] = []

    def copied(tensor: Tensor) -> Any:
        data = concretise(tensor)
        tensors.append((tensor, snapshot(data)))
        return tensors[-1][1]

    args, kwargs = replace_tensors((args, kwargs), copied)
    watched = [tensor for tensor, _ in tensors if is_watched(tensor)]
    name = name_of(callee)
    if watched and context.leaked is None:
        raise remembered(
            refusal(
                f"{name} is compiled code, so the gradient of its argument would be lost.",
                ways_out_of_compiled_code(calling_sites()),
            )
        )
    result = unfollowed(callee, *args, **kwargs)
    numbers = np.ndarray | np.generic | float | complex | int
    if watched and not all(isinstance(part, numbers) for part in pytrees.flatten(result)[0]):
        context.leaked.extend(watched)  # type: ignore[union-attr] # bytes, say, keep no link

    def linked(value: Any) -> Any:
        """Tied to the arguments by an operation without a rule, to refuse a higher derivative."""
        inexact = isinstance(value, np.ndarray | np.generic | float | complex)
        if not watched or not inexact or np.result_type(value).kind not in "fc":
            return value
        return link(name, watched, [wrap(value)], {})[0]

    for tensor, given in tensors:
        if type(given) is np.ndarray and not same_bytes(given, concretise_shape(tensor)):
            assign(tensor, ..., linked(given))
    return pytrees.map_leaves(linked, result) if watched else result
