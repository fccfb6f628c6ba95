"""Random programs that give one of SciPy's solvers a callback with state.

A program defines `world()`, which makes the objects that outlive a call, and `program(w, p)`. What
the callback keeps goes into `s`, which is `w` or an object made by the call.
"""

import random
from dataclasses import dataclass
from textwrap import indent

PRELUDE = """\
import numpy as np
from scipy import integrate, optimize

class State:
    def __init__(self):
        self.calls, self.last, self.key, self.value, self.guess = 0, None, None, None, 0.5
        self.history, self.reports, self.tally = [], [], {"jac": 0, "event": 0}
        self.work, self.buffer, self.peak = np.zeros(2), np.zeros(2), np.zeros(1)
        self.count = np.zeros(1, int)

world = State

"""

# The callback computes `r`, which rises with `v`, from `v`: its argument, as two numbers.
FORMULAS = (
    "v + 0.2 * v**3 - p * [0.6, 0.9]",
    "v * p + 0.1 * np.sin(v[::-1]) - 0.8",
    "np.exp(0.3 * v) * p[0] + v - 2 * p[1]",
    "v - p + (0.3 * (v - 0.55) if v[0] > 0.55 else 0.1 * (v - 0.55)) * [1, 0]",
    "v + 0.1 * np.tanh(v * p[::-1]) - np.sqrt(p)",
)
# Ways to compute `r`. `{}` is the formula, and `work` an array from outside the callback.
COMPUTATIONS = (
    "r = {}",
    "r = np.zeros(2)\nr[:] = -p\nfor i in range(2):\n    r[i] += ({} + p)[i]",
    "r = np.empty_like(v)\nr[0], r[1] = {}",
    "work[:] = {}\nr = work * 1.0",
    "work[:] = 0\nwork += {}\nwork *= p[0]\nr = work / p[0]",
    "work[0] = p[0] * v[0]\nwork[1] = work[0] - 1\nr = {} + 0.05 * work[1]",
    "np.multiply(v, p, out=work)\nr = {} + 0.1 * work",
    "if s.key is None or not np.array_equal(v, s.key):\n"
    "    s.key, s.value = v.copy(), {}\nr = s.value.copy()",
    "if s.value is None or s.key != p[0]:\n    s.key, s.value = p[0], np.sin(p[0])\n"
    "r = {} + 0.1 * s.value",
)
WARM_START = (
    "s.guess = optimize.newton(lambda u: u + u**3 - v[0] * p[0], s.guess, lambda u: 1 + 3 * u**2)\n"
    "r = {} + 0.1 * s.guess"
)
TRACES = (
    "s.calls += 1",
    "s.count[0] += 1",
    "s.count += 1",
    "nonlocal calls\ncalls += 1",
    "s.history.append(v.copy())",
    "s.history.append(float(r[0]))",
    "s.last = v[0] * p[1]",
    "s.last = [v.copy(), {'r': r.copy()}]",
    "s.peak[0] = max(s.peak[0], v[0])",
    "np.maximum(s.peak, v[0] * p[0], out=s.peak)",
    "if v[0] > 0.7:\n    s.calls += 1",
    "print('called')",
)
# What may be added to the result. The last ones have no derivative, unless they are constant.
USES = (
    "0.0",
    "0.0",
    "0.0",
    "0.01 * (s.calls + calls + s.count[0] + len(s.history) - before)",
    "0.0 if s.last is None or isinstance(s.last, list) else s.last",
    "s.peak[0]",
    "s.work[0]",
)


@dataclass(frozen=True)
class Solver:
    """How one solver is called. `{}` in `call` takes the options."""

    signature: str
    argument: str
    result: str
    call: str
    options: tuple[str, ...] = ()
    vector: bool = False
    cheap: bool = False  # it makes few calls, so each may hold a solve


