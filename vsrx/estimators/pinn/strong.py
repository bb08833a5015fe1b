"""The strong residual: r = u_t + f(u)_x - s - gamma u_xx, and in a plane the like in y."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vsrx.base.errors import InputError
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator, admitted, huber
from vsrx.estimators.traces import OUTWARD
from vsrx.laws.boundaries import Boundary, crossing, passing
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of, forcing
from vsrx.problem.problem import Problem
from vsrx.solver.simulation import stated_state

END_POINTS, END_WEIGHT = 64, 6.0  # a condition counts as much as readings do
START_POINTS = 100_000
CHECKED = 2000  # intervals in x on which the law must be smooth


class StrongResidual(Operator):
    def __init__(self, problem: Problem, steep: float) -> None:
        super().__init__(problem)
        self.steep = steep if problem.flux.viscous else 0.0  # nothing bounds the slope of an inviscid shock
        self.edges, self.start, self.cost = _edges(problem), _start(problem), 3 * len(problem.domain.joined)
        _refuse_jumps(problem)

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        """A stated condition holds where the flux that it lets through is that of the network's own state."""
        problem, flux, costs, terms = self.problem, law.flux, [], {}
        draw = partial(torch.rand, generator=generator, dtype=problem.like.dtype, device=problem.like.device)
        for side, end in enumerate(problem.ends):
            if end and not problem.domain.periodic:
                mismatch = (self._on_edge if flux.plane else self._at_end)(network, flux, end, side, draw)
                costs.append(huber(mismatch / network.scale, 0.01).mean())
        if costs:
            terms["boundary"] = END_WEIGHT * torch.stack(costs).sum() * min(1, 2 / len(costs))
        if self.start is not None:
            at, states = self.start[(draw(8 * END_POINTS) * (len(self.start) - 1)).round().long()].split(
                [problem.points.shape[1], network.components], -1
            )
            terms["initial"] = (
                END_WEIGHT * huber((network.state(network.stacks(at)) - states) / network.scale, 0.01).mean()
            )
        return terms

    def _at_end(
        self, network: StackedNetwork, flux: Flux, end: Boundary, side: int, draw: Callable[..., Tensor]
    ) -> Tensor:
        t = draw(END_POINTS)
        at = torch.stack([0 * t + side, t], -1)
        u, point = admitted(flux, network.state(network.stacks(at))), self.problem.domain.from_unit(at)
        if flux.viscous and not end.mirrors(flux):
            return end.ghost(flux, u, end.given(point[..., 1]), point, OUTWARD[side]) - u
        return (passing(flux, end, u, point, OUTWARD[side]) - flux.flux(u, point)) / self.problem.speed

    def _on_edge(
        self, network: StackedNetwork, flux: Flux, end: Boundary, part: int, draw: Callable[..., Tensor]
    ) -> Tensor:
        places, normal = (edge := self.edges[part])[(draw(2 * END_POINTS) * (len(edge) - 1)).round().long()].split(
            2, -1
        )
        at = torch.cat([places, draw(len(places), 1)], -1)
        u, point = admitted(flux, network.state(network.stacks(at))), self.problem.domain.from_unit(at)
        ghost = end.beyond(flux, u, point, normal)
        if flux.viscous and not end.mirrors(flux):
            return ghost - u
        own = normal[:, :1] * flux.flux(u, point) + normal[:, 1:] * flux.flux_y(u, point)
        return (crossing(flux, u, ghost, point, normal) * (not end.closed(flux)) - own) / self.problem.speed

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        problem, flux, anchors = self.problem, law.flux, rows[:, :-1]
        domain, scale, point = problem.domain, network.scale, problem.domain.from_unit(anchors)
        viscous = network.active if flux.viscous else min(law.viscous, network.active)
        gamma = flux.viscosity + problem.viscosity_unit * law.viscosity[: network.active, None, None]
        slopes = []
        for axis, (low, high) in enumerate(domain.spans[:-1]):
            jets = network.jets(anchors, [4] * viscous + [3] * (network.active - viscous), axis)
            z, z_x, z_t = (torch.stack([jet[k] for jet in jets]) for k in range(3))
            if not axis:
                u = (
                    admitted(flux, network.state(z)) if len(flux.components) > 1 else network.state(z)
                )  # a system divides by it
                residual = z_t / domain.duration - forcing(flux, u, point, domain.length / CHECKED) / scale
            own, turned = (flux.crosswise(), flux.swapped) if axis else (flux, lambda u: u)
            by_u, by_x = own.derivatives(turned(u), point, axis)
            residual = (
                residual + turned((by_u * turned(z_x * (scale / (high - low)))[..., None, :]).sum(-1) + by_x) / scale
            )
            if viscous:
                z_xx = torch.stack([jet[3] if len(jet) == 4 else torch.zeros_like(jet[0]) for jet in jets])
                residual = residual - gamma / (high - low) ** 2 * z_xx
            slopes.append(z_x.detach())
        if self.steep:
            residual = residual * (1 + (torch.cat(slopes, -1) / self.steep).square().sum(-1, keepdim=True)).rsqrt()
        return residual * problem.time_scale


def _edges(problem: Problem) -> list[Tensor]:
    """For each part of a plane's boundary, rows of a place on the unit square and its normal."""
    if not (region := problem.domain.region):
        return []
    rows = np.hstack([(region.outline.places - region.box[0]) / np.ptp(region.box, axis=0), region.outline.normals])
    return [problem.like.new_tensor(rows[region.outline.part == part]) for part in region.parts]


def _start(problem: Problem) -> Tensor | None:
    """Rows of a point and its state, if the start is stated whole."""
    if len(problem.initial) < len(problem.flux.components):
        return None
    at = problem.like.new_tensor(problem.domain.sample(START_POINTS, np.random.default_rng(0)))
    at[:, -1] = 0
    return torch.cat(
        [at, stated_state(problem.flux, problem.initial, problem.domain.from_unit(at)[:, :-1], problem.domain)], -1
    )


@torch.no_grad()
def _refuse_jumps(problem: Problem) -> None:
    """Where the flux or the floor jumps in x, the law has a part that no point can see. In a plane, only
    the diagonal is looked along."""
    flux, unit = problem.flux, torch.linspace(0, 1, CHECKED + 1).to(problem.like)
    states = problem.seen_states[:: len(problem.seen_states) // 8 + 1, None]

    def values(x: Tensor) -> Tensor:
        """(len(x), each state's flux and any floor)."""
        points = problem.domain.from_unit(torch.stack([*[x] * len(problem.domain.joined), 0 * x + 0.5], -1))
        fluxes, floor = (
            flux.flux(states.expand(-1, len(x), -1), points).movedim(1, 0).flatten(1),
            floor_of(flux, points),
        )
        return fluxes if floor is None else torch.cat([fluxes, floor], 1)

    whole = values(unit)
    sudden = 0.02 * (whole.amax(0) - whole.amin(0)) + 1e-5 * whole.abs().amax()
    for start in unit[:-1][(whole.diff(dim=0).abs() > sudden).any(1)]:
        if (values(start + unit[::20] / CHECKED).diff(dim=0).abs() > sudden).any():  # and is not just steep
            place = problem.observations.frame.spell("x", problem.domain.x[0] + problem.domain.length * float(start))
            raise InputError(
                f"this law jumps near x = {place}, which the strong residual cannot see. Set residual.name=scheme."
            )
