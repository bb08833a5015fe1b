"""Cells and grids."""

import math

import numpy as np
import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.geometry.cut import shape_of
from vsrx.geometry.domain import Domain

PLANE_NODES = 6  # times as many as on a line


def centres(cells: int, like: Tensor) -> Tensor:
    return (torch.arange(cells, dtype=like.dtype, device=like.device) + 0.5) / cells


def middles(span: tuple[float, float], count: int) -> np.ndarray:
    """Of equal parts of a span."""
    return np.asarray(span[0] + (np.arange(count) + 0.5) * ((span[1] - span[0]) / count))


def grid(t: Tensor, x: Tensor) -> Tensor:
    """Points (len(t), places, 2) from places that are shared (places,) or not (len(t), places)."""
    return torch.stack(torch.broadcast_tensors(x, t[:, None]), -1)


def resampled(values: Tensor, at: Tensor) -> Tensor:
    """Values (..., n, components) at the centres of n equal parts of the unit interval, linear at other places."""
    position = (at * values.shape[-2] - 0.5).clamp(0, values.shape[-2] - 1)
    below = position.long().clamp(max=max(values.shape[-2] - 2, 0))
    above, share = (below + 1).clamp(max=values.shape[-2] - 1), (position - below)[..., None]
    return values[..., below, :].lerp(values[..., above, :], share)


def pooled(values: Tensor, cells: int) -> Tensor:
    """Values (..., n, components) as means over another number of cells."""
    return torch.nn.functional.adaptive_avg_pool1d(values.mT, cells).mT


def nodes(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Every place at each time in turn, as points (len(t) len(x), axes). In a plane, x is (places, 2)."""
    return np.column_stack([np.tile(x.T, len(t)).T, t.repeat(len(x))])


def grid_shape(domain: Domain, resolution: tuple[float, float], most: int) -> tuple[int, int]:
    """How many times and places give these steps in t and x, or as near to them as `most` nodes come.

    In a plane, the second is of cells along the longer side, and there may be more nodes.
    """
    if domain.region:
        times, count = domain.duration / resolution[0], domain.length / resolution[1]
        thinning = max(1, (times * math.prod(shape_of(domain.region, round(count))) / (PLANE_NODES * most)) ** (1 / 3))
        return max(8, round(times / thinning)) + 1, max(8, round(count / thinning))
    times, places = domain.duration / resolution[0], min(domain.length / resolution[1], limits.CELLS)
    thinning = max(1, math.sqrt(times * places / most))
    return max(8, round(times / thinning)) + 1, max(8, round(places / thinning)) + 1


def interpolate(grid: Tensor, points: Tensor) -> Tensor:
    """Bilinear values (N, channels) of a grid (channels, times, places) over the unit square.

    In a plane it is (channels, times, rows, columns), at the centres of cells, over the unit cube.
    """
    if grid.ndim == 4:
        x, y = (((2 * v - 1) * count / (count - 1)) for v, count in zip(points.T, grid.shape[:1:-1], strict=False))
        where = torch.stack([x, y, 2 * points[:, 2] - 1], -1)[None, None, None]
        return torch.nn.functional.grid_sample(grid[None], where, padding_mode="border", align_corners=True)[
            0, :, 0, 0
        ].T
    where = (2 * points - 1)[None, None]
    return torch.nn.functional.grid_sample(grid[None], where, padding_mode="border", align_corners=True)[0, :, 0].T
