"""The flux interface: u_t + f(u, x, t)_x = s(u, x, t) + viscosity u_xx.

States are tensors (..., components) and points (..., 2), as (x, t). Both are in SI units if the data have units,
and as given if they have none.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from vsrx.laws.observable import Observable
from vsrx.laws.parameters import Parameter, Parameterised
from vsrx.laws.waves import Waves

if TYPE_CHECKING:
    from torch import Tensor


class Flux(Parameterised, Observable, Waves):
    """A conservation law. Only `flux` must be written; everything else has a default."""

    kind: ClassVar[str] = "flux"
    viscosity: Annotated[float, Parameter(0, unit="m^2/s", optional=True)] = 0.0
    """Physical viscosity, in length squared over time."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        """f, shaped like u."""
        raise NotImplementedError

    def source(self, u: Tensor, point: Tensor) -> Tensor | None:
        """s, broadcasting to u, or None if there is none."""
        return None

    def admit(self, u: Tensor) -> Tensor:
        """The nearest physical state: u itself where it is physical."""
        return u

    @property
    def viscous(self) -> bool:
        return "viscosity" in self.learn or self.viscosity > 0
