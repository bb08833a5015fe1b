"""A classical estimate on a grid, which the first stack takes as input and corrects."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from vsrx.network.jets import Jet


def interpolate(grid: Tensor, points: Tensor) -> Tensor:
    """Bilinear values (N, channels) of a grid (channels, times, places) over the unit square."""
    where = (2 * points - 1)[None, None]
    return torch.nn.functional.grid_sample(grid[None], where, padding_mode="border", align_corners=True)[0, :, 0].T


@dataclass(frozen=True)
class Guide:
    names: tuple[str, ...]  # quantities, and their spreads as "<quantity> spread"
    values: Tensor  # (names, times, places), in SI units
    state: Tensor  # (components, times, places): the state that best explains them

    def to(self, like: Tensor) -> Guide:
        return Guide(self.names, self.values.to(like), self.state.to(like))

    def read(self, points: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, interpolate(self.values, points).unbind(-1), strict=True))

    def jet_grid(self) -> Tensor:
        """The state and its derivatives in x, t and xx on the unit square, stacked as channels.

        The last is zero, as it is between the grid's nodes: viscosity then smooths the correction, not the guide.
        """
        times, places = self.state.shape[1:]
        by_t, by_x = torch.gradient(self.state, spacing=[1 / (times - 1), 1 / (places - 1)], dim=(1, 2))
        return torch.cat([self.state, by_x, by_t, torch.zeros_like(by_x)])


def guide_jet(grid: Tensor, points: Tensor, length: int, components: int) -> Jet:
    return interpolate(grid[: length * components], points).split(components, -1)
