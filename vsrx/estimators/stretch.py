"""A span of time that is solved in one go, from many starts side by side, and what sensors read of the solutions."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from vsrx.estimators.traces import Traces
from vsrx.geometry.cells import centres, resampled
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import Estimate
from vsrx.problem.measurement import measure
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver

MOST_READINGS = 20_000  # more are thinned evenly
FASTEST = 2.0  # times the readings' wave speed


def states_of(estimate: Estimate, points: Tensor) -> Tensor:
    """An estimate's physical states (N, components) at points (N, 2) of its domain."""
    flux, values = estimate.flux, estimate(points.numpy())
    return flux.admit(flux.state({name: torch.tensor(values[name]) for name in flux.components + flux.levels}, points))


def changed(problem: Problem, guess: Tensor, change: Tensor, fastest: float = FASTEST) -> Tensor:
    """States plus a change in units of their swing. A system's is cut back where it would be unphysical or too fast."""
    change = problem.swing * change
    if guess.shape[-1] == 1:
        return guess + change
    point, limit = problem.seen_at[0].expand(*change.shape[:-1], -1), fastest * problem.speed
    for cut in (0.5, 0.5, 0.25, 0):
        with torch.no_grad():
            ways = problem.flux.each_way(guess + change, point)
            kept = torch.stack(
                [Solver(law, problem.domain, speed_limit=limit).admissible(u, point) for law, u in ways]
            ).all(0)
        change = change.where(kept, cut * change)
    return guess + change


class Stretch:
    def __init__(self, problem: Problem, traces: Traces, span: tuple[float, float]) -> None:
        """The span is on the unit interval."""
        self.problem, self.traces, (self.begin, end) = problem, traces, span
        self.length, t, half = end - self.begin, problem.points[:, -1], problem.spans / 2
        rows = ((t - half >= self.begin - 1e-6) & (t + half <= end + 1e-6)).nonzero()[:, 0]
        self.count = max(1.0, len(rows) / MOST_READINGS)  # how many readings each of those kept stands for
        self.rows = rows[(torch.arange(int(len(rows) / self.count)) * self.count).long()]
        self.points, self.spans = problem.points[self.rows], problem.spans[self.rows] if problem.averaged else None

    def states(self, flux: Flux, u: Tensor, free: Sequence[Tensor], steps: int, order: float, speed: float) -> Tensor:
        """(..., steps + 1, cells, components). `free` are the unknown ends' states (..., times, components)."""
        domain, share = self.problem.domain, centres(steps, u)[None]
        ghosts = [flux.admit(resampled(states, share)) for states in free]
        ends, supplied = self.traces.at_ends(flux, self.begin + self.length * share, ghosts)
        start = share.new_tensor([domain.t[0] + domain.duration * self.begin])
        dt, u = share.new_tensor([self.length * domain.duration / steps]), flux.admit(u)[..., None, :, :]
        return torch.cat([u, *Solver(flux, domain, ends, order, speed).march(u, start, dt, steps, supplied)], -3)

    def read(self, flux: Flux, states: Tensor) -> Tensor:
        """Its readings (..., M, quantities) of such states."""
        values = measure(partial(self._at, flux, states), flux, self.points, self.spans)
        return torch.stack([values[name] for name in self.problem.quantities], -1)

    def _at(self, flux: Flux, states: Tensor, points: Tensor) -> dict[str, Tensor]:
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
