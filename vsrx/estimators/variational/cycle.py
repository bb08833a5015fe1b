"""4D-Var over a whole record: one overlapping stretch of time after another, so that memory stays flat."""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from vsrx.base.process import own_torch
from vsrx.estimators.linear import Linear
from vsrx.estimators.variational.controls import CANDIDATES, Parameters
from vsrx.estimators.variational.descent import Descent
from vsrx.estimators.variational.interval import Interval
from vsrx.estimators.variational.plane import Plane
from vsrx.problem.estimate import Estimate
from vsrx.problem.noise import noise_of
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Watcher

LONGEST = 3.0  # crossings of the domain by the fastest wave, in one stretch
KEPT = 0.75  # of a stretch. The rest is solved again with the next, which sees the readings that follow
HASTY = 2.5  # how much too fast the waves of a learned flux's start are taken to be, at worst
UNRESOLVED = 0.01  # of a quantity's range: the error of any reading against a solution on cells


@own_torch()
def analyse(options: Any, problem: Problem, guide: Estimate | None, watch: Watcher) -> Estimate:
    """`options` are those of the estimator."""
    guess, domain = guide or Linear().fit(problem.levelled()), problem.domain
    problem = problem.to(torch.empty(0))
    flux, generator = problem.flux, torch.Generator().manual_seed(options.seed)
    space = (Plane if domain.region else Interval)(problem, guess, options)
    starts = options.starts or space.starts
    parameters = Parameters(flux, CANDIDATES, problem.like, generator)

    noise = problem.like.new_tensor([noise_of(problem.observations, name) for name in problem.quantities])
    weights, readings = (
        problem.known / noise.hypot(UNRESOLVED * problem.reading_swing),
        problem.values.expand(starts, -1, -1),
    )
    if flux.learn:  # each start has its own draw of the noise, so that the parameters scatter as their errors do
        readings = readings + noise * torch.randn(readings.shape, generator=generator)

    crossings = problem.speed * domain.duration / domain.length
    if flux.learn:
        parameters.keep(space.promising(parameters, weights)[:starts])
    stretches = _spans(LONGEST * (HASTY if flux.learn else 1) / crossings, KEPT)
    cells, work = options.cells or space.cells, math.inf if options.cells else space.work
    record, first = space.record(space.finest(cells)), space.first_guess
    draws = []
    for number, (begin, stop) in enumerate(stretches):
        length, kept = stop - begin, 1 if number == len(stretches) - 1 else KEPT
        controls = space.controls(first, (begin, stop), (starts, cells), generator)
        descent = Descent(space.stretch(readings, weights, (begin, stop)), controls, parameters, work, space.stages)
        for share in descent.run(options.iterations):
            watch({"progress": (number + share) / len(stretches)})
        states = descent.solve(space.finest(descent.cells() if controls.grids else cells))
        draws.append(descent.found[-2:])
        record.add(parameters, states, begin, length)
        moment = kept * (states.shape[1] - 1)
        first = cache(partial(space.regridded, states[:, int(moment)].lerp(states[:, math.ceil(moment)], moment % 1)))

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


def _combined(draws: Tensor) -> Tensor:
    """From (stretches, starts, ...), one draw for each start. A stretch counts by how well it pins the value down."""
    weights = 1 / (draws.var(1, keepdim=True) + (1e-3 * draws.mean(1, keepdim=True)).square() + 1e-300)
    return (weights * draws).sum(0) / weights.sum(0)
