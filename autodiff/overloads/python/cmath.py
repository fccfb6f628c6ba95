"""The `cmath` module: NumPy's functions on Python's complex numbers, with Python's exceptions."""

import cmath
from typing import Any

import numpy as np

from autodiff.overloads.python.math import NUMPY_NAMES, are_close, like_python, logarithm
from autodiff.overloads.python.numbers import to_complex, to_float
from autodiff.overloads.table import overload
from autodiff.tape import concretise_shape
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
    overload(getattr(cmath, _name))(
        lambda z, /, *, name=_name: bool(getattr(np, name)(to_complex(z)))
    )


@overload(cmath.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> bool:
    cmath.isclose(
        concretise_shape(a),
        concretise_shape(b),
        rel_tol=concretise_shape(rel_tol),
        abs_tol=concretise_shape(abs_tol),
    )
    return are_close(to_complex(a), to_complex(b), rel_tol, abs_tol)
