"""What a tape records and a rule receives."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from math import prod
from typing import Any, NoReturn

import numpy as np

from gradients.errors import Site, refusal

Array = Any
"""An ndarray, a NumPy or Python scalar, or a Tensor standing in for one of them."""


@dataclass(slots=True, eq=False)
class ForwardOperation:
    """One operation of the forward pass.

    Attributes:
        op_name: The key of its gradient rule. NumPy's operations have NumPy's names.
        inputs: Its operands. One that the rule declared unused has only `shape` and `dtype`.
        outputs: Its results, likewise.
        attrs: Its keyword arguments, such as `axis`.
        skip_input_indices: The inputs whose gradient nobody needs in this backward pass.

    Examples:
        >>> with ad.GradientTape() as tape:
        ...     y = np.sum(tape.watch(np.ones((2, 3))), axis=1)
        >>> (op,) = tape.operations
        >>> op.op_name, op.inputs[0].shape, op.attrs["axis"]
        ('sum', (2, 3), (1,))
    """

    op_name: str
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    skip_input_indices: Set[int] = frozenset()
    site: Site | None = field(default=None, repr=False)


class ShapeDtype:
    """The shape and dtype of a value that the tape did not keep."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __repr__(self) -> str:
        return f"<unused {self.dtype}{list(self.shape)}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(
            "A gradient rule read a value that it declared unused, so the tape did not keep it.",
            "Take it out of the rule's unused_inputs or unused_outputs.",
        )

    __array__ = __array_ufunc__ = __float__ = __getitem__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __abs__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
