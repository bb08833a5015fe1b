"""The scheme residual: the network against its own earlier state, carried forward by finite volumes.

At each resampling the last active stack is sampled on a few time slices, and each slice is carried to the next on
fine cells. Until the following resampling, an anchor's residual is the network minus that carried field. Shock speeds
and the entropy condition so come from the scheme, and a fine solve is paid for once in dozens of steps.
Earlier stacks are held to window means of the field, as wide as their viscosity, which vanishes as in eq. 5.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsrx.builtin import Scheme
from vsrx.network.stacked import StackedNetwork
from vsrx.physics import balance, scheme
from vsrx.physics.operator import Law, Operator
from vsrx.physics.slabs import Slabs, centres, grid, last_stack
from vsrx.physics.traces import Traces
from vsrx.problem.problem import Problem

REACH = 0.4  # the share of the domain that the fastest wave crosses in a slab, at most
MOST_SLICES = 16  # unless the recipe asks for more
WORK = 2.0  # cell updates in one solve, in units of cells squared
BLUR_ENDS = 0.9  # of training
WIDE_GAP = 0.09  # of the domain
SPARSE_WEIGHT = 3.0  # added to that of sparse readings, and of the targets that keep their noise out of the field
COARSE_CELLS = 250  # for gradients
FRAMES = 48  # moments kept of each slab
TRACE_WEIGHT = 0.01  # a reading on a trace already acts through the scheme; more only adds noise to the gradient
DECIDED_CORNER = 5e-4  # a decided field is exact, so even slight departures from it are errors
# Where the field is open, a lagged target holds shocks back while they move into place, and sharpens them after.
# Its weight rises between these shares of training, from the first value to the second.
RISE, POINTWISE_WEIGHTS = (0.3, 0.8), (0.3, 6.0)


class SchemeResidual(Operator):
    def __init__(self, problem: Problem, options: Scheme) -> None:
        super().__init__(problem)
        self.options, self.traces = options, Traces(problem)
        self.decided = self.traces.decide_everything and not problem.flux.learn
        self.reading_weights[self.traces.used] = TRACE_WEIGHT if self.decided else 0.3
        self.advance: Callable[..., Tensor] = scheme.Scheme.advance
        self.corner = DECIDED_CORNER if self.decided else None
        # The wider the gaps between sensors, the more there is to keep plain, and the less detail to carry back.
        places = np.unique([0, 1, *problem.points[~self.traces.used, 0].tolist()])
        sparsity = min(1.0, float(np.square(np.diff(places)).sum()) / WIDE_GAP) ** 2
        self.variation, self.coarse = options.variation * sparsity, round(COARSE_CELLS / (1 + sparsity))
        self.trust = 1 + SPARSE_WEIGHT * sparsity
        self.reading_weights[~self.traces.used] = self.trust
        crossings = problem.speed * problem.domain.duration / problem.domain.length
        wanted = math.ceil(crossings / REACH)
        self.slices = max(options.slices * (1 if self.decided else round(6 - 2 * sparsity)), min(wanted, MOST_SLICES))
        # On a long horizon the slabs cover only a part of it, and another part at each resampling.
        self.longest = REACH / crossings if wanted > self.slices else None

    def accelerate(self, compiled: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        self.advance = compiled(self.advance)

    @torch.no_grad()
    def refresh(
        self, network: StackedNetwork, law: Law, anchors: Tensor, progress: float, rng: np.random.Generator
    ) -> None:
        flux, marks = law.flux, self._marks(anchors, rng)
        spans = marks.diff().clamp(max=self.longest or 1)
        slabs = Slabs(self.problem, self.traces, marks[:-1], spans, float(spans.max()), 0.0)
        slabs = replace(slabs, speed=self._speed(network, law, slabs))
        coarse = None if self.decided else balance.coarse_cells(slabs, self.coarse)
        cells = self._cells(slabs, progress, coarse or 1, rng)
        stride = math.ceil(slabs.substeps(cells) / FRAMES)
        substeps = stride * math.ceil(slabs.substeps(cells) / stride)

        x = centres(cells, marks)
        u, outside = last_stack(network, grid(slabs.starts, x), slabs.ghost_points(substeps))
        u = slabs.tame(flux, u)
        if self.traces.initial:
            u[0] = self.traces.initial(flux, centres(16 * cells, x)).view(cells, 16, -1).mean(1)
        ghosts = slabs.ghosts(flux, slabs.tame(flux, outside))
        carried = replace(slabs, advance=self.advance).carry(flux, u, ghosts, substeps, second_order=True)
        frames = torch.stack([u, *(state for k, state in enumerate(carried, 1) if k % stride == 0)], 1)
        frames = (frames - network.centre) / network.scale
        sound = frames.abs().amax((1, 2, 3)) < 1e3  # false for NaN too
        frames = frames.where(sound[:, None, None, None], 0)
        self.state = {"marks": marks, "spans": spans, "frames": frames, "sound": sound.to(frames), "speed": slabs.speed}
        self.state["blur"] = self.options.blur * max(0.0, 1 - progress / BLUR_ENDS)
        if coarse:
            self.state["pointwise"] = self.trust * math.exp(np.interp(progress, RISE, np.log(POINTWISE_WEIGHTS)))
            self.state["balance"] = balance.linearise(network, flux, slabs, frames, coarse, self.longest is None)

    def place(self, anchors: Tensor, law: Law) -> Tensor:
        """Move each anchor to the nearest node of its slab, and look up each stack's target there."""
        marks, spans, frames = self.state["marks"], self.state["spans"], self.state["frames"]
        x, t = anchors.T.contiguous()
        last, cells = frames.shape[1] - 1, frames.shape[2]
        slab = (torch.searchsorted(marks, t, right=True) - 1).clamp(0, len(spans) - 1)
        share = (t - marks[slab]) / marks.diff()[slab].clamp(min=1e-12)
        frame, cell = (share * last).round().long().clamp(0, last), (x * cells).long().clamp(0, cells - 1)

        sums = torch.nn.functional.pad(frames.cumsum(2), (0, 0, 1, 0))
        widths = (law.viscosity.detach()[:, None] * self._viscosity_width).clamp(min=self.state["blur"])
        reach = (widths * cells).round().long()
        low, high = (cell - reach).clamp(min=0), (cell + reach + 1).clamp(max=cells)
        means = (sums[slab, frame, high] - sums[slab, frame, low]) / (high - low)[..., None]
        targets = means.where(reach[..., None] > 0, frames[slab, frame, cell])

        lag, weight = frame.to(x) / last, self.state["sound"][slab]
        if not self.decided:  # just after its slice, a target is only the network's own past
            weight = weight * (3 * self.state["pointwise"]) * lag**2
        place = torch.stack([(cell.to(x) + 0.5) / cells, marks[slab] + lag * spans[slab], weight], -1)
        return torch.cat([place, targets.transpose(0, 1).flatten(1)], -1)

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        targets = rows[:, 3:].unflatten(1, (-1, network.components)).transpose(0, 1)
        return network.stacks(rows[:, :2]) - targets[: network.active]

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        if self.decided:
            return {}
        state = self.state
        slabs = Slabs(self.problem, self.traces, state["marks"][:-1], state["spans"], 0.0, state["speed"])
        means, variation = balance.losses(network, law.flux, slabs, state["balance"], state["sound"], generator)
        return {"balance": self.options.balance * means, "variation": self.variation * variation}

    @property
    def _viscosity_width(self) -> float:
        """Half the width of a viscous shock, as a share of the domain, per unit of viscosity."""
        return 0.5 * self.problem.viscosity_unit / (self.problem.speed * self.problem.domain.length)

    def _marks(self, anchors: Tensor, rng: np.random.Generator) -> Tensor:
        """Slice times from 0 to 1 at a random phase, closer together where the anchors are denser."""
        # The network is least exact just after the start, so a first slab that sensors begin is never short.
        phase = rng.uniform(0.5 if self.traces.initial else 0, 1)
        even = centres(self.slices, anchors) + (phase - 0.5) / self.slices
        times = anchors[:, 1].sort().values
        inner = (even + times[(even * (len(times) - 1)).long()]) / 2
        return torch.cat([inner.new_zeros(1), inner, inner.new_ones(1)])

    def _speed(self, network: StackedNetwork, law: Law, slabs: Slabs) -> float:
        """A bound on the wave speeds of the coming solve, under the flux's parameters as they now are."""
        problem, flux = self.problem, law.flux
        seen = max(scheme.fastest_between(flux, *problem.seen), 1e-3 * problem.speed)
        points = grid(centres(64, slabs.spans), centres(128, slabs.spans))
        (u,) = last_stack(network, points)
        now = scheme.fastest_between(flux, flux.admit(u), problem.domain.from_unit(points))
        now = now if math.isfinite(now) else seen
        # A scalar law keeps to the range of its data; a system's jumps set off faster waves than either side has.
        return max(seen, now) if len(flux.components) == 1 else min(max(2 * seen, 1.1 * now), 4 * seen)

    def _cells(self, slabs: Slabs, progress: float, multiple: int, rng: np.random.Generator) -> int:
        """Finer as training goes on, never the same grid twice, and within a fixed amount of work."""
        cells = self.options.cells * min(1.0, 0.3 + progress) * rng.uniform(0.95, 1)
        budget = WORK * cells**2
        while cells > 16 and len(slabs.spans) * cells * slabs.substeps(int(cells)) > budget:
            cells *= 0.95
        return multiple * math.ceil(max(cells, 8) / multiple)
