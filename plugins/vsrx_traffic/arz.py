"""The Aw-Rascle-Zhang model, for density rho and y = rho (v + p), where p = pressure rho^exponent:

rho_t + (rho v)_x = 0,   y_t + (y v)_x = 0
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

import vsrx
from vsrx_traffic.lwr import UNITS

if TYPE_CHECKING:
    from torch import Tensor

EMPTY = 1e-9


class AwRascleZhang(vsrx.Flux):
    """Second-order traffic, in which drivers carry a preferred speed with them."""

    components: ClassVar = ("density", "momentum")
    primitives: ClassVar = ("density", "speed")
    units: ClassVar = {**UNITS, "momentum": "veh/h"}
    convex: ClassVar = True
    pressure: Annotated[float, vsrx.Parameter(0)] = 1.0
    """The coefficient of p, in SI units."""
    exponent: Annotated[float, vsrx.Parameter(0)] = 1.0
    """The power of density in p."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return u * self._speed(u)[..., None]

    def admit(self, u: Tensor) -> Tensor:
        rho, y = u.unbind(-1)
        rho, y = rho.clamp(min=EMPTY), y * (rho >= EMPTY)
        return vsrx.join(rho, y.maximum(rho * self._p(rho)))

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        speed = self._speed(u).relu()
        return {"speed": speed, "flow": u[..., 0] * speed}

    def limits(self, quantity: str) -> tuple[float, float]:
        return 0, float("inf")

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        speed, rho = readings.get("speed"), readings.get("density")
        if rho is None:  # as if drivers preferred twice the top speed that was read
            fastest = 1 if speed is None else speed.max()
            rho = 0 * next(iter(readings.values())) + (fastest / self.pressure / 2) ** (1 / self.exponent)
            rho = (
                readings["flow"] / speed.clamp(min=1e-3 * fastest) if speed is not None and "flow" in readings else rho
            )
        if speed is None:
            speed = readings["flow"] / rho.clamp(min=EMPTY) if "flow" in readings else 0 * rho + self._p(rho).max()
        return vsrx.join(rho, readings.get("momentum", rho * (speed + self._p(rho))))

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        speed = self._speed(u)[..., None]
        return speed - self.exponent * self._p(u[..., :1]), speed

    def exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        """For one jump: a shock or a fan along which v + p holds, then a contact along which v does."""
        if len(initial.states) != 2 or any(ends):
            return None
        (left, y), right = initial.states
        ray = (x[None] - initial.edges[1]) / np.maximum(t[:, None], 1e-100)
        preferred, speed = y / left, right[1] / right[0] - self._p(right[0])
        if preferred <= speed:  # a gap opens
            return None
        middle = ((preferred - speed) / self.pressure) ** (1 / self.exponent)
        if middle > left:
            shock = (middle * speed - left * (preferred - self._p(left))) / (middle - left)
            rho = np.where(ray < shock, left, middle)
        else:
            fan = ((preferred - ray) / (1 + self.exponent)).clip(self._p(middle), self._p(left))
            rho = (fan / self.pressure) ** (1 / self.exponent)
        return np.where((ray < speed)[..., None], np.stack([rho, rho * preferred], -1), right)

    def _p(self, rho: Any) -> Any:
        return self.pressure * rho**self.exponent

    def _speed(self, u: Tensor) -> Tensor:
        rho, y = u.unbind(-1)
        return y / rho - self._p(rho)
