"""4D-Var in a plane. States are on cut cells, whose number along the longer side is what the descent calls `cells`."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from vsrx.base import limits
from vsrx.base.errors import TrainingError
from vsrx.estimators.plane import cells_of, start_of
from vsrx.estimators.stretch import changed, states_of
from vsrx.estimators.variational.controls import LEVELS, PULL, ROUNDED, SCATTER, Parameters, Pyramid
from vsrx.estimators.variational.cost import RUNAWAY, Fitted, over_starts
from vsrx.estimators.variational.descent import Stage
from vsrx.geometry.cells import centres, grid_shape, resampled
from vsrx.geometry.cut import CutCells, centres_of, shape_of
from vsrx.laws.boundaries import Supplied
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of
from vsrx.laws.profiles import evaluate_at
from vsrx.problem.estimate import MOST_NODES, Estimate, Gridded
from vsrx.problem.problem import Problem
from vsrx.solver.plane import PlaneSolver, timed
from vsrx.solver.solver import fastest

PATCHES = 6  # along a part of the boundary that is not stated, by which its state may differ from the part's own
UNEVEN = 30  # the cost of such a difference, over that of a change in the whole part
SLOWER = 0.1  # and its pace, so that the whole part explains all that it can first
PERIMETER = 16  # the cost of a jump along a line as long as the longer side, over that of one on an interval
WORTH_COMPILING = 4000  # time steps in a whole descent
FINEST = 200  # cells of the last solve, where the start is known


class Plane:
    """All that a cycle of 4D-Var needs to know of its space."""

    starts, cells, work = 2, 64, 128
    stages = (Stage(0.45, (0, 1), 0.5, rate=0.02), Stage(0.35, (1, 1), 0.7, rate=0.02), Stage(0.2, (1, 1), rate=0.02))

    def __init__(self, problem: Problem, guess: Estimate, options: Any) -> None:
        self.problem, self.guess, self.options, self.start = problem, guess, options, start_of(problem)
        self.ends, self._cut, self.grids = (
            [end or Supplied() for end in problem.ends],
            cells_of(problem),
            dict[int, CutCells](),
        )
        self.first_guess = cache(self._first_guess)
        if problem.flux.learn:  # an interval needs more starts, and they are not compiled
            self.starts, self.cells, self.work = 4, 48, 96
        steps = (options.cells or self.cells) * problem.speed * problem.domain.duration / problem.domain.length
        self.compiles = steps * options.iterations > WORTH_COMPILING and not problem.flux.learn

    def finest(self, cells: int) -> int:
        """What comes in through the boundary is found on coarse cells as well as on fine ones. A start is not."""
        return max(cells, FINEST) if self.start and not self.options.cells else cells

    def grid(self, count: int) -> CutCells:
        """It is then among `grids`, by its number of cells."""
        cells = self._cut(count)
        return self.grids.setdefault(len(cells), cells)

    def solver(self, cells: CutCells, flux: Flux | None = None, **options: Any) -> PlaneSolver:
        return PlaneSolver(flux or self.problem.flux, self.problem.domain, cells, self.ends, **options)

    def _first_guess(self, count: int) -> Tensor:
        solver = self.solver(self.grid(count))
        if self.start:
            return solver.cell_means(self.start)
        return self.as_stated(
            states_of(self.guess, timed(solver.places.double(), self.problem.domain.t[0])).float(), solver.places
        )

    def as_stated(self, u: Tensor, places: Tensor) -> Tensor:
        """With whatever part of the start is stated."""
        if not (stated := self.problem.initial):
            return u
        flux, points = self.problem.flux, timed(places, self.problem.domain.t[0])
        return flux.impose(
            u, {name: evaluate_at(own, places).expand(u.shape[:-1]) for name, own in stated.items()}, points, 0
        )

    def promising(self, parameters: Parameters, weights: Tensor) -> Tensor:
        """The candidates as they come, since forecasts from each would cost more than the descent."""
        return torch.arange(len(next(iter(parameters.shares.values()))))

    def controls(
        self,
        first: Callable[[int], Tensor],
        span: tuple[float, float],
        shape: tuple[int, int],
        generator: torch.Generator,
    ) -> PlaneControls:
        return PlaneControls(self, first, span, shape, generator)

    def stretch(self, readings: Tensor, weights: Tensor, span: tuple[float, float]) -> Fitted:
        return PlaneFitted(self, readings, weights, span)

    def regridded(self, u: Tensor, count: int) -> Tensor:
        cells = self.grid(count)
        return self.solver(self.grids[u.shape[-2]]).sampler(cells.centres[cells.source])(u)

    def record(self, cells: int) -> PlaneRecord:
        return PlaneRecord(self, cells)


class PlaneControls:
    """The start, and the states beyond the parts of the boundary that are not stated, as changes to first guesses."""

    def __init__(
        self,
        plane: Plane,
        first: Callable[[int], Tensor],
        span: tuple[float, float],
        shape: tuple[int, int],
        generator: torch.Generator,
    ) -> None:
        self.plane, self.problem, self.first, self.opening = plane, plane.problem, first, not span[0]
        (self.starts, self.cells), problem = shape, plane.problem
        self.region, components = plane.grid(self.cells).region, len(problem.swing)
        crossings = problem.speed * problem.domain.duration / problem.domain.length * (span[1] - span[0])
        updates = self.starts * len(plane.grid(self.cells)) * self.cells * crossings * bool(plane.options.cells)
        limits.refuse_above(updates, limits.DIFFERENTIATED, "cell updates in a gradient", "Lower estimator.cells.")
        self.start = []
        for level in range(0 if plane.start and (self.opening or all(problem.ends)) else LEVELS):
            drawn = torch.randn(
                self.starts,
                components,
                *(max(2, n >> level) for n in shape_of(self.region, self.cells)),
                generator=generator,
            )
            self.start.append((drawn * SCATTER / 2 * (level >= 2)).requires_grad_())
        self.free = [k for k, end in enumerate(problem.ends) if not end]
        like = problem.swing.repeat(len(self.free) * (1 + PATCHES)).expand(self.starts, -1)
        self.ends = Pyramid(max(16, round(self.cells * crossings)), like, 0, generator) if self.free else None
        self.grids = [*self.start, *(self.ends.grids if self.ends else ())]
        self.spread = cache(self._spread)

    def __call__(self, count: int) -> tuple[Tensor, list[Tensor], Tensor]:
        """The start (starts, cells, components), any ghosts (starts, times, pieces, components), and their cost."""
        problem, cells, variation = self.problem, self.plane.grid(count), self.plane.options.variation
        start, ghosts = self.first(count).expand(self.starts, -1, -1), []
        prior = start.new_zeros(self.starts)
        if self.start:
            fine = self.plane.grid(self.cells)
            change = torch.stack([interpolate(grid, fine.shape, mode="bilinear") for grid in self.start]).sum(0)
            start = changed(problem, start, adaptive_avg_pool2d(change, cells.shape).flatten(2).mT[:, cells.source])
            start = (
                self.plane.as_stated(start, start.new_tensor(cells.centres[cells.source])) if self.opening else start
            )
            level = (self._level(fine) + change.flatten(2).mT)[:, fine.source]
            prior = PULL * (level - level.mean(1, keepdim=True)).square().mean(1).sum(-1)
            level = level.unflatten(1, fine.shape)
            slopes = (level.diff(dim=1)[:, :, 1:].square() + level.diff(dim=2)[:, 1:].square() + ROUNDED**2).sqrt()
            prior = prior + variation * PERIMETER / self.cells * slopes.sum((1, 2, 3))
        if self.ends:
            series = self.ends().unflatten(-1, (len(self.free), 1 + PATCHES, -1))
            series = series * torch.tensor([1, *[SLOWER] * PATCHES])[:, None]
            jumps = (series.diff(dim=1).square() + ROUNDED**2).sqrt().sum((1, 2, 4))
            prior = prior + variation * (jumps[:, 0] + UNEVEN / PATCHES * jumps[:, 1:].sum(1))
            weights, guess = self.spread(count)
            change = torch.einsum("pk,stkc->stpc", weights, series.flatten(2, 3))
            ghosts.append(changed(problem, guess.expand_as(change), change))
        return start, ghosts, prior

    def _level(self, cells: CutCells) -> Tensor:
        """The guess in units of the swing, with a surface in place of a depth."""
        guess = self.first(cells.count)
        floor = floor_of(self.problem.flux, timed(guess.new_tensor(cells.centres[cells.source]), 0))
        return (
            guess if floor is None else torch.cat([guess[..., :1] + floor, guess[..., 1:]], -1)
        ) / self.problem.swing

    def _spread(self, count: int) -> tuple[Tensor, Tensor]:
        """Each free piece's share of each series, and its first guess."""
        edge, outline, blocks = self.plane.grid(count).edge, self.region.outline, []
        own = np.isin(edge.part, self.free)
        for part in self.free:
            places = outline.places[outline.part == self.region.parts[part]]
            middles = places[((np.arange(PATCHES) + 0.5) / PATCHES * len(places)).astype(int)]
            width = np.median(np.linalg.norm(np.diff(middles, axis=0), axis=1)) + 1e-9 * self.region.size
            near = np.exp(-2 * np.square((edge.places[own, None] - middles) / width).sum(-1)) + 1e-30
            blocks.append(
                np.column_stack([np.ones(len(near)), near / near.sum(1, keepdims=True)])
                * (edge.part[own] == part)[:, None]
            )
        return torch.tensor(np.hstack(blocks)).float(), self.plane.first_guess(count)[edge.cell[own]]


