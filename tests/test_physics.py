"""Fluxes, the scheme and the exact solutions, against each other and against published references."""

import json
from typing import ClassVar

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx.base.registry import build
from vsrx.estimators.pinn.balance import _chances
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import simulation_of
from vsrx.recipe.loading import shipped
from vsrx.solver.solver import _compiled_burst
from vsrx.testing import check_flux, tiny_loop, tiny_recipe

STATES = {
    "greenshields": [[0], [1]],
    "triangular": [[0.01], [1]],
    "concave": [[0.01], [1]],
    "advection": [[-1], [1]],
    "burgers": [[-1], [2]],
    "buckley-leverett": [[0], [1]],
    "arz": [[0.2, 0.18], [0.3, 0.18], [0.6, 0.5]],
    "shallow-water": [[1, 0], [0.1, 0.1], [0.5, -0.3]],
    "euler": [[1, 0, 2.5], [0.125, 0, 0.25], [0.4, 0.4, 1]],
}
FLUX_RECIPES = [name for name in shipped() if name.startswith("fluxes/")]
SMALL = {key: tiny_recipe()[key] for key in ("network", "train")} | {"scenario.cells": 100, "scenario.grid": [11, 20]}


class Cubic(vsrx.Flux):
    def flux(self, u, point):
        return u**3


def l1(a, b):
    return float(abs(np.asarray(a) - np.asarray(b)).sum() / abs(np.asarray(b)).sum())


def simulation(recipe, **changes):
    return simulation_of(vsrx.load_recipe(recipe, changes))


@pytest.mark.parametrize("name", STATES)
def test_each_flux_conforms(name):
    check_flux(build("flux", {"name": name}), STATES[name])


@pytest.mark.parametrize("name", ["buckley-leverett", "shallow-water", "arz"])
def test_default_wave_speeds_are_exact_up_to_two_components(name):
    flux, u = build("flux", {"name": name}), torch.tensor(STATES[name], dtype=torch.float64).mean(0, keepdim=True)
    torch.testing.assert_close(vsrx.Flux.speeds(flux, u, torch.zeros(1, 2)), flux.speeds(u, None))


def test_the_check_catches_wrong_speeds():
    class Slow(Cubic):
        def speeds(self, u, point):
            return u, u

    with pytest.raises(AssertionError, match="does not bound"):
        check_flux(Slow(), [[1], [2]])


def test_a_bare_non_convex_flux_finds_the_entropy_solution():
    class Bare(vsrx.Flux):
        components = ("saturation",)

        def flux(self, u, point):
            return u * u / (u * u + (1 - u) ** 2 / 2)

    case, t, x = simulation("fluxes/buckley-leverett"), np.array([0.5]), np.linspace(0, 1, 400)
    exact = case.states(t, x)
    case.flux = Bare()
    assert l1(case.solve(t, x, 200), exact) < 0.01


@given(st.lists(st.floats(0, 1), min_size=4, max_size=30), st.sampled_from(["greenshields", "triangular", "burgers"]))
def test_the_scheme_conserves_and_makes_no_new_extremes(values, name):
    before = u = torch.tensor(values, dtype=torch.float64)[:, None]
    u = vsrx.Solver(build("flux", {"name": name}), vsrx.Domain((0, len(u)), (0, 5), periodic=True)).solve(u, [5])[0]
    assert float(u.sum()) == pytest.approx(float(before.sum()), abs=1e-12)
    assert before.min() - 1e-3 <= u.min() and u.max() <= before.max() + 1e-3


def test_the_scheme_is_second_order_on_a_smooth_wave():
    case = simulation(
        "fluxes/advection", **{"scenario.initial.u": {"profile": "sine", "mean": 2, "centre": 0, "width": 1}}
    )
    x = np.linspace(0, 1, 97)
    errors = [l1(case.solve(np.array([0.5]), x, cells)[0, :, 0], 2 - np.sin(2 * np.pi * x)) for cells in (100, 200)]
    assert np.log2(errors[0] / errors[1]) > 1.8


