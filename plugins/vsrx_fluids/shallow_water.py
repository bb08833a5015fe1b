"""The shallow-water equations for depth h and discharge q = h v:  h_t + q_x = 0,  q_t + (q v + g h^2 / 2)_x = 0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np

import vsrx
from vsrx_fluids.riemann import rays, root

if TYPE_CHECKING:
    from torch import Tensor

DRY = 1e-12


class ShallowWater(vsrx.Flux):
    """Shallow water on a flat bed."""

    components: ClassVar = ("depth", "discharge")
    primitives: ClassVar = ("depth", "velocity")
    units: ClassVar = {"depth": "m", "discharge": "m^2/s", "velocity": "m/s"}
    convex: ClassVar = True
    gravity: Annotated[float, vsrx.Parameter(0, unit="m/s^2")] = 9.81
    """g."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        h, q = u.unbind(-1)
        return vsrx.join(q, q * q / h + self.gravity / 2 * h * h)

    def admit(self, u: Tensor) -> Tensor:
        h, q = u.unbind(-1)
        return vsrx.join(h.clamp(min=DRY), q * (h >= DRY))

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        return {"velocity": u[..., 1] / u[..., 0]}

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        zero = 0 * next(iter(readings.values()))
        h = readings.get("depth", zero + 1)
        return vsrx.join(h, readings.get("discharge", h * readings.get("velocity", zero)))

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        h, q = u.split(1, -1)
        v, c = q / h, (self.gravity * h).sqrt()
        return v - c, v + c

    def exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        """A shock or a fan to each side of a middle state."""
        if (speed := rays(initial, ends, t, x)) is None or initial.states[:, 0].min() <= DRY:
            return None
        g, (left, right) = self.gravity, [(h, q / h) for h, q in initial.states]

        def slowing(middle: float, h: float) -> float:
            """The velocity lost across a left-going wave from depth h."""
            if middle <= h:
                return float(2 * (np.sqrt(g * middle) - np.sqrt(g * h)))
            return float((middle - h) * np.sqrt(g / 2 * (1 / middle + 1 / h)))

        depth = root(lambda d: slowing(d, left[0]) + slowing(d, right[0]) + right[1] - left[1], max(left[0], right[0]))
        if depth is None:
            return None
        velocity = left[1] - slowing(depth, left[0])

        def side(h: float, v: float, sign: int) -> np.ndarray:
            """The left wave, or the right one in a mirror."""
            ray, v = sign * speed, sign * v
            if depth > h:
                d = np.where(ray < v - np.sqrt(g / 2 * depth * (1 + depth / h)), h, depth)
                return np.stack([d, d * np.where(d == h, sign * v, velocity)], -1)
            c = ((v + 2 * np.sqrt(g * h) - ray) / 3).clip(np.sqrt(g * depth), np.sqrt(g * h))
            return np.stack([c * c / g, sign * c * c / g * (v + 2 * (np.sqrt(g * h) - c))], -1)

        return np.where((speed < velocity)[..., None], side(*left, 1), side(*right, -1))
