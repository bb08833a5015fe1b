"""Minimise the cost on one stretch of time.

The scheme starts at first order and ends at second, since a shock that is sharp too early has no gradient to move by.
This is the vanishing viscosity of the stacked network, in another form.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vsrx.estimators.variational.controls import Parameters
from vsrx.estimators.variational.cost import Fitted, over_starts
from vsrx.laws.flux import Flux


@dataclass(frozen=True)
class Stage:
    share: float  # of the iterations
    orders: tuple[float, float]  # the share of the slopes at its start and at its end
    fineness: float = 1  # on the cells
    nudge: float = 0.0  # of a parameter's interval, for a start that then replaces a poor one
    rate: float = 0.01  # of the state's swing


STAGES = (Stage(0.33, (0, 0)), Stage(0.33, (0, 1)), Stage(0.34, (1, 1)))
# A smeared solution suits wrong parameters, so they are sought on coarse cells first and settled at second order.
SEARCH = (Stage(0.3, (0, 1), 1 / 3, 0.02), Stage(0.35, (1, 1), 1 / 2, 0.01), Stage(0.35, (1, 1)))
FINER = (Stage(0.15, (1, 1), 2), Stage(0.1, (1, 1), 4))
MOVED = 0.04, 3  # of a parameter and of its scatter: a change with the cells above both calls for finer ones
PARAMETER_RATE = 0.012
MARGIN = 1.2  # on a system's wave speeds as they were last seen. A scalar law keeps to the range of its data
FEWEST_CELLS = 24
SETTLED = 20  # iterations of a stage, before which the costs say nothing of the minima
POOR = 1.15, 10  # a start whose cost is above the least times the one, plus the other, is in a worse minimum


class Descent:
    def __init__(
        self, stretch: Fitted, controls: Any, parameters: Parameters, work: float, stages: tuple[Stage, ...]
    ) -> None:
        """`work` is the most cells times crossings of the domain, to which the time taken is proportional."""
        self.work, self.stages = work, stages
        self.stretch, self.controls, self.parameters, self.problem = stretch, controls, parameters, stretch.problem
        self.shares = list(parameters.shares.values())
        self.seen = self.problem.seen_states[:: len(self.problem.seen_states) // 200 + 1]
        self.reached = 0.0  # the fastest wave of the last solve
        self.found: list[dict[str, Tensor]] = []  # the parameters at the end of each stage

    def run(self, iterations: int) -> Iterator[float]:
        """Gives the share that is done after each iteration."""
        if not (unknowns := [*self.controls.grids, *self.shares]):
            return
        groups = [{"params": self.controls.grids}, {"params": self.shares}]
        adam, done = torch.optim.Adam(groups, betas=(0.9, 0.99), foreach=True), 0
        for stage in self._stages():
            count, (first, last) = round(stage.share * iterations), stage.orders
            cells = max(FEWEST_CELLS, int(self.cells() * stage.fineness))
            for share in self.shares:  # the larger gradients on coarser cells would damp its steps
                adam.state.pop(share, None)
            for i in range(count):
                # Each grid suits slightly other parameters, so those must be free to move again in each stage.
                falling = _falling(i / count) / 4 if stage in FINER else _falling(done / iterations)
                adam.param_groups[0]["lr"] = stage.rate * falling
                adam.param_groups[1]["lr"] = PARAMETER_RATE / math.sqrt(1 + 8 * done / iterations) * _falling(i / count)
                adam.zero_grad()
                costs = self._costs(cells, first + (last - first) * i / count)
                costs.sum().backward()
                for unknown in (unknown for unknown in unknowns if unknown.grad is not None):
                    unknown.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
                adam.step()
                self.parameters.confine()
                done += 1
                yield min(1, done / iterations)
            self.found.append({name: value.detach().double() for name, value in self.parameters().items()})
            if count >= SETTLED and stage.nudge:
                self._replace_poor(costs.detach().nan_to_num(math.inf), adam, stage.nudge)

    def _stages(self) -> Iterator[Stage]:
        yield from SEARCH if self.shares else self.stages
        for stage in (
            () if self.problem.domain.region else FINER
        ):  # in a plane, twice the cells take eight times as long
            coarse, fine = self.found[-2:]
            limits = {n: (MOVED[0] * v.mean(0).abs()).maximum(MOVED[1] * v.std(0)) for n, v in fine.items()}
            if any(((fine[n] - coarse[n]).mean(0).abs() > limit).any() for n, limit in limits.items()):
                yield stage

    @torch.no_grad()
    def cells(self) -> int:
        """As many as the work allows at the present wave speeds."""
        domain, (start, free, _) = self.problem.domain, self.controls(self.controls.cells)
        crossings = (
            self._steps(self.parameters(), start, free)[1] * self.stretch.length * domain.duration / domain.length
        )
        return max(min(FEWEST_CELLS, self.controls.cells), round(min(self.controls.cells, self.work / crossings)))

    @torch.no_grad()
    def solve(self, cells: int) -> Tensor:
        """(starts, steps + 1, cells, components)."""
        values, (start, free, _) = self.parameters(), self.controls(cells)
        for caution in (1, 2, 4):  # waves may turn out faster than the start and the ends show
            steps, speed = self._steps(values, start, free, caution)
            solve = partial(self.stretch.states, steps=steps, order=1, speed=1.5 * speed)
            states = over_starts(solve, self.problem.flux, values, start, free)
            if states.isfinite().all() and self.stretch.fastest(values, states[:, :: steps // 50 + 1]) <= 1.1 * speed:
                break
        return states

    def _costs(self, cells: int, order: float) -> Tensor:
        values, (start, free, prior) = self.parameters(), self.controls(cells)
        steps, speed = self._steps(values, start, free)

        def misfit(flux: Flux, u: Tensor, free: list[Tensor], readings: Tensor) -> tuple[Tensor, Tensor]:
            states = self.stretch.states(flux, u, free, steps, order, 1.5 * speed)
            return self.stretch.misfit(flux, states, readings), states[..., :: steps // 16 + 1, :, :].detach()

        misfits, states = over_starts(misfit, self.problem.flux, values, start, free, self.stretch.readings)
        self.reached = min(self.stretch.fastest(values, states), 1.5 * speed)
        return misfits + prior

    def _steps(self, values: dict[str, Tensor], u: Tensor, free: list[Tensor], caution: float = 1) -> tuple[int, float]:
        """How many the stretch needs, and the speed that they allow for."""
        seen = self.seen.expand(len(u), -1, -1)
        fastest = max(*(self.stretch.fastest(values, states) for states in (u, seen, *free)), self.reached)
        speed = caution * (MARGIN if u.shape[-1] > 1 else 1) * max(fastest, 1e-3 * self.problem.speed)
        return self.stretch.steps(values, u.shape[-2], speed), speed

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


def _falling(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2
