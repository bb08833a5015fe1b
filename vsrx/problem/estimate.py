"""Estimates: fields that answer points, and describe themselves for saving."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from vsrx.base.errors import TrainingError
from vsrx.base.process import own_torch
from vsrx.geometry.cells import grid_shape, interpolate, nodes
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.laws.optional import Reconciling
from vsrx.problem.measurement import Field

MOST_NODES = 1_000_000  # of an estimate that is kept as a grid
NORMAL_90 = 1.645  # standard deviations
Resolution = tuple[float, float] | None  # steps in t and x that show an estimate's detail


class Estimate:
    """Only `at` must be written. The estimate is then saved as a grid."""

    estimator: ClassVar[str] = ""  # whose `restore` reads `describe`, if that is written too
    banded = False  # whether its spreads are standard deviations of its error, and so give a band as they are
    stacks = 1  # answers, each of which refines the one before

    def __init__(self, flux: Flux, domain: Domain, resolution: Resolution = None) -> None:
        self.flux, self.domain = flux, domain  # the flux has its learned parameters
        self.resolution = resolution or (domain.duration / 400, domain.length / 500)
        self.history: list[dict[str, Any]] = []
        self.events: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []  # sentences on what was decided
        self.method, self.seconds = "", 0.0  # the name of what made it, if it is a peer, and how long that took
        self.learned: dict[str, dict[str, Any]] = {}  # by parameter: `bounds`; any `draws` of it, and their `bias`
        self.basis: dict[str, Estimate] = {}  # those that it builds on, by name; validation scores them beside it

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        """Each of the flux's quantities (N,) at points (N, 2), and optionally "<quantity> spread"."""
        raise NotImplementedError

    def __call__(self, points: np.ndarray, stack: int = -1) -> dict[str, np.ndarray]:
        with own_torch(), torch.no_grad():
            return _finite({name: v.cpu().double().numpy() for name, v in self.at(points, stack).items()})

    def estimated(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The quantities from which the rest follow."""
        return self(points)

    @cached_property
    def gridded(self) -> "Gridded":
        times, places = grid_shape(self.domain, self.resolution, MOST_NODES)
        values = self.estimated(nodes(np.linspace(*self.domain.t, times), np.linspace(*self.domain.x, places)))
        grid = torch.tensor(np.stack([*values.values()])).view(-1, times, places)
        return Gridded(self.flux, self.domain, list(values), grid, self.resolution)

    def describe(self) -> dict[str, Any]:
        """As tensors and JSON values."""
        return {"names": self.gridded.names, "values": self.gridded.values, "resolution": self.resolution}


class Pointwise(Estimate):
    """A function that gives some quantities. They are kept physical, and the flux gives the others."""

    def __init__(self, flux: Flux, domain: Domain, function: Field, resolution: Resolution = None) -> None:
        super().__init__(flux.on(torch.empty(0, dtype=torch.float64, device="cpu")), domain, resolution)
        self.function = function

    def estimated(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return _finite(self.function(points))

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        given = {name: torch.tensor(v, dtype=torch.float64) for name, v in self.function(points).items()}
        own = physical(self.flux, given)
        where = torch.tensor(points)
        read = self.flux.read(self.flux.admit(self.flux.state(own, where)), where)
        levelled = (self.flux.components[0], *self.flux.levels) if set(self.flux.levels) & set(own) else ()
        return read | given | own | {name: read[name] for name in levelled}


class Gridded(Pointwise):
    """Values (names, times, places) on a grid that spans the domain, and bilinear between its nodes."""

    def __init__(
        self, flux: Flux, domain: Domain, names: list[str], values: Tensor, resolution: Resolution = None
    ) -> None:
        self.names, self.values, self.gridded = names, values.float(), self
        super().__init__(flux, domain, self._between_nodes, resolution)

    def _between_nodes(self, points: np.ndarray) -> dict[str, np.ndarray]:
        values = interpolate(self.values, torch.tensor(self.domain.unit(points)).float())
        return dict(zip(self.names, values.T.numpy(), strict=True))


def physical(flux: Flux, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """The flux's quantities among some values that were estimated apart, within their limits and consistent."""
    values = {name: v.clamp(*flux.limits(name)) for name, v in values.items() if name in flux.quantities()}
    return flux.reconcile(values) if isinstance(flux, Reconciling) else values


def _finite(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name, v in values.items():
        if not (finite := np.isfinite(v)).all():
            raise TrainingError(f"the estimated {name} is not a number at {(~finite).mean():.0%} of the points")
    return values
