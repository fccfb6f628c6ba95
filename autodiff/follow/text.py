"""Text and rounded numbers that were made of watched values, and the ways they can come back.

Printing a value loses no gradient. Parsing that text does, and so does finding a cached result
under it. Both raise a doubt (see `tape.doubts`). Nothing here runs until such text has been made.
"""

import io
import os
import re
from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from autodiff.follow.authors import Author, author, package_of
from autodiff.tape import walker
from autodiff.tape.doubts import raise_doubt
from autodiff.tape.node import Recorder
from autodiff.tape.tensor import Tensor, is_watched, node_of

_PARSING_PACKAGES = frozenset({"ast", "decimal", "fractions", "json", "locale", "tomllib"})
_LOOK_UPS = frozenset({"get", "pop", "setdefault", "__getitem__"})
_NUMBER = re.compile(r"\d+\.?\d*(?:[eE][-+]?\d+)?")
_WIDTHS = 0.0, 2e-4  # text may have all of a number's digits, or about four
_SHORT = 2  # a number of so few characters is in any text


class Spellings:
    """What followed code has made of watched values so far."""

    def __init__(self) -> None:
        self.tapes: dict[Recorder, None] = {}
        self.has_text = False
        self._digits: set[str] = set()
        self._rounded: set[float] = set()

    def note(self, tensor: Tensor, spelling: Any) -> None:
        """`spelling` is text made of `tensor`, or its rounded numbers."""
        self.tapes.update(dict.fromkeys(getattr(node_of(tensor), "tapes", ())))
        if np.asarray(spelling).dtype.kind in "SU":
            self.has_text = True
            self._digits.update(*(_NUMBER.findall(str(x)) for x in np.ravel(spelling)))
        else:
            self._rounded.update(np.ravel(spelling).tolist())
            self._rounded.discard(0.0)

    def watching(self, callee: Any, stand_in: Callable[..., Any]) -> Callable[..., Any]:
        """`stand_in`, which is called for `callee`, with a check if it may parse or look up."""
        owner = getattr(callee, "__self__", None)
        if issubclass(type(owner), dict) and callee.__name__ in _LOOK_UPS:
            return lambda key, /, *rest: self.looked_up(key, stand_in(key, *rest))
        if callee is eval and self.has_text:
            self._doubt_parsing()
        elif callee is np.array_equal or callee is np.allclose:
            return partial(self._compare, stand_in)
        elif _may_parse(callee):
            return partial(self._parse, callee, stand_in)
        return stand_in

    def looked_up(self, key: Any, found: Any) -> Any:
        """`found` is what a mapping held under `key`."""
        if self._is_spelled(key) and _holds_constant_floats(found):
            self._doubt_key()
        return found

    def compared(self, left: Any, right: Any) -> None:
        """Two values are being tested for equality."""
        if left is not right and self._is_spelled(left) and self._is_spelled(right):
            self._doubt_key()

    def _compare(self, stand_in: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if len(args) >= 2:
            self.compared(*args[:2])
        return stand_in(*args, **kwargs)

    def _is_spelled(self, key: Any) -> bool:
        for part in walker.walk([[key]], walker.items):
            for item in walker.items(part) or [part]:
                if isinstance(item, str):
                    if any(x in self._digits for x in _NUMBER.findall(item) if len(x) > _SHORT):
                        return True
                elif self._rounded and not self._rounded.isdisjoint(_floats_in(item)):
                    return True
        return False

    def _parse(self, callee: Any, stand_in: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        owner = getattr(callee, "__self__", None)
        given = [owner] if isinstance(owner, np.ndarray) else [*args, *kw.values()][:1]
        reads_text = self.has_text and any(map(_is_text, given))
        result = [stand_in(*args, **kw)]
        if reads_text and (_holds_constant_floats(result[0]) or author(callee) is Author.COMPILED):
            self._doubt_parsing()
        return result.pop()

    def _doubt_parsing(self) -> None:
        for width in _WIDTHS:
            raise_doubt(
                list(self.tapes),
                "Text was made of a watched value, and this line reads numbers from text, so the "
                "result depends on the arguments in a way that the tape cannot see.",
                "Pass the numbers themselves, or give this step a derivative with "
                "ad.custom_gradient.",
                width,
            )

    def _doubt_key(self) -> None:
        for width in _WIDTHS:
            raise_doubt(
                list(self.tapes),
                "This line finds a stored result by the digits of a watched value, so the result "
                "depends on the arguments in a way that the tape cannot see.",
                "Use the value itself as the key, or clear the cache before differentiating.",
                width,
            )


def _may_parse(callee: Any) -> bool:
    if callee is float or callee is complex:
        return True
    who = author(callee)
    if who is Author.STANDARD:
        return package_of(callee) in _PARSING_PACKAGES
    return who in (Author.NUMERIC, Author.COMPILED)


def _is_text(value: Any) -> bool:
    """Whether `value` has digits in it, or is a file that may."""
    while type(value) in (list, tuple) and value:
        value = value[-1]
    if isinstance(value, str | bytes):
        text = os.fsdecode(value)
        return bool(re.search(r"(?<![\w])\.?\d", text)) or os.path.isfile(text)
    if type(value) is np.ndarray:
        return value.dtype.kind in "SUT"
    return isinstance(value, io.IOBase | os.PathLike)


def _floats_in(value: Any) -> list[float]:
    if isinstance(value, bytes):
        return [] if len(value) % 8 else np.frombuffer(value).tolist()
    if isinstance(value, float | np.ndarray) and not is_watched(value):
        return np.ravel(value._plain if isinstance(value, Tensor) else value).tolist()
    return []


def _holds_constant_floats(value: Any) -> bool:
    """Whether there are numbers in `value`, none of them watched. Text of 3.0 may parse as 3."""
    found = False
    for part in walker.walk([[value]]):
        for item in walker.items(part) or [part]:
            if is_watched(item):
                return False
            is_array = isinstance(item, np.ndarray) and item.dtype.kind in "fcV"
            found = found or is_array or (isinstance(item, Number) and type(item) is not bool)
    return found
