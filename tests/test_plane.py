"""Recipes, data, estimators and outputs in a plane."""

import json
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
import xarray as xr

import vsrx
from vsrx.base.registry import registry
from vsrx.estimators.pinn.estimator import Pinn
from vsrx.geometry.backend import deepxde
from vsrx.problem.workspace import Workspace

SMALL = {"scenario": {"cells": 40, "grid": [5, 30]}, "network": {"base": [24, 24], "block": [24, 24], "blocks": 1}}
BRIEF = SMALL | {"train": {"steps": 8, "points": 300, "batch": 128, "resample_every": 3, "dual_every": 2}}
BARE = {"report": False, "workers": 1}
BUMP = {"profile": "gaussian", "about": [-0.2, 0], "width": 0.25}
DRIFT = {
    "flux": {"name": "advection", "velocity": 0.8, "velocity_y": 0.4},
    "domain": {"t": [0, 0.5], "geometry": {"disk": [0, 0], "radius": 1}},
    "boundaries": {"rest": {"u": 0}},
    "scenario": {
        "initial": {"u": BUMP},
        "cells": 60,
        "grid": [5, 30],
        "sensors": {"initial": 0, "detectors": 24, "times": 21},
    },
}


def drifted(points):
    x, y, t = points.T
    return np.exp(-((x + 0.2 - 0.8 * t) ** 2 + (y - 0.4 * t) ** 2) / 0.125)


def error_of(run, exact=drifted):
    points = run.domain.from_unit(torch.tensor(run.domain.sample(2000, np.random.default_rng(0))).double()).numpy()
    return np.linalg.norm(run.values(points)["u"] - exact(points)) / np.linalg.norm(exact(points))


def gauges():
    """Of a field that is linear in place and time, in other units than SI."""
    places = {"A": (50, 50), "B": (950, 50), "C": (950, 650), "D": (50, 650), "E": (400, 300)}
    rows = [(name, t, x, y / 100, 50 + x / 100 + y / 50 + t) for name, (x, y) in places.items() for t in range(4)]
    return pd.DataFrame(rows, columns=["gauge", "t [s]", "x [cm]", "y [m]", "depth [cm]"])


@pytest.fixture(scope="module")
def interpolated(tmp_path_factory):
    return vsrx.train(
        "plane/basin", gauges(), out=tmp_path_factory.mktemp("plane") / "run", set={"estimator": "linear"}
    )


def test_gauges_are_interpolated_and_answered_in_their_own_units(interpolated, cli):
    Path("points.csv").write_text("t [s],y [m],x [cm]\n1.5,1,200\n0,5,800\n")
    cli(f"predict {interpolated.folder} points.csv --out answers.csv")
    found = pd.read_csv("answers.csv")
    assert list(found)[:4] == ["t [s]", "x [cm]", "y [m]", "depth [cm]"]
    assert found["depth [cm]"].tolist() == pytest.approx([55.5, 68], rel=1e-3)
    assert interpolated.field(t=[2], x=[300, 500], y=[2])["depth"].to_numpy().ravel() == pytest.approx(
        [59, 61], rel=1e-3
    )
    Path("pillar.csv").write_text("t [s],x [cm],y [m]\n1,600,3\n")
    assert "outside the geometry" in cli(f"predict {interpolated.folder} pillar.csv --out other.csv", 2)


def test_the_field_goes_to_netcdf_and_vtk_with_nothing_inside_the_pillar(interpolated):
    field = xr.load_dataset(interpolated.folder / "field.nc", engine="h5netcdf")["depth"]
    assert field.dims == ("t", "y", "x") and field.sel(x=600, y=3, method="nearest").isnull().all()
    assert float(field[0].notnull().mean()) == pytest.approx(1 - np.pi * 0.64 / 70, abs=0.003)
    last = json.loads((interpolated.folder / "vtk/field.vtu.series").read_text())["files"][-1]
    mesh = meshio.read(interpolated.folder / "vtk" / last["name"])
    x, y, _ = mesh.points[mesh.cells[0].data].mean(1).T
    within = (abs(x - 500) < 400) & (abs(y - 3.5) < 2.5)
    np.testing.assert_allclose(
        mesh.cell_data["depth [cm]"][0][within], (50 + x / 100 + 2 * y + last["time"])[within], rtol=1e-3
    )
    assert (
        len(x) == int(field[0].count())
        and interpolated.evaluate(interpolated.folder / "field.nc")["depth"]["rel_l2"] < 1e-6
    )


