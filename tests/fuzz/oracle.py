"""Judging one program: NumPy gives its values, and differences of those give its derivatives."""

import warnings
from dataclasses import replace

import numpy as np

import autodiff as ad
from autodiff.transforms.vmap.mapping import always_vectorised
from tests.fuzz.batches import loaded
from tests.fuzz.world import World, arguments, copied


class Undecided(Exception):
    """NumPy gives no answer to compare with: it raises, or the program jumps near this point."""


def check(program, compiled=False):
    """Raise AssertionError, or whatever the engine raises, unless it gets `program` right."""
    with loaded(program.source) as code, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = _Trial(program, code)
        trial.check_derivatives()
        if compiled:
            trial.check_compiled()
            trial.check_many()


def failure(program, compiled=False):
    try:
        check(program, compiled)
    except Undecided:
        return None
    except Exception as error:
        return error
    return None


def reduced(program, compiled=False):
    """`program` without the statements and results that its failure does not need."""
    kind = type(failure(program, compiled))
    for field in ("statements", "results", "statements"):
        for position in reversed(range(len(getattr(program, field)))):
            parts = getattr(program, field)
            shorter = replace(program, **{field: parts[:position] + parts[position + 1 :]})
            if shorter.results and type(failure(shorter, compiled)) is kind:
                program = shorter
    return program


class _Runner:
    def __init__(self, code, world):
        exec(code, world.names)
        self.program, self.world = world.names["program"], world

    def run(self, function, args):
        """What `function` returns for copies of `args`, and each array that it could write."""
        self.world.reset()
        args = list(map(copied, args))
        return function(args), [*args[:2], *map(np.copy, self.world.arrays)]

    def on_numpy(self, args):
        try:
            return self.run(lambda args: [np.copy(x) for x in self.program(*args)], args)
        except Exception as error:
            raise Undecided from error


def _dot(first, second):
    total = 0.0
    for a, b in zip(first, second):
        total = total + np.sum(np.real(np.conj(a) * b))
    return total


def _weighted(results):
    """A real number that is sensitive to each entry of the results, whatever their shapes."""
    total = 0.0
    for number, result in enumerate(results):
        weights = np.cos(number + 1.7 * np.arange(np.size(result))).reshape(np.shape(result))
        total = total + np.sum(weights * np.real(result))
        if np.iscomplexobj(result):
            total = total + np.sum((weights + 0.3) * np.imag(result))
    return total


def _assert_equal(actual, expected, tolerance, what):
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        found, wanted = np.asarray(found), np.asarray(wanted)
        same = found.shape == wanted.shape and found.dtype == wanted.dtype
        scale = np.abs(wanted).max(initial=1)
        assert same and np.all(np.abs(found - wanted) <= tolerance * scale), (
            f"{what} {number} is {found!r}, not {wanted!r}"
        )


