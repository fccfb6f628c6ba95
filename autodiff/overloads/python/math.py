"""The `math` module: NumPy's functions on Python floats, with Python's exceptions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.python.numbers import to_float
from autodiff.overloads.table import overload
from autodiff.tape.tensor import data_of, look
from gradients.operation import Array
from gradients.rules.arithmetic import item

_RENAMED = {"fabs": "absolute", "pow": "power"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
}
_SAME = "exp exp2 expm1 log2 log10 log1p sqrt sin cos tan sinh cosh tanh degrees radians"


def on_floats(original: Callable[..., Any], function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` in the manner of `original`, which raises where NumPy gives inf or NaN."""

    def call(*args: Any) -> Array:
        numbers = [to_float(arg) for arg in args]
        original(*map(data_of, numbers))
        result = function(*numbers)
        look(np.isfinite(result))  # so that compiled code leaves the raising to Python
        return item(result)

    return call


for _name, _numpy_name in (_RENAMED | {name: name for name in _SAME.split()}).items():
    overload(getattr(math, _name))(on_floats(getattr(math, _name), getattr(np, _numpy_name)))

overload(math.log)(
    on_floats(
        math.log, lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base)
    )
)
for _name in ("isnan", "isinf", "isfinite"):
    overload(getattr(math, _name))(lambda x, *, name=_name: bool(getattr(np, name)(to_float(x))))
overload(math.floor)(lambda x: int(np.floor(x)))
overload(math.ceil)(lambda x: int(np.ceil(x)))
overload(math.trunc)(int)