def test_the_report_has_maps_gauges_and_an_animation(interpolated):
    page = (interpolated.folder / "report.html").read_text()
    assert page.count("data:image/gif") == 1 and ">Gauges</h2>" in page
    assert [axes.get_title() for axes in vsrx.plots.gauges(interpolated).axes[:5]] == [*"ADEBC"]


def test_a_table_of_gauges_may_place_them():
    table = gauges()
    places, readings = table[["gauge", "x [cm]", "y [m]"]].drop_duplicates(), table.drop(columns=["x [cm]", "y [m]"])
    expected = vsrx.observations("plane/basin", table)
    pd.testing.assert_frame_equal(vsrx.observations("plane/basin", [readings, places]), expected)
    assert len(vsrx.load_problem("plane/basin", table.drop(columns="gauge")).observations.stations) == 5
    assert "column y, which is not used" in vsrx.inspect("fluxes/dam-break", table)[0].warnings[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"domain.geometry.minus": [{"disk": [4, 3], "radius": 0.5}]},
            "the gauge 'E' at x = 400 cm, y = 3 m is outside",
        ),
        ({"boundaries.piller": "wall"}, "boundaries.piller: the boundary has no such part. Did you mean 'pillar'"),
        ({"boundaries.pillar": "periodic"}, "only left, right, bottom, top can be periodic"),
        ({"boundaries.left": {"velocity_x": 1}}, "needs both velocity_x and velocity_y"),
        ({"domain.geometry": {"polygon": [[0, 0], [9, 9], [9, 0], [0, 9]]}}, "sides cross"),
        ({"domain.geometry": {"disk": [0, 0]}}, "a disk needs"),
        ({"domain.geometry.parts.gate": [[3, 3], [4, 3]]}, "parts.gate does not lie along the boundary"),
        ({"estimator.cells": 5000}, "cells in the plane: 17,500,000 is above the limit"),
        ({"estimator.cells": 400}, "cell updates in a gradient: .* is above the limit"),
        ({"estimator": "rehearsal"}, "a plane cannot have the estimator 'rehearsal'"),
        ({"flux": "arz"}, "written for one dimension"),
    ],
)
def test_what_cannot_be_is_refused_by_name(changes, message):
    with pytest.raises(vsrx.InputError, match=message):
        vsrx.train("plane/basin", gauges(), set=changes, **BARE)


def test_a_table_with_no_y_is_refused():
    with pytest.raises(vsrx.InputError, match="no column 'y'"):
        vsrx.observations("plane/basin", gauges().drop(columns="y [m]"))


