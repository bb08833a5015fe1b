"""A rehearsed network's answer to a record: the one that it was trained for, or a new one from the same sensors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vsrx.base.errors import InputError, TrainingError
from vsrx.data.observations import Observations
from vsrx.estimators.rehearsal.blend import blended
from vsrx.estimators.rehearsal.design import Design, nearest
from vsrx.estimators.rehearsal.network import RehearsedNetwork, untiled
from vsrx.estimators.rehearsal.raster import Raster
from vsrx.estimators.variational.estimator import Variational
from vsrx.geometry.cells import grid, grid_shape, resampled
from vsrx.geometry.domain import Domain, inside
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import MOST_NODES, NORMAL_90, Gridded
from vsrx.problem.measurement import readings_of
from vsrx.problem.problem import Problem
from vsrx.problem.reusable import Reusable
from vsrx.problem.workspace import Workspace

FINER = 2  # nodes of the grid in a column
ROUNDING = 1e-5  # of a value: the least half-width, for a quantity that the state's errors leave alone
SLACK = 0.25  # of the rehearsed range of a statistic, by which a record's may lie outside it
MISSED = 0.25  # the share of the readings that may lie outside the 90% band with their noise
STRANGE = 0.2  # the share of the stretches that may be unlike those rehearsed


@dataclass(frozen=True)
class Trained:
    """All that is needed to answer a record."""

    network: RehearsedNetwork
    design: Design
    flux: Flux
    rehearsed: Tensor  # (2, n): the least and greatest of each of `Raster.statistics`

    @torch.no_grad()
    def answer(self, observations: Observations, domain: Domain, stacks: slice = slice(None)) -> Rehearsed:
        design, like = self.design, next(self.network.parameters())
        points, readings = self._tensors(observations, domain)
        resolution = design.duration / (design.rows - 1), domain.length / len(design.columns()[0]) / FINER
        t, x = (torch.linspace(0, 1, n, dtype=torch.float64) for n in grid_shape(domain, resolution, MOST_NODES))
        sums = torch.zeros(len(range(self.network.active)[stacks]) + 1, len(t), len(x), self.network.components)
        total, strange, moments = torch.zeros(len(t), 1, 1), [], points[:, 1].contiguous().numpy()
        for begin, end in design.stretches(domain):
            own = slice(*moments.searchsorted([begin - 1e-9, end + 1e-9]))
            local = (points[own] - points.new_tensor([0, begin])) / points.new_tensor([1, end - begin])
            raster = Raster(design, local, readings[own].isfinite())
            statistics, (low, high) = raster.statistics(record := readings[None, own].nan_to_num()), self.rehearsed
            strange.append(bool(((statistics - (low + high) / 2).abs() > (0.5 + SLACK) * (high - low)).any()))
            answers, band = self.network(raster(record).to(like))
            share = (t - begin) / (end - begin)
            rows = (share - 0.5).abs() <= 0.5 + 1e-6
            weight = (share.minimum(1 - share)[rows].square().float() + 1e-6)[:, None, None]
            for part, answer in zip(sums, [*answers[stacks], band.exp()], strict=True):
                part[rows] += weight * self._at(untiled(answer)[0].float().cpu(), share[rows], x)
            total[rows] += weight
        *fields, half = sums / total * design.swing
        level, where = resampled(design.level, x.float()), domain.from_unit(grid(t, x)).float()
        grids = [self._gridded(level + field, half, where, domain, resolution) for field in fields]
        return Rehearsed(self, grids, self._doubt(grids[-1], observations, float(np.mean(strange))))

    def describe(self) -> dict[str, Any]:
        network = self.network
        own = {"network": network.options, "weights": network.state_dict(), "active": network.active}
        return own | {"design": vars(self.design), "rehearsed": self.rehearsed}

    @classmethod
    def restore(cls, flux: Flux, saved: dict[str, Any]) -> Self:
        network = RehearsedNetwork(**saved["network"])
        network.load_state_dict(saved["weights"])
        network.active = saved["active"]
        return cls(network, Design(**saved["design"]), flux, saved["rehearsed"])

    def _tensors(self, observations: Observations, domain: Domain) -> tuple[Tensor, Tensor]:
        design, points = self.design, torch.tensor(domain.unit(observations.points))
        if others := set(observations.quantities) - set(design.quantities):
            raise InputError(f"this network was not trained on readings of {min(others)}. Train another on these data.")
        sensed = design.sensed[nearest(design.taps, points[:, 0])] & inside(points[:, 0], (0, 1))
        if len(new := (~sensed).nonzero()):
            place = observations.frame.spell("x", observations["x"][int(new[0])])
            raise InputError(f"this network was trained with no sensor at {place}. Train another on these data.")
        return points, torch.tensor(observations.rows.reindex(columns=design.quantities).to_numpy(np.float32))

    def _at(self, field: Tensor, t: Tensor, x: Tensor) -> Tensor:
        """A stretch's field (rows, columns, components) at other times and places."""
        columns = self.design.columns(self.design.rows // len(field))[0].numpy()
        across = torch.tensor(np.interp(x.numpy(), columns, (np.arange(len(columns)) + 0.5) / len(columns)))
        along = (t * (self.design.rows - 1) + 0.5) / self.design.rows
        return resampled(resampled(field.flatten(1), along.float()).unflatten(1, field.shape[1:]), across.float())

    def _gridded(self, u: Tensor, half: Tensor, where: Tensor, domain: Domain, resolution: Any) -> Gridded:
        """A quantity's spread is the most that it moves as each component crosses its own band."""
        flux = self.flux.on(u)
        read = flux.read(flux.admit(u), where)
        squares = {name: (ROUNDING * value).square() for name, value in read.items()}
        for axis in torch.eye(u.shape[-1]):
            low, high = (flux.read(flux.admit(u + sign * axis * half), where) for sign in (-1, 1))
            for name, value in read.items():
                squares[name] = squares[name] + (low[name] - value).square().maximum((high[name] - value).square())
        values = {name: read[name] for name in flux.components + flux.levels}
        values |= {f"{name} spread": square.sqrt() / NORMAL_90 for name, square in squares.items()}
        return Gridded(self.flux, domain, list(values), torch.stack([*values.values()]), resolution)

    def _doubt(self, field: Gridded, observations: Observations, strange: float) -> str:
        """Why the answer cannot be relied on, if it cannot."""
        if strange > STRANGE:
            return "these readings are unlike those that the network rehearsed"
        predicted, spreads = readings_of(field, field.flux, observations), field(observations.points)
        for name, noise in zip(self.design.quantities, self.design.noise.tolist(), strict=True):
            if name in observations.quantities:
                errors, spread = abs(predicted[name] - observations[name]), spreads[f"{name} spread"]
                missed = (errors > NORMAL_90 * np.hypot(noise, spread)).sum() / np.isfinite(errors).sum()
                if missed > MISSED:
                    return f"the network misses {missed:.0%} of the readings of {name}"
        return ""


class Rehearsed(Reusable):
    estimator = "rehearsal"
    banded = True

    def __init__(self, trained: Trained, grids: list[Gridded], doubt: str = "") -> None:
        """There is a grid for each stack."""
        super().__init__(grids[-1].flux, grids[-1].domain, grids[-1].resolution)
        self.trained, self.grids, self.doubt, self.stacks = trained, grids, doubt, len(grids)

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        return self.grids[stack].at(points, -1)

    def module(self, stack: int) -> nn.Module:
        return self.grids[stack].module(-1)

    def anew(self, observations: Observations, domain: Domain) -> Rehearsed:
        estimate = self.trained.answer(observations, domain, slice(-1, None))
        estimate.learned, estimate.notes = self.learned, ["A network that was trained before has answered this record."]
        return estimate

    def refine(self, workspace: Workspace, problem: Problem, variational: Variational | None = None) -> None:
        try:
            solved = workspace.peer.fitted(variational or Variational(), problem.under(self.flux))
        except TrainingError as error:
            self.warnings.append(f"The answer is the network's alone. {error} {self.doubt.capitalize()}".strip())
            return
        self.grids[-1] = blended(self.grids[-1], solved.gridded, not self.doubt)
        self.notes.append("The network's answer is blended with 4D-Var's.")
        if self.doubt:
            self.notes[-1] = f"The answer is 4D-Var's, since {self.doubt}."
            self.warnings.append(f"The 90% band may be too narrow, since {self.doubt}.")

    def describe(self) -> dict[str, Any]:
        return self.trained.describe() | {"grids": [own.describe() for own in self.grids]}

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, saved: dict[str, Any]) -> Self:
        return cls(Trained.restore(flux, saved), [Gridded(flux, domain, **own) for own in saved["grids"]])
