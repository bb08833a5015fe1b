"""The one finite-volume solver, behind scenarios, the scheme residual, 4D-Var and the finite-volume estimator.

MUSCL-Hancock with limited slopes: conservative, second order where the solution is smooth, and stable up to a
Courant number of one. A layer over a floor has the hydrostatic reconstruction of Audusse and others, so that still
water stays still, shores included. States are (..., cells, components), on equal cells or a graph's. Leading axes
are solved side by side, and gradients reach the states, what is given at the ends, and the flux's parameters.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.base.compiling import Compiled
from vsrx.base.errors import InputError
from vsrx.geometry.cells import centres, grid
from vsrx.geometry.cut import Lines
from vsrx.geometry.domain import Domain
from vsrx.geometry.mesh import Mesh
from vsrx.laws.boundaries import Boundary, Junction, Open
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of, layered
from vsrx.solver.edges import along_cells, hydrostatic, layer_edges, state_slopes
from vsrx.solver.sampling import Sampler

COURANT = 0.9
LONGEST_BURST = 64  # steps of one length
MARGIN = 1.05  # by which the waves may speed up before the length is set again


def fastest(flux: Flux, u: Tensor, point: Tensor) -> Tensor:
    """The largest wave speeds in size along any axis, between states (..., cells, components) and their neighbours."""
    speeds = [law.speeds_between(own, own.roll(1, -2), point) for law, own in flux.each_way(u, point)]
    return torch.stack([fast.maximum(-slow) for slow, fast in speeds]).amax(0)


def fastest_between(flux: Flux, u: Tensor, point: Tensor) -> float:
    """The largest of those."""
    return float(fastest(flux, u, point).max().detach())


@cache
def _compiled_step() -> Compiled:
    return Compiled(Solver.step, dynamic=True)


@cache
def _compiled_burst() -> Compiled:
    """Its loop runs in C++, since a step on a few thousand cells takes less time than a call from Python.

    Such a loop has no gradient.
    """
    return Compiled(Solver.burst, fixed_floats=True, dynamic=True, options={"cpp_wrapper": True})


@dataclass(frozen=True)
class Solver:
    """A law on a domain, with a condition at each end unless it is periodic."""

    flux: Flux
    domain: Domain
    ends: Sequence[Boundary] = (Open(), Open())
    second_order: float = True  # or a share of the slopes, between first order and second
    speed_limit: Any = None  # in a system, a cell whose edges are faster or unphysical drops to first order
    compiled: bool = False
    mesh: Mesh | None = None  # a graph's cells, in place of the domain's equal ones
    junction: Junction | None = None
    lines: Lines | None = None  # of a plane's cut cells, for one sweep. That has no source or drag, and no ends

    def on(self, mesh: Mesh, junction: Junction) -> Self:
        """The same on a graph. Call `advance`, with what the junction is given in place of what the ends are."""
        return replace(self, mesh=mesh, junction=junction)

    def with_flux(self, flux: Flux) -> Self:
        return replace(self, flux=flux)

    def compile(self) -> Self:
        """The same, compiled. That takes some seconds for each law and domain, and repays a fine solve."""
        return replace(self, compiled=True)

    def solve(self, u: Tensor, t: Sequence[float], x: Tensor | None = None) -> Tensor:
        """From cell means u at the domain's start, the states (..., len(t), len(x), components) at rising times.

        The places are by default the cells' centres. States are linear between those, and between time steps.
        """
        solver = replace(self, flux=self.flux.on(u))
        floor, faces, out = solver.floor(u), solver._faces(u, u.new_zeros(1))[0], []
        sampler = None if x is None else Sampler(solver.flux, self.domain, u.shape[-2], x.to(u), floor)
        for moment, state in zip(t, solver._states(along_cells(u), t, faces, floor), strict=True):
            out.append(solver._sample(sampler, state, moment, faces))
        return torch.stack(out, -3)

    def _states(self, u: Tensor, t: Sequence[float], faces: Tensor, floor: Tensor | None) -> Iterator[Tensor]:
        domain, cells, waiting = self.domain, u.shape[-2], deque(t)
        # A jump in a system can set off waves faster than either side's, so its first steps are short.
        begin, (length, caution) = domain.t[0], (2, 2) if u.shape[-1] > 1 else (LONGEST_BURST, 1)
        while waiting:
            speed = caution * self._fastest(u, begin, faces)
            if not math.isfinite(speed):
                share = (begin - domain.t[0]) / domain.duration
                raise InputError(f"the solution blows up after {share:.0%} of its time")
            dt = min(self.time_step(cells, speed), domain.duration / 100)
            limits.refuse_above(cells * domain.duration / dt, limits.CELL_UPDATES, "cell updates", "Use fewer cells.")
            middles = u.new_tensor([begin + (k + 0.5) * dt for k in range(LONGEST_BURST)])
            given = [end.given(middles) for end in self.ends]
            stepper, taken, wanted = replace(self, speed_limit=u.new_tensor(1.5 * speed)), 0, 0
            burst = _compiled_burst() if self.compiled and not torch.is_grad_enabled() else Solver.burst
            while waiting and taken == wanted < length:
                wanted = min(max(math.ceil((waiting[0] - begin) / dt), taken + 1), length)
                span, pace = torch.tensor([taken, wanted], device=u.device), u.new_tensor([dt, MARGIN * speed])
                reached, earlier, later = burst(stepper, u, span, pace, faces, middles, given, floor)
                if int(reached) > taken:
                    taken, before, u = int(reached), earlier, later
                while waiting and waiting[0] <= begin + taken * dt:
                    yield u.lerp(before, min(taken - (waiting.popleft() - begin) / dt, 1))
            begin, length, caution = begin + taken * dt, LONGEST_BURST, 1

    def burst(
        self,
        u: Tensor,
        span: Tensor,
        pace: Tensor,
        faces: Tensor,
        middles: Tensor,
        given: Sequence[Tensor],
        floor: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The steps whose numbers are in `span`, until a wave is too fast. `pace` is their length and that speed.

        Gives the number of the next step, and the states before and after the last.
        """
        later = torch.arange(2, device=u.device).to(u)

        def unfinished(k: Tensor, before: Tensor, u: Tensor) -> Tensor:
            slow, fast = self.flux.speeds(u, faces[1:] + later * middles[:1])
            return (k < span[1]) & ((k == 0) | (fast.maximum(-slow).amax() <= pace[1]))

        def advance(k: Tensor, before: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            after = self._step(u, pace[0], faces + later * middles[k[None]], [v[k[None]] for v in given], floor)
            return k + 1, u.clone(), torch.empty_like(u).copy_(after)  # a compiled loop keeps its strides

        state = span[0].clone(), u.clone(), u
        if torch.compiler.is_compiling():
            return torch.while_loop(unfinished, advance, state)
        while unfinished(*state):
            state = advance(*state)
        return state

    def march(
        self, u: Tensor, starts: Tensor, dt: Tensor, steps: int, supplied: Sequence[Tensor | None] = (None, None)
    ) -> Iterator[Tensor]:
        """The states (..., slabs, cells, components) after each of some equal steps, without a wait for their device.

        Each slab has its own start and dt. For an end that is `Supplied`, give (..., slabs, steps, components).
        """
        faces, floor = self._faces(u, starts + dt / 2), self.floor(u)
        later, middles = grid(dt, 0 * faces[0, :, 0]), starts[:, None] + dt[:, None] * steps * centres(steps, dt)
        pairs = zip(self.ends, supplied, strict=False)
        whole = (end.given(middles) if own is None else own for end, own in pairs)
        given = [values.split(1, -2) for values in whole]
        if self.compiled:  # views would differ in their strides, and so recompile
            given = [tuple(part.clone(memory_format=torch.contiguous_format) for part in parts) for parts in given]
        dt = dt[:, None, None]
        for k in range(steps):
            u = self._step(u, dt, faces, [values[k] for values in given], floor)
            faces = faces + later
            yield u

    def cell_means(self, state: Callable[[Tensor], Tensor], cells: int, like: Tensor) -> Tensor:
        """(cells, components), of a function of x. Over a floor each is its centre's, so that a surface stays level."""
        within = 1 if self.floor(like.new_empty(cells, 0)) is not None else 16
        return (
            state(self.domain.x[0] + self.domain.length * centres(within * cells, like)).view(cells, within, -1).mean(1)
        )

    def time_step(self, cells: int, speed: float) -> float:
        """The longest that is stable if no wave is faster than `speed`."""
        dx = self.domain.length / cells
        return COURANT / (speed / dx + 2 * float(self.flux.viscosity) / dx**2)

    def floor(self, u: Tensor) -> Tensor | None:
        """Of each cell, (cells, 1), if the law has one."""
        x = self.domain.x[0] + self.domain.length * centres(u.shape[-2], u)
        return floor_of(self.flux, torch.stack([x, 0 * x], -1))

    def step(
        self, u: Tensor, dt: Tensor | float, faces: Tensor, given: Sequence[Tensor], floor: Tensor | None = None
    ) -> Tensor:
        return self.advance(u, dt, faces, given, floor)[0]

    def advance(
        self, u: Tensor, dt: Tensor | float, faces: Tensor, given: Sequence[Tensor], floor: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states after one time step, and the fluxes through the faces during it.

        `faces` (..., cells + 1, 2) are points at its middle, and `given` (..., 1, k) the ends'.
        """
        flux, dx, layer = self.flux, self._widths(u), layered(self.flux)
        first, last = self.ghosts(u, u, faces, given)
        padded = along_cells(first, u, last)
        openings, volumes = (self.lines.openings, dx * self.lines.volumes) if self.lines else (None, dx)
        sourced = type(flux).source is not Flux.source and not self.lines
        middles = faces[..., 1:, :].lerp(faces[..., :-1, :], 0.5) if sourced else faces[..., 1:, :]
        source, drag = flux.source(u, middles) if sourced else None, layer.drag(u) if layer and not self.lines else None

        floors = None if floor is None else (floor, floor)
        if self.second_order:
            west, east, floors = self._edges(u, padded, dt, faces, floor, source, drag)
            first, last = self.ghosts(west, east, faces, given)
            source = None if source is None else flux.source((west + east) / 2, middles)
            left, right = along_cells(first, east), along_cells(west, last)
        else:
            left, right = padded[..., :-1, :], padded[..., 1:, :]

        if layer and floors:
            left, right, pushed = hydrostatic(layer, left, right, *floors, self.domain.periodic, openings)
            source = -pushed / volumes if source is None else source - pushed / volumes
        through = flux.numerical_flux(left, right, faces)
        if flux.viscous:
            through = through - flux.viscosity / dx * self._jumps(padded)
        if not self.domain.periodic and any(closed := [end.closed(flux) for end in self.ends]):
            through = torch.nn.functional.pad(
                through[..., closed[0] : u.shape[-2] + 1 - closed[1], :], (0, 0, *map(int, closed))
            )
        if self.mesh and self.junction:
            ends = self.mesh.ends
            through = through.index_copy(-2, ends, self.junction.through(through.index_select(-2, ends), given[0]))
        through = through if openings is None else through * openings
        u = u - dt / volumes * through.diff(dim=-2)
        u = u if source is None else u + dt * source
        return u if drag is None else u / (1 + dt * drag), through

    def ghosts(self, west: Tensor, east: Tensor, faces: Tensor, given: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The states beyond the two ends, from each cell's at its two faces."""
        if self.domain.periodic or self.mesh:  # a mesh has its own, and these are never felt
            return east[..., -1:, :], west[..., :1, :]
        first = self.ends[0].ghost(self.flux, west[..., :1, :], given[0], faces[..., :1, :], -1)
        return first, self.ends[1].ghost(self.flux, east[..., -1:, :], given[1], faces[..., -1:, :], 1)

    def admissible(self, u: Tensor, point: Tensor) -> Tensor:
        """Where a state is physical and within the speed limit, (..., 1)."""
        slow, fast = self.flux.speeds(u, point)
        return (self.flux.admit(u) == u).all(-1, keepdim=True) & (fast.maximum(-slow) <= self.speed_limit)

    def _step(self, *arguments: Any) -> Tensor:
        alone = self.compiled and not torch.compiler.is_compiling()
        return (_compiled_step() if alone else Solver.step)(self, *arguments)

    def _widths(self, u: Tensor) -> Any:
        return self.mesh.widths if self.mesh else self.domain.length / u.shape[-2]

    def _faces(self, u: Tensor, t: Tensor) -> Tensor:
        x = torch.linspace(0, 1, u.shape[-2] + 1, dtype=u.dtype, device=u.device)
        return grid(t, self.domain.x[0] + self.domain.length * x)

    def _reaches(self) -> list[float]:
        """How far towards each ghost the line from the last centre must go to reach the next. A viscous solution takes
        the ghost's state at the end itself, unless the condition is a mirror."""
        if self.domain.periodic or not self.flux.viscous:
            return [1, 1]
        return [1 if end.mirrors(self.flux) else 2 for end in self.ends]

    def _jumps(self, padded: Tensor) -> Tensor:
        jumps, (first, last) = padded[..., 1:, :] - padded[..., :-1, :], self._reaches()
        if self.mesh:
            return jumps * self.mesh.within
        if first == last == 1:
            return jumps
        return along_cells(first * jumps[..., :1, :], jumps[..., 1:-1, :], last * jumps[..., -1:, :])

    def _edges(
        self,
        u: Tensor,
        padded: Tensor,
        dt: Any,
        faces: Tensor,
        floor: Tensor | None,
        source: Tensor | None,
        drag: Tensor | None,
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor] | None]:
        """Each cell's states at its two faces, half a step on, and its floor there."""
        flux, layer = self.flux, layered(self.flux)
        at_west, at_east, rise = faces[..., :-1, :], faces[..., 1:, :], None
        share = self.lines.whole if self.lines else self.second_order
        if layer:
            west, east, rise = layer_edges(layer, padded, floor, share, self.domain.periodic)
        else:
            slopes = state_slopes(flux, u, self._jumps(padded), share)
            west, east = u - slopes, u + slopes
        outflow = flux.flux(east, at_east) - flux.flux(west, at_west)
        if layer and rise is not None:
            outflow = outflow + layer.push(west, east, 2 * rise)
        change = outflow * (-dt / 2 / self._widths(u))
        change = change if source is None else change + dt / 2 * source
        change = change if drag is None else (u + change) / (1 + dt / 2 * drag) - u
        west, east = west + change, east + change
        if self.speed_limit is not None and u.shape[-1] > 1:
            kept = self.admissible(west, at_west) & self.admissible(east, at_east)
            west, east, rise = west.where(kept, u), east.where(kept, u), None if rise is None else rise * kept
        return west, east, None if floor is None or rise is None else (floor - rise, floor + rise)

    def _outside(self, u: Tensor, now: float, faces: Tensor) -> tuple[Tensor, Tensor]:
        at = faces + faces.new_tensor([0, now])
        return self.ghosts(u, u, at, [end.given(at[:1, 1]) for end in self.ends])

    def _fastest(self, u: Tensor, now: float, faces: Tensor) -> float:
        first, last = self._outside(u, now, faces)
        points = torch.cat([faces[:1], faces]) + faces.new_tensor([0, now])
        return fastest_between(self.flux, torch.cat([first, u, last], -2), points) + 1e-300

    def _sample(self, sampler: Sampler | None, u: Tensor, now: float, faces: Tensor) -> Tensor:
        if sampler is None:
            return u
        beyond = list(self._outside(u, now, faces))
        for side, (end, reach) in enumerate(
            () if self.domain.periodic else zip(self.ends, self._reaches(), strict=True)
        ):
            own = u[..., -side, None, :]  # which an inviscid end shows, and is often not a given state
            beyond[side] = own.lerp(beyond[side], reach) if self.flux.viscous or end.mirrors(self.flux) else own
        return sampler(torch.cat([beyond[0], u, beyond[1]], -2))
