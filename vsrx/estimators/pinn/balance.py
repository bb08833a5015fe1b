"""The two-way part of the scheme residual, for fields that the start and the ends do not decide.

The carried field is a fixed target, so it only passes information forward in time. Here the mismatch at the end of
each slab is made differentiable in the slab's start, its ends and the flux's parameters, as the parareal method does:

    fine(u) = fine(u_old) + coarse(u) - coarse(u_old)

The value has the fine cells' accuracy, and the gradient the coarse cells' cost. Only means over windows of a few
coarse cells are penalised, since pointwise gradients through a scheme smear shocks.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor

from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import huber
from vsrx.estimators.pinn.slabs import Slabs, last_stack
from vsrx.geometry.cells import centres, grid
from vsrx.laws.flux import Flux

MOST_CELLS, MOST_SUBSTEPS = 250, 18
WINDOWS = (3, 9)  # in coarse cells
EVEN_SHARE = 0.2  # of the draws of fine cells


def coarse_cells(slabs: Slabs) -> int:
    """As many as can cross a slab in a few substeps."""
    cells = MOST_CELLS
    while cells > 10 and slabs.substeps(cells) > MOST_SUBSTEPS:
        cells = int(0.95 * cells)
    return cells


def linearise(
    network: StackedNetwork, flux: Flux, slabs: Slabs, snapshots: Tensor, cells: int, gapless: bool
) -> dict[str, Any]:
    """All that `loss` needs of the moment when `snapshots` (slabs, moments, fine cells, components) were carried."""
    count, ends, substeps = len(slabs.starts), slabs.starts + slabs.spans, slabs.substeps(cells)
    times = torch.cat([slabs.starts, ends[-1:] if gapless else ends])
    old, outside = last_stack(network, grid(times, centres(snapshots.shape[2], times)), slabs.ghost_points(substeps))

    def pooled(u: Tensor) -> Tensor:
        return u.unflatten(1, (cells, -1)).mean(2)

    start = pooled(network.state(snapshots[:, 0]))
    defect = pooled(old[-count:] - network.state(snapshots[:, -1])) + _coarse(flux, slabs, start, outside)
    chances = _chances(old / network.scale, cells)
    return {"times": times, "old": old, "chances": chances, "start": start, "defect": defect, "substeps": substeps}


def loss(
    network: StackedNetwork, flux: Flux, slabs: Slabs, base: dict[str, Any], stable: Tensor, generator: torch.Generator
) -> Tensor:
    """The penalty on window means of the mismatch."""
    times, old, (count, cells, _) = base["times"], base["old"], base["start"].shape
    # One fine cell stands for each coarse one. Only the change since the solve is sampled, so the noise dies away.
    chances, per_cell = base["chances"], old.shape[1] // cells
    draw = torch.rand(len(times), 1, 1, generator=generator, dtype=chances.dtype, device=chances.device)
    within = (chances.cumsum(-1)[..., :-1] < draw).sum(-1)
    sampled = torch.arange(cells, device=times.device) * per_cell + within
    points = grid(times, (sampled.to(times) + 0.5) / old.shape[1])
    u, outside = last_stack(network, points, slabs.ghost_points(base["substeps"]))
    chance = per_cell * chances.take_along_dim(within[..., None], -1)
    change = (u - old.take_along_dim(sampled[..., None], 1)) / chance

    moved = change[:count]
    if slabs.traces.initial:
        moved = torch.cat([0 * moved[:1], moved[1:]])
    mismatch = base["defect"] + change[-count:] - _coarse(flux, slabs, base["start"] + moved, outside)
    mismatch = (mismatch / network.scale * stable[:, None, None]).mT
    means = torch.stack([torch.nn.functional.avg_pool1d(mismatch, w, 1, w // 2) for w in WINDOWS])
    return huber(means, 0.02).mean()


def _chances(u: Tensor, cells: int) -> Tensor:
    """The chance that each fine cell stands for its coarse one, (slices, cells, fine cells in each).

    A shock that moves changes only the fine cells that it crosses. Drawing those mostly takes out a noise that would
    hold it in place.
    """
    jumps = torch.nn.functional.pad(u.diff(dim=1).norm(dim=-1), (2, 2))
    steepness = (torch.nn.functional.avg_pool1d(jumps, 4, 1) + 0.003).unflatten(1, (cells, -1))
    return EVEN_SHARE / steepness.shape[-1] + (1 - EVEN_SHARE) * steepness / steepness.sum(-1, keepdim=True)


def _coarse(flux: Flux, slabs: Slabs, u: Tensor, outside: Tensor) -> Tensor:
    second_order = len(flux.components) == 1  # a system's unphysical edge states would poison the gradient
    return deque(slabs.carry(flux, slabs.safeguard(flux, u), outside, second_order), maxlen=1)[0]
