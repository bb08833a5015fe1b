"""Kriging of a road's readings. It works on tiles, so its cost grows linearly."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

import vsrx
from vsrx_traffic.covariance import Covariance, Pairs
from vsrx_traffic.neighbours import neighbourhoods
from vsrx_traffic.scaling import Readings

NEIGHBOURS = 500  # readings that decide a tile
LIGHT = 0.1  # of the usual density: about the least by which one is uncertain


class WaveProcess:
    """Speed and flow are kriged together. Their ratio is too low a density wherever a queue may or may not have
    arrived, so density is kriged too, with the covariance of speed."""

    def __init__(self, observations: vsrx.Observations, names: Sequence[str]) -> None:
        self.names = ["speed", "flow"] if {"speed", "flow"} <= set(names) else list(names)
        self.groups = [{name: Readings(observations, name) for name in self.names}]
        rows = np.vstack([_numbered(own.points, k) for k, own in enumerate(self.groups[0].values())])
        values = np.concatenate([own.values for own in self.groups[0].values()])
        self.covariance = Covariance(rows, values, observations.period)
        if "density" in names and "density" not in self.names:
            self.groups.append({"density": Readings(self._with_densities(observations), "density")})

    def __call__(self, wanted: np.ndarray) -> dict[str, np.ndarray]:
        """At points (N, 2), as (t, x), each quantity's mean, and as its spread the standard deviation of a reading."""
        (_, noise), found = self.covariance.at(wanted[:, 1]), {}
        for group in self.groups:
            means, variances = self._posterior(wanted, list(group.values()))
            if group is not self.groups[0]:  # a variance that queues have set would bias free flow's density
                variances = 0 * variances + 1e-9
            for k, (name, own) in enumerate(group.items()):
                found[name], found[f"{name} spread"] = own.moments(wanted, means[k], variances[k], noise[k].numpy())
        if len(self.groups) > 1:  # density varies far more in a queue than out of one
            relative = np.hypot(
                *(found[f"{name} spread"] / np.hypot(found[name], found[f"{name} spread"]) for name in self.names)
            )
            found["density spread"] = relative * np.hypot(found["density"], LIGHT * self.groups[1]["density"].usual)
        return found

    def _with_densities(self, observations: vsrx.Observations) -> vsrx.Observations:
        """Where a speed was read with no count, the kriged flow stands in."""
        rows = observations.rows.copy()
        if (lacking := rows["density"].isna() & (rows["speed"] > 0)).any():
            flow = self(rows.loc[lacking, ["t", "x"]].to_numpy())["flow"]
            rows.loc[lacking, "density"] = (flow / rows["speed"][lacking]).clip(0, 2 * rows["density"].max())
        return replace(observations, rows=rows)

    def _posterior(self, wanted: np.ndarray, sets: Sequence[Readings]) -> tuple[np.ndarray, np.ndarray]:
        """The variables' means and variances, (quantities, N). Each tile has its own level."""
        means, variances = np.empty((len(sets), len(wanted))), self.covariance.at(wanted[:, 1])[0][: len(sets)]
        for tile, near in neighbourhoods([own.points for own in sets], wanted, NEIGHBOURS // len(self.names)):
            known = np.vstack(
                [_numbered(own.points[index], k) for k, (own, index) in enumerate(zip(sets, near, strict=True))]
            )
            read = [own.values[index] for own, index in zip(sets, near, strict=True)]
            anomalies = torch.tensor(np.concatenate([values - values.mean() for values in read])).float()
            lower = torch.linalg.cholesky(self.covariance.among(Pairs.of(known, known)))
            asked = np.vstack([_numbered(wanted[tile], k) for k in range(len(sets))])
            both = torch.cat([self.covariance.between(Pairs.of(asked, known)), anomalies[None]])
            whitened = torch.linalg.solve_triangular(lower.T, both, upper=True, left=False)
            weights = whitened[:-1].unflatten(0, (len(sets), -1))
            means[:, tile] = (weights @ whitened[-1]).numpy() + np.array([[values.mean()] for values in read])
            variances[:, tile] -= weights.square().sum(-1)
        return means, variances.clamp(min=1e-9).numpy()


def _numbered(points: np.ndarray, quantity: int) -> np.ndarray:
    return np.column_stack([points, np.full(len(points), quantity)])
