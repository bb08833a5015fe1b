"""What is known along the start and the two ends of the domain: stated, or read densely by sensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.geometry.cells import centres
from vsrx.laws.boundaries import Boundary, Given, Supplied
from vsrx.laws.flux import Flux
from vsrx.laws.profiles import evaluate
from vsrx.problem.estimate import Estimate
from vsrx.problem.noise import denoised, noise_along
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver

WIDEST_GAP = 0.02  # of the side
ON_SIDE = 1e-6
SAMPLES = 2000  # of an estimate along a side
EXACT = 1e-3  # of a quantity's range: readings with less noise count as exact
OUTWARD = (-1, 1)


class Line:
    """Readings along one side, less their noise. Each stands for the stretch nearest to it, with a minmod slope.

    A jump between two readings so lies midway and stays a jump, and a smooth profile is met to second order.
    """

    def __init__(self, at: Tensor, readings: dict[str, Tensor]) -> None:
        series = [values.double().cpu().numpy() for values in readings.values()]
        noises = [noise_along(values) for values in series]
        noises = [noise * (noise > EXACT * np.ptp(values)) for noise, values in zip(noises, series, strict=True)]
        self.at, self.names, self.exact = at, list(readings), not any(noises)
        self.values = at.new_tensor(np.stack([*map(denoised, series, noises, strict=True)], -1))
        slopes = self.values.diff(dim=0) / at.diff()[:, None]
        behind, ahead = torch.cat([0 * slopes[:1], slopes]), torch.cat([slopes, 0 * slopes[:1]])
        self.slopes = behind.minimum(ahead).relu() - (-behind.maximum(ahead)).relu()
        self.borders = (at[1:] + at[:-1]) / 2

    def __call__(self, at: Tensor) -> Tensor:
        """Values (..., names) at places (...) on the unit interval."""
        nearest = torch.searchsorted(self.borders, (at := at.to(self.at)).contiguous())
        return self.values[nearest] + self.slopes[nearest] * (at - self.at[nearest])[..., None]


class Read(Given):
    """What sensors give at an end."""

    def along(self, line: Line, span: tuple[float, float]) -> Read:
        self.line, self.span = line, span
        return self

    def given(self, t: Tensor) -> Tensor:
        return self.line((t - self.span[0]) / (self.span[1] - self.span[0]))


class Traces:
    """A side of which too little is known is None, unless there is an estimate to take it from."""

    def __init__(self, problem: Problem, otherwise: Estimate | None = None, exact: bool = False) -> None:
        """With `exact`, noisy readings count as too little."""
        self.problem, self.otherwise, self.exact = problem, otherwise, exact
        self.used = torch.zeros_like(problem.spans, dtype=torch.bool)  # the readings that lie on a trace
        self.initial = self._initial()
        self.ends = [] if problem.domain.periodic else [end or self._end(i) for i, end in enumerate(problem.ends)]

    @property
    def complete(self) -> bool:
        """Whether they fix the solution."""
        return bool(self.initial and all(self.ends))

    def cell_means(self, flux: Flux, cells: int) -> Tensor:
        """Of the initial state, (cells, components)."""
        line, domain = self.initial, self.problem.domain
        assert line

        def state(x: Tensor) -> Tensor:
            values = dict(zip(line.names, line((x - domain.x[0]) / domain.length).unbind(-1), strict=True))
            return flux.admit(flux.state(values, torch.stack([x, 0 * x + domain.t[0]], -1)))

        return Solver(flux, domain).cell_means(state, cells, self.problem.like)

    def at_ends(self, flux: Flux, t: Tensor, free: Sequence[Tensor]) -> tuple[list[Boundary], list[Tensor]]:
        """What `Solver.march` needs of the ends at times on the unit interval. `free` are the unknown ends' states."""
        domain, others = self.problem.domain, iter(free)
        ends, supplied = list[Boundary](), []
        for end, x, outward in zip(self.ends or (Supplied(), Supplied()), domain.x, OUTWARD, strict=True):
            given = end.given(domain.t[0] + domain.duration * t.double()).to(t) if end else next(others)
            if isinstance(end, Given) and not end.mirrors(flux):  # its ghosts are known for all steps at once
                point = torch.stack([0 * t + x, domain.t[0] + domain.duration * t], -1)
                given, end = end.ghost(flux, self.problem.centre.expand_as(given), given, point, outward), None
            ends.append(end or Supplied())
            supplied.append(given)
        return ends, supplied

    def _initial(self) -> Line | None:
        flux = self.problem.flux
        line = self._stated() or self._line(1, 0, len(flux.components)) or self._estimated(1, 0)
        if line is None or set(flux.levels) <= set(line.names):
            return line
        points = self.problem.domain.from_unit(torch.stack([line.at, 0 * line.at], -1))
        values = dict(zip(line.names, line.values.unbind(-1), strict=True))
        read = flux.read(flux.admit(flux.state(values, points)), points)
        return Line(line.at, values | {name: read[name] for name in flux.levels})

    def _stated(self) -> Line | None:
        problem, at = self.problem, centres(limits.CELLS, self.problem.like)
        x = problem.domain.x[0] + problem.domain.length * at.double()
        return Line(at, {name: evaluate(own, x) for name, own in problem.initial.items()}) if problem.initial else None

    def _end(self, side: int) -> Boundary | None:
        line = self._line(0, side, self._incoming(side)) or self._estimated(0, side)
        return Read(values=dict.fromkeys(line.names, 0.0)).along(line, self.problem.domain.t) if line else None

    def _incoming(self, side: int) -> int:
        """How many waves enter at an end, at the states that are read nearest to it."""
        problem, distance = self.problem, (self.problem.domain.to_unit(self.problem.seen_at)[:, 0] - side).abs()
        near = distance <= distance.min() + WIDEST_GAP
        jacobian, _ = problem.flux.derivatives(problem.seen_states[near], problem.seen_at[near])
        speeds = torch.linalg.eigvals(jacobian.detach().nan_to_num().cpu()).real
        return max(1, int((-OUTWARD[side] * speeds > 0.01 * problem.speed).sum(-1).median()))

    def _line(self, axis: int, side: int, needed: int) -> Line | None:
        """From the fullest set of at least `needed` quantities that is read along the whole side."""
        problem, flux = self.problem, self.problem.flux
        on_side = ((problem.points[:, axis] - side).abs() < ON_SIDE) & (not problem.scattered)

        def rows(names: Sequence[str]) -> tuple[Tensor, np.ndarray, np.ndarray] | None:
            if not names or not set(names) <= set(problem.quantities):
                return None
            on = on_side & problem.known[:, [problem.quantities.index(name) for name in names]].all(-1).bool()
            at, first = np.unique(problem.points[on, 1 - axis].cpu().numpy(), return_index=True)
            return (on, at, first) if np.diff([0, *at, 1]).max() <= WIDEST_GAP else None

        dense = [
            name
            for name in dict.fromkeys(flux.components if axis and not flux.levels else flux.imposable())
            if rows([name])
        ]
        dense = [name for name in dense if name not in flux.levels or flux.components[0] not in dense]
        for names in (flux.components, flux.primitives, dense[: len(flux.components)]):
            if len(names) >= needed and (found := rows(names)):
                on, at, first = found
                values = problem.values[on][torch.tensor(first)]
                line = Line(values.new_tensor(at), {name: values[:, problem.quantities.index(name)] for name in names})
                if line.exact or not self.exact:
                    self.used |= on
                    return line
        return None

    def _estimated(self, axis: int, side: int) -> Line | None:
        if self.otherwise is None:
            return None
        along = centres(SAMPLES, self.problem.like)
        points = torch.stack([along, 0 * along + side] if axis else [0 * along + side, along], -1)
        estimated = self.otherwise(self.problem.domain.from_unit(points).cpu().numpy())
        return Line(along, {name: along.new_tensor(estimated[name]) for name in self.problem.flux.components})
