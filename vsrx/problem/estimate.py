"""Estimates: fields that answer points, and describe themselves for saving."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from vsrx.base.errors import InputError, TrainingError
from vsrx.base.process import own_torch
from vsrx.geometry.cells import grid_shape, interpolate, nodes
from vsrx.geometry.cut import centres_of, shape_of
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.laws.optional import Reconciling
from vsrx.laws.profiles import Knots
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
        self.kinks = np.empty(0)  # places where it has a corner, as at a sensor, which a saved grid keeps
        self.history: list[dict[str, Any]] = []
        self.events: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []  # sentences on what was decided
        self.method, self.seconds = "", 0.0  # the name of what made it, if it is a peer, and how long that took
        self.learned: dict[str, dict[str, Any]] = {}  # by parameter: `bounds`; any `draws` of it, and their `bias`

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        """Each of the flux's quantities (N,) at points (N, 2), and optionally "<quantity> spread"."""
        raise NotImplementedError

    def __call__(self, points: np.ndarray, stack: int = -1) -> dict[str, np.ndarray]:
        with own_torch(), torch.no_grad():
            return _finite({name: v.cpu().double().numpy() for name, v in self.at(points, stack).items()})

    def module(self, stack: int) -> nn.Module:
        """`at` as a module of its own, on points (N, axes) of the unit box. One that is saved as a grid needs none."""
        raise InputError(f"the estimator {self.estimator!r} gives no torch module, so it cannot be exported")

    def estimated(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The quantities from which the rest follow."""
        return self(points)

    @cached_property
    def gridded(self) -> Gridded:
        """On even nodes, which on a graph are even along each link."""
        return self._sampled(np.empty(0))

    def describe(self) -> dict[str, Any]:
        """As tensors and JSON values."""
        return (self._sampled(self.kinks) if len(self.kinks) else self.gridded).describe()

    def _sampled(self, kinks: np.ndarray) -> Gridded:
        """On a grid whose inner places have moved to any kinks that are nearest to them."""
        times, count = grid_shape(self.domain, self.resolution, MOST_NODES)
        if region := self.domain.region:
            values = self.estimated(nodes(np.linspace(*self.domain.t, times), centres_of(region, count)))
            grid = torch.tensor(np.stack([*values.values()])).view(-1, times, *shape_of(region, count))
            return Gridded(self.flux, self.domain, list(values), grid, self.resolution)
        x, nearest = (
            np.linspace(*self.domain.x, count),
            np.rint((kinks - self.domain.x[0]) / self.domain.length * (count - 1)),
        )
        inner = (nearest > 0) & (nearest < count - 1)
        x[nearest[inner].astype(int)] = kinks[inner]
        x = self.domain.graph.places(x[1] - x[0]) if self.domain.graph and not len(kinks) else x
        values = self.estimated(nodes(np.linspace(*self.domain.t, times), x))
        grid = torch.tensor(np.stack([*values.values()])).view(-1, times, len(x))
        return Gridded(
            self.flux,
            self.domain,
            list(values),
            grid,
            self.resolution,
            x.tolist() if inner.any() or self.domain.graph else None,
        )


class Pointwise(Estimate):
    """A function that gives some quantities. They are kept physical, and the flux gives the others."""

    def __init__(self, flux: Flux, domain: Domain, function: Field, resolution: Resolution = None) -> None:
        super().__init__(flux.on(torch.empty(0, dtype=torch.float64, device="cpu")), domain, resolution)
        self.function = function

    def estimated(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return _finite(self.function(points))

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        given = {name: torch.tensor(v, dtype=torch.float64) for name, v in self.function(points).items()}
        return _completed(self.flux, given, torch.tensor(points))


class Gridded(Pointwise):
    """Values (names, times, places) on a grid that spans the domain, and bilinear between its nodes.

    In a plane they are (names, times, rows, columns), at the centres of equal cells.
    """

    def __init__(
        self,
        flux: Flux,
        domain: Domain,
        names: list[str],
        values: Tensor,
        resolution: Resolution = None,
        places: list[float] | None = None,  # if they are not even
    ) -> None:
        self.names, self.values, self.places = names, values.float(), places
        super().__init__(flux, domain, self._between_nodes, resolution)
        if places is None:
            self.gridded = self

    def describe(self) -> dict[str, Any]:
        return {"names": self.names, "values": self.values, "resolution": self.resolution, "places": self.places}

    def module(self, stack: int) -> GridField:
        return GridField(self)

    @cached_property
    def _field(self) -> GridField:
        return GridField(self)

    def _between_nodes(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {name: v.numpy() for name, v in self._field.given(torch.tensor(self.domain.unit(points))).items()}


class GridField(nn.Module):
    grid: Tensor

    def __init__(self, gridded: Gridded) -> None:
        super().__init__()
        self.flux, self.domain, self.names, self.evening = gridded.flux, gridded.domain, gridded.names, None
        self.register_buffer("grid", gridded.values)
        if gridded.places:
            places = (np.array(gridded.places) - self.domain.x[0]) / self.domain.length
            self.evening = Knots(at=places.tolist(), values=np.linspace(0, 1, len(places)).tolist())

    def given(self, unit: Tensor) -> dict[str, Tensor]:
        even = torch.stack([self.evening.of(unit[:, 0]), unit[:, 1]], -1) if self.evening else unit
        return dict(zip(self.names, interpolate(self.grid, even.to(self.grid.dtype)).unbind(-1), strict=True))

    def forward(self, unit: Tensor) -> dict[str, Tensor]:
        return _completed(self.flux.on(unit), self.given(unit), self.domain.from_unit(unit))


def _completed(flux: Flux, given: dict[str, Tensor], points: Tensor) -> dict[str, Tensor]:
    """Every quantity, from some."""
    own = physical(flux, given)
    read = flux.read(flux.admit(flux.state(own, points)), points)
    levelled = (flux.components[0], *flux.levels) if set(flux.levels) & set(own) else ()
    return read | given | own | {name: read[name] for name in levelled}


def physical(flux: Flux, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """The flux's quantities among some values that were estimated apart, within their limits and consistent."""
    values = {name: v.clamp(*flux.limits(name)) for name, v in values.items() if name in flux.quantities()}
    return flux.reconcile(values) if isinstance(flux, Reconciling) else values


def _finite(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name, v in values.items():
        if not (finite := np.isfinite(v)).all():
            raise TrainingError(f"the estimated {name} is not a number at {(~finite).mean():.0%} of the points")
    return values
