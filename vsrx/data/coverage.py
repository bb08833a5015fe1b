"""When and where the sensors observed anything."""

from enum import IntEnum

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vsrx.base.clock import DAY
from vsrx.data.observations import Observations, Table
from vsrx.data.settings import Extent
from vsrx.geometry.domain import Domain, inside
from vsrx.geometry.routes import unreached

Span = tuple[float, float]
FAR = 100  # times the length of a record's bulk, and at least a year: a stamp that far from it is a clock's fault
SLACK = 1e-3  # seconds, to which times are printed


class Seen(IntEnum):
    OBSERVED = 0
    EXTRAPOLATED = 1  # beyond the sensors' reach, but where the user asked for a field
    OUT_OF_REACH = 2
    UNREAD = 3


class Coverage(BaseModel):
    """Stretches of time in order, each as its start, its end, and the lowest and highest x within reach."""

    stretches: list[tuple[float, float, float, float]]
    filled: Span | None = None  # the span of x that the user stated, if some of it is ever out of reach
    unreached: list[Span] = []  # on a graph, which is filled whole: the spans of its axis that no sensor reaches

    @property
    def spans(self) -> list[Span]:
        """Of unbroken observation."""
        start, end = np.array(self.stretches)[:, :2].T
        return _merged(start, end, 0)

    def seen(self, points: np.ndarray) -> np.ndarray:
        """A `Seen` for each of the points (N, 2)."""
        (x, t), stretches = points.T, np.array(self.stretches)
        start, end, low, high = stretches[(np.searchsorted(stretches[:, 0] - SLACK, t) - 1).clip(0)].T
        far = np.searchsorted(np.add(self.unreached, [-SLACK, SLACK]).ravel(), x) % 2 if self.unreached else 0
        tests = [
            (t < start - SLACK) | (t > end + SLACK),
            inside(x, (low, high)) & (far == 0),
            inside(x, self.filled or (low, high)),
        ]
        return np.select(tests, [Seen.UNREAD, Seen.OBSERVED, Seen.EXTRAPOLATED], Seen.OUT_OF_REACH)


def read_times(observations: Observations, gap: float) -> list[Span]:
    """A fixed sensor's reading stands for its period, if it states no longer interval."""
    return _merged(*_intervals(observations.rows, observations.period), gap)


def coverage_of(extent: Extent, observations: Observations, domain: Domain) -> Coverage | None:
    """None if the recipe leaves the law to fill the whole domain."""
    if extent.gap is None:
        return None
    spans = np.array(read_times(observations, extent.gap)).clip(*domain.t)
    for corner, end in (((0, 0), domain.t[0]), ((-1, 1), domain.t[1])):
        spans[corner] = end if abs(spans[corner] - end) <= extent.gap else spans[corner]
    if domain.graph:
        sensors = np.unique(observations["x"] if observations.stations.empty else observations.stations)
        far = unreached(domain.graph, sensors, extent.reach or domain.length)
        return Coverage(
            stretches=[(start, end, *domain.x) for start, end in spans], filled=domain.x if far else None, unreached=far
        )
    reaches = _reaches(observations, extent.gap, extent.reach or domain.length)
    times = np.union1d(reaches[:, :2].clip(*domain.t), spans)
    low, high = np.full((2, len(times) - 1), np.nan)
    for first, last, (near, far) in zip(*np.searchsorted(times, reaches[:, :2]).T, reaches[:, 2:], strict=True):
        low[first:last], high[first:last] = np.fmin(low[first:last], near), np.fmax(high[first:last], far)
    pieces = pd.DataFrame({"low": low, "high": high}).ffill().bfill().clip(*domain.x)
    pieces["span"] = np.searchsorted(spans.ravel(), times[:-1], "right")  # which is odd within one
    runs = pieces.assign(start=times[:-1], end=times[1:]).groupby(pieces.diff().ne(0).any(axis=1).cumsum())
    table = runs.first().assign(end=runs["end"].last()).query("span % 2 == 1")
    short = (table["low"] > domain.x[0]).any() or (table["high"] < domain.x[1]).any()
    stretches = table[["start", "end", "low", "high"]].to_numpy().tolist()
    return Coverage(stretches=stretches, filled=domain.x if extent.x and short else None)


def _reaches(observations: Observations, gap: float, reach: float) -> np.ndarray:
    """Rows of a start, an end, and the lowest and highest x that some sensor reaches between them."""
    rows, found = observations.rows, []
    for sensor, own in rows.groupby("sensor"):
        if sensor:
            found += [(*span, *own["x"].iloc[[0, 0]]) for span in _merged(*_intervals(own, observations.period), gap)]
        else:
            passed = own.groupby(own["t"] // gap).agg({"t": ["min", "max"], "x": ["min", "max"]})
            found += passed.to_numpy().tolist()
    table, outermost = np.array(found), (rows["x"].min(), rows["x"].max())
    # A segment's reading stands at its middle, and covers it to its end.
    table[:, 2:] = np.where(table[:, 2:] == outermost, observations.ends or outermost, table[:, 2:])
    return np.asarray(table + np.array([-gap, gap, -reach, reach]))


def _intervals(rows: pd.DataFrame, period: float) -> tuple[np.ndarray, np.ndarray]:
    t, stated = rows["t"].to_numpy(), rows["duration"].to_numpy()
    half = np.where(stated > 0, stated, period * (rows["sensor"] != "")) / 2
    return t - half, t + half


def _merged(start: np.ndarray, end: np.ndarray, gap: float) -> list[Span]:
    order = start.argsort(kind="stable")
    start, end = start[order], np.maximum.accumulate(end[order])
    breaks = np.flatnonzero(start[1:] - end[:-1] > gap + SLACK)
    return list(zip(start[[0, *breaks + 1]].tolist(), end[[*breaks, -1]].tolist(), strict=True))


def drop_strays(table: Table) -> None:
    """Set aside the few readings whose dates are far from all the others, as a clock that was reset gives."""
    if table.frame.dated and len(t := table.rows["t"]):
        first, last = t.quantile([0.1, 0.9], interpolation="nearest")
        far = max(min(FAR * (last - first), 20 * 365 * DAY), 365 * DAY)
        _drop_times(table, ~t.between(first - far, last + far), "far from the rest of the record")


def drop_isolated(table: Table, extent: Extent) -> None:
    """Set aside what gaps cut off from the record, if it has only one place or one moment, and so gives no field."""
    if extent.gap is not None:
        rows = table.rows
        spans = read_times(Observations(rows.sort_values("t"), table.frame), extent.gap)
        places_and_times = rows.groupby(np.searchsorted(np.array(spans)[:, 0], rows["t"], "right"))[["t", "x"]]
        if not (alone := (places_and_times.transform("nunique") < 2).any(axis=1)).all():
            _drop_times(table, alone, "too isolated to give a field")


def _drop_times(table: Table, chosen: pd.Series, why: str) -> None:
    if chosen.any():
        first, others = table.rows[chosen].iloc[0], chosen.sum() - 1
        table.notes.append(
            f"{first['source']}, row {first['row']} is stamped {table.frame.spell('t', first['t'])}, which is {why}. "
            + (f"It and {others:,} like it are set aside." if others else "It is set aside.")
        )
        table.drop(f"with a time {why}", chosen)
