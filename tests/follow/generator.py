"""Random Python programs. Each logs what it evaluates, so that any change of order shows."""

import random

PRELUDE = """
import contextlib, functools, itertools, math, operator
import numpy as np

LOG, G, TURNS = [], 3, iter([1, 1, 0, 1, 1, 0, 1])

def t(value):
    LOG.append(repr(value) if isinstance(value, int | str | list | tuple) else type(value).__name__)
    return value

class Noisy:
    def __init__(self, n=1): self.n, self.__hidden = n, 5
    def __repr__(self): return f"Noisy({0 if self.n is self else self.n!r})"
    def __add__(self, other): return t(1) + other
    def __radd__(self, other): return t("radd") and other
    def __iadd__(self, other): return t("iadd") and self
    def __mul__(self, other): return t("mul") and NotImplemented
    def __rmul__(self, other): return t("rmul") and 2
    def __neg__(self): return t("neg") and 1
    def __eq__(self, other): return t("eq") and NotImplemented
    def __lt__(self, other): return t("lt") and True
    def __bool__(self): return t(True)
    def __getitem__(self, index): return t(repr(index)) and 4
    def __setitem__(self, index, value): t((repr(index), value))
    def __delitem__(self, index): t("del")
    def __iter__(self): return t("iter") and (t(i) for i in (1, 2))
    def __call__(self, *args, **kwargs): return t(len(args) + len(kwargs))
    def __enter__(self): return t("enter") and 1
    def __exit__(self, kind, *rest): return t(kind is KeyError)
    @property
    def p(self): return t(self.__hidden)
    @p.setter
    def p(self, value): self.__hidden = t(value)
    __hash__ = None

def twice(function):
    t("decorating")
    return functools.wraps(function)(lambda *args: function(*args) * 2)
"""

