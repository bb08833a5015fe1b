"""The flux interface: u_t + f(u, x, t)_x = s(u, x, t) + viscosity u_xx.

States are tensors (..., components) and points (..., 2), as (x, t), or (..., 3) in a plane, as (x, y, t). Both are in
SI units if the data have units, and as given if they have none.
"""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic.json_schema import SkipJsonSchema

from vsrx.laws.parameters import Parameter, Parameterised
from vsrx.laws.planar import Planar

if TYPE_CHECKING:
    from torch import Tensor


class Flux(Parameterised, Planar):
    """A conservation law. Only `flux` must be written; everything else has a default."""

    kind: ClassVar[str] = "flux"
    viscosity: Annotated[float, Parameter(0, unit="m^2/s", optional=True)] = 0.0
    """Physical viscosity, in length squared over time."""
    plane: SkipJsonSchema[bool | None] = None  # which a recipe sets, from its geometry

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.plane:
            self.enter_plane()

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
