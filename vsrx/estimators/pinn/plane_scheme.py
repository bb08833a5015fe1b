"""The scheme residual in a plane. As on a line, the network's time slices are carried forward on fine cells, and each
anchor is held to the nearest node of that field. A solve costs far more here, so it serves several resamplings.
"""

import math
from collections import deque
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.base.errors import InputError
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, admitted, huber
from vsrx.estimators.pinn.scheme import BLUR_ENDS, OPEN_SLICES, TRACE_WEIGHT, WELL_POSED_CORNER, Carried
from vsrx.estimators.pinn.slabs import last_stack
from vsrx.estimators.plane import cells_of, start_of
from vsrx.estimators.stretch import FASTEST, changed
from vsrx.geometry.cut import CutCells
from vsrx.laws.boundaries import Supplied
from vsrx.problem.problem import Problem
from vsrx.solver.plane import PlaneSolver, timed

VALUES, MOMENTS = 24_000_000, (16, 128)  # that are kept of the carried field, and the fewest and most times
UPDATES = 3e6  # of cells, for each resampling
GHOST_TIMES = 33  # in a slab, at which the network gives the boundary that is not stated
COARSE_CELLS, COARSE_STEPS = 32, 4
WINDOW = torch.tensor([-0.75, -0.25, 0.25, 0.75])  # the nodes of a window's mean, each way


