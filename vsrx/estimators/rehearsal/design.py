"""The grid on which a rehearsed network sees one set of sensors, and the scales of what it reads and answers.

The domain is cut into strips, at the sensors where it can be, so that the same weights serve every gap between them.
A tile is one strip over a few rows of time.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vsrx.estimators.linear import Linear
from vsrx.estimators.stretch import states_of
from vsrx.geometry.cells import centres, grid, resampled
from vsrx.geometry.domain import Domain
from vsrx.laws.optional import floor_of
from vsrx.problem.noise import noise_of
from vsrx.problem.problem import Problem

TILE = 8, 24  # rows and columns of the answer
TAPS = 12  # equal parts of a strip. A reading counts at the nearest of their ends
STRIPS = 10, 20  # the fewest and the most that sensors' spacing calls for
ROWS = 128, 360  # the fewest and the most in a stretch. The most span one crossing of the domain by the fastest wave
SAMPLES = 1024  # of a profile


@dataclass(frozen=True)
class Design:
    """Places are on the unit interval."""

    edges: Tensor  # (strips + 1,)
    sensed: Tensor  # (taps,): whether a sensor reads there
    duration: float  # of a stretch
    rows: int  # in a stretch, from its start to its end
    quantities: list[str]
    level: Tensor  # (SAMPLES, components): the state about which scenarios vary
    swing: Tensor  # (components,)
    reading_level: Tensor  # (taps, quantities)
    reading_swing: Tensor  # (quantities,)
    noise: Tensor  # (quantities,)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        readings, domain, x = problem.observations, problem.domain, problem.points[:, 0].numpy()
        fixed = readings["sensor"] != ""
        taps = _divided(edges := _edges(np.unique(x[fixed])), TAPS)
        sensed = torch.full(taps.shape, not fixed.all()).index_fill(0, nearest(taps, torch.tensor(x)), True)
        row = _row(problem)
        rows = min(ROWS[1], TILE[0] * math.ceil((domain.duration / row + 0.999) / TILE[0]))
        level = _level(problem)
        read = problem.flux.read(resampled(level, taps), domain.from_unit(torch.stack([taps, 0 * taps], -1)))
        return cls(
            edges,
            sensed,
            row * (rows - 1),
            rows,
            problem.quantities,
            level.float(),
            problem.swing.float(),
            torch.stack([read[name] for name in problem.quantities], -1).float(),
            problem.reading_swing.float(),
            torch.tensor([noise_of(readings, name) for name in problem.quantities]),
        )

    @property
    def tiles(self) -> tuple[int, int]:
        return self.rows // TILE[0], len(self.edges) - 1

    @property
    def taps(self) -> Tensor:
        return _divided(self.edges, TAPS)

    def columns(self, coarsening: int = 1) -> tuple[Tensor, Tensor]:
        """Their middles and widths."""
        sides = _divided(self.edges, TILE[1] // coarsening)
        return (sides[1:] + sides[:-1]) / 2, sides.diff()

    def stretches(self, domain: Domain) -> list[tuple[float, float]]:
        """Spans that cover a record, begin on its rows, and overlap by half or more. The last may reach beyond it."""
        length = self.duration / domain.duration
        last = max(0, math.ceil((1 / length - 1) * (self.rows - 1) - 1e-3))
        firsts = np.linspace(0, last, 1 + math.ceil(2 * last / self.rows)).round()
        return [(begin, begin + length) for begin in (firsts * length / (self.rows - 1)).tolist()]


def nearest(places: Tensor, x: Tensor) -> Tensor:
    """The index of the nearest of some rising places."""
    return torch.searchsorted((places[1:] + places[:-1]) / 2, x.to(places).contiguous())


def _edges(sensors: np.ndarray) -> Tensor:
    """At both ends, and at each sensor that is not close to another edge. A wide gap has several strips."""
    width = np.clip(np.median(np.diff([0, *sensors, 1])), 1 / STRIPS[1], 1 / STRIPS[0])
    kept = [0.0]
    for place in sensors:
        kept += [place] if min(place - kept[-1], 1 - place) > width / 2 else []
    parts = (np.linspace(a, b, 1 + max(1, round((b - a) / width)))[1:] for a, b in pairwise([*kept, 1]))
    return torch.tensor(np.concatenate([[0], *parts]))


def _row(problem: Problem) -> float:
    """The time between rows. Readings fall on them if they can, since interpolation would blur a shock's arrival."""
    domain, period = problem.domain, problem.observations.period
    row = min(max(domain.length / problem.speed / ROWS[1], period / TILE[0]), domain.duration / ROWS[0])
    return period / round(period / row) if period > row else period * round(row / period)


def _divided(edges: Tensor, parts: int) -> Tensor:
    return torch.nn.functional.interpolate(
        edges[None, None], parts * (len(edges) - 1) + 1, mode="linear", align_corners=True
    )[0, 0]


def _level(problem: Problem) -> Tensor:
    """The middle of the states that are read. Over a floor, it is each place's own mean."""
    x = centres(SAMPLES, problem.like)
    points = problem.domain.from_unit(grid(centres(32, x), x))
    if floor_of(problem.flux, points[0]) is None:
        return problem.centre.expand(SAMPLES, -1)
    return states_of(Linear().fit(problem.levelled()), points.flatten(0, 1)).unflatten(0, (32, -1)).mean(0)
