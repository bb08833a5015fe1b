"""Kriging of one quantity, or of speed and flow together. It works on tiles, so its cost grows linearly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

import vsrx
from vsrx_traffic.covariance import Covariance, Pairs
from vsrx_traffic.neighbours import WAVE, neighbourhoods

NEIGHBOURS = 500  # readings that decide a tile
PROBE_CELL = (5.0, 30.0)  # seconds and metres within which probe readings are averaged: they say the same thing
EPISODE = 600.0  # seconds: the least that the readings which bound a point reach to either side
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class Readings:
    """Those of one quantity, and the way between it and a variable of unit size that is alike all along."""

    def __init__(self, observations: vsrx.Observations, name: str) -> None:
        rows = observations.rows.dropna(subset=name)
        fixed, probes = (rows.loc[(rows["sensor"] == "") == moving, ["t", "x", name]] for moving in (False, True))
        cells = probes.groupby([probes["t"] // PROBE_CELL[0], probes["x"] // PROBE_CELL[1]]).mean()
        table = np.vstack([fixed.groupby(["t", "x"], as_index=False).mean().to_numpy(), cells.to_numpy()])
        self.points, values = table[:, :2], table[:, 2]
        self.step, self.moving = observations.period, bool(len(probes))
        self.levels = _levels(fixed, name, self.step) if name == "flow" and len(fixed) else pd.Series([1.0], [0.0])
        self.relative = values / self.level(self.points[:, 1])
        self.mean, self.size = self.relative.mean(), self.relative.std() + 1e-6 * abs(self.relative).max() + 1e-12
        self.values = (self.relative - self.mean) / self.size

    def level(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(x, self.levels.index, self.levels))

    def moments(self, wanted: np.ndarray, mean: np.ndarray, spread: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(2, N): the quantity's mean, and the standard deviation of a reading of it, from those of the variable."""
        drawn = self.mean + self.size * (mean + spread * NODES[:, None])
        relative = np.average(drawn.clip(*self._bracket(wanted)), 0, WEIGHTS)
        variance = self.size**2 * (spread**2 + noise**2) + relative**2 * self._level_variance(wanted[:, 1])
        return np.asarray(self.level(wanted[:, 1]) * np.stack([relative, np.sqrt(variance)]))

    def _level_variance(self, x: np.ndarray) -> np.ndarray:
        """Ramps change the level somewhere between two stations: as a share of it, that of a Brownian bridge."""
        places = self.levels.index.to_numpy()
        if len(places) < 2:
            return 0 * x
        rate = np.mean(np.diff(np.log(self.levels)) ** 2) / np.diff(places).mean()
        before = np.searchsorted(places, x).clip(1, len(places) - 1) - 1
        near, far = np.sort(abs(x - places[[before, before + 1]]), 0)
        return np.asarray(rate * near * np.where((x < places[0]) | (x > places[-1]), 1, far / (near + far)))

    def _bracket(self, wanted: np.ndarray) -> list[np.ndarray]:
        """The least and the most that the sensors on both sides read while a wave could pass between them.

        A conservation law makes no new extremes, but kriging overshoots beside a front. Outside the stations, and
        among probes, the bounds are those of all the readings.
        """
        if self.moving:
            return [self.relative.min(), self.relative.max()]
        (t, x), start = self.points.T, self.points[:, 0].min()
        places = np.unique(x)
        cells = pd.Series(self.relative).groupby(
            [((t - start) / self.step).round().astype(int), np.searchsorted(places, x)]
        )
        window = 2 * int(np.ceil(max(np.diff(places).max(initial=0) / WAVE, EPISODE) / self.step)) + 1
        bounds = []
        for extreme, outer in (("min", np.minimum), ("max", np.maximum)):
            table = cells.agg(extreme).unstack()
            table = table.reindex(index=range(table.index[-1] + 1), columns=range(-1, len(places) + 1))
            table = table.rolling(window, min_periods=1, center=True).agg(extreme)
            row = ((wanted[:, 0] - start) / self.step).round().astype(int).clip(0, len(table) - 1)
            before = np.searchsorted(places, wanted[:, 1])
            both = outer(table.ffill(axis=1).to_numpy()[row, before], table.bfill(axis=1).to_numpy()[row, before + 1])
            bounds.append(np.nan_to_num(both, nan=outer.reduce(self.relative)))
        return bounds


