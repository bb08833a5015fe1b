"""The Newell-Franklin fundamental diagram: v = v_f (1 - exp(w / v_f (1 - jam / density)))."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import vsrx

if TYPE_CHECKING:
    from torch import Tensor


class NewellFranklin(vsrx.Flux):
    """Speed falls exponentially with the spacing between vehicles."""

    components: ClassVar = ("density",)
    units: ClassVar = {"density": "veh/km", "speed": "km/h", "flow": "veh/h"}
    convex: ClassVar = True

    free_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 1.0
    """v_f."""
    wave_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 0.5
    """w, the speed of waves in a jam."""
    jam_density: Annotated[float, vsrx.Parameter(0, unit="veh/km")] = 1.0
    """Density at a standstill."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return u * self._speed(u)

    def admit(self, u: Tensor) -> Tensor:
        return u.clamp(min=0).clamp(max=self.jam_density)

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        return {"speed": self._speed(u[..., 0]), "flow": self.flux(u, point)[..., 0]}

    def _speed(self, density: Tensor) -> Tensor:
        spacing = 1 / (density / self.jam_density).clamp(min=1e-3)
        return -self.free_speed * (self.wave_speed / self.free_speed * (1 - spacing)).expm1()


def register(add: vsrx.Add) -> None:
    add("newell-franklin", NewellFranklin)
