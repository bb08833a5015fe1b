"""The Lighthill-Whitham-Richards model: density_t + Q(density)_x = inflow(x), for a concave diagram Q."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import vsrx

if TYPE_CHECKING:
    from torch import Tensor

UNITS = {"density": "veh/km", "speed": "km/h", "flow": "veh/h"}
CRAWL = 0.05  # m/s; below about this, flow over speed says nothing of density. A law without units is far slower


class Diagram(vsrx.Flux):
    """A fundamental diagram. A subclass writes `speed`."""

    components: ClassVar = ("density",)
    units: ClassVar = UNITS
    extensive: ClassVar = ("density", "flow")
    headline: ClassVar = "speed"
    convex: ClassVar = True

    free_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] = 1.0
    """Speed on an empty road."""
    jam_density: Annotated[float, vsrx.Parameter(0, unit="veh/km")] = 1.0
    """Density at a standstill, over all lanes."""
    inflow: Annotated[tuple[float, ...], vsrx.Parameter(unit="veh/h/km")] = ()
    """Net inflow per length in each reach: ramps, and detectors' bias. Learning it makes a reach of each gap."""
    reaches: Annotated[tuple[float, ...], vsrx.Parameter(unit="m")] = ()
    """The reaches' ends, rising in the direction of travel."""
    width: vsrx.Knots | None = None
    """A factor on all densities and flows along the road, as lanes give. Calibration finds it at each station."""
    pace: vsrx.Knots | None = None
    """The same on all speeds and flows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(min(factor.values) <= 0 for factor in (self.width, self.pace) if factor):
            raise ValueError("width and pace must be positive")

    @property
    def uniform(self) -> bool:
        return self.width is None and self.pace is None

    @property
    def densest(self) -> float:
        return self.jam_density * max(self.width.values) if self.width else self.jam_density

    def scales(self, x: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The width and the pace at places."""
        return self.width.of(x) if self.width else 1.0, self.pace.of(x) if self.pace else 1.0

    def at(self, point: Tensor) -> Self:
        """The diagram at points (..., 2), with parameters (..., 1)."""
        if self.uniform:
            return self
        scales = dict(zip(("veh/km", "km/h"), self.scales(point[..., :1]), strict=True))
        local = {n: getattr(self, n) * scales[p.unit] for n, p in self.parameters().items() if p.unit in scales}
        return self.with_values(local | {"width": None, "pace": None})

    def speed(self, density: Tensor) -> Tensor:
        raise NotImplementedError

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        return u * self.at(point).speed(u)

    def source(self, u: Tensor, point: Tensor) -> Tensor | None:
        if not len(self.inflow):
            return None
        import torch

        edges, inflow = (torch.as_tensor(v, dtype=u.dtype, device=u.device) for v in (self.reaches, self.inflow))
        return torch.nn.functional.pad(inflow, (1, 1))[torch.bucketize(point[..., :1].contiguous(), edges)]

    def admit(self, u: Tensor) -> Tensor:
        return u.clamp(min=0).clamp(max=self.densest)

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        speed = self.at(point).speed(u)[..., 0]
        return {"speed": speed, "flow": u[..., 0] * speed}

    def average(self, values: Mapping[str, Tensor], axis: int) -> dict[str, Tensor]:
        """Speed is averaged over vehicles, not over time: it is the mean flow over the mean density."""
        means, vehicles = super().average(values, axis), values["density"].relu() + 1e-6 * self.jam_density
        return means | {"speed": (values["speed"] * vehicles).sum(axis) / vehicles.sum(axis)}

    def limits(self, quantity: str) -> tuple[float, float]:
        return 0, float(self.densest) if quantity == "density" else float("inf")

    def reconcile(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Density is flow over speed, unless it has an estimate of its own. Where it is uncertain whether a queue has
        arrived, the mean density is well above the ratio of the two means."""
        if {"speed", "flow"} <= values.keys() and "density" not in values:
            speed, crawl = values["speed"], CRAWL if self.free_speed > 100 * CRAWL else 1e-4 * self.free_speed
            standing = crawl * (1 - speed / (20 * crawl)).relu()
            density = (values["flow"] + standing * self.jam_density) / (speed + standing)
            values["density"] = self.admit(density)
            values["flow"] = values["density"] * speed
        return values

    def state(self, readings: Mapping[str, Tensor], point: Tensor) -> Tensor:
        width, pace = self.scales(point[..., 0])
        scales = {"density": width, "speed": pace, "flow": width * pace}
        typical = self.infer({name: v / scales[name] for name, v in readings.items() if name in scales})
        return (typical[..., 0] * width)[..., None]

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        """In a queue, speed tells the density best; in free flow it hardly changes, and the others do."""
        import torch

        speed, density = readings.get("speed"), readings.get("density")
        if density is None and "flow" in readings:
            density = readings["flow"] / (self.free_speed if speed is None else speed.clamp(min=1e-3 * self.free_speed))
        if speed is None:
            assert density is not None
            return density[..., None]
        table = torch.linspace(1, 0, 2001).to(speed) * self.jam_density
        speeds = self.speed(table).cummax(0).values

        def density_at(v: Tensor) -> Tensor:
            above = torch.searchsorted(speeds, v.clamp(max=speeds[-1] * (1 - 1e-6)).contiguous()).clamp(1, 2000)
            share = (v - speeds[above - 1]) / (speeds[above] - speeds[above - 1] + 1e-30)
            return table[above - 1].lerp(table[above], share.clamp(0, 1))

        if density is None:
            return density_at(speed)[..., None]
        free = ((speed / self.free_speed - 0.75) / 0.15).clamp(0, 1)
        return density_at(speed).lerp(density.minimum(density_at(0.75 * speeds[-1:])), free)[..., None]

    def imposable(self) -> tuple[str, ...]:
        return "density", "flow"

    def impose(self, u: Tensor, given: Mapping[str, Tensor], point: Tensor, outward: int) -> Tensor:
        """A flow is what free traffic brings to the entry, or what a queue beyond the exit lets through."""
        if "flow" not in given or len(given) > 1:
            return self.state(given, point)
        import torch

        densities = torch.linspace(0, 1, 4001).to(u) * self.jam_density
        densities = densities.flip(0) if outward > 0 else densities
        flows = (densities * self.speed(densities)).cummax(0).values
        width, pace = self.scales(point[..., 0])
        flow = (given["flow"] / (width * pace)).minimum(flows[-1]).relu()
        above = torch.searchsorted(flows, flow.contiguous()).clamp(min=1)
        share = (flow - flows[above - 1]) / (flows[above] - flows[above - 1])
        return (densities[above - 1].lerp(densities[above], share) * width)[..., None]

    def calibrate(self, observations: vsrx.Observations) -> Self:
        from vsrx_traffic.calibration import calibrate

        return calibrate(self, observations) if self.learn else self

    def determined(self, observations: vsrx.Observations) -> set[str]:
        from vsrx_traffic.calibration import determined

        return determined(self, observations)