class PlaneFitted(Fitted):
    def __init__(self, plane: Plane, readings: Tensor, weights: Tensor, span: tuple[float, float]) -> None:
        super().__init__(plane.problem, None, readings, weights, span)  # type: ignore[arg-type]
        self.plane = plane

    @torch.no_grad()
    def fastest(self, values: dict[str, Tensor], states: Tensor) -> float:
        def own(flux: Flux, u: Tensor) -> Tensor:
            return fastest(flux, flux.admit(u), self.problem.seen_at[:1]).nan_to_num(0, 0, 0).max()

        return min(float(over_starts(own, self.problem.flux, values, states).max()), RUNAWAY * self.problem.speed)

    def steps(self, values: dict[str, Tensor], cells: int, speed: float) -> int:
        """`cells` is the number of them all."""
        return super().steps(
            values, math.ceil(self.problem.domain.length / self.plane.grids[cells].widths.min()), speed
        )

    def states(self, flux: Flux, u: Tensor, free: Sequence[Tensor], steps: int, order: float, speed: float) -> Tensor:
        domain, cells = self.problem.domain, self.plane.grids[u.shape[-2]]
        compiled = self.plane.compiles and torch.is_grad_enabled()
        solver = self.plane.solver(cells, flux, second_order=order or 1e-9, speed_limit=speed, compiled=compiled)
        u = u.detach().requires_grad_() if compiled and not u.requires_grad else u  # or its first step compiles anew
        ghosts = None
        for series in free:
            ghosts = flux.admit(resampled(series.flatten(-2), centres(steps, u)).unflatten(-1, series.shape[-2:]))
        start, dt, u = domain.t[0] + domain.duration * self.begin, self.length * domain.duration / steps, flux.admit(u)
        return torch.stack([u, *solver.march(u, start, dt, steps, ghosts)], -3)

    def _at(self, flux: Flux, states: Tensor, points: Tensor) -> dict[str, Tensor]:
        steps, cells, domain = states.shape[-3] - 1, self.plane.grids[states.shape[-2]], self.problem.domain
        moment = ((points[:, 2] - self.begin) / self.length * steps).clamp(0, steps)
        step, at = moment.long().clamp(max=steps - 1), domain.from_unit(points.double())
        cell, in_space = cells.around(at[:, :2].numpy())
        index = ((step + torch.arange(2)[:, None, None]) * len(cells) + cell).flatten()
        around = states.flatten(-3, -2).index_select(-2, index).unflatten(-2, (8, -1))
        weights = (torch.stack([step + 1 - moment, moment - step])[:, None] * in_space).flatten(0, 1)
        values = flux.read(around, timed(points.new_tensor(cells.centres)[cell], at[:, 2]).repeat(2, 1, 1))
        return {name: (v * weights).sum(-2) for name, v in values.items()}


