"""Random chains of pandas operations, grown one step at a time on real pandas.

A step that pandas rejects, or whose result is empty or ill-conditioned, is drawn again.
"""

import warnings

import numpy as np
import pandas as pd

POINT = np.array([0.8, 1.3, 0.55])

_REDUCTIONS = ("sum", "mean", "std", "var", "min", "max", "median", "sem")
_CHOICES = {
    "p": ("x[0]", "x[1]", "x[2]", "float(x[0])", "2", "0.5"),
    "op": ("+", "-", "*"),
    "flex": ("add", "sub", "mul", "rsub"),
    "ufunc": ("np.sin", "np.tanh", "np.abs", "np.square", "np.arctan", "-"),
    "reduce": _REDUCTIONS,
    "grouped": (*_REDUCTIONS, "prod", "first", "last"),
    "window": ("sum", "mean", "var", "std", "min", "max", "median"),
    "smooth": ("mean", "var"),
    "scan": ("cumsum", "cumprod", "cummax", "cummin"),
    "n": ("1", "2", "3"),
    "shift": ("1", "-1", "2"),
    "flag": ("True", "False"),
    "how": ("'inner'", "'outer'", "'left'", "'right'"),
    "keys": (
        "np.arange(len(t)) % 3",
        "np.arange(len(t)) // 2",
        "np.arange(len(t))[::-1] ** 2 % 5",
        "np.where(np.arange(len(t)) % 4 == 1, np.nan, np.arange(len(t)) % 3)",
        "pd.Categorical(np.arange(len(t)) % 2 * 2, [2, 1, 0])",
        "t.index",
    ),
    "rows": ("1:", "::-1", "::2", ":-2", "[2, 0, 1, 1]", "np.arange(len(t)) % 3 > 0"),
}
_GROUPBY = "t.groupby({keys}, sort={flag}, dropna={flag}, observed={flag})"
_ANY = (
    "t = t {op} {p}",
    "t = {p} {op} t",
    "t = t / (1 + t * t * {p})",
    "t = (1 + t * t) ** {p} / 3",
    "t = {ufunc}(t)",
    "t = t {op} u",
    "t = t.{flex}(u, axis=0)",
    "t = t.{flex}(t.iloc[{rows}], fill_value=1.5)",
    "t = t {op} t.{reduce}()",
    "t = t.iloc[{rows}]",
    "t = t.shift({shift})",
    "t = t.shift({shift}, fill_value={p})",
    "t = t.diff({shift})",
    "t = (2 + t * t).pct_change()",
    "t = t.{scan}(skipna={flag})",
    "t = t.fillna({p})",
    "t = t.ffill(limit={n})",
    "t = t.bfill()",
    "t = t.dropna()",
    "t = t.interpolate(limit_direction='both')",
    "t = t.clip(upper={p} + 0.01)",
    "t = t.where(t > 0.61, t * {p})",
    "t = t.mask(t > 1.07)",
    "t = t.sort_index(ascending={flag})",
    "t = t.reset_index(drop=True)",
    "t = t.reindex(t.index[::-1].unique())",
    "t = t.combine_first(u)",
    "t = pd.concat([t, u])",
    "t = pd.concat([t, u], axis=1, join={how}, ignore_index=True)",
    "t = t.rolling({n} + 1, min_periods={n}, center={flag}).{window}()",
    "t = t.rolling('{n}D').{window}()",
    "t = t.rolling(3, step=2, closed='both').{window}()",
    "t = t.expanding({n}).{window}()",
    "t = t.ewm(com={n}, adjust={flag}, ignore_na={flag}).mean()",
    "t = t.ewm(span={n} + 1, adjust={flag}, ignore_na={flag}).var(bias={flag})",
    "t = t.ewm(com=x[1], adjust={flag}, ignore_na={flag}).{smooth}()",
    "t = t.rolling(4, min_periods=3).cov(u)",
    "t = t.interpolate('pchip', limit_area='inside')",
    "t = t.rank() * t",
    "t = np.log(t - 0.61)",
    "t = np.sqrt(t - 0.61).fillna({p})",
    "t = (t / t.round()).replace(np.inf, np.nan)",
    "t = t.quantile([0.1, 0.5, 0.8])",
    "t = t.astype(object).astype(float)",
    f"t = {_GROUPBY}.quantile([0.3, 0.6])",
    f"t = {_GROUPBY}.describe()",
    "t = t.resample('{n}D').{grouped}()",
    "t = t.map(lambda v: v * {p} if v > 0.61 else v * v)",
    "t = t.pipe(lambda v: v {op} {p})",
    "t = t.transform(lambda v: v - v.mean() * {p})",
    f"t = {_GROUPBY}.{{grouped}}()",
    f"t = {_GROUPBY}.transform('{{grouped}}')",
    f"t = {_GROUPBY}.{{scan}}()",
    f"t = {_GROUPBY}.shift({{shift}})",
    f"t = {_GROUPBY}.agg(['{{grouped}}', '{{reduce}}'])",
    f"t = {_GROUPBY}.apply(lambda g: (g * {{p}}).sum())",
    f"t = {_GROUPBY}.rolling(2, min_periods=1).{{window}}()",
    f"t = {_GROUPBY}.ewm(com={{n}}).mean()",
    "t = t.copy(); t.iloc[{n}] = {p}",
    "t = t.copy(); t[t > 1.07] = {p}",
    "t = t.copy(); t *= {p}",
    "t, u = u, t",
    "u = t {op} {p}",
)
_SERIES = (
    "t = t.to_frame('a').assign(b=lambda d: d.a * {p}, c=1.5)",
    "t = (t + np.arange(len(t)) / 997).sort_values()",
    "t = (t + np.arange(len(t)) / 997).nlargest(4)",
    "t = t.unstack()",
    "t = t * np.linspace(1, 2, len(t))",
    "t = pd.Series(np.cumsum(t.fillna(0).to_numpy()), t.index)",
    "t = t.rolling(4, min_periods=2).cov(t.shift() ** 2)",
)
_FRAME = (
    "t = t.iloc[:, {n} - 1]",
    "t = t.T",
    "t = t.stack()",
    "t = t.melt()['value']",
    "t = t.{reduce}(axis=1)",
    "t = t.{scan}(axis=1)",
    "t = t.cov()",
    "t = t.fillna(0) @ np.arange(t.shape[1])",
    "t = t * np.resize(x, t.shape[1])",
    "t = t.apply(lambda row: row.iloc[0] * row.sum(), axis=1)",
    "t = t.copy(); t[t.columns[0]] = t.iloc[:, -1] * {p}",
    "t = t.copy(); t.iloc[{rows}, 0] = {p}",
    "t = t.add(np.arange(len(t)) / 997, axis=0).sort_values(t.columns[0])",
    "t = t.join(u.add_suffix('u', axis=1), how={how})",
    "t = t.assign(k={keys}).merge(KEYS.assign(w=KEYS.w * {p}), {how}, 'k').drop(columns='k')",
    "t = t.assign(k={keys}).groupby('k', as_index={flag}).{grouped}()",
    "t = t.assign(i=np.arange(len(t)) % 2, j=np.arange(len(t)) % 3).pivot_table("
    "t.columns[0], 'i', 'j', '{reduce}')",
)


