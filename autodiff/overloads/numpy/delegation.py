"""The call of an argument's own method by functions such as `np.clip`.

NumPy 2.6 makes it from compiled code. Here it is made from Python, so that the method is followed.
"""

from contextlib import suppress
from inspect import isbuiltin
from typing import Any

from autodiff.overloads.private import private
from autodiff.overloads.python.replacements import REPLACEMENTS
from autodiff.tape.context import context

_wrapfunc = private("numpy._core.fromnumeric._wrapfunc")
_wrapit = private("numpy._core.fromnumeric._wrapit")


def _call_method(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(value, name):
        with suppress(TypeError):  # a method of that name with other parameters
            return getattr(value, name)(*args, **kwargs)
    return _wrapit(value, name, *args, **kwargs)


def _call_method_followed(*args: Any, **kwargs: Any) -> Any:
    follower = context.follower
    return (follower.source(_call_method) if follower else _wrapfunc)(*args, **kwargs)


if isbuiltin(_wrapfunc):
    REPLACEMENTS[id(_wrapfunc)] = _call_method_followed
