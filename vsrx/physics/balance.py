"""The two-way part of the scheme residual, for fields that the sensors leave open.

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

from vsrx.network.stacked import StackedNetwork
from vsrx.physics.flux import Flux
from vsrx.physics.operator import huber
from vsrx.physics.slabs import Slabs, centres, grid, last_stack

CELLS = 250
MOST_SUBSTEPS = 18
WINDOWS = (3, 9)  # in coarse cells


def coarse_cells(slabs: Slabs) -> int:
    cells = CELLS
    while cells > 10 and slabs.substeps(cells) > MOST_SUBSTEPS:
        cells = int(0.95 * cells)
    return cells


def linearise(
    network: StackedNetwork, flux: Flux, slabs: Slabs, frames: Tensor, cells: int, gapless: bool
) -> dict[str, Any]:
    """All that `losses` needs of the moment when `frames` (slabs, moments, fine cells, components) were carried."""
    count, ends, substeps = len(slabs.starts), slabs.starts + slabs.spans, slabs.substeps(cells)
    times = torch.cat([slabs.starts, ends[-1:] if gapless else ends])
    old, outside = last_stack(network, grid(times, centres(frames.shape[2], times)), slabs.ghost_points(substeps))

    def pooled(u: Tensor) -> Tensor:
        return u.unflatten(1, (cells, -1)).mean(2)

    start = pooled(network.state(frames[:, 0]))
    defect = pooled(old[-count:] - network.state(frames[:, -1])) + _coarse(flux, slabs, start, outside)
    return {"times": times, "old": old, "start": start, "defect": defect, "substeps": substeps}


def losses(
    network: StackedNetwork, flux: Flux, slabs: Slabs, base: dict[str, Any], sound: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The penalty on window means of the mismatch, and the slices' total variation."""
    times, old, (count, cells, _) = base["times"], base["old"], base["start"].shape
    # One fine cell stands for each coarse one. Only the change since the solve is sampled, so the noise dies away.
    per_cell = old.shape[1] // cells
    phase = torch.randint(per_cell, (len(times), 1), generator=generator, device=times.device)
    sampled = torch.arange(cells, device=times.device) * per_cell + phase
    points = grid(times, (sampled.to(times) + 0.5) / old.shape[1])
    u, outside = last_stack(network, points, slabs.ghost_points(base["substeps"]))
    change = u - old.take_along_dim(sampled[..., None], 1)

    moved = change[:count]
    if slabs.traces.initial:
        moved = torch.cat([0 * moved[:1], moved[1:]])
    mismatch = base["defect"] + change[-count:] - _coarse(flux, slabs, base["start"] + moved, outside)
    mismatch = (mismatch / network.scale * sound[:, None, None]).mT
    means = torch.stack([torch.nn.functional.avg_pool1d(mismatch, w, 1, w // 2) for w in WINDOWS])
    variation = huber(u.diff(dim=1) / network.scale, 0.002).mean() / 0.004
    return huber(means, 0.02).mean(), variation


def _coarse(flux: Flux, slabs: Slabs, u: Tensor, outside: Tensor) -> Tensor:
    ghosts = slabs.ghosts(flux, slabs.tame(flux, outside))
    second_order = len(flux.components) == 1  # a system's unphysical edge states would poison the gradient
    return deque(slabs.carry(flux, slabs.tame(flux, u), ghosts, outside.shape[2], second_order), maxlen=1)[0]
