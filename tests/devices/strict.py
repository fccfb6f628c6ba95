"""An array that NumPy cannot take, a device that computes on it, and a stand-in for CuPy."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import optree
import scipy.linalg
import scipy.special

import autodiff as ad
from gradients.primitive import Primitive


class Strict:
    """Like a GPU's array, it has a shape and a dtype, and refuses to become a NumPy array."""

    __array_ufunc__ = None

    def __init__(self, numbers):
        self.numbers = np.asarray(numbers)
        self.shape, self.dtype, self.ndim = self.numbers.shape, self.numbers.dtype, numbers.ndim

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("an array on the device was converted to NumPy")


def lifted(function, kind=Strict):
    """`function` on strict arrays. It refuses NumPy's own, as a GPU's kernel does."""

    def unwrap(value):
        assert not isinstance(value, np.ndarray), "a host array reached a kernel"
        return value.numbers if isinstance(value, Strict) else value

    def kernel(*args, **kwargs):
        args, kwargs = optree.tree_map(unwrap, (args, kwargs))
        result = function(*args, **kwargs)
        if isinstance(result, tuple):
            return tuple(kind(part) for part in result)
        return result if result is None else kind(result)

    return kernel


def numpy_kernels():
    """Every ufunc and every primitive of the rules, so that nearly all values stay away."""
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("gradients.rules")]
    found = {}
    for value in [x for module in (scipy.special, np, *modules) for x in vars(module).values()]:
        if isinstance(value, np.ufunc):
            found[value.__name__] = value
        elif isinstance(value, Primitive):
            found[value.name] = value.function
    del found["fsum"], found["item"]  # their results are Python numbers
    return found | {"getitem": np.ndarray.__getitem__, "setitem": assign, "add_at": np.add.at}


def assign(target, index, value):
    target[index] = value


class StrictDevice(ad.devices.Device):
    def __init__(self, name="strict", kernels=None):
        self.name = name
        self.kernels = {k: lifted(f) for k, f in (kernels or numpy_kernels()).items()}

    def copy_in(self, array):
        assert array.ndim == 1 and array.size and array.flags.c_contiguous
        return Strict(array.copy())

    def copy_out(self, buffer):
        return buffer.numbers.copy()

    def view(self, buffer, shape, dtype, offset, strides):
        return Strict(np.ndarray(shape, dtype, buffer.numbers, offset, strides))

    def flatten(self, array, axes):
        return Strict(array.numbers.transpose(axes).flatten())

    def kernel(self, name):
        return self.kernels.get(name)


class Pointer:
    def __init__(self, memory, offset=0):
        self.memory, self.offset = memory, offset

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset)


class GpuArray(Strict):
    """The members of cupy.ndarray that the device uses."""

    @property
    def data(self):
        assert self.numbers.flags.c_contiguous
        return Pointer(self.numbers)

    def __getattr__(self, name):
        if name not in ("astype", "copy", "diagonal", "ravel", "transpose", "view"):
            raise AttributeError(name)
        return lifted(getattr(self.numbers, name), GpuArray)

    def __getitem__(self, index):
        return lifted(wrapping(lambda x, index: x[index]), GpuArray)(self, index)

    def __setitem__(self, index, value):
        lifted(wrapping(assign_first))(self, index, value)

    def __int__(self):
        return int(self.numbers)

    def __bool__(self):
        return bool(self.numbers)


def wrapping(function):
    """CuPy wraps an array of indices around instead of raising."""

    def call(x, index, *value):
        first = index[0] if index else None
        if isinstance(first, np.ndarray) and first.dtype.kind == "i":
            index = (first % len(x), *index[1:])
        return function(x, index, *value)

    return call


def assign_first(target, index, value):
    """Of several writes to one place CuPy may keep any, so keep the one that NumPy does not."""
    if len(index) == 1 and np.ndim(index[0]) == 1 == np.ndim(value) and index[0].dtype.kind == "i":
        index, value = (index[0][::-1],), value[::-1]
    target[index] = value


def flushed(x):
    """As CuPy's kernels read it."""
    return np.where(abs(x) < np.finfo("f").smallest_normal, 0, x) if x.dtype == np.float32 else x


def cupy_modules():
    """What stands in for CuPy in `sys.modules`."""

    def module(source, names=None, **members):
        names = names or [name for name, x in vars(source).items() if isinstance(x, np.ufunc)]
        found = {name: lifted(getattr(source, name), GpuArray) for name in names}
        return SimpleNamespace(**(found | members))

    def ndarray(shape, dtype, memptr, strides):
        assert min(strides) >= 0
        return GpuArray(np.ndarray(shape, dtype, memptr.memory, memptr.offset, strides))

    others = [
        "all",
        "ascontiguousarray",
        "concatenate",
        "cumsum",
        "max",
        "min",
        "prod",
        "stack",
        "sum",
        "where",
    ]
    cupy = module(
        np,
        **vars(module(np, others)),
        ndarray=ndarray,
        array=lambda array, blocking: GpuArray(array.copy()),
        asnumpy=lambda array: array.numbers.copy(),
        linalg=module(np.linalg, ["cholesky", "inv", "slogdet", "solve"]),
    )
    cupy.sign = lifted(lambda x: np.nan_to_num(np.sign(flushed(x))), GpuArray)
    cupy.log = lifted(lambda x: np.log(flushed(x)), GpuArray)
    cupy.add.at = lifted(wrapping(np.add.at))
    return {
        "cupy": cupy,
        "cupyx": SimpleNamespace(errstate=lambda linalg: nullcontext()),
        "cupyx.scipy.linalg": module(scipy.linalg, ["solve_triangular"]),
        "cupyx.scipy.special": module(scipy.special),
    }
