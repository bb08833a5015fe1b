"""The strong residual: r = u_t + f(u)_x - s - gamma u_xx."""

import torch
from torch import Tensor

from vsrx.base.errors import InputError
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator, admitted, huber
from vsrx.estimators.traces import OUTWARD
from vsrx.laws.boundaries import passing
from vsrx.laws.optional import floor_of, forcing
from vsrx.problem.problem import Problem

END_POINTS, END_WEIGHT = 64, 6.0  # a condition counts as much as readings do
CHECKED = 2000  # intervals in x on which the law must be smooth


class StrongResidual(Operator):
    cost = 3

    def __init__(self, problem: Problem, steep: float) -> None:
        super().__init__(problem)
        self.steep = steep if problem.flux.viscous else 0.0  # nothing bounds the slope of an inviscid shock
        _refuse_jumps(problem)

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        """A stated condition holds where the flux that it lets through is that of the network's own state."""
        problem, flux, costs = self.problem, law.flux, []
        for side, end in enumerate(problem.ends):
            if end and not problem.domain.periodic:
                t = torch.rand(END_POINTS, generator=generator, dtype=problem.like.dtype, device=problem.like.device)
                at = torch.stack([0 * t + side, t], -1)
                u, point = admitted(flux, network.state(network.stacks(at))), problem.domain.from_unit(at)
                mismatch = (passing(flux, end, u, point, OUTWARD[side]) - flux.flux(u, point)) / problem.speed
                if flux.viscous and not end.mirrors(flux):
                    mismatch = end.ghost(flux, u, end.given(point[..., 1]), point, OUTWARD[side]) - u
                costs.append(huber(mismatch / network.scale, 0.01).mean())
        return {"boundary": END_WEIGHT * torch.stack(costs).sum()} if costs else {}

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        problem, flux, anchors = self.problem, law.flux, rows[:, :2]
        domain, scale = problem.domain, network.scale
        viscous = network.active if flux.viscous else min(law.viscous, network.active)
        jets = network.jets(anchors, [4] * viscous + [3] * (network.active - viscous))
        z, z_x, z_t = (torch.stack([jet[k] for jet in jets]) for k in range(3))

        u, point = network.state(z), domain.from_unit(anchors)
        if len(flux.components) > 1:  # a system's flux divides by its state
            u = admitted(flux, u)
        by_u, by_x = flux.derivatives(u, point)
        f_x = (by_u * (z_x * (scale / domain.length))[..., None, :]).sum(-1) + by_x
        residual = z_t / domain.duration + (f_x - forcing(flux, u, point, domain.length / CHECKED)) / scale
        if viscous:
            z_xx = torch.stack([jet[3] if len(jet) == 4 else torch.zeros_like(jet[0]) for jet in jets])
            gamma = flux.viscosity + problem.viscosity_unit * law.viscosity[: network.active, None, None]
            residual = residual - gamma / domain.length**2 * z_xx
        if self.steep:
            residual = residual * (1 + (z_x.detach() / self.steep).square().sum(-1, keepdim=True)).rsqrt()
        return residual * problem.time_scale


@torch.no_grad()
def _refuse_jumps(problem: Problem) -> None:
    """Where the flux or the floor jumps in x, the law has a part that no point can see."""
    flux, unit = problem.flux, torch.linspace(0, 1, CHECKED + 1).to(problem.like)
    states = problem.seen_states[:: len(problem.seen_states) // 8 + 1, None]

    def values(x: Tensor) -> Tensor:
        """(len(x), each state's flux and any floor)."""
        points = problem.domain.from_unit(torch.stack([x, 0 * x + 0.5], -1))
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
