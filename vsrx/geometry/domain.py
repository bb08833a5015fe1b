"""The space-time domain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vsrx.geometry.backend import random_points
from vsrx.geometry.graph import Graph
from vsrx.geometry.region import Region

if TYPE_CHECKING:
    from torch import Tensor


def inside(values: Any, span: tuple[Any, Any]) -> Any:
    """Whether each is in a span, give or take the rounding of a printed number."""
    return abs(values - sum(span) / 2) <= (0.5 + 1e-5) * (span[1] - span[0])


def places_of(points: Any) -> Any:
    """Of points (..., axes): (...) on a line, and (..., 2) in a plane."""
    return points[..., 0] if points.shape[-1] == 2 else points[..., :-1]


@dataclass(frozen=True)
class Domain:
    """An interval or a region of the plane, and a span of time, in SI units. A point is (x, t) or (x, y, t).

    Training sees its box as the unit square or cube.
    """

    x: tuple[float, float]
    t: tuple[float, float]
    periodic: bool = False  # of an interval
    graph: Graph | None = None  # if x is the axis on which a graph's links lie
    region: Region | None = None

    @classmethod
    def over(cls, region: Region, t: tuple[float, float]) -> Self:
        return cls(region.spans[0], t, region=region)

    @property
    def spans(self) -> list[tuple[float, float]]:
        """Of each axis of a point."""
        return [*(self.region.spans if self.region else [self.x]), self.t]

    @property
    def joined(self) -> tuple[bool, ...]:
        """Whether each axis of space is periodic."""
        return self.region.joined if self.region else (self.periodic,)

    @property
    def length(self) -> float:
        """In a plane, of the box's longer side."""
        return self.region.size if self.region else self.x[1] - self.x[0]

    @property
    def duration(self) -> float:
        return self.t[1] - self.t[0]

    def unit(self, points: np.ndarray) -> np.ndarray:
        """Points (N, axes) on the unit box, computed in float64: Unix times do not survive float32."""
        low, high = np.array(self.spans).T
        return np.asarray((points - low) / (high - low))

    def to_unit(self, points: Tensor) -> Tensor:
        origin, size = self._box(points)
        return (points - origin) / size

    def from_unit(self, points: Tensor) -> Tensor:
        origin, size = self._box(points)
        return origin + size * points

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform points (count, axes) of the domain on the unit box, from DeepXDE's `GeometryXTime`."""
        return self.region.sample(count, rng) if self.region else random_points(None, count, rng)

    def _box(self, like: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        # Filled on the device, since a copy from the host would stall a GPU.
        box = [like.new_full((), v) for low, high in self.spans for v in (low, high - low)]
        return torch.stack(box[::2]), torch.stack(box[1::2])
