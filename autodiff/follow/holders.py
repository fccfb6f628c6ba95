"""Other holders of a plain array into which a watched value was written.

Followed code sees each view of that array as a Tensor. A memoryview, a pointer, a pandas Series or
the rest of a tape's block reads the bare numbers instead, and would lose their gradient.
"""

import dis
from itertools import takewhile
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.follow.escape import owned_within
from autodiff.overloads.pandas import IS_PANDAS
from autodiff.tape import Tensor, is_watched, lift, owner_of, raise_doubt, raw_value, walker
from autodiff.tape.context import context, remembered
from autodiff.tape.extend import raw_node
from gradients.errors import calling_frame, refusal
from gradients.origins import COMPILED, ENGINE, USER, file_origin, origin_of, package_of

_FOREIGN_FUNCTIONS = ("ctypes", "_ctypes", "_cffi_backend")
_FOLLOWING = frozenset({"differentiable", "grad", "value_and_grad", "jacobian", "hessian", "jit"})
_WAY_OUT = "Create that array inside the differentiated function, and read it only as an array."


def holds_memory(kind: type) -> bool:
    """Whether an object of this class may read an array without a load that we hear of."""
    if kind is memoryview or kind is np.nditer:
        return True
    if issubclass(kind, np.ndarray | type | ModuleType) or origin_of(kind) is ENGINE:
        return False
    return IS_PANDAS[kind] or any(origin_of(cls) is COMPILED for cls in kind.__mro__)


def doubt_holder(holder: Any) -> None:
    """Followed code has loaded an object that `holds_memory`."""
    if not callable(holder) and _watched_memory():
        for _, tensor in owned_within(holder.operands if type(holder) is np.nditer else [holder]):
            _doubt(tensor, f"a {type(holder).__name__} also holds")


def doubt_compiled_call(callee: Any) -> None:
    """Compiled code may have kept the address of an array that it was given earlier."""
    by_user = file_origin[calling_frame(ENGINE).f_code.co_filename] == USER
    if by_user or package_of(callee) in _FOREIGN_FUNCTIONS:
        for tensor in _watched_memory():
            _doubt(tensor, "compiled code may also hold")


def doubt_foreign_memory() -> None:
    """At the end of a call: whoever lent NumPy the memory of an array can read it too."""
    for tensor in _watched_memory():
        owner = owner_of(raw_value(tensor))
        if not owner.flags.owndata and type(owner.base) is not bytes:
            _doubt(tensor, f"belongs to a {type(owner.base).__name__}")


def _watched_memory() -> list[Tensor]:
    return list(filter(is_watched, (each.storage.whole() for each in context.owned.values())))


def _doubt(tensor: Any, whose: str) -> None:
    if is_watched(tensor):
        reason = (
            f"A watched value was written into memory that {whose}, so the result depends on the "
            "arguments in a way that the tape cannot see."
        )
        raise_doubt(raw_node(tensor).recorders, reason, _WAY_OUT)


def refuse_later_reads() -> None:
    """After a followed call, the rest of a tape's block must not read a work array bare."""
    if context.follower is not None or context.tracer is not None or not _watched_memory():
        return
    frame = calling_frame(ENGINE)
    names = _names_later_in_block(frame)

    def named_parts(value: Any) -> Any:
        """What the block can get at: the items of a container, and attributes that it names."""
        if origin_of(type(value)) is ENGINE:
            return None
        if type(value) is MethodType:
            return value.__func__, value.__self__
        if type(value) is FunctionType:
            if file_origin[value.__code__.co_filename] != USER:
                return None
            names.update(value.__code__.co_names)
            return [*_named(value.__globals__, names), *walker.parts(value)]
        if type(value).__name__ == "cell":
            return walker.parts(value)
        spaces = walker.attributes(value), *map(vars, type(value).__mro__)
        return walker.items(value) or [x for space in spaces for x in _named(space, names)]

    roots = [*_named(frame.f_globals, names), *_named(frame.f_locals, names)]
    known = 0
    while known < len(names):  # a function that the block calls names more attributes
        known = len(names)
        for value in walker.walk(roots, named_parts):
            if type(value) is np.ndarray and is_watched(lift(value)):
                raise remembered(
                    refusal(
                        "This call wrote watched values into a plain array that the rest of the "
                        "tape's block reads, where calls are not followed.",
                        "Read that array inside the function, or return it from the function.",
                    )
                )


def _named(space: Any, names: set[str]) -> list[Any]:
    return [space[name] for name in names if name in space]


def _names_later_in_block(frame: FrameType) -> set[str]:
    """What the frame loads from here on, but for the functions that it has followed."""
    steps: list[Any] = list(dis.get_instructions(frame.f_code))
    later = [step for step in steps if step.offset > frame.f_lasti and step.positions.lineno]
    names: set[str] = set()
    following = False
    # The block ends where its `with` line, which is above this one, comes up again.
    for step in takewhile(lambda step: step.positions.lineno >= frame.f_lineno, later):
        if "LOAD" in step.opname and "CONST" not in step.opname and "INT" not in step.opname:
            loaded = step.argval if type(step.argval) is tuple else [step.argval]
            following = following or not _FOLLOWING.isdisjoint(loaded)
            names.update(() if following else loaded)
        elif step.opname.startswith("CALL"):
            following = False
    return names
