"""Classical estimators of a road's state. Each needs no training."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

import vsrx
from vsrx_traffic.neighbours import WAVE, neighbourhoods

KMH = 1 / 3.6
Field = Callable[[np.ndarray], dict[str, np.ndarray]]  # of points (N, 2) as (t, x)


class RoadEstimator(vsrx.Estimator):
    def fit(self, problem: vsrx.Problem) -> vsrx.Estimate:
        observations, names = problem.observations, problem.quantities
        if not observations.frame.units:
            raise vsrx.InputError("a road estimator needs data with units, such as 't [s],x [m],speed [km/h]'")
        field = self.field(observations, names)
        estimate = vsrx.Pointwise(
            problem.flux, problem.domain, lambda p: field(p[:, [1, 0]]), observations.resolution(WAVE)
        )
        estimate.kinks = observations.stations.to_numpy()
        return estimate

    def smooths(self) -> bool:
        return True

    def field(self, observations: vsrx.Observations, names: list[str]) -> Field:
        raise NotImplementedError


def spacing(observations: vsrx.Observations) -> float:
    """The mean distance between stations; for probes alone, a length over which traffic is alike."""
    places = np.unique(observations.stations)
    return float(np.diff(places).mean()) if len(places) > 1 else 200.0


def readings(observations: vsrx.Observations, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 2) as (t, x), and their values."""
    rows = observations.rows.dropna(subset=name)
    return rows[["t", "x"]].to_numpy(copy=True), rows[name].to_numpy(copy=True)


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

    def field(self, observations: vsrx.Observations, names: list[str]) -> Field:
        sigma = spacing(observations) / 2
        tau = observations.period / 2 if len(observations.stations) else 5.0

        def smoothed(quantity: str, wanted: np.ndarray) -> np.ndarray:
            """Under the free and the congested kernel, (2, N)."""
            import torch

            points, values = readings(observations, quantity)
            out = np.empty((2, len(wanted)))
            for tile, (near,) in neighbourhoods([points], wanted, 1500):
                a, b = (torch.tensor(p - points[near[0]]).float() for p in (wanted[tile], points[near]))
                for k, wave in enumerate((self.free_wave, -self.congested_wave)):
                    shear = torch.tensor([[1 / tau, 0], [-1 / (wave * tau), 1 / sigma]])
                    weights = (-torch.cdist(a @ shear, b @ shear, p=1)).clamp_(min=-1e4).softmax(-1)
                    out[k, tile] = (weights @ torch.tensor(values[near]).float()).numpy()
            return out

        def mixed(wanted: np.ndarray) -> dict[str, np.ndarray]:
            both, share = {name: smoothed(name, wanted) for name in names}, 0.5
            if "speed" in both:
                share = (1 + np.tanh((self.threshold - both["speed"].min(0)) / self.width)) / 2
            return {name: share * congested + (1 - share) * free for name, (free, congested) in both.items()}

        return mixed


class Kriging(RoadEstimator):
    """A Gaussian process whose covariance follows traffic waves, with its speeds and scales fitted to the readings."""

    def field(self, observations: vsrx.Observations, names: list[str]) -> Field:
        from vsrx_traffic.kriging import WaveProcess

        return WaveProcess(observations, names)
