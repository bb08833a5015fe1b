"""A region of the plane, with the named parts of its boundary. Places are (N, 2), as (x, y) in SI units."""

import contextlib
import io
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from vsrx.base.errors import InputError
from vsrx.geometry.backend import random_points
from vsrx.geometry.shapes import Geometry

SIDES = ("left", "right", "bottom", "top")
REST = "rest"  # the name of whatever has no other
SPACING = 1e-3  # of the longer side, between points of the outline
ROUNDING = 2e-5  # of it: how far out a place may be, and still be on the edge
ON_LINE = 5e-3  # of it: how far the boundary may be from a line that names it
ACROSS = 0.5  # the sine of the angle by which it may turn from that line


class Outline(NamedTuple):
    """Evenly spaced along each shape's edge."""

    places: np.ndarray
    normals: np.ndarray  # outward
    part: np.ndarray  # the name of each


@dataclass(frozen=True)
class Region:
    geometry: Geometry
    joined: tuple[bool, bool] = (False, False)  # whether it is periodic in x, and in y

    @cached_property
    def box(self) -> np.ndarray:
        return self.geometry.box

    @cached_property
    def spans(self) -> list[tuple[float, float]]:
        """In x and in y."""
        return [(low, high) for low, high in self.box.T.tolist()]

    @cached_property
    def size(self) -> float:
        """The longer side of its box."""
        return float(np.ptp(self.box, axis=0).max())

    @cached_property
    def _built(self) -> Any:
        return self.geometry.built(self.box[0], self.size)

    def inside(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(self._built.inside((places - self.box[0]) / self.size)).ravel()

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Inside or on the edge, give or take the rounding of a printed number."""
        found = self.inside(places)
        for nudge in ROUNDING * self.size * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]):
            found[~found] = self.inside(places[~found] + nudge) if not found.all() else []
        return found

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform points (count, 3) of it and a span of time, on the unit cube."""
        points = random_points(self._built, count, rng)
        return np.asarray(points / np.append(np.ptp(self.box, axis=0) / self.size, 1).astype(points.dtype))

    @cached_property
    def parts(self) -> list[str]:
        return list(dict.fromkeys(self.outline.part.tolist()))

    @cached_property
    def outline(self) -> Outline:
        """Where it is joined, it has none."""
        pieces = [self._edge(shape) for shape in self.geometry.primitives()]
        places, normals, names = map(np.concatenate, zip(*pieces, strict=True))
        behind, ahead = (self.inside(places + sign * ROUNDING * self.size * normals) for sign in (-1, 1))
        if not (kept := behind != ahead).any():
            raise InputError("domain.geometry: nothing is left of it")
        for axis in np.flatnonzero(self.joined):
            at_side = abs(places[:, axis, None] - self.box[:, axis]).min(1) < ROUNDING * self.size
            kept &= ~(at_side & (abs(normals[:, axis]) > 0.999))
        for name, line in self.geometry.parts.items():
            if not (own := kept & (_distances(places, normals, np.array(line)) < ON_LINE * self.size)).any():
                raise InputError(f"domain.geometry.parts.{name} does not lie along the boundary")
            names[own] = name
        return Outline(places[kept], (normals * np.where(behind, 1, -1)[:, None])[kept], names[kept])

    def _edge(self, shape: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        built = shape.primitive(self.box[0], self.size)
        length = 2 * np.pi * built.radius if shape.disk else built.perimeter
        with contextlib.redirect_stdout(io.StringIO()):  # where it warns of corners, and of giving more points
            points = built.uniform_boundary_points(int(np.clip(length / SPACING, 32, 100 / SPACING)))
            normals = built.boundary_normal(points).astype(float)
        smooth = (abs(np.linalg.norm(normals, axis=1) - 1) < 1e-3) & (not shape.rectangle or (normals == 0).any(1))
        points, normals = points[smooth], normals[smooth]
        names = np.full(len(points), shape.name or REST, object)
        if shape is self.geometry and shape.rectangle and not shape.name:
            names[:] = np.array(SIDES)[2 * (normals[:, 1] != 0) + (normals.sum(1) > 0)]
        return self.box[0] + self.size * points.astype(float), normals, names


def _distances(places: np.ndarray, normals: np.ndarray, line: np.ndarray) -> np.ndarray:
    """To a line through some places, whose ends are square. An edge that runs across it, as round a corner, is far."""
    found = np.full(len(places), np.inf)
    for start, end in pairwise(line @ [1, 1j]):
        if length := abs(end - start):
            along, facing = ((places @ [1, 1j] - start) / (end - start), normals @ [1, 1j] * length / (end - start))
            beside = (abs(along.real - 0.5) <= 0.501) & (abs(facing.real) < ACROSS)
            found = np.minimum(found, np.where(beside, abs(along.imag) * length, np.inf))
    return found
