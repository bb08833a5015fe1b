"""Cells and grids."""

import math

import numpy as np
import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.geometry.domain import Domain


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
    """Every place at each time in turn, as points (len(t) len(x), 2)."""
    return np.stack([np.tile(x, len(t)), t.repeat(len(x))], -1)


def grid_shape(domain: Domain, resolution: tuple[float, float], most: int) -> tuple[int, int]:
    """How many times and places give these steps in t and x, or as near to them as `most` nodes come."""
    times, places = domain.duration / resolution[0], min(domain.length / resolution[1], limits.CELLS)
    thinning = max(1, math.sqrt(times * places / most))
    return max(8, round(times / thinning)) + 1, max(8, round(places / thinning)) + 1


def interpolate(grid: Tensor, points: Tensor) -> Tensor:
    """Bilinear values (N, channels) of a grid (channels, times, places) over the unit square."""
    where = (2 * points - 1)[None, None]
    return torch.nn.functional.grid_sample(grid[None], where, padding_mode="border", align_corners=True)[0, :, 0].T
