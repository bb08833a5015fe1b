"""The space-time domain. This is the only module that imports DeepXDE."""

from __future__ import annotations

import contextlib
import io
import os
import random
import threading
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from vsrx.base.process import own_environment
from vsrx.geometry.graph import Graph

if TYPE_CHECKING:
    from torch import Tensor

_global_generator = threading.Lock()


@cache
def deepxde() -> Any:
    """DeepXDE on its torch backend, imported without its prints or its changes to the process."""
    import torch

    device, generator = torch.get_default_device(), random.getstate()
    with own_environment(), contextlib.redirect_stderr(io.StringIO()):
        os.environ["DDE_BACKEND"] = "pytorch"
        os.environ.pop("OMPI_COMM_WORLD_SIZE", None)  # under MPI it insists on Horovod
        import deepxde
    random.setstate(generator)
    if torch.get_default_device() != device:
        torch.set_default_device(None if device.type == "cpu" else device)
    return deepxde


@cache
def unit_square() -> Any:
    geometry = deepxde().geometry
    return geometry.GeometryXTime(geometry.Interval(0, 1), geometry.TimeDomain(0, 1))


def inside(values: Any, span: tuple[Any, Any]) -> Any:
    """Whether each is in a span, give or take the rounding of a printed number."""
    return abs(values - sum(span) / 2) <= (0.5 + 1e-5) * (span[1] - span[0])


@dataclass(frozen=True)
class Domain:
    """An interval of space and of time, in SI units. Training sees it as the unit square, with points as (x, t)."""

    x: tuple[float, float]
    t: tuple[float, float]
    periodic: bool = False
    graph: Graph | None = None  # if x is the axis on which a graph's links lie

    @property
    def length(self) -> float:
        return self.x[1] - self.x[0]

    @property
    def duration(self) -> float:
        return self.t[1] - self.t[0]

    def unit(self, points: np.ndarray) -> np.ndarray:
        """Points (N, 2) on the unit square, computed in float64: Unix times do not survive float32."""
        return np.asarray((points - [self.x[0], self.t[0]]) / [self.length, self.duration])

    def to_unit(self, points: Tensor) -> Tensor:
        origin, size = self._box(points)
        return (points - origin) / size

    def from_unit(self, points: Tensor) -> Tensor:
        origin, size = self._box(points)
        return origin + size * points

    @staticmethod
    def sample(count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform points (count, 2) from DeepXDE's `GeometryXTime`, which draws on NumPy's global generator."""
        with _global_generator:
            square, saved = unit_square(), np.random.get_state()
            try:
                np.random.seed(rng.integers(2**32))
                return np.asarray(square.random_points(count, random="pseudo"))
            finally:
                np.random.set_state(saved)

    def _box(self, like: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        # Filled on the device, since a copy from the host would stall a GPU.
        box = torch.stack([like.new_full((), v) for v in (self.x[0], self.t[0], self.length, self.duration)])
        return box[:2], box[2:]
