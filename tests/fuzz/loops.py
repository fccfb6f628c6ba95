"""Random programs of loops, in the forms that people write them."""

import random
import textwrap

HEADER = """\
import math
from collections import deque, namedtuple
from itertools import pairwise, product

import numpy as np

DATA = np.cos(np.arange(7) * 1.7)
GRID = np.linspace(0.1, 2, 20)
ORDER = np.array([3, 0, 6, 3, 1, 5, 2])
Pair = namedtuple("Pair", "size place")


class Box:
    rate = 0.3

    def __init__(self, p):
        self.a, self.v, self.log = p[1], p[3:6] * 0.5, [0.25]

    @property
    def level(self):
        return self.a * self.rate

    def step(self, by):
        self.a = math.sin(self.a + by)
        self.v[0] -= 0.1 * by
        if self.a > 0.21:
            self.log.append(self.a)
            return 1
        return self.level


def clamp(z, top=0.77):
    if z > top:
        return top
    return z if z > -0.83 else -0.83 + 0.1 * z


def settle(z):
    root = 1.5
    for _ in range(40):
        step = (root * root - (2 + math.sin(z))) / (2 * root)
        root -= step
        if abs(step) < 1e-13:
            return root - 1
    raise RuntimeError("no root")


def scale(v, by):
    v *= 0.9
    v[-1] += 0.1 * by


def program(p):
    a, b, c, k, prev, mode = p[0], 0.5, 0, 0, None, "on"
    x, y = p[:3].copy(), np.array([0.3, -0.2, 0.6])
    big, work = np.cos(p[2] * GRID + 0.4), np.linspace(-1, 1, 20) ** 3
    part, table = big[2:5], np.outer(DATA + 0.1, p[1:] + 0.2)
    grown, three, rows = [0.1, p[1]], [p[4], 1.0, 2], []
    many = [0.05 * n for n in range(20)]
    nested = [[0.1 * (m - n) for m in range(7)] for n in range(7)]
    pair, box, named, tail = Pair(b, y + 1), Box(p), {"s": 0.1, "t": p[5]}, np.ones(1)
    window, steps, kept = deque([0.1], maxlen=4), [(0, 0.1, p[:3] * 1)], {"n": 0, "z": p[2]}

    def bump(z):
        nonlocal b
        b = 0.5 * b + 0.1 * z
        return b - c

    def summary():
        total = a + 2 * b + 3 * c + 0.1 * k + (prev or 0) + len(mode) + pair.size + box.a
        for vector in (x, y, big, work, part, grown, three, many, pair.place, box.v, box.log, tail):
            total = total + np.sum(np.sin(np.array(vector) + np.arange(len(vector))))
        for matrix in (table, nested, rows):
            total = total + np.sum(np.cumsum(np.cos(np.array(matrix))))
        total = total + sum(n * z + v[1] for n, z, v in steps) / 9
        total = total + np.dot(window, GRID[: len(window)])
        total = total + DATA[kept["n"]] * kept["z"]
        return total + named["s"] * named["t"]

"""


