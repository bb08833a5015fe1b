"""Solve a scenario, exactly where the flux has a formula and by finite volumes elsewhere, and read its sensors."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator

from vsrx.base import limits
from vsrx.base.errors import InputError, nearest
from vsrx.base.frame import Frame
from vsrx.base.units import factor
from vsrx.geometry.cells import nodes
from vsrx.geometry.domain import Domain
from vsrx.laws.boundaries import Boundary, Given, Open
from vsrx.laws.flux import Flux
from vsrx.laws.optional import Solvable, Steps, solves_exactly
from vsrx.laws.profiles import Pieces, Shape, evaluate_at
from vsrx.solver.scenario import Profile, RandomPieces, Scenario
from vsrx.solver.solver import Solver

NODES = 6  # samples in the mean over a sensor's interval


class Side:
    """The state, or at an end part of it, along one side of the domain, from profiles in the user's units."""

    def __init__(
        self, where: str, profiles: Mapping[str, Profile], flux: Flux, frame: Frame, domain: Domain, rng: Generator
    ) -> None:
        for name in profiles:
            if name not in flux.quantities():
                raise InputError(f"scenario.{where}: unknown quantity {name!r}. {nearest(name, flux.quantities())}")
        self.flux, self.domain, self.outward = flux, domain, {"initial": 0, "left": -1, "right": 1}[where]
        self.span, unit = (domain.t, frame.factor("t")) if self.outward else (domain.x, frame.factor("x"))
        self.given = Given(
            values={
                name: _in_si(_drawn(p, self.span, unit, rng), unit, frame.factor(name)) for name, p in profiles.items()
            }
        )
        self.whole = len(profiles) == len(flux.components)
        if not (self.outward or self.whole):
            raise InputError(f"scenario.{where} needs {' and '.join(flux.primitives or flux.components)}")
        self.given.check(flux, f"scenario.{where}")
        if self.whole and not torch.allclose(flux.admit(states := self(np.linspace(*self.span, 2001))), states):
            raise InputError(f"scenario.{where} is not a physical state of this flux")

    def __call__(self, at: np.ndarray) -> torch.Tensor:
        along = torch.tensor(at)
        values = dict(zip(self.given.names, self.given.given(along).unbind(-1), strict=True))
        if not self.outward:
            return self.flux.state(values, torch.stack([along, 0 * along + self.domain.t[0]], -1))
        points = torch.stack([0 * along + self.domain.x[self.outward > 0], along], -1)
        return self.flux.impose(self.flux.state(values, points), values, points, self.outward)

    def steps(self, origin: float = 0) -> Steps | None:
        profiles = self.given.values.values()
        if not (self.whole and all(isinstance(profile, float | Pieces) for profile in profiles)):
            return None
        breaks = [at for profile in profiles if isinstance(profile, Pieces) for at in profile.breaks]
        edges = np.unique(np.clip([*self.span, *breaks], *self.span))
        return Steps(edges - origin, self((edges[:-1] + edges[1:]) / 2).numpy())


def _drawn(profile: Profile, span: tuple[float, float], unit: float, rng: Generator) -> Shape:
    if not isinstance(profile, RandomPieces):
        return profile
    first, last = (round(end / unit / profile.multiple) for end in span)
    if last - first - 1 < profile.jumps:
        raise InputError(f"scenario: {profile.jumps} jumps do not fit on multiples of {profile.multiple:g}")
    breaks = np.sort(first + 1 + rng.choice(last - first - 1, profile.jumps, replace=False)) * profile.multiple
    return Pieces(breaks=breaks.tolist(), values=rng.uniform(profile.low, profile.high, profile.jumps + 1).tolist())


def _in_si(profile: Shape, along: float, size: float) -> Shape:
    if isinstance(profile, float):
        return profile * size
    units = dict.fromkeys(["breaks", "at", "centre", "width"], along) | dict.fromkeys(
        ["values", "mean", "amplitude"], size
    )
    return profile.model_copy(update={k: np.multiply(v, units[k]).tolist() for k, v in profile if k in units})


