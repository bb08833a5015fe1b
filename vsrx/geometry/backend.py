"""The only module that imports DeepXDE."""

import contextlib
import io
import os
import random
import threading
from functools import cache
from typing import Any

import numpy as np

from vsrx.base.process import own_environment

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


def random_points(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform in a geometry, or the unit interval if that is None, times a unit of time.

    `GeometryXTime` draws on NumPy's global generator, which is left as it was.
    """
    with _global_generator:
        geometry, saved = deepxde().geometry, np.random.get_state()
        try:
            np.random.seed(rng.integers(2**32))
            whole = geometry.GeometryXTime(space or geometry.Interval(0, 1), geometry.TimeDomain(0, 1))
            return np.asarray(whole.random_points(count, random="pseudo"))
        finally:
            np.random.set_state(saved)


@cache
def polygon() -> type:
    """DeepXDE's `Polygon`, but for two methods that take cross products in a plane, which NumPy no longer has."""
    from matplotlib.path import Path

    class Polygon(deepxde().geometry.Polygon):  # type: ignore[misc]
        def inside(self, x: np.ndarray) -> np.ndarray:
            return Path(self.vertices).contains_points(x)

        def boundary_normal(self, x: np.ndarray) -> np.ndarray:
            """That of the nearest side, and none at a corner."""
            along = (x[:, None] - self.vertices) @ [1, 1j] / -(sides := self.segments @ [1, 1j])
            side = (abs(along - along.real.clip(0, 1)) * abs(sides)).argmin(1)
            return np.asarray(
                self.normal[side] * (abs(along[np.arange(len(x)), side].real - 0.5) < 0.5 - 1e-4)[:, None]
            )

    return Polygon
