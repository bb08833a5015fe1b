"""A plain solve of the readings. Given the start and both ends, it is the classical method to beat."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from vsrx.base import limits
from vsrx.estimators.guided import Guided
from vsrx.estimators.linear import Linear

if TYPE_CHECKING:
    from torch import Tensor

    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem

CELLS = 4000, 400  # on a line, and along a plane's longer side
MOST_NODES = 5_000_000  # that are kept of the solution: with fewer, its shocks lose their edge


class FiniteVolume(Guided):
    """Solve the law forward from the readings along the start and the two ends. It learns no parameters.

    A side that sensors don't give in full comes from the guide, or else from linear interpolation.
    """

    in_planes: ClassVar = True
    cells: Annotated[int, Field(ge=8, le=limits.CELLS)] | None = None
    """By default 4,000, or 400 along a plane's longer side. A horizon that waves cross many times gets fewer."""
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
        cells = max(8, round((self.cells or CELLS[bool(domain.region)]) / max(1, crossings) ** (1 / len(domain.spans))))
        if domain.region:
            return self._in_plane(problem.to(torch.empty(0)), cells, start or Linear().fit(problem.levelled()))
        traces = Traces(problem, start or Linear().fit(problem.levelled()))
        ends: list[Any] = traces.ends

        dx = domain.length / cells
        times, places = grid_shape(domain, (2 * dx / problem.speed, dx), MOST_NODES)
        t, x = np.linspace(*domain.t, times), torch.tensor(np.linspace(*domain.x, places))
        u = Solver(flux, domain, ends, self.second_order).solve(traces.cell_means(flux, cells), t.tolist(), x)
        names, read = [*flux.components, *flux.levels], flux.read(u, grid(torch.tensor(t), x))
        return Gridded(flux, domain, names, torch.stack([read[name] for name in names]))

    def _in_plane(self, problem: Problem, count: int, guess: Estimate) -> Estimate:
        import torch

        from vsrx.estimators.plane import cells_of, start_of
        from vsrx.estimators.stretch import states_of
        from vsrx.geometry.cells import grid_shape
        from vsrx.geometry.cut import centres_of, shape_of
        from vsrx.laws.boundaries import Supplied
        from vsrx.problem.estimate import MOST_NODES, Gridded
        from vsrx.solver.plane import PlaneSolver, timed

        def guessed(places: Tensor, t: float = problem.domain.t[0]) -> Tensor:
            return states_of(guess, timed(places.double(), t)).float()

        flux, domain, cells = problem.flux, problem.domain, cells_of(problem)(count)
        solver = PlaneSolver(flux, domain, cells, [end or Supplied() for end in problem.ends], self.second_order)
        free, dx = torch.tensor(cells.edge.places[solver.supplied]), domain.length / count
        times, kept = grid_shape(domain, (4 * dx / problem.speed, dx), MOST_NODES)
        t, places = np.linspace(*domain.t, times).tolist(), centres_of(cells.region, kept)
        names, sample, fields = [*flux.components, *flux.levels], solver.sampler(places), []
        states = solver.states(
            solver.cell_means(start_of(problem) or guessed), t, partial(guessed, free) if len(free) else None
        )
        for now, u in zip(t, states, strict=True):
            read = flux.read(sample(u), timed(u.new_tensor(places), now))
            fields.append(torch.stack([read[name] for name in names]))
        return Gridded(flux.plain(), domain, names, torch.stack(fields, 1).unflatten(-1, shape_of(cells.region, kept)))