_PAIR = "np.array([x, 0.5 * x])"
_REPORT = "callback=lambda x: s.reports.append(x.copy())"
_EVENT = "events=event"
SOLVERS = (
    Solver("x", _PAIR, "r[0]", "optimize.brentq(f, -2, 4, xtol=1e-13{})", cheap=True),
    Solver("x", _PAIR, "r[0]", "optimize.newton(f, 0.7, tol=1e-11{})", cheap=True),
    Solver("x", "x", "r", "optimize.fsolve(f, [0.7, 0.6], xtol=1e-11{}).sum()",
           ("fprime=jac",), vector=True, cheap=True),
    Solver("x", "x", "r", "optimize.root(f, p * 0.7, tol=1e-11{}).x[0]",
           ("jac=jac", "method='lm'"), vector=True, cheap=True),
    Solver("x", _PAIR, "r[0] * r[1]", "integrate.quad(f, 0, 0.4 * p[1]{})[0]", cheap=True),
    Solver("x", _PAIR, "r[0] + r[1]", "integrate.quad(f, 0.6, 1{})[0]", cheap=True),
    Solver("x, t", "x", "-r", "integrate.odeint(f, [0.6, p[1]], [0, 0.1], rtol=1e-9{})[-1].sum()",
           vector=True),
    Solver("t, x", "x", "-r",
           "integrate.solve_ivp(f, (0, 0.1), [0.6, 0.7], rtol=1e-8, atol=1e-9{}).y[:, -1].sum()",
           (_EVENT, "method='DOP853'"), vector=True),
    Solver("x", "x", "r @ r", "optimize.minimize(f, [0.8, 0.7], tol=1e-6{}).x.sum()", (_REPORT,)),
    Solver("x", "x", "r", "optimize.least_squares(f, [0.7, 0.6], gtol=1e-12{}).x.sum()",
           ("jac=jac", "method='lm'"), vector=True),
)  # fmt: skip

TEMPLATE = """\
def program(w, p):
    s = {holder}
    calls, before = 0, s.calls + s.count[0] + len(s.history)
    {outside} = s.work

    def f({signature}):
{body}

    def jac(x, *_):
        s.tally["jac"] += 1
        return np.diag(1.2 + 0.2 * x)

    def event(t, x, *_):
        s.tally["event"] += 1
        return x[0] - 99

    found = {call}
    return found + ({use}), s, calls
"""


def program(seed):
    """The source of a program. `program(w, p)` returns a number, the state, and a local count."""
    rng = random.Random(seed)
    solver = rng.choice(SOLVERS)
    computation = rng.choice(COMPUTATIONS + (WARM_START,) * solver.cheap)
    statements = [f"v = {solver.argument}", computation.format(rng.choice(FORMULAS))]
    statements += rng.sample(TRACES, rng.choice([0, 0, 1, 1, 2]))
    if "t" in solver.signature and rng.random() < 0.25:
        statements.insert(0, rng.choice(["x[0] = p[0]", "x[1] = 0.3", "x[x < 0] = 0"]))
        statements += rng.choice([[], [f"r[{int('x[1]' in statements[0])}] = 0"]])
    if solver.vector and rng.random() < 0.15:
        statements.append(f"s.buffer[:] = {solver.result}\nreturn s.buffer")
    else:
        statements.append(f"return {solver.result}")

    options = rng.sample(solver.options, rng.randint(0, min(len(solver.options), 1)))
    signature, outside = solver.signature, rng.choice(["closure", "attribute", "args"])
    if outside == "args":
        signature += ", work"
        options.append("args=(given,)")
    else:
        statements.insert(0, f"work = {'given' if outside == 'closure' else 's.work'}")
    return PRELUDE + TEMPLATE.format(
        holder=rng.choice(["w", "State()"]),
        outside="given",
        signature=signature,
        body=indent("\n".join(statements), " " * 8),
        call=solver.call.format("".join(f", {option}" for option in options)),
        use=rng.choice(USES),
    )
