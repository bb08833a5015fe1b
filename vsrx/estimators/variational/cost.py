"""The misfit of the readings, and the time step that each start allows."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vsrx.estimators.stretch import Stretch
from vsrx.estimators.traces import Traces
from vsrx.geometry.cells import centres
from vsrx.laws.flux import Flux
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver

OUTLIER = 1.5  # standard deviations, beyond which a misfit costs linearly
RUNAWAY = 32  # times the readings' wave speed: a start that is faster is let blow up


class Fitted(Stretch):
    """A stretch with the readings that are to be fitted in it."""

    def __init__(
        self, problem: Problem, traces: Traces, readings: Tensor, weights: Tensor, span: tuple[float, float]
    ) -> None:
        """`readings` is (starts, M, quantities), and `weights` (M, quantities) one over their errors."""
        super().__init__(problem, traces, span)
        self.readings, self.weights = readings[:, self.rows], weights[self.rows]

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

    def misfit(self, flux: Flux, states: Tensor, readings: Tensor) -> Tensor:
        """Huber's cost of all the readings, (...)."""
        errors = ((self.read(flux, states) - readings) * self.weights).abs()
        within = errors.clamp(max=OUTLIER)
        return self.count * (within * (errors - within / 2)).sum((-2, -1))


def over_starts(function: Callable[..., Any], flux: Flux, values: dict[str, Tensor], *tensors: Any) -> Any:
    """`function(flux, *tensors)`, where each start has its own parameters if any are learned."""
    if not values:
        return function(flux, *tensors)
    return torch.func.vmap(lambda own, *rest: function(flux.with_values(own), *rest))(values, *tensors)