@pytest.mark.parametrize(
    "name", ["lwr", *(f"fluxes/{n}" for n in ("triangular", "buckley-leverett", "arz", "dam-break", "sod")), "road"]
)
def test_the_scheme_converges_to_each_exact_solution(name):
    case = simulation(name, **{"scenario.grid": [9, 211]})
    exact = case.states(*case.grid())
    coarse, fine = (l1(case.solve(*case.grid(), cells), exact) for cells in (60, 240))
    assert fine < 0.55 * coarse and fine < 0.03


def test_sod_has_toros_middle_state():
    truth = simulation("fluxes/sod").quantities(np.array([0.2]), np.array([0.6, 0.8]))
    assert truth["density"][0] == pytest.approx([0.42632, 0.26557], abs=1e-5)
    assert (truth["pressure"][0, 0], truth["velocity"][0, 1]) == pytest.approx((0.30313, 0.92745), abs=1e-5)


@pytest.mark.parametrize("case", "abc")
def test_lax_hopf_agrees_with_the_benchmark(shared, case):
    given = json.loads((shared / "lwr" / case / "scenario.json").read_text())
    sides = {"initial": "initial", "left": "upstream", "right": "downstream"}
    truth = simulation("lwr", **{f"scenario.{side}.density": given[key] for side, key in sides.items()}).truth()
    np.testing.assert_allclose(truth["density"], np.load(shared / "lwr" / case / "truth.npz")["density"], atol=1e-5)


def test_simulations_agree_with_published_solutions(shared):
    folder, centres = shared / "references", (np.arange(500) + 0.5) / 500
    light = simulation("fluxes/green-light").states(np.array([2.0]), 2 * centres - 1)
    assert l1(light.flatten(), np.load(folder / "traffic_t2.npz")["sharpclaw"]) < 1.5e-3
    sine = simulation("fluxes/burgers").solve(np.array([0.5]), centres, 1000)
    assert l1(sine.flatten(), np.load(folder / "burgers_t0.5.npz")["fortran_sharpclaw"]) < 1.5e-3
    raissi = scipy.io.loadmat(folder / "burgers_shock.mat")
    viscous = simulation("fluxes/viscous-burgers").solve(raissi["t"].ravel(), raissi["x"].ravel(), 1000)
    assert l1(viscous[..., 0].T, raissi["usol"]) < 1e-3


@pytest.mark.parametrize("residual", ["strong", "scheme"])
@pytest.mark.parametrize("name", FLUX_RECIPES)
def test_each_flux_trains_under_each_residual_with_every_curriculum(name, residual):
    curricula = {"rar": {"candidates": 100, "add": 10}, "primal-dual": {}, "causality": {"every": 2}}
    changes = SMALL | {"residual": tiny_recipe(residual)["residual"], "curricula": curricula, "train.steps": 11}
    run = vsrx.train(name, set=changes, report=False)
    first = vsrx.train(name, set=changes | {"train.steps": 0}, report=False)
    before, after = (sum(score["rel_l2"] for score in r.metrics["sensors"].values()) for r in (first, run))
    last = run.history.iloc[-1]
    assert after < before and last["anchors"] == 256 + 20 and last["multiplier/0"] > 0.5 and last["causality/omega"] > 0


@pytest.mark.parametrize("name", ["lwr", "fluxes/dam-break", "fluxes/sod", "fluxes/arz"])
def test_an_unphysical_network_still_predicts_physical_states(name):
    run = vsrx.train(name, set=SMALL | {"train.steps": 0, "members": 1}, report=False)
    network = run.estimate(0, 0).network
    network.centre.fill_(-5)
    assert (network(torch.tensor([[0.5, 0.1]])) < 0).all()
    field = run.field(t=[0.1], x=[0.5])
    assert all(0 <= field[name].item() < 1e-6 for name in {"depth", "density", "pressure"} & set(field))


