"""The shallow-water equations for depth h and discharge q = h v, over a bed z with Manning's roughness n:

h_t + q_x = 0,   q_t + (q v + g h^2 / 2)_x = -g h z_x - g n^2 v |v| / h^(1/3)

In a plane, the water carries its velocity across x along with it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

import vsrx
from vsrx_fluids.riemann import rays, root

if TYPE_CHECKING:
    from torch import Tensor

FILM = 1e-7  # a depth below which water does not move. Rounding leaves such films on dry land
RESOLVED = 0.005  # of the greatest depth that is read: in less, an estimate's error in discharge swamps the velocity


class ShallowWater(vsrx.Flux):
    """Shallow water, which may run dry, over a bed with friction."""

    components: ClassVar = ("depth", "discharge")
    primitives: ClassVar = ("depth", "velocity")
    directed: ClassVar = ("discharge",)
    vectors: ClassVar = ("discharge", "velocity")
    levels: ClassVar = ("surface",)
    units: ClassVar = {"depth": "m", "discharge": "m^2/s", "velocity": "m/s", "surface": "m"}
    convex: ClassVar = True
    gravity: Annotated[float, vsrx.Parameter(0, unit="m/s^2")] = 9.81
    """g."""
    bed: vsrx.Profile | None = None
    """The bed's height as a profile, in metres; by default level at zero. The surface is this plus the depth."""
    manning: Annotated[float, vsrx.Parameter(0, optional=True)] = 0.0
    """Manning's n, in SI units."""
    dry: NonNegativeFloat | None = None
    """The depth below which the velocity is given as zero; by default 0.5% of the greatest that is read."""
    front: PositiveFloat | None = None
    """The greatest velocity given in water up to ten times as deep; by default the fastest front that the readings
    could set off."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        h, v, *across = self._depth_and_velocity(u)
        q = h * v
        return vsrx.join(q, q * v + self.gravity / 2 * h * h, *(q * w for w in across))

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        h, v, *_ = self._depth_and_velocity(u)
        c = (self.gravity * (h + FILM**2)).sqrt()
        return (v - c)[..., None], (v + c)[..., None]

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """Harten, Lax and van Leer's, with Einfeldt's speeds, which keep a jump sharp and the depth positive."""
        (a, v, *behind), (b, w, *ahead) = self._depth_and_velocity(left), self._depth_and_velocity(right)
        c, d = (self.gravity * (a + FILM**2)).sqrt(), (self.gravity * (b + FILM**2)).sqrt()
        mean, sound = v.lerp(w, d / (c + d)), ((c * c + d * d) / 2).sqrt()
        slow, fast = (v - c).minimum(mean - sound).clamp(max=0), (w + d).maximum(mean + sound).clamp(min=0)
        share, p, q = slow / (slow - fast), a * v, b * w
        momenta = p * v + c * c * a / 2, q * w + d * d * b / 2
        mass, momentum = p.lerp(q - fast * (b - a), share), momenta[0].lerp(momenta[1] - fast * (q - p), share)
        return vsrx.join(
            mass, momentum, *(mass * one.where(mass > 0, other) for one, other in zip(behind, ahead, strict=True))
        )

    def admit(self, u: Tensor) -> Tensor:
        h, *discharges = u.unbind(-1)
        return vsrx.join(h.relu(), *(q * (h > 0) for q in discharges))

    def limits(self, quantity: str) -> tuple[float, float]:
        return 0 if quantity == "depth" else -math.inf, math.inf

    def floor(self, point: Tensor) -> Tensor | None:
        return None if self.bed is None else vsrx.evaluate_at(self.bed, point[..., :-1])[..., None]

    def push(self, near: Tensor, far: Tensor, rise: Tensor) -> Tensor:
        force = self.gravity / 2 * (near[..., 0].relu() + far[..., 0].relu()) * rise[..., 0]
        return vsrx.join(0 * force, force, *[0 * force] * (near.shape[-1] - 2))

    def drag(self, u: Tensor) -> Tensor | None:
        if "manning" not in self.learn and not self.manning:
            return None
        h, *velocities = self._depth_and_velocity(u)
        speed = (reduce(add, (v * v for v in velocities)) + FILM**2).sqrt()
        rate = self.gravity * self.manning**2 * speed * (h + FILM) ** (-4 / 3)
        return vsrx.join(0 * rate, *[rate] * len(velocities))

    def intensive(self, u: Tensor) -> Tensor:
        return vsrx.join(*self._depth_and_velocity(u))

    def _depth_and_velocity(self, u: Tensor) -> tuple[Tensor, ...]:
        depth, *discharges = u.unbind(-1)
        h = depth.relu()
        return h, *(q * h / (h * h + FILM**2) for q in discharges)

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        (h, *velocities), bed = self._depth_and_velocity(u), self.floor(point)
        if self.dry and self.front:
            velocities = [
                v.where(h > 10 * self.dry, v.clamp(-self.front, self.front)) * (h > self.dry) for v in velocities
            ]
        return dict(zip(self.primitives[1:], velocities, strict=True)) | {
            "surface": h if bed is None else h + bed[..., 0]
        }

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        zero = 0 * next(iter(readings.values()))
        h, names = readings.get("depth", zero + 1), zip(self.components[1:], self.primitives[1:], strict=True)
        return vsrx.join(h, *(readings.get(q, h * readings.get(v, zero)) for q, v in names))

    def state(self, readings: Mapping[str, Tensor], point: Tensor) -> Tensor:
        """Between two places the surface is smoother than the depth, so it counts first wherever there is water."""
        if "surface" not in readings:
            return self.infer(readings)
        h = (readings["surface"] - (0 if (bed := self.floor(point)) is None else bed[..., 0])).relu()
        return self.infer({**readings, "depth": h * (readings["depth"] > 0) if "depth" in readings else h})

    def impose(self, u: Tensor, given: Mapping[str, Tensor], point: Tensor, outward: int) -> Tensor:
        """Water that is let in to a channel with too little in it enters at its critical depth.

        It enters straight. With the velocity across that it finds within, an eddy would feed itself.
        """
        h, v, *across = self._depth_and_velocity(u)
        velocities = [v, *(w * (outward * v >= 0) for w in across)]
        if (q := given.get(self.components[1])) is not None and len(given) == 1:
            depth = h.maximum(((-outward * q).relu() ** 2 / self.gravity + FILM**3) ** (1 / 3))
            return vsrx.join(depth, q, *(depth * w for w in velocities[1:]))
        own = {} if {"depth", "surface"} & set(given) else {"depth": h}
        return self.state({**dict(zip(self.primitives[1:], velocities, strict=True)), **own, **given}, point)

    def calibrate(self, observations: vsrx.Observations) -> Self:
        import torch

        read = {name: torch.tensor(observations[name]) for name in observations.quantities}
        points, depths = torch.tensor(observations.points), [name for name in ("depth", "surface") if name in read]
        if self.dry is not None or not depths:
            return self
        h = reduce(torch.fmax, [self.state({name: read[name]}, points)[:, 0] for name in depths]).nan_to_num()
        names = zip(self.components[1:], self.primitives[1:], strict=True)
        v = torch.stack([read.get(v, read.get(q, 0 * h) / h).nan_to_num() for q, v in names]).norm(dim=0)
        deep = h > RESOLVED * h.max()
        if not deep.any():
            return self
        front = (v + 2 * (self.gravity * h).sqrt())[deep].max()
        return self.with_values({"dry": RESOLVED * float(h.max()), "front": self.front or float(front)})

    def exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        """A shock or a fan to each side of a middle state."""
        if (speed := rays(initial, ends, t, x)) is None or self.bed is not None or self.manning:
            return None
        g, (left, right) = self.gravity, [(h, q / h if h else 0.0) for h, q in initial.states]
        if not (left[0] and right[0]):  # Ritter's fan, which runs out onto the dry side
            (h, v), sign = (left, 1) if left[0] else (right, -1)
            c = ((sign * v + 2 * np.sqrt(g * h) - sign * speed) / 3).clip(0, np.sqrt(g * h))
            return np.stack([c * c / g, c * c / g * (v + 2 * sign * (np.sqrt(g * h) - c))], -1)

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
