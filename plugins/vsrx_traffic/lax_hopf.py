"""The exact solution of LWR from piecewise-constant data, by the Lax-Hopf formula.

The count N of vehicles that have passed, with density = -N_x and flow = N_t, is the least over all straight paths
from the data of N at the path's foot plus the most that can overtake an observer on it. N is linear along each piece
of the data, so each piece's best foot is where its characteristic starts, or else one of its two ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import vsrx

if TYPE_CHECKING:
    from vsrx_traffic.diagrams import Peaked

MOMENTS = 4000  # at which an end's count is worked out; the error in N is of the order of their spacing squared


@dataclass(frozen=True)
class Piece:
    """A stretch of the initial line (`end` is None), or of the end at x = `end`, where the state is constant."""

    low: float
    high: float
    count: float  # N at `low`
    density: float
    end: float | None = None


def lax_hopf(
    diagram: Peaked, initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Density (len(t), len(x)). An open end continues the initial state beyond the road."""
    densities, edges, horizon = initial.states[:, 0], initial.edges.copy(), max(float(t.max()), 1e-12)
    sides, fastest = edges[[0, -1]], max(diagram.free_speed, -_wave(diagram, diagram.jam_density))
    for side, ghost in zip((0, -1), ends, strict=True):
        edges[side] += 0 if ghost else (1 if side else -1) * 2 * fastest * horizon
    counts = np.append(0, -np.cumsum(densities * np.diff(edges)))
    start = [Piece(*edges[i : i + 2], counts[i], density) for i, density in enumerate(densities)]  # type: ignore[call-arg]

    # Each end's count depends on the other's a crossing earlier, so each pass is right for one crossing more.
    along: list[list[Piece]] = [[], []]
    for _ in range(math.ceil(horizon * fastest / (sides[1] - sides[0])) + 1):
        for side, ghost in enumerate(ends):
            if ghost:
                along[side] = _end(diagram, start + along[1 - side], ghost, sides[side], side, horizon)
    inside = x.clip(*(sides + np.array([1, -1]) * 1e-9 * (sides[1] - sides[0])))
    return _least(diagram, start + along[0] + along[1], np.maximum(t, 1e-12 * horizon)[:, None], inside[None])[1]


def _end(diagram: Peaked, others: list[Piece], ghost: vsrx.Steps, x: float, side: int, horizon: float) -> list[Piece]:
    """The stretches of time in which the state outside an end, rather than the road, limits the flow through it."""
    t = np.unique(np.append(np.linspace(0, horizon, MOMENTS), ghost.edges.clip(0, horizon)))
    outside = ghost.states[np.searchsorted(ghost.edges[1:-1], (t[:-1] + t[1:]) / 2), 0]
    density = (np.maximum if side else np.minimum)(outside, diagram.critical)
    allowed = np.append(0, np.cumsum(_flow(diagram, density) * np.diff(t)))
    slack = _least(diagram, others, np.maximum(t, 1e-12 * horizon), np.array(x))[0] - allowed
    least = np.minimum.accumulate(slack)
    limiting = least[1:] >= least[:-1] - 1e-11 * diagram.jam_density * diagram.free_speed * horizon
    cuts = np.flatnonzero((limiting[1:] != limiting[:-1]) | (density[1:] != density[:-1])) + 1
    runs = zip([0, *cuts], [*cuts, len(density)], strict=True)
    return [Piece(t[a], t[b], least[a] + allowed[a], density[a], x) for a, b in runs if limiting[a]]


def _least(diagram: Peaked, pieces: list[Piece], t: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """N and the density."""
    t, x = np.broadcast_arrays(t, x)
    best, density = np.full(t.shape, np.inf), np.zeros(t.shape)
    for piece in pieces:
        wave, flow = _wave(diagram, piece.density), float(_flow(diagram, np.array(piece.density)))
        if piece.end is None:
            ideal = x - wave * t
            foot = ideal.clip(piece.low, piece.high)
            age, distance, count = t, x - foot, piece.count - piece.density * (foot - piece.low)
        else:
            inward = np.abs(wave) > 1e-9 * diagram.free_speed and piece.density != diagram.critical
            ideal = t - np.abs((x - piece.end) / wave) if inward else np.full(t.shape, -np.inf)
            foot = ideal.clip(piece.low, piece.high)
            age, distance, count = t - foot, x - piece.end, piece.count + flow * (foot - piece.low)
        state = np.where(foot == ideal, piece.density, diagram.fan(distance / np.maximum(age, 1e-300 + 1e-15 * t)))
        count = np.where(age > 0, count + age * _flow(diagram, state) - distance * state, np.inf)
        density, best = np.where(count < best, state, density), np.minimum(best, count)
    return best, density


def _flow(diagram: Peaked, density: np.ndarray) -> np.ndarray:
    import torch

    u = torch.as_tensor(density, dtype=torch.float64)
    return diagram.flux(u, u).numpy()


def _wave(diagram: Peaked, density: float) -> float:
    import torch

    u = torch.tensor(density, dtype=torch.float64)
    return float(diagram.speeds(u, u)[0])
