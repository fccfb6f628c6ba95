"""Short programs on pandas, by the module of rules that they exercise. Each takes three numbers."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

DAYS = pd.date_range("2024-01-25", periods=12, freq="D")
_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "site": list("abcabcabcaab"),
        "year": np.repeat([2020, 2021, 2022, 2023], 3),
        "dose": _rng.uniform(0.5, 2, 12),
        "gappy": np.where(np.isin(np.arange(12), [0, 4, 5, 9]), np.nan, _rng.uniform(1, 3, 12)),
    }
)
WIDE = pd.DataFrame(_rng.uniform(1, 2, (12, 3)), DAYS, list("abc"))
GRID = np.linspace(0.1, 1, 12)


def long(x):
    return DATA.assign(y=x[0] * DATA.dose ** x[1], z=np.sin(x[2] * DATA.gappy) + x[0])


def wide(x):
    return WIDE**x


def series(x):
    return long(x).z.set_axis(DAYS)


def written(x):
    table = DATA.copy()
    holder = [table]
    table["y"] = x[0] * table.dose
    table.loc[table.site == "a", "y"] = x[1]
    table.iloc[2, 2] = x[2] ** 2
    table.at[5, "dose"] *= x[0]
    table["y"] += table["dose"]
    table.y = table.y * x[2]
    table.insert(0, "first", x[1] * GRID)
    table[["u", "v"]] = np.outer(GRID, x[:2])
    table.loc[12] = table.loc[3]
    del table["gappy"]
    return holder[0].pop("y") + holder[0][["first", "dose", "u", "v"]].sum(axis=1)


def stepped(x):
    table = pd.DataFrame({"stock": 1.0, "flow": np.nan}, index=range(5))
    for t in range(1, 5):
        table.loc[t, "flow"] = x[0] * table.loc[t - 1, "stock"] ** x[1]
        table.loc[t, "stock"] = table["stock"][t - 1] + table.flow.iloc[t] - x[2]
    return table


def in_place(x):
    table = long(x)
    table.dropna(inplace=True)
    table.rename(columns={"y": "w"}, inplace=True)
    table.sort_values("w", inplace=True)
    column = table.w.copy()
    column *= x[2]
    column.index = range(len(column))
    column.name = "late"
    return column.to_frame()["late"]


def row_by_row(x):
    table = DATA.copy()
    for i, row in table.iterrows():
        table.at[i, "dose"] = row.dose * x[0] + table.dose.iloc[i - 1] / 2
    for _, group in table.groupby("site"):
        table.loc[group.index, "share"] = group.dose ** x[1] / group.dose.sum()
    return table.share


@dataclass
class Record:
    site: str
    level: float


class Trial(pd.DataFrame):
    _constructor = property(lambda self: Trial)
    response = property(lambda self: np.tanh(self.dose))

    def scaled(self, factor):
        return self.assign(dose=self.dose * factor)


@pd.api.extensions.register_series_accessor("kinetics")
class Kinetics:
    def __init__(self, doses):
        self.doses = doses

    def rate(self, half):
        return self.doses / (self.doses + half)


def into_an_array(x):
    gaps, sums = np.zeros(12, bool), np.ones(12)
    gaps |= np.isnan(series(x))
    sums += long(x).y
    return sums * gaps


def grouped_before(x):
    table = DATA.copy()
    groups = table.groupby("site")
    table["y"] = x[0] * table.dose ** x[1]
    return groups["y"].mean()


def evaluated(x):
    scale, least = x[2], 1.0  # noqa: F841
    table = long(x).query("dose > @least").eval("w = @scale * sin(y) + dose ** 2")
    return table.query("y > 0.9").eval("w / `y`")


MOVES = {
    "construction": lambda x: pd.DataFrame({"a": x, "b": [x[0], 2.0, x[1] ** 2], "c": x[2]}),
    "from records": lambda x: pd.DataFrame([{"k": "a", "v": v * v} for v in x]).v,
    "from dataclasses": lambda x: pd.DataFrame(Record("a", v * v) for v in x).level,
    "row by row": row_by_row,
    "subclass": lambda x: Trial(DATA).scaled(x[0]).scaled(x[1]).response,
    "accessor": lambda x: long(x).y.kinetics.rate(x[2]),
    "dummies": lambda x: pd.get_dummies(long(x), dtype=float)[["y", "site_a"]],
    "from a dict": lambda x: pd.Series({"k": x[0], "v": x[1] * x[2]})["v"],
    "from a matrix": lambda x: pd.DataFrame(np.outer(x, x), columns=list("abc")).b,
    "loc": lambda x: long(x).loc[2:7, ["y", "dose"]],
    "iloc": lambda x: long(x).iloc[[3, 1], -2:] * long(x).iat[2, 5],
    "masks": lambda x: long(x).loc[lambda d: (d.y > 1) & (d.site != "a"), "z"],
    "written": written,
    "stepped": stepped,
    "in place": in_place,
    "merge": lambda x: DATA.merge(pd.DataFrame({"site": list("cab"), "k": x}), on="site").k,
    "outer join": lambda x: wide(x).iloc[:6].join(series(x).iloc[4:], how="outer"),
    "concat": lambda x: pd.concat([wide(x), WIDE, series(x).rename("b").to_frame()]),
    "map": lambda x: DATA.site.map(dict(zip("abc", x))) * DATA.site.map(pd.Series(x, list("cba"))),
    "categories": lambda x: DATA.site.astype("category").map(dict(zip("abc", x))).astype(float),
    "unique": lambda x: pd.concat([long(x).y] * 2).unique(),
    "pivot": lambda x: long(x).iloc[:9].pivot(index="year", columns="site", values="z"),
    "stack": lambda x: wide(x).stack().swaplevel().sort_index().unstack().T,
    "melt": lambda x: wide(x).reset_index().melt("index").value,
    "shift": lambda x: series(x).shift(2, fill_value=x[0]).reindex(DAYS[::-2]),
    "gaps": lambda x: series(x).ffill().fillna(x[1]) + series(x).dropna().iloc[1],
    "sorted": lambda x: long(x).sort_values(["site", "y"]).z + long(x).y.nlargest(3).sum(),
    "rows": lambda x: [row.y * row.dose for row in long(x).itertuples()],
    "labelled rows": lambda x: [row["y"] * i for i, row in long(x).iterrows()],
    "lists": lambda x: [*long(x).y, *series(x).tolist(), wide(x).to_dict("list")["b"][3]],
    "copies": lambda x: copy.deepcopy(wide(x)).values * copy.copy(wide(x)).to_numpy(),
    "best": lambda x: long(x).loc[long(x).y.idxmax(), "y"] * long(x).y.rank(),
    "sample": lambda x: long(x).sample(5, random_state=1).y,
}
ELEMENTWISE = {
    "aligned": lambda x: series(x).iloc[2:] * wide(x).a.iloc[::-2] + WIDE.b,
    "across": lambda x: (WIDE - wide(x).iloc[0].iloc[::-1]) / x + x[::-1] * WIDE,
    "flexible": lambda x: wide(x).sub(series(x), axis=0).rsub(wide(x)[["b"]], fill_value=2),
    "levels": lambda x: (y := long(x).set_index(["site", "year"]).y) / y.groupby("site").sum(),
    "ufuncs": lambda x: np.maximum(np.log1p(wide(x)), x) + special.expit(-abs(wide(x))),
    "arrays": lambda x: GRID * series(x) + (GRID * x[0]) / DATA.dose.set_axis(DAYS),
    "index": lambda x: pd.Series(np.exp(-x[0] * DATA.index)) * DATA.dose,
    "clip": lambda x: wide(x).clip(x[1], WIDE.b, axis=0) + wide(x).clip(upper=1.5),
    "where": lambda x: (y := wide(x)).where(y > 1.3, x[0] * y).mask(WIDE > 1.8),
    "truths": lambda x: ((y := long(x).y) > 1).astype(float) * y + np.where(y.between(1, 2), y, 0),
    "changes": lambda x: wide(x).diff(2) + wide(x).pct_change(),
    "interpolate": lambda x: series(x).interpolate(limit=1),
    "curves": lambda x: [series(x).interpolate(name) for name in ("cubic", "pchip", "akima")],
    "curves in columns": lambda x: long(x)[["y", "z"]].interpolate("polynomial", order=2),
    "new values": lambda x: DATA.year.astype(float).replace({2020: x[0], 2022: x[1]}),
    "cases": lambda x: long(x).y.case_when([(DATA.dose > 1, x[0]), (lambda y: y < 0.6, GRID)]),
    "into an array": into_an_array,
    "divmod": lambda x: divmod(long(x).y, 0.3),
    "vectorize": lambda x: np.vectorize(lambda a, b: max(a, b) * x[0])(long(x).y, DATA.dose),
    "replace": lambda x: (x[0] * (DATA.year - 2020)).replace(0, np.nan),
    "nullable": lambda x: DATA.dose.astype("Float64") * x[0],
    "eval": evaluated,
}
REDUCTIONS = {
    "columns": lambda x: [
        getattr(long(x)[["y", "z"]], name)() for name in ("sum", "std", "median")
    ],
    "rows": lambda x: long(x)[["y", "z", "dose"]].mean(axis=1) * wide(x).max(axis=None),
    "moments": lambda x: [(z := series(x)).skew(), z.kurt(), z.sem(), z.prod(), z.var(ddof=0)],
    "quantiles": lambda x: wide(x).quantile([0.2, 0.9]) * series(x).quantile(0.3),
    "describe": lambda x: long(x).describe(),
    "scans": lambda x: series(x).cumsum() + series(x).cummax() + wide(x).cumprod(axis=1).c,
    "covariance": lambda x: long(x).cov(numeric_only=True).y.z + wide(x).corr() + wide(x).cov(),
    "pairs": lambda x: [series(x).corr(wide(x).a), series(x).autocorr(), *wide(x).corrwith(WIDE.a)],
    "products": lambda x: WIDE @ x + wide(x).dot(pd.Series(x, list("cab"))) + x @ WIDE.cov() @ x,
    "matmul": lambda x: np.matmul(WIDE, x) * WIDE.b + (x @ WIDE.iloc[:3])["a"],
    "numpy": lambda x: np.std(series(x)) + np.dot(wide(x), x) + np.cumsum(wide(x).a),
    "range": lambda x: np.ptp(wide(x).a),
    "scipy": lambda x: stats.norm.logpdf(DATA.dose, long(x).y, x[1]) + special.logsumexp(wide(x).a),
}
GROUPS = {
    "reduced": lambda x: long(x).groupby("site")[["y", "z"]].std(),
    "with keys": lambda x: long(x).groupby(["year", "site"], as_index=False).z.sum().z,
    "transform": lambda x: long(x).groupby("site").z.transform("mean"),
    "scans": lambda x: (g := long(x).groupby("site").z).cumsum() + g.shift() + g.diff(),
    "members": lambda x: [
        *long(x).groupby("year").z.first(),
        *(g.y.sum() for _, g in long(x).groupby("site")),
    ],
    "described": lambda x: long(x).groupby("site")[["y", "z"]].describe(),
    "quantiles": lambda x: long(x).groupby("site")[["y", "z"]].quantile([0.2, 0.7]),
    "covariances": lambda x: long(x).groupby("site")[["y", "dose"]].cov(),
    "largest": lambda x: long(x).groupby("site").y.nlargest(2),
    "ohlc": lambda x: wide(x).resample("5D").ohlc(),
    "resampled": lambda x: long(x).set_axis(DAYS).groupby("site").y.resample("2D").sum(),
    "grouped before": grouped_before,
    "resample": lambda x: wide(x).resample("5D").mean(),
    "upsample": lambda x: series(x).resample("12h").interpolate(),
    "grouper": lambda x: wide(x).iloc[::-1].groupby(pd.Grouper(freq="W")).max(),
}
WINDOWS = {
    "rolling": lambda x: wide(x).rolling(4).std(),
    "centred": lambda x: series(x).rolling(5, min_periods=2, center=True).median(),
    "by time": lambda x: series(x).rolling("3D", closed="left").sum(),
    "by group": lambda x: long(x).groupby("site").z.rolling(2, min_periods=1).mean(),
    "weighted": lambda x: series(x).rolling(4, min_periods=1, win_type="gaussian").mean(std=2),
    "expanding": lambda x: series(x).expanding().var() + series(x).expanding().max(),
    "ewm": lambda x: series(x).ewm(span=4).mean() + series(x).ewm(alpha=0.3, adjust=False).std(),
    "ewm by group": lambda x: long(x).groupby("site").z.ewm(com=2, ignore_na=True).var(),
    "ewm by alpha": lambda x: series(x).ewm(alpha=x[2] / 2).mean(),
    "ewm by span": lambda x: DATA.ewm(span=4 * x[1], adjust=False).gappy.var(),
    "ewm by halflife": lambda x: long(x).groupby("site").ewm(halflife=x[1])[["y", "z"]].mean(),
    "matrices": lambda x: wide(x).iloc[:, :2].ewm(com=x[1]).cov(),
    "with a series": lambda x: wide(x).rolling(5).corr(series(x).fillna(1)),
    "ewm sum": lambda x: series(x).ewm(halflife=2).sum(),
    "pairs": lambda x: series(x).rolling(6, 3).corr(WIDE.a) + series(x).ewm(3).cov(wide(x).b),
}
CALLBACKS = {
    "closure": lambda x: DATA.dose.apply(lambda d: math.exp(x[0] * d) if d > 1 else x[1]),
    "rows": lambda x: long(x).apply(lambda row: row.y * row["dose"] + x[2], axis=1),
    "columns": lambda x: WIDE.apply(lambda c, k: (c**k).mean(), args=(x[0],)),
    "cells": lambda x: wide(x).map(math.sqrt) + wide(x).apply(np.exp),
    "look-up": lambda x: DATA.site.map(dict(zip("abc", x)).get),
    "tuples": lambda x: list(zip(*long(x).apply(lambda row: (row.y, row.y**2), axis=1))),
    "pipe": lambda x: DATA.pipe(lambda d, k: d.assign(u=k * d.dose, v=lambda e: e.u**2), x[0]).v,
    "groups": lambda x: (
        long(x).groupby("site")[["y", "dose"]].apply(lambda g: np.average(g.dose, weights=g.y))
    ),
    "transform": lambda x: DATA.groupby("site").dose.transform(
        lambda d: d ** x[0] / (d ** x[0]).sum()
    ),
    "filter": lambda x: long(x).groupby("year").filter(lambda g: g.y.mean() > 0.9).z,
    "specs": lambda x: (
        long(x).groupby("site").agg({"y": ["sum", "std"], "z": lambda z: z.max() ** 2})
    ),
    "named": lambda x: (
        long(x).groupby("year").agg(a=("z", "mean"), n=("y", "size"), b=("dose", "sum"))
    ),
    "names": lambda x: wide(x).agg(["min", "mean"]),
    "pivot_table": lambda x: long(x).pivot_table("z", "year", "site", margins=True),
    "crosstab": lambda x: pd.crosstab(
        DATA.year, DATA.site, long(x).y, aggfunc="sum", normalize="index"
    ),
    "windows": lambda x: wide(x).a.rolling(3).apply(lambda w: w @ x, raw=True),
}
PROGRAMS = {
    f"{family}, {name}": program
    for family, programs in {
        "moves": MOVES,
        "elementwise": ELEMENTWISE,
        "reductions": REDUCTIONS,
        "groups": GROUPS,
        "windows": WINDOWS,
        "callbacks": CALLBACKS,
    }.items()
    for name, program in programs.items()
}
