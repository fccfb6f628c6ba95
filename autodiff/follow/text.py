"""Taint tracking for text and rounded numbers that were made of watched values.

Printing a value loses no gradient. Parsing that text does, and so does finding a cached result
under it. Both raise a doubt (see `tape.doubts`). The checks start once such text has been made.
"""

import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from autodiff.tape import MANY_DIGITS, Tensor, is_watched, raise_doubt, raw_value, walker
from autodiff.tape.context import context
from autodiff.tape.extend import Recorder, node_of
from gradients.origins import COMPILED, origin_of, package_of

_PARSING_PACKAGES = frozenset(
    {"ast", "decimal", "fractions", "json", "locale", "pandas", "tomllib"}
)
_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}
_TABLES = (dict, OrderedDict, defaultdict)
_LOOK_UPS = frozenset({"get", "pop", "setdefault", "__getitem__"})
_NUMBER = re.compile(r"\d+\.?\d*(?:[eE][-+]?\d+)?")
_WIDTHS = 0.0, 2e-4  # text may have all of a number's digits, or about four
_DIGEST = 8  # the least length of a hash, in characters or digits


class TextTaint:
    """The text and rounded numbers that followed code has made of watched values so far."""

    def __init__(self) -> None:
        self.tapes: dict[Recorder, None] = {}
        self.has_text = self._parsing = self._digested = False
        self._digits: set[str] = set()
        self._rounded: set[float] = set()

    def note(self, tensor: Tensor, digits: Any) -> None:
        """`digits` is text made of `tensor`, or its rounded numbers."""
        self.tapes.update(dict.fromkeys(getattr(node_of(tensor), "recorders", ())))
        if np.asarray(digits).dtype.kind in "SU":
            self.has_text = True
            self._digits.update(*(_NUMBER.findall(str(x)) for x in np.ravel(digits)))
        else:
            self._rounded.update(np.abs(np.ravel(digits)).tolist())

    def digest(self, value: Any) -> None:
        """`value` is being hashed. If it is tainted, any long key may be so from now on."""
        self._digested = self._digested or self._is_tainted(value)

    def may_parse(self, callee: Any, args: Any, kwargs: Any) -> bool:
        """Whether a call that is not followed has to go through `parse`."""
        if (callee is np.array_equal or callee is np.allclose) and len(args) >= 2:
            self.compared(*args[:2])
        given = [*args, *kwargs.values()][:1]
        return self.has_text and not self._parsing and any(map(_is_text, given))

    def parse(self, callee: Any, call: Callable[[], Any]) -> Any:
        """Make a call that was given text. Compiled code may keep the numbers to itself."""
        try:
            self._parsing = True
            result = [call()]
        finally:
            self._parsing = False
        if _holds_constant_numbers(result[0]) or origin_of(callee) is COMPILED:
            self.doubt_parsing()
        return result.pop()

    def looked_up(self, mapping: Any, key: Any, found: Any) -> Any:
        """`found` is what `mapping` held under `key`."""
        if self._is_tainted(key) and _holds_constant_numbers(found):
            self._doubt_key((mapping, key) if isinstance(mapping, dict) else None)
        return found

    def compared(self, left: Any, right: Any) -> None:
        """Two values are being tested for equality."""
        if left is not right and self._is_tainted(left) and self._is_tainted(right):
            self._doubt_key()

    def _is_tainted(self, key: Any) -> bool:
        for part in walker.walk([[key]], walker.items):
            for item in walker.items(part) or [part]:
                if self._digested and type(item) in (str, bytes, int) and len(repr(item)) > _DIGEST:
                    return True
                if self._rounded and not self._rounded.isdisjoint(_floats_in(item)):
                    return True
                for x in _numbers_in(item):
                    if x in self._digits or ("." in x and float(x) in self._rounded):
                        return True
        return False

    def doubt_parsing(self) -> None:
        for width in _WIDTHS:
            raise_doubt(
                list(self.tapes),
                "Text was made of a watched value, and this line reads numbers from text, so the "
                "result depends on the arguments in a way that the tape cannot see.",
                "Pass the numbers themselves, or give this step a derivative with "
                "ad.custom_gradient.",
                width,
            )

    def _doubt_key(self, entry: tuple[Any, Any] | None = None) -> None:
        for width in _WIDTHS:
            raise_doubt(
                list(self.tapes),
                "This line finds a stored result by the digits of a watched value, so the result "
                "depends on the arguments in a way that the tape cannot see.",
                "Use the value itself as the key, or clear the cache before differentiating.",
                width,
                isolated=True,
                entry=entry,
            )


def format_value(value: Any, conversion: str = "", spec: str = "") -> str:
    """One field of an f-string."""
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)


def checked(callee: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """`replacement` for a callee that is not followed, with a check if that parses or looks up.

    A callee is resolved before its arguments are, and those may make the first text.
    """
    owner = type(getattr(callee, "__self__", None))
    if owner is list:
        return replacement  # `append`, in each iteration of a loop
    if owner in _TABLES:
        return (
            partial(_look_up, callee, replacement) if callee.__name__ in _LOOK_UPS else replacement
        )
    if callee is float or callee is complex or package_of(callee) in _PARSING_PACKAGES:
        return partial(_parse, callee, replacement)
    return replacement


def _look_up(callee: Any, method: Callable[..., Any], /, *args: Any) -> Any:
    taint = context.follower and context.follower.taint
    if taint and args:
        return taint.looked_up(callee.__self__, args[0], method(*args))
    return method(*args)


def _parse(callee: Any, replacement: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    taint = context.follower and context.follower.taint
    if taint and taint.may_parse(callee, args, kwargs):
        return taint.parse(callee, partial(replacement, *args, **kwargs))
    return replacement(*args, **kwargs)


def _is_text(value: Any) -> bool:
    """Whether `value` has digits in it, or is a file that may."""
    while type(value) in (list, tuple) and value:
        value = value[-1]
    if isinstance(value, str | bytes):
        text = os.fsdecode(value)
        return bool(re.search(r"(?<![\w])\.?\d", text)) or os.path.isfile(text)
    if type(value) is np.ndarray:
        return value.dtype.kind in "SUT"
    return isinstance(value, os.PathLike) or hasattr(type(value), "read")


def _numbers_in(text: Any) -> list[str]:
    text = text.decode("latin-1") if isinstance(text, bytes) else text
    return _NUMBER.findall(text) if isinstance(text, str) else []


def _floats_in(value: Any) -> list[float]:
    """The magnitudes in a key. A small integer is in too many keys to count."""
    if isinstance(value, bytes):
        return [] if len(value) % 8 else np.abs(np.frombuffer(value)).tolist()
    if not isinstance(value, float | int | np.number | np.ndarray) or is_watched(value):
        return []
    numbers = np.ravel(raw_value(value) if isinstance(value, Tensor) else value)
    if numbers.dtype.kind not in "iufc":
        return []
    return [x for x in np.abs(numbers).tolist() if type(x) is float or x >= MANY_DIGITS]


def _holds_constant_numbers(value: Any) -> bool:
    """Whether there are numbers in `value`, none of them watched. Text of 3.0 may parse as 3."""
    found = False
    # A Tensor that an earlier recording has left leads to its recorders, and so to watched values.
    inside = lambda part: None if type(part) is Tensor else walker.parts(part)
    for part in walker.walk([[value]], inside):
        for item in walker.items(part) or [part]:
            if is_watched(item):
                return False
            is_array = isinstance(item, np.ndarray) and item.dtype.kind in "fcV"
            found = found or is_array or (isinstance(item, Number) and type(item) is not bool)
    return found
