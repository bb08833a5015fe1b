"""Between a quantity's readings and a variable that suits kriging: one of unit size, that is alike all along."""

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates
from scipy.special import ndtr

import vsrx
from vsrx_traffic import ramps
from vsrx_traffic.neighbours import WAVE

PROBE_CELL = (5.0, 30.0)  # seconds and metres within which probe readings are averaged: they say the same thing
EPISODE = 600.0  # seconds: the least that the readings which bound a point reach to either side


class Readings:
    """Those of one quantity, as `points` (N, 2) of t and x, and the variable's `values` there."""

    def __init__(self, observations: vsrx.Observations, name: str) -> None:
        rows = observations.rows.dropna(subset=name)
        fixed, probes = (rows.loc[(rows["sensor"] == "") == moving, ["t", "x", name]] for moving in (False, True))
        cells = probes.groupby([probes["t"] // PROBE_CELL[0], probes["x"] // PROBE_CELL[1]]).mean()
        table = np.vstack([fixed.groupby(["t", "x"], as_index=False).mean().to_numpy(), cells.to_numpy()])
        self.points, self.usual = table[:, :2], table[:, 2].mean()
        self.levels = pd.Series([1.0], [0.0]) if name == "speed" else station_levels(observations)
        self.along, self.doubts = self.levels, None  # the levels that answers are given at, and their variances
        if name != "speed" and observations.sources is not None and len(observations.sources) and len(self.levels) > 1:
            self.along, self.doubts = ramps.levels(self.levels, observations.sources)
        relative = table[:, 2] / np.interp(self.points[:, 1], self.levels.index, self.levels)
        self.mean, self.size = relative.mean(), relative.std() + 1e-6 * abs(relative).max() + 1e-12
        self.values = (relative - self.mean) / self.size
        self.bracket = None if len(probes) else Bracket(self.points, self.values, observations.period)

    def level(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(x, self.along.index, self.along))

    def moments(self, wanted: np.ndarray, mean: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(2, N): the quantity's mean, and the standard deviation of a reading of it, from the variable's moments.

        A conservation law makes no new extremes, but kriging overshoots beside a front. So its distribution is cut
        off at the bracket of nearby readings, and the further it lies outside, the more a straight line stands in.
        """
        low, high, line = self.bracket(wanted) if self.bracket else np.full((3, len(wanted)), np.nan)
        low, high = np.nan_to_num(low, nan=self.values.min()), np.nan_to_num(high, nan=self.values.max())
        a, b = ((end - mean) / np.sqrt(variance) for end in (low, high))
        tails = np.sqrt(variance / (2 * np.pi)) * (np.exp(-a * a / 2) - np.exp(-b * b / 2))
        cut = (ndtr(b) - ndtr(a)) * mean + tails + ndtr(a) * low + ndtr(-b) * high
        outside = (2 * ndtr(np.maximum(a, -b)) - 1).clip(0)
        relative = self.mean + self.size * (cut + np.nan_to_num(outside * (line - cut)))
        variance = self.size**2 * (variance + noise) + relative**2 * self._level_variance(wanted[:, 1])
        return np.asarray(self.level(wanted[:, 1]) * np.stack([relative, np.sqrt(variance)]))

    def _level_variance(self, x: np.ndarray) -> np.ndarray:
        """Ramps change the level somewhere between two stations: as a share of it, that of a Brownian bridge."""
        if self.doubts is not None:
            return np.asarray(np.interp(x, self.doubts.index, self.doubts) / self.level(x) ** 2)
        places = self.levels.index.to_numpy()
        if len(places) < 2:
            return 0 * x
        rate = np.mean(np.diff(np.log(self.levels)) ** 2) / np.diff(places).mean()
        before = np.searchsorted(places, x).clip(1, len(places) - 1) - 1
        near, far = np.sort(abs(x - places[[before, before + 1]]), 0)
        return np.asarray(rate * near * np.where((x < places[0]) | (x > places[-1]), 1, far / (near + far)))


class Bracket:
    """What the stations on both sides of a point read."""

    def __init__(self, points: np.ndarray, values: np.ndarray, period: float) -> None:
        self.start, self.period, self.places = points[:, 0].min(), period, np.unique(points[:, 1])
        table = pd.Series(values).groupby([self._rows(points[:, 0]), points[:, 1]]).mean().unstack()
        table = table.reindex(range(table.index[-1] + 1))
        reach = max(np.diff(self.places).max(initial=0) / WAVE, EPISODE)
        nearby = table.rolling(2 * int(np.ceil(reach / period)) + 1, min_periods=1, center=True)
        self.sides = [
            (own.ffill(axis=1).to_numpy(), own.bfill(axis=1).to_numpy()) for own in (nearby.min(), nearby.max())
        ]
        self.line = table.interpolate("index", axis=1, limit_area="inside").to_numpy()

    def __call__(self, wanted: np.ndarray) -> np.ndarray:
        """(3, N): the least and the most while a wave could pass between them, and the line at that time. They are NaN
        outside the stations."""
        count, (t, x) = len(self.places), wanted.T
        place = np.interp(x, self.places, np.arange(count))
        before = np.minimum(place.astype(int), max(count - 2, 0))
        row, after = self._rows(t).clip(0, len(self.line) - 1), np.minimum(before + 1, count - 1)
        low, high = (np.stack([up[row, before], down[row, after]]) for up, down in self.sides)
        when = ((t - self.start) / self.period).clip(0, len(self.line) - 1)
        line = map_coordinates(self.line, [when, place], order=1, mode="nearest")
        return np.where((x >= self.places[0]) & (x <= self.places[-1]), [low.min(0), high.max(0), line], np.nan)

    def _rows(self, t: np.ndarray) -> np.ndarray:
        return np.asarray((t - self.start) / self.period).round().astype(int)


def station_levels(observations: vsrx.Observations) -> pd.Series:
    """Each station's mean flow, as if it had read at every time. Lanes and ramps set it, and waves do not carry it."""
    fixed = observations.rows.query("sensor != ''").reindex(columns=["t", "x", "flow"]).dropna()
    if fixed.empty:
        return pd.Series([1.0], [0.0])
    table = (
        fixed.groupby([((fixed["t"] - fixed["t"].min()) / observations.period).round(), "x"])["flow"].mean().unstack()
    )
    levels, read = table.mean(), table.notna()
    for _ in range(5):
        demand = table.sum(axis=1) / (read * levels).sum(axis=1)
        levels = table.sum() / read.mul(demand, axis=0).sum()
    return levels.fillna(0).clip(lower=0.05 * table.mean().mean() + 1e-12)
