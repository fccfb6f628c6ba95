"""`np.vectorize`: a Python function, followed on each entry in turn."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import NO_VALUE, as_array, followed, operand
from autodiff.tape import as_operand, concretise_shape
from autodiff.tape.arguments import scan
from autodiff.tape.context import mark_iteration, unfollowed
from gradients.operation import Array
from gradients.regions import memory_order
from gradients.rules.shapes import copy


@overload("numpy.vectorize.__call__", reason="jit")
def call_vectorized(self: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(enumerate(args)) | kwargs
    if self.pyfunc is NO_VALUE or self.signature is not None or self.excluded >= set(given):
        return NotImplemented
    arrays = {key: as_array(value) for key, value in given.items() if key not in self.excluded}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    if 0 in shape:
        return unfollowed(np.vectorize(self.pyfunc, self.otypes), np.empty(shape))
    function = followed(self.pyfunc)

    def results_at(entries: Any) -> tuple[Any, ...]:
        mark_iteration()
        values = given | dict(zip(arrays, entries))
        result = function(*map(values.get, range(len(args))), **{k: values[k] for k in kwargs})
        return result if isinstance(result, tuple) else (result,)

    # The function gets Python numbers, but NumPy scalars in the trial call that finds the dtypes.
    dtypes, rows = self.otypes, []
    if dtypes is None:
        trial = results_at([np.ravel(array)[0] for array in arrays.values()])
        dtypes = [operand(value).dtype.char for value in trial]
        rows = [trial] if self.cache else []
    columns = [np.ravel(np.broadcast_to(array, shape)).tolist() for array in arrays.values()]
    rows += map(results_at, list(zip(*columns))[len(rows) :])
    mark_iteration()
    results = [_gathered(values, dtype, shape) for values, dtype in zip(zip(*rows), dtypes)]
    if len(shape) > 1:  # laid out as by a ufunc
        order = memory_order(
            np.nditer([*map(concretise_shape, arrays.values()), None], ["refs_ok"]).operands[-1]
        )
        results = [x if order is None else copy(x, order=order) for x in results]
    return results[0] if len(results) == 1 else tuple(results)


def _gathered(values: tuple[Any, ...], dtype: Any, shape: tuple[int, ...]) -> Array:
    if np.dtype(dtype).kind in "biufc" and scan(values):
        return np.reshape(as_array(as_operand(values), dtype), shape)
    return np.fromiter(values, object, len(values)).astype(dtype).reshape(shape)
