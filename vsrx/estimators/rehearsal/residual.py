"""The rehearsal's residual: the network's answer to a scenario's readings, against that scenario's solution.

Its square is least for the mean of all the fields that the readings allow. An anchor stands for a small patch of a
stretch, and its residual is the root mean square over that patch and the step's scenarios. Earlier stacks are held to
the solution as blurred by their viscosity, which vanishes as in eq. 5.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsrx.estimators.pinn.operator import Law, Operator, admitted
from vsrx.estimators.rehearsal.design import TILE, nearest
from vsrx.estimators.rehearsal.network import RehearsedNetwork, tiled
from vsrx.estimators.rehearsal.scenarios import AT_ONCE, Scenarios
from vsrx.estimators.stretch import Stretch
from vsrx.geometry.cells import centres, resampled
from vsrx.laws.flux import Flux
from vsrx.problem.problem import Problem

TILES = 2600  # in a step
USES = 3  # of each scenario, each with other noise
HELD = 150_000_000  # numbers kept of the latest scenarios, which a step draws on. One used twice in a row teaches less
OUTAGES = 0.08  # the share of the records that lack some of the readings
PATCHES = 4  # across a strip
SENSOR_WEIGHT = 0.05  # the residual holds at the sensors too, so they need little more
COVERAGE = 0.9


@dataclass(frozen=True)
class Records:
    inputs: Tensor  # the network's, `USES` for each scenario
    targets: list[Tensor]  # each stack's answer to each scenario
    lost: float  # the share of the scenarios that blew up


class RehearsalResidual(Operator):
    cost = 0

    def __init__(self, problem: Problem, scenarios: Scenarios, steps: int) -> None:
        """`steps` are taken between two resamplings."""
        super().__init__(problem)
        self.scenarios, self.design = scenarios, scenarios.design
        self.reading_weights *= SENSOR_WEIGHT
        self.batch = max(2, round(TILES / np.prod(self.design.tiles)))
        self.added = max(1, round(steps * self.batch / USES / AT_ONCE))  # sets at each resampling
        self.count = max(self.batch, min(steps * self.batch // USES // self.added, AT_ONCE))  # scenarios in a set
        self.sets = max(
            self.added, HELD // (2 * self.count * int(np.prod([*self.design.tiles, *TILE, len(problem.scale)])))
        )
        self.state = {"sets": []}  # what each set was drawn from, since that is far smaller than the set
        self._sets: dict[int, Records] = {}
        self._step: tuple[Tensor, list[Tensor]] | None = None  # its inputs and targets
        self._held: tuple[list[Tensor], Tensor] | None = None  # the network's answers to them
        self._nodes = [self._nearest_nodes(side) for side in (1, 2)]

    def refresh(self, network: Any, law: Law, anchors: Tensor, progress: float, rng: np.random.Generator) -> None:
        added = [[seed, law.viscosity.tolist()] for seed in rng.integers(2**62, size=self.added).tolist()]
        self.state["sets"] = [*self.state["sets"], *added][-self.sets :]
        self._draw(torch.Generator().manual_seed(self.state["sets"][-1][0]))

    def unenforced(self) -> float:
        return float(lost if (lost := self._sets[self.state["sets"][-1][0]].lost) > 0.5 else 0)

    @contextmanager
    def stepping(self, network: RehearsedNetwork, generator: torch.Generator) -> Iterator[None]:
        """One pass of the network serves every term of the loss."""
        answers, band = network(self._draw(torch.Generator().manual_seed(generator.initial_seed())))
        self._held = [answer.detach().requires_grad_() for answer in answers], band
        try:
            yield
            torch.autograd.backward(answers, [held.grad for held in self._held[0]])
        finally:
            self._held = None

    def place(self, anchors: Tensor, law: Law) -> Tensor:
        """With the number of each anchor's patch."""
        (times, strips), (x, t) = self.design.tiles, anchors.T.contiguous()
        patch = (t * times).long().clamp(0, times - 1) * strips * PATCHES
        patch = patch + nearest(self.design.columns(TILE[1] // PATCHES)[0].to(x), x)
        return torch.stack([x, t, torch.ones_like(x), patch.to(x)], -1)

    def __call__(self, network: Any, law: Law, rows: Tensor) -> Tensor:
        squares = [(answer - target).square().mean((0, 3, 4)) for answer, target in self._pairs(network)]
        patches = torch.stack(squares).unflatten(3, (PATCHES, -1)).mean(4).flatten(1, 3)
        return (patches + 1e-12).sqrt().index_select(1, rows[:, 3].long())

    def misfits(self, network: Any, flux: Flux, index: Tensor) -> Tensor:
        """Root mean square errors (stacks, M, quantities) of what is read, at the nodes nearest to some readings."""
        problem, design, points = self.problem, self.design, self.problem.points[index]
        at_nodes = [
            [part.flatten(1, -2).index_select(1, self._nodes[part.shape[3] > 1][index]) for part in pair]
            for pair in self._pairs(network)
        ]
        z = torch.stack([torch.stack(parts) for parts in zip(*at_nodes, strict=True)])
        u = resampled(design.level.to(z), points[:, 0]) + design.swing.to(z) * z
        read = flux.read(admitted(flux, u), problem.domain.from_unit(points))
        answered, true = torch.stack([read[name] for name in problem.quantities], -1) / problem.reading_swing
        return ((answered - true).square().mean(1) + 1e-12).sqrt() * problem.known[index]

    def losses(self, network: Any, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        """The pinball loss, which the band's half-width minimises where it is that quantile of the error's size."""
        assert self._step
        inputs, targets = self._step
        answers, band = self._held or network(inputs)
        beyond = ((answers[-1].detach() - targets[len(answers) - 1])[:, :, :, :1].abs() + 1e-6).log() - band
        return {"band": 1e-3 * (beyond.relu().mean() - (1 - COVERAGE) * beyond.mean())}

    def _pairs(self, network: RehearsedNetwork) -> list[tuple[Tensor, Tensor]]:
        assert self._step
        inputs, targets = self._step
        return list(zip((self._held or network(inputs))[0], targets, strict=False))

    def _draw(self, generator: torch.Generator) -> Tensor:
        self._sets = {seed: self._sets.get(seed) or self._records(seed, own) for seed, own in self.state["sets"]}
        records = list(self._sets.values())[int(torch.randint(len(self._sets), (), generator=generator))]
        chosen = torch.randperm(len(records.inputs), generator=generator)[: self.batch]
        like = self.problem.like
        self._step = records.inputs[chosen].to(like), [own[chosen % len(own)].to(like) for own in records.targets]
        return self._step[0]

    def _records(self, seed: int, viscosities: list[float]) -> Records:
        scenarios, generator = self.scenarios, torch.Generator().manual_seed(seed)
        kept = self.problem.like.device, torch.float16
        stretch = scenarios.pick(generator)
        drawn, rasters = scenarios.draw(stretch, self.count, generator), [scenarios.raster(stretch)] * USES
        if torch.rand((), generator=generator) < OUTAGES * USES:
            rasters[0] = scenarios.raster(stretch, _working(stretch, generator))
        inputs = torch.cat([raster(scenarios.noisy(drawn.readings, generator)) for raster in rasters])
        *early, last = (viscosity * self.problem.shock_width for viscosity in viscosities)
        fine = _blurred(drawn.fields, centres(drawn.fields.shape[2], drawn.fields), self.design.columns(), last)
        halved = fine.unflatten(1, (-1, 2)).mean(2)
        coarse = (_blurred(halved, self.design.columns()[0], self.design.columns(2), reach) for reach in early)
        targets = [*(tiled(field, 1) for field in coarse), tiled(fine, 2)]
        return Records(inputs.to(*kept), [target.to(*kept) for target in targets], 1 - len(fine) / self.count)

    def _nearest_nodes(self, side: int) -> Tensor:
        """For each reading, the index into an answer with this many phases each way."""
        (x, t), rows, columns = (
            self.problem.points.cpu().T,
            self.design.rows * side // 2,
            self.design.columns(2 // side)[0],
        )
        order = tiled(torch.arange(rows * len(columns)).view(1, rows, -1, 1), side).flatten().argsort()
        return order[(t * rows).long().clamp(0, rows - 1) * len(columns) + nearest(columns, x)].to(
            self.problem.like.device
        )


def _working(stretch: Stretch, generator: torch.Generator) -> Tensor:
    """An outage of a random span of time, over a random reach. Either may run to the end."""
    (x, t), (place, reach, moment, span) = stretch.points.T, torch.rand(4, generator=generator)
    return ((x - place).abs() > 0.05 + reach**4) | (((t - stretch.begin) / stretch.length - moment).abs() > span**2)


def _blurred(fields: Tensor, x: Tensor, columns: tuple[Tensor, Tensor], reach: float) -> Tensor:
    """Gaussian means of fields (records, rows, x, components) over columns, widened by a shock's half-width."""
    middles, widths = columns
    deviations = (widths.square() / 12 + reach**2 / 3).sqrt().clamp(min=0.3 / len(x))
    weights = (-(((x[:, None] - middles) / deviations) ** 2) / 2).softmax(0)
    return torch.tensordot(fields, (weights * (weights > 1e-6)).to(fields), ([2], [0])).mT
