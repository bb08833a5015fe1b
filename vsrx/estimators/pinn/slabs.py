"""Carry time slices of the network through slabs of time with the finite-volume scheme."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import GPU_CHUNK, admitted
from vsrx.estimators.pinn.replay import Replay
from vsrx.estimators.traces import Traces
from vsrx.geometry.cells import centres
from vsrx.laws.flux import Flux
from vsrx.laws.optional import layered
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver


@dataclass(frozen=True)
class Slabs:
    """Stretches of time that span the domain. Times and places are on the unit square; states are unscaled."""

    problem: Problem
    traces: Traces
    starts: Tensor  # (slabs,)
    spans: Tensor  # (slabs,)
    longest: float
    speed: float  # no wave is faster

    def substeps(self, cells: int) -> int:
        solver = Solver(self.problem.flux, self.problem.domain)
        return math.ceil(self.longest * solver.domain.duration / solver.time_step(cells, self.speed))

    def middles(self, substeps: int) -> Tensor:
        """The time at the middle of each substep, (slabs, substeps)."""
        return self.starts[:, None] + self.spans[:, None] * centres(substeps, self.spans)

    def ghost_points(self, substeps: int) -> Tensor:
        """Where the network gives the ends that no sensor does, (ends, slabs, substeps, 2)."""
        t = self.middles(substeps)
        sides = [torch.stack([0 * t + side, t], -1) for side, line in enumerate(self.traces.ends) if line is None]
        return torch.stack(sides) if sides else t.new_empty(0, *t.shape, 2)

    def safeguard(self, flux: Flux, u: Tensor) -> Tensor:
        """An untrained network's states, made safe to solve from: physical, and for a system not too fast."""
        u = admitted(flux, u)
        if len(flux.components) == 1:
            return u
        solver = Solver(flux, self.problem.domain, speed_limit=self.speed)
        middle = self.problem.domain.from_unit(u.new_full((2,), 0.5)).expand(*u.shape[:-1], 2)
        if layered(flux):  # thin water that seems to race is at rest
            u = u.where(solver.admissible(u, middle), torch.nn.functional.pad(u[..., :1], (0, u.shape[-1] - 1)))
        return u.where(solver.admissible(u, middle), flux.admit(self.problem.centre))

    def carry(
        self,
        flux: Flux,
        u: Tensor,
        outside: Tensor,
        second_order: bool,
        stride: int = 1,
        compiled: bool = False,
        replay: Replay | None = None,
    ) -> Iterator[Tensor]:
        """The states (slabs, cells, components) after every `stride` substeps, which are one graph with a `replay`.

        `outside` is the network at the `ghost_points`.
        """
        domain, substeps = self.problem.domain, outside.shape[2]
        ends, supplied = self.traces.at_ends(flux, self.middles(substeps), self.safeguard(flux, outside).unbind())
        starts, dt = domain.t[0] + self.starts * domain.duration, self.spans * (domain.duration / substeps)
        solver = Solver(flux, domain, ends, second_order, self.speed, compiled and not replay)
        if not replay:
            yield from islice(solver.march(u, starts, dt, substeps, supplied), stride - 1, None, stride)
            return

        def burst(u: Tensor, starts: Tensor, *given: Tensor) -> Tensor:
            return deque(solver.march(u, starts, dt, stride, given), maxlen=1)[0]

        this_solve = object()
        for k in range(0, substeps, stride):
            u = replay(burst, this_solve, u, starts + k * dt, *(values[:, k : k + stride] for values in supplied))
            yield u


def last_stack(network: StackedNetwork, *points: Tensor) -> list[Tensor]:
    """The last active stack's state at each set of points (..., axes), from one pass."""
    flat = torch.cat([p.flatten(0, -2) for p in points])
    states = network.state(
        torch.cat([network.stacks(part)[-1] for part in flat.split(GPU_CHUNK if flat.is_cuda else 4096)])
    )
    parts = states.split([p.shape[:-1].numel() for p in points])
    return [part.view(*p.shape[:-1], network.components) for p, part in zip(points, parts, strict=True)]
