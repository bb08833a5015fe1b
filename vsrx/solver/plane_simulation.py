"""A scenario in a plane. Places are (N, 2)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from vsrx.base.errors import InputError
from vsrx.geometry.cut import CutCells, centres_of
from vsrx.geometry.domain import Domain
from vsrx.geometry.region import Region
from vsrx.laws.boundaries import Boundary, Given, Open
from vsrx.laws.flux import Flux
from vsrx.laws.profiles import Shape
from vsrx.solver.plane import PlaneSolver
from vsrx.solver.scenario import Profile, RandomPieces, Scenario
from vsrx.solver.simulation import Simulation, check_start, frame_of, stated_state

CANDIDATES = 12  # for each gauge's place


class PlaneSimulation(Simulation):
    def __init__(
        self,
        scenario: Scenario,
        flux: Flux,
        domain: Domain,
        stated: Sequence[Boundary | None],
        start: Mapping[str, Shape],
    ) -> None:
        assert domain.region
        self.scenario, self.domain, self.region, self.frame = scenario, domain, domain.region, frame_of(scenario, flux)
        self.flux = flux.on(torch.zeros((), dtype=torch.float64))
        self.start, left, right = (_fixed(own) for own in (scenario.initial or start, scenario.left, scenario.right))
        sides = {side: Given(values=dict(own)) for side, own in (("left", left), ("right", right)) if own}
        for side, end in sides.items():
            if side not in self.region.parts:
                raise InputError(f"scenario.{side}: the boundary has no such part")
            end.check(flux, f"scenario.{side}")
        self.conditions = [
            sides.get(part) or end or Open() for part, end in zip(self.region.parts, stated, strict=True)
        ]
        if any(self.frame.factor(name) != 1 for name in ("x", *scenario.initial, *left, *right, *["t"] * bool(sides))):
            raise InputError("in a plane, x and whatever a scenario's profiles hold must be in SI units")
        check_start(self.flux, self.start, "scenario.initial", torch.tensor(self._centres(100)), domain)

    def started(self, x: np.ndarray) -> Tensor:
        return stated_state(self.flux, self.start, torch.tensor(x), self.domain)

    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linspace(*self.domain.t, self.scenario.grid[0]), centres_of(self.region, self.scenario.grid[1])

    def truth(self) -> dict[str, np.ndarray]:
        """NaN outside the region."""
        return {name: np.where(self.region.holds(self.grid()[1]), v, np.nan) for name, v in super().truth().items()}

    def states(self, t: np.ndarray, x: np.ndarray) -> Tensor:
        return self.solve(t, x, self.scenario.cells)

    def solve(self, t: np.ndarray, x: np.ndarray, cells: int, second_order: bool = True) -> Tensor:
        cut = CutCells(self.region, cells, torch.empty(0, dtype=torch.float32))
        solver = PlaneSolver(self.flux, self.domain, cut, self.conditions, second_order)
        u = solver.cell_means(lambda places: self.started(places.double().numpy()).float())
        states = solver.solve(u, t.tolist(), x).double()
        states[torch.tensor(t <= self.domain.t[0])] = self.started(x)
        return states

    def _places(self) -> np.ndarray:
        plan = self.scenario.sensors
        if not self.region.holds(listed := np.reshape(plan.places, (-1, 2))).all():
            raise InputError(
                f"scenario.sensors.places: {listed[~self.region.holds(listed)][0]} is outside the geometry"
            )
        return np.concatenate(
            [listed, scattered(self.region, plan.detectors, np.random.default_rng(self.scenario.seed))]
        )

    def _sampled(self, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        return self.quantities(t, x)

    def _centres(self, cells: int) -> np.ndarray:
        return np.asarray((places := centres_of(self.region, cells))[self.region.inside(places)])


def _fixed(profiles: Mapping[str, Profile]) -> dict[str, Shape]:
    if len(found := {name: own for name, own in profiles.items() if not isinstance(own, RandomPieces)}) < len(profiles):
        raise InputError("in a plane a scenario has no random pieces")
    return found


def scattered(region: Region, count: int, rng: np.random.Generator) -> np.ndarray:
    """Places at random, each the furthest of a few from those before it and from the edge."""
    drawn = region.box[0] + np.ptp(region.box, axis=0) * region.sample(CANDIDATES * count + 1, rng)[1:, :2]
    edge, found = region.outline.places[::10], np.empty((0, 2))
    for some in drawn.reshape(-1, CANDIDATES, 2):
        apart, within = (np.linalg.norm(some[:, None] - own, axis=-1).min(1, initial=np.inf) for own in (found, edge))
        found = np.vstack([found, some[np.minimum(apart, 3 * within).argmax()]])
    return found.round(3 - int(np.log10(region.size) // 1))
