"""Carry time slices of the network through slabs of time with the finite-volume scheme."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from vsrx.network.stacked import StackedNetwork
from vsrx.physics.flux import Flux
from vsrx.physics.operator import admitted
from vsrx.physics.scheme import Scheme, stable_step
from vsrx.physics.traces import Traces
from vsrx.problem.problem import Problem


@dataclass(frozen=True)
class Slabs:
    """Stretches of time that span the domain. Times and places are on the unit square; states are unscaled."""

    problem: Problem
    traces: Traces
    starts: Tensor  # (slabs,)
    spans: Tensor  # (slabs,)
    longest: float
    speed: float  # no wave is faster
    advance: Callable[..., Tensor] = Scheme.advance

    def substeps(self, cells: int) -> int:
        domain = self.problem.domain
        step = stable_step(domain.length / cells, self.speed, self.problem.flux.viscosity)
        return math.ceil(self.longest * domain.duration / step)

    def middles(self, substeps: int) -> Tensor:
        """The time at the middle of each substep, (slabs, substeps)."""
        return self.starts[:, None] + self.spans[:, None] * centres(substeps, self.spans)

    def ghost_points(self, substeps: int) -> Tensor:
        """Where the network gives the ends that no sensor does, (ends, slabs, substeps, 2)."""
        t = self.middles(substeps)
        sides = [torch.stack([0 * t + side, t], -1) for side, line in enumerate(self.traces.ends) if line is None]
        return torch.stack(sides) if sides else t.new_empty(0, *t.shape, 2)

    def ghosts(self, flux: Flux, from_network: Tensor) -> list[Tensor]:
        """The state outside each end at each substep, (slabs, substeps, components); none if periodic."""
        t, own = self.middles(from_network.shape[2]), iter(from_network)
        return [next(own) if line is None else line(flux, t) for line in self.traces.ends]

    def tame(self, flux: Flux, u: Tensor) -> Tensor:
        """An untrained network's states, made safe to solve from: physical, and for a system not too fast."""
        u = admitted(flux, u)
        if len(flux.components) == 1:
            return u
        middle = self.problem.domain.from_unit(u.new_full((2,), 0.5)).expand(*u.shape[:-1], 2)
        return u.where(Scheme(flux, 1, speed_limit=self.speed).trusts(u, middle), flux.admit(self.problem.centre))

    def carry(self, flux: Flux, u: Tensor, ghosts: list[Tensor], substeps: int, second_order: bool) -> Iterator[Tensor]:
        """The states (slabs, cells, components) after each substep."""
        domain, cells = self.problem.domain, u.shape[1]
        scheme = Scheme(flux, domain.length / cells, second_order, self.speed if len(flux.components) > 1 else None)
        dt = (self.spans * (domain.duration / substeps))[:, None, None]
        x = torch.linspace(0, 1, cells + 1, dtype=u.dtype, device=u.device)
        faces = domain.from_unit(grid(self.middles(substeps)[:, 0], x))
        later = torch.stack(torch.broadcast_tensors(0 * dt[..., 0], dt[..., 0].expand(-1, cells + 1)), -1)
        outside = [ghost.split(1, 1) for ghost in ghosts]
        for k in range(substeps):
            u = self.advance(scheme, u, dt, faces, (outside[0][k], outside[1][k]) if ghosts else None)
            faces = faces + later
            yield u


def centres(cells: int, like: Tensor) -> Tensor:
    return (torch.arange(cells, dtype=like.dtype, device=like.device) + 0.5) / cells


def grid(t: Tensor, x: Tensor) -> Tensor:
    """Points (len(t), places, 2) from places that are shared (places,) or not (len(t), places)."""
    return torch.stack(torch.broadcast_tensors(x, t[:, None]), -1)


def last_stack(network: StackedNetwork, *points: Tensor) -> list[Tensor]:
    """The last active stack's state at each set of points (..., 2), from one pass."""
    flat = torch.cat([p.reshape(-1, 2) for p in points])
    states = network.state(torch.cat([network.stacks(part)[-1] for part in flat.split(4096)]))
    parts = states.split([p.numel() // 2 for p in points])
    return [part.view(*p.shape[:-1], network.components) for p, part in zip(points, parts, strict=True)]
