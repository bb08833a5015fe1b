"""A DeepXDE geometry as data, which is how a recipe gives it and a run folder keeps it."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from vsrx.base import limits
from vsrx.base.components import Settings
from vsrx.geometry.backend import deepxde, polygon

Pair = tuple[float, float]
PRIMITIVES = ("interval", "rectangle", "disk", "polygon")
TRACED = 80  # nodes each way, on which the outline of a geometry of any other class is found


class Geometry(Settings):
    """One shape, in metres if the data have units. It is joined with others, then cut by them, in the order below."""

    interval: Pair | None = None
    """From and to."""
    rectangle: tuple[Pair, Pair] | None = None
    """Two opposite corners."""
    disk: Pair | None = None
    """Its centre."""
    radius: PositiveFloat | None = None
    """Of a disk."""
    polygon: Annotated[list[Pair], Field(min_length=3, max_length=limits.CORNERS)] | None = None
    """Its corners in order."""
    name: str | None = None
    """Of its edge, for `boundaries`. An outermost rectangle with none has `left`, `right`, `bottom` and `top`."""
    plus: list[Geometry] = []
    """Shapes to add."""
    minus: list[Geometry] = []
    """Shapes to take away."""
    within: list[Geometry] = []
    """Shapes outside which nothing is kept."""
    parts: dict[str, Annotated[list[Pair], Field(min_length=2)]] = {}
    """Further names for stretches of the boundary, each as a line through some places on it."""

    @model_validator(mode="before")
    @classmethod
    def _from_deepxde(cls, value: Any) -> Any:
        return described(value) if hasattr(value, "bbox") else value

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        given = [name for name in PRIMITIVES if getattr(self, name)]
        if len(given) > 1 or not (given or self.plus):
            raise ValueError(f"needs just one of {', '.join(PRIMITIVES)}")
        if bool(self.disk) != bool(self.radius):
            raise ValueError("a disk needs its centre under `disk`, and a `radius`")
        if len({bool(shape.interval) for shape in self.primitives()}) > 1:
            raise ValueError("an interval cannot be combined with a shape in a plane")
        if self.polygon and self.polygon[0] == self.polygon[-1]:
            self.polygon.pop()
        if self.polygon and _crosses_itself(np.array(self.polygon)):
            raise ValueError("the polygon's sides cross, or it has no area. Give its corners in order.")
        if not (np.diff(self.box, axis=0) > 0).all():
            raise ValueError("has no extent")
        if self.box.shape[1] == 1 and self._has_gaps():
            raise ValueError("is several intervals that do not meet, or none. Train on each by itself.")
        return self

    def primitives(self) -> Iterator[Geometry]:
        if self.interval or self.rectangle or self.disk or self.polygon:
            yield self
        for other in (*self.plus, *self.minus, *self.within):
            yield from other.primitives()

    @property
    def box(self) -> np.ndarray:
        """(2, dimensions): its lowest and highest corners."""
        around = np.add(self.disk, [[-self.radius], [self.radius]]) if self.disk and self.radius else None
        own = self.rectangle or self.polygon or (np.c_[self.interval,] if self.interval else around)
        corners = np.concatenate([*([] if own is None else [own]), *(other.box for other in self.plus)])
        boxes = np.array([[corners.min(0), corners.max(0)], *(other.box for other in self.within)])
        return np.array([boxes[:, 0].max(0), boxes[:, 1].min(0)])

    def span(self) -> Pair:
        """Of an interval, after any cuts."""
        ends, kept = self._pieces()
        return float(ends[:-1][kept][0]), float(ends[1:][kept][-1])

    def _pieces(self) -> tuple[np.ndarray, np.ndarray]:
        ends = np.unique([shape.interval or () for shape in self.primitives()])
        middles = (ends[1:] + ends[:-1]) / 2
        return ends, self._combined(
            lambda shape: np.searchsorted(np.sort(shape.interval or ()), middles) == 1, np.greater
        )

    def _has_gaps(self) -> bool:
        return int(np.diff(self._pieces()[1], prepend=False, append=False).sum()) != 2

    def built(self, origin: np.ndarray, unit: float) -> Any:
        """As DeepXDE's, in scaled coordinates: it holds float32, which a map's would not survive."""
        return self._combined(lambda shape: shape.primitive(origin, unit), operator.sub)

    def primitive(self, origin: np.ndarray, unit: float) -> Any:
        """Its own shape, without the others."""
        geometry = deepxde().geometry
        if self.disk and self.radius:
            return geometry.Disk((self.disk - origin) / unit, self.radius / unit)
        corners = ((self.rectangle or self.polygon or ()) - origin) / unit
        if self.rectangle:
            return geometry.Rectangle(corners.min(0), corners.max(0))
        # It would refuse three corners, or a rectangle's four. One more along a side changes nothing else.
        return polygon()(np.vstack([corners, (corners[0] + corners[-1]) / 2]) if len(corners) < 5 else corners)

    def _combined(self, made: Callable[[Geometry], Any], less: Callable[[Any, Any], Any]) -> Any:
        plus, minus, within = (
            [one._combined(made, less) for one in some] for some in (self.plus, self.minus, self.within)
        )
        own = [made(self)] if next(self.primitives()) is self else []
        return reduce(operator.and_, within, reduce(less, minus, reduce(operator.or_, own + plus)))


def _crosses_itself(corners: np.ndarray) -> bool:
    starts = corners @ [1, 1j]
    sides = np.roll(starts, -1) - starts
    before, after = ((sides[:, None].conj() * (ends - starts[:, None])).imag for ends in (starts, np.roll(starts, -1)))
    parted = before * after < 0
    return bool((parted & parted.T).any() or not before.any() or not sides.all())


def described(geometry: Any) -> dict[str, Any]:
    """A DeepXDE geometry, as the keys of `Geometry`."""

    def plain(*values: Any) -> Any:
        return np.array(values, "float32").astype(str).astype(float).tolist()  # as they were typed

    match type(geometry).__name__, geometry.dim:
        case "Interval", _:
            return {"interval": (geometry.l, geometry.r)}
        case "Rectangle" | "Hypercube", 2:
            return {"rectangle": plain(geometry.xmin, geometry.xmax)}
        case "Disk" | "Hypersphere", 2:
            return {"disk": plain(*geometry.center), "radius": geometry.radius}
        case "Triangle", _:
            return {"polygon": plain(geometry.x1, geometry.x2, geometry.x3)}
        case "Polygon", _:
            return {"polygon": plain(*geometry.vertices)}
        case "CSGUnion", _:
            return {"plus": [described(geometry.geom1), described(geometry.geom2)]}
        case ("CSGDifference" | "CSGIntersection") as kind, _:
            first, key = described(geometry.geom1), "minus" if kind == "CSGDifference" else "within"
            return first | {key: [*first.get(key, ()), described(geometry.geom2)]}
        case _, 2:
            return _traced(geometry)
    raise ValueError(f"a {type(geometry).__name__} in {geometry.dim} dimensions is neither an interval nor in a plane")


def _traced(geometry: Any) -> dict[str, Any]:
    """Polygons whose corners lie on its edge."""
    import contourpy

    wider = (
        np.array(geometry.bbox, float) + np.array([[-0.5], [0.5]]) * geometry.diam
    )  # an ellipse overruns its own box
    probes = np.stack(np.meshgrid(*np.linspace(wider[0], wider[1], 8 * TRACED).T), -1).reshape(-1, 2)
    low, high = np.quantile(probes[geometry.inside(probes).ravel()], [0, 1], axis=0)
    step = (high - low) / (TRACED - 4)
    x, y = (low + step * (np.arange(TRACED)[:, None] - 1.5)).T
    inside = geometry.inside(np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)).reshape(TRACED, TRACED)
    found = []
    for points, offsets in zip(
        *contourpy.contour_generator(x, y, 1.0 * inside, fill_type="OuterOffset").filled(0.5, 2), strict=True
    ):
        reach = step / 2 * (abs((points - low) / step - ((points - low) / step).round()) < 0.25)  # to its two nodes
        edge = points + reach * (2 * crossing(geometry.inside, points - reach, points + reach)[:, None] - 1)
        outer, *holes = ({"polygon": ring[:-1].tolist()} for ring in np.split(edge, offsets[1:-1]))
        found.append(outer | {"minus": holes})
    return {"plus": found}


def crossing(inside: Callable[[np.ndarray], np.ndarray], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How far along each of some lines that cross an edge it lies, from 0 to 1."""
    first, shares = inside(starts), np.full(len(starts), 0.5)
    for halving in range(2, 18):
        shares += np.where(inside(starts + shares[:, None] * (ends - starts)) == first, 1, -1) / 2**halving
    return shares
