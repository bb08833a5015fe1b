"""Readings: raw from a reader as a `Table`, and clean as `Observations`."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vsrx.base.frame import Frame
from vsrx.geometry.graph import Graph

PLACE = ["t", "x", "y", "duration", "sensor"]


def place_of(rows: pd.DataFrame) -> list[str]:
    """The columns that say where and when. Only a plane has y."""
    return [name for name in PLACE if name != "y" or name in rows]


class Fault(BaseModel):
    """Some of a fixed sensor's readings, from one day, that are set aside as wrong."""

    sensor: str
    x: float  # as the user counts it
    start: float
    end: float
    readings: int
    reason: str


@dataclass
class Table:
    """Readings in SI units, with x still counted as the user counts it.

    `rows` has `t` (the middle of the reading's interval), `x`, `duration`, the quantities, and `source` and `row` for
    messages. It may have `sensor` and `station`, a moving sensor's `track`, the `length` of road that a reading covers,
    and labels that an application understands.
    """

    rows: pd.DataFrame
    frame: Frame
    masked: dict[str, int] = field(default_factory=dict)  # how many readings were set aside, by reason
    unused: list[pd.DataFrame] = field(default_factory=list)  # their `reason`, `source` and `row`
    files: list[tuple[str, str]] = field(default_factory=list)  # each source, and what was made of it
    notes: list[str] = field(default_factory=list)  # sentences on whatever else was decided
    warnings: list[str] = field(default_factory=list)  # and on what had to be assumed, and may be wrong
    faults: list[Fault] = field(default_factory=list)
    graph: Graph | None = None  # on which the rows' `link` and x lie
    sources: pd.DataFrame | None = None  # see `Observations`
    widths: pd.Series | None = None  # the same
    unread: pd.DataFrame | None = None  # sensors that a table lists and places, but that have no reading
    directed: bool = False  # whether the user or the files have said which way the flow goes

    def place_names(self, x: np.ndarray) -> list[str]:
        """For sensors that have no other."""
        if x.ndim == 2:
            return [f"{a:.8g} {b:.8g}" for a, b in zip(*self.frame.places(x).values(), strict=True)]
        *links, along = self.frame.model_copy(update={"falling": False}).places(x).values()
        return [" ".join([*link, f"{place:.8g}"]) for *link, place in zip(*links, along, strict=True)]

    def count(self, reason: str, number: int) -> None:
        if number:
            self.masked[reason] = self.masked.get(reason, 0) + int(number)

    def set_aside(self, reason: str, rows: pd.DataFrame) -> None:
        """Record that these rows' readings, or some of them, are not used."""
        self.count(reason, len(rows))
        if len(rows):
            self.unused.append(rows[["source", "row"]].assign(reason=reason))

    def drop(self, reason: str, chosen: pd.Series) -> pd.DataFrame:
        """Set rows aside and remove them. Gives the rest."""
        if chosen.any():
            self.set_aside(reason, self.rows[chosen])
            self.rows = self.rows[~chosen]
        return self.rows


class Account(BaseModel):
    """What was understood of the files."""

    notes: list[str] = []
    warnings: list[str] = []
    faults: list[Fault] = []
    rows: dict[str, str] = {}  # which were set aside, by reason