def test_the_solver_is_batched_and_its_gradients_match_finite_differences():
    def solve(u, inflow, speed):
        class Inflow(vsrx.Boundary):
            def ghost(self, flux, inner, given, point, outward):
                return inflow[..., None, :]

        flux = build("flux", {"name": "greenshields"}).with_values({"free_speed": speed})
        return vsrx.Solver(flux, vsrx.Domain((0, 1), (0, 0.3)), [Inflow(), vsrx.Open()]).solve(u, [0.1, 0.3])

    u = torch.rand(2, 6, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = u, torch.tensor([[0.2], [0.4]], dtype=torch.float64), torch.tensor(1.0, dtype=torch.float64)
    torch.testing.assert_close(solve(*inputs)[1], solve(u[1], inputs[1][1], inputs[2]))
    assert torch.autograd.gradcheck(solve, [v.requires_grad_() for v in inputs], fast_mode=True)


def test_a_viscous_law_takes_its_ends_at_the_ends_in_the_residual_as_in_a_scenario(tmp_path):
    """Diffusion between two fixed values leaves a straight line as it is."""
    line = {"initial": {"u": {"at": [0, 1], "values": [0, 1]}}, "left": {"u": 0}, "right": {"u": 1}, "cells": 20}
    recipe = tiny_recipe("scheme") | {"flux": {"name": "advection", "velocity": 0, "viscosity": 0.3}, "scenario": line}
    truth, _ = vsrx.simulate(recipe)
    np.testing.assert_allclose(truth["u"][-1], truth["x"], atol=1e-12)

    recipe = vsrx.load_recipe(recipe, {"residual.cells": 32})
    loop = recipe.build_estimator().loop(Workspace(tmp_path), vsrx.load_problem(recipe))
    loop.refresh()
    carried = loop.fit.network.state(loop.loss.operator.state["snapshots"][0, -1])[:, 0]
    np.testing.assert_allclose(carried, (np.arange(len(carried)) + 0.5) / len(carried), atol=1e-4)


@pytest.mark.parametrize("step", [5, 20])
def test_a_slab_that_blows_up_is_recorded_and_warned_of_if_it_is_late(step):
    class Brittle(vsrx.Flux):
        components = ("density",)
        broken: ClassVar = [False]

        def flux(self, u, point):
            return u * (1 - u)

        def numerical_flux(self, left, right, point):
            return (
                super()
                .numerical_flux(left, right, point)
                .where((point[..., 1:] < 0.4) | (not self.broken[0]), torch.nan)
            )

    class Break(vsrx.Curriculum):
        def on_epoch(self, fit):
            Brittle.broken[0] = fit.step == step

    run = vsrx.train(tiny_recipe("scheme"), plugins=[Brittle(), Break()], set={"scenario.flux.name": "greenshields"})
    assert run.events.query("event == 'blow-up'")["step"].tolist() == [step]
    assert ("The scheme blew up" in (run.folder / "report.html").read_text()) == (step > 12)


@pytest.mark.parametrize("seen", [["depth"], ["velocity"]])
def test_a_system_takes_readings_of_some_quantities_only(seen):
    changes = SMALL | {"residual.cells": 64, "scenario.sensors": {"detectors": 3, "quantities": seen}}
    run = vsrx.train("fluxes/dam-break", set=changes | {"estimator": "pinn"}, report=False)
    assert list(run.metrics["sensors"]) == seen and np.isfinite(run.history["balance"]).all()


@pytest.mark.slow
def test_the_scheme_residual_sharpens_a_shock_and_opens_a_fan():
    changes = {"train": {"steps": 400, "points": 2000, "batch": 256, "resample_every": 10}, "residual.cells": 300}
    changes |= {"network": {"base": [32, 32], "block": [32, 32]}, "train.steps": 600}
    run = vsrx.train(
        tiny_recipe("scheme"), set=changes | {"curricula.rar": {"candidates": 2000, "add": 200}}, report=False
    )
    assert run.metrics["truth"]["density"]["rel_l1"] < 0.02 and not run.metrics["warnings"]


@pytest.mark.slow
@pytest.mark.parametrize("residual", ["strong", "scheme"])
def test_a_parameter_is_learned(residual):
    changes = {
        "flux": {"name": "advection", "velocity": 0.6, "learn": ["velocity"]},
        "domain.periodic": True,
        "network": {"blocks": 0, "steepness": 2},
        "train.steps": 500,
        "train.resample_every": 10,
    }
    scenario = {
        "initial": {"u": {"profile": "sine"}},
        "flux": {"velocity": 1},
        "cells": 200,
        "sensors": {"detectors": 5, "times": 30},
    }
    run = vsrx.train(tiny_recipe(residual) | {"scenario": scenario}, set=changes, report=False)
    assert run.metrics["parameters"]["velocity"]["value"] == pytest.approx(1, abs=0.05)


def test_the_scheme_residuals_work_is_bounded_on_a_long_horizon(tmp_path):
    sizes = []
    for horizon in (50, 5000):
        loop = tiny_loop(
            tmp_path / str(horizon), residual="scheme", set={"domain.t": [0, horizon], "scenario.initial.density": 0.2}
        )
        loop.begin()
        state = loop.loss.operator.state
        sizes.append((state["snapshots"].numel(), float(state["spans"].sum()) * horizon))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.3)