class PlaneSchemeResidual(Carried):
    def __init__(self, problem: Problem, cells: int, slices: int, blur: float, balance: float) -> None:
        super().__init__(problem)
        self.cells, self.blur, self.balance, self.start = cells, blur, balance, start_of(problem)
        self.ends, self.grids = [end or Supplied() for end in problem.ends], cells_of(problem)
        self.well_posed = bool(self.start) and all(problem.ends) and not problem.flux.learn
        self.slices = slices if self.well_posed else max(slices, OPEN_SLICES)
        self.corner = WELL_POSED_CORNER if self.well_posed else None
        self.reading_weights[(problem.points[:, -1] == 0) & self.well_posed] = TRACE_WEIGHT
        self.crossings = problem.speed * problem.domain.duration / problem.domain.length
        self.coarse = PlaneSolver(problem.flux, problem.domain, self.grids(COARSE_CELLS), self.ends)
        if self.well_posed:  # so a solve that passes the limit later on is one that blows up
            coarse = len(self.coarse.cells) * problem.domain.duration / self.coarse.time_step(problem.speed)
            updates = coarse * (cells / COARSE_CELLS) ** 3
            limits.refuse_above(updates, limits.CELL_UPDATES, "cell updates", "Lower residual.cells.")

    @torch.no_grad()
    def refresh(
        self, network: StackedNetwork, law: Law, anchors: Tensor, progress: float, rng: np.random.Generator
    ) -> None:
        self.state["blur"] = self.blur * max(0.0, 1 - progress / BLUR_ENDS)
        self.state["credit"] = self.state.get("credit", -UPDATES) + UPDATES
        if self.state["credit"] < 0:
            return
        # Targets that rest on the network's own slices go stale as it learns, so they must be cheap to renew.
        finest = self.cells if self.well_posed else min(self.cells, (2 * UPDATES / self.crossings) ** (1 / 3))
        count = max(8, round(finest * min(1.0, 0.4 + progress) * rng.uniform(0.95, 1)))
        solver = PlaneSolver(law.flux, self.problem.domain, cells := self.grids(count), self.ends)
        moments = max(2, int(np.clip(VALUES / (len(cells) * network.components), *MOMENTS) / self.slices))
        cuts = np.array([0, *(np.arange(1, self.slices) + rng.uniform(-0.5, 0.5)) / self.slices, 1])
        times = [
            a + (b - a) * np.array([0, *(np.arange(1, moments) + rng.uniform(-0.5, 0.5)) / moments, 1])
            for a, b in pairwise(cuts)
        ]
        fields = [self._carried(network, solver, own) for own in times]
        self.state |= {"times": anchors.new_tensor(np.array(times)), "count": count, "fields": torch.stack(fields)}
        self.state["stable"] = (self.state["fields"].abs().amax((1, 2, 3)) < 1e3).to(anchors)  # false for NaN too
        self.state["fields"].nan_to_num_(0, 0, 0)
        self.state["credit"] -= len(cells) * count * self.crossings

    def unenforced(self) -> float:
        return float(((self.state["times"][:, -1] - self.state["times"][:, 0]) * (1 - self.state["stable"])).sum())

    def place(self, anchors: Tensor, law: Law) -> Tensor:
        cells, times, fields = self.grids(self.state["count"]), self.state["times"], self.state["fields"]
        slab = (torch.searchsorted(times[:, 0].contiguous(), anchors[:, 2].contiguous(), right=True) - 1).clamp(min=0)
        moment = (times[slab] - anchors[:, 2:]).abs().argmin(1)
        cell = _cell_at(cells, anchors[:, :2])
        places, field = self._unit(cells)[cell], (slab * times.shape[1] + moment) * len(cells)
        targets, window = [], torch.cartesian_prod(WINDOW, WINDOW).to(anchors)[:, None]
        for width in (law.viscosity.detach() * self.problem.shock_width).clamp(min=self.state["blur"]):
            near = _cell_at(
                cells,
                places + width * window * anchors.new_tensor(cells.region.size / np.ptp(cells.region.box, axis=0)),
            )
            targets.append(fields.flatten(0, 2)[field + near].mean(0))
        weight = self.state["stable"][slab]
        if not self.well_posed:  # just after its slice, a target is only the network's own past
            weight = 3 * weight * (moment / (times.shape[1] - 1)) ** 2
        return torch.cat([places, times[slab, moment, None], weight[:, None], *targets], -1)

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        """A few coarse steps from a time at random, whose gradient carries information back and to parameters."""
        if self.well_posed:
            return {}
        domain, cells, speed = self.problem.domain, self.coarse.cells, FASTEST * self.problem.speed
        solver = PlaneSolver(law.flux, domain, cells, self.ends) if law.flux.learn else self.coarse
        span = min(COARSE_STEPS * self.coarse.time_step(speed) / domain.duration, 0.25)
        t = (1 - span) * torch.rand((), generator=generator, dtype=cells.like.dtype, device=cells.like.device)
        (u, later) = last_stack(network, *(timed(self._unit(cells)[cells.source], own) for own in (t, t + span)))
        u, dt = self._safe(law, u), span * domain.duration / COARSE_STEPS
        ghosts = u[cells.edge.cell[solver.supplied]].expand(COARSE_STEPS, -1, -1)
        carried = deque(solver.march(u, domain.t[0] + t * domain.duration, dt, COARSE_STEPS, ghosts), maxlen=1)[0]
        mismatch = ((later - carried) / network.scale * u.new_tensor(cells.areas > 0)[:, None]).T.unflatten(
            1, cells.shape
        )
        return {"balance": self.balance * huber(torch.nn.functional.avg_pool2d(mismatch, 3, 1), 0.02).mean()}

    def _carried(self, network: StackedNetwork, solver: PlaneSolver, times: np.ndarray) -> Tensor:
        """Scaled states (times, cells, components), which are NaN if the solve blows up."""
        domain, cells, law = self.problem.domain, solver.cells, Law(solver.flux, self.problem.like, 0)
        places, moments = (
            self._unit(cells)[cells.source],
            cells.like.new_tensor(np.linspace(times[0], times[-1], GHOST_TIMES)),
        )
        if self.start and not times[0]:
            u = solver.cell_means(self.start)
        else:
            u = self._safe(law, last_stack(network, timed(places, times[0]))[0])
        ghosts = self._safe(
            law, last_stack(network, timed(places[cells.edge.cell[solver.supplied]], moments[:, None]))[0]
        )
        t = domain.t[0] + domain.duration * times
        try:
            states = torch.stack([*solver.states(u, t.tolist(), partial(_nearest, ghosts, t), t[0])])
        except InputError:
            states = torch.full_like(u, math.nan).expand(len(t), -1, -1)
        return (states - network.centre) / network.scale

    def _safe(self, law: Law, u: Tensor) -> Tensor:
        """An untrained network's states, drawn towards the readings' until they are physical and not too fast."""
        usual = law.flux.admit(self.problem.centre).expand_as(u)
        return admitted(law.flux, changed(self.problem, usual, (admitted(law.flux, u) - usual) / self.problem.swing))

    @staticmethod
    def _unit(cells: CutCells) -> Tensor:
        return cells.like.new_tensor((cells.centres - cells.region.box[0]) / np.ptp(cells.region.box, axis=0))


def _nearest(ghosts: Tensor, times: np.ndarray, t: float) -> Tensor:
    return ghosts[round(np.interp(t, times[[0, -1]], [0, len(ghosts) - 1]))]


def _cell_at(cells: CutCells, places: Tensor) -> Tensor:
    """The cell that shows each place (..., 2) of the unit square."""
    rows, columns = cells.shape
    column, row = (
        (v * count).long().clamp(0, count - 1) for v, count in zip(places.unbind(-1), (columns, rows), strict=True)
    )
    return torch.as_tensor(cells.source, device=places.device)[row * columns + column]
