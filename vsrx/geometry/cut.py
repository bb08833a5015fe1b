"""Equal cells over a region's box, cut by its edge. They are numbered along x, and then along y.

A cut cell has its true volume, and its faces their true openings. One that is too small for a whole cell's time step is
merged with a neighbour further in. A wall that is thinner than a cell fills those that it passes through.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from vsrx.base import limits
from vsrx.base.errors import InputError
from vsrx.geometry.region import ROUNDING, Outline, Region
from vsrx.geometry.shapes import crossing

FEWEST = 4  # cells along a side
SAMPLES = 8  # each way in a cut cell, for its volume, and half as many along a face
OUTWARD = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # at a cell's four faces


class Lines(NamedTuple):
    """The cells as lines along one axis."""

    openings: Tensor  # (lines, cells + 1, 1): the share of each face that is open
    volumes: Tensor  # (lines, cells, 1), as shares of a whole cell's
    whole: Tensor  # (lines, cells, 1): 1 where a cell may have a slope


class Edge(NamedTuple):
    """The boundary, as a straight piece in each cell that it cuts, and one for each face on the box."""

    cell: np.ndarray
    places: np.ndarray  # (pieces, 2)
    normals: np.ndarray  # (pieces, 2), outward
    lengths: np.ndarray
    part: np.ndarray  # its number in the region's `parts`


def shape_of(region: Region, count: int) -> tuple[int, int]:
    """Along y and x, for nearly square cells with this many along the longer side."""
    columns, rows = (np.ptp(region.box, axis=0) / region.size * count).round().clip(FEWEST).astype(int).tolist()
    return rows, columns


def lattice(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Places (len(y) len(x), 2)."""
    return np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)


