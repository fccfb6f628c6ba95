"""Binary operators in followed code.

Python would run the operators of a library's class, such as a sparse matrix, without their
overloads, and would leave a fresh array plain.
"""

import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.follow.escape import hides_tensors
from autodiff.follow.holders import doubt_holder
from autodiff.follow.scalars import current, lifted_scalars
from autodiff.overloads.dispatch import FOREIGN, call_special, reflects_first
from autodiff.overloads.operators import BINARY, operate_with, operator_primitive, update
from autodiff.overloads.standins.base import (
    STAND_INS,
    is_array,
    is_needed,
    lifted,
    lifted_if_owned,
    operate,
)
from autodiff.overloads.standins.subclasses import original
from autodiff.overloads.tools import spelled
from autodiff.tape import Tensor, as_operand, concretise, fast_paths, lift, raw_value, unlift
from autodiff.tape.arguments import ATOMS, claimed, replace_tensors, scan
from autodiff.tape.context import context

_NUMBERS = (ATOMS | {Tensor, np.int64, np.complex128}) - {str, bytes}
_FORMATTERS = (str.__mod__, bytes.__mod__)
_SEQUENCES = (list, tuple)
_BUILTIN = ATOMS | {list, tuple, dict, set}


def _operator(name: str, in_place: bool) -> Callable[[Any, Any], Any]:
    plain = getattr(operator, f"__{'i' * in_place}{name}__")
    own_methods = [f"__i{name}__"] * in_place + [f"__{name}__"]

    def hook(left: Any, right: Any, /) -> Any:
        if lifted_scalars:
            left, right = current(left), current(right)
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return plain(left, right)
        follower = context.follower
        if follower is None:
            return plain(left, right)
        if follower.tracer and (isinstance(left, str | list | deque) or isinstance(right, list)):
            return follower.tracer.captures.perform(
                plain, (left, right), {}, partial(mixed, follower)
            )
        return mixed(follower, left, right)

    def mixed(follower: Any, left: Any, right: Any, /) -> Any:
        if name == "mod" and getattr(type(left), "__mod__", None) in _FORMATTERS:
            if follower.tracer is not None:
                follower.tracer.captures.spelled([right])
            return spelled(right, plain(left, replace_tensors(right, concretise)))
        left, right = lift(left), lift(right)
        for operand in (left, right) if context.owned else ():
            follower.instrument_class(type(operand))
            if type(operand) in follower.holders:
                doubt_holder(operand)
        if in_place and follower.tracer is not None and isinstance(left, list | deque | dict | set):
            follower.tracer.captures.edit(left)
        if STAND_INS[type(left)] or STAND_INS[type(right)]:
            left, right = lifted_if_owned(left), lifted_if_owned(right)
            if is_array(left) and is_array(right):
                if not in_place and reflects_first(left, right, f"__r{name}__"):
                    if is_needed((left, right), scan((left, right))):
                        result = call_special(lifted(right), f"__r{name}__", left)
                        if result is not NotImplemented:
                            return result
                if in_place and follower.tracer is not None and STAND_INS[type(left)]:
                    follower.tracer.captures.edit(left)
                result = operate(plain, left, right)
                return original(result) if in_place else result
        if type(left) is np.ndarray and type(right) in _SEQUENCES and scan(right):
            right = as_operand(right)
        elif type(right) is np.ndarray and type(left) in _SEQUENCES and not in_place and scan(left):
            left = as_operand(left)
        elif not (_is_numeric(left) and _is_numeric(right)):
            result = _by_library(follower, left, right, own_methods, f"__r{name}__")
            if result is not NotImplemented:
                return result
            if FOREIGN[type(left)] or FOREIGN[type(right)]:
                if isinstance(left, np.ndarray | np.generic) and hides_tensors([right]):
                    return _with_foreign(name, in_place, left, right)
            elif _is_array(left) and not _outranks_arrays(right):
                right = follower.as_array(right)
            elif _is_array(right) and not any(hasattr(type(left), m) for m in own_methods):
                left = follower.as_array(left)
        if in_place:
            return unlift(plain(left, right))
        return claimed([plain(left, right)])

    return hook


def _with_foreign(name: str, in_place: bool, left: Any, right: Any) -> Any:
    """NumPy would convert `right` unfollowed, unless it overrides the ufunc."""
    result = NotImplemented
    if in_place and type(left) in (np.ndarray, Tensor) and isinstance(left, np.ndarray):
        result = update(BINARY[name], left, right)
    if result is NotImplemented:
        result = operate_with(name, left, right)
    if result is NotImplemented:
        return getattr(operator, f"__{name}__")(left, right)
    return unlift(result)


def _by_library(follower: Any, left: Any, right: Any, own: list[str], reflected: str) -> Any:
    """The result, if Python would ask a method of NumPy's or SciPy's first. Else NotImplemented."""
    follower.instrument_class(type(right))
    if not _is_numeric(left):
        method = next((name for name in own if hasattr(type(left), name)), None)
        if method is not None:
            return follower.operate(left, method, right)
    if _is_numeric(right) or (_is_array(left) and not _outranks_arrays(right)):
        return NotImplemented
    if _is_array(left) and getattr(type(right), "__array_ufunc__", None) is not None:
        return NotImplemented  # the ufunc dispatches
    return follower.operate(right, reflected, left)


def _is_numeric(value: Any) -> bool:
    return type(value) in _BUILTIN or isinstance(value, Tensor) or _is_array(value)


def _is_array(value: Any) -> bool:
    """Whether NumPy's own operators serve it: not a subclass, and not a Python number."""
    kind = type(raw_value(value) if isinstance(value, Tensor) else value)
    return kind is np.ndarray or issubclass(kind, np.generic)


def _outranks_arrays(value: Any) -> bool:
    """Whether an array on the left leaves the operation to `value`."""
    kind = type(value)
    if hasattr(kind, "__array_ufunc__"):
        return True
    return hasattr(kind, "__array_priority__") or not hasattr(kind, "__array__")


def _hooks(name: str) -> dict[str, Callable[[Any, Any], Any]]:
    primitive = operator_primitive(name, BINARY[name])
    in_place = _operator(name, in_place=True)
    rebinding = fast_paths.binary(primitive, in_place)

    def updating(left: Any, right: Any, /) -> Any:
        writes = type(raw_value(left) if type(left) is Tensor else left) is np.ndarray
        return in_place(left, right) if writes else rebinding(left, right)

    return {
        name: fast_paths.binary(primitive, _operator(name, in_place=False)),
        f"i{name}": updating,
    }


OPERATORS = {name: hook for operation in BINARY for name, hook in _hooks(operation).items()}
