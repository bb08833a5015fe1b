"""Boundary conditions, stated or read, against symmetry, linear waves and exact totals."""

import numpy as np
import pandas as pd
import pytest
import torch

import vsrx
from vsrx.estimators.pinn.components import Scheme
from vsrx.estimators.traces import Traces
from vsrx.testing import tiny_recipe
from vsrx_fluids.euler import Euler
from vsrx_fluids.shallow_water import ShallowWater
from vsrx_traffic.diagrams import Greenshields, Triangular

X = (torch.arange(200, dtype=torch.float64) + 0.5) / 200
WALLS = (vsrx.Wall(), vsrx.Wall())
TANK = {
    "flux": {"name": "shallow-water"},
    "domain": {"x": [0, 1], "t": [0, 0.4]},
    "boundaries": {"left": "wall", "right": "wall"},
    "scenario": {
        "cells": 400,
        "grid": [41, 100],
        "initial": {"depth": {"breaks": [0.5], "values": [1, 0.5]}, "velocity": 0},
    },
}
SOLVE = {"estimator": {"name": "finite-volume", "cells": 400}}


def solve(flux, u, t, ends=WALLS, x=(0, 1), periodic=False):
    return vsrx.Solver(flux, vsrx.Domain(x, (0, t), periodic), ends).solve(u, [t])[0]


@pytest.mark.parametrize("flux", [ShallowWater(), Euler()])
@pytest.mark.parametrize("end", [vsrx.Wall(), vsrx.Given(values={"velocity": 0})])
def test_a_wall_is_a_mirror(flux, end):
    step = 1 - 0.5 * (X > 0.4).double()
    u = flux.infer({"depth": step, "density": step, "pressure": step, "velocity": 0.1 * X})
    mirrored = u.flip(0) * torch.tensor([-1.0 if name in flux.directed else 1 for name in flux.components])
    ring = solve(flux, torch.cat([mirrored, u]), 0.9, x=(-1, 1), periodic=True)[200:]
    walled = solve(flux, u, 0.9, (end, end))
    assert (walled - ring).abs().mean() < 2e-3 and walled[:, 0].sum() == pytest.approx(float(u[:, 0].sum()), rel=1e-12)


def test_a_closed_road_keeps_its_vehicles_in_a_queue():
    u = solve(Greenshields(), 0.3 + 0 * X[:, None], 6)
    assert u.mean() == pytest.approx(0.3, rel=1e-12) and u[:138].max() < 1e-3 and u[142:].min() > 0.999


@pytest.mark.parametrize(
    ("end", "reflected"),
    [(vsrx.Open(), 0), (vsrx.Given(values={"discharge": 0}), 1), (vsrx.Given(values={"depth": 1}), -1),
     (vsrx.Given(values={"surface": 1}), -1), (vsrx.Given(values={"depth": 1, "velocity": 0}), 0)],
)  # fmt: skip
def test_a_given_quantity_reflects_small_waves_as_theory_says(end, reflected):
    hump = 1e-4 * (-(((X - 0.5) / 0.08) ** 2)).exp()
    after = solve(ShallowWater(gravity=1), vsrx.join(1 + hump, hump), 1, (vsrx.Open(), end))
    assert (after[:, 0] - 1 - reflected * hump).abs().max() < 0.05e-4


@pytest.mark.parametrize("flux", [Greenshields(), Triangular()])
def test_a_given_flow_is_a_demand_at_the_entry_and_a_supply_at_the_exit(flux):
    ends = vsrx.Given(values={"flow": 0.12}), vsrx.Given(values={"flow": 0.05})
    after = solve(flux, 0.1 + 0 * X[:, None], 2, ends)
    assert after.mean() == pytest.approx(0.1 + 2 * 0.07, rel=1e-3)
    assert flux.flux(after, X[:, None])[[0, -1], 0].tolist() == pytest.approx([0.12, 0.05], rel=1e-3)


def test_walls_that_are_stated_and_walls_that_are_read_agree():
    truth, sensors = vsrx.simulate(TANK)
    start, ends = sensors[sensors["t"] == 0], sensors[sensors["t"] > 0].drop(columns="depth")
    for recipe, data in ((TANK, start), (TANK | {"boundaries": {}}, pd.concat([start, ends]))):
        run = vsrx.train(recipe, data, set=SOLVE | {"domain.t": [0, 0.4]}, report=False)
        assert run.evaluate(truth)["depth"]["rel_l1"] < 0.003 and not run.metrics["warnings"]
        assert run.metrics["conservation"]["depth"]["stored"] == pytest.approx(0, abs=5e-4)