@dataclass(frozen=True)
class Observations:
    """Quantities at places, each averaged over `duration` around `t`, sorted by time.

    Initial data, boundary traces, detectors and probes are all rows here. A missing value is NaN, and `sensor` is
    empty for a reading that no fixed sensor made.
    """

    rows: pd.DataFrame
    frame: Frame
    masked: dict[str, int] = field(default_factory=dict)
    account: Account = field(default_factory=Account)
    ends: tuple[float, float] | None = None  # in x, of all that was read: a segment reaches beyond its middle
    graph: Graph | None = None  # if x is its axis
    # What enters from the side of an interval: `t`, `x`, `sensor`, its `sign`, and its `rate`, which is NaN if unread.
    sources: pd.DataFrame | None = None
    widths: pd.Series | None = None  # of the interval by x, if the sources account for all that enters and leaves it
    share: float = 1.0  # of the whole record's readings, if these are a window of it

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(copy=True)

    @property
    def points(self) -> np.ndarray:
        """(N, 2) as (x, t), or in a plane (N, 3) as (x, y, t)."""
        return self.rows.filter(["x", "y", "t"]).to_numpy(float, copy=True)

    @property
    def linked(self) -> bool:
        """Whether they lie on a graph, or on an interval that its sources make into one."""
        return bool(self.graph) or self.widths is not None

    @cached_property
    def quantities(self) -> list[str]:
        return [name for name in self.rows if name not in PLACE and self.rows[name].notna().any()]

    @cached_property
    def stations(self) -> pd.Series:
        """Each fixed sensor's position, in the direction of flow."""
        return self.rows[self.rows["sensor"] != ""].groupby("sensor")["x"].first().sort_values()

    @cached_property
    def sites(self) -> pd.DataFrame:
        """The same as a table, which in a plane has y too."""
        return self.rows.groupby("sensor").first().filter(["x", "y"]).loc[self.stations.index]

    @cached_property
    def period(self) -> float:
        """The usual time between a sensor's readings."""
        fixed = self.rows[self.rows["sensor"] != ""]
        steps = fixed.groupby("sensor")["t"].diff().to_numpy() if len(fixed) else np.diff(np.unique(self["t"]))
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

    def resolution(self, speed: float) -> tuple[float, float]:
        """Steps in t and x of a grid that holds all that the readings can show of waves at about this speed."""
        places, dt = np.unique(self.stations), self.period / 2
        if "y" in self.rows:
            return dt, max(speed * dt, float(np.ptp(self.points[:, :2], axis=0).max()) / 200)
        if len(places) > 1:
            return dt, min(speed * dt, float(np.diff(places).mean()) / 6)
        dt = max(dt, float(np.sqrt(np.ptp(self.points, axis=0).prod() / speed / len(self))) / 4)
        return dt, speed * dt

    def where(self, keep: np.ndarray | pd.Series) -> Self:
        return replace(self, rows=self.rows[keep].reset_index(drop=True), account=Account())

    def between(self, start: float, end: float) -> Self:
        t = self.rows["t"]
        within = slice(t.searchsorted(start), t.searchsorted(end, "right"))
        sources = (
            None if self.sources is None else self.sources[~((self.sources["t"] < start) | (self.sources["t"] > end))]
        )
        rows = self.rows.iloc[within].reset_index(drop=True)
        return replace(self, rows=rows, account=Account(), sources=sources, share=self.share * len(rows) / len(self))

    def to_frame(self) -> pd.DataFrame:
        """As a plain sensor table in the user's units, which reads back the same."""
        frame, names = self.frame, [*self.rows.filter(["t", "x", "y"]), *self.quantities]
        table = pd.DataFrame({frame.header(name): self[name] / frame.factor(name) for name in names})
        if "t" in table and frame.dated:
            table["t"] = frame.stamps(self["t"])
        if frame.links:
            link, table[frame.header("x")] = frame.places(self["x"]).values()
            table.insert(1, "link", link)
        if self["duration"].any():
            table.insert(
                2 + bool(frame.links or "y" in names), "duration [s]" if frame.units else "duration", self["duration"]
            )
        return table

    def digest(self) -> str:
        hashes = pd.util.hash_pandas_object(self.rows[sorted(self.rows)], index=False).to_numpy()
        sources = "" if self.sources is None else pd.util.hash_pandas_object(self.sources, index=False).sum()
        beside = f"{sorted(self.rows)}{self.graph or ''}{sources}{'' if self.widths is None else self.widths.to_dict()}"
        return hashlib.sha256(hashes.tobytes() + beside.encode()).hexdigest()[:16]
