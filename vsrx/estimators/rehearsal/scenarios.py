"""Draw solutions of the user's law whose readings are like the user's.

A scenario's start and free ends are random pieces, more or less rounded. Its traits say how many, how round, how large
and at what level. They are found by approximate Bayesian computation: of many drawn traits, those stay whose readings
have statistics like the real ones. A second round would count the same evidence twice.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vsrx.base.errors import TrainingError
from vsrx.estimators.rehearsal.design import SAMPLES, Design
from vsrx.estimators.rehearsal.raster import Raster
from vsrx.estimators.stretch import Stretch, changed
from vsrx.estimators.traces import Traces
from vsrx.geometry.cells import centres, pooled, resampled
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver, fastest_between

MOST_PIECES = 60  # on average, along a side
LARGEST, FURTHEST = 1.5, 0.25  # range of a side's levels and shift of their middle, in swings
ROUNDEST = 1.5  # in lengths of a piece
JITTER = 0.03  # on a trait, which runs from 0 to 1
SURVIVING, RIDGE = 0.25, 0.05
SUBSTEPS, CELLS = 2, (96, 800)  # in a row; the fewest and most cells, of which there are as many as those allow
FASTEST = 1.4  # times the readings' wave speed, for a system
STRETCHES = 32  # the most that are rehearsed, of those that have readings
AT_ONCE = 64  # scenarios in one solve, so that they stay in the cache


@dataclass(frozen=True)
class Drawn:
    """The scenarios that did not blow up."""

    traits: Tensor  # (scenarios, traits)
    fields: Tensor  # (scenarios, rows, cells, components): departures from the level, in swings
    readings: Tensor  # (scenarios, M, quantities), without noise


class Scenarios:
    """They are drawn on the CPU, in float32."""

    def __init__(self, problem: Problem, design: Design) -> None:
        self.problem, self.design = problem.to(torch.empty(0)), design
        self.problem.scattered = True  # so that only a stated condition holds in every scenario
        traces = Traces(self.problem)
        t = problem.points[:, 1].contiguous().numpy()
        spans = [
            span
            for span in design.stretches(problem.domain)
            if t.searchsorted(span[1], "right") > t.searchsorted(span[0])
        ]
        self.stretches = [Stretch(self.problem, traces, span) for span in spans[:: len(spans) // STRETCHES + 1]]
        seen = self.problem.domain.to_unit(self.problem.seen_at)[:, 0]
        self.seen = (self.problem.seen_states - resampled(design.level, seen)) / design.swing
        self.survivors: Tensor | None = None

    def raster(self, stretch: Stretch, working: Tensor | None = None) -> Raster:
        """`working` (M,) is false for readings that an outage takes."""
        x, t = stretch.points.T
        known = self.problem.known[stretch.rows].bool() & (True if working is None else working[:, None])
        return Raster(self.design, torch.stack([x, (t - stretch.begin) / stretch.length], -1), known)

    def noisy(self, readings: Tensor, generator: torch.Generator) -> Tensor:
        size = 0.75 + 0.5 * torch.rand(len(readings), 1, 1, generator=generator)  # the noise is only estimated
        return readings + size * self.design.noise * torch.randn(readings.shape, generator=generator)

    def match(self, count: int, generator: torch.Generator) -> Tensor:
        """Narrow the traits down with this many scenarios. Gives the statistics of some that are drawn afterwards."""
        real = torch.cat([self.raster(own).statistics(self.problem.values[None, own.rows]) for own in self.stretches])
        self.survivors = _adjusted(*self._pilots(count, generator), real)
        return self._pilots(count // 2, generator)[1]

    def pick(self, generator: torch.Generator) -> Stretch:
        return self.stretches[int(torch.randint(len(self.stretches), (), generator=generator))]

    @torch.no_grad()
    def draw(self, stretch: Stretch, count: int, generator: torch.Generator) -> Drawn:
        problem, design, flux = self.problem, self.design, self.problem.flux
        traits = self._traits(count, generator)
        start, *ends = (self._side(traits, number > 0, generator) for number in range(3))
        free = [
            changed(problem, design.level[-side].expand_as(ends[side]), ends[side], FASTEST)
            for side, end in enumerate(stretch.traces.ends)
            if not end
        ]
        sides = flux.admit(torch.cat([changed(problem, design.level.expand_as(start), start, FASTEST), *free])[:, ::4])
        points = problem.domain.from_unit(torch.stack([x := centres(sides.shape[1], sides), 0 * x + stretch.begin], -1))
        # A system's jumps set off faster waves than either side has.
        speed = max(fastest_between(flux, sides, points), problem.speed) * (1.25 if sides.shape[-1] > 1 else 1)
        cells, substeps = self._cells(speed)
        level = resampled(design.level, centres(cells, start))
        u = changed(problem, level.expand(count, -1, -1), pooled(start, cells), FASTEST)
        states = stretch.states(flux, u, free, substeps * (design.rows - 1), 1, speed)
        fields, readings = (states[:, ::substeps] - level) / design.swing, stretch.read(flux, states)
        if not (sound := (fields[:, -1].abs().amax((1, 2)) < 100) & readings.isfinite().all(2).all(1)).any():
            raise TrainingError("every rehearsed scenario blew up. Check the flux's `speeds` and `admit`.")
        return Drawn(traits[sound], fields[sound], readings[sound])

    def _pilots(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Traits, and the statistics of their readings."""
        traits, statistics = [], []
        for _ in range(math.ceil(count / AT_ONCE)):
            drawn = self.draw(stretch := self.pick(generator), min(count, AT_ONCE), generator)
            traits.append(drawn.traits)
            statistics.append(self.raster(stretch).statistics(self.noisy(drawn.readings, generator)))
        return torch.cat(traits), torch.cat(statistics)

    def _cells(self, speed: float) -> tuple[int, int]:
        solver, row, cells = (
            Solver(self.problem.flux, self.problem.domain),
            self.design.duration / (self.design.rows - 1),
            CELLS[1],
        )
        while cells > CELLS[0] and SUBSTEPS * solver.time_step(cells, speed) < row:
            cells -= 16
        return cells, math.ceil(row / solver.time_step(cells, speed))

    def _traits(self, count: int, generator: torch.Generator) -> Tensor:
        if self.survivors is None:
            return torch.rand(count, 6 + 2 * self.seen.shape[-1], generator=generator)
        traits = self.survivors[torch.randint(len(self.survivors), (count,), generator=generator)]
        return (traits + JITTER * torch.randn(traits.shape, generator=generator)).clamp(0, 1)

    def _side(self, traits: Tensor, end: bool, generator: torch.Generator) -> Tensor:
        """Departures (scenarios, SAMPLES, components) from the level along the start, or along an end."""
        (count, _), components = traits.shape, self.seen.shape[-1]
        pieces, size, rounding, copied = (traits[:, k, None, None] for k in (int(end), 2 + end, 4, 5))
        middles, sizes = traits[:, None, 6:].chunk(2, -1)
        pieces, most = MOST_PIECES**pieces, (count, 3 * MOST_PIECES)
        # Levels are even over a range, or are states that were read.
        even = (torch.rand(*most, components, generator=generator) - 0.5) * LARGEST * size
        even = even * sizes.add(1e-3).div(sizes.amax(-1, True) + 1e-3) + FURTHEST * (2 * middles - 1)
        read = self.seen[torch.randint(len(self.seen), most, generator=generator)]
        levels = read.where(torch.rand(*most, 1, generator=generator) < 2 * copied - 1, even)
        breaks = torch.rand(count, 3 * SAMPLES // 2, 1, generator=generator) < pieces / SAMPLES
        values = levels.take_along_dim(breaks.cumsum(1) % most[1], 1)
        width = (ROUNDEST * (2 * rounding - 1).relu() / pieces).clamp(max=0.25) * SAMPLES / 2
        frequencies = 2 * math.pi * torch.fft.rfftfreq(values.shape[1])[:, None]
        rounded = torch.fft.irfft(torch.fft.rfft(values, dim=1) * (-((frequencies * width) ** 2) / 2).exp(), dim=1)
        return rounded[:, SAMPLES // 4 : 5 * SAMPLES // 4]


def _adjusted(traits: Tensor, statistics: Tensor, real: Tensor) -> Tensor:
    """The traits whose statistics suggest what some real ones do, moved by the difference (Beaumont and others).

    Mere nearness of the statistics would favour many small pieces, whose statistics vary least.
    """
    mean, size = statistics.mean(0), statistics.std(0, correction=0) + 1e-6
    drawn, real = (statistics - mean) / size, ((real - mean) / size).clamp(-4, 4)
    slopes = torch.linalg.solve(drawn.T @ drawn + RIDGE * len(drawn) * torch.eye(len(mean)), drawn.T @ traits)
    distance, like = torch.cdist(drawn @ slopes, real @ slopes).min(1)
    kept = distance.argsort()[: math.ceil(SURVIVING * len(distance))]
    return (traits + (real[like] - drawn) @ slopes)[kept].clamp(0, 1)
