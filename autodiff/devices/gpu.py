"""An NVIDIA GPU, through CuPy. Where CuPy is known to differ from NumPy, the host does the work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.devices.protocol import Device, Kernel, Shape
from autodiff.extras import require

# Ufuncs, by the kinds of dtype for which they are trusted to give NumPy's answers.
_UFUNCS = {
    "biufc": "add subtract multiply negative equal not_equal",
    "biuf": "less less_equal greater greater_equal maximum minimum",
    "fc": "divide conjugate absolute square exp isnan isfinite",
    "b": "logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor invert",
    "f": "power reciprocal sqrt cbrt hypot floor ceil trunc rint isinf expm1 log log1p log2 "
    "log10 logaddexp sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh "
    "arctanh",
}
# CuPy reads a subnormal float32 as zero. For these, that changes more than the last digits.
_MAGNIFYING = frozenset(
    """divide reciprocal power sqrt cbrt log log2 log10 sign floor ceil arctan2
    equal not_equal less less_equal greater greater_equal""".split()  # noqa: SIM905
)
_SPECIAL = ("erf", "erfc", "expit")


class CuPy(Device):
    """The current CUDA device. It needs the `gpu` extra.

    This device has never run on a GPU: it is tested against a stand-in for CuPy.

    Examples:
        >>> with ad.devices.use(ad.devices.CuPy()):  # doctest: +SKIP
        ...     slope = ad.grad(lambda x: np.sum(np.tanh(x)))(np.ones(1000))
    """

    name = "cupy"

    def __init__(self) -> None:
        cupy = self._cupy = require("cupy", "gpu")
        self._cupyx = require("cupyx", "gpu")
        self._linalg = require("cupyx.scipy.linalg", "gpu")
        special = require("cupyx.scipy.special", "gpu")
        self._kernels: dict[str, Kernel] = {
            name: partial(self._ufunc, getattr(np, name), getattr(cupy, name), kinds)
            for kinds, names in _UFUNCS.items()
            for name in names.split()
        }
        self._kernels |= {name: _only("f", getattr(special, name)) for name in _SPECIAL}
        self._kernels |= {name: _only("f", getattr(cupy, name)) for name in ("max", "min", "prod")}
        self._kernels |= {
            "sum": _only("fc", cupy.sum),
            "cumsum": _only("fc", cupy.cumsum),
            "matmul": _only("fc", cupy.matmul),
            "copy": lambda x: x.copy(),
            "astype": _astype,
            "sign": partial(self._ufunc, np.sign, self._sign, "f"),
            "where": self._where,
            "tanh_slope": _only("f", lambda x, value: cupy.square(cupy.reciprocal(cupy.cosh(x)))),
            "expit_slope": _only(
                "f", lambda x, y: cupy.multiply(y, special.expit(cupy.negative(x)))
            ),
            "cone_root": _only("f", cupy.sqrt),
            "stack": _only("fc", lambda *parts: cupy.stack(parts)),
            "concatenate": _only("fc", lambda *parts, axis: cupy.concatenate(parts, axis)),
            "getitem": self._getitem,
            "setitem": self._setitem,
            "add_at": self._add_at,
            "solve": partial(self._on_matrices, cupy.linalg.solve),
            "inv": partial(self._on_matrices, cupy.linalg.inv),
            "cholesky": partial(self._on_matrices, cupy.linalg.cholesky),
            "slogdet": partial(self._on_matrices, lambda a: tuple(cupy.linalg.slogdet(a))),
            "solve_triangular": partial(self._on_matrices, self._solve_triangular),
        }

    def copy_in(self, array: np.ndarray) -> Any:
        return self._cupy.array(array, blocking=True)

    def copy_out(self, buffer: Any) -> np.ndarray:
        return self._cupy.asnumpy(buffer)

    def view(self, buffer: Any, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> Any:
        # Negative strides are left to slicing, which CuPy documents.
        offset += sum(step * (n - 1) for n, step in zip(shape, strides) if step < 0)
        array = self._cupy.ndarray(shape, dtype, buffer.data + offset, tuple(map(abs, strides)))
        return array[tuple([slice(None, None, -1 if step < 0 else 1) for step in strides])]

    def kernel(self, name: str) -> Kernel | None:
        return self._kernels.get(name)

    def flatten(self, array: Any, axes: Shape) -> Any:
        return self._cupy.ascontiguousarray(array.transpose(axes) if axes else array).ravel()

    def _ufunc(self, ufunc: np.ufunc, function: Kernel, kinds: str, *inputs: Any) -> Any:
        """Cast as NumPy would, since CuPy 13 promotes scalars by their values."""
        given = [
            np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x)) for x in inputs
        ]
        dtypes = ufunc.resolve_dtypes((*given, None))[:-1]
        if any(dtype.kind not in kinds for dtype in dtypes):
            return NotImplemented
        if dtypes[0].kind in "iu" and any(
            type(x) is int and not _fits(x, dtypes[0]) for x in inputs
        ):
            return NotImplemented
        if ufunc.__name__ in _MAGNIFYING and any(
            self._has_subnormals(x, d) for x, d in zip(inputs, dtypes)
        ):
            return NotImplemented
        return function(*map(_cast, inputs, dtypes))

    def _has_subnormals(self, x: Any, dtype: np.dtype) -> bool:
        """In single precision. An array is asked by its bits, which the GPU does not flush."""
        if not _is_array(x):
            return dtype == np.float32 and 0 < abs(x) < np.finfo(np.float32).smallest_normal
        if x.dtype != np.float32:
            return False
        cupy = self._cupy
        bits = cupy.bitwise_and(x.view(np.int32), np.int32(2**31 - 1))
        return not cupy.all(cupy.logical_or(cupy.equal(bits, 0), cupy.greater_equal(bits, 2**23)))

    def _sign(self, x: Any) -> Any:
        """CuPy 13 gives 0 for NaN."""
        return self._cupy.where(self._cupy.isnan(x), x, self._cupy.sign(x))

    def _where(self, condition: Any, x: Any, y: Any) -> Any:
        dtype = np.result_type(*[v.dtype if _is_array(v) else v for v in (x, y)])
        if not _is_array(condition) or dtype.kind not in "bfc":
            return NotImplemented
        return self._cupy.where(condition, _cast(x, dtype), _cast(y, dtype))

    def _getitem(self, x: Any, index: Any) -> Any:
        return x[index] if _is_array(x) and self._reads_alike(x, index) else NotImplemented

    def _setitem(self, target: Any, index: Any, value: Any) -> Any:
        # Of several writes to one place, any may be the one that CuPy keeps.
        if any(map(_is_array, index)) and _is_array(value):
            return NotImplemented
        if not (self._reads_alike(target, index) and _is_writable(value, target)):
            return NotImplemented
        target[index] = _cast(value, target.dtype)

    def _add_at(self, target: Any, index: Any, value: Any) -> Any:
        if not (self._reads_alike(target, index) and _is_writable(value, target)):
            return NotImplemented
        if not any(map(_is_array, index)):
            part = target[index if ... in index else (*index, ...)]
            self._cupy.add(part, _cast(value, target.dtype), out=part)
        elif target.dtype.char in "fd":  # CUDA has no atomic sum of complex numbers
            self._cupy.add.at(target, index, _cast(value, target.dtype))
        else:
            return NotImplemented

    def _reads_alike(self, x: Any, index: Any) -> bool:
        """CuPy takes few kinds of mask, and wraps an index around where NumPy would raise."""
        parts = [part for part in index if part is not None]
        if any(isinstance(part, bool | np.bool_) for part in parts):
            return False
        if any(_is_array(part) and part.dtype.kind not in "iu" for part in parts):
            mask = index[0]
            return len(index) == 1 and mask.dtype == bool and mask.shape == x.shape[: mask.ndim]
        axis, cupy = 0, self._cupy
        for part in parts:
            if part is ...:
                axis += x.ndim - len(parts)
            elif axis >= x.ndim:
                return False
            elif not isinstance(part, slice):
                ends = (cupy.min(part), cupy.max(part)) if _is_array(part) else (part,)
                if not all(-x.shape[axis] <= int(end) < x.shape[axis] for end in ends):
                    return False
            axis += 1
        return True

    def _on_matrices(self, function: Kernel, *inputs: Any, **attrs: Any) -> Any:
        """One real system. CuPy says that a matrix is singular only if it is asked to."""
        dtypes = {x.dtype.char if _is_array(x) and x.ndim == 2 else None for x in inputs}
        if dtypes not in ({"f"}, {"d"}) or attrs.pop("upper", False):
            return NotImplemented
        try:
            with self._cupyx.errstate(linalg="raise"):
                return function(*inputs, **attrs)
        except np.linalg.LinAlgError:
            return NotImplemented

    def _solve_triangular(self, a: Any, b: Any, **options: bool) -> Any:
        if not self._cupy.all(a.diagonal()):
            return NotImplemented
        return self._linalg.solve_triangular(a, b, **options)


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _fits(number: int, dtype: np.dtype) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def _cast(value: Any, dtype: np.dtype) -> Any:
    return value.astype(dtype, copy=False) if _is_array(value) else dtype.type(value)


def _astype(x: Any, *, dtype: np.dtype) -> Any:
    """Casts that lose an imaginary part, or make integers of floats, differ from NumPy's."""
    alike = dtype.char in "fdFD" and np.can_cast(x.dtype, dtype, "same_kind")
    return x.astype(dtype) if alike else NotImplemented


def _is_writable(value: Any, target: Any) -> bool:
    dtype = np.result_type(value.dtype if _is_array(value) else value, target.dtype)
    return bool(dtype == target.dtype and dtype.kind in "fc")


def _only(kinds: str, function: Callable[..., Any]) -> Kernel:
    """`function` for arrays of those kinds of dtype, in single or double precision."""

    def kernel(*inputs: Any, **attrs: Any) -> Any:
        fit = all(_is_array(x) and x.dtype.kind in kinds and x.dtype.char != "e" for x in inputs)
        return function(*inputs, **attrs) if fit and attrs.keys() <= _KEYWORDS else NotImplemented

    return kernel


_KEYWORDS = {"axis", "keepdims"}
