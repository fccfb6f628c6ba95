"""Random programs as source text.

Each statement is written while the program runs on NumPy, so it fits the shapes that it meets.
"""

import textwrap
import warnings
from dataclasses import dataclass
from random import Random

import numpy as np
from hypothesis import strategies as st

from tests.fuzz.world import NESTED, OUTSIDE, SHAPES, World, arguments

LOCALS = ["a", "b", "c"]
_START = "a, b, c = x * y.sum(), np.sin(y), np.zeros((3, 3))"
_ERRORS = ValueError, TypeError, IndexError
_LARGEST = 30  # beyond this, sines make differences useless


@dataclass(frozen=True)
class Program:
    seed: int  # of its arguments
    statements: tuple[str, ...]
    results: tuple[str, ...]

    @property
    def source(self):
        body = "\n".join([_START, *self.statements, f"return [{', '.join(self.results)}]"])
        return f"def program(x, y, s):\n{_indented(body)}\n"

    def __repr__(self):
        return f"{self.source}# x, y, s = tests.fuzz.world.arguments({self.seed})"


def programs():
    seeds = st.integers(0, 2**48)
    return st.builds(write_program, seeds, st.lists(seeds, min_size=4, max_size=16))


def write_program(seed, statement_seeds):
    statements = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        names = _replayed(seed, statements)
        for number, statement_seed in enumerate(statement_seeds):
            writer = Writer(Random(f"{seed} {number} {statement_seed}"), names)
            try:
                statements.append(writer.checked_statement())
            except (*_ERRORS, ArithmeticError, AttributeError, Warning):
                names = _replayed(seed, statements)
    results = Random(seed).sample([*LOCALS, *LOCALS, "x", "y", "s", *OUTSIDE], 6)
    return Program(seed, tuple(statements), tuple(dict.fromkeys(results)))


def _replayed(seed, statements):
    names = World(engine=False).names | dict(zip("xys", arguments(seed)))
    exec("\n".join([_START, *statements]), names)
    return names


def _indented(text):
    return textwrap.indent(text, "    ")


