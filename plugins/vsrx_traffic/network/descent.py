"""4D-Var on a network. Counts between stations show the vehicles that are stored there, and so queues that none sees.

Slabs of time are solved side by side. Each starts from where the one before ended at the last iteration, and takes
the gradient at its end from the one after, so that both catch up as the descent settles.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

import vsrx
from vsrx_traffic.network.cells import DemandAndSupply, Links
from vsrx_traffic.network.misfit import Misfit
from vsrx_traffic.network.setting import Setting
from vsrx_traffic.network.unknowns import Unknowns

RATE, WARMUP = 0.02, 20
STAGE = 0.25  # of the descent, in which a lane drop has the first claim on the queues around it
EVENED = 0.4, 0.6  # when incidents' places are spread out again
SOFTNESS = 0.15, 0.005  # veh/s in a lane, at first and at last
TEMPERATURE = 0.05  # of the least cost: a fit that much worse counts 1/e as much
BORNE_OUT = 1.5, 4.0  # errors in the vehicles between stations, over those allowed, at which trust is whole and gone


@dataclass(frozen=True)
class Fits:
    """Each start's means over frames and cells (starts, frames, cells), with its cost and its incidents' holds."""

    density: Tensor
    flow: Tensor
    held: Tensor
    cost: Tensor
    unexplained: Tensor  # (starts,): the usual error in a station's count so far, over what it is allowed

    @property
    def weights(self) -> np.ndarray:
        return np.asarray((-(self.cost / self.cost.min() - 1) / TEMPERATURE).softmax(0).double())

    @property
    def trust(self) -> float:
        """In the law, from 0 to 1."""
        return float(np.interp(self.weights @ self.unexplained.numpy(), BORNE_OUT, [1, 0]))


def solve(setting: Setting, flux: Links, u: Tensor, *conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From states (starts, slabs, cells, 1) and what holds in each slab's frames (starts, slabs, frames, ...): the
    frames' mean densities and flows (starts, slabs x frames, cells), and the last states."""
    mesh, dt, densities, flows = setting.mesh, setting.frame / setting.steps, [], []
    solver = vsrx.Solver(flux, vsrx.Domain(mesh.graph.span, (0, 1)), second_order=0).on(mesh, DemandAndSupply(mesh))
    faces = u.new_zeros(u.shape[-2] + 1, 2)
    for now, sent, room in zip(*(values.unbind(2) for values in conditions), strict=True):
        stepper, states, passed = solver.with_flux(flux.sending(sent, room)), [], []
        for _ in range(setting.steps):
            states.append(u)
            u, through = stepper.advance(u, dt, faces, [now])
            passed.append(through)
        densities.append(sum(states[1:], states[0]))
        flows.append(sum(passed[1:], passed[0]))
    density, flow = (torch.stack(sums, 2).flatten(1, 2)[..., 0] / setting.steps for sums in (densities, flows))
    return density, (flow[..., 1:] + flow[..., :-1]) / 2, u


def descend(setting: Setting, starts: int, iterations: int, seed: int, watch: Callable[[float], None]) -> Fits:
    unknowns, misfit = Unknowns(setting, starts, torch.Generator().manual_seed(seed)), Misfit(setting)
    adam = torch.optim.Adam(unknowns.tensors(), betas=(0.9, 0.99))

    def conditions(progress: float) -> tuple[Links, list[Tensor]]:
        softness = SOFTNESS[1] + (SOFTNESS[0] - SOFTNESS[1]) * (1 - progress) ** 2
        shares = ((-v).exp()[..., None] for v in (unknowns.held(progress), unknowns.lost()))
        return unknowns.flux(softness), [v.unflatten(1, (setting.slabs, -1)) for v in (unknowns.given(), *shares)]

    @torch.no_grad()
    def in_a_row(progress: float) -> tuple[Tensor, Tensor, Tensor]:
        """The densities and flows of one unbroken solve, and each slab's first state."""
        (flux, series), states, parts = conditions(progress), [unknowns.initial()[:, None]], []
        for slab in range(setting.slabs):
            *fields, u = solve(setting, flux, states[-1], *(v[:, slab, None] for v in series))
            states.append(u)
            parts.append(torch.stack(fields))
        density, flow = torch.cat(parts, 2)
        return density, flow, torch.cat(states[:-1], 1)

    later = in_a_row(0)[2][:, 1:]
    pulls = torch.zeros_like(later)
    for k in range(iterations):
        flux, series = conditions(k / iterations)
        first = torch.cat([unknowns.initial()[:, None], later.requires_grad_()], 1)
        density, flow, last = solve(setting, flux, first, *series)
        adam.zero_grad()
        ((misfit(density, flow).cost + unknowns.cost()).sum() + (pulls * last[:, :-1]).sum()).backward()
        pulls, later = cast(Tensor, later.grad), last.detach()[:, :-1]
        adam.param_groups[0]["lr"] = RATE * min((k + 1) / WARMUP, (1 + math.cos(math.pi * k / iterations)) / 2)
        adam.step()
        unknowns.project(k < STAGE * iterations)
        if k in (int(share * iterations) for share in EVENED):
            unknowns.even_out()
        watch((k + 1) / iterations)

    with torch.no_grad():
        density, flow, _ = in_a_row(1)
        found = misfit(density, flow)
        density, flow, held = (v[:, : setting.frames] for v in (density, flow, unknowns.held(1)[..., 1:]))
        return Fits(density, flow, held, found.cost + unknowns.cost(), found.unexplained)
