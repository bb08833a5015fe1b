"""Beds, friction and dry land, against SWASHES and other exact solutions."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import vsrx
from vsrx.base.registry import registry
from vsrx.reports.conservation import check
from vsrx_fluids.shallow_water import ShallowWater

BUMP = {"profile": "bump", "amplitude": 0.2, "centre": 10, "width": 2}
WALLS = (vsrx.Wall(), vsrx.Wall())


def swashes(*case):
    """Columns x, depth and discharge."""
    printed = subprocess.run([sys.executable, "-m", "swashes", *map(str, case)], capture_output=True, text=True)
    return torch.tensor(np.loadtxt(printed.stdout.splitlines())[:, [0, 1, 4]])


def solve(flux, u, length, t, ends=WALLS):
    return vsrx.Solver(flux, vsrx.Domain((0, length), (0, t)), ends).solve(u, [t])[0]


def still(flux, x, surface):
    return flux.state({"surface": 0 * x + surface}, torch.stack([x, x], -1))


def error(u, exact):
    return float((u[:, 0] - exact[:, 1]).abs().sum() / exact[:, 1].sum())


@pytest.mark.parametrize(
    "bed", [BUMP, {"breaks": [8, 12], "values": [0, 0.2, 0.05]}, {"at": [0, 25], "values": [0, 0.3]}]
)
@pytest.mark.parametrize("surface", [0.5, 0.1])
def test_a_lake_at_rest_stays_at_rest_with_or_without_shores(bed, surface):
    flux = ShallowWater(bed=bed, manning=0.03)
    u = still(flux, (torch.arange(100, dtype=torch.float64) + 0.5) / 4, surface)
    assert (solve(flux, u, 25, 20) - u).abs().max() < 1e-12
    recipe = {"flux": {"name": "shallow-water", "bed": bed}, "domain": {"x": [0, 25], "t": [0, 5]}}
    truth, _ = vsrx.simulate(
        recipe | {"scenario": {"initial": {"surface": surface, "velocity": 0}, "cells": 100, "grid": [5, 73]}}
    )
    assert abs(truth.surface.where(truth.depth > 0) - surface).max() < 1e-12 and abs(truth.discharge).max() < 1e-12


def test_ritters_dam_break():
    exact, flux = swashes(1, 3, 1, 2, 400), ShallowWater()
    u = solve(flux, vsrx.join(0.005 * (exact[:, 0] < 5).double(), 0 * exact[:, 0]), 10, 6)
    velocity = flux.intensive(u)[:, 1]
    assert error(u, exact) < 0.002 and velocity.min() >= 0 and velocity.max() <= 2 * (9.81 * 0.005) ** 0.5
    changes = {"domain": {"x": [0, 10], "t": [0, 6]}, "scenario.grid": [2, 400]}
    truth, _ = vsrx.simulate(
        "fluxes/dam-break", set=changes | {"scenario.initial.depth": {"breaks": [5], "values": [0.005, 0]}}
    )
    np.testing.assert_allclose(truth.depth[-1], exact[:, 1], atol=1e-8)


def test_flow_over_a_bump_with_a_jump():
    exact, flux = swashes(1, 1, 1, 3, 100), ShallowWater(bed=BUMP)
    ends = vsrx.Given(values={"discharge": 0.18}), vsrx.Given(values={"depth": 0.33})
    u = solve(flux, still(flux, exact[:, 0], 0.33), 25, 200, ends)
    assert error(u, exact) < 0.006 and u[:, 1].median() == pytest.approx(0.18, rel=0.003)


def test_thackers_basin_returns_to_its_start():
    exact, flux = (
        swashes(1, 4, 1, 1, 400),
        ShallowWater(bed={"profile": "parabola", "mean": -0.5, "amplitude": 0.5, "centre": 2}),
    )
    u = solve(flux, exact[:, 1:], 4, 10.0303)
    assert (
        error(u, exact) < 0.003
        and u[:, 0].sum() == pytest.approx(float(exact[:, 1].sum()), rel=1e-12)
        and u[:, 0].min() > -1e-12
    )


def test_a_river_settles_at_mannings_depth():
    flux, q = ShallowWater(bed={"profile": "slope", "amplitude": -0.001}, manning=0.03), 0.001**0.5 / 0.03
    ends = vsrx.Given(values={"discharge": q}), vsrx.Given(values={"depth": 1})
    u = solve(flux, torch.tensor([[0.0, 0.0]], dtype=torch.float64).expand(50, 2), 2000, 12000, ends)
    np.testing.assert_allclose(u, [[1, q]] * 50, rtol=0.003)


def test_a_subclass_with_a_source_is_not_given_its_parents_exact_solution():
    class Rain(ShallowWater):
        def source(self, u, point):
            return vsrx.join(0 * u[..., 0] + 1, 0 * u[..., 0])

    name = registry().adopt(Rain)
    truth, _ = vsrx.simulate("fluxes/dam-break", set={"flux.name": name, "scenario.cells": 200})
    assert truth.depth[-1].mean() == pytest.approx(0.55 + 0.12, abs=0.002)


@pytest.mark.parametrize("with_data", [False, True])
def test_python_functions_are_kept_as_samples(with_data):
    def bed(x):
        return 0.3 * np.exp(-((x - 0.5) ** 2) / 0.01)

    initial = {"depth": lambda x: 1 - float(bed(x)), "velocity": 0}
    recipe = {
        "flux": {"name": "shallow-water"},
        "domain": {"x": [0, 1], "t": [0, 0.1]},
        "scenario": {"initial": initial, "cells": 100},
    }
    data = vsrx.simulate(recipe, set={"flux.bed": bed})[1] if with_data else None
    changes = {"estimator": {"name": "finite-volume", "cells": 200}}
    run = vsrx.train(recipe, data, plugins=[ShallowWater(bed=bed)], set=changes, report=False)
    assert abs(vsrx.Run(run.folder).field().surface - 1).max() < 1e-3 and not run.metrics["warnings"]
    assert max(json.loads((run.folder / "run.json").read_text())["recipe"]["flux"]["bed"]["values"]) == pytest.approx(
        0.3
    )


def test_a_networks_velocity_stays_physical_at_a_dry_front():
    changes = {"scenario.initial.depth.values": [1, 0], "domain.t": [0, 0.07], "train.steps": 60, "residual.cells": 100}
    velocity = vsrx.train("fluxes/dam-break", set=changes, report=False).field().velocity
    assert abs(velocity).max() <= 2 * 9.81**0.5 * 1.2


def test_films_on_dry_land_raise_no_alarm_about_friction():
    flux = {"name": "shallow-water", "bed": {"at": [0, 10], "values": [-1, 1]}, "manning": 0.03}
    recipe = {"flux": flux, "domain": {"x": [0, 10], "t": [0, 2]}, "estimator": {"name": "finite-volume", "cells": 100}}
    run = vsrx.train(recipe | {"scenario": {"initial": {"surface": 0, "velocity": 0}, "cells": 100}}, report=False)
    dry = run.whole["depth"] == 0
    run.whole["depth"][dry], run.whole["discharge"][dry] = 1e-5, 1e-3  # as a network leaves them
    assert check(run, vsrx.load_problem(run.recipe))[1] == []
