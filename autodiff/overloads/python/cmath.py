"""The `cmath` module: NumPy's functions on Python's complex numbers, with Python's exceptions."""

import cmath
from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.python.math import NUMPY_NAMES, holds, is_close, like_python, logarithm
from autodiff.overloads.python.numbers import to_complex, to_float
from autodiff.overloads.table import overload
from gradients.operation import Array
from gradients.rules.arithmetic import make_complex


def _on_complex(function: Any) -> Any:
    return lambda *numbers: function(*map(to_complex, numbers))


def _rect(r: Array, phi: Array) -> Array:
    return make_complex(r * np.cos(phi), r * np.sin(phi))


_FUNCTIONS = {name: getattr(np, numpy_name) for name, numpy_name in NUMPY_NAMES.items()}
for _name, _function in (_FUNCTIONS | {"log": logarithm, "phase": np.angle}).items():
    _original = getattr(cmath, _name)
    overload(_original)(like_python(_original, to_complex, _on_complex(_function)))

overload(cmath.rect)(like_python(cmath.rect, to_float, _rect))
_phase = like_python(cmath.phase, to_complex, _on_complex(np.angle))
overload(cmath.polar)(lambda z, /: (abs(to_complex(z)), _phase(z)))

for _name in ("isnan", "isinf", "isfinite"):
    overload(getattr(cmath, _name))(partial(holds, getattr(np, _name), to_complex))
overload(cmath.isclose)(partial(is_close, cmath.isclose, to_complex))
