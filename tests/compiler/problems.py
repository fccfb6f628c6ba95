"""Random small programs for each family of kernels. Each takes a generator, and returns a function
and its arguments."""

import numpy as np
import scipy.linalg
import scipy.special

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan]
SIDES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
FLOATS = ["f8", "f8", "f4"]
NUMBERS = [*FLOATS, *FLOATS, "c16", "c8", "i8", "i4", "i1", "u1", "u8", "?", "f2"]

UNARY = [
    *(np.negative, np.abs, np.sqrt, np.square, np.sign, np.floor, np.ceil, np.rint, np.trunc),
    *(np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, np.arctan, np.sinh, np.log2),
    *(np.isnan, np.isinf, np.isfinite, np.logical_not, np.conj, np.real, np.imag, np.deg2rad),
    *(scipy.special.erf, scipy.special.expit),
    *(lambda x: x**3, lambda x: x**-2.0, lambda x: x**0.5, lambda x: 2.5**x, lambda x: 1 - x),
    *(lambda x: x.astype(np.float32), lambda x: x.astype(bool), lambda x: np.clip(x, 0, 1)),
]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin),
    *(np.less, np.greater_equal, np.equal, np.not_equal, np.logical_and, np.logical_xor),
    *(np.hypot, np.logaddexp, np.arctan2, np.copysign, np.power),
    lambda x, y: np.where(x > y, x, 2 * y),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def shape_of(rng, least=0, most=3):
    shape = [pick(rng, SIDES) for _ in range(rng.integers(least, most + 1))]
    if len(shape) > least and rng.random() < 0.05:
        shape[-1] = 0
    return tuple(shape)


def broadcastable(rng, shape):
    return tuple(n if rng.random() < 0.7 else 1 for n in shape[rng.integers(2) :])


def values(rng, shape, dtype="f8", special=False):
    dtype = np.dtype(dtype)
    x = np.asarray(rng.normal(size=shape))
    if dtype.kind in "iub":
        x = np.asarray(rng.integers(0 if dtype.kind in "ub" else -4, 4, shape))
    elif dtype.kind == "c":
        x = np.asarray(x + 1j * rng.normal(size=shape))
    elif special:
        x = np.where(rng.random(shape) < 0.3, rng.choice(SPECIAL, shape), x)
    return x.astype(dtype)


def operand(rng, x):
    """An array, and a function that takes the values of `x` from it as a view with odd strides."""
    order = rng.permutation(x.ndim)
    steps = [pick(rng, [1, 1, 1, -1, 2]) for _ in order]
    index = (*[slice(None, None, step) for step in steps], ...)
    whole = np.zeros([x.shape[axis] * abs(step) for axis, step in zip(order, steps)], x.dtype)
    back = tuple(np.argsort(order).tolist())
    view = lambda array: array[index].transpose(back)
    view(whole)[...] = x
    return (whole, view) if rng.random() < 0.7 else (view(whole), lambda array: array)


def on_views(rng, function, *arrays):
    wholes, views = zip(*[operand(rng, x) for x in arrays])
    return lambda *args: function(*[view(x) for view, x in zip(views, args)]), wholes


def elementwise(rng):
    shape, special = shape_of(rng), rng.random() < 0.5
    x, y = (values(rng, s, pick(rng, NUMBERS), special) for s in (shape, broadcastable(rng, shape)))
    candidates = [lambda x, y, f=f: f(x) for f in rng.choice(UNARY, 4)]
    candidates += [pick(rng, BINARY) for _ in range(4)]
    functions = [f for f in candidates if _accepts(f, x, y)]
    return on_views(rng, lambda x, y: [f(x, y) for f in functions], x, y)


def _accepts(function, *args):
    try:
        function(*args)
    except (TypeError, ValueError):
        return False
    return True


def reductions(rng, shape=None):
    shape = shape or shape_of(rng, 1, 4)
    dtype = pick(rng, NUMBERS[:-1])
    x, y = (
        values(rng, shape, dtype, rng.random() < 0.2),
        values(rng, broadcastable(rng, shape), dtype),
    )
    axes = [tuple(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist()) for _ in range(3)]
    extreme = pick(rng, [np.max, np.min]) if x.size and x.dtype.kind != "c" else np.sum
    axis = int(rng.integers(len(shape)))

    def function(x, y):
        top = extreme(x, axes[0], keepdims=True)
        return top, np.sum(x * y, axes[1]), np.sum(x * top, axes[2]), np.cumsum(x, axis)

    return on_views(rng, function, x, y)


def _index(rng, shape, count):
    """Integer arrays with repeats and negative entries, and how to mix them with slices."""
    axes = [axis for axis in range(len(shape)) if rng.random() < 0.5] or [0]
    common = count or shape_of(rng, 0, 2)
    shapes = [common, *[broadcastable(rng, common) for _ in axes[1:]]]
    arrays = [
        np.asarray(rng.integers(-shape[axis], shape[axis], s), pick(rng, ["i8", "i8", "i4"]))
        for axis, s in zip(axes, shapes)
    ]
    others = [pick(rng, [slice(None), slice(None), slice(None, None, -2), 0]) for _ in shape]
    return arrays, lambda arrays: tuple(
        (dict(enumerate(others)) | dict(zip(axes, arrays))).values()
    )