# In a template, each of E, S, T and B stands for an expression, a sequence, a target and a block.
ATOMS = ["a", "b", "c", "G", "0", "1", "2", "-3", "o.n", "o.p", "xs[0]", "d['k']", "True", "1.5"]
RARE_ATOMS = ["o", "None", "'s'", "xs", "missing", "__debug__", "(2 - 2) * 3", "v[1]"]
EXPRESSIONS = [
    *("t(E)", "t(E)", "(E + E)", "(E - E)", "(E * E)", "(E // E)", "(E % E)", "(E / E)", "(E & E)"),
    *("(E + E * E - E)", "(-E)", "(~E)", "(not E)", "(E and E)", "(E or E)", "(E if E else E)"),
    *("(E < E <= E)", "(E == E)", "(E != E)", "(E == E != E)", "(a is b)", "(E in S)", "(E)"),
    *("o[E]", "o[E:E, ...]", "o[*S]", "S[E]", "len(S[E:])", "o(E, *S, k=E, **d)", "o.__call__(E)"),
    *("(lambda a=E: a + E)()", "(lambda: E)()", "sum(S)", "sum(S, E)", "max(S, default=E)"),
    *("min(E, E)", "max(E, E, key=t)", "abs(E)", "float(E)", "math.prod(S)", "math.floor(E)"),
    *(
        "len(f'{t(a)!r:>{t(2)}}{b + c=}')",
        "len('%s' % (E,))",
        "isinstance(E, int)",
        "(type(E) is int)",
    ),
    *("getattr(o, 'q', E)", "hasattr(E, 'n')", "d.get('z', E)", "operator.sub(E, E)"),
    *("functools.reduce(operator.add, S, E)", "next(iter(S), E)", "any(E for a in S)"),
    *("len({t(1): E, **d})", "(o\n.n\n.__add__(E))", "int((v + E).sum())", "eval('a')"),
]
SEQUENCES = [
    *("xs", "xs", "[E, E]", "(E, E)", "(E,)", "[*S, E]", "range(2)", "sorted(S)", "list(o)"),
    *("[E for a in S]", "[E for a in S if E for b in S]", "list(map(t, S))", "(S + S)"),
    *("[a + b for a, b in zip(S, S)]", "[b for a, (b, *c) in enumerate([S, o])]", "v.tolist()"),
    *("list(itertools.chain(S, o))", "list({a: E for a in range(2)}.values())", "(S * 2)"),
]
TARGETS = ["a", "b", "c", "G", "o.n", "o.p", "t(o).n", "xs[t(0)]", "d[t('k')]", "o[E]", "v[0]"]
STATEMENTS = [
    *("T = E", "T = E", "T += E", "T *= E", "T -= E", "T = T = E", "T, T = E, E", "T, T = S"),
    *("T, *xs = S", "(T, T), T = S, E", "*_, (T, T) = [E, o]", "t(c := E)", "t(E)", "xs += S"),
    *("del o[E]", "xs.append(E)", "xs[E:] = S", "c: int = E", "assert E, E", "o += E", "v += 1"),
    *("d['k'] //= E", "setattr(o, 'p', E)", "if E: raise KeyError(E)", "if E == 2: return E"),
]
BLOCKS = [
    "if E:B\nelif E:B\nelse:B",
    "for T in list(S):B\nelse:B",
    "for a, b in zip(S[:], o):B\n    if E: continue\n    if E: break",
    "while t(next(TURNS, 0)) and E:B\nelse:B",
    "try:B\nexcept (TypeError, LookupError) as error:\n    t(type(error).__name__)\nfinally:B",
    "try:B\nexcept Exception:B",
    "with o as T, contextlib.suppress(ArithmeticError):B",
    "match E:\n    case 0 | -3: t(E)\n    case int(c) if E: t(E)\n    case Noisy(n=c): t(E)",
    "match S:\n    case [a, *_]: t(E)\n    case _: t(E)",
    "@twice\ndef g(q: t(int) = E):\n    nonlocal a\n    a += q\n    return E\nc = g()",
    "def g():\n    t((yield E))\n    yield from S\nxs = list(itertools.islice(g(), 5))",
    "class K(Noisy):\n    __z = E\n    def m(self):\n        self.__z += super().p\n"
    "        return self.__z + E\nc = K().m()",
]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, template, depth):
        out = []
        for before, letter, after in zip(" " + template, template, template[1:] + " "):
            inside_a_word = after.isalnum() or (before.isalnum() and letter != "B")
            out.append(
                letter if inside_a_word or letter not in "ESTB" else self.make(letter, depth)
            )
        return "".join(out)

    def make(self, kind, depth):
        pick = self.random.choice
        if kind == "B":
            lines = "\n".join(self.statement(depth - 1) for _ in range(pick((1, 2))))
            return ("\n" + lines).replace("\n", "\n    ")
        if kind == "T":
            return self.fill(pick(TARGETS), 0)
        if kind == "S":
            return self.fill(pick(SEQUENCES), depth - 1) if depth > 0 else pick(("xs", "[a, 2]"))
        if depth <= 0 or self.random.random() < 0.3:
            return pick(RARE_ATOMS if self.random.random() < 0.04 else ATOMS)
        return self.fill(pick(EXPRESSIONS), depth - 1)

    def statement(self, depth):
        nested = depth > 0 and self.random.random() < 0.5
        return self.fill(self.random.choice(BLOCKS if nested else STATEMENTS), max(depth, 1))


def program(seed):
    """The text of a module whose `main(v)` takes a float array."""
    writer = _Writer(seed)
    guarded = "try:B\nexcept Exception as error:\n    LOG.append(where(error))"
    body = "\n".join(writer.fill(guarded, 3) for _ in range(6)).replace("\n", "\n    ")
    return f"""{PRELUDE}
def where(error):
    return type(error).__name__, error.__traceback__.tb_lineno

def main(v):
    global G
    a, b, c, o, xs, d = 1, 2, 3, Noisy(), [1, 2], {{"k": 7}}
    {body}
    return a, b, c, G, o, o.p, xs, d, v.tolist()
"""
