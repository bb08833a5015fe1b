"""The solver in a plane: the one scheme sweeps along x and along y, in an order that alternates (Strang's splitting).

States are (..., cells, components), on `CutCells`. The boundary acts on each cell that it touches, through the
numerical flux along its own normal, so a wall may be slanted or curved. Those cells are of first order across it.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.base.compiling import Compiled
from vsrx.base.errors import InputError
from vsrx.geometry.cut import CutCells, lattice
from vsrx.geometry.domain import Domain
from vsrx.laws.boundaries import Boundary, Open, Supplied, Wall, crossing
from vsrx.laws.flux import Flux
from vsrx.laws.observable import join
from vsrx.laws.optional import floor_of, layered
from vsrx.solver.solver import Solver, fastest_between

WORTH_COMPILING = 2e8  # cell updates
LANDING = 6  # if times are wanted further apart than so many steps, steps end on them: a mean of two would blur a shock
DEEP = 0.2  # of its greatest depth. A layer that is nowhere thinner is spared the check of its edges' states
WITHIN = 4  # samples each way in a cell's mean


class Pieces(NamedTuple):
    """Of the edge, in the order of their conditions. Numbers are (pieces, 1)."""

    cell: Tensor
    places: Tensor
    normals: Tensor
    rates: Tensor  # their lengths over their cells' volumes
    passable: Tensor  # 0 where nothing at all passes
    conductance: Tensor  # one over the distance at which viscosity feels the ghost


def _leaving(flux: Flux, edge: Pieces, inner: Tensor, ghost: Tensor, point: Tensor) -> Tensor:
    through = crossing(flux, inner, ghost, point, edge.normals)
    return edge.passable * (through - flux.viscosity * edge.conductance * (ghost - inner) if flux.viscous else through)


class Sweep(NamedTuple):
    """What stays the same along one axis."""

    solver: Solver
    faces: Tensor  # (lines, cells + 1, 3), at time zero
    floor: Tensor | None


def _sweep(
    sweep: Sweep,
    u: Tensor,
    dt: Tensor,
    middle: Tensor,
    flux: Flux,
    edge: Pieces,
    sides: tuple[Tensor, Tensor, Tensor],
    slanted: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """All that is worth compiling. From states in lines, and the edge's inner states, ghosts and points: the new
    states, the flux out, any exchange, and the fastest wave.

    Flow along a slanted edge would fill a cut cell in one sweep and drain it in the other. The exchange is moved from
    the one to the other, which evens that out and conserves (after Klein, Bates and Nikiforakis).
    """
    (solver, faces, floor), (inner, _, point), exchange = sweep, sides, None
    faces = faces + torch.nn.functional.pad(middle, (2, 0))
    if slanted:
        cos, sin = edge.normals.split(1, -1)
        exchange = cos * sin * (sin * flux.flux(inner, point) - cos * flux.flux_y(inner, point))
    if solver.flux.convex:
        slow, fast = solver.flux.speeds(u.detach(), faces[..., 1:, :])
    else:
        slow, fast = solver.flux.speeds_between(u.detach()[..., :-1, :], u.detach()[..., 1:, :], faces[..., 1:-1, :])
    return (
        solver.step(u, dt, faces, [], floor),
        _leaving(flux, edge, *sides),
        exchange,
        fast.maximum(-slow).amax().detach(),
    )


@cache
def _compiled_sweep() -> Callable[..., Any]:
    """Sizes that happen to be equal are not taken to be always so, which would compile it again for the other axis."""
    from torch.fx.experimental import _config

    distinct = cast(Any, _config).patch(use_duck_shape=False)
    return cast(Callable[..., Any], distinct(Compiled(_sweep, dynamic=True).__call__))


def timed(places: Tensor, t: Any) -> Tensor:
    """Points (..., 3), at a time that broadcasts to (...)."""
    return join(
        *torch.broadcast_tensors(*places.unbind(-1), torch.as_tensor(t, dtype=places.dtype, device=places.device))
    )


class PlaneSolver:
    """A law on a region, with a condition on each of the region's `parts`. The options are `Solver`'s."""

    def __init__(
        self,
        flux: Flux,
        domain: Domain,
        cells: CutCells,
        ends: Sequence[Boundary] = (),
        second_order: float = True,
        speed_limit: float | None = None,
        compiled: bool = False,
    ) -> None:
        like, ends = cells.like, ends or [Open()] * len(cells.region.parts)
        self.flux, self.domain, self.cells, self.compiled = flux.on(like), domain, cells, compiled
        self.speed_limit, self.places = speed_limit, like.new_tensor(cells.centres[cells.source])
        floor, self.sweeps = floor_of(self.flux, timed(self.places, 0)), []
        for axis, (law, lines) in enumerate(zip((self.flux, self.flux.crosswise()), cells.lines, strict=True)):
            centres = cells.along(like.new_tensor(cells.centres), axis)
            half = like.new_tensor(cells.widths * np.eye(2)[axis] / 2)
            faces = torch.cat([centres - half, centres[:, -1:] + half], 1)
            lines = lines._replace(whole=second_order * lines.whole)
            solver = Solver(
                law, Domain(domain.spans[axis], domain.t, True), second_order=bool(second_order), lines=lines
            )
            own = None if floor is None else cells.along(floor, axis).contiguous()
            self.sweeps.append(Sweep(solver, timed(faces, 0), own))

        # Parts with the same condition are worked out together, and all that are supplied first.
        numbers = [-1 if isinstance(end, Supplied) else [_alike(end, o) for o in ends].index(True) for end in ends]
        edge, condition = cells.edge, np.array(numbers, int)[cells.edge.part]
        order = condition.argsort(kind="stable")
        _, firsts, self.counts = np.unique(condition, return_index=True, return_counts=True)
        self.ends = [ends[part] for part in edge.part[firsts]]
        self.supplied, self.slanted = condition < 0, bool(edge.normals.all(1).any())
        kinds = np.reshape([(not end.closed(flux), 2 - end.mirrors(flux)) for end in ends], (-1, 2))[edge.part]
        rates = edge.lengths / (cells.volumes[edge.cell] * cells.widths.prod())
        columns = (edge.places, edge.normals, rates[:, None], kinds[:, :1], kinds[:, 1:] / cells.widths.max())
        self.edge = Pieces(
            torch.as_tensor(edge.cell[order], device=like.device), *(like.new_tensor(v[order]) for v in columns)
        )

    def cell_means(self, state: Callable[[Tensor], Tensor]) -> Tensor:
        """Of a function of places (N, 2). Over a floor each is its centre's, so that a surface stays level."""
        if self.sweeps[0].floor is not None:
            return state(self.places)
        within = (np.arange(WITHIN) + 0.5) / WITHIN - 0.5
        offsets = self.places.new_tensor(lattice(within, within) * self.cells.widths)
        return torch.stack([state(self.places + offset) for offset in offsets]).mean(0)

    def time_step(self, speed: float) -> float:
        """The longest that is stable if no wave is faster than `speed`."""
        return min(solver.time_step(faces.shape[1] - 1, speed) for solver, faces, _ in self.sweeps)

    def solve(self, u: Tensor, t: Sequence[float], places: np.ndarray | None = None) -> Tensor:
        """From cell means at the start, the states (..., len(t), places or cells, components) at rising times."""
        sample = (lambda u: u) if places is None else self.sampler(places)
        return torch.stack([sample(state) for state in self.states(u, t)], -3)

    def states(
        self, u: Tensor, t: Sequence[float], supply: Callable[[float], Tensor] | None = None, start: float | None = None
    ) -> Iterator[Tensor]:
        """Those of the cells, one time after another. `supply` gives what `step` needs, at a time."""
        domain, waiting, taken = self.domain, deque(t), 0
        begun = now = domain.t[0] if start is None else start
        speed = fastest_between(self.flux, u, timed(self.places, now))
        while waiting:
            speed = max(speed, self._entering(u, now, supply(now) if supply else None), 1e-300)
            if taken < 2 and u.shape[-1] > 1:  # a jump in a system can set off waves faster than either side's
                speed *= 2
            if not math.isfinite(speed):
                raise InputError(f"the solution blows up after {(now - domain.t[0]) / domain.duration:.0%} of its time")
            dt = min(self.time_step(speed), domain.duration / 50)
            updates = len(self.cells) * domain.duration / dt
            limits.refuse_above(updates, limits.CELL_UPDATES, "cell updates", "Use fewer cells.")
            if LANDING * len(t) * dt < t[-1] - begun and (left := waiting[0] - now) > 0:
                dt = left / math.ceil(left / dt) * (1 + 1e-9)
            least, most = u[..., 0].aminmax()
            self.speed_limit = None if layered(self.flux) and least > DEEP * most else 1.5 * speed
            self.compiled |= taken == 2 and updates > WORTH_COMPILING
            before, (u, fastest) = u, self.step(u, now, dt, taken, supply(now + dt / 2) if supply else None)
            now, taken, speed = now + dt, taken + 1, float(fastest)
            while waiting and waiting[0] <= now:
                yield u.lerp(before, min((now - waiting.popleft()) / dt, 1))

    def march(self, u: Tensor, start: Any, dt: Any, steps: int, supplied: Tensor | None = None) -> Iterator[Tensor]:
        """The states after each of some equal steps. `supplied` is (..., steps, pieces, components)."""
        for k, ghosts in enumerate([None] * steps if supplied is None else supplied.unbind(-3)):
            u = self.step(u, start + k * dt, dt, k, ghosts)[0]
            yield u

    def step(
        self, u: Tensor, start: Any, dt: Any, number: int, supplied: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states one step on, and the fastest wave. `supplied` are the ghosts of the pieces that are `Supplied`."""
        cells, speeds = self.cells, []
        dt, middle = (torch.as_tensor(v, dtype=u.dtype, device=u.device)[..., None] for v in (dt, start + dt / 2))
        u = self._forced(u, dt / 2, middle - dt / 4)
        limit, edge = None if self.speed_limit is None else u.new_full((), self.speed_limit), self.edge
        point, rates, first = timed(edge.places, middle), dt[..., None] * edge.rates, None
        swept, times = _compiled_sweep() if self.compiled else _sweep, (dt[..., None, None], middle[..., None, None])
        for axis in (1, 0) if number % 2 else (0, 1):
            sweep = self.sweeps[axis]._replace(solver=replace(self.sweeps[axis].solver, speed_limit=limit))
            lines, inner = self._arranged(cells.along(u, axis), axis), u.index_select(-2, edge.cell)
            sides = inner, self.ghosts(inner, point, supplied), point
            after, out, exchange, speed = swept(sweep, lines, *times, self.flux, edge, sides, self.slanted)
            out, first = out * edge.normals[:, axis, None].square(), exchange if first is None else first
            out = out if first is None else out.add(first, alpha=1 - 2 * axis)
            u = self._arranged(after.transpose(-3, -2) if axis else after, axis).flatten(-3, -2)
            u = cells.merged(u.index_add_(-2, edge.cell, -rates * out))
            speeds.append(speed)
        return self._forced(u, dt / 2, middle + dt / 4), speeds[0].maximum(speeds[1])

    def ghosts(self, inner: Tensor, point: Tensor, supplied: Tensor | None = None) -> Tensor:
        """Beyond each piece of the `edge`, from the states (..., pieces, components) within."""
        parts = (values.split(self.counts.tolist(), -2) for values in (inner, point, self.edge.normals))
        ghosts = [
            supplied.expand_as(own)
            if supplied is not None and isinstance(end, Supplied)
            else end.beyond(self.flux, own, at, normals)
            for end, own, at, normals in zip(self.ends, *parts, strict=False)
        ]
        return torch.cat(ghosts or [inner], -2)

    def leaving(self, inner: Tensor, t: Any) -> Tensor:
        """The flux out through each."""
        point = timed(self.edge.places, t)
        return _leaving(self.flux, self.edge, inner, self.ghosts(inner, point), point)

    def sampler(self, places: np.ndarray) -> Callable[[Tensor], Tensor]:
        """From cells' states to those at some places. Over a floor it is the surface that is bilinear."""
        flux, (cells, weights) = self.flux, self.cells.around(places)
        near, own = timed(self.places[cells], 0), timed(weights.new_tensor(places), 0)

        def sample(u: Tensor) -> Tensor:
            read = flux.read(u[..., cells, :], near)
            return flux.admit(
                flux.state({name: (read[name] * weights).sum(-2) for name in flux.components + flux.levels}, own)
            )

        return sample

    def _arranged(self, u: Tensor, axis: int) -> Tensor:
        """With each component's lines contiguous, and the component along the axis first."""
        return self.flux.swapped(u) if axis and self.flux.directed else u.movedim(-1, 0).contiguous().movedim(0, -1)

    def _entering(self, u: Tensor, t: float, supplied: Tensor | None) -> float:
        """The fastest wave beyond the edge."""
        if all(isinstance(end, Open | Wall) for end in self.ends):
            return 0.0
        inner, point = u.index_select(-2, self.edge.cell), timed(self.edge.places, t)
        return fastest_between(self.flux, torch.stack([inner, self.ghosts(inner, point, supplied)], -2), point[:, None])

    def _forced(self, u: Tensor, dt: Tensor, t: Tensor) -> Tensor:
        """After the source, by the midpoint rule, and the floor's drag."""
        flux, layer, dt = self.flux, layered(self.flux), dt[..., None]
        if (
            type(flux).source is not Flux.source
            and (source := flux.source(u, point := timed(self.places, t))) is not None
        ):
            u = u + dt * cast(Tensor, flux.source(u + dt / 2 * source, point))
        return u if not layer or (drag := layer.drag(u)) is None else u / (1 + dt * drag)


def _alike(end: Boundary, other: Boundary) -> bool:
    return end is other or (type(end) is type(other) and not vars(end) and not vars(other))
