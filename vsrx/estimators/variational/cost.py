"""From a start and the free ends' states, through the solver, to the misfit of the readings."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vsrx.estimators.traces import Traces
from vsrx.estimators.variational.controls import resampled
from vsrx.geometry.cells import centres
from vsrx.laws.flux import Flux
from vsrx.problem.measurement import measure
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver

OUTLIER = 1.5  # standard deviations, beyond which a misfit costs linearly
RUNAWAY = 32  # times the readings' wave speed: a start that is faster is let blow up
MOST_READINGS = 20_000  # in a stretch; more are thinned evenly, and each then counts for those left out


class Stretch:
    """A span of time on the unit interval, with its readings."""

    def __init__(
        self, problem: Problem, traces: Traces, readings: Tensor, weights: Tensor, span: tuple[float, float]
    ) -> None:
        """`readings` is (starts, M, quantities), and `weights` (M, quantities) one over their errors."""
        self.problem, self.traces, (self.begin, end) = problem, traces, span
        self.length, t, half = end - self.begin, problem.points[:, 1], problem.spans / 2
        rows = ((t - half >= self.begin - 1e-6) & (t + half <= end + 1e-6)).nonzero()[:, 0]
        self.count = max(1.0, len(rows) / MOST_READINGS)
        rows = rows[(torch.arange(int(len(rows) / self.count)) * self.count).long()]
        self.points, self.spans = problem.points[rows], problem.spans[rows] if problem.averaged else None
        self.readings, self.weights = readings[:, rows], weights[rows]

    @torch.no_grad()
    def fastest(self, values: dict[str, Tensor], states: Tensor) -> float:
        """The largest wave speed in states (starts, ..., cells, components), under each start's parameters."""

        def fastest(flux: Flux, u: Tensor) -> Tensor:
            u, x = flux.admit(u), centres(u.shape[-2], u)
            point = self.problem.domain.from_unit(torch.stack([x, 0 * x + self.begin], -1))
            slow, fast = flux.speeds_between(u, u.roll(1, -2), point)
            return fast.maximum(-slow).nan_to_num(0, 0, 0).max()

        return min(float(over_starts(fastest, self.problem.flux, values, states).max()), RUNAWAY * self.problem.speed)

    def steps(self, values: dict[str, Tensor], cells: int, speed: float) -> int:
        viscosity = values["viscosity"].max().item() if "viscosity" in values else self.problem.flux.viscosity
        solver = Solver(self.problem.flux.with_values({"viscosity": viscosity}), self.problem.domain)
        return math.ceil(self.length * solver.domain.duration / solver.time_step(cells, speed))

    def states(self, flux: Flux, u: Tensor, free: Sequence[Tensor], steps: int, order: float, speed: float) -> Tensor:
        """(..., steps + 1, cells, components). `free` are the unknown ends' states (..., times, components)."""
        domain, share = self.problem.domain, centres(steps, u)[None]
        ghosts = [flux.admit(resampled(states, share)) for states in free]
        ends, supplied = self.traces.at_ends(flux, self.begin + self.length * share, ghosts)
        start = share.new_tensor([domain.t[0] + domain.duration * self.begin])
        dt, u = share.new_tensor([self.length * domain.duration / steps]), flux.admit(u)[..., None, :, :]
        return torch.cat([u, *Solver(flux, domain, ends, order, speed).march(u, start, dt, steps, supplied)], -3)

    def misfit(self, flux: Flux, states: Tensor, readings: Tensor) -> Tensor:
        """Huber's cost of all the readings, (...)."""
        values = measure(partial(self._read, flux, states), flux, self.points, self.spans)
        predicted = torch.stack([values[name] for name in self.problem.quantities], -1)
        errors = ((predicted - readings) * self.weights).abs()
        within = errors.clamp(max=OUTLIER)
        return self.count * (within * (errors - within / 2)).sum((-2, -1))

    def _read(self, flux: Flux, states: Tensor, points: Tensor) -> dict[str, Tensor]:
        """Quantities at points (N, 2) of the unit square, linear between those of the cells and steps around each."""
        steps, cells, pair = states.shape[-3] - 1, states.shape[-2], torch.arange(2)
        moment, place = ((points[:, 1] - self.begin) / self.length * steps).clamp(0, steps), points[:, 0] * cells - 0.5
        step, west = moment.long().clamp(max=steps - 1), place.floor().long()
        if (bounded := not self.problem.domain.periodic) and flux.viscous:  # its slope goes on to the end
            west = west.clamp(0, cells - 2)
        cell = west + pair[:, None]
        cell = cell.clamp(0, cells - 1) if bounded else cell % cells
        index = ((step + pair[:, None, None]) * cells + cell).flatten()
        around = states.flatten(-3, -2).index_select(-2, index).unflatten(-2, (4, -1))
        at = torch.stack([(cell + 0.5) / cells, points[:, 1].expand_as(cell)], -1).repeat(2, 1, 1)
        in_time, in_space = (torch.stack([1 - share, share]) for share in (moment - step, place - west))
        weights = (in_time[:, None] * in_space).flatten(0, 1)
        values = flux.read(around, self.problem.domain.from_unit(at))
        return {name: (v * weights).sum(-2) for name, v in values.items()}


def over_starts(function: Callable[..., Any], flux: Flux, values: dict[str, Tensor], *tensors: Any) -> Any:
    """`function(flux, *tensors)`, where each start has its own parameters if any are learned."""
    if not values:
        return function(flux, *tensors)
    return torch.func.vmap(lambda own, *rest: function(flux.with_values(own), *rest))(values, *tensors)
