"""Text made of a watched value. Parsing it again would lose the gradient, so that is noticed."""

import dis
from types import FrameType
from typing import Any

from autodiff.tape.context import context
from autodiff.tape.doubts.analysis import raise_doubt
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor, is_watched, node_of, wrap
from autodiff.tape.values.access import concretise_or_refuse
from gradients.errors import calling_sites, ways_to_a_derivative

MANY_DIGITS = 10**5
_ALL_DIGITS = 2**40  # an integer with steps so fine that they stand for a slope


_PERCENT = {  # the instructions of `a % b` and `a %= b`
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    if step.opname == "BINARY_OP"
}


_SHOWING = frozenset(
    "print stdout stderr debug info warn warning error critical log".split()  # noqa: SIM905
)


def is_formatting(frame: FrameType | None) -> bool:
    """Whether `frame` is at a `%`, of whose uses only `"%f" % x` asks for a float.

    Where no follower would notice the text being parsed, it has to be printed or logged at once.
    """
    if frame is None or frame.f_code.co_code[frame.f_lasti :][:2] not in _PERCENT:
        return False
    if context.follower is not None or frame.f_globals.get("__name__") == "logging":
        return True
    steps: list[Any] = list(dis.get_instructions(frame.f_code))
    here = next(step.positions for step in steps if step.offset == frame.f_lasti)
    later = (x.positions for x in steps if x.offset > frame.f_lasti and x.opname.startswith("CALL"))
    call = next((x for x in later if x.lineno and _start(x) < _start(here)), None)
    return call is not None and any(
        step.argval in _SHOWING and _start(call) <= _start(step.positions) < _start(here)
        for step in steps
        if step.opcode in dis.hasname and step.positions.lineno
    )


def _start(place: Any) -> tuple[int, int]:
    return place.lineno, place.col_offset or 0


def concretise_for_text(tensor: Tensor) -> Any:
    """`concretise`, to make text of the value."""
    node = node_of(tensor)
    for recorder in node.recorders if node else ():
        if recorder.active:
            recorder.observe_text(node, tensor._plain)  # type: ignore[arg-type]
    return tensor._plain


def note_text(tensor: Tensor, spelling: Any) -> Any:
    """Return `spelling`, the text or rounded numbers of `tensor`, and watch for its return."""
    if not is_watched(tensor):
        return spelling
    if context.follower is not None:
        context.follower.note_text(tensor, spelling)
    if type(spelling) is str and not (context.follower and context.follower.sees_caller()):
        spelling = _Digits(spelling)
        spelling.node = tensor._read()._node
    return spelling


def note_integer(tensor: Tensor, number: Any) -> Any:
    """Return `number`, which is `tensor` as an integer. A long one may become a cache's key."""
    plain = number._plain if type(number) is Tensor else number
    if type(plain) is int and MANY_DIGITS <= abs(plain) < 2**63:
        note_text(tensor, plain)
    if type(plain) is int and abs(plain) >= _ALL_DIGITS and is_watched(tensor):
        sites = calling_sites()
        raise_doubt(
            tensor._read()._node.recorders,  # type: ignore[union-attr]
            "A watched value became an integer that keeps all its digits, as in mpmath, so the "
            "result depends on the arguments in a way that the tape cannot see.",
            ways_to_a_derivative(sites) if len(sites) > 1 else "Keep it a float.",
        )
    return number


class _Digits(str):
    """The text of a watched value, in code that is not followed."""

    node: Node

    def __float__(self) -> float:
        concretise_or_refuse(wrap(0.0, self.node), "turned into text and parsed again")
        return float("".join(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, ("".join(self),)
