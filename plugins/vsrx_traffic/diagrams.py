"""Fundamental diagrams."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

import vsrx
from vsrx_traffic.lax_hopf import lax_hopf
from vsrx_traffic.lwr import Diagram

if TYPE_CHECKING:
    from torch import Tensor


class Peaked(Diagram):
    """A diagram whose capacity and fans are known in closed form."""

    @property
    def critical(self) -> float:
        """The density at capacity."""
        raise NotImplementedError

    def fan(self, wave_speed: np.ndarray) -> np.ndarray:
        """The density that travels at a wave speed."""
        raise NotImplementedError

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """Godunov's: the lesser of what the left can send and the right can take."""
        own = self.at(point)
        return own.flux(left.clamp(max=own.critical), point).minimum(own.flux(right.clamp(min=own.critical), point))

    def _exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        return None if len(self.inflow) or not self.uniform else lax_hopf(self, initial, ends, t, x)[..., None]


class Greenshields(Peaked):
    """Speed falls linearly with density."""

    exact = Peaked._exact

    def speed(self, density: Tensor) -> Tensor:
        return density * (-self.free_speed / self.jam_density) + self.free_speed

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        return (self.at(point).speed(2 * u),) * 2

    @property
    def critical(self) -> float:
        return self.jam_density / 2

    def fan(self, wave_speed: np.ndarray) -> np.ndarray:
        return self.critical * (1 - wave_speed / self.free_speed).clip(0, 2)


class Triangular(Peaked):
    """Free speed up to capacity; beyond it, every wave runs upstream at one speed."""

    wave_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 0.2
    """Of waves in a queue."""

    exact = Peaked._exact

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        own = self.at(point)
        return (own.free_speed * u).minimum(own.wave_speed * (own.jam_density - u))

    def speed(self, density: Tensor) -> Tensor:
        return self.wave_speed * (self.jam_density / density.clamp(min=self.critical) - 1)

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        own = self.at(point)
        return ((u <= own.critical).to(u) * (own.free_speed + own.wave_speed) - own.wave_speed,) * 2

    @property
    def critical(self) -> float:
        return self.jam_density * self.wave_speed / (self.free_speed + self.wave_speed)

    def fan(self, wave_speed: np.ndarray) -> np.ndarray:
        return np.select(
            [wave_speed > self.free_speed, wave_speed < -self.wave_speed], [0, self.jam_density], self.critical
        )


class Concave(Diagram):
    """A concave diagram of any shape: a mixture of triangles, which peak at fixed shares of the jam density."""

    PEAKS: ClassVar = (0.08, 0.12, 0.16, 0.22, 0.3, 0.4, 0.55, 0.75)
    shape: Annotated[tuple[float, ...], Field(min_length=8, max_length=8), vsrx.Parameter(0, 1)] = (0.2,) * 8
    """The triangles' weights; only their ratios count."""

    def speed(self, density: Tensor) -> Tensor:
        import torch

        weights = torch.as_tensor(self.shape, dtype=density.dtype, device=density.device)
        share = density / self.jam_density
        parts = (
            w * peak / (1 - peak) * (1 / share.clamp(min=peak) - 1) for w, peak in zip(weights, self.PEAKS, strict=True)
        )
        return self.free_speed / weights.sum() * sum(parts)

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        own = self.at(point)
        weights, share = torch.as_tensor(self.shape, dtype=u.dtype, device=u.device), u / own.jam_density
        queued = sum(w / (1 - peak) * (share > peak) for w, peak in zip(weights, self.PEAKS, strict=True))
        return (own.free_speed * (1 - queued / weights.sum()),) * 2
