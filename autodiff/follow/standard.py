"""Calls into the standard library. It is left alone, except where a value could get away."""

import collections
import copy
import dataclasses
import inspect
import itertools
import operator
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np

from autodiff.follow.escape import check_escape, owned_within
from autodiff.follow.source import is_instrumented
from autodiff.overloads.python.functional import chain_from_iterable
from autodiff.overloads.table import name_of
from autodiff.tape import (
    Tensor,
    borrow,
    concretise_or_refuse,
    concretise_unguarded,
    duplicate,
    fingerprinted,
    lift,
    unlift,
)
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import captures, context, lifting
from gradients.errors import calling_frame
from gradients.origins import ENGINE, package_of

# These read the bytes of an array or a float, and so cannot take even a constant Tensor.
_DIGESTS = frozenset(
    "_blake2 _hashlib _md5 _sha1 _sha2 _sha256 _sha3 _sha512 hashlib".split()  # noqa: SIM905
)
_READ_MEMORY = _DIGESTS | frozenset(
    "_io _struct array base64 binascii decimal fractions io json marshal zlib".split()  # noqa: SIM905
)
# These copy whole objects, or run them where nothing is followed.
_SEND = frozenset(
    "_pickle _thread concurrent multiprocessing pickle shelve threading".split()  # noqa: SIM905
)
_LOG = ("debug", "info", "warning", "warn", "error", "exception", "critical", "fatal", "log")
_COPY_RECORDS = (id(dataclasses.asdict), id(dataclasses.astuple))
_READ_THEIR_CALLER = frozenset(
    map(id, (super, locals, globals, vars, dir, eval, exec, breakpoint, sys._getframe))
) | frozenset(map(id, (inspect.currentframe, inspect.stack, warnings.warn, collections.namedtuple)))


def replacement(callee: Any) -> Callable[..., Any]:
    """What is called in the place of `callee`. It depends on whether `lifting` is empty."""
    package = package_of(callee)
    if callee is warnings.warn and context.tracer is not None:
        return partial(_log, callee)
    if id(callee) in _READ_THEIR_CALLER:
        if context.tracer is not None:
            context.tracer.captures.call(callee, (), {})
            if callee is vars or callee is dir:
                return _vars if callee is vars else _dir
        if context.owned and callee in (eval, exec):
            frame = calling_frame(ENGINE)
            check_escape(callee, "is not followed", frame.f_globals, dict(frame.f_locals))
        return callee
    if package == "logging" and getattr(callee, "__name__", "") in _LOG:
        return partial(_log, callee)
    if package in _READ_MEMORY or any(callee is x for x in (memoryview, bytes, bytearray)):
        return partial(_call_reading_memory, callee)
    if type(callee) is type(len) and callee == itertools.chain.from_iterable:
        return chain_from_iterable
    if callee is copy.deepcopy:
        return _deepcopy
    if package in _SEND or id(callee) in _COPY_RECORDS or type(callee) is operator.methodcaller:
        return partial(_call_sending, callee)
    if lifting and (package != "logging" or context.tracer is not None):
        return partial(_call, callee, package not in ("builtins", "collections"))
    return callee


def _call(callee: Any, may_call_back: bool, /, *args: Any, **kwargs: Any) -> Any:
    if context.tracer is not None:
        context.tracer.captures.call(callee, args, kwargs)
    if may_call_back and context.owned and callee is not partial:
        callbacks = [x for x in (*args, *kwargs.values()) if _is_unfollowed(x)]
        check_escape(callee, "is not followed", callbacks)
    if callee is dict and args and type(args[0]) in (list, tuple):
        args = (list(map(lift, args[0])), *args[1:])  # each pair may be an owned array
    return lift(callee(*args, **kwargs))


def _log(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Handlers keep records and send them away, so those get plain values."""
    if context.tracer is not None:
        context.tracer.captures.call(callee, args, kwargs)
    args, kwargs = replace_tensors((args, kwargs), concretise_unguarded)
    if callee is warnings.warn and len(args) == 3:
        args, kwargs = args[:2], kwargs | {"stacklevel": args[2]}
    caller = calling_frame(ENGINE)
    ours = takewhile(lambda step: step[0] is not caller, walk_stack(sys._getframe()))
    return callee(*args, **kwargs | {"stacklevel": kwargs.get("stacklevel", 1) + len(list(ours))})


def _vars(*args: Any) -> Any:
    if args:
        captures().attribute(args[0], "__dict__")
    return vars(*args) if args else calling_frame(ENGINE).f_locals


def _dir(*args: Any) -> list[str]:
    if args and context.tracer is not None:
        context.tracer.captures.listed(args[0])
    return dir(*args) if args else sorted(calling_frame(ENGINE).f_locals)


def _is_unfollowed(value: Any) -> bool:
    code = getattr(value, "__code__", None) if inspect.isroutine(value) else None
    return callable(value) and not isinstance(value, type) and not (code and is_instrumented(code))


def _call_reading_memory(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    makes_key = callee is bytes or package_of(callee) in _DIGESTS

    def plain(tensor: Tensor) -> Any:
        data = (fingerprinted if makes_key else concretise_or_refuse)(
            tensor, f"handed to {name_of(callee)}"
        )
        return data if makes_key else borrow(tensor)

    if makes_key and context.follower is not None and context.follower.taint is not None:
        context.follower.taint.digest(args)
    args, kwargs = replace_tensors((args, kwargs), plain)
    return _call(callee, False, *args, **kwargs)


def _call_sending(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    check_escape(callee, "is not followed", args, kwargs)
    return _call(callee, False, *args, **kwargs)


def _deepcopy(x: Any, memo: dict[int, Any] | None = None) -> Any:
    """The copy of an owned array is a copy of its Tensor, wherever it lies in `x`."""
    memo = {} if memo is None else memo
    for array, tensor in owned_within([unlift(x)]):
        if type(array) is not np.ndarray:
            check_escape(copy.deepcopy, "is not followed", array)
        elif id(array) not in memo:
            memo[id(array)] = duplicate(tensor)
    return _call(copy.deepcopy, False, unlift(x), memo)