def _levels(fixed: pd.DataFrame, name: str, period: float) -> pd.Series:
    """Each station's mean, as if it had read at every time. Lanes and ramps set it, and waves do not carry it."""
    table = fixed.groupby([((fixed["t"] - fixed["t"].min()) / period).round(), "x"])[name].mean().unstack()
    levels, read = table.mean(), table.notna()
    for _ in range(5):
        demand = table.sum(axis=1) / (read * levels).sum(axis=1)
        levels = table.sum() / read.mul(demand, axis=0).sum()
    return levels.fillna(0).clip(lower=0.05 * table.mean().mean() + 1e-12)


class WaveProcess:
    def __init__(self, observations: vsrx.Observations, names: Sequence[str]) -> None:
        self.readings = {name: Readings(observations, name) for name in names}
        self.rows = [_numbered(own.points, k) for k, own in enumerate(self.readings.values())]
        values = np.concatenate([own.values for own in self.readings.values()])
        self.covariance = Covariance(np.vstack(self.rows), values, observations.period)

    def __call__(self, wanted: np.ndarray) -> dict[str, np.ndarray]:
        """At points (N, 2), as (t, x), each quantity's mean, and as its spread the standard deviation of a reading."""
        (means, spreads), noise, found = self._posterior(wanted), self.covariance.at(wanted[:, 1])[1].numpy(), {}
        for k, (name, own) in enumerate(self.readings.items()):
            deviations = np.sqrt(spreads[:, k, k].clip(1e-9)), np.sqrt(noise[:, k, k])
            found[name], found[f"{name} spread"] = own.moments(wanted, means[:, k], *deviations)
        if list(self.readings) == ["speed", "flow"]:  # density is their ratio
            total = spreads + noise
            correlation = (total[:, 0, 1] / np.sqrt(abs(total[:, 0, 0] * total[:, 1, 1]))).clip(-0.99, 0.99)
            speed = np.hypot(found["speed"], found["speed spread"]) + 1e-9
            a, b = found["speed spread"] * found["flow"] / speed, found["flow spread"]
            found["density spread"] = np.sqrt(a * a + b * b - 2 * correlation * a * b) / speed
        return found

    def _posterior(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variables' means (N, quantities) and covariances (N, 2, 2). Each tile has its own level."""
        count, sets = len(self.readings), list(self.readings.values())
        means, spreads = np.empty((len(wanted), count)), self.covariance.at(wanted[:, 1])[0]
        for tile, near in neighbourhoods([own.points for own in sets], wanted, NEIGHBOURS // count):
            known = np.vstack([rows[index] for rows, index in zip(self.rows, near, strict=True)])
            read = [own.values[index] for own, index in zip(sets, near, strict=True)]
            anomalies = torch.tensor(np.concatenate([values - values.mean() for values in read])).float()
            lower = torch.linalg.cholesky(self.covariance.among(Pairs.of(known, known)))
            asked = np.vstack([_numbered(wanted[tile], k) for k in range(count)])
            both = torch.cat([self.covariance.between(Pairs.of(asked, known)), anomalies[None]])
            whitened = torch.linalg.solve_triangular(lower.T, both, upper=True, left=False)
            weights = whitened[:-1].unflatten(0, (count, -1))
            means[tile] = (weights @ whitened[-1]).T.numpy() + [values.mean() for values in read]
            spreads[tile, :count, :count] -= (weights[:, None] * weights).sum(-1).movedim(-1, 0)
        return means, spreads.numpy()


def _numbered(points: np.ndarray, quantity: int) -> np.ndarray:
    return np.column_stack([points, np.full(len(points), quantity)])
