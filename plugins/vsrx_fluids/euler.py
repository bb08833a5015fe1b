"""The Euler equations of an ideal gas, for density rho, momentum m = rho v and energy E:

rho_t + m_x = 0,   m_t + (m v + p)_x = 0,   E_t + ((E + p) v)_x = 0,   p = (gamma - 1) (E - m v / 2)

In a plane, the gas carries its velocity across x along with it, and that counts in its kinetic energy.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np

import vsrx
from vsrx_fluids.riemann import rays, root

if TYPE_CHECKING:
    from torch import Tensor

VACUUM = 1e-12


def _dot(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    return a[0] * b[0] if len(a) == 1 else a[0] * b[0] + a[1] * b[1]


class Euler(vsrx.Flux):
    """An ideal gas."""

    components: ClassVar = ("density", "momentum", "energy")
    primitives: ClassVar = ("density", "velocity", "pressure")
    units: ClassVar = {
        "density": "kg/m^3",
        "momentum": "kg/m^2/s",
        "energy": "J/m^3",
        "velocity": "m/s",
        "pressure": "Pa",
    }
    directed: ClassVar = ("momentum",)
    vectors: ClassVar = ("momentum", "velocity")
    convex: ClassVar = True
    gamma: Annotated[float, vsrx.Parameter(1, 3)] = 1.4
    """The ratio of specific heats."""

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        (_, m, *across, energy), (v, p) = u.unbind(-1), self._velocity_and_pressure(u)
        return vsrx.join(m, m * v + p, *(n * v for n in across), (energy + p) * v)

    def admit(self, u: Tensor) -> Tensor:
        density, *momenta, energy = u.unbind(-1)
        rho = density.clamp(min=VACUUM)
        least = (
            _dot(momenta, momenta) * (density >= VACUUM) / rho * 0.50001 + VACUUM
        )  # a margin that rounding can't eat
        return vsrx.join(rho, *(m * (density >= VACUUM) for m in momenta), energy.maximum(least))

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.primitives[1:], (*self._velocities(u), self._velocity_and_pressure(u)[1]), strict=True))

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        zero = 0 * next(iter(readings.values()))
        rho, names = readings.get("density", zero + 1), zip(self.components[1:-1], self.primitives[1:-1], strict=True)
        momenta = [readings.get(m, rho * readings.get(v, zero)) for m, v in names]
        energy = readings.get("pressure", rho) / (self.gamma - 1) + _dot(momenta, momenta) / rho / 2
        return vsrx.join(rho, *momenta, readings.get("energy", energy))

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        v, p = self._velocity_and_pressure(u)
        c = (self.gamma * p / u[..., 0]).sqrt()
        return (v - c)[..., None], (v + c)[..., None]

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """Toro's HLLC, which keeps a contact sharp."""
        slow, fast = self.speeds_between(left, right, point)
        (v, p), (w, q) = self._velocity_and_pressure(left), self._velocity_and_pressure(right)
        into_left, into_right = left[..., 0] * (slow[..., 0] - v), right[..., 0] * (fast[..., 0] - w)
        contact = (q - p + into_left * v - into_right * w) / (into_left - into_right)
        pressure, ahead = p + into_left * (contact - v), (contact >= 0)[..., None]
        u, wave = left.where(ahead, right), slow.clamp(max=0).where(ahead, fast.clamp(min=0))
        outer, contact = self.flux(u, point), contact[..., None]
        work = vsrx.join(0 * pressure, pressure, *[0 * pressure] * (u.shape[-1] - 3), pressure * contact[..., 0])
        return outer + wave * (contact * u - outer + work) / (wave - contact).where(wave != 0, 1)

    def waves(self, u: Tensor, jump: Tensor) -> Tensor:
        """The changes of density across the sound wave that goes left, the contact, and the one that goes right; and in
        a plane, the shear."""
        (rho, *momenta, energy), velocities, c = jump.unbind(-1), self._velocities(u), self._sound(u)
        slip, *shear = (m - v * rho for m, v in zip(momenta, velocities, strict=True))
        kinetic = _dot(velocities, [m - v * rho / 2 for m, v in zip(momenta, velocities, strict=True)])
        sound, slip = (self.gamma - 1) * (energy - kinetic) * (1 / c) ** 2, slip * (1 / c)
        return vsrx.join((sound - slip) / 2, rho - sound, (sound + slip) / 2, *shear)

    def jump(self, u: Tensor, waves: Tensor) -> Tensor:
        (left, contact, right, *shear), velocities, c = waves.unbind(-1), self._velocities(u), self._sound(u)
        rho, slips = left + contact + right, list(zip(velocities, [c * (right - left), *shear], strict=True))
        kinetic = _dot(velocities, [v * rho / 2 + slip for v, slip in slips])
        return vsrx.join(
            rho, *(v * rho + slip for v, slip in slips), kinetic + c * c * (left + right) / (self.gamma - 1)
        )

    def _velocities(self, u: Tensor) -> list[Tensor]:
        rho, *momenta, _ = u.unbind(-1)
        return [m / rho for m in momenta]

    def _sound(self, u: Tensor) -> Tensor:
        return (self.gamma * self._velocity_and_pressure(u)[1] / u[..., 0]).clamp(min=VACUUM).sqrt()

    def _velocity_and_pressure(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The first along x."""
        (_, *momenta, energy), velocities = u.unbind(-1), self._velocities(u)
        return velocities[0], (self.gamma - 1) * (energy - _dot(momenta, velocities) / 2)

    def exact(
        self, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
    ) -> np.ndarray | None:
        """A shock or a fan to each side of a contact."""
        if (speed := rays(initial, ends, t, x)) is None:
            return None
        g = self.gamma
        left, right = [(rho, m / rho, (g - 1) * (energy - m * m / rho / 2)) for rho, m, energy in initial.states]
        mu, power = (g - 1) / (g + 1), (g - 1) / (2 * g)

        def slowing(middle: float, rho: float, _: float, p: float) -> float:
            """The velocity lost across a left-going wave."""
            if middle <= p:
                return float(2 / (g - 1) * np.sqrt(g * p / rho) * ((middle / p) ** power - 1))
            return float((middle - p) * np.sqrt((1 - mu) / rho / (middle + mu * p)))

        pressure = root(lambda p: slowing(p, *left) + slowing(p, *right) + right[1] - left[1], max(left[2], right[2]))
        if pressure is None:
            return None
        velocity = left[1] - slowing(pressure, *left)

        def side(rho: float, v: float, p: float, sign: int) -> np.ndarray:
            """The left wave, or the right one in a mirror."""
            ray, c, ratio = sign * speed, np.sqrt(g * p / rho), pressure / p
            if ratio > 1:
                ahead = ray < sign * v - c * np.sqrt(1 + (g + 1) / (2 * g) * (ratio - 1))
                behind = (rho * (ratio + mu) / (mu * ratio + 1), velocity, pressure)
                d, w, q = (np.where(ahead, a, b) for a, b in zip((rho, v, p), behind, strict=True))
            else:
                sound = (1 - mu + mu * (sign * v - ray) / c).clip(ratio**power, 1)  # over the undisturbed sound speed
                d, w, q = (
                    rho * sound ** (2 / (g - 1)),
                    v + sign * 2 * c / (g - 1) * (1 - sound),
                    p * sound ** (1 / power),
                )
            return np.stack([d, d * w, q / (g - 1) + d * w * w / 2], -1)

        return np.where((speed < velocity)[..., None], side(*left, 1), side(*right, -1))
