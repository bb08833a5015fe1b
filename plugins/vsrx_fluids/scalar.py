"""Scalar laws: u_t + f(u)_x = 0, plus viscosity u_xx if the recipe gives one."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np

import vsrx
from vsrx_fluids.riemann import rays

if TYPE_CHECKING:
    from torch import Tensor


class Advection(vsrx.Flux):
    """Linear advection: f = a u."""

    convex: ClassVar = True
    velocity: Annotated[float, vsrx.Parameter(unit="m/s")] = 1.0
    """a."""
    velocity_y: Annotated[float, vsrx.Parameter(unit="m/s")] = 0.0
    """The same along y, in a plane."""

    def flux_y(self, u: Tensor, point: Tensor) -> Tensor:
        return self.velocity_y * u

    def crosswise(self) -> Self:
        return self.with_values({"velocity": self.velocity_y})

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return self.velocity * u

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        return (0 * u + self.velocity,) * 2


class Burgers(vsrx.Flux):
    """Burgers' equation: f = u^2 / 2, and in a plane g is the same."""

    convex: ClassVar = True
    units: ClassVar = {"u": "m/s"}

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return u * u / 2

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        return u, u

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """Godunov's."""
        return self.flux(left.relu().maximum(-right), point)


class Kpp(vsrx.Flux):
    """Kurganov, Petrova and Popov's rotating wave, which is not convex: f = sin u and g = cos u."""

    phase: ClassVar = 0.0  # which `crosswise` changes

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return (u + self.phase).sin()

    def flux_y(self, u: Tensor, point: Tensor) -> Tensor:
        return u.cos()

    def crosswise(self) -> Self:
        return self.with_values({"phase": math.pi / 2})

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        return ((u + self.phase).cos(),) * 2

    def speeds_between(self, left: Tensor, right: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """Those of any state. Closer bounds let a compound wave settle on a jump that breaks the entropy condition."""
        return 0 * left - 1, 0 * left + 1


class BuckleyLeverett(vsrx.Flux):
    """Two-phase flow in a porous medium, which is not convex: f = u^2 / (u^2 + m (1 - u)^2)."""

    components: ClassVar = ("saturation",)
    mobility: Annotated[float, vsrx.Parameter(0)] = 0.5
    """m, the ratio of the two phases' viscosities."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return u * u / (u * u + self.mobility * (1 - u) ** 2)

    def admit(self, u: Tensor) -> Tensor:
        return u.clamp(0, 1)

    def limits(self, quantity: str) -> tuple[float, float]:
        return 0, 1

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        return (2 * self.mobility * u * (1 - u) / (u * u + self.mobility * (1 - u) ** 2) ** 2,) * 2

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """Godunov's: every wave moves right."""
        return self.flux(left, point)

    def exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        """Osher's formula: along a ray of speed c, u makes f(u) - c u extreme between the two states."""
        from scipy.optimize import isotonic_regression

        if (speed := rays(initial, ends, t, x)) is None:
            return None
        left, right = initial.states[:, 0]
        u = np.linspace(left, right, 200_001)
        f = u * u / (u * u + self.mobility * (1 - u) ** 2)
        hull = isotonic_regression(np.diff(f) / (u[1] - u[0] or 1)).x  # the slopes of f's envelope, left to right
        return np.asarray(u[np.searchsorted(hull, speed)][..., None])