def test_an_interval_is_a_geometry_too():
    pieces = {"interval": [0, 2], "plus": [{"interval": [1, 3]}], "minus": [{"interval": [2.5, 9]}]}
    assert vsrx.load_problem("fluxes/burgers", set={"domain.geometry": pieces, "scenario.cells": 50}).domain.x == (
        0,
        2.5,
    )
    with pytest.raises(vsrx.InputError, match="do not meet"):
        vsrx.load_recipe("fluxes/burgers", {"domain.geometry": pieces | {"minus": [{"interval": [1, 2]}]}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("residual", "steps", "most"),
    [({"name": "scheme", "cells": 48, "slices": 2}, 500, 0.03), ({"name": "strong"}, 250, 0.1)],
)
def test_the_network_carries_a_stated_start_across_a_disk(residual, steps, most):
    train = {"steps": steps, "points": 2000, "batch": 256, "data_weight": 0, "warmup": 20}
    changes = SMALL | {
        "residual": residual,
        "initial.u": BUMP,
        "train": train,
        "network.steepness": 2,
        "viscosity.initial": 0,
    }
    run = vsrx.train(DRIFT, set=changes, **BARE)
    assert "pinn" in run.metrics["notes"][0] and error_of(run) < most


@pytest.mark.slow
def test_4d_var_finds_a_start_and_a_parameter_from_gauges():
    changes = {
        "estimator": {"name": "4d-var", "cells": 24, "iterations": 70},
        "flux": {"velocity_y": 0.2, "learn": ["velocity_y"]},
    }
    run = vsrx.train(DRIFT, set=changes | {"scenario.flux.velocity_y": 0.4}, **BARE)
    assert error_of(run) < 0.6 * error_of(vsrx.train(DRIFT, set={"estimator": "linear"}, **BARE))
    assert run.flux.velocity_y == pytest.approx(0.4, abs=0.06)


@pytest.mark.slow
def test_4d_var_finds_a_wave_that_comes_in_through_a_side_not_stated():
    pulse = {"profile": "gaussian", "centre": 0.3, "width": 0.15}
    recipe = DRIFT | {
        "domain": {"t": [0, 1], "geometry": {"rectangle": [[0, 0], [1, 0.5]]}},
        "boundaries": {"left": "unknown", "rest": "open"},
        "initial": {"u": 0},
    }
    scenario = {
        "initial.u": 0,
        "left.u": pulse,
        "sensors": {"detectors": 0, "places": [[0.1, 0.2], [0.1, 0.3]], "times": 51},
    }
    changes = {f"scenario.{key}": value for key, value in scenario.items()} | {
        "flux.velocity_y": 0,
        "estimator": {"name": "4d-var", "cells": 30, "iterations": 60},
    }
    run = vsrx.train(recipe, set=changes, **BARE)
    assert (
        error_of(run, lambda p: np.exp(-((p[:, 2] - p[:, 0] / 0.8 - 0.3) ** 2) / 0.045) * (p[:, 2] > p[:, 0] / 0.8))
        < 0.15
    )


def test_dense_readings_of_the_start_are_solved_forward():
    changes = {"scenario.sensors": {"initial": 60, "detectors": 0}, "estimator": {"name": "finite-volume", "cells": 80}}
    run = vsrx.train(DRIFT, set=changes, **BARE)
    assert error_of(run) < 0.02 and not run.metrics["warnings"]


def test_a_field_that_breaks_its_law_is_told():
    table = gauges().assign(**{"depth [cm]": lambda rows: 50 + 10 * rows["t [s]"]})
    run = vsrx.train("plane/basin", table, set={"estimator": "linear"}, **BARE)
    assert run.metrics["conservation"]["depth"]["stored"] == pytest.approx(0.3 * (70 - np.pi * 0.64), rel=0.002)
    assert "breaks its law" in run.metrics["warnings"][0]


@pytest.mark.parametrize("residual", ["scheme", "strong"])
@pytest.mark.parametrize("recipe", ["plane/basin", "plane/wedge"])
def test_every_curriculum_trains_and_resumes_exactly(tmp_path, recipe, residual):
    curricula = {
        entry.name: {} for entry in registry().entries if entry.cls.kind == "curriculum" and entry.name != "tensorboard"
    }
    table = {"name": residual} | ({"cells": 24} if residual == "scheme" else {})
    changes = BRIEF | {
        "residual": table,
        "curricula": curricula | {"rar": {"candidates": 200, "add": 20}},
        "scenario.sensors.initial": 8 * (recipe != "plane/basin"),
        "domain.t": [0, 0.4],
    }
    problem, pinn = vsrx.load_problem(recipe, set=changes), Pinn(training=vsrx.load_recipe(recipe, changes))
    whole, first, second = (pinn.loop(Workspace(tmp_path / name), problem) for name in ("whole", "broken", "broken"))
    whole.run()
    first.begin()
    for _ in range(5):
        first.advance()
    first.save()
    second.run()
    torch.testing.assert_close(second.fit.network.state_dict(), whole.fit.network.state_dict(), rtol=0, atol=0)
    places = problem.domain.from_unit(whole.fit.anchors[:300].double())[:, :2].numpy()
    assert problem.domain.region.holds(places).all()


@pytest.mark.parametrize("joined", [False, [True, False], True])
def test_the_strong_residual_is_that_of_autograd(tmp_path, joined):
    changes = BRIEF | {
        "residual": "strong",
        "domain.periodic": joined,
        "train.dtype": "float64",
        "flux.viscosity": 0.01,
        "residual.steep": 0,
    }
    changes |= {
        "domain.geometry.rectangle": [[-2, -1], [2, 2]],
        "flux.bed": {"profile": "gaussian", "about": [0.3, 0], "amplitude": 0.1},
        "viscosity.initial": 0,
    }
    problem = vsrx.load_problem("plane/radial-dam-break", set=changes)
    fit = Pinn(training=vsrx.load_recipe("plane/radial-dam-break", changes)).loop(Workspace(tmp_path), problem).fit
    flux, points = problem.flux, problem.domain.from_unit(fit.anchors[:20]).requires_grad_()

    def by(values, axis):
        return torch.stack([torch.autograd.grad(v.sum(), points, create_graph=True)[0][:, axis] for v in values.T], -1)

    u, bed = fit.network(points), flux.floor(points)
    force = u[:, :1] * torch.cat([0 * bed, by(bed, 0), by(bed, 1)], -1)
    expected = (
        by(u, 2)
        + by(flux.flux(u, points), 0)
        + by(flux.flux_y(u, points), 1)
        + force
        - 0.01 * (by(by(u, 0), 0) + by(by(u, 1), 1))
    )
    torch.testing.assert_close(
        fit.residuals(fit.anchors[:20]).residuals[-1],
        expected / problem.scale * problem.time_scale,
        rtol=1e-4,
        atol=1e-5,
    )


def test_an_untrained_network_is_its_guide():
    run = vsrx.train(
        "plane/basin",
        gauges(),
        set=BRIEF | {"estimator": "pinn", "guide": "linear", "residual": "strong", "train.steps": 0, "scenario": None},
        **BARE,
    )
    assert run.field(t=[2], x=[300], y=[2])["depth"].item() == pytest.approx(59, rel=1e-3)


@pytest.mark.slow
def test_a_deepxde_problem_trains_as_it_is():
    dde = deepxde()
    space = dde.geometry.Rectangle([0, 0], [1, 1])
    domain = dde.geometry.GeometryXTime(space, dde.geometry.TimeDomain(0, 0.5))

    def wave(points):
        return 2 + np.sin(2 * np.pi * (points[:, 1] - 0.5 * points[:, 2])) * np.cos(3 * (points[:, 0] - points[:, 2]))

    conditions = [
        dde.icbc.IC(domain, lambda p: wave(p)[:, None], lambda _, on: on),
        dde.icbc.DirichletBC(domain, wave, lambda p, on: on and dde.utils.isclose(p[0], 0)),
        dde.icbc.PeriodicBC(domain, 1, lambda _, on: on),
    ]
    recipe = vsrx.from_deepxde(registry().find("flux", "advection").cls(velocity_y=0.5), domain, conditions)
    changes = {"estimator": {"name": "finite-volume", "cells": 60}, "scenario": {"cells": 20, "grid": [2, 8]}}
    assert error_of(vsrx.Run(vsrx.train(recipe, set=changes, **BARE).folder), wave) < 0.01


def test_so_does_one_on_an_interval():
    dde = deepxde()
    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.IC(domain, lambda p: np.sin(3 * p[:, :1]), lambda _, on: on),
        dde.icbc.DirichletBC(domain, lambda p: np.sin(3 * (p[:, :1] - p[:, 1:])), lambda p, on: on and p[0] < 0),
    ]
    changes = {
        "estimator": {"name": "finite-volume", "cells": 400},
        "scenario": {"cells": 20, "sensors": {"initial": 5}},
    }
    run = vsrx.train(vsrx.from_deepxde("advection", domain, conditions), set=changes, **BARE)
    assert error_of(run, lambda p: np.sin(3 * (p[:, 0] - p[:, 1]))) < 0.002
    with pytest.raises(vsrx.InputError, match="NeumannBC has no meaning"):
        vsrx.from_deepxde("advection", domain, [dde.icbc.NeumannBC(domain, lambda p: 0, lambda _, on: on)])