def centres_of(region: Region, count: int) -> np.ndarray:
    rows, columns = shape_of(region, count)
    limits.refuse_above(rows * columns, limits.PLANE_CELLS, "cells in the plane", "Use fewer.")
    shares = lattice((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows)
    return np.asarray(region.box[0] + shares * np.ptp(region.box, axis=0))


class CutCells:
    def __init__(self, region: Region, count: int, like: Tensor) -> None:
        self.region, self.count, self.like, self.shape = region, count, like, shape_of(region, count)
        self.widths, self.centres = np.ptp(region.box, axis=0) / self.shape[::-1], centres_of(region, count)
        self._number = np.arange(len(self.centres)).reshape(self.shape)
        beyond = np.stack([np.roll(self._number, (-up, -across), (0, 1)).ravel() for across, up in OUTWARD.tolist()], 1)
        on_box = ((self.centres[beyond] - self.centres[:, None]) * OUTWARD).sum(-1) < 0
        closed = on_box & ~np.repeat(region.joined, 2)

        volumes, openings = self._shares()
        openings *= volumes[:, None] > 0
        openings = np.where(closed, openings, np.minimum(openings, openings[beyond, [1, 0, 3, 2]]))
        volumes *= openings.any(1)
        if not volumes.any():
            raise InputError(f"the geometry is too thin for {count} cells along its longer side. Use more.")
        self.edge = self._edge(openings, closed)
        self.areas = volumes * self.widths.prod()

        group = _groups(volumes, openings, beyond, closed)
        outer = np.stack(
            [np.bincount(group, face) for face in (openings * (closed | (group[beyond] != group[:, None]))).T]
        )
        volumes *= (outer.max(0) / np.bincount(group, volumes).clip(1e-9)).clip(1)[group]  # where merging is not enough
        merged = np.bincount(group)[group] > 1
        self.volumes = np.where(volumes > 0, volumes, 1)
        self.members = torch.as_tensor(np.flatnonzero(merged), device=like.device)
        self.group = torch.as_tensor(np.unique(group[merged], return_inverse=True)[1], device=like.device)
        self.shares = like.new_tensor(volumes[merged] / np.bincount(group, volumes)[group[merged]])[:, None]

        largest, order = np.zeros(group.max() + 1, int), volumes.argsort(kind="stable")
        largest[group[order]] = order
        nearest = ndimage.distance_transform_edt(
            volumes.reshape(self.shape) == 0, return_distances=False, return_indices=True
        )
        self.source = largest[group[self._number[*nearest].ravel()]]  # the cell whose state each has, or shows
        self.lines = [self._lines(axis, openings * ~closed, ~merged & (volumes == 1)) for axis in (0, 1)]

    def __len__(self) -> int:
        return len(self.centres)

    def along(self, values: Tensor, axis: int) -> Tensor:
        """(..., cells, k) as (..., lines, cells, k)."""
        rows = values.unflatten(-2, self.shape)
        return rows.transpose(-3, -2) if axis else rows

    def merged(self, u: Tensor) -> Tensor:
        """With the members of each merged cell at their mean state."""
        if not len(self.members):
            return u
        own = u.index_select(-2, self.members) * self.shares
        return u.index_copy(
            -2, self.members, torch.zeros_like(own).index_add(-2, self.group, own).index_select(-2, self.group)
        )

    def around(self, places: np.ndarray) -> tuple[Tensor, Tensor]:
        """The four cells (4, N) between which each place is bilinear, and their weights."""
        position, counts = (places - self.region.box[0]) / self.widths - 0.5, np.array(self.shape[::-1])
        corners = np.floor(position).astype(int) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[:, None]
        columns, rows = np.where(self.region.joined, corners % counts, corners.clip(0, counts - 1)).transpose(2, 0, 1)
        cells = torch.as_tensor(self.source[self._number[rows, columns]], device=self.like.device)
        return cells, self.like.new_tensor((1 - abs(corners - position)).prod(-1))

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cell, and of its four faces, that are inside. Only those near the outline are looked at closely."""
        region = self.region
        columns, rows = ((region.outline.places - region.box[0]) // self.widths).astype(int).T
        touched = np.ravel_multi_index((rows, columns), self.shape, "clip")
        near = ndimage.binary_dilation(np.isin(self._number, touched), np.ones((3, 3)), 2).ravel()
        volumes = region.inside(self.centres).astype(float)
        openings, centres = np.repeat(volumes[:, None], 4, 1), self.centres[near, None]
        within = (np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5
        volumes[near] = (
            region.inside((centres + self.widths * lattice(within, within)).reshape(-1, 2))
            .reshape(-1, SAMPLES**2)
            .mean(1)
        )

        along = np.linspace(-0.5, 0.5, SAMPLES // 2 + 1)[:, None]
        margin = ROUNDING * region.size / 4 * np.array([[1], [-1]])
        for face, outward in enumerate(OUTWARD):
            places = (centres + self.widths * (outward / 2 + along * abs(outward[::-1]))).clip(*(region.box + margin))
            inside = region.inside(places.reshape(-1, 2)).reshape(places.shape[:2])
            shares, cut = inside[:, :-1].astype(float), inside[:, :-1] != inside[:, 1:]
            if cut.any():
                reached = crossing(region.inside, places[:, :-1][cut], places[:, 1:][cut]).round(4)
                shares[cut] = np.where(shares[cut], reached, 1 - reached)
            openings[near, face] = shares.mean(1)
        volumes[_split(region.outline, touched)] = 0
        return volumes, openings

    def _edge(self, openings: np.ndarray, closed: np.ndarray) -> Edge:
        """A cut cell's piece is what closes its open faces, so that a uniform pressure pushes it nowhere."""
        outline, (cells, faces) = self.region.outline, np.nonzero(closed * openings)
        sides = OUTWARD * self.widths[::-1]
        cut = np.flatnonzero((closing := -openings @ sides).round(12).any(1))
        vectors = np.concatenate([sides[faces] * openings[cells, faces, None], closing[cut]])
        places = np.concatenate([self.centres[cells] + OUTWARD[faces] * self.widths / 2, self.centres[cut]])
        lengths = np.linalg.norm(vectors, axis=1)
        normals, weight = vectors / lengths[:, None], self.widths.min()  # at a corner, the side that faces the same way
        nearest = (
            KDTree(np.hstack([outline.places, weight * outline.normals])).query(np.hstack([places, weight * normals]))[
                1
            ]
            if len(places)
            else cut
        )
        part = np.array([self.region.parts.index(name) for name in outline.part[nearest]], int)
        return Edge(np.append(cells, cut), outline.places[nearest], normals, lengths, part)

    def _lines(self, axis: int, openings: np.ndarray, whole: np.ndarray) -> Lines:
        behind, ahead = openings[:, 2 * axis], openings[:, 2 * axis + 1]
        columns = (behind, ahead, self.volumes, whole & (behind == 1) & (ahead == 1))
        before, after, volumes, sloped = (
            self.along(self.like.new_tensor(v)[:, None], axis).contiguous() for v in columns
        )
        return Lines(torch.cat([before, after[:, -1:]], 1), volumes, sloped)


def _split(outline: Outline, cells: np.ndarray) -> np.ndarray:
    """Of the cells that the outline's points lie in, those that hold both faces of one wall. It would leak there."""
    one, other = KDTree(cells[:, None]).query_pairs(0.5, output_type="ndarray").T
    ahead, back, across = outline.normals[one], outline.normals[other], outline.places[other] - outline.places[one]
    facing = ((ahead * back).sum(1) < -0.5) & ((ahead * across).sum(1) > 0) & ((back * across).sum(1) < 0)
    return np.asarray(cells[one[facing]])


def _groups(volumes: np.ndarray, openings: np.ndarray, beyond: np.ndarray, closed: np.ndarray) -> np.ndarray:
    """A number for each cell, which those that are merged share."""
    small, inward = np.flatnonzero(volumes < openings.max(1)), openings @ OUTWARD @ OUTWARD.T
    face = np.where(closed | (openings == 0), -np.inf, openings + inward + 0.01 * volumes[beyond])[small].argmax(1)
    partner = np.where(closed[small, face], small, beyond[small, face])
    pairs = sparse.coo_array((np.ones(len(small)), (small, partner)), (len(volumes),) * 2)
    return np.asarray(connected_components(pairs, directed=False)[1])
