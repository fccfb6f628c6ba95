"""Exact gradients of unedited NumPy and SciPy code. Import it as `ad`."""

import importlib
from typing import TYPE_CHECKING, Any

from autodiff import debug
from autodiff import overloads as _overloads  # noqa: F401 - gives Tensor its methods
from autodiff.compiler import backend as _backend  # noqa: F401 - compiles the solvers' routines
from autodiff.compiler.jit import EagerWarning, jit
from autodiff.tape import GradientTape, Tensor, Variable
from autodiff.transforms.custom_gradient import custom_gradient
from autodiff.transforms.derivatives import (
    differentiable,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from autodiff.transforms.differences import differences
from autodiff.transforms.flattening import flatten
from autodiff.transforms.primitives import primitive, stop_gradient
from autodiff.transforms.recompute import recompute_grad
from autodiff.transforms.vmap.mapping import vmap
from gradients import ForwardOperation
from gradients.errors import AutodiffError

__all__ = [
    "AutodiffError",
    "EagerWarning",
    "ForwardOperation",
    "GradientTape",
    "Tensor",
    "Variable",
    "custom_gradient",
    "debug",
    "differences",
    "differentiable",
    "flatten",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "primitive",
    "recompute_grad",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

_TOOLS = ("checkpoint", "devices", "parallel", "testing")


def __dir__() -> list[str]:
    return [*__all__, *_TOOLS]


if TYPE_CHECKING:
    from autodiff import checkpoint, devices, parallel, testing  # noqa: F401
else:

    def __getattr__(name: str) -> Any:
        """The tools load on first use, since some need an optional package."""
        if name in _TOOLS:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
