"""A plain solve of the readings. Given the start and both ends, it is the classical method to beat."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from vsrx.base import limits
from vsrx.estimators.guided import Guided
from vsrx.estimators.linear import Linear

if TYPE_CHECKING:
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem

MOST_NODES = 5_000_000  # that are kept of the solution: with fewer, its shocks lose their edge


class FiniteVolume(Guided):
    """Solve the law forward from the readings along the start and the two ends. It learns no parameters.

    A side that sensors don't give in full comes from the guide, or else from linear interpolation.
    """

    cells: Annotated[int, Field(ge=8, le=limits.CELLS)] = 4000
    """Cells. A horizon that waves cross many times gets fewer."""
    second_order: bool = True
    """False is Godunov's kind of scheme."""

    def fit(self, problem: Problem) -> Estimate:
        import torch

        from vsrx.estimators.traces import Traces
        from vsrx.geometry.cells import grid, grid_shape
        from vsrx.problem.estimate import Gridded
        from vsrx.solver.solver import Solver

        flux, domain, start = problem.flux, problem.domain, self.start(problem)
        crossings = problem.speed * domain.duration / domain.length
        cells = max(8, round(self.cells / math.sqrt(max(1, crossings))))
        traces = Traces(problem, start or Linear().fit(problem.levelled()))
        ends: list[Any] = traces.ends

        dx = domain.length / cells
        times, places = grid_shape(domain, (2 * dx / problem.speed, dx), MOST_NODES)
        t, x = np.linspace(*domain.t, times), torch.tensor(np.linspace(*domain.x, places))
        u = Solver(flux, domain, ends, self.second_order).solve(traces.cell_means(flux, cells), t.tolist(), x)
        names, read = [*flux.components, *flux.levels], flux.read(u, grid(torch.tensor(t), x))
        return Gridded(flux, domain, names, torch.stack([read[name] for name in names]))
