"""The scheme residual: the network against its own earlier state, carried forward by finite volumes.

At each resampling the last active stack is sampled on a few time slices, and each slice is carried to the next on
fine cells. Until the following resampling, an anchor's residual is the network minus that carried field. Shock speeds
and the entropy condition so come from the scheme, and a fine solve is paid for once in dozens of steps.
Earlier stacks are held to window means of the field, as wide as their viscosity, which vanishes as in eq. 5.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vsrx.estimators.pinn import balance
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator
from vsrx.estimators.pinn.replay import Replay
from vsrx.estimators.pinn.slabs import Slabs, last_stack
from vsrx.estimators.traces import Traces
from vsrx.geometry.cells import centres, grid
from vsrx.problem.problem import Problem
from vsrx.solver.solver import fastest_between

REACH = 0.6  # the share of the domain that the fastest wave crosses in a slab, at most
OPEN_SLICES, MOST_SLICES = 12, 16  # unless the recipe asks for more
WORK = 2.0  # cell updates in one solve, in units of cells squared
BLUR_ENDS = 0.9  # of training
SNAPSHOTS = 48, 192  # the fewest that are kept of each slab, and of all
TRACE_WEIGHT = 0.01  # a reading on a trace already acts through the scheme; more only adds noise to the gradient
# Where the start and the ends decide the field, the targets are exact, so even slight departures from them are errors.
WELL_POSED_CORNER, WELL_POSED_STEPS = 5e-4, 3200
# Where the field is open, a lagged target holds shocks back while they move into place, and sharpens them after.
# Its weight rises between these shares of training, from the first value to the second.
RISE, POINTWISE_WEIGHTS = (0.3, 0.8), (0.3, 6.0)


class Carried(Operator):
    """A residual whose `place` puts each stack's target after the anchor and its weight."""

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        axes = self.problem.points.shape[1]
        targets = rows[:, axes + 1 :].unflatten(1, (-1, network.components)).transpose(0, 1)
        return network.stacks(rows[:, :axes]) - targets[: network.active]


