"""The state along the start and the two ends of the domain, where sensors give it densely and in full."""

import numpy as np
import torch
from torch import Tensor

from vsrx.geometry.cells import centres
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import Estimate
from vsrx.problem.problem import Problem

WIDEST_GAP = 0.02  # of the side
ON_SIDE = 1e-6
SAMPLES = 2000  # of an estimate along a side


class Line:
    """Readings along one side. Each stands for the stretch nearest to it, with a minmod slope.

    A jump between two readings so lies midway and stays a jump, and a smooth profile is met to second order.
    """

    def __init__(self, at: Tensor, readings: dict[str, Tensor]) -> None:
        self.at, self.names, self.values = at, list(readings), torch.stack(list(readings.values()), -1)
        slopes = self.values.diff(dim=0) / at.diff()[:, None]
        behind, ahead = torch.cat([0 * slopes[:1], slopes]), torch.cat([slopes, 0 * slopes[:1]])
        self.slopes = behind.minimum(ahead).relu() - (-behind.maximum(ahead)).relu()
        self.borders = (at[1:] + at[:-1]) / 2

    def __call__(self, flux: Flux, at: Tensor) -> Tensor:
        """States (..., components) at places (...) on the unit interval."""
        nearest = torch.searchsorted(self.borders, at.contiguous())
        values = self.values[nearest] + self.slopes[nearest] * (at - self.at[nearest])[..., None]
        return flux.admit(flux.infer(dict(zip(self.names, values.unbind(-1), strict=True))))


class Traces:
    """A side that the readings don't give is None, unless there is an estimate to take it from."""

    def __init__(self, problem: Problem, otherwise: Estimate | None = None) -> None:
        self.problem, self.otherwise = problem, otherwise
        self.used = torch.zeros_like(problem.spans, dtype=torch.bool)  # the readings that lie on a trace
        self.initial = self._line(axis=1, side=0)
        self.ends = [] if problem.domain.periodic else [self._line(axis=0, side=side) for side in (0, 1)]

    @property
    def complete(self) -> bool:
        """Whether the traces fix the solution, and nothing else is known of it."""
        return bool(self.initial and all(self.ends) and self.used.all())

    def cell_means(self, flux: Flux, cells: int) -> Tensor:
        """Of the initial state, (cells, components)."""
        assert self.initial
        return self.initial(flux, centres(16 * cells, self.problem.like)).view(cells, 16, -1).mean(1)

    def _line(self, axis: int, side: int) -> Line | None:
        problem, flux = self.problem, self.problem.flux
        for names in (flux.components, flux.primitives):
            if problem.scattered or not names or not set(names) <= set(problem.quantities):
                continue
            columns = [problem.quantities.index(name) for name in names]
            on = ((problem.points[:, axis] - side).abs() < ON_SIDE) & problem.known[:, columns].all(-1).bool()
            at, first = np.unique(problem.points[on, 1 - axis].cpu().numpy(), return_index=True)
            if np.diff([0, *at, 1]).max() <= WIDEST_GAP:
                self.used |= on
                values = problem.values[on][torch.tensor(first)][:, columns]
                return Line(torch.tensor(at).to(values), dict(zip(names, values.unbind(-1), strict=True)))
        if self.otherwise is None:
            return None
        along = centres(SAMPLES, problem.like)
        points = torch.stack([along, 0 * along + side] if axis else [0 * along + side, along], -1)
        estimated = self.otherwise(problem.domain.from_unit(points).numpy())
        return Line(along, {name: torch.tensor(estimated[name]) for name in flux.components})
