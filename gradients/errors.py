"""Refusals: what happened, on which line of the user's code, and what to do about it."""

import ast
import linecache
import os
import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from gradients.origins import (
    ENGINE,
    INSTALLED,
    INSTRUMENTED,
    NUMERIC,
    USER,
    Origin,
    file_origin,
    is_users_own,
)


class AutodiffError(Exception):
    """A refusal: raised instead of returning a gradient that could be wrong.

    The message gives the reason, the line of your code, and the way out.

    Examples:
        >>> try:
        ...     ad.grad(np.sin)(1)
        ... except ad.AutodiffError as error:
        ...     print(error)
        A source of dtype int64 has no gradient: integers and booleans are discrete.
        ...
        Use floats: write 2.0 for 2, or x.astype(float).
    """

    __module__ = "autodiff"

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class AutodiffTypeError(AutodiffError, TypeError):
    """A refusal that is also a TypeError."""


class AutodiffValueError(AutodiffError, ValueError):
    """A refusal that is also a ValueError."""


class AutodiffRuntimeError(AutodiffError, RuntimeError):
    """A refusal that is also a RuntimeError."""


class AutodiffKeyError(AutodiffError, KeyError):
    """A refusal that is also a KeyError."""


_ALSO: dict[type | None, type[AutodiffError]] = {
    None: AutodiffError,
    TypeError: AutodiffTypeError,
    ValueError: AutodiffValueError,
    RuntimeError: AutodiffRuntimeError,
    KeyError: AutodiffKeyError,
}

Site = tuple[CodeType, int]
"""A code object and a bytecode offset: cheap to take for every operation."""


class Line(NamedTuple):
    """A line of source code."""

    filename: str
    number: int
    function: str

    @classmethod
    def at(cls, site: Site) -> "Line":
        code, offset = site
        number = next((n for start, end, n in code.co_lines() if start <= offset < end), None)
        return cls(code.co_filename, number or code.co_firstlineno, code.co_name)

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.number).strip()
        place = f"{_short_name(self.filename)}:{self.number}, in {self.function}"
        return f"{place}:  {text}" if text else place


def _short_name(filename: str) -> str:
    """A notebook's cell goes by its number, as in IPython's own tracebacks."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    cell = shell and shell.compile.format_code_name(filename)
    return str(cell[1]) if cell else os.path.basename(filename)


def calling_frame(beyond: Origin = NUMERIC) -> FrameType:
    """The innermost frame whose origin is nearer to the user than `beyond`."""
    frame = sys._getframe(1)
    while file_origin[frame.f_code.co_filename] <= beyond and frame.f_back is not None:
        frame = frame.f_back
    return frame


def relay_at(frame: FrameType) -> Callable[..., Any]:
    """A function that makes a call from the line of `frame`, which logs and warnings then name."""
    relay = lambda callee, /, *args, **kwargs: callee(*args, **kwargs)
    code = frame.f_code
    place: Any = {"co_filename": code.co_filename, "co_firstlineno": frame.f_lineno}
    return FunctionType(relay.__code__.replace(co_name=code.co_name, **place), frame.f_globals)


def calling_site(beyond: Origin = NUMERIC) -> Site:
    frame = calling_frame(beyond)
    return frame.f_code, frame.f_lasti


def calling_sites() -> list[Site]:
    """The user's own line, then the line inside a library if the trouble is down there."""
    return with_users_line([calling_site(ENGINE)])


def with_users_line(sites: list[Site]) -> list[Site]:
    """`sites`, after the user's line that is running now, unless one of them is the user's own."""
    if any(is_users_own(code.co_filename) for code, _ in sites):
        return sites
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    frame = next((x for x in frames if is_users_own(x.f_code.co_filename)), None)
    frame = frame or calling_frame(INSTALLED)
    user = frame.f_code, frame.f_lasti
    return sites if user in sites or file_origin[user[0].co_filename] != USER else [user, *sites]


def called_at(site: Site) -> str | None:
    """The function that is called at `site`, as the source spells it."""
    code, offset = site
    first, last, start, end = next(islice(code.co_positions(), offset // 2, None), [None] * 4)
    if first is None or last is None or start is None:
        return None
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    try:
        call = ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return ast.unparse(call.func) if isinstance(call, ast.Call) else None


def ways_to_a_derivative(sites: list[Site]) -> str:
    """What to do about a call that has none, at the first of `sites`: the user's line."""
    name = id(sites[0][0]) in INSTRUMENTED and called_at(sites[0])  # else it calls a transform
    wrap = f"call ad.differences({name}) in its place" if name else "wrap it with ad.differences"
    return (
        f"To differentiate this one call by central differences, {wrap}.\n"
        "To give it an exact derivative, wrap it with ad.custom_gradient."
    )


def ways_out_of_compiled_code(sites: list[Site]) -> str:
    constant = "To hold it constant, pass its arguments through ad.stop_gradient."
    return f"{ways_to_a_derivative(sites)}\n{constant}"


def refusal(
    reason: str, way_out: str, *, also: type | None = None, sites: list[Site] | None = None
) -> AutodiffError:
    """The error to raise. It names `sites`, or else the lines that are running now.

    `also` makes it a builtin exception too. Use that only for misuse of our own interface:
    libraries catch TypeError and ValueError to choose another code path.
    """
    lines = [
        f"  {Line.at(site)}" for site in (with_users_line(sites) if sites else calling_sites())
    ]
    return _ALSO[also]("\n".join([reason, *lines, way_out]))


def lacking(name: str) -> AutodiffError:
    """The refusal of a call that needs a name which this release of NumPy or SciPy has dropped."""
    return refusal(
        f"The derivative of this call needs {name}, which the installed release lacks.",
        "Upgrade autodiff-tape, install an earlier release of that library, "
        "or wrap the call with ad.differences or ad.custom_gradient.",
    )
