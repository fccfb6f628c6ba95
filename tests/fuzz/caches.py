"""Random models whose parts depend on their input by a test: caches, warm starts and searches.

Each part comes with a closed form, whose complex step gives the exact gradient.
"""

import textwrap
from typing import NamedTuple

SAME = [
    "u == {old}",
    "not u != {old}",
    "abs(u - {old}) < 1e-12",
    "math.isclose(u, {old}, rel_tol=1e-13)",
    "np.allclose(u, {old}, rtol=0, atol=1e-13)",
    "np.array_equal([u], [{old}])",
    "(u, 1) == ({old}, 1)",
    "(u - {old}) ** 2 == 0",
    "not u - {old}",
    "{old} - 1e-12 <= u <= {old} + 1e-12",
]
FORMULAS = ["np.sin({})", "np.exp({} / 3)", "{} ** 3", "1 / (2 + {})", "np.sqrt(1 + {} ** 2)"]
INPUTS = ["x[0]", "x[1]", "x[2]", "x[0] * x[1]", "np.sum(x) / 2", "x @ x / 3", "x[2] + 0.5"]
TOLERANCES = ["1e-13", "1e-11", "1e-9"]


class Part(NamedTuple):
    """The body of a function of `u` and a `state`, and the same in closed form."""

    body: str
    exact: str
    may_be_refused: bool = False


def _last_value(pick, formula):
    same = pick(SAME).format(old="state.last")
    body = f"""
    if state.last is None or not ({same}):
        state.last, state.saved = u, {formula}
    return state.saved"""
    return Part(body, formula)


def _last_array(pick, formula):
    same = pick(["np.array_equal(v, state.last)", "np.linalg.norm(v - state.last) < 1e-13"])
    body = f"""
    v = u * np.array([1.0, 2.0])
    if state.last is not None and {same}:
        return state.saved[1]
    state.last, state.saved = v.copy(), np.array([0.0, {formula}])
    return state.saved[1]"""
    return Part(body, formula)


def _list_of_values(pick, formula):
    body = f"""
    for old, saved in state.seen:
        if {pick(["u == old", "not u - old", "[u] == [old]"])}:
            return saved
    state.seen.append((u, {formula}))
    return state.seen[-1][1]"""
    return Part(body, formula)


def _dict_of_values(pick, formula):
    exact = ["u", "float(u)", "(u, 'name')"]
    key = pick([*exact, "round(u, 9)", "f'{u:.12e}'", "str(u)", "tuple(np.round([u], 8))"])
    body = pick(
        [
            f"""
    key = {key}
    if key not in state.table:
        state.table[key] = {formula}
    return state.table[key]""",
            f"""
    found = state.table.get({key})
    if found is None:
        found = state.table[{key}] = {formula}
    return found""",
        ]
    )
    return Part(body, formula, may_be_refused=key not in exact)


def _warm_start(pick, formula):
    rate, tolerance = pick(["1.0", "0.6"]), pick(TOLERANCES)
    step = f"y - {rate} * (y * y - target) / (2 * y)"
    loop = pick(
        [
            f"""
    while abs(y * y - target) > {tolerance}:
        y = {step}""",
            f"""
    for _ in range(200):
        if -{tolerance} < y * y - target < {tolerance}:
            break
        y = {step}""",
            f"""
    while True:
        y, before = {step}, y
        if abs(y - before) <= {tolerance} * abs(y):
            break""",
        ]
    )
    body = f"""
    y, target = state.start, 3 + {formula}{loop}
    state.start = y
    return y"""
    return Part(body, f"np.sqrt(3 + {formula})")


def _bisection(pick, formula):
    test = pick(["middle * middle > target", "np.sign(middle * middle - target) > 0"])
    body = f"""
    low, high, target = 0.0, 40.0, 3 + {formula}
    for _ in range({pick([45, 55, 70])}):
        middle = (low + high) / 2
        low, high = (low, middle) if {test} else (middle, high)
    return low"""
    return Part(body, f"np.sqrt(3 + {formula})", may_be_refused=True)


def _text(pick, formula):
    trip = pick(["float(repr(float(v)))", "float(f'{v:.17g}')", "json.loads('%.17e' % v)"])
    return Part(f"\n    v = {formula}\n    return {trip}", formula, may_be_refused=True)


def _special_case(pick, formula):
    same = pick(SAME).format(old="1.0")
    body = f"\n    if {same}:\n        return {formula.replace('u', '1.0')}\n    return {formula}"
    return Part(body, formula, may_be_refused=True)


def _harmless_branch(pick, formula):
    test = pick(["u > 1.0", "u == 1.0", "abs(u - 1) < 1e-6", "u * 0 == 0"])
    return Part(f"\n    return {formula} if {test} else ({formula}) * 1.0", formula)


KINDS = [
    *[_last_value, _last_array, _warm_start] * 3,
    *[_list_of_values, _dict_of_values, _harmless_branch] * 2,
    *[_bisection, _text, _special_case],
]


def model(rng):
    """The source of `model(x)` and `exact(x)`, and whether a refusal is allowed."""

    def pick(options):
        return options[rng.integers(len(options))]

    source, terms, may_be_refused = "", ["x[1] * x[2]"], False
    for number in range(rng.integers(1, 4)):
        part = pick(KINDS)(pick, pick(FORMULAS).format("u"))
        may_be_refused |= part.may_be_refused
        source += textwrap.dedent(f"""
            state{number} = SimpleNamespace(last=None, seen=[], table={{}}, start=1.0)
            def exact{number}(u):
                return {part.exact}
            def model{number}(u, state=state{number}):""")
        source += part.body + "\n"
        nested = number and rng.random() < 0.3
        argument = f"0.7 + np.tanh({terms.pop()}) / 2" if nested else pick(INPUTS)
        terms.append(f"{pick(['', '0.5 * ', 'x[0] * '])}NAME{number}({argument})")
    for name in ("model", "exact"):
        source += f"def {name}(x):\n    return {' + '.join(terms).replace('NAME', name)}\n"
    return source, may_be_refused
