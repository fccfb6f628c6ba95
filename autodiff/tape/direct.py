"""`a + b` and its like on one tape, in a single function: most of what an eager tape records.

It does what `forward.apply` and `Recording.record_alone` would, and leaves all else to them.
"""

from collections.abc import Callable
from sys import _getframe
from typing import Any

import numpy as np

from autodiff.tape.context import monitoring, placing
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor
from gradients.errors import NUMERIC, author_of
from gradients.operation import ForwardOperation
from gradients.primitive import Primitive

Method = Callable[[Any, Any], Any]
_NUMBERS = (float, int, np.float64)
_RESULTS = (np.ndarray, np.float64)
_new = object.__new__


def direct(primitive: Primitive, general: Method, reflected: bool = False) -> Method:
    """An operator of Tensor whose result is inexact whenever an operand is."""
    name, function = primitive.name, primitive.function
    no_attrs: dict[str, Any] = {}
    both: Any = 2, 1, ()  # the keys of `Rule.plans`
    with_number: Any = 2, 1, (0 if reflected else 1,)

    def method(self: Tensor, other: Any) -> Any:
        a = self._node if type(self) is Tensor else None
        if a is None or not a.tapes or monitoring or placing:
            return general(self, other)
        tapes, storage = a.tapes, self._storage
        tape: Any = tapes[0]
        if tapes is not tape.alone or type(tape) is not Recording or not tape.recording:
            return general(self, other)
        if storage is not None and storage.node is not self._seen:
            return general(self, other)
        if type(other) is Tensor:
            b, y, storage, case = other._node, other._plain, other._storage, both
            if b is None or b.tapes is not tapes or (storage and storage.node is not other._seen):
                return general(self, other)
        elif type(other) in _NUMBERS:
            b, y, case = other, other, with_number
        else:
            return general(self, other)
        rule = tape.rules.get(name)
        plan = rule and rule.plans.get(case)  # there is one once the general way has been taken
        if not plan:
            return general(self, other)

        x = self._plain
        if reflected:
            a, b, x, y = b, a, y, x
        result = function(x, y)
        if type(result) in _RESULTS:
            node = _new(Node)
            node.shape, node.dtype, node.tapes = result.shape, result.dtype, tapes
            node.value = node.aliases = node.within = node.place = None
        else:
            node = Node(result, tapes)
        for position in plan[1]:
            if position == 2:
                node.value = result
            elif position not in plan[0]:
                b.save(y) if position else a.save(x)
        frame = _getframe(1)
        while author_of[frame.f_code.co_filename] <= NUMERIC and frame.f_back:
            frame = frame.f_back
        site = frame.f_code, frame.f_lasti
        tape.operations.append(ForwardOperation(name, (a, b), (node,), no_attrs, plan[0], site))
        tensor = _new(Tensor)
        tensor._plain, tensor._node, tensor._storage = result, node, None
        return tensor

    return method
