"""4D-Var over a whole record: one overlapping stretch of time after another, so that memory stays flat."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from vsrx.base.errors import TrainingError
from vsrx.base.process import own_torch
from vsrx.estimators.linear import Linear
from vsrx.estimators.stretch import states_of
from vsrx.estimators.traces import Traces
from vsrx.estimators.variational.controls import Controls, Parameters
from vsrx.estimators.variational.cost import Fitted, over_starts
from vsrx.estimators.variational.descent import Descent
from vsrx.geometry.cells import centres, grid, grid_shape, pooled, resampled
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import MOST_NODES, Estimate, Gridded
from vsrx.problem.noise import noise_of
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Watcher

LONGEST = 3.0  # crossings of the domain by the fastest wave, in one stretch
KEPT = 0.75  # of a stretch. The rest is solved again with the next, which sees the readings that follow
CELLS, WORK = 200, 330  # by default; and the most cells times crossings
HASTY = 2.5  # how much too fast the waves of a learned flux's start are taken to be, at worst
CANDIDATES, FORECASTS, FORECAST_CELLS = 256, 5, 48  # sets of parameters from which the starts are chosen
UNRESOLVED = 0.01  # of a quantity's range: the error of any reading against a solution on cells


@own_torch()
def analyse(options: Any, problem: Problem, guide: Estimate | None, watch: Watcher) -> Estimate:
    """`options` are those of the estimator."""
    guess, domain = guide or Linear().fit(problem.levelled()), problem.domain
    problem = problem.to(torch.empty(0))
    flux, generator = problem.flux, torch.Generator().manual_seed(options.seed)
    starts, traces = options.starts, Traces(problem, exact=True)
    parameters = Parameters(flux, CANDIDATES, problem.like, generator)

    noise = problem.like.new_tensor([noise_of(problem.observations, name) for name in problem.quantities])
    weights, readings = (
        problem.known / noise.hypot(UNRESOLVED * problem.reading_swing),
        problem.values.expand(starts, -1, -1),
    )
    if flux.learn:  # each start has its own draw of the noise, so that the parameters scatter as their errors do
        readings = readings + noise * torch.randn(readings.shape, generator=generator)

    def guessed(unit: Tensor) -> Tensor:
        return states_of(guess, domain.from_unit(unit.double())).float()

    def first_guess(cells: int) -> Tensor:
        x = centres(cells, problem.like)
        return traces.cell_means(flux, cells) if traces.initial else guessed(torch.stack([x, 0 * x], -1))

    crossings = problem.speed * domain.duration / domain.length
    if flux.learn:
        parameters.keep(_forecast_errors(problem, traces, parameters, weights, guessed).argsort()[:starts])
    stretches = _spans(LONGEST * (HASTY if flux.learn else 1) / crossings, KEPT)
    cells, work = options.cells or CELLS, math.inf if options.cells else WORK
    record, first = Record(problem, cells), cache(first_guess)
    draws = []
    for number, (begin, stop) in enumerate(stretches):
        length, kept = stop - begin, 1 if number == len(stretches) - 1 else KEPT
        t = begin + length * centres(max(cells // 2, round(1.3 * min(work, cells * crossings * length))), problem.like)
        free = [guessed(torch.stack([0 * t + side, t], -1)) for side, end in enumerate(traces.ends) if not end]
        known = traces.complete if number else bool(traces.initial)
        controls = Controls(problem, first, free, (starts, cells), options.variation, known, generator)
        descent = Descent(Fitted(problem, traces, readings, weights, (begin, stop)), controls, parameters, work)
        for share in descent.run(options.iterations):
            watch({"progress": (number + share) / len(stretches)})
        states = descent.solve(descent.cells() if controls.grids else cells)
        draws.append(descent.found[-2:])
        record.add(parameters, states, begin, length)
        moment = kept * (states.shape[1] - 1)
        first = cache(partial(pooled, states[:, int(moment)].lerp(states[:, math.ceil(moment)], moment % 1)))

    coarse, values = (
        {name: _combined(torch.stack([found[i][name] for found in draws])) for name in flux.learn} for i in (0, 1)
    )
    estimate = record.estimate(flux.with_values({name: v.mean(0) for name, v in values.items()}).plain())
    estimate.learned = {
        name: {
            "draws": v.tolist(),
            "bias": ((v - coarse[name]).mean(0).abs()).tolist(),
            "bounds": parameters.bounds[name],
        }
        for name, v in values.items()
    }
    return estimate


def _spans(length: float, advance: float) -> list[tuple[float, float]]:
    """As few equal stretches as cover the unit interval, of at most this length. Each begins that share of it later."""
    count = 1 + max(0, math.ceil((1 / length - 1) / advance))
    length = 1 / (1 + (count - 1) * advance)
    return [(number * length * advance, (number * advance + 1) * length) for number in range(count)]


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


def _combined(draws: Tensor) -> Tensor:
    """From (stretches, starts, ...), one draw for each start. A stretch counts by how well it pins the value down."""
    weights = 1 / (draws.var(1, keepdim=True) + (1e-3 * draws.mean(1, keepdim=True)).square() + 1e-300)
    return (weights * draws).sum(0) / weights.sum(0)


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