def test_python_functions_give_a_bed_and_a_start():
    changes = {"flux.bed": lambda x, y: 0.01 * x * y, "scenario.initial.depth": lambda x, y: 1 - 0.01 * x * y}
    truth, _ = vsrx.simulate(
        "plane/basin", set=changes | {"scenario": {"cells": 20, "grid": [2, 20], "sensors": {"times": 2}}}
    )
    assert float(abs(truth["surface"] - 1).max()) < 1e-4 and float(truth["depth"].min()) < 0.4


def test_a_study_compares_estimators():
    variants = {
        "solved": {"set": {"estimator": {"name": "finite-volume", "cells": 40}, "initial.u": BUMP}},
        "linear": {"set": {"estimator": "linear"}},
    }
    Path("drift.toml").write_text(tomli_w.dumps(DRIFT))
    Path("study.toml").write_text(tomli_w.dumps({"recipe": "drift.toml", "seeds": [0], "variants": variants}))
    errors = vsrx.study("study.toml", out="out", workers=1).runs.set_index("variant")["rel_l2"]
    assert errors["solved"] < 0.05 < errors["linear"]


def test_held_out_gauges_give_a_band():
    run = vsrx.train(DRIFT, set={"estimator": "linear", "validation.folds": 2}, **BARE)
    assert 0.8 < run.metrics["truth"]["u"]["coverage"] < 1 and "u low" in run.field(t=[0.2])


