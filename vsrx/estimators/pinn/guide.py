"""Another estimator's field on a grid, which the first stack takes as input and corrects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vsrx.base import archive
from vsrx.geometry.cells import interpolate, nodes
from vsrx.geometry.cut import centres_of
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
        domain, (times, *shape) = start.domain, start.values.shape[1:]
        places = centres_of(domain.region, max(shape)) if domain.region else np.linspace(*domain.x, shape[0])
        points = torch.tensor(nodes(np.linspace(*domain.t, times), places)).view(times, *shape, -1)
        state = flux.admit(flux.state({name: v for name, v in values.items() if name in flux.quantities()}, points))
        return cls(start.names, start.values, state.movedim(-1, 0).float())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**archive.load(folder / FILE))

    def save(self, folder: Path) -> None:
        archive.save(folder / FILE, vars(self))

    def to(self, like: Tensor) -> Self:
        return type(self)(self.names, self.values.to(like), self.state.to(like))

    def read(self, points: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, interpolate(self.values.to(points), points).unbind(-1), strict=True))

    def jet_grid(self) -> Tensor:
        """For each axis of space as x: the state and its derivatives in x, t and xx on the unit box, as channels.

        The last is zero, as it is between the grid's nodes: viscosity then smooths the correction, not the guide.
        """
        times, *shape = self.state.shape[1:]
        steps = [1 / (times - 1), *(1 / (count - (len(shape) == 1)) for count in shape)]  # a plane's are cells
        by_t, *by_space = torch.gradient(self.state, spacing=steps, dim=tuple(range(1, self.state.ndim)))
        return torch.stack([torch.cat([self.state, by_x, by_t, torch.zeros_like(by_x)]) for by_x in by_space[::-1]])