class Writer:
    """Writes one statement about the values in `names`."""

    def __init__(self, random, names):
        self.random, self.names = random, names
        self.counter = None  # the variable of the enclosing loop, which is 0 or 1

    def checked_statement(self):
        """A statement that has run. Some of those that NumPy rejects are kept, inside a `try`."""
        text = self.statement()
        try:
            exec(text, self.names)
        except _ERRORS:
            if "\n" in text or "by_" in text or self.chance(0.6):
                raise
            self.names["s"] = self.names["s"] * 0.5
            return f"try:\n    {text}\nexcept (ValueError, TypeError, IndexError):\n    s = s * 0.5"
        for value in map(self.value, [*LOCALS, "x", "y", "s", *OUTSIDE]):
            if np.size(value) > 64 or not np.all(np.abs(value) < _LARGEST):
                raise OverflowError
        return text

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def value(self, text):
        return self.names[text] if text in self.names else eval(text, self.names)

    def shape(self, text):
        return np.shape(self.value(text))

    # Indices

    def integer(self, length):
        if self.counter and length > 1 and self.chance(0.7):
            return self.pick(self.counter, f"{self.counter} - 1")
        return str(self.random.randrange(-length, length))

    def basic_part(self, length):
        if length and self.chance(0.35):
            return self.integer(length)
        return self.pick(":", ":", "1:", ":-1", "::-1", "::2", "1::2", ":2", "-2:", ":0:-1")

    def basic_index(self, shape):
        parts = [self.basic_part(n) for n in shape[: self.random.randint(1, 3)]]
        if shape and self.chance(0.15):
            parts = ["...", self.basic_part(shape[-1])]
        if self.chance(0.1):
            parts.insert(self.random.randint(0, len(parts)), "None")
        return ", ".join(parts) or self.pick("...", "()")

    def fancy_index(self, array):
        shape, count = self.shape(array), self.random.randint(1, 4)
        if not shape or self.chance(0.2):
            return f"np.real({array}) > 0.137"

        def listed(length):
            return str([self.random.randrange(-length, length) for _ in range(count)])

        parts = [self.pick(listed, self.basic_part)(n) for n in shape]
        axis = self.random.randrange(len(shape))
        mask = [self.chance(0.6) for _ in range(shape[axis])]
        special = self.pick(
            "picks", f"np.array({mask})", f"np.array({listed(shape[axis])})[:, None]"
        )
        if self.chance(0.35):
            return ", ".join([":"] * axis + [special])
        parts[axis] = listed(shape[axis])
        return ", ".join(parts)

    def index(self, array):
        return self.fancy_index(array) if self.chance(0.4) else self.basic_index(self.shape(array))

    # Expressions

    def variable(self):
        return self.pick(*OUTSIDE) if self.chance(0.15) else self.pick(*LOCALS, *LOCALS, "x", "y")

    def view(self):
        """A variable, or what is often a view of it."""
        text = self.variable()
        while self.chance(0.45) and isinstance(self.value(text), np.ndarray):
            shape = self.shape(text)
            if self.chance(0.5):
                text = f"{text}[{self.basic_index(shape)}]"
                continue
            options = [
                "{}.T",
                "{}.T",
                "{}.reshape(-1)",
                "{}.ravel()",
                f"{{}}.reshape({shape[::-1]})",
            ]
            options += ["np.squeeze({})", "{}.real", "np.asarray({})", "np.expand_dims({}, -1)"]
            options += ["{}.reshape(-1, order='F')", "np.broadcast_to({0}, (2, *{0}.shape))"]
            options += ["np.flip({})", "{}.ravel('K')", "np.atleast_2d({})"]
            options += ["np.ascontiguousarray({})", "np.asarray({}, float)"]
            options += ["{}.imag"] * 3 * np.iscomplexobj(self.value(text))
            options += ["np.swapaxes({}, 0, -1)", "np.diagonal({})"] * (len(shape) > 1)
            text = self.pick(*options).format(text)
        return text

    def array(self):
        for _ in range(5):
            text = self.view()
            if isinstance(self.value(text), np.ndarray):
                break
        return text

    def operand(self, shape, real=False):
        """An expression that broadcasts to `shape`."""
        if self.chance(0.12):
            return self.pick("s", "s", "0.5", "2", "single(0.75)")
        for _ in range(6):
            text = self.view()
            if self.chance(0.2) and self.shape(text):
                text = f"{text}[{self.fancy_index(text)}]"
            found = self.shape(text)
            if len(found) <= len(shape) and all(
                n in (1, m) for n, m in zip(found[::-1], shape[::-1])
            ):
                if ">" not in text:  # the length of a masked array changes from point to point
                    break
        else:
            text = self.pick("np.sum({})", "{}.mean()", "{}.ravel()[-1]").format(self.variable())
        return f"np.real({text})" if real and np.iscomplexobj(self.value(text)) else text

    def formula(self, shape, real=False):
        """Like `operand`, but often computed."""
        form = self.pick(
            *["{}"] * 4, "{} * {}", "{} * {}", "{} + {}", "{} - {}", "np.sin({})", "{} ** 2", "-{}"
        )
        return form.format(*[self.operand(shape, real) for _ in range(form.count("{}"))])

    def expression(self):
        first = self.view()
        shape = self.shape(first)
        axis = self.pick(None, *range(-1, len(shape))) if shape else None
        form = self.pick(
            "{u} * {v}", "{v} * {u}", "{u} + {v}", "{v} - {u}", "{u} / (2 + np.abs({v}) ** 2)",
            "np.sin({u})", "np.tanh({r})", "np.exp(0.3 * {u})", "{u} ** 2", "np.conj({u})",
            "np.maximum({r}, {w})", "np.where({r} > 0.137, {u}, {v})", "np.clip({r}, -0.41, 0.53)",
            "np.sum({u}, axis={axis})", "{u}.sum({axis}, keepdims=True)", "np.max({r}, {axis})",
            "np.cumsum({u}, {axis})", "np.prod({u}, {axis})", "np.sort({r}, axis=None)",
            "{u} @ {u}.T", "np.dot({u}.T, {u})", "np.outer({u}, {v})", "np.roll({u}, 1)",
            "np.stack([{u}, {u} * {v}], -1)", "np.concatenate([{u}, {u}])", "np.array([{u}, {u}])",
            "{u}.copy()", "np.copy({u})", "np.array({u}, order='F')", "np.ascontiguousarray({u})",
            "{r}.astype(single)", "{u} * (0.6 + 0.8j)", "{u}.astype(complex)",
            "{u}.astype(float)", "np.array({u}, float)", "np.asfortranarray({u})",
            "(3.3 * {r}).astype(int)", "{u}[{index}]", "{u}[{index}]", "{u}[{index}]",
            "np.zeros_like({u})", "np.ones({shape})", "np.zeros({shape}, order='F')",
            "np.zeros({shape}, complex)", "np.ones({shape}, single)", "np.full({shape}, s)",
            "np.arange(6.0).reshape(2, 3)", "np.eye(3)[::-1]", "{nested}({r}, {w})",
            "{nested}({r}, {w})",
        )  # fmt: skip
        return form.format(
            u=first,
            r=f"{first}.real" if np.iscomplexobj(self.value(first)) else first,
            v=self.operand(shape) if "{v}" in form else None,
            w=self.operand(shape, real=True) if "{w}" in form else None,
            index=self.index(first) if "{index}" in form else None,
            axis=axis,
            shape=self.pick(*SHAPES),
            nested=self.pick(*NESTED).__name__,
        )

    def scalar(self):
        return self.operand((), real=True)

    # Statements

    def statement(self):
        kinds = [self.bind] * 3 + [self.alias] * 2 + [self.branch, self.loop]
        return self.pick(*kinds, *[self.write] * 8)()

    def bind(self):
        if self.chance(0.1):
            form = self.pick("s = {}", "s *= {}", "s += {}", "s = math.sin({})", "s = float({})")
            return form.format(self.scalar())
        return f"{self.pick(*LOCALS)} = {self.expression()}"

    def alias(self):
        return f"{self.pick(*LOCALS)} = {self.view()}"

    def write(self):
        if self.chance(0.03):
            return self.pick("picks[0] = 1 - picks[0]", "picks[:] = picks[[1, 2, 0]]")
        target = self.array()
        real = not np.iscomplexobj(self.value(target))
        operator = self.pick("+=", "-=", "*=", "*=")
        if self.chance(0.6):
            index = self.index(target)
            shape = () if ">" in index else self.shape(f"{target}[{index}]")
            value = self.formula(shape, real)
            # NumPy lets `at` write to a read-only array, which the engine does not.
            if self.chance(0.1) and self.value(target).flags.writeable:
                return f"np.add.at({target}, np.s_[{index}], {value})"
            return f"{target}[{index}] {self.pick('=', operator)} {value}"
        shape = self.shape(target)
        if target in (*LOCALS, "x", "y", "state.work", "held[0]") and self.chance(0.6):
            return f"{target} {operator} {self.formula(shape, real)}"
        form = self.pick(
            "np.multiply({u}, {v}, out={t})", "np.add({t}, {v}, out={t})", "np.sin({u}, out={t})",
            "np.subtract({u}, {t}, {t})", "np.copyto({t}, {u})", "{t}.fill({scalar})",
            "np.multiply({t}, {u}, out={t}, where=np.real({v}) > 0.137)",
            "np.sum(np.stack([{t}, {t} * {u}]), axis=0, out={t})",
            "{t}[0], {t}[-1] = {t}[-1], {t}[0]", "np.fill_diagonal({t}, {scalar})",
            "{t}.flat[1] = {scalar}",
        )  # fmt: skip
        u, v = (self.operand(shape, real) if name in form else None for name in ("{u}", "{v}"))
        return form.format(t=target, u=u, v=v, scalar="{scalar}" in form and self.scalar())

    def writes(self):
        return _indented("\n".join(self.write() for _ in range(self.random.randint(1, 2))))

    def branch(self):
        return f"if {self.scalar()} > 0.137:\n{self.writes()}\nelse:\n{self.writes()}"

    def loop(self):
        if self.chance(0.25):
            array = self.array()
            real = not np.iscomplexobj(self.value(array))
            return f"for row in {array}:\n    row *= np.cos({self.operand((), real)})\n    s += 0.1"
        self.counter, self.names["i"] = "i", 0
        if self.chance(0.3):
            return f"i = 0\nwhile i < 2 and {self.scalar()} < 0.937:\n{self.writes()}\n    i += 1"
        return f"for i in {self.pick('range(2)', '[0, 1, 1, 0, 1, 0]')}:\n{self.writes()}"