def gathers(rng, shape=None, count=None):
    shape = shape or tuple(max(n, 1) for n in shape_of(rng, 1))
    arrays, index = _index(rng, shape, count)
    x = values(rng, shape, pick(rng, NUMBERS))
    return on_views(rng, lambda x, *arrays: x[index(arrays)] * x.flat[0], x, *arrays)


def scatters(rng, shape=None, count=None):
    shape, dtype = shape or tuple(max(n, 1) for n in shape_of(rng, 1)), pick(rng, NUMBERS[:-1])
    arrays, index = _index(rng, shape, count)
    x = values(rng, shape, dtype)
    y = values(rng, broadcastable(rng, x[index(arrays)].shape), dtype)

    def function(x, y, *arrays):
        added, assigned = x.copy(), x.copy()
        # NumPy 2.4 reads past the end of values that it has to broadcast here itself.
        np.add.at(added, index(arrays), np.broadcast_to(y, x[index(arrays)].shape))
        assigned[index([np.array(array, order="C") for array in arrays])] = y * y
        return added, assigned * x

    return on_views(rng, function, x, y, *arrays)


def writes(rng, shape=None):
    shape, dtype = shape or shape_of(rng, 1), pick(rng, FLOATS)
    slices = [(slice(1, None), slice(-1)), (slice(None), slice(None, None, -1)), (slice(None),) * 2]
    pairs = [tuple(zip(*[pick(rng, slices)[:: pick(rng, [1, -1])] for _ in shape])) for _ in "abc"]
    turns = int(rng.integers(1, 4))

    def function(x):
        x = x.copy()
        for _ in range(turns):
            x[pairs[0][0]] += 0.5 * x[pairs[0][1]]
            before = x * 2
            x[pairs[1][0]] = np.sin(x[pairs[1][1]])
            x[pairs[2][0]] -= before[pairs[2][1]] * x[pairs[2][0]]
        return x, before

    return on_views(rng, function, values(rng, shape, dtype) / 4)


def products(rng, sides=None, batch=None):
    m, k, n = sides or [pick(rng, [*SIDES, 0, 2, 3, 64, 65, 70, 100]) for _ in range(3)]
    batch = batch or pick(rng, [(), (), (), (3,), (2, 1, 3), (9,)])
    left = pick(rng, [(*batch, m, k), (*batch, m, k), (m, k), (k,)])
    right = pick(rng, [(*batch, k, n), (*broadcastable(rng, batch), k, n), (k, n), (k,)])
    dtype = pick(rng, [*FLOATS, *FLOATS, "c16", "c8"])
    a, b = values(rng, left, dtype), values(rng, right, pick(rng, [dtype] * 4 + ["f8", "i8"]))
    return on_views(rng, lambda a, b: a @ b, a, b)


def solves(rng):
    n, batch = pick(rng, [1, 2, 3, 4, 5, 9, 20]), pick(rng, [(), (), (3,), (2, 9)])
    dtype, lower = pick(rng, FLOATS), bool(rng.integers(2))
    a = values(rng, (*batch, n, n), dtype) / (4 * n) + np.eye(n, dtype=dtype)
    b = values(rng, (*broadcastable(rng, batch), n, pick(rng, [1, 2, 4, 7])), dtype)
    rows = rng.permutation(n)  # so that pivots have to be sought
    first = (0,) * len(batch)
    function = pick(
        rng,
        [
            lambda a, b: np.linalg.solve(a[..., rows, :], b),
            lambda a, b: np.linalg.solve(a, b.reshape(-1)[:n]),
            lambda a, b: np.linalg.inv(a[..., rows, :]),
            lambda a, b: np.linalg.det(a[..., rows, :]),
            lambda a, b: tuple(np.linalg.slogdet(a[..., rows, :])),
            lambda a, b: np.linalg.cholesky(a),
            lambda a, b: scipy.linalg.solve_triangular(
                a[first], b[first[: b.ndim - 2]], lower=lower
            ),
            lambda a, b: scipy.linalg.cho_solve((a[first], lower), b[first[: b.ndim - 2]]),
        ],
    )
    return on_views(rng, function, a, b)


def large(rng):
    """Enough work to be split into chunks."""
    shape = pick(rng, [(400_003,), (701, 613), (150_001, 3), (3, 150_001), (67, 70, 101)])
    return pick(
        rng,
        [
            lambda: reductions(rng, shape),
            lambda: writes(rng, shape),
            lambda: gathers(rng, (50, 2), (200_001,)),
            lambda: scatters(rng, (50, 2), (200_001,)),
            lambda: products(rng, (17, 20, 33), (130,)),
            lambda: products(rng, pick(rng, [(1, 700, 900), (900, 700, 1), (30_001, 9, 5)]), (1,)),
        ],
    )()


FAMILIES = [elementwise, reductions, gathers, scatters, writes, products, solves, large]
