"""Fixed stations' readings side by side, for the checks that compare them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

import vsrx

CONGESTED = 55 / 3.6
DAY = 86400
MOST_CELLS = 20  # for each reading. Past that, the stations hardly ever read together


def day_of(frame: vsrx.Frame, t: np.ndarray) -> np.ndarray:
    """Days since 1970 on the user's clock."""
    return np.asarray(wall_clock(frame, t) // DAY).astype(int)


def wall_clock(frame: vsrx.Frame, t: np.ndarray) -> np.ndarray:
    """Seconds since 1970 on the user's clock."""
    return np.asarray((frame.show("t", t) - pd.Timestamp(0)).total_seconds()) if frame.dated else t


@dataclass(frozen=True)
class Panel:
    """Arrays (times, stations) of a table's rows. Stations are in the direction of travel, and times that none read
    are left out."""

    table: vsrx.Table
    rows: np.ndarray  # the positions in the table of the stations' rows
    cells: tuple[np.ndarray, np.ndarray]  # and where each of them goes
    t: np.ndarray
    x: np.ndarray
    period: float

    @classmethod
    def of(cls, table: vsrx.Table, route: vsrx.Route | None = None) -> Self | None:
        """None if there is nothing to compare."""
        x = table.rows["x"].to_numpy() * (-1 if table.frame.falling else 1)
        x = route.distances(x) if route else x
        chosen = (table.rows["sensor"] != "") & np.isfinite(x)
        fixed = table.rows.assign(x=x)[chosen]
        read = vsrx.Observations(fixed[["t", "x", "sensor"]].sort_values("t"), table.frame)
        if read.stations.nunique() < 2:
            return None
        slots, times = np.unique(((fixed["t"] - fixed["t"].min()) / read.period + 0.49) // 1, return_inverse=True)
        if len(slots) * len(read.stations) > MOST_CELLS * len(fixed):
            return None
        cells, t = (times, read.stations.index.get_indexer(fixed["sensor"])), fixed["t"].min() + slots * read.period
        return cls(table, np.flatnonzero(chosen), cells, t, read.stations.to_numpy(), read.period)

    def __getitem__(self, name: str) -> np.ndarray:
        values = np.full((len(self.t), len(self.x)), np.nan)
        values[self.cells] = self.table.rows[name].to_numpy(float)[self.rows]
        return values

    @property
    def blank(self) -> np.ndarray:
        """Where a station shows nothing but zeros."""
        most = np.fmax.reduce([self[name] for name in ("flow", "speed", "density", "occupancy")])
        return np.asarray(most == 0)

    def chosen(self, cells: np.ndarray) -> np.ndarray:
        """Of the table's rows, those in some cells."""
        rows = np.zeros(len(self.table.rows), bool)
        rows[self.rows] = cells[self.cells]
        return rows