class _Trial:
    def __init__(self, program, code):
        self.seed, self.args = program.seed, arguments(program.seed)
        self.engine = _Runner(code, World(engine=True))
        self.numpy = _Runner(code, World(engine=False))
        # Differences need double precision throughout.
        self.wide = _Runner(code, World(engine=False, single=np.float64))
        self.rounding = 1e-4 if "single" in program.source else 1e-11
        function = self.engine.program

        def loss(args):
            results = function(*args)
            return _weighted(results), results

        self.loss = lambda args: loss(args)[0]
        self.value_and_grad = ad.value_and_grad(loss, has_aux=True)

    def check_derivatives(self):
        expected, expected_memory = self.numpy.on_numpy(self.args)
        if not all(np.all(np.abs(x) < 1e3) for x in (*expected, *expected_memory)):
            raise Undecided
        ((_, results), gradient), memory = self.engine.run(self.value_and_grad, self.args)
        _assert_equal(results, expected, self.rounding, "result")
        _assert_equal(memory, expected_memory, self.rounding, "written array")
        _assert_equal([0 * g for g in gradient], [0 * x for x in self.args], 0, "0 * gradient")

        u, v = arguments(self.seed, point=1), arguments(self.seed, point=2)
        product, _ = self.engine.run(lambda args: ad.hvp(self.loss)(args, u), self.args)

        def at(p, q):
            moved = [x + p * du + q * dv for x, du, dv in zip(self.args, u, v)]
            moved = [_like(x, model) for x, model in zip(moved, self.args)]
            return _weighted(self.wide.on_numpy(moved)[0])

        if abs(at(0, 0) - _weighted(expected)) > 100 * self.rounding:
            raise Undecided  # single precision took another branch
        self._compare(_dot(gradient, u), lambda h: (at(h, 0) - at(-h, 0)) / (2 * h), 1e-5, "slope")
        mixed = lambda h: (at(h, h) - at(h, -h) - at(-h, h) + at(-h, -h)) / (4 * h * h)
        self._compare(_dot(product, v), mixed, 2e-4, "second derivative")

    def _compare(self, found, difference, step, what):
        fine, coarse = difference(step), difference(2 * step)
        wanted, doubt = (4 * fine - coarse) / 3, abs(fine - coarse)
        scale = max(abs(wanted), 1)
        if not doubt < 1e-4 * scale:
            raise Undecided
        tolerance = 10 * doubt + max(100 * self.rounding, 0.1 * step) * scale
        assert abs(found - wanted) <= tolerance, f"the {what} is {found}, not {wanted}"

    def check_many(self):
        """Forward mode, Jacobians and batches, against the gradient."""
        run, tolerance = lambda f: self.engine.run(f, self.args)[0], 100 * self.rounding
        u, other = arguments(self.seed, point=1), arguments(self.seed, point=3)
        slope = _dot(run(ad.grad(self.loss)), u)
        _assert_equal(
            [run(lambda args: ad.jvp(self.loss, [args], [u]))[1]], [slope], tolerance, "jvp"
        )

        def flat(args):
            results = np.concatenate([np.ravel(x) for x in self.engine.program(*args)])
            return np.real(results) + np.imag(results)

        dense = run(ad.jacobian(flat))
        weights = np.cos(np.arange(len(dense[0])))
        pulled = run(lambda args: ad.vjp(flat, args)[1](weights)[0])
        _assert_equal([np.tensordot(weights, x, 1) for x in dense], pulled, tolerance, "Jacobian")
        found = [
            x.toarray().reshape(y.shape) for x, y in zip(run(ad.jacobian(flat, sparse=True)), dense)
        ]
        _assert_equal(found, dense, tolerance, "sparse Jacobian")

        shapes = [list(map(np.shape, self.numpy.on_numpy(args)[0])) for args in (self.args, other)]
        if shapes[0] != shapes[1]:
            return
        for f in (lambda args: [flat(args)], ad.grad(self.loss)):
            found, wanted = (self._on_batch(by, f, other) for by in (always_vectorised, _looped))
            _assert_equal(found, wanted, tolerance, "batch")

    def _on_batch(self, mapping, f, other):
        """The results for two examples, and what is left in their arrays."""
        batch = [np.stack(pair)[:, None] for pair in zip(self.args, other)]
        picks = [(0, ...) if isinstance(x, np.ndarray) else 0 for x in self.args]  # 0-d stays so
        mapped = mapping(ad.differentiable(lambda args: f([x[i] for x, i in zip(args, picks)])))
        results, memory = self.engine.run(lambda _: mapped(batch), self.args)
        return [*results, *batch, *memory]

    def check_compiled(self):
        eager = ad.value_and_grad(self.loss)
        compiled = ad.jit(eager)
        other = arguments(self.seed, point=3)
        nearby = [_like(x + 1e-3 * dx, x) for x, dx in zip(self.args, other)]
        for args in (self.args, nearby, other):
            results, _ = self.numpy.on_numpy(args)
            if not all(np.all(np.abs(x) < 1e3) for x in results):
                raise Undecided
            (value, gradient), memory = self.engine.run(eager, args)
            (found, found_gradient), found_memory = self.engine.run(compiled, args)
            tolerance = 100 * self.rounding
            _assert_equal(
                [found, *found_gradient], [value, *gradient], tolerance, "compiled result"
            )
            _assert_equal(found_memory, memory, tolerance, "array written by compiled code")


def _looped(f):
    return lambda batch: [np.stack(parts) for parts in zip(*[f(args) for args in zip(*batch)])]


def _like(value, model):
    if not isinstance(model, np.ndarray):
        return type(model)(value)
    result = copied(model)
    result[...] = value
    return result
