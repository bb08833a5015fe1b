"""The finite-volume scheme behind both the scheme residual and `simulate`.

MUSCL-Hancock with van Leer's limiter: conservative, second order where the solution is smooth, and stable up to a
Courant number of one. States are (..., cells, components).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from vsrx.physics.flux import Flux

COURANT = 0.9


def fastest(flux: Flux, u: Tensor, point: Tensor) -> Tensor:
    """The largest wave speed in size at each state, (..., 1)."""
    slow, fast = flux.speeds(u, point)
    return fast.maximum(-slow)


def fastest_between(flux: Flux, u: Tensor, point: Tensor) -> float:
    """The largest wave speed in size over states (..., cells, components) and the intervals between neighbours."""
    slow, fast = flux.speeds_between(u, u.roll(1, -2), point)
    return float(fast.maximum(-slow).max())


def stable_step(dx: float, speed: float, viscosity: float) -> float:
    return COURANT / (speed / dx + 2 * viscosity / dx**2)


def _along_cells(*parts: Tensor) -> Tensor:
    # Joined with the components outermost in memory, where arithmetic on one component is contiguous.
    return torch.cat([part.movedim(-1, 0) for part in parts], -1).movedim(0, -1)


@dataclass(frozen=True)
class Scheme:
    flux: Flux
    dx: float
    second_order: bool = True
    speed_limit: float | None = None  # for systems: a cell whose edges are faster or unphysical drops to first order

    def advance(self, u: Tensor, dt: Tensor | float, faces: Tensor, ghosts: tuple[Tensor, Tensor] | None) -> Tensor:
        """One time step. `faces` (..., cells + 1, 2) are points at the step's middle; no ghosts means periodic."""
        ratio = dt / self.dx
        first, last = ghosts or (u[..., -1:, :], u[..., :1, :])
        padded = _along_cells(first, u, last)
        jumps = padded[..., 1:, :] - padded[..., :-1, :]
        centres = faces[..., 1:, :].lerp(faces[..., :-1, :], 0.5) if self._has_source else faces[..., 1:, :]
        source = self.flux.source(u, centres)

        if self.second_order:
            west, east = self._edges(u, jumps, ratio, faces, u if source is None else u + dt / 2 * source)
            first, last = ghosts or (east[..., -1:, :], west[..., :1, :])
            left, right = _along_cells(first, east), _along_cells(west, last)
            source = None if source is None else self.flux.source((west + east) / 2, centres)
        else:
            left, right = padded[..., :-1, :], padded[..., 1:, :]

        through = self.flux.numerical_flux(left, right, faces)
        if self.flux.viscosity:
            through = through - self.flux.viscosity / self.dx * jumps
        u = u - ratio * (through[..., 1:, :] - through[..., :-1, :])
        return u if source is None else u + dt * source

    @property
    def _has_source(self) -> bool:
        return type(self.flux).source is not Flux.source

    def _edges(
        self, u: Tensor, jumps: Tensor, ratio: Tensor | float, faces: Tensor, fed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each cell's states at its two faces, half a step on. `fed` is u after half a step of its source."""
        behind, ahead = jumps[..., :-1, :], jumps[..., 1:, :]
        half_slope = (behind * ahead).relu() / (behind + ahead + 1e-30)
        at_west, at_east = faces[..., :-1, :], faces[..., 1:, :]
        outflow = self.flux.flux(u + half_slope, at_east) - self.flux.flux(u - half_slope, at_west)
        middle = fed - ratio / 2 * outflow
        edges = middle - half_slope, middle + half_slope
        if self.speed_limit is None:
            return edges
        trusted = self.trusts(edges[0], at_west) & self.trusts(edges[1], at_east)
        return edges[0].where(trusted, u), edges[1].where(trusted, u)

    def trusts(self, u: Tensor, point: Tensor) -> Tensor:
        """Where a state is physical and within the speed limit, (..., 1)."""
        assert self.speed_limit is not None
        physical = (self.flux.admit(u) == u).all(-1, keepdim=True)
        return physical & (fastest(self.flux, u, point) <= self.speed_limit)
