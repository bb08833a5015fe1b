"""4D-Var on an interval."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from vsrx.base.errors import TrainingError
from vsrx.estimators.stretch import states_of
from vsrx.estimators.traces import Traces
from vsrx.estimators.variational.controls import CANDIDATES, Controls, Parameters
from vsrx.estimators.variational.cost import Fitted, over_starts
from vsrx.estimators.variational.descent import STAGES
from vsrx.geometry.cells import centres, grid, grid_shape, pooled, resampled
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import MOST_NODES, Estimate, Gridded
from vsrx.problem.problem import Problem

FORECASTS, FORECAST_CELLS = 5, 48  # by which the starts' parameters are chosen


class Interval:
    """All that a cycle of 4D-Var needs to know of its space."""

    starts, cells, work = 7, 200, 330  # by default; the last is the most cells times crossings
    stages = STAGES
    regridded = staticmethod(pooled)

    def __init__(self, problem: Problem, guess: Estimate, options: Any) -> None:
        self.problem, self.guess, self.options, self.traces = problem, guess, options, Traces(problem, exact=True)
        self.first_guess = cache(self._first_guess)

    def finest(self, cells: int) -> int:
        """For the last solve."""
        return cells

    def guessed(self, unit: Tensor) -> Tensor:
        return states_of(self.guess, self.problem.domain.from_unit(unit.double())).float()

    def _first_guess(self, cells: int) -> Tensor:
        x = centres(cells, self.problem.like)
        return (
            self.traces.cell_means(self.problem.flux, cells)
            if self.traces.initial
            else self.guessed(torch.stack([x, 0 * x], -1))
        )

    def promising(self, parameters: Parameters, weights: Tensor) -> Tensor:
        """The candidates, from the best on."""
        return _forecast_errors(self.problem, self.traces, parameters, weights, self.guessed).argsort()

    def controls(
        self,
        first: Callable[[int], Tensor],
        span: tuple[float, float],
        shape: tuple[int, int],
        generator: torch.Generator,
    ) -> Controls:
        problem, traces, (begin, stop), cells = self.problem, self.traces, span, shape[1]
        crossings, work = (
            problem.speed * problem.domain.duration / problem.domain.length,
            math.inf if self.options.cells else self.work,
        )
        t = begin + (stop - begin) * centres(
            max(cells // 2, round(1.3 * min(work, cells * crossings * (stop - begin)))), problem.like
        )
        free = [self.guessed(torch.stack([0 * t + side, t], -1)) for side, end in enumerate(traces.ends) if not end]
        return Controls(
            problem,
            first,
            free,
            shape,
            self.options.variation,
            traces.complete if begin else bool(traces.initial),
            generator,
        )

    def stretch(self, readings: Tensor, weights: Tensor, span: tuple[float, float]) -> Fitted:
        return Fitted(self.problem, self.traces, readings, weights, span)

    def record(self, cells: int) -> Record:
        return Record(self.problem, cells)


@torch.no_grad()
def _forecast_errors(
    problem: Problem, traces: Traces, parameters: Parameters, weights: Tensor, guessed: Callable[[Tensor], Tensor]
) -> Tensor:
    """How badly each candidate carries the first guess forward to the readings that follow.

    The descent alone can settle on wrong parameters, with a start and ends that make up for them. This cannot.
    """
    values, x, errors = parameters(), centres(FORECAST_CELLS, problem.like), torch.zeros(CANDIDATES)
    length = min(1 / FORECASTS, problem.domain.length / problem.speed / problem.domain.duration)
    for begin in torch.linspace(0, 1 - length, FORECASTS).tolist():
        stretch = Fitted(problem, traces, problem.values[None], weights, (begin, begin + length))
        u, t = guessed(torch.stack([x, 0 * x + begin], -1)), begin + length * x
        free = [guessed(torch.stack([0 * t + side, t], -1)) for side, end in enumerate(traces.ends) if not end]
        speed = 1.2 * stretch.fastest(values, u.expand(CANDIDATES, -1, -1)) + 1e-3 * problem.speed
        steps = stretch.steps(values, FORECAST_CELLS, speed)
        errors += over_starts(partial(_forecast_error, stretch, u, free, steps, speed), problem.flux, values)
    return errors.nan_to_num(math.inf)


def _forecast_error(stretch: Fitted, u: Tensor, free: list[Tensor], steps: int, speed: float, flux: Flux) -> Tensor:
    return stretch.misfit(flux, stretch.states(flux, u, free, steps, 1, 1.5 * speed), stretch.readings[0])


class Record:
    """The starts' mean and spread on a grid, filled a stretch at a time."""

    def __init__(self, problem: Problem, cells: int) -> None:
        self.problem, dx = problem, problem.domain.length / cells
        self.resolution = dx / problem.speed / 2, dx / 2
        times, places = grid_shape(problem.domain, self.resolution, MOST_NODES)
        self.t, self.x = torch.linspace(0, 1, times), torch.linspace(0, 1, places)
        flux = problem.flux
        self.means, self.spreads = flux.components + flux.levels, list(flux.quantities())
        self.values = torch.empty(len(self.means) + len(self.spreads), times, places)

    @torch.no_grad()
    def add(self, parameters: Parameters, states: Tensor, begin: float, length: float) -> None:
        """`states` are (starts, steps + 1, cells, components), from `begin` on."""
        steps, domain = states.shape[1] - 1, self.problem.domain
        if not (sound := states.isfinite().flatten(1).all(1)).sum() > 1:
            raise TrainingError("4D-Var blew up. Check the flux's `speeds` and `admit`, and its parameters.")
        points = domain.from_unit(
            grid(torch.linspace(begin, begin + length, steps + 1), centres(states.shape[2], states))
        )
        read = over_starts(lambda flux, u: flux.read(flux.admit(u), points), self.problem.flux, parameters(), states)
        cells = torch.stack(
            [*(read[n][sound].mean(0) for n in self.means), *(read[n][sound].std(0) for n in self.spreads)], -1
        )
        rows = (self.t >= begin - 1e-6) & (self.t <= begin + length + 1e-6)
        at = ((self.t[rows] - begin) / length * steps + 0.5) / (steps + 1)
        if domain.periodic:
            cells = resampled(
                torch.cat([cells[:, -1:], cells, cells[:, :1]], 1),
                (self.x * states.shape[2] + 1) / (states.shape[2] + 2),
            )
        else:
            cells = resampled(cells, self.x)
        self.values[:, rows] = resampled(cells.transpose(0, 1), at).permute(2, 1, 0)

    def estimate(self, flux: Flux) -> Gridded:
        names = [*self.means, *(f"{name} spread" for name in self.spreads)]
        return Gridded(flux, self.problem.domain, names, self.values, self.resolution)
