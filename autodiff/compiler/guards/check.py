"""The check: one generated function that tests a call's guards and fetches its input arrays."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.follow.swaps import unswapped_code
from autodiff.tape import address, owner_of, raw_value, walker
from autodiff.tape.context import unfollowed

ABSENT = object()

Check = Callable[..., Any]
"""`check(args, kwargs)` returns the input arrays, or the number of the guard that failed.

With `fetched=True` it returns, instead of the arrays, the value of each Path by its name.
"""


class Path(NamedTuple):
    """A value that each call fetches again."""

    name: str  # of the generated variable that holds it
    text: str  # as the user would write it


class Guards:
    """The lines of a check, in order. Each fetches a value or requires a condition."""

    def __init__(self) -> None:
        self.texts: list[str] = []  # what each guard is about
        # Names in the check that the back end may bind to native tests, and what they test for.
        self.array_tests: dict[str, tuple[Any, ...]] = {}
        self._lines: list[str] = []
        self._names: dict[str, Any] = {
            "ABSENT": ABSENT,
            "address": address,
            "array": np.array,
            "attributes": walker.attributes,
            "can_write": _can_write,
            "items": walker.items,
            "keys": walker.keys,
            "ndarray": np.ndarray,
            "owner_of": owner_of,
            "raw_value": raw_value,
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

    def same_type(self, path: Path, value: Any) -> None:
        self.require(f"type({path.name}) is {self.name(type(value))}", path)

    def equal(self, path: Path, value: Any) -> None:
        v, c = path.name, self.name(value)
        equal = f"{v} == {c}" if is_known_by_equality(value) else f"repr({v}) == repr({c})"
        self.require(f"{v} is {c} or type({v}) is type({c}) and {equal}", path)

    def like(self, path: Path, array: np.ndarray) -> None:
        v, dtype = path.name, self.name(array.dtype)
        condition = f"type({v}) is ndarray and {v}.shape == {array.shape} and {v}.dtype == {dtype}"
        fast = self.name(lambda _: False)
        self.array_tests[fast] = array.dtype, array.shape, array.strides
        self.require(f"{fast}({v}) or {condition} and {v}.strides == {array.strides}", path)

    def unchanged(self, path: Path, value: Any, snapshot: Callable[[Any], Any]) -> None:
        taken = self.name(snapshot(value))
        self.require(f"{self.name(snapshot)}({path.name}) == {taken}", path)

    def compile(self, inputs: list[str]) -> Check:
        body = "".join(f"        {line}\n" for line in self._lines)
        source = (
            f"def check(args, kwargs, fetched=False):\n    try:\n{body}"
            f"        return locals() if fetched else ({listed(inputs)})\n"
            "    except Exception as error:\n"
            "        return error.__traceback__.tb_lineno - 3\n"
        )
        namespace = dict(self._names)
        exec(compile(source, "<guards>", "exec"), namespace)
        return namespace.pop("check")  # type: ignore[no-any-return]


def listed(expressions: Any) -> str:
    return "".join(f"{expression}, " for expression in expressions)


def pickled(value: Any) -> bytes:
    return unfollowed(pickle.dumps, value)  # type: ignore[no-any-return]


def exported(value: Any) -> Any:
    """What NumPy finds behind a buffer or an array interface."""
    array = unfollowed(np.asarray, value)
    # The bytes of a StringDType array only say where its strings are.
    return array.shape, array.dtype, array.tolist() if array.dtype.kind == "T" else array.tobytes()


def is_known_by_equality(value: Any) -> bool:
    """Not so for zeros, which equal those of the other sign, nor for NaN."""
    if isinstance(value, complex | np.complexfloating):
        return is_known_by_equality(value.real) and is_known_by_equality(value.imag)
    return not isinstance(value, float | np.floating) or bool(abs(value) > 0)


def _can_write(written: tuple[np.ndarray, ...], others: tuple[np.ndarray, ...]) -> bool:
    """Whether the `written` arrays take writes, which then reach none of the other arrays."""
    if not all([array.flags.writeable for array in written]):  # noqa: C419
        return False
    arrays = written + others
    if len({id(x) for x in map(owner_of, arrays) if x.flags.owndata}) == len(arrays):
        return True
    pairs = ((first, second) for i, first in enumerate(written) for second in arrays[i + 1 :])
    return not any(np.shares_memory(*pair) for pair in pairs)