def test_the_same_problem_in_other_units_trains_the_same():
    si = {
        "flux": {"free_speed": "90 km/h", "jam_density": "200 veh/km"},
        "domain": {"x": [0, 2.5], "t": [0, 50]},
        "scenario.units": {"t": "s", "x": "km", "density": "veh/km"},
        "scenario.initial.density": {"breaks": [0.75, 1.5], "values": [40, 140, 60]},
    }
    plain, scaled = (
        vsrx.train(
            tiny_recipe("scheme"), set=changes | {"train.dtype": "float64", "optimiser.name": "adam"}, report=False
        )
        for changes in ({}, si)
    )
    assert scaled.metrics["truth"]["density"]["rel_l2"] == pytest.approx(
        plain.metrics["truth"]["density"]["rel_l2"], 1e-3
    )


def test_the_data_costs_corner_follows_the_noise(tmp_path):
    flat = {"scenario.initial.density": 0.5, "scenario.sensors": {"detectors": 5, "noise": 0.02}, "train.steps": 100}
    loop = tiny_loop(tmp_path, set=flat)
    loop.run()
    corner = loop.loss.data_corner * loop.fit.problem.sizes
    assert float(corner) == pytest.approx(0.6745 * 0.02, rel=0.2)  # the median size of a normal error


def test_fine_cells_are_drawn_mostly_at_a_shock_and_never_not_at_all():
    chances = _chances((torch.arange(64) > 20).float()[None, :, None], 4)[0]
    assert torch.allclose(chances.sum(-1), torch.ones(4)) and chances.min() > 0.01
    assert chances[1, 3:7].sum() > 0.8 and torch.allclose(chances[3], torch.tensor(1 / 16))


def test_the_waves_of_a_gas_are_its_eigenvectors():
    gas, point = build("flux", {"name": "euler"}), torch.zeros(3, 2, dtype=torch.float64)
    u, single = torch.tensor([[0.4, 0.3, 1.2]] * 3, dtype=torch.float64), torch.eye(3, dtype=torch.float64)
    jumps, (slow, fast) = gas.jump(u, single), gas.speeds(u[0], point[0])
    speeds = torch.stack([slow, (slow + fast) / 2, fast])
    torch.testing.assert_close((gas.derivatives(u, point)[0] @ jumps[..., None])[..., 0], speeds * jumps)
    torch.testing.assert_close(gas.waves(u, jumps), single)


@pytest.mark.parametrize("begins", [0.013, 0.2, 0.41])
def test_the_steps_shorten_as_soon_as_fast_waves_come_in(begins):
    inflow = vsrx.Given(values={"u": {"breaks": [begins], "values": [0.5, 1]}})
    solver = vsrx.Solver(build("flux", {"name": "burgers"}), vsrx.Domain((0, 1), (0, 1)), [inflow, vsrx.Open()])
    x = (np.arange(400) + 0.5) / 400
    u = solver.solve(torch.full((400, 1), 0.5, dtype=torch.float64), np.linspace(0, 1, 21).tolist())
    assert u.max() < 1.001 and l1(u[-1, :, 0], np.where(x < 0.75 * (1 - begins), 1, 0.5)) < 0.003


def test_the_compiled_loop_gives_the_same_states():
    inflow, x = vsrx.Given(values={"u": {"breaks": [0.2], "values": [0.5, 1]}}), torch.linspace(0, 1, 60)[:, None]
    solver = vsrx.Solver(build("flux", {"name": "burgers"}), vsrx.Domain((0, 1), (0, 1)), [inflow, vsrx.Open()])
    with torch.no_grad():
        torch.testing.assert_close(solver.compile().solve(x / 2, [0, 0.3, 1]), solver.solve(x / 2, [0, 0.3, 1]))
    assert _compiled_burst().fast
