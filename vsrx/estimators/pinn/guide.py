"""Another estimator's field on a grid, which the first stack takes as input and corrects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from vsrx.base import archive
from vsrx.geometry.cells import grid, interpolate
from vsrx.problem.estimate import Gridded

FILE = "guide.safetensors"


@dataclass(frozen=True)
class Guide:
    names: list[str]  # quantities, and their spreads as "<quantity> spread"
    values: Tensor  # (names, times, places), in SI units
    state: Tensor  # (components, times, places): the state that best explains them

    @classmethod
    def of(cls, start: Gridded) -> Self:
        flux, values = start.flux, dict(zip(start.names, start.values.double(), strict=True))
        t, x = (
            torch.linspace(*span, n, dtype=torch.float64)
            for span, n in zip((start.domain.t, start.domain.x), start.values.shape[1:], strict=True)
        )
        state = flux.admit(flux.state({name: v for name, v in values.items() if name in flux.quantities()}, grid(t, x)))
        return cls(start.names, start.values, state.movedim(-1, 0).float())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**archive.load(folder / FILE))

    def save(self, folder: Path) -> None:
        archive.save(folder / FILE, vars(self))

    def to(self, like: Tensor) -> Self:
        return type(self)(self.names, self.values.to(like), self.state.to(like))

    def read(self, points: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, interpolate(self.values, points).unbind(-1), strict=True))

    def jet_grid(self) -> Tensor:
        """The state and its derivatives in x, t and xx on the unit square, stacked as channels.

        The last is zero, as it is between the grid's nodes: viscosity then smooths the correction, not the guide.
        """
        times, places = self.state.shape[1:]
        by_t, by_x = torch.gradient(self.state, spacing=[1 / (times - 1), 1 / (places - 1)], dim=(1, 2))
        return torch.cat([self.state, by_x, by_t, torch.zeros_like(by_x)])
