"""Fourier transforms, by pointer to the generalised ufuncs that `np.fft` calls."""

from math import sqrt
from typing import Any

import numpy as np

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.ordering import as_lines
from autodiff.compiler.lowering.ufuncs import gufunc


@lowers("fft", "ifft", "rfft", "irfft", complex=True)
def fourier(builder: StepBuilder, op: Bound) -> Any:
    """The length of the result tells such a ufunc how much to cut off or to fill up."""
    name, n, norm = op.primitive.name, op.attrs["n"], op.attrs["norm"]
    source, result = (as_lines(x.ref, op.attrs["axis"]) for x in op.inputs + op.outputs)
    divides = norm == ("backward" if name.startswith("i") else "forward")
    factor = 1 / sqrt(n) if norm == "ortho" else 1 / n if divides else 1
    real = parts(result)[0].dtype
    source = builder.converted(source, real if name == "rfft" else np.result_type(real, 1j))
    if name == "rfft":
        name += "_n_odd" if n % 2 else "_n_even"
    ufunc = getattr(getattr(np.fft, "_pocketfft_umath", None), name, None)
    scale = builder.stored(builder.read(builder.constant(factor, real)))
    return gufunc(builder, ufunc, [source, scale], [result])