def test_part_of_the_state_implies_a_condition_only_where_it_fixes_the_incoming_waves():
    t, gas = np.linspace(0, 1, 101), {"flux": {"name": "euler"}}
    start = pd.DataFrame({"t": 0.0, "x": X[1:-1], "density": 1.0, "velocity": 0.3, "pressure": 1.0})
    ends = pd.concat(pd.DataFrame({"t": t, "x": x, "velocity": 0.3}) for x in (0.0, 1.0))
    left, right = Traces(vsrx.load_problem(gas, pd.concat([start, ends], ignore_index=True))).ends
    assert left is None and right.names == ["velocity"]  # two waves enter with a subsonic inflow, and one against it


def test_noise_at_an_end_is_not_taken_as_exact():
    problem = vsrx.load_problem("fluxes/green-light", set={"scenario.sensors.noise": 0.02})
    given = Traces(problem).ends[0].given(torch.linspace(*problem.domain.t, 300, dtype=torch.float64))
    assert (given - given.mean()).std() < 0.01 and Traces(problem, exact=True).ends == [None, None]


def test_one_more_reading_does_not_change_the_algorithm():
    sensors = vsrx.simulate("fluxes/green-light")[1]
    for data in (
        sensors,
        pd.concat([sensors, pd.DataFrame([{"t": 0.5, "x": 0.0, "density": 0.5}])], ignore_index=True),
    ):
        problem = vsrx.load_problem("fluxes/green-light", data)
        assert Scheme().bind(problem).well_posed


@pytest.mark.slow
@pytest.mark.parametrize("residual", ["strong", "scheme"])
def test_a_stated_condition_reaches_each_residual(residual):
    """Only the start is read, so that all which enters comes from the condition."""
    start = pd.DataFrame({"t": 0.0, "x": X, "u": 0.2 * X})
    recipe = tiny_recipe(residual) | {
        "flux": {"name": "advection"},
        "boundaries": {"left": {"u": {"at": [0, 1], "values": [0, 0.2]}}, "right": "open"},
    }
    run = vsrx.train(recipe, start, set={"domain": {"x": [0, 1], "t": [0, 0.8]}, "train.steps": 400}, report=False)
    assert run.field(t=[0.8], x=[0.1, 0.3]).u.values[0] == pytest.approx([0.14, 0.1], abs=0.02)


def test_periodic_is_a_condition_too_and_bad_ones_are_named():
    assert vsrx.load_recipe("tiny", {"boundaries.left": "periodic"}).domain.periodic
    for change, message in (
        ("periodic", "no ends"),
        ({"flow": 1}, "'flow' cannot be given"),
        ("wal", "Did you mean 'wall'"),
    ):
        with pytest.raises(vsrx.InputError, match=message):
            vsrx.load_recipe(TANK, {"boundaries.left": change})


def test_a_leak_is_the_first_thing_that_a_run_says():
    sensors = vsrx.simulate(TANK, set={"scenario.sensors": {"detectors": 3, "initial": 0}})[1]
    run = vsrx.train(TANK, sensors.assign(depth=sensors["depth"] - sensors["t"] / 2), set={"estimator": "linear"})
    assert run.metrics["warnings"][0].startswith("This run breaks its law")
    assert run.metrics["conservation"]["depth"]["stored"] == pytest.approx(
        float(run.field().depth.mean("x").diff("t").sum()), abs=0.01
    )
    assert run.metrics["conservation"]["depth"]["in"] == 0


@pytest.mark.parametrize("law", ["lanes", "step"])
def test_the_strong_residual_refuses_a_law_that_jumps(law):
    class Lanes(vsrx.Flux):
        def flux(self, u, point):
            return u * (1 - u / torch.where(point[..., :1] < 0.5, 2.0, 1.0))

    plugin, name = (
        (Lanes(), "u") if law == "lanes" else (ShallowWater(bed={"breaks": [0.5], "values": [0, 0.1]}), "depth")
    )
    data = pd.DataFrame({"t": X, "x": X, name: 0.4})
    with pytest.raises(vsrx.InputError, match=r"jumps near x = 0\.(499|5).*residual.name=scheme"):
        vsrx.train("tiny", data, plugins=[plugin])
