"""The one finite-volume solver, behind scenarios, the scheme residual and the finite-volume estimator.

MUSCL-Hancock with van Leer's limiter: conservative, second order where the solution is smooth, and stable up to a
Courant number of one. States are (..., cells, components), on equal cells. Leading axes are solved side by side, and
gradients reach the states, the ends and the flux's parameters.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.base.errors import InputError
from vsrx.geometry.cells import grid
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux

COURANT = 0.9
End = Callable[[float], Tensor] | None  # the state (..., components) at an end, by time; None is an open end
OPEN = (None, None)


def fastest_between(flux: Flux, u: Tensor, point: Tensor) -> float:
    """The largest wave speed in size over states (..., cells, components) and the intervals between neighbours."""
    slow, fast = flux.speeds_between(u, u.roll(1, -2), point)
    return float(fast.maximum(-slow).max().detach())


def _along_cells(*parts: Tensor) -> Tensor:
    # Joined with the components outermost in memory, where arithmetic on one component is contiguous.
    return torch.cat([part.movedim(-1, 0) for part in parts], -1).movedim(0, -1)


@dataclass(frozen=True)
class Solver:
    """A law on a domain. An end's state lies just outside it; under viscosity, the solution takes it at the end."""

    flux: Flux
    domain: Domain
    second_order: bool = True
    speed_limit: float | None = None  # in a system, a cell whose edges are faster or unphysical drops to first order
    compiled: Callable[..., Tensor] | None = None  # `Solver.step`, for `march` to call instead

    def solve(self, u: Tensor, t: Sequence[float], x: Tensor | None = None, ends: Sequence[End] = OPEN) -> Tensor:
        """From cell means u at the domain's start, the states (..., len(t), len(x), components) at rising times.

        The places are by default the cells' centres. States are linear between those, and between time steps.
        """
        domain, cells, flux = self.domain, u.shape[-2], self.flux.on(u)
        dx = domain.length / cells
        position = torch.arange(1, cells + 1).to(u) if x is None else ((x - domain.x[0]) / dx + 0.5).to(u)
        below, edges = position.long().clamp(0, cells), self._faces(u, u.new_zeros(1))[0, :, 0]

        def outside(u: Tensor, now: float) -> list[Tensor]:
            own = [u[..., -1:, :], u[..., :1, :]] if domain.periodic else [u[..., :1, :], u[..., -1:, :]]
            return [end(now)[..., None, :].expand_as(o) if end else o for end, o in zip(ends, own, strict=True)]

        def sample(u: Tensor, now: float) -> Tensor:
            first, last = outside(u, now)
            if not domain.periodic:  # an inviscid end shows the domain's own state, which is often not the one outside
                reach = 2.0 if flux.viscosity else 0.0
                first, last = u[..., :1, :].lerp(first, reach), u[..., -1:, :].lerp(last, reach)
            padded = torch.cat([first, u, last], -2)
            return padded[..., below, :].lerp(padded[..., below + 1, :], (position - below)[:, None])

        now, out = domain.t[0], list[Tensor]()
        while len(out) < len(t):
            first, last = outside(u, now)
            points = grid(u.new_full((1,), now), torch.cat([edges[:1], edges]))[0]
            speed = fastest_between(flux, torch.cat([first, u, last], -2), points) + 1e-300
            if not math.isfinite(speed):
                raise InputError(f"the solution blows up after {(now - domain.t[0]) / domain.duration:.0%} of its time")
            # A jump in a system can set off waves faster than either side's, so its first steps are short.
            speed *= 2 if u.shape[-1] > 1 and now < domain.t[0] + 10 * dx / speed else 1.05
            dt = min(self.time_step(cells, speed), domain.duration / 100)
            limits.refuse_above(cells * domain.duration / dt, limits.CELL_UPDATES, "cell updates", "Use fewer cells.")
            solver = replace(self, flux=flux, speed_limit=1.5 * speed)
            faces = grid(u.new_full((1,), now + dt / 2), edges)[0]
            after = solver.step(u, dt, faces, [] if domain.periodic else outside(u, now + dt / 2))
            while len(out) < len(t) and t[len(out)] <= now + dt:
                out.append(sample(u.lerp(after, max(t[len(out)] - now, 0) / dt), t[len(out)]))
            u, now = after, now + dt
        return torch.stack(out, -3)

    def march(self, u: Tensor, starts: Tensor, dt: Tensor, steps: int, ends: Sequence[Tensor]) -> Iterator[Tensor]:
        """The states (slabs, cells, components) after each of some equal steps, without a wait for their device.

        Each slab has its own start and dt. `ends` are two of (slabs, steps, components), or none on a ring.
        """
        faces = self._faces(u, starts + dt / 2)
        later, outside = grid(dt, 0 * faces[0, :, 0]), [end.split(1, 1) for end in ends]
        dt = dt[:, None, None]
        for k in range(steps):
            u = (self.compiled or Solver.step)(self, u, dt, faces, [end[k] for end in outside])
            faces = faces + later
            yield u

    def time_step(self, cells: int, speed: float) -> float:
        """The longest that is stable if no wave is faster than `speed`."""
        dx = self.domain.length / cells
        return COURANT / (speed / dx + 2 * self.flux.viscosity / dx**2)

    def step(self, u: Tensor, dt: Tensor | float, faces: Tensor, ends: Sequence[Tensor]) -> Tensor:
        """One time step. `faces` (..., cells + 1, 2) are points at its middle, and `ends` (..., 1, components)."""
        dx = self.domain.length / u.shape[-2]
        first, last = ends or (u[..., -1:, :], u[..., :1, :])
        padded = _along_cells(first, u, last)
        jumps = padded[..., 1:, :] - padded[..., :-1, :]
        if ends and self.flux.viscosity:  # an end is only half a cell from the nearest centre
            jumps = _along_cells(2 * jumps[..., :1, :], jumps[..., 1:-1, :], 2 * jumps[..., -1:, :])
        sourced = type(self.flux).source is not Flux.source
        middles = faces[..., 1:, :].lerp(faces[..., :-1, :], 0.5) if sourced else faces[..., 1:, :]
        source = self.flux.source(u, middles)

        if self.second_order:
            west, east = self._edges(u, jumps, dt / dx, faces, u if source is None else u + dt / 2 * source)
            first, last = ends or (east[..., -1:, :], west[..., :1, :])
            left, right = _along_cells(first, east), _along_cells(west, last)
            source = None if source is None else self.flux.source((west + east) / 2, middles)
        else:
            left, right = padded[..., :-1, :], padded[..., 1:, :]

        through = self.flux.numerical_flux(left, right, faces)
        if self.flux.viscosity:
            through = through - self.flux.viscosity / dx * jumps
        u = u - dt / dx * (through[..., 1:, :] - through[..., :-1, :])
        return u if source is None else u + dt * source

    def admissible(self, u: Tensor, point: Tensor) -> Tensor:
        """Where a state is physical and within the speed limit, (..., 1)."""
        assert self.speed_limit is not None
        slow, fast = self.flux.speeds(u, point)
        return (self.flux.admit(u) == u).all(-1, keepdim=True) & (fast.maximum(-slow) <= self.speed_limit)

    def _faces(self, u: Tensor, t: Tensor) -> Tensor:
        x = torch.linspace(0, 1, u.shape[-2] + 1, dtype=u.dtype, device=u.device)
        return grid(t, self.domain.x[0] + self.domain.length * x)

    def _edges(
        self, u: Tensor, jumps: Tensor, ratio: Tensor | float, faces: Tensor, sourced: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each cell's states at its two faces, half a step on. `sourced` is u after half a step of its source."""
        behind, ahead = jumps[..., :-1, :], jumps[..., 1:, :]
        half_slope = (behind * ahead).relu() / (behind + ahead + 1e-30)
        at_west, at_east = faces[..., :-1, :], faces[..., 1:, :]
        outflow = self.flux.flux(u + half_slope, at_east) - self.flux.flux(u - half_slope, at_west)
        middle = sourced - ratio / 2 * outflow
        edges = middle - half_slope, middle + half_slope
        if self.speed_limit is None or u.shape[-1] == 1:
            return edges
        kept = self.admissible(edges[0], at_west) & self.admissible(edges[1], at_east)
        return edges[0].where(kept, u), edges[1].where(kept, u)
