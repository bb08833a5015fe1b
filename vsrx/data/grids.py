"""Fields on a grid: the truth that scores a run, and the xarray form that vsrx gives and takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from vsrx.base import limits
from vsrx.base.errors import InputError, reading
from vsrx.base.frame import Frame
from vsrx.base.units import factor
from vsrx.data.headers import Vocabulary
from vsrx.data.links import on_axis
from vsrx.data.points import refuse_other_clock
from vsrx.data.readings import read_readings
from vsrx.data.settings import Data
from vsrx.data.sheets import read_sheets
from vsrx.geometry.cut import lattice
from vsrx.geometry.domain import Domain, inside

type TruthLike = str | Path | xr.Dataset | pd.DataFrame
UTC = "time in UTC"


@dataclass(frozen=True)
class Truth:
    """In SI units. Each quantity is (len(t), len(x)), and NaN where it is not known. In a plane x is (places, 2)."""

    t: np.ndarray
    x: np.ndarray
    values: dict[str, np.ndarray]

    def within(self, domain: Domain) -> Self:
        rows, columns = inside(self.t, domain.t), inside(self.x, domain.x)
        columns = inside(self.x, tuple(domain.region.box)).all(1) if domain.region else columns
        if not (rows.any() and columns.any()):
            raise InputError("the truth lies wholly outside the run's domain. Check its units and clock.")
        return type(self)(self.t[rows], self.x[columns], {n: v[rows][:, columns] for n, v in self.values.items()})

    def to_dataset(self, frame: Frame) -> xr.Dataset:
        return dataset(frame, self.values, ("t", "x"), self.t, self.x)


def axes_of(places: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The x and y of places in a plane, if those are a whole grid in rising order."""
    x, y = map(np.unique, places.T)
    return (x, y) if len(x) * len(y) == len(places) and (lattice(x, y) == places).all() else None


def dataset(frame: Frame, values: Mapping[str, np.ndarray], dims: tuple[str, ...], t: Any, x: Any) -> xr.Dataset:
    """SI values in the user's units. `dims` are t and x, or one along which both run."""

    def variable(quantity: str, dims: Any, values: np.ndarray) -> Any:
        unit = frame.units.get(quantity)
        return dims, values / frame.factor(quantity), {"units": unit} if unit else {}

    along: dict[str, Any] = {}
    if frame.links:  # x starts again on each link, so it cannot be an index
        dims, (link, local) = (
            tuple("place" if dim == "x" else dim for dim in dims),
            frame.places(np.asarray(x)).values(),
        )
        along, x = {"link": (dims[-1], link.astype(str))}, local * frame.factor("x")
    if np.ndim(x) == 2 and len(dims) == 2 and (lines := axes_of(x)):
        values = {name: v.reshape(len(t), len(lines[1]), -1) for name, v in values.items()}
        dims, x, along = ("t", "y", "x"), lines[0], {"y": variable("y", "y", lines[1])}
    elif np.ndim(x) == 2:
        dims = tuple("place" if dim == "x" else dim for dim in dims)
        x, along = x[:, 0], {"y": variable("y", dims[-1], x[:, 1])}
    data = xr.Dataset(
        {name: variable(name.removesuffix(" low").removesuffix(" high"), dims, v) for name, v in values.items()},
        {"t": variable("t", dims[0], t), "x": variable("x", dims[-1], x)} | along,
    )
    if not frame.dated:
        return data
    # NetCDF has no zones, and a wall clock repeats an hour each year. So t is in UTC, beside the user's clock.
    moments, name = frame.moments(t).tz_convert(None), frame.timezone or "UTC"
    if frame.typical:
        return data.assign_coords(t=(dims[0], moments - pd.Timestamp(0), {"long_name": "time of day"}))
    if frame.zoneless:
        return data.assign_coords(t=(dims[0], moments, {"long_name": "time on the data's clock", "timezone": name}))
    return data.assign_coords(
        t=(dims[0], moments, {"long_name": UTC, "timezone": name}),
        local_time=(dims[0], frame.show("t", t), {"long_name": f"time in {name}"}),
    ).set_xindex("local_time")