def _columns(t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
    *places, times = nodes(t, x).T
    return {"t": times} | dict(zip("xy", places, strict=False))


def frame_of(scenario: Scenario, flux: Flux) -> Frame:
    kinds = {"t": "s", "x": "m", **({"y": "m"} if flux.plane else {}), **flux.quantities()}
    for name in (*scenario.units, *scenario.sensors.quantities):
        if name not in kinds:
            raise InputError(f"scenario: unknown quantity {name!r}. {nearest(name, kinds)}")
    factors = {name: factor(unit, kinds[name]) for name, unit in scenario.units.items()}
    return Frame(units=scenario.units, factors=factors, axes="xy" if flux.plane else "x").including(kinds)


def stated_state(flux: Flux, profiles: Mapping[str, Shape], places: torch.Tensor, domain: Domain) -> torch.Tensor:
    """At places (N, dimensions), from profiles in SI units for the whole of the start."""
    points = torch.cat([places, 0 * places[:, :1] + domain.t[0]], -1)
    return flux.state({name: evaluate_at(profile, places) for name, profile in profiles.items()}, points)


def check_start(flux: Flux, profiles: Mapping[str, Shape], where: str, places: torch.Tensor, domain: Domain) -> None:
    for name in set(profiles) - set(flux.quantities()):
        raise InputError(f"{where}: unknown quantity {name!r}. {nearest(name, flux.quantities())}")
    if len(profiles) != len(flux.components):
        raise InputError(f"{where} needs {' and '.join(flux.primitives or flux.components)}")
    if not torch.allclose(flux.admit(states := stated_state(flux, profiles, places, domain)), states):
        raise InputError(f"{where} is not a physical state of this flux")


class Simulation:
    """A scenario under its true flux. An end that it leaves out has the `stated` condition, or is open."""

    def __init__(
        self,
        scenario: Scenario,
        flux: Flux,
        domain: Domain,
        stated: Sequence[Boundary | None],
        start: Mapping[str, Shape],
    ) -> None:
        """`start` is in SI units, and serves if the scenario has none."""
        self.scenario, self.domain, self.frame = scenario, domain, (frame := frame_of(scenario, flux))
        self.flux = flux.on(torch.zeros((), dtype=torch.float64))
        if domain.periodic and (scenario.left or scenario.right):
            raise InputError("a periodic domain has no ends, so scenario.left and scenario.right must go")

        rng = np.random.default_rng(scenario.seed)
        self.initial = Side(
            "initial", scenario.initial or start, self.flux, frame if scenario.initial else Frame(), domain, rng
        )
        self.ends = [
            Side(side, profiles, self.flux, frame, domain, rng) if profiles else None
            for side, profiles in (("left", scenario.left), ("right", scenario.right))
        ]
        self.conditions = [end.given if end else own or Open() for end, own in zip(self.ends, stated, strict=True)]

    def started(self, x: np.ndarray) -> torch.Tensor:
        """The initial states."""
        return self.initial(x)

    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The truth's times and cell centres."""
        times, cells = self.scenario.grid
        return np.linspace(*self.domain.t, times), self._centres(cells)

    def truth(self) -> dict[str, np.ndarray]:
        """Every quantity on `grid`, in SI units."""
        return self._sampled(*self.grid())

    def sensors(self) -> pd.DataFrame:
        """The readings, as a plain sensor table."""
        plan, domain, frame = self.scenario.sensors, self.domain, self.frame
        names = plan.quantities or list(self.flux.primitives or self.flux.components)
        times, places, duration, within = self._schedule()

        parts = []
        if plan.initial:
            x = self._centres(plan.initial)
            values = self._read(self.started(x)[None], np.array(domain.t[:1]), x)
            parts.append(
                pd.DataFrame(_columns(np.array(domain.t[:1]), x) | {"duration": 0.0} | {n: values[n][0] for n in names})
            )
        if len(places):
            values = self._sampled(within, places)
            moments = {name: torch.tensor(v).view(len(times), -1, len(places)) for name, v in values.items()}
            read = self.flux.average(moments, 1)
            means = {name: read[name].numpy().ravel() for name in names}
            parts.append(pd.DataFrame(_columns(times, places) | {"duration": duration} | means))
        if not parts:
            raise InputError("scenario.sensors reads nothing")

        table, rng = pd.concat(parts, ignore_index=True), np.random.default_rng([self.scenario.seed, 1])
        for name in table.columns.drop("duration"):
            table[name] /= frame.factor(name)
        for name in names:
            noise = plan.noise.get(name, 0) if isinstance(plan.noise, dict) else plan.noise
            table[name] += rng.normal(0, noise, len(table))
        table = table if plan.averaged else table.drop(columns="duration")
        return table.rename(columns=lambda n: "duration [s]" if n == "duration" and frame.units else frame.header(n))

    def quantities(self, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        limits.refuse_above(len(t) * len(x), limits.GRID, "nodes in the scenario's grid", "Use a coarser one.")
        return self._read(self.states(t, x), t, x)

    def states(self, t: np.ndarray, x: np.ndarray) -> torch.Tensor:
        """(len(t), len(x), components), at rising times."""
        start, initial = self.domain.t[0], self.initial.steps()
        ends = [end.steps(start) if end else None for end in self.ends]
        stepped = all(steps or type(own) is Open for own, steps in zip(self.conditions, ends, strict=True))
        plain = stepped and not self.domain.periodic and not self.flux.viscosity
        if initial and plain and isinstance(self.flux, Solvable) and solves_exactly(self.flux):
            exact = self.flux.exact(initial, ends, t - start, x)
            if exact is not None:
                return torch.tensor(exact)
        return self.solve(t, x, self.scenario.cells)

    def solve(self, t: np.ndarray, x: np.ndarray, cells: int, second_order: bool = True) -> torch.Tensor:
        """The same by finite volumes."""
        solver = Solver(self.flux, self.domain, self.conditions, second_order)
        u = solver.cell_means(lambda at: self.initial(at.numpy()), cells, torch.tensor(x))
        states = solver.solve(u, t.tolist(), torch.tensor(x))
        states[torch.tensor(t <= self.domain.t[0])] = self.initial(x)
        return states

    def _schedule(self) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """The fixed sensors' stamps, places and interval, and the moments that their readings are made of."""
        plan, domain = self.scenario.sensors, self.domain
        duration, nodes = (domain.duration / plan.times, NODES) if plan.averaged else (0.0, 1)
        times = np.linspace(domain.t[0] + duration / 2, domain.t[1] - duration / 2, plan.times)
        return (
            times,
            self._places(),
            duration,
            (times[:, None] + duration * ((np.arange(nodes) + 0.5) / nodes - 0.5)).ravel(),
        )

    def _places(self) -> np.ndarray:
        plan, ends = self.scenario.sensors, self.domain.x
        if plan.places:
            raise InputError("scenario.sensors.places is for a plane")
        return (
            np.array([ends[0], *self._centres(plan.detectors), ends[1]])
            if plan.ends and not self.domain.periodic
            else self._centres(plan.detectors)
        )

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """One solve, on a grid that holds both the truth's and the sensors'."""
        (t, x), (_, places, _, moments) = self.grid(), self._schedule()
        t, x = np.union1d(t, moments), np.union1d(x, places)
        return t, x, self.quantities(t, x)

    def _sampled(self, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        times, places, values = self._solution
        return {name: v[np.ix_(times.searchsorted(t), places.searchsorted(x))] for name, v in values.items()}

    def _read(self, states: torch.Tensor, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        points = torch.tensor(nodes(t, x)).unflatten(0, (len(t), -1))
        return {name: values.numpy() for name, values in self.flux.read(states, points).items()}

    def _centres(self, cells: int) -> np.ndarray:
        return self.domain.x[0] + (np.arange(cells) + 0.5) * self.domain.length / max(cells, 1)
