"""Minimise the cost on one stretch of time.

The scheme starts at first order and ends at second, since a shock that is sharp too early has no gradient to move by.
This is the vanishing viscosity of the stacked network, in another form.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from vsrx.estimators.variational.controls import Controls, Parameters
from vsrx.estimators.variational.cost import Stretch, over_starts
from vsrx.geometry.cells import centres
from vsrx.laws.flux import Flux


@dataclass(frozen=True)
class Stage:
    share: float  # of the iterations
    orders: tuple[float, float]  # the share of the slopes at its start and at its end
    coarsening: int = 1
    nudge: float = 0.0  # of a parameter's interval, for a start that then replaces a poor one


STAGES = (Stage(0.33, (0, 0)), Stage(0.33, (0, 1)), Stage(0.34, (1, 1)))
# A smeared solution suits wrong parameters, so they are sought on coarse cells first and settled at second order.
SEARCH = (Stage(0.2, (0, 0), 4, 0.06), Stage(0.2, (0, 1), 4, 0.03), Stage(0.3, (1, 1), 2, 0.01), Stage(0.3, (1, 1)))
RATE, PARAMETER_RATE = 0.01, 0.02
MARGIN = 1.2  # on a system's wave speeds as they were last seen. A scalar law keeps to the range of its data
POOR = 1.15, 10  # a start whose cost is above the least times the one, plus the other, is in a worse minimum


class Descent:
    def __init__(self, stretch: Stretch, controls: Controls, parameters: Parameters) -> None:
        self.stretch, self.controls, self.parameters, self.problem = stretch, controls, parameters, stretch.problem
        self.shares = list(parameters.shares.values())
        self.seen = self.problem.seen_states[:: len(self.problem.seen_states) // 200 + 1]
        self.reached = 0.0  # the fastest wave of the last solve

    def run(self, iterations: int) -> Iterator[float]:
        """Gives the share that is done after each iteration."""
        if not (unknowns := [*self.controls.grids, *self.shares]):
            return
        groups = [{"params": self.controls.grids, "peak": RATE}, {"params": self.shares, "peak": PARAMETER_RATE}]
        adam, done = torch.optim.Adam(groups, betas=(0.9, 0.99), foreach=True), 0
        for stage in SEARCH if self.shares else STAGES:
            count, (first, last) = round(stage.share * iterations), stage.orders
            for i in range(count):
                for group in adam.param_groups:
                    group["lr"] = group["peak"] * (1 + math.cos(math.pi * done / iterations)) / 2
                adam.zero_grad()
                costs = self._costs(max(8, self.controls.cells // stage.coarsening), first + (last - first) * i / count)
                costs.sum().backward()
                for unknown in (unknown for unknown in unknowns if unknown.grad is not None):
                    unknown.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
                adam.step()
                self.parameters.confine()
                done += 1
                yield min(1, done / iterations)
            if count and stage.nudge:
                self._replace_poor(costs.detach().nan_to_num(math.inf), adam, stage.nudge)

    @torch.no_grad()
    def solve(self, cells: int) -> Tensor:
        """(starts, steps + 1, cells, components)."""
        values, (start, free, _) = self.parameters(), self.controls(cells)
        for caution in (1, 2, 4):  # waves may turn out faster than the start and the ends show
            steps, speed = self._steps(values, start, free, caution)
            solve = lambda flux, u, free: self.stretch.states(flux, u, free, steps, 1, 1.5 * speed)  # noqa: B023, E731
            states = over_starts(solve, self.problem.flux, values, start, free)
            if states.isfinite().all() and self._fastest(values, states[:, :: steps // 50 + 1]) <= 1.1 * speed:
                break
        return states

    def _costs(self, cells: int, order: float) -> Tensor:
        values, (start, free, prior) = self.parameters(), self.controls(cells)
        steps, speed = self._steps(values, start, free)

        def misfit(flux: Flux, u: Tensor, free: list[Tensor], readings: Tensor) -> tuple[Tensor, Tensor]:
            states = self.stretch.states(flux, u, free, steps, order, 1.5 * speed)
            return self.stretch.misfit(flux, states, readings), states[..., :: steps // 16 + 1, :, :].detach()

        misfits, states = over_starts(misfit, self.problem.flux, values, start, free, self.stretch.readings)
        self.reached = min(self._fastest(values, states), 1.5 * speed)
        return misfits + prior

    def _steps(self, values: dict[str, Tensor], u: Tensor, free: list[Tensor], caution: float = 1) -> tuple[int, float]:
        """How many the stretch needs, and the speed that they allow for."""
        flux, seen = self.problem.flux, self.seen.expand(len(u), -1, -1)
        fastest = max(*(self._fastest(values, states) for states in (u, seen, *free)), self.reached)
        speed = caution * (MARGIN if u.shape[-1] > 1 else 1) * max(fastest, 1e-3 * self.problem.speed)
        viscosity = values["viscosity"].max().item() if "viscosity" in values else flux.viscosity
        return self.stretch.steps(u.shape[-2], speed, viscosity), speed

    @torch.no_grad()
    def _fastest(self, values: dict[str, Tensor], states: Tensor) -> float:
        def fastest(flux: Flux, u: Tensor) -> Tensor:
            u, x = flux.admit(u), centres(u.shape[-2], u)
            point = self.problem.domain.from_unit(torch.stack([x, 0 * x + self.stretch.begin], -1))
            slow, fast = flux.speeds_between(u, u.roll(1, -2), point)
            return fast.maximum(-slow).nan_to_num(0, 0, 0).max()

        return min(float(over_starts(fastest, self.problem.flux, values, states).max()), 16 * self.problem.speed)

    @torch.no_grad()
    def _replace_poor(self, costs: Tensor, adam: torch.optim.Optimizer, nudge: float) -> None:
        """Each goes on from near a good one. Parameters that the readings leave open so stay apart."""
        poor, source = costs > POOR[0] * costs.min() + POOR[1], torch.arange(len(costs))
        good = source[~poor]
        source[poor] = good[torch.arange(int(poor.sum())) % len(good)]
        for unknown in (*self.controls.grids, *self.shares):
            for values in (unknown, *(moment for moment in adam.state[unknown].values() if moment.ndim)):
                values.copy_(values[source])
        self.parameters.nudge(poor, nudge)