class PlaneRecord:
    """The starts' mean on a grid, and their spread in what is read, filled a stretch at a time."""

    def __init__(self, plane: Plane, cells: int) -> None:
        self.plane, problem, dx = plane, plane.problem, plane.problem.domain.length / cells
        self.resolution, region = (dx / problem.speed, dx), plane.grid(cells).region
        times, count = grid_shape(problem.domain, self.resolution, MOST_NODES)
        self.t, self.places, self.shape = (
            torch.linspace(0, 1, times),
            centres_of(region, count),
            shape_of(region, count),
        )
        self.means, self.spreads = problem.flux.components + problem.flux.levels, problem.quantities
        self.values = torch.empty(len(self.means) + len(self.spreads), times, len(self.places))

    @torch.no_grad()
    def add(self, parameters: Parameters, states: Tensor, begin: float, length: float) -> None:
        problem, cells, steps = self.plane.problem, self.plane.grids[states.shape[2]], states.shape[1] - 1
        if not (sound := states.isfinite().flatten(1).all(1)).sum() > 1:
            raise TrainingError("4D-Var blew up. Check the flux's `speeds` and `admit`, and its parameters.")
        t = problem.domain.t[0] + problem.domain.duration * torch.linspace(begin, begin + length, steps + 1)
        points = timed(states.new_tensor(cells.centres[cells.source]), t[:, None])
        read = over_starts(lambda flux, u: flux.read(flux.admit(u), points), problem.flux, parameters(), states)
        rows, (cell, weights) = (self.t >= begin - 1e-6) & (self.t <= begin + length + 1e-6), cells.around(self.places)
        at = ((self.t[rows] - begin) / length * steps + 0.5) / (steps + 1)
        for k, field in enumerate(
            [*(read[n][sound].mean(0) for n in self.means), *(read[n][sound].std(0) for n in self.spreads)]
        ):
            self.values[k, rows] = (resampled(field, at)[:, cell] * weights).sum(1)

    def estimate(self, flux: Flux) -> Gridded:
        names = [*self.means, *(f"{name} spread" for name in self.spreads)]
        return Gridded(flux, self.plane.problem.domain, names, self.values.unflatten(-1, self.shape), self.resolution)
