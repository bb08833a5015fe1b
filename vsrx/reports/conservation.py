"""Whether a run's field keeps what its law says it should: what is stored is what came in, less what went out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.integrate import cumulative_trapezoid

from vsrx.geometry.cells import grid, nodes
from vsrx.geometry.cut import CutCells
from vsrx.laws.boundaries import Open, passing
from vsrx.laws.optional import forcing, layered
from vsrx.problem.problem import STILL, Problem
from vsrx.runs.run import StoredRun
from vsrx.solver.plane import PlaneSolver, timed

TOLERANCE = 0.02  # of what the waves move
PLANE_CELLS, PLANE_TIMES = 72, 101


@dataclass(frozen=True)
class Budget:
    """Totals since the start, each (times, components) in SI units. Times that the run does not answer add nothing."""

    names: tuple[str, ...]  # of the components
    size: float  # the domain's length or area
    t: np.ndarray
    stored: np.ndarray
    entered: np.ndarray  # at the left end, or anywhere in a plane
    left: np.ndarray  # at the right
    added: np.ndarray  # by sources, the floor and friction

    @property
    def brought(self) -> np.ndarray:
        return self.entered - self.left + self.added


def budget(run: StoredRun) -> Budget | None:
    """None if the data do not determine the state, and on a graph."""
    if run.domain.graph or not set(run.flux.components) <= set(run.quantities):
        return None
    missing = any("the boundary" in name for name in run.missing_plugins())
    if run.domain.region:
        return None if missing else _in_plane(run, CutCells(run.domain.region, PLANE_CELLS, torch.empty(0).double()))
    (t, x), domain = run.axes(), run.domain
    u = torch.tensor(np.stack([run.whole[name] for name in run.flux.components], -1)).double()
    flux, points, dx = run.flux.on(u), grid(torch.tensor(t), torch.tensor(x)), x[1] - x[0]
    if layered(flux):  # with the velocity as it is reported, since friction would magnify that of a film
        read = flux.read(u, points)
        u = flux.state({name: read[name] for name in flux.primitives}, points)
    ends = [None, None] if missing else run.recipe.build_boundaries()[:: -1 if run.frame.falling else 1]
    rates = []
    for side, inner, outward in ((0, 1, -1), (-1, -2, 1)):
        through = passing(flux, ends[side] or Open(), u[:, side], points[:, side], outward)
        rates.append((through - flux.viscosity * outward * (u[:, side] - u[:, inner]) / dx) * (not domain.periodic))
    middles = (u[:, 1:] + u[:, :-1]) / 2, (points[:, 1:] + points[:, :-1]) / 2
    rates.append(forcing(flux, *middles, dx).sum(1) * dx)
    dt = torch.tensor(np.diff(t))[:, None]
    steps = [middles[0].sum(1).diff(dim=0) * dx, *((rate[1:] + rate[:-1]) / 2 * dt for rate in rates)]
    answered = torch.stack(steps).isfinite().all(0) & (dt < 1.5 * dt.median())
    return Budget(
        flux.components,
        domain.length,
        t,
        *(np.pad(step.where(answered, 0).cumsum(0).numpy(), ((1, 0), (0, 0))) for step in steps),
    )


def _in_plane(run: StoredRun, cells: CutCells) -> Budget:
    """Of the components that are no vectors: the force of a wall or a shore is beyond so coarse a grid."""
    t, inside = np.linspace(*run.domain.t, PLANE_TIMES), np.flatnonzero(cells.areas)
    solver = PlaneSolver(run.flux, run.domain, cells, [end or Open() for end in run.recipe.build_boundaries()])
    flux, areas = solver.flux, torch.tensor(cells.areas[inside, None])
    kept = [k for k, name in enumerate(flux.components) if name.rpartition("_")[0] not in flux.vectors]

    def states(places: np.ndarray) -> torch.Tensor:
        values = run.blend(nodes(t, places))
        return torch.tensor(np.stack([values[name] for name in flux.components], -1)).unflatten(0, (len(t), -1))

    u, moments, edge = states(cells.centres[inside]), torch.tensor(t)[:, None], solver.edge
    source = flux.source(u, timed(torch.tensor(cells.centres[inside]), moments))
    lengths = edge.rates * torch.tensor(cells.volumes * cells.widths.prod())[edge.cell, None]
    out = lengths * solver.leaving(states(edge.places.numpy()), moments) if len(lengths) else 0 * u
    rates = [(-out).relu(), out.relu(), 0 * u if source is None else source.expand_as(u) * areas]
    totals = [cumulative_trapezoid(rate.sum(1).numpy(), t, axis=0, initial=0) for rate in rates]
    stored = ((u - u[0]) * areas).sum(1).numpy()
    return Budget(
        tuple(flux.components[k] for k in kept), float(areas.sum()), t, *(v[:, kept] for v in (stored, *totals))
    )


def check(run: StoredRun, problem: Problem) -> tuple[dict[str, Any], list[str]]:
    """Each component's totals and its greatest imbalance, as a share of what the waves move; and any warning."""
    if (found := budget(run)) is None:
        return {}, []
    passed = [np.diff(total, axis=0) for total in (found.entered, found.left, found.added)]
    moved = (
        found.size
        * problem.swing.maximum(STILL * problem.scale).numpy()[[*map(run.flux.components.index, found.names)]]
    )
    moved = moved + sum(abs(steps - np.median(steps, axis=0)).sum(0) for steps in passed) / 4  # on a long record
    shares = abs(found.stored - found.brought).max(0) / moved
    totals = {"in": found.entered, "out": found.left, "source": found.added, "stored": found.stored}
    scores = {
        name: {key: float(total[-1, k]) for key, total in totals.items()} | {"imbalance": float(shares[k])}
        for k, name in enumerate(found.names)
    }
    name = max(scores, key=lambda name: scores[name]["imbalance"])
    warning = (
        f"This run breaks its law: the total of {name} is out by up to {scores[name]['imbalance']:.0%} of what its "
        "waves move. Do not rely on it. State the boundaries, check the flux and its sources, or train for longer."
    )
    return scores, [warning] * (scores[name]["imbalance"] > TOLERANCE)