def test_a_released_flux_of_one_dimension_runs_in_a_plane():
    class Cubic(vsrx.Flux):
        def flux(self, u, point):
            return u**3 / 3

    changes = {"initial.u": {"along": [1, 1], "breaks": [0.4], "values": [1, 0]}, "domain.t": [0, 0.3]}
    changes |= {"estimator": {"name": "finite-volume", "cells": 40}, "scenario": {"cells": 8, "grid": [2, 8]}}
    run = vsrx.train("plane/burgers", plugins=[Cubic()], set=changes, **BARE)
    shock = 0.4 / np.sqrt(2) + 0.3 / 3  # on the diagonal, by Rankine and Hugoniot
    found = run.values(np.array([[x, x, 0.3] for x in (shock - 0.04, shock + 0.04)]))["u"]
    assert found == pytest.approx([1, 0], abs=0.03)


def test_a_jump_under_the_kpp_flux_has_the_entropy_solution():
    changes = {
        "initial.u": {"about": None, "breaks": [0], "values": [3.5 * np.pi, np.pi / 4]},
        "domain.geometry.rectangle": [[-1.5, 0], [1.5, 0.05]],
    }
    truth, _ = vsrx.simulate(
        "plane/kpp", set=changes | {"scenario": {"cells": 300, "grid": [2, 150], "sensors": {"initial": 4}}}
    )
    u = np.linspace(np.pi / 4, 3.5 * np.pi, 20001)
    exact = u[(np.sin(u) - truth["x"].to_numpy()[:, None] * u).argmax(1)]  # Osher's formula
    assert abs(truth["u"][-1, 0].to_numpy() - exact).mean() < 0.12


def test_a_start_can_be_stated_a_quantity_at_a_time():
    water = {key: vsrx.load_recipe("plane/basin").plain()[key] for key in ("flux", "domain")}
    recipe = vsrx.load_recipe(water, {"initial.velocity_x": 1, "initial.velocity_y": 2})
    assert recipe.initial == {"velocity_x": 1, "velocity_y": 2}


def test_4d_var_carries_its_state_from_one_stretch_to_the_next():
    ring = {
        "domain": {"t": [0, 4.5], "geometry": {"rectangle": [[-1, -1], [1, 1]]}, "periodic": True},
        "boundaries": {},
    }
    changes = {
        "flux": {"velocity": 2, "velocity_y": 0},
        "initial.u": BUMP,
        "estimator": {"name": "4d-var", "cells": 48},
    }
    run = vsrx.train(DRIFT | ring, set=changes | {"scenario.cells": 16}, **BARE)
    assert run.field(t=[4.5], x=[-0.2, 0.8], y=[0])["u"].to_numpy().ravel() == pytest.approx([0, 1], abs=0.12)


def test_a_solve_past_the_size_limit_is_refused_and_not_taken_for_a_blow_up(monkeypatch):
    monkeypatch.setattr("vsrx.base.limits.CELL_UPDATES", 2_000_000)
    small = {"scenario.cells": 20, "scenario.grid": [2, 10], "train.steps": 1}
    with pytest.raises(vsrx.InputError, match=r"Lower residual\.cells"):
        vsrx.train("plane/radial-dam-break", set=small, report=False)