class SchemeResidual(Carried):
    def __init__(self, problem: Problem, cells: int, slices: int, blur: float, balance: float) -> None:
        super().__init__(problem)
        self.cells, self.blur, self.balance, self.traces = cells, blur, balance, Traces(problem)
        self.replay = Replay(problem.like.device) if problem.like.is_cuda else None  # of the fine solve
        self.well_posed = self.traces.complete and not problem.flux.learn
        self.reading_weights[self.traces.used] = TRACE_WEIGHT if self.well_posed else 0.3
        if self.well_posed:
            self.corner, self.steps = WELL_POSED_CORNER, WELL_POSED_STEPS
        crossings = problem.speed * problem.domain.duration / problem.domain.length
        wanted = math.ceil(crossings / REACH)
        self.slices = max(slices, 1 if self.well_posed else OPEN_SLICES, min(wanted, MOST_SLICES))
        # On a long horizon the slabs cover only a part of it, and another part at each resampling.
        self.longest = REACH / crossings if wanted > self.slices else None

    @torch.no_grad()
    def refresh(
        self, network: StackedNetwork, law: Law, anchors: Tensor, progress: float, rng: np.random.Generator
    ) -> None:
        flux, times = law.flux, self._times(anchors, rng)
        spans = times.diff().clamp(max=self.longest or 1)
        slabs = Slabs(self.problem, self.traces, times[:-1], spans, float(spans.max()), 0.0)
        slabs = replace(slabs, speed=self._speed(network, law, slabs))
        coarse = None if self.well_posed else balance.coarse_cells(slabs)
        cells = self._cells(slabs, progress, coarse or 1, rng)
        stride = math.ceil(slabs.substeps(cells) / max(SNAPSHOTS[0], SNAPSHOTS[1] // len(spans)))
        substeps = stride * math.ceil(slabs.substeps(cells) / stride)

        u, outside = last_stack(network, grid(slabs.starts, centres(cells, times)), slabs.ghost_points(substeps))
        u = slabs.safeguard(flux, u)
        if self.traces.initial:
            u[0] = self.traces.cell_means(flux, cells)
        replay = self.replay if self.compiled else None
        snapshots = torch.stack([u, *slabs.carry(flux, u, outside, True, stride, self.compiled, replay)], 1)
        snapshots = (snapshots - network.centre) / network.scale
        stable = snapshots.abs().amax((1, 2, 3)) < 1e3  # false for NaN too
        snapshots = snapshots.where(stable[:, None, None, None], 0)
        self.state = {"times": times, "spans": spans, "snapshots": snapshots, "stable": stable.to(snapshots)}
        self.state["blur"] = self.blur * max(0.0, 1 - progress / BLUR_ENDS)
        if coarse:
            rising = math.exp(np.interp(progress, RISE, np.log(POINTWISE_WEIGHTS)))
            self.state |= {"pointwise": rising, "speed": slabs.speed}
            self.state["balance"] = balance.linearise(network, flux, slabs, snapshots, coarse, self.longest is None)

    def unenforced(self) -> float:
        return float((self.state["times"].diff() * (1 - self.state["stable"])).sum())

    def place(self, anchors: Tensor, law: Law) -> Tensor:
        """Move each anchor to the nearest node of its slab, and look up each stack's target there."""
        times, spans, snapshots = self.state["times"], self.state["spans"], self.state["snapshots"]
        x, t = anchors.T.contiguous()
        last, cells = snapshots.shape[1] - 1, snapshots.shape[2]
        slab = (torch.searchsorted(times, t, right=True) - 1).clamp(0, len(spans) - 1)
        share = (t - times[slab]) / times.diff()[slab].clamp(min=1e-12)
        moment, cell = (share * last).round().long().clamp(0, last), (x * cells).long().clamp(0, cells - 1)

        sums = torch.nn.functional.pad(snapshots.cumsum(2), (0, 0, 1, 0))
        widths = (law.viscosity.detach()[:, None] * self.problem.shock_width).clamp(min=self.state["blur"])
        reach = (widths * cells).round().long()
        low, high = (cell - reach).clamp(min=0), (cell + reach + 1).clamp(max=cells)
        means = (sums[slab, moment, high] - sums[slab, moment, low]) / (high - low)[..., None]
        targets = means.where(reach[..., None] > 0, snapshots[slab, moment, cell])

        lag, weight = moment.to(x) / last, self.state["stable"][slab]
        if not self.well_posed:  # just after its slice, a target is only the network's own past
            weight = weight * (3 * self.state["pointwise"]) * lag**2
        place = torch.stack([(cell.to(x) + 0.5) / cells, times[slab] + lag * spans[slab], weight], -1)
        return torch.cat([place, targets.transpose(0, 1).flatten(1)], -1)

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        if self.well_posed:
            return {}
        state = self.state
        slabs = Slabs(self.problem, self.traces, state["times"][:-1], state["spans"], 0.0, state["speed"])
        means = balance.loss(network, law.flux, slabs, state["balance"], state["stable"], generator)
        return {"balance": self.balance * means}

    def _times(self, anchors: Tensor, rng: np.random.Generator) -> Tensor:
        """Slice times from 0 to 1 at a random phase, closer together where the anchors are denser."""
        # The network is least exact just after the start, so a first slab that sensors begin is never short.
        phase = rng.uniform(0.5 if self.traces.initial else 0, 1)
        even = centres(self.slices, anchors) + (phase - 0.5) / self.slices
        ordered = anchors[:, 1].sort().values
        inner = (even + ordered[(even * (len(ordered) - 1)).long()]) / 2
        return torch.cat([inner.new_zeros(1), inner, inner.new_ones(1)])

    def _speed(self, network: StackedNetwork, law: Law, slabs: Slabs) -> float:
        """A bound on the wave speeds of the coming solve, under the flux's parameters as they now are."""
        problem, flux = self.problem, law.flux
        seen = max(fastest_between(flux, problem.seen_states, problem.seen_at), 1e-3 * problem.speed)
        points = grid(centres(64, slabs.spans), centres(128, slabs.spans))
        (u,) = last_stack(network, points)
        now = fastest_between(flux, flux.admit(u), problem.domain.from_unit(points))
        now = now if math.isfinite(now) else seen
        # A scalar law keeps to the range of its data; a system's jumps set off faster waves than either side has.
        return max(seen, now) if len(flux.components) == 1 else min(max(2 * seen, 1.1 * now), 4 * seen)

    def _cells(self, slabs: Slabs, progress: float, multiple: int, rng: np.random.Generator) -> int:
        """Finer as training goes on, never the same grid twice, and within a fixed amount of work."""
        cells = self.cells * min(1.0, 0.3 + progress) * rng.uniform(0.95, 1)
        budget = WORK * cells**2
        while cells > 16 and len(slabs.spans) * cells * slabs.substeps(int(cells)) > budget:
            cells *= 0.95
        return multiple * math.ceil(max(cells, 8) / multiple)