def read_truth(source: TruthLike, frame: Frame, quantities: Mapping[str, str]) -> Truth:
    """From a Dataset or NetCDF file, an .npz with `t`, `x` and fields in the data's units, or a sensor table."""
    if isinstance(source, xr.Dataset):
        return _from_dataset(source, frame, quantities)
    if isinstance(source, pd.DataFrame) or Path(source).suffix not in (".nc", ".npz"):
        return _from_table(source, frame, quantities)
    with reading(path := Path(source)):
        if path.suffix == ".nc":
            return _from_dataset(xr.load_dataset(path, engine="h5netcdf", decode_timedelta=False), frame, quantities)
        with np.load(path) as arrays:
            dims = ("t", "y", "x") if "y" in arrays else ("t", "x")
            fields = {name: (dims, arrays[name]) for name in quantities if name in arrays}
            return _from_dataset(xr.Dataset(fields, {dim: arrays[dim] for dim in dims}), frame, quantities)


def _from_dataset(data: xr.Dataset, frame: Frame, quantities: Mapping[str, str]) -> Truth:
    kinds = {"t": "s", "x": "m", "y": "m", **quantities}

    def in_si(name: str) -> np.ndarray:
        values, unit = (
            data[name].transpose("t", "y", "x", "place", missing_dims="ignore").to_numpy(),
            data[name].attrs.get("units"),
        )
        if values.dtype.kind in "Mm":
            return np.asarray((values - np.zeros((), values.dtype)) / np.timedelta64(1, "s"))
        own = not unit or unit == frame.units.get(name)
        return np.asarray(
            values.astype(float) * (frame.factors.get(name, 1) if own else factor(str(unit), kinds[name]))
        )

    names = [name for name in quantities if name in data]
    if not names or not {"t", "x"} <= set(data.coords):
        raise InputError(f"the truth needs the coordinates t and x, and one of {', '.join(quantities)}")
    if frame.plane != ("y" in data.coords):
        raise InputError(f"the truth needs {'a' if frame.plane else 'no'} coordinate y, as the run has")
    if frame.plane:
        data = data.sortby(["y", "x"]) if "y" in data.dims else data
        places = lattice(in_si("x"), in_si("y")) if "y" in data.dims else np.column_stack([in_si("x"), in_si("y")])
        return Truth(in_si("t"), places, {name: in_si(name).reshape(-1, len(places)) for name in names})
    x = _placed(
        frame, pd.DataFrame({"x": in_si("x")} | ({"link": data["link"].to_numpy()} if "link" in data.coords else {}))
    )
    return Truth(in_si("t"), x.to_numpy(), {name: in_si(name) for name in names})


def _placed(frame: Frame, rows: pd.DataFrame) -> pd.Series:
    if not frame.links:
        return rows["x"] * (-1 if frame.falling else 1)
    places, reason = on_axis(frame.links, rows.reindex(columns=["link"])["link"].astype("str"), rows["x"])
    if reason:
        raise InputError(f"the truth has a point that is not on the network: {reason}")
    return places


def _from_table(source: str | Path | pd.DataFrame, frame: Frame, quantities: Mapping[str, str]) -> Truth:
    vocabulary = Vocabulary(quantities, Data(timezone=frame.timezone), axes=frame.axes)
    sheet = max(read_sheets(source, vocabulary), key=lambda sheet: len(sheet.columns), default=None)
    if sheet is None:
        raise InputError(f"{source} has a header but no rows")
    table = read_readings(sheet, vocabulary, (), {})
    if bool(table.frame.units) != bool(frame.units):
        raise InputError(f"{sheet.source} and the run's data must both have units, or both have none")
    refuse_other_clock(sheet, table.frame, frame)
    rows = table.rows.assign(x=_placed(frame, table.rows))
    axes = list(frame.axes[::-1])
    size = rows["t"].nunique() * len(rows.drop_duplicates(axes))
    limits.refuse_above(size, limits.GRID, "times by places in the truth", "Thin it.")
    names = [name for name in quantities if name in rows]
    wide = rows.groupby(["t", *axes])[names].mean().unstack(axes).sort_index(axis=1)
    places = wide[names[0]].columns.to_frame()[list(frame.axes)].to_numpy()
    return Truth(wide.index.to_numpy(), places if frame.plane else places[:, 0], {n: wide[n].to_numpy() for n in names})
