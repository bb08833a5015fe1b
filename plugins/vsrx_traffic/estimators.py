"""Classical estimators of a road's state. Each needs no training."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np

import vsrx

KMH = 1 / 3.6
WAVE = 5.0  # m/s: about the speed of waves in a queue, which makes distance and time comparable
Field = Callable[[np.ndarray], dict[str, np.ndarray]]  # of points (N, 2) as (t, x)


class RoadEstimator(vsrx.Estimator):
    def fit(self, problem: vsrx.Problem) -> vsrx.Estimate:
        observations, names = problem.observations, problem.quantities
        if not observations.frame.units:
            raise vsrx.InputError("a road estimator needs data with units, such as 't [s],x [m],speed [km/h]'")
        names = ["speed", "flow"] if {"speed", "flow"} <= set(names) else names  # density is then their ratio
        fields = [self.field(observations, name) for name in names]

        def together(points: np.ndarray) -> dict[str, np.ndarray]:
            return {key: values for field in fields for key, values in field(points[:, [1, 0]]).items()}

        return vsrx.Pointwise(problem.flux, problem.domain, together, observations.resolution(WAVE))

    def smooths(self) -> bool:
        return True

    def field(self, observations: vsrx.Observations, name: str) -> Field:
        raise NotImplementedError


def spacing(observations: vsrx.Observations) -> float:
    """The mean distance between stations; for probes alone, a length over which traffic is alike."""
    places = np.unique(observations.stations)
    return float(np.diff(places).mean()) if len(places) > 1 else 200.0


def readings(observations: vsrx.Observations, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 2) as (t, x), and their values."""
    rows = observations.rows.dropna(subset=name)
    return rows[["t", "x"]].to_numpy(copy=True), rows[name].to_numpy(copy=True)


def neighbourhoods(known: np.ndarray, wanted: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Tiles of the wanted points, each with the `count` known points nearest its middle, which reach well past it."""
    from scipy.spatial import KDTree

    known, wanted = known / [1, WAVE], wanted / [1, WAVE]
    tree, count, tiles = KDTree(known), min(count, len(known)), [np.arange(len(wanted))]
    while tiles:
        tile = tiles.pop()
        low, high = wanted[tile].min(0), wanted[tile].max(0)
        distances, near = tree.query((low + high) / 2, range(1, count + 1))
        if len(tile) <= 3000 and (count == len(known) or np.hypot(*(high - low)) <= distances[-1]):
            yield tile, np.sort(near)
        else:
            tiles += np.array_split(tile[wanted[tile, (high - low).argmax()].argsort(kind="stable")], 2)


class AdaptiveSmoothing(RoadEstimator):
    """Treiber and Helbing's adaptive smoothing: two kernels, sheared along free and congested waves, mixed by speed."""

    free_wave: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 80 * KMH
    """Speed of waves downstream, in free flow."""
    congested_wave: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 15 * KMH
    """Speed of waves upstream, in a queue."""
    threshold: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 60 * KMH
    """The speed at which the two kernels count equally."""
    width: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 20 * KMH
    """The range of speed over which one gives way to the other."""

    def field(self, observations: vsrx.Observations, name: str) -> Field:
        sigma = spacing(observations) / 2
        tau = observations.period / 2 if len(observations.stations) else 5.0

        def smoothed(quantity: str, wanted: np.ndarray) -> np.ndarray:
            """Under the free and the congested kernel, (2, N)."""
            import torch

            points, values = readings(observations, quantity)
            out = np.empty((2, len(wanted)))
            for tile, near in neighbourhoods(points, wanted, 1500):
                a, b = (torch.tensor(p - points[near[0]]).float() for p in (wanted[tile], points[near]))
                for k, wave in enumerate((self.free_wave, -self.congested_wave)):
                    shear = torch.tensor([[1 / tau, 0], [-1 / (wave * tau), 1 / sigma]])
                    weights = (-torch.cdist(a @ shear, b @ shear, p=1)).clamp_(min=-1e4).softmax(-1)
                    out[k, tile] = (weights @ torch.tensor(values[near]).float()).numpy()
            return out

        def mixed(wanted: np.ndarray) -> dict[str, np.ndarray]:
            free, congested = both = smoothed(name, wanted)
            if "speed" not in observations.quantities:
                return {name: both.mean(0)}
            slowest = (both if name == "speed" else smoothed("speed", wanted)).min(0)
            share = (1 + np.tanh((self.threshold - slowest) / self.width)) / 2
            return {name: share * congested + (1 - share) * free}

        return mixed


class Kriging(RoadEstimator):
    """A Gaussian process whose covariance follows traffic waves, with its speeds and scales fitted to the readings."""

    def field(self, observations: vsrx.Observations, name: str) -> Field:
        from vsrx_traffic.kriging import WaveProcess

        process = WaveProcess(observations, name)
        return lambda wanted: dict(zip((name, f"{name} spread"), process(wanted), strict=True))
