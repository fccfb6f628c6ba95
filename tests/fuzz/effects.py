"""Random programs with effects: counters, stores, histories, output and draws, in random places.

In the templates, `N`, `V` and `H` are places that hold a count, a value and a history.
"""

import random
import re

HEADER = """
import collections, io, logging, random, types
import numpy as np

class Model:
    shared_n, shared_v, shared_h = 0, 1.0, []
    def __init__(self): self.n, self.v, self.h, self._p = 0, 1.0, [], 0
    p = property(lambda self: self._p, lambda self, n: setattr(self, "_p", n))

class Slotted:
    __slots__ = ("n", "v", "h")
    def __init__(self): self.n, self.v, self.h = 0, 1.0, collections.deque(maxlen=3)

model, slotted, module = Model(), Slotted(), types.ModuleType("settings")
alias, module.n, module.v, module.h = [model], 0, 1.0, []
table, row, n, v, h = {"n": 0, "v": 1.0, "h": []}, [0, 1.0, []], 0, 1.0, []
given = {"n": 0, "v": 1.0, "h": []}
rng, legacy, stream = np.random.default_rng(0), np.random.RandomState(0), io.StringIO()
logger = logging.Logger("fuzz")
logger.addHandler(logging.StreamHandler(stream))
np.random.seed(0), random.seed(0)
"""
HOLDERS = ["model.$", "alias[0].$", "slotted.$", "module.$", "Model.shared_$", "table['$']"]
HOLDERS += ["arg['$']", "$", "cell_$"]
PLACES = {
    "N": [*(x.replace("$", "n") for x in HOLDERS), "row[0]", "model.p"],
    "V": [*(x.replace("$", "v") for x in HOLDERS), "row[1]"],
    "H": [*(x.replace("$", "h") for x in HOLDERS), "row[2]"],
}
DRAWS = """rng.normal() rng.random(3) rng.normal(y,1.0) legacy.randn(3) np.random.rand()
random.random() x[rng.integers(3)] rng.permutation(x) (rng.random(3)>0.5)""".split()  # noqa: SIM905
STATEMENTS = """
N += 1
N = N + 2
N = 0
y = y * (1 + 0.1 * N)
y = y * Model().shared_n + model.shared_n + y
V = y.sum()
V = 0.5 * V + y[0]
V = y * 2
V = x
V = 1.0
V, V = V, V
y = y + np.sin(V)
H.append(y[0])
H.append(float(y[1]))
H += [y[2], y[0]]
H.extend(y[:2])
H = []
H.clear()
y = y + (H or [0.0])[-1]
y = y + len(H)
y = y + sum(H)
y[0] += 1
y = y * DRAW
y = y + DRAW
print(N, f"{y[0]:.3f}", x, file=stream)
print("%d %.3f" % (len(H), np.sum(V)), file=stream)
logger.info("%d: %.3f", N, y[1])
text = f"{y[2]:.2f}"; stream.write(text + str(len(text)))
""".strip().splitlines()
TESTS = ["N % 2", "N % 3 == 0", "y[0] > 0.3", "rng.random() < 0.5", "H", "y[1] < np.sum(V) + 0.01"]
CHANGES = ["N = 5", "N += 1", "V = 0.25", "V = np.ones(3)", "H.clear()", "H.append(0.5)", "H = []"]
CHANGES += ["alias[0] = Model()", "rng.normal()", "logger.disabled ^= True", *["pass"] * 8]
CALLS = 8
_NAMES = "global n, v, h; nonlocal cell_n, cell_v, cell_h"


def program(rng: random.Random) -> str:
    """Source that defines `f(x, arg)`, `given`, `change(step, arg)` and `state(arg)`."""
    chosen = {kind: rng.sample(places, 2) for kind, places in PLACES.items()} | {"DRAW": DRAWS}

    def filled(template):
        return re.sub(r"\b(N|V|H|DRAW)\b", lambda match: rng.choice(chosen[match[0]]), template)

    def block(count):
        lines = []
        for _ in range(count):
            prefix = rng.choice([*[""] * 5, f"if {rng.choice(TESTS)}: ", "for _ in range(2): "])
            lines.append(filled(prefix + rng.choice(STATEMENTS)))
        return lines

    def function(signature, lines):
        return "".join(f"    {x}\n" for x in [f"def {signature}:", *(f"    {x}" for x in lines)])

    body = block(rng.randint(2, 5))
    body.insert(rng.randint(0, len(body)), "y = helper(x, y, arg)")
    changes = [f"if step == {i}: {filled(rng.choice(CHANGES))}" for i in range(CALLS)]
    places = ", ".join(place for places in PLACES.values() for place in places)
    return (
        f"{HEADER}\ndef make():\n    cell_n, cell_v, cell_h = 0, 1.0, []\n"
        + function("helper(x, y, arg)", [_NAMES, *block(rng.randint(0, 2)), "return y"])
        + function("f(x, arg)", [_NAMES, "y = x * 1.5", *body, "return np.sum(y * x)"])
        + function("change(step, arg)", [_NAMES, *changes])
        + function("state(arg)", [f"return [{places}]"])
        + "    return f, change, state\n\nf, change, state = make()\n"
    )
