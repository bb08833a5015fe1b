"""The covariance of linearised traffic, and its fit to readings.

A small disturbance of LWR is carried along a wave and fades. The field is modelled as a sum of such disturbances, each
a Matern process in coordinates sheared along its wave. Each has its own strength in two quantities, its own correlation
between them, and its own growth along the road. All of these maximise the likelihood of the readings, under a prior.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vsrx_traffic.neighbours import WAVE

CONGESTED, FREE, STILL = range(3)


class Part(NamedTuple):
    """A kind of disturbance, as it is before the fit, for readings at most ten seconds apart."""

    variance: float
    seconds: float  # along a station
    metres: float  # along its wave
    wave: int
    smooth: bool = False
    lasting: bool = False  # a trait of a place, which says nothing of another quantity there


PARTS = (
    Part(0.20, 20, 300, CONGESTED),  # stop-and-go
    Part(0.10, 15, 2000, CONGESTED, smooth=True),  # short jams that travel far
    Part(0.40, 80, 1500, CONGESTED, smooth=True),  # queues
    Part(0.05, 30, 300, FREE),  # platoons
    Part(0.02, 8, 100, FREE),  # single vehicles
    Part(0.02, 20, 40, STILL),  # what is over before it can travel
    Part(0.30, 1500, 1000, STILL, smooth=True, lasting=True),  # the slow trend
    Part(0.10, 1e5, 1000, STILL, smooth=True, lasting=True),  # the road's own profile
    Part(0.01, 3000, 30, STILL, lasting=True),  # what belongs to one place or detector
)
WAVES, NOISE = (WAVE, 20.0), 0.02  # m/s upstream and downstream; a reading's own variance
# Precisions about those starts. Every tile shows the same few gaps again, so what rests on gaps is held more firmly.
PRIOR = {"variances": 4, "seconds": 12, "metres": 16, "waves": 4, "ratios": 2, "correlations": 4, "growths": 40}
FURTHEST = 5.0  # that a logarithm may move
TILE, TILES, ITERATIONS = 512, 8, 40
JITTER = 1e-3  # keeps a float32 factorisation safe


@dataclass(frozen=True)
class Pairs:
    """Every pair of two sets of readings. Sensors that read on one clock make few distinct ones."""

    lag: Tensor  # (distinct,), in seconds
    places: Tensor  # (2, distinct)
    index: Tensor  # (..., A, B), into those, and then into the two quantities of each

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> Self:
        """From rows (..., A, 3) and (..., B, 3), each of t, x and the quantity's number."""
        (ta, ia), (tb, ib), (xa, ja), (xb, jb) = (
            np.unique(v[..., k], return_inverse=True) for k in (0, 1) for v in (a, b)
        )
        lag, lags = pd.factorize((ta[:, None] - tb).round(3).ravel())
        codes = lag.reshape(len(ta), -1)[ia[..., None], ib[..., None, :]] * (len(xa) * len(xb))
        index, distinct = pd.factorize((codes + (ja * len(xb))[..., None] + jb[..., None, :]).ravel())
        lag, first, second = np.unravel_index(distinct, (len(lags), len(xa), len(xb)))
        index = 4 * index.reshape(codes.shape) + 2 * a[..., None, 2].astype(int) + b[..., None, :, 2].astype(int)
        return cls(
            torch.tensor(lags[lag]).float(), torch.tensor(np.stack([xa[first], xb[second]])), torch.from_numpy(index)
        )


