"""The strong residual: r = u_t + f(u)_x - s - gamma u_xx."""

import torch
from torch import Tensor

from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator, admitted
from vsrx.problem.problem import Problem


class StrongResidual(Operator):
    cost = 3

    def __init__(self, problem: Problem, steep: float) -> None:
        super().__init__(problem)
        self.steep = steep if problem.flux.viscosity else 0.0  # nothing bounds the slope of an inviscid shock

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        problem, flux, anchors = self.problem, law.flux, rows[:, :2]
        domain, scale = problem.domain, network.scale
        viscous = network.active if flux.viscosity else min(law.viscous, network.active)
        jets = network.jets(anchors, [4] * viscous + [3] * (network.active - viscous))
        z, z_x, z_t = (torch.stack([jet[k] for jet in jets]) for k in range(3))

        u, point = network.state(z), domain.from_unit(anchors)
        if len(flux.components) > 1:  # a system's flux divides by its state
            u = admitted(flux, u)
        by_u, by_x = flux.derivatives(u, point)
        f_x = (by_u * (z_x * (scale / domain.length))[..., None, :]).sum(-1) + by_x
        source = flux.source(u, point)
        residual = z_t / domain.duration + (f_x if source is None else f_x - source) / scale
        if viscous:
            z_xx = torch.stack([jet[3] if len(jet) == 4 else torch.zeros_like(jet[0]) for jet in jets])
            gamma = flux.viscosity + problem.viscosity_unit * law.viscosity[: network.active, None, None]
            residual = residual - gamma / domain.length**2 * z_xx
        if self.steep:
            residual = residual * (1 + (z_x.detach() / self.steep).square().sum(-1, keepdim=True)).rsqrt()
        return residual * problem.time_scale