class _Draws(dict):
    def __init__(self, rng):
        self.rng = rng

    def __missing__(self, name):
        return _CHOICES[name][self.rng.integers(len(_CHOICES[name]))]


def _world(rng):
    rows = int(rng.integers(6, 12))
    indices = (
        pd.RangeIndex(rows),
        pd.Timestamp("2024-02-25") + pd.to_timedelta(np.cumsum(rng.integers(1, 3, rows)), "D"),
        pd.Index(rng.permutation(rows)),
        pd.Index(rng.choice(list("abcdef"), rows)),
        pd.MultiIndex.from_product([list("pq"), range(rows // 2)]),
    )
    index = indices[rng.integers(len(indices))]
    cells = rng.uniform(0.2, 1.5, (len(index), 3))
    cells[rng.random(cells.shape) < rng.choice([0, 0.2])] = np.nan
    data = pd.DataFrame(cells, index, list("abc"))
    keys = pd.DataFrame({"k": [2, 0, 0, 7], "w": rng.uniform(0.5, 1, 4)})
    return {"np": np, "pd": pd, "DATA": data, "KEYS": keys}


def _is_sound(table):
    if not isinstance(table, pd.Series | pd.DataFrame) or not 2 < table.size < 200:
        return False
    cells = np.asarray(table, float)
    return np.isfinite(cells).sum() > 2 and np.nanmax(np.abs(cells)) < 100


def chain(rng):
    """The source of a function `chain(x)` that returns a table, and its globals."""
    world = _world(rng)
    start = ("DATA ** x", "DATA.a * x[0] + DATA.b ** x[1]", "DATA.assign(b=DATA.b ** x[2])")
    lines = [f"t = {start[rng.integers(3)]}", f"u = {('DATA', 'DATA.c * x[2]')[rng.integers(2)]}"]
    state = world | {"x": POINT}
    exec("\n".join(lines), state)
    for _ in range(rng.integers(2, 7)):
        for _ in range(20):
            steps = _ANY + (_SERIES if state["t"].ndim == 1 else _FRAME)
            line, trial = steps[rng.integers(len(steps))].format_map(_Draws(rng)), dict(state)
            try:
                with warnings.catch_warnings(action="ignore"):
                    exec(line, trial)
                    if _is_sound(trial["t"]):
                        state, lines = trial, [*lines, line]
                        break
            except Exception:
                continue
    return "\n    ".join(["def chain(x):", *lines, "return t\n"]), world