class Writer:
    """Writes statements whose numbers stay near one. Each index in scope is below 7."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.indices, self.numbers, self.names, self.depth = [], [], 0, 0

    def pick(self, *templates):
        """One of the templates, with a random expression in each of its fields."""
        return self.rng.choice(templates).format_map(self)

    def __getitem__(self, kind):
        self.depth += 1
        try:
            return getattr(self, kind)()
        finally:
            self.depth -= 1

    def const(self):
        return f"{self.rng.uniform(0.1, 0.9):.3f}"

    def i(self):
        return self.rng.choice([*self.indices * 3, "k % 7", str(self.rng.randrange(7))])

    def v(self):
        return self.rng.choice(["x", "y", "x", "y", "part", "box.v"])

    def s(self):
        if self.depth > 2 or self.rng.random() < 0.4:
            return self.pick(
                *("a", "b", "c", "{const}", "p[{i} % 6]", "x[{i} % 3]", "{v}[1]", "DATA[{i}]"),
                *("big[{i} - 3]", "table[{i}, 2]", "table[{i}][-1]", "grown[-1]", "three[{i} % 3]"),
                *("many[2 * ({i})]", "nested[{i}][{i}]", "pair.size", "box.a", "box.level"),
                *("window[-1]", "steps[-1][1]", "DATA[steps[-1][0]]", "kept['z']"),
                *("named['t']", "({i}) / 7", "big[ORDER[{i}]]", "tail[-1]", *self.numbers * 3),
            )
        return self.pick(
            *("({s} + {s})", "({s} - {s})", "({s} * {s})", "{s} / (2 + ({s}) ** 2)", "-{s}"),
            *("math.sin({s})", "np.tanh({s})", "math.exp(-abs({s} + 0.0137))", "float({s})"),
            *("max({s}, {const})", "min({const}, {s})", "clamp({s})", "settle({s})", "bump({s})"),
            *(
                "({s} if {test} else {s})",
                "np.mean({tiny})",
                "{tiny} @ {tiny} / 3",
                "{long}.mean()",
            ),
            *("np.max({long})", "np.linalg.norm({tiny} + 3) / 9", "box.step({s})", "(-1) ** ({i})"),
            *("(lambda n: np.dot(big[:n], work[:n][::-1]) / 7)({i})", "big[{i} :].sum() / 20"),
            *("sum(table[n, 0] * {s} for n in range({i})) / 7", "sum(three) / 4", "len(grown) / 9"),
            *("np.interp({s}, GRID, big)", "np.log1p(np.square({s}))", "({s}) % 0.613"),
            *(
                "np.linalg.solve(3 * np.eye(3) + np.tanh(np.outer({tiny}, y)), x)[1]",
                "np.sinc({s})",
            ),
            *(
                "abs(complex({s}, 0.7) * np.exp(1j * ({s}))) / 2",
                "(prev if prev is not None else 0.3)",
            ),
            *("max(n * {const} for n in (a, 0.31, 0.2))", "np.cumsum({long})[{i}] / 7"),
        )

    def tiny(self):
        if self.depth > 2 or self.rng.random() < 0.4:
            return self.pick(
                "{v}", "{v}", "pair.place", "table[{i}, 1:4]", "big[3 :: 6]", "y[::-1]"
            )
        return self.pick(
            *("({tiny} + {tiny})", "({s} * {tiny})", "np.sin({tiny})", "np.array([{s}, {s}, 0.2])"),
            *(
                "np.cross({tiny}, {tiny})",
                "np.where({tiny} > {const}, {tiny}, {s})",
                "np.array(three)",
            ),
            *(
                "(table[:3, :3] @ {tiny})",
                "{long}[ORDER[:3]]",
                "np.roll({tiny}, {i})",
                "{tiny}.copy()",
            ),
            *(
                "np.clip({tiny}, -0.47, 0.53)",
                "np.sort({tiny} + GRID[:3])",
                "(lambda n: work[n : n + 3])({i})",
            ),
        )

    def long(self):
        if self.depth > 2 or self.rng.random() < 0.4:
            return self.pick("big", "work", "GRID", "big[::-1]", "np.array(many)")
        return self.pick(
            *("({long} * {long})", "({long} - {s})", "np.tanh({long})", "np.roll({long}, 1)"),
            *("np.maximum({long}, {const})", "np.concatenate([{tiny}, {long}[3:]])"),
            *(
                "np.exp(-(({long}[:, None] - {tiny}) ** 2)).sum(axis=1)",
                "(np.outer({long}, DATA) @ DATA / 7)",
            ),
        )

    def test(self):
        if self.depth > 2:
            return self.pick("{s} > {const}", "({i}) % 2", "{i} < 3")
        return self.pick(
            *("{s} > {const}", "{s} < {const}", "-{const} < {s} <= {const}", "({i}) % 3 == 1"),
            *("({test} and {test})", "({test} or {test})", "not {test}", "mode == 'on'"),
            *("prev is None", "np.any({tiny} > {const})", "all(n < {const} for n in {tiny})"),
        )

    def simple(self):
        return self.pick(
            *(
                "a = np.tanh({s})",
                "b = math.cos({s})",
                "c += 0.1 * np.sin({s})",
                "a, b = b, 0.9 * a",
            ),
            *("k += 1", "k = (3 * k + {i}) // 2 % 11", "prev = np.sin({s})", "prev = None"),
            *(
                "mode = 'off' if mode == 'on' else 'on'",
                "x = np.tanh({tiny})",
                "x, y = y, x",
                "y = {v}",
            ),
            *(
                "{v}[{i} % 3] = np.sin({s})",
                "x += 0.1 * np.sin({tiny})",
                "{v}[:] = np.tanh({tiny})",
            ),
            *(
                "y[1:] = y[:-1]",
                "scale({v}, np.sin({s}))",
                "big, work = work, big",
                "part = work[4:7]",
            ),
            *("big = np.sin({long})", "work[1:-1] = 0.3 * (big[2:] + big[:-2] + work[1:-1])"),
            *("big[{i} :] *= 0.9", "work[: {i}] = np.tanh({s})", "big[ORDER] += 0.1 * np.sin({s})"),
            *(
                "work[work > {const}] = {const}",
                "big[big < -{const}] *= 0.5",
                "big[1:] -= 0.2 * big[:-1]",
            ),
            *(
                "table[{i}, {i} % 5] = np.sin({s})",
                "table[{i}] -= 0.1 * table[{i}]",
                "table = -table",
            ),
            *("grown.append(np.sin({s}))", "grown[-1] *= 0.9", "three[{i} % 3] = np.sin({s})"),
            *(
                "three = [0.9 * n for n in three]",
                "many[{i}] += 0.1 * np.sin({s})",
                "grown += [b, 0.2]",
            ),
            *("many = [np.sin(n + {const} * a) for n in many]", "nested[{i}][{i}] = np.sin({s})"),
            *("rows.append(np.sin({tiny}))", "rows.append({v}.copy())", "rows.append(x)"),
            *("pair = Pair(np.sin({s}), np.cos({tiny}))", "b, y = pair", "box.a = np.cos({s})"),
            *(
                "box.step(np.sin({s}))",
                "box.v = np.tanh({tiny})",
                "named['s'] += 0.1 * np.sin({s})",
            ),
            *(
                "tail = np.append(0.5 * tail[::-1], np.sin({s}))",
                "np.multiply({long}, 0.1, out=work)",
            ),
            *(
                "window.append(np.sin({s}))",
                "window.appendleft(np.cos({s}))",
                "three[1:] = three[:2]",
            ),
            *("steps.append(({i}, np.sin({s}), np.cos({tiny})))", "grown.insert({i}, np.sin({s}))"),
            *("kept = dict(n={i}, z=np.sin({s}))", "c = {i} if {test} else 0.5"),
            *("assert a < 1e3", "c = c + 0.1 * x[k // 9]", "bump(np.sin({s}))"),
        )

    def block(self, budget, in_loop):
        lines = []
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.random()
            if budget and kind < 0.15:
                lines += self.loop(budget - 1)
            elif budget and kind < 0.35:
                lines += [self.pick("if {test}:"), *indented(self.block(budget - 1, in_loop))]
                if self.rng.random() < 0.5:
                    lines += ["else:", *indented(self.block(budget - 1, in_loop))]
            elif in_loop and kind < 0.43:
                jump = self.pick(
                    "continue", "continue", "break", "return summary() + {s}", "print(end='')"
                )
                lines += [self.pick("if {test} and {test}:"), f"    {jump}"]
            else:
                lines.append(self.simple())
        return lines

    def loop(self, budget):
        self.names += 1
        i, z = f"i{self.names}", f"z{self.names}"
        head, indices, numbers = self.rng.choice(
            [
                ([f"for {i} in range(7):"], [i], []),
                ([self.pick(f"for {i} in range({{i}}):")], [i], []),
                ([f"for {i} in range(6, -1, -2):"], [i], []),
                ([f"for {i} in reversed(range(1, 7)):"], [i], []),
                ([f"for {i} in ORDER:"], [i], []),
                ([f"for {z} in DATA:"], [], [z]),
                ([f"for {i}, {z} in enumerate(big[:7]):"], [i], [z]),
                ([f"for {z}, {i} in zip(many, range(5)):"], [i], [z]),
                ([f"for {z} in table:"], [], [f"{z}[1]"]),
                ([f"for {z}, _ in pairwise(DATA):"], [], [z]),
                ([f"for {i}, _ in product(range(3), range(2)):"], [i], []),
                (
                    [f"{i} = 0", self.pick(f"while {i} < 6 and {{s}} < 1.1:"), f"    {i} += 1"],
                    [i],
                    [],
                ),
                (
                    [
                        f"{i} = 0",
                        "while True:",
                        f"    {i} += 1",
                        f"    if {i} > 5:",
                        "        break",
                    ],
                    [i],
                    [],
                ),
            ]
        )
        before = self.indices, self.numbers
        self.indices, self.numbers = self.indices + indices, self.numbers + numbers
        lines = head + indented(self.block(budget, in_loop=True))
        self.indices, self.numbers = before
        return lines + ["else:", f"    {self.simple()}"] * (self.rng.random() < 0.15)


def indented(lines):
    return [f"    {line}" for line in lines]


def body(seed):
    """The lines of `program` that follow its HEADER."""
    writer = Writer(seed)
    lines = writer.loop(2) + writer.block(1, in_loop=False)
    return textwrap.indent("\n".join([*lines, "return summary()", ""]), "    ")
