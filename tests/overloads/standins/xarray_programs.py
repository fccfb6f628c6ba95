"""Short programs on xarray, which is followed like any other package. Each takes three numbers."""

import numpy as np
import pandas as pd
import xarray as xr

_rng = np.random.default_rng(0)
TIME = pd.date_range("2020-01-10", periods=8, freq="10D")
FIELD = xr.DataArray(
    _rng.uniform(1, 2, (8, 3)), {"time": TIME, "depth": [0.0, 10.0, 30.0]}, name="heat"
)
GAPPY = FIELD.where(FIELD < 1.8)
DATA = xr.Dataset({"heat": FIELD, "salt": GAPPY * 2})


def model(x):
    return FIELD ** xr.DataArray(x, {"depth": FIELD.depth})


def written(x):
    data = DATA.copy(deep=True)
    data["model"] = x[0] * data.heat
    data["model"].loc[{"depth": 10.0}] = x[1]
    data.heat[0] = x**2
    data["model"] += data["heat"]
    return data.model


def filled(x):
    field = xr.zeros_like(FIELD)
    for i in range(1, 4):
        field[i] = field[i - 1] * x[0] + x
    field.values[7] = x[2]
    return field


PROGRAMS = {
    "aligned": lambda x: model(x).isel(time=slice(2, None)) * FIELD.sortby("depth", False)[:6],
    "outer": lambda x: sum(xr.align(model(x)[2:], GAPPY[:6], join="outer", fill_value=x[0])),
    "selected": lambda x: model(x).sel(time="2020-02").sel(depth=[8, 28], method="nearest"),
    "interp": lambda x: model(x).interp(depth=[5.0, 12.0]),
    "interp in time": lambda x: model(x).interp(time=TIME[:-1] + pd.Timedelta("3D"), depth=4.0),
    "interp cubic": lambda x: model(x).interp(time=TIME[1:] - pd.Timedelta("1D"), method="cubic"),
    "interp at watched points": lambda x: FIELD.interp(depth=xr.DataArray(10 * x, dims="probe")),
    "interp at watched labels": lambda x: FIELD.interp(depth=10 * x),
    "interp from watched labels": lambda x: FIELD.assign_coords(depth=FIELD.depth * x[1]).interp(
        depth=[2.0, 9.0]
    ),
    "interpolate_na": lambda x: (GAPPY * model(x)).interpolate_na("time"),
    "reductions": lambda x: (GAPPY * x).std("time") + (GAPPY * x).max("time") + model(x).median(),
    "dropped": lambda x: (GAPPY * x).stack(z=["time", "depth"]).dropna("z").unstack(),
    "weighted": lambda x: GAPPY.weighted(model(x)).mean("time"),
    "groupby": lambda x: model(x).groupby("time.month") - model(x).groupby("time.month").mean(),
    "resample": lambda x: model(x).resample(time="MS").sum(),
    "rolling": lambda x: model(x).rolling(time=3, center=True).mean(),
    "coarsen": lambda x: model(x).coarsen(time=2).mean(),
    "calculus": lambda x: model(x).differentiate("depth") + model(x).integrate("depth"),
    "scans": lambda x: model(x).cumsum("time").diff("depth").shift(time=1).fillna(x[0]),
    "where": lambda x: xr.where(model(x) > 1.4, x[0], model(x)).where(GAPPY.notnull()).clip(0, 1.3),
    "joined": lambda x: xr.concat([model(x), FIELD], "run").stack(z=["run", "depth"]).T,
    "dot": lambda x: xr.dot(model(x), FIELD, dim="time") + xr.corr(model(x), GAPPY, "time"),
    "apply_ufunc": lambda x: xr.apply_ufunc(lambda a: np.sin(a) * x, FIELD),
    "polyfit": lambda x: model(x).polyfit("depth", 1).polyfit_coefficients,
    "quantile": lambda x: model(x).quantile(0.3, "time"),
    "dataset": lambda x: (
        ((DATA * x[0]).assign(sum=lambda d: d.heat + d.salt) ** 2).mean().to_dataarray()
    ),
    "written": written,
    "filled": filled,
    "to pandas": lambda x: model(x).rename("m").to_dataframe().m.groupby("depth").sum(),
    "from pandas": lambda x: (FIELD.to_series() * x[0]).to_xarray().mean("time"),
}
