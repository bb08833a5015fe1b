"""Kriging with the covariance of linearised traffic.

A small disturbance of LWR is carried along a wave and fades. The field is modelled as a sum of such disturbances, each
a Matern process in coordinates sheared along its wave. Their sizes, scales and speeds maximise the likelihood of the
readings, under a weak prior. Likelihood and prediction both work on tiles, so their cost grows linearly.
"""

import numpy as np
import torch
from torch import Tensor

import vsrx
from vsrx_traffic.estimators import WAVE, neighbourhoods, readings

# Each disturbance at the start: variance, seconds along a station, metres along its wave, which wave, and if smooth.
CONGESTED, FREE, STILL = range(3)
PARTS = (
    (0.20, 20, 300, CONGESTED, False),  # stop-and-go
    (0.40, 80, 1500, CONGESTED, True),  # queues
    (0.05, 30, 300, FREE, False),  # platoons
    (0.30, 1500, 1000, STILL, True),  # the slow trend
    (0.02, 20, 40, STILL, False),  # what is over before it can travel
    (0.01, 3000, 30, STILL, False),  # what belongs to one place or detector
)
COUNT_BIAS = 0.2  # the last one's variance for flow and density, which ramps and lanes shift from station to station
WAVES = (5.0, 20.0)  # m/s upstream and downstream
PRIOR = 4.0  # precision of the logarithms about their start
TILE, TILES, NEIGHBOURS = 256, 8, 600
PROBE_CELL = (5.0, 30.0)  # seconds and metres within which probe readings are averaged: they say the same thing


class WaveProcess:
    def __init__(self, observations: vsrx.Observations, name: str) -> None:
        fixed = observations["sensor"] != ""
        points, values = readings(observations.where(fixed), name)
        probes = observations.rows[~fixed].dropna(subset=name)[["t", "x", name]]
        cells = probes.groupby([probes["t"] // PROBE_CELL[0], probes["x"] // PROBE_CELL[1]]).mean().to_numpy()
        self.points, values = np.vstack([points, cells[:, :2]]), np.append(values, cells[:, 2])
        self.mean, self.size = values.mean(), values.std() + 1e-6 * abs(values.mean()) + 1e-12
        self.values = torch.tensor((values - self.mean) / self.size).float()

        slower = max(1.0, observations.period / 10) ** 0.5  # coarse data show only the larger disturbances
        start = [[variance, seconds * slower, metres * slower] for variance, seconds, metres, *_ in PARTS]
        if name != "speed":
            start[-1][0] = COUNT_BIAS
        self.logs = torch.cat([torch.tensor(start).flatten(), torch.tensor([*WAVES, 0.02])]).log()
        self._fit()

    @property
    def wave_speed(self) -> float:
        """Of waves in a queue."""
        return float(self.logs[-3].exp())

    @torch.no_grad()
    def __call__(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean at points (N, 2), and the standard deviation of a reading there."""
        mean, spread = np.empty(len(wanted)), np.empty(len(wanted))
        variance = self.logs[:-3:3].exp().sum() + self.logs[-1].exp()
        for tile, near in neighbourhoods(self.points, wanted, NEIGHBOURS):
            a, b = (torch.tensor(p - self.points[near[0]]).float() for p in (wanted[tile], self.points[near]))
            lower = torch.linalg.cholesky(self._among(b).double()).float()
            values, level = self.values[near], self.values[near].mean()
            whitened = torch.linalg.solve_triangular(lower, self._between(a, b).T, upper=False)
            mean[tile] = (
                level + torch.linalg.solve_triangular(lower, (values - level)[:, None], upper=False).T @ whitened
            )[0].numpy()
            spread[tile] = (variance - whitened.square().sum(0)).clamp(min=1e-6).sqrt().numpy()
        return self.mean + self.size * mean, self.size * spread

    def _between(self, a: Tensor, b: Tensor) -> Tensor:
        """Covariance (..., A, B) of points (..., A, 2) and (..., B, 2)."""
        scales, waves = self.logs[:-3].exp().view(-1, 3), self.logs[-3:-1].exp()
        slowness = torch.stack([-1 / waves[0], 1 / waves[1], 0 * waves[0]])
        dt, dx = (a[..., :, None, k] - b[..., None, :, k] for k in range(2))
        along, across = [(dt - s * dx).square() for s in slowness], dx.square()
        total: Tensor | float = 0
        for (variance, seconds, metres), (*_, wave, smooth) in zip(scales, PARTS, strict=True):
            k = 3 if smooth else 1
            r = torch.addcmul(across * (k / metres**2) + 1e-12, along[wave], k / seconds**2).sqrt()
            decay = (variance.log() - r).clamp(min=-40).exp()  # no further, where floats turn slow
            total = total + (decay.addcmul(decay, r) if smooth else decay)
        assert isinstance(total, Tensor)
        return total

    def _among(self, points: Tensor) -> Tensor:
        covariance = self._between(points, points)
        floor = 1e-3 * covariance[..., :1, :1].detach()  # keeps float32 Cholesky safe
        return covariance + (self.logs[-1].exp() + floor) * torch.eye(points.shape[-2])

    def _fit(self) -> None:
        tiles = [np.arange(len(self.points))]
        while len(tiles[0]) > TILE:
            tiles = [half for tile in tiles for half in self._halves(tile)]
        size = min(map(len, tiles))
        index = np.stack([tiles[i][:size] for i in np.unique(np.linspace(0, len(tiles) - 1, TILES).astype(int))])
        points = torch.tensor(self.points[index] - self.points[index[:, :1]]).float()
        values, start = self.values[index].double()[..., None], self.logs.clone()
        search = torch.optim.LBFGS([self.logs.requires_grad_()], max_iter=20, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            search.zero_grad()
            with torch.no_grad():
                self.logs.clamp_(start - 6, start + 6)
            covariance, prior = self._among(points), PRIOR / 2 * (self.logs - start).square().sum()
            with torch.no_grad():  # the likelihood's gradient in the covariance has a closed form
                lower = torch.linalg.cholesky(covariance.double())
                inverse = torch.cholesky_inverse(lower)
                weights = inverse @ values
                misfit = lower.diagonal(dim1=1, dim2=2).log().sum() + (weights * values).sum() / 2
            ((covariance * (inverse - weights @ weights.mT).float()).sum() / 2 + prior).div(100).backward()
            return (misfit + prior.detach()) / 100

        search.step(cost)
        self.logs = self.logs.detach().clamp(start - 6, start + 6)

    def _halves(self, tile: np.ndarray) -> list[np.ndarray]:
        points = self.points[tile] / [1, WAVE]
        return np.array_split(tile[points[:, np.ptp(points, axis=0).argmax()].argsort(kind="stable")], 2)
