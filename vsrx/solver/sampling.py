"""States at any places, from those of cells."""

import torch
from torch import Tensor

from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of


class Sampler:
    """Linear between the cells' centres. Over a floor it is the surface that is linear, and a shore stays sharp."""

    def __init__(self, flux: Flux, domain: Domain, cells: int, x: Tensor, floor: Tensor | None) -> None:
        position = (x - domain.x[0]) * (cells / domain.length) + 0.5
        self.flux, self.below = flux, position.long().clamp(0, cells)
        self.share = (position - self.below)[:, None]
        self.floor = None if floor is None else torch.cat([floor[:1], floor, floor[-1:]])
        self.own_floor = floor_of(flux, torch.stack([x, 0 * x], -1))

    def __call__(self, padded: Tensor) -> Tensor:
        """From states (..., cells + 2, components), with one beyond each end."""
        west, east = padded[..., self.below, :], padded[..., self.below + 1, :]
        states = west.lerp(east, self.share)
        if self.floor is None or self.own_floor is None:
            return self.flux.admit(states)
        low, high = west[..., :1] + self.floor[self.below], east[..., :1] + self.floor[self.below + 1]
        # Dry land that stands above the water beside it says nothing of the surface.
        low, high = low.where(west[..., :1] > 0, low.minimum(high)), high.where(east[..., :1] > 0, high.minimum(low))
        depth = (low.lerp(high, self.share) - self.own_floor) * (states[..., :1] > 0)
        return self.flux.admit(torch.cat([depth, states[..., 1:]], -1))