class Covariance:
    """Of readings with unit variance, in rows (N, 3) of t, x and the quantity's number, 0 or 1."""

    def __init__(self, rows: np.ndarray, values: np.ndarray, period: float) -> None:
        self.road, self.middle, self.extent = (
            (rows[:, 1].min(), rows[:, 1].max()),
            rows[:, 1].mean(),
            rows[:, 1].std() + 1,
        )
        slower = max(1.0, period / 10) ** 0.5  # coarse data show only the larger disturbances
        variances, seconds, metres = torch.tensor([part[:3] for part in PARTS], dtype=torch.float32).T
        self.start = {
            "variances": torch.cat([variances, torch.tensor([NOISE])]).log(),
            "seconds": (seconds * slower).log(),
            "metres": (metres * slower).log(),
            "waves": torch.tensor(WAVES).log(),
        } | {name: torch.zeros(len(PARTS) + 1) for name in ("ratios", "correlations", "growths")}
        self.moves = {name: torch.zeros_like(start) for name, start in self.start.items()}
        self._fit(rows, values)

    def __getitem__(self, name: str) -> Tensor:
        return self.start[name] + self.moves[name].clamp(-FURTHEST, FURTHEST)

    @property
    def wave_speed(self) -> float:
        """Of waves in a queue."""
        return float(self["waves"][0].exp())

    def between(self, pairs: Pairs) -> Tensor:
        """(..., A, B), of the field and readings."""
        return self._table(pairs).take(pairs.index)

    def among(self, pairs: Pairs) -> Tensor:
        """(..., N, N), of some readings with themselves."""
        return self._noisy(pairs).take(pairs.index)

    def at(self, x: np.ndarray) -> tuple[Tensor, Tensor]:
        """The variances (2, N) of the field at places, and of a reading's noise there."""
        strengths, own = self._strengths(self._along(torch.tensor(x))), self._couplings()[:, ::3].T
        return own[:, :-1] @ strengths[:-1], own[:, -1:] * strengths[-1]

    def _table(self, pairs: Pairs) -> Tensor:
        """(distinct, 4)."""
        dx, waves, shapes = (pairs.places[0] - pairs.places[1]).float(), self["waves"].exp(), []
        along, across = [(pairs.lag - s * dx).square() for s in (-1 / waves[0], 1 / waves[1], 0)], dx.square()
        for part, seconds, metres in zip(PARTS, self["seconds"].exp(), self["metres"].exp(), strict=True):
            k = 3 if part.smooth else 1
            r = torch.addcmul(across * (k / metres**2) + 1e-12, along[part.wave], k / seconds**2).sqrt()
            decay = (-r).clamp(min=-30).exp()  # no further, where floats turn slow
            shapes.append(decay.addcmul(decay, r) if part.smooth else decay)
        return (torch.stack(shapes) * self._strengths(self._along(pairs.places).mean(0))[:-1]).T @ self._couplings()[
            :-1
        ]

    def _noisy(self, pairs: Pairs) -> Tensor:
        table, (same,) = self._table(pairs), ((pairs.lag == 0) & (pairs.places[0] == pairs.places[1])).nonzero().T
        noise = self._strengths(self._along(pairs.places[0, same]))[-1].outer(self._couplings()[-1])
        return table.index_add(0, same, noise + JITTER * table[same] * torch.eye(2).flatten())

    def _along(self, x: Tensor) -> Tensor:
        return ((x.clamp(*self.road) - self.middle) / self.extent).float()

    def _strengths(self, along: Tensor) -> Tensor:
        """(parts + 1, N): each part's variance in the first quantity. The last is the noise."""
        return torch.addr(self["variances"][:, None], self["growths"], along).exp()

    def _couplings(self) -> Tensor:
        """(parts + 1, 4): each part's covariance of the two quantities, for a unit variance of the first."""
        ratios, shared = self["ratios"].exp(), torch.tensor([*(not part.lasting for part in PARTS), True])
        crossed = ratios * self["correlations"].tanh() * shared
        return torch.stack([ratios**0, crossed, crossed, ratios**2], -1)

    def _fit(self, rows: np.ndarray, values: np.ndarray) -> None:
        """On a few tiles that are spread over the record, so that the cost does not grow with it."""
        tiles = [np.arange(len(rows))]
        while len(tiles[0]) > TILE:
            tiles = [half for tile in tiles for half in _halves(rows, tile)]
        size = min(map(len, tiles))
        index = np.stack([tiles[i][:size] for i in np.unique(np.linspace(0, len(tiles) - 1, TILES).astype(int))])
        tiled = rows[index] - rows[index[:, :1]] * [1, 0, 0]
        pairs, read = Pairs.of(tiled, tiled), torch.tensor(values[index]).float()[..., None]
        moves = [move.requires_grad_() for move in self.moves.values()]
        search = torch.optim.LBFGS(moves, max_iter=ITERATIONS, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            search.zero_grad()
            table = self._noisy(pairs)
            prior = torch.stack([PRIOR[name] / 2 * move.square().sum() for name, move in self.moves.items()]).sum()
            with torch.no_grad():  # the likelihood's gradient in the covariance has a closed form
                lower = torch.linalg.cholesky(table.take(pairs.index))
                inverse = torch.cholesky_inverse(lower)
                weights = inverse @ read
                misfit = lower.diagonal(dim1=1, dim2=2).log().sum() + (weights * read).sum() / 2
                slopes = inverse.mT.baddbmm_(weights, weights.mT, alpha=-1)
                slopes = pairs.index.flatten().bincount(slopes.flatten(), table.numel())
            (table.flatten() @ slopes / 2 + prior).div(100).backward()
            return (misfit + prior.detach()) / 100

        with torch.enable_grad():
            search.step(cost)
        self.moves = {name: move.detach() for name, move in self.moves.items()}


def _halves(rows: np.ndarray, tile: np.ndarray) -> list[np.ndarray]:
    """Tiles are long in space, since distant stations show the waves' speeds."""
    points = rows[tile, :2] / [1, WAVES[1]]
    return np.array_split(tile[np.lexsort(points.T[np.ptp(points, axis=0).argsort()])], 2)
