"""Random draws in a staged loop. All are made before it, as one array.

NumPy gives the same numbers one by one as all at once. So this is exact if each iteration takes
equally many from a generator, and all of one kind: normal, uniform or exponential.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.guards.draws import set_state, state_of
from autodiff.compiler.ir.steps import DOUBLE, INDEX
from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, library, numerics
from autodiff.compiler.loops.frontend.context import Context, Restart
from autodiff.compiler.loops.frontend.values import Handler, Method, View, is_array
from autodiff.compiler.loops.ir import Address, Int, Slab, Unstageable
from autodiff.compiler.loops.numbers import calculate, convert
from autodiff.follow import hooks
from autodiff.tape.context import unfollowed
from gradients.operation import Array

GENERATORS = (np.random.Generator, np.random.RandomState)

_MOST = 2**25  # numbers
_UNEVEN = "its iterations draw different amounts of random numbers"


@dataclass
class Stream:
    """What a loop draws from one generator: `each` numbers of one `method` in an iteration."""

    generator: Any
    method: str
    each: int = 0

    def previewed(self, count: int) -> np.ndarray:
        """The next numbers, which stay the next ones."""
        state = state_of(self.generator)
        try:
            return unfollowed(getattr(self.generator, self.method), count)  # type: ignore[no-any-return]
        finally:
            set_state(self.generator, state)

    def drawn(self, iterations: int, room: int) -> Array:
        """The numbers of so many iterations, as a recorded draw, with zeros after them."""
        numbers = hooks.call(getattr(self.generator, self.method))(iterations * self.each)
        rest = np.zeros(room - len(numbers))
        return np.concatenate([numbers, rest]) if len(rest) else numbers


class Reader(NamedTuple):
    """The numbers of the present iteration, and the cell that counts those which it has used."""

    numbers: View
    used: Address


def with_draws(t: Context, iteration: Callable[[Int], None], first: int, count: int) -> Any:
    """`iteration`, with the numbers of the streams that earlier passes have found."""

    def run(index: Int) -> None:
        for key, stream in t.facts.streams.items():
            if (total := stream.each * (count - first)) > _MOST:
                raise Unstageable("it draws random numbers, and may go on for very long")
            whole = arrays.allocate(t, (total,), DOUBLE, ("draws", key))
            slab = Slab(whole.region, arrays.likely(whole.offset), (total,), (8,), DOUBLE)
            t.inputs.append((stream, slab))
            offset = whole.offset + (index - first) * stream.each * DOUBLE.itemsize
            t.readers[key] = Reader(replace(whole, offset=offset), t.cell(INDEX))
            t.out.store(t.readers[key].used, t.out.value(0))
        iteration(index)
        for key, stream in t.facts.streams.items():
            if t.draws[key] != stream.each:
                stream.each, t.facts.changed = t.draws[key], True
            used = t.out.load(t.readers[key].used, INDEX)
            t.out.check(t.out.test("equal", used, stream.each), t.failure(_UNEVEN))

    return run


def _take(t: Context, generator: Any, method: str, size: Any, *parameters: Any) -> Any:
    """The next float of a stream, or an array of that `size` or of the parameters' shape."""
    key = id(generator)
    if t.facts.streams.setdefault(key, Stream(generator, method)).method != method:
        raise Unstageable("it draws random numbers of several kinds from one generator")
    streams = t.facts.streams.values()
    if len({id(_bits_of(x.generator)) for x in streams}) < len(streams):
        raise Unstageable("it draws from two generators that share their state")
    if key not in t.readers:
        raise Restart
    shape = arrays.broadcast_shape(t, [x.shape for x in parameters if is_array(x)])
    if size is not None:
        shape = library.lengths_of(t, size)
        for parameter in parameters:
            arrays.fitted(t, parameter, shape, DOUBLE)
    if not arrays.is_fixed(shape) or any(arrays.likely(n) != n for n in shape):
        raise Unstageable(_UNEVEN)
    (numbers, cell), count = t.readers[key], prod(map(arrays.likely, shape))
    t.draws[key] += count * prod([loop.trips for loop in t.loops[1:]])
    t.count(count)
    used = t.out.load(cell, INDEX)
    is_left = t.out.test("less_equal", used + count, t.facts.streams[key].each)
    t.out.check(is_left, t.failure(_UNEVEN))
    t.out.store(cell, t.out.value(used + count))
    offset, strides = numbers.offset + used * DOUBLE.itemsize, arrays.c_strides(shape, DOUBLE)
    if not shape and size is None:
        return convert(t.out, arrays.load(t, numbers, offset), float)
    return arrays.copied(t, replace(numbers, offset=offset, shape=shape, strides=strides))


def _bits_of(generator: Any) -> Any:
    return getattr(generator, "bit_generator", None) or generator._bit_generator


def _plain(method: str, t: Context, generator: Any, size: Any = None) -> Any:
    return _take(t, generator, method, size)


def _spread(method: str, t: Context, generator: Any, /, *size: Any) -> Any:
    return _take(t, generator, method, size or None)


def _scaled(t: Context, generator: Any, method: str, size: Any, start: Any, scale: Any) -> Any:
    def value(number: Any, start: Any, scale: Any) -> Any:
        scale = convert(t.out, scale, np.float64)
        t.check(known(((scale >= 0) & np.isfinite(scale)).value), "a scale is negative or infinite")
        return calculate(t.out, "add", start, scale * number)

    parameters = [arrays.stored(t, numerics.operand(t, x)) for x in (start, scale)]
    result = arrays.mapped(
        t, value, DOUBLE, _take(t, generator, method, size, *parameters), *parameters
    )
    return result if is_array(result) else convert(t.out, result, float)


def _normal(t: Context, generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _scaled(t, generator, "standard_normal", size, loc, scale)


def _uniform(t: Context, generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = (numerics.cast(t, numerics.operand(t, x), DOUBLE) for x in (low, high))
    return _scaled(
        t, generator, "random", size, low, numerics.elementwise(t, np.subtract, high, low)
    )


def _exponential(t: Context, generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scaled(t, generator, "standard_exponential", size, 0.0, scale)


_METHODS: dict[str, Callable[..., Any]] = {
    **{x: partial(_plain, x) for x in ("standard_normal", "random", "standard_exponential")},
    "randn": partial(_spread, "standard_normal"),
    "rand": partial(_spread, "random"),
    "normal": _normal,
    "uniform": _uniform,
    "exponential": _exponential,
}


def method(generator: Any, name: str) -> Method:
    if name not in _METHODS or not hasattr(generator, name):
        raise Unstageable(f"it draws random numbers by {name}")
    return Method(Handler(_METHODS[name]), generator)
