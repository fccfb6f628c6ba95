"""Hypothesis strategies for points at which a gradient can be checked.

Wherever a shape or a size is asked for, a strategy that draws one will do. All shrink towards
few entries with simple values.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from gradients.errors import refusal

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = [
    "arrays",
    "broadcastable_arrays",
    "broadcastable_shapes",
    "indices",
    "positive_definite",
    "shapes",
    "well_conditioned",
]

_GOLDEN = (math.sqrt(5) - 1) / 2


def load_hypothesis() -> ModuleType:
    try:
        import hypothesis.extra.numpy
    except ImportError as error:
        raise ImportError(
            'Strategies and gradient_property need Hypothesis: pip install "autodiff-tape[testing]"'
        ) from error
    return hypothesis


def _strategy(value: Any) -> "SearchStrategy[Any]":
    st = load_hypothesis().strategies
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


def shapes(
    min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 4
) -> "SearchStrategy[tuple[int, ...]]":
    """Small shapes.

    Examples:
        >>> from hypothesis import find
        >>> find(ad.testing.strategies.shapes(), lambda shape: len(shape) == 2)
        (1, 1)
    """
    return load_hypothesis().extra.numpy.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def broadcastable_shapes(
    count: int = 2, max_dims: int = 3, max_side: int = 4
) -> "SearchStrategy[tuple[tuple[int, ...], ...]]":
    """Tuples of `count` shapes that broadcast together.

    Examples:
        >>> from hypothesis import find
        >>> find(ad.testing.strategies.broadcastable_shapes(2), lambda shapes: True)
        ((), ())
    """
    together = load_hypothesis().extra.numpy.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, max_side=max_side
    )
    return together.map(lambda drawn: drawn.input_shapes)


def arrays(
    shape: Any = None,
    low: float = -2.0,
    high: float = 2.0,
    *,
    avoid: Sequence[float] = (0.0,),
    dtype: Any = np.float64,
) -> "SearchStrategy[np.ndarray]":
    """Arrays with entries strictly between `low` and `high`, away from kinks.

    No two entries tie, and all keep clear of the bounds and of the points in `avoid`. For a
    complex dtype this holds for both parts. Without a `shape`, any small one is drawn.

    Examples:
        >>> from hypothesis import find
        >>> x = find(ad.testing.strategies.arrays(3, low=0, high=1), lambda x: True)
        >>> len(set(x)), bool(np.all((0 < x) & (x < 1)))
        (3, True)
    """
    shape = shapes() if shape is None else _strategy(shape)
    points = _Points(low, high, avoid, dtype)
    return shape.flatmap(lambda drawn: points.arrays([drawn])).map(lambda found: found[0])


def broadcastable_arrays(
    count: int = 2,
    low: float = -2.0,
    high: float = 2.0,
    *,
    avoid: Sequence[float] = (0.0,),
    dtype: Any = np.float64,
) -> "SearchStrategy[tuple[np.ndarray, ...]]":
    """Tuples of `count` arrays like those of `arrays`, which broadcast together and never tie.

    Examples:
        >>> from hypothesis import find
        >>> x, y = find(ad.testing.strategies.broadcastable_arrays(2), lambda pair: True)
        >>> bool(x == y)
        False
    """
    return broadcastable_shapes(count).flatmap(_Points(low, high, avoid, dtype).arrays)


class _Points:
    """Draws each entry from a different cell of a grid over the interval."""

    def __init__(self, low: float, high: float, avoid: Sequence[float], dtype: Any) -> None:
        self.low, self.high, self.avoid, self.dtype = low, high, avoid, np.dtype(dtype)
        if not -math.inf < low < high < math.inf or self.dtype.kind not in "fc":
            raise refusal(
                f"Cannot draw points of dtype {self.dtype} between {low} and {high}.",
                "Pass finite bounds with low < high, and a float or complex dtype.",
                also=ValueError,
            )

    def _grid(self, size: int) -> np.ndarray:
        cells = np.arange(4 * size + 16 * (2 + len(self.avoid)))
        # Uneven, so that sums, differences and negatives of entries do not tie either.
        places = (cells + 0.25 + 0.5 * (cells**2 * _GOLDEN % 1)) / len(cells)
        width = self.high - self.low
        grid = self.low + width * places
        kinks = np.array([self.low, self.high, *self.avoid])
        grid = grid[np.min(np.abs(grid[:, None] - kinks), axis=1) > width / 50 / len(kinks)]
        return grid[np.argsort(np.abs(grid - 1))]  # shrinking leads to 1

    def arrays(self, shapes: Sequence[Any]) -> "SearchStrategy[tuple[np.ndarray, ...]]":
        st = load_hypothesis().strategies
        sizes = [int(np.prod(shape)) for shape in shapes]
        count = sum(sizes) * (2 if self.dtype.kind == "c" else 1)
        grid = self._grid(count)

        def build(cells: list[int]) -> tuple[np.ndarray, ...]:
            entries = grid[cells]
            parts = np.split(entries.view(complex) if count > sum(sizes) else entries, ends)
            return tuple(x.reshape(shape).astype(self.dtype) for x, shape in zip(parts, shapes))

        ends = np.cumsum(sizes)
        cell = st.sampled_from(range(len(grid)))
        return st.lists(cell, min_size=count, max_size=count, unique=True).map(build)


def well_conditioned(
    size: Any = None, *, batch: Any = (), condition: float = 10.0, dtype: Any = np.float64
) -> "SearchStrategy[np.ndarray]":
    """Square matrices whose singular values are distinct, and between 1 and `condition`.

    Without a `size`, it is from 1 to 4. `batch` is the shape of any leading axes.

    Examples:
        >>> from hypothesis import find
        >>> a = find(ad.testing.strategies.well_conditioned(3), lambda a: True)
        >>> bool(np.linalg.cond(a) < 10)
        True
    """
    return _matrices(size, batch, condition, dtype, hermitian=False)


def positive_definite(
    size: Any = None, *, batch: Any = (), condition: float = 10.0, dtype: Any = np.float64
) -> "SearchStrategy[np.ndarray]":
    """Symmetric or Hermitian matrices with distinct eigenvalues between 1 and `condition`.

    Examples:
        >>> from hypothesis import find
        >>> a = find(ad.testing.strategies.positive_definite(3), lambda a: True)
        >>> bool(np.all(a == a.T) and np.all(np.linalg.eigvalsh(a) > 1))
        True
    """
    return _matrices(size, batch, condition, dtype, hermitian=True)


def _matrices(size: Any, batch: Any, condition: float, dtype: Any, hermitian: bool) -> Any:
    st = load_hypothesis().strategies

    def build(spectrum: np.ndarray, seed: int) -> np.ndarray:
        shape = (2, 2, *spectrum.shape, spectrum.shape[-1])
        real, imag = np.random.default_rng(seed).normal(size=shape)
        left, right = np.linalg.qr(real + 1j * imag if np.dtype(dtype).kind == "c" else real).Q
        matrix = (left * spectrum[..., None, :]) @ (left if hermitian else right).conj().mT
        return ((matrix + matrix.conj().mT) / 2 if hermitian else matrix).astype(dtype)

    sizes = st.integers(1, 4) if size is None else _strategy(size)
    shape = st.builds(lambda leading, n: (*leading, n), _strategy(batch), sizes)
    return st.builds(build, arrays(shape, 1.0, condition, avoid=()), st.integers(0, 255))


def indices(shape: Sequence[int]) -> "SearchStrategy[Any]":
    """Indices into `shape`: integers, slices, new axes, masks, and arrays that may repeat.

    Examples:
        >>> from hypothesis import find
        >>> indices = ad.testing.strategies.indices((3, 4))
        >>> index = find(indices, lambda i: np.ones((3, 4))[i].ndim == 1)
        >>> np.ones((3, 4))[index].ndim
        1
    """
    st, hnp = load_hypothesis().strategies, load_hypothesis().extra.numpy
    shape = tuple(shape)
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    if not shape or 0 in shape:
        return basic

    def mixed(count: int) -> Any:
        """Along each axis a slice, an integer, or `count` positions."""
        positions = [st.integers(-n, n - 1) for n in shape]
        return st.tuples(
            *(
                st.slices(n) | one | hnp.arrays(np.intp, count, elements=one)
                for n, one in zip(shape, positions)
            )
        )

    masks = st.integers(1, len(shape)).flatmap(lambda dims: hnp.arrays(bool, shape[:dims]))
    return basic | st.integers(1, 4).flatmap(mixed) | masks
