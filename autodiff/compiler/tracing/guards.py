"""Guards: one generated function that checks a call against a recording and fetches its arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.follow.swaps import unswapped_code
from autodiff.tape.adoption import owner_of
from autodiff.tape.tensor import address

ABSENT = object()

Check = Callable[[tuple[Any, ...], dict[str, Any]], tuple[np.ndarray, ...] | int]
"""Returns the input arrays, or the number of the guard that failed."""


class Path(NamedTuple):
    """A value that each call fetches again."""

    name: str  # of the generated variable that holds it
    text: str  # as the user would write it


class Guards:
    def __init__(self) -> None:
        self.texts: list[str] = []  # what each guard is about
        self._lines: list[str] = []
        self._names: dict[str, Any] = {
            "ABSENT": ABSENT,
            "address": address,
            "array": np.array,
            "ndarray": np.ndarray,
            "overlap": np.shares_memory,
            "owner_of": owner_of,
            "unswapped_code": unswapped_code,
        }

    def name(self, value: Any) -> str:
        """A name for `value` in the generated code."""
        name = f"c{len(self._names)}"
        self._names[name] = value
        return name

    def fetch(self, expression: str, text: str) -> Path:
        path = Path(f"v{len(self._lines)}", text)
        self._lines.append(f"{path.name} = {expression}")
        self.texts.append(text)
        return path

    def require(self, condition: str, path: Path) -> None:
        self._lines.append(f"if not ({condition}): return {len(self._lines)}")
        self.texts.append(path.text)

    def same(self, path: Path, value: Any) -> None:
        self.require(f"{path.name} is {self.name(value)}", path)

    def equal(self, path: Path, value: Any) -> None:
        v, c = path.name, self.name(value)
        equal = (
            f"repr({v}) == repr({c})" if type(value) is float and not value > 0 else f"{v} == {c}"
        )
        self.require(f"{v} is {c} or type({v}) is type({c}) and {equal}", path)

    def like(self, path: Path, array: np.ndarray, strides: bool = True) -> None:
        v, dtype = path.name, self.name(array.dtype)
        condition = f"type({v}) is ndarray and {v}.shape == {array.shape} and {v}.dtype == {dtype}"
        self.require(condition + f" and {v}.strides == {array.strides}" * strides, path)

    def compile(self, inputs: list[str]) -> Check:
        body = "".join(f"        {line}\n" for line in self._lines)
        source = (
            f"def check(args, kwargs):\n    try:\n{body}"
            f"        return ({''.join(name + ', ' for name in inputs)})\n"
            "    except Exception as error:\n"
            "        return error.__traceback__.tb_lineno - 3\n"
        )
        namespace = dict(self._names)
        exec(compile(source, "<guards>", "exec"), namespace)
        return namespace.pop("check")  # type: ignore[no-any-return]
