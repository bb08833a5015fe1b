"""4D-Var, and what a run says of learned parameters."""

from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import torch

import vsrx
from vsrx.estimators.stretch import Stretch
from vsrx.estimators.traces import Traces
from vsrx.estimators.variational.cost import Fitted
from vsrx.problem.noise import denoised, noise_along
from vsrx.recipe.loading import shipped

SPARSE = {"scenario.sensors": {"initial": 0, "detectors": 5, "times": 40, "noise": 0.01}, "scenario.grid": [41, 100]}


def error(recipe, estimator, name, **changes):
    run = vsrx.train(recipe, set=SPARSE | {"estimator": estimator} | changes, report=False)
    return run.metrics["truth"][name]["rel_l1"], run


def test_it_beats_interpolation_between_detectors_and_its_spread_is_where_they_are_not():
    own, run = error("fluxes/green-light", {"name": "4d-var", "cells": 64, "iterations": 90, "starts": 4}, "density")
    assert own < 0.5 * error("fluxes/green-light", "linear", "density")[0] and not run.metrics["warnings"]
    places = run.observations.stations.to_numpy()
    at, between = (
        np.median(run.blend(np.stack([x, 0 * x], -1))["density spread"]) for x in (places[1:-1], places[1:-1] + 0.2)
    )
    assert between > at


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [name for name in shipped() if name.startswith(("fluxes/", "flumes/"))])
def test_it_runs_on_every_shipped_law(recipe):
    changes = {"estimator": {"name": "4d-var", "cells": 24, "iterations": 9, "starts": 2}, "scenario.cells": 100}
    run = vsrx.train(
        recipe,
        set=changes | {"scenario.grid": [11, 20], "scenario.sensors": {"initial": 0, "detectors": 3}},
        report=False,
    )
    assert all(np.isfinite(score["rmse"]) for score in run.metrics["truth"].values())


def test_the_gradient_of_the_misfit_is_that_of_finite_differences():
    problem = vsrx.load_problem("fluxes/river", set=SPARSE | {"scenario.cells": 50})
    stretch = Fitted(problem, Traces(problem, exact=True), problem.values[None], problem.known, (0, 0.3))
    x = torch.linspace(0, 3, 12, dtype=torch.float64)
    u, ends = vsrx.join(1 + 0.1 * x.sin(), 1 + 0.1 * x)[None], torch.ones(1, 3, 2, dtype=torch.float64)

    def misfit(u, left):
        return stretch.misfit(problem.flux, stretch.states(problem.flux, u, [left, ends], 20, 1, 10), stretch.readings)

    assert torch.autograd.gradcheck(
        misfit, (u.requires_grad_(), (1.1 * ends).requires_grad_()), atol=1e-4, fast_mode=True
    )


@pytest.mark.slow
def test_a_long_record_is_solved_in_stretches_of_one_size(monkeypatch):
    sizes, states = [], Stretch.states
    monkeypatch.setattr(Stretch, "states", lambda *a, **k: sizes.append((found := states(*a, **k)).numel()) or found)
    costs = []
    for horizon in (7.5, 30):
        t, x = (a.ravel() for a in np.meshgrid(np.arange(0, horizon + 0.01, 0.05), [0, 0.5, 1]))
        data = pd.DataFrame({"t": t, "x": x, "u": np.sin(t - x)})
        run = vsrx.train(
            {"flux": {"name": "advection"}, "estimator": {"name": "4d-var", "cells": 16, "iterations": 12}},
            data,
            report=False,
        )
        field = run.field()
        assert abs(field.u - np.sin(field.t - field.x)).mean() < 0.04
        costs.append((max(sizes), sum(sizes)))
        sizes.clear()
    assert costs[1][0] <= 1.05 * costs[0][0] and costs[1][1] < 4.5 * costs[0][1]


class Decay(vsrx.Flux):
    convex = True
    rate: Annotated[float, vsrx.Parameter(0)] = 1.0
    idle: Annotated[float, vsrx.Parameter(0)] = 1.0
    rates: Annotated[tuple[float, ...], vsrx.Parameter(0)] = (1.0, 1.0)

    def flux(self, u, point):
        return u

    def speeds(self, u, point):
        return 0 * u + 1, 0 * u + 1

    def source(self, u, point):
        return -u * (self.rate * torch.where(point[..., :1] < 0.35, *torch.as_tensor(self.rates)) + 0 * self.idle)


def learned(estimator="4d-var", **options):
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 0.6, 21), np.linspace(0, 0.7, 7)))
    data = pd.DataFrame({"t": t, "x": x, "u": np.exp(-3 * x) * (1 + 0.5 * np.sin(2 * np.pi * (t - x)))})
    choice = {"name": "4d-var", "cells": 48, "iterations": 90, "starts": 6} if estimator == "4d-var" else estimator
    return vsrx.train(
        "tiny", data, plugins=[Decay(**options)], set={"estimator": choice, "train.steps": 90}, report=False
    ).metrics


@pytest.mark.slow
def test_under_the_default_estimator_a_parameter_is_found_and_an_idle_one_is_named():
    found = learned("pinn", learn=["rate", "idle"])["parameters"]
    assert found["rate"]["value"] == pytest.approx(3, rel=0.05) and found["rate"]["low"] < 3 < found["rate"]["high"]
    assert (found["idle"]["value"], found["idle"]["note"]) == (None, "not determined by these data")


@pytest.mark.slow
def test_a_vector_is_learned():
    assert learned(learn=["rates"])["parameters"]["rates"]["value"] == pytest.approx([3, 3], rel=0.08)


def test_a_parameter_at_its_bound_is_not_the_answer():
    metrics = learned(learn=["rate"], bounds={"rate": (0.5, 2)})
    assert metrics["parameters"]["rate"]["value"] is None
    assert any(warning.startswith("rate ended at a bound") for warning in metrics["warnings"])


@pytest.mark.slow
def test_friction_is_learned():
    changes = {"flux": {"manning": 0.012, "learn": ["manning"]}, "scenario.flux.manning": 0.03, "scenario.cells": 200}
    changes |= {"estimator": {"name": "4d-var", "cells": 24, "iterations": 70, "starts": 4}, "domain.t": [0, 600]}
    run = vsrx.train("fluxes/river", set=changes | {"scenario.sensors.detectors": 3}, report=False)
    assert run.metrics["parameters"]["manning"]["value"] == pytest.approx(0.03, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("viscosity", "start"), [(0.004, 0.012), (0.01, 0.004)])
def test_a_viscosity_is_learned_on_cells_as_fine_as_it_needs(viscosity, start):
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 0.5, 60), np.linspace(0, 1, 60)))
    data = pd.DataFrame({"t": t, "x": x, "u": np.exp(-viscosity * 9**2 * t) * np.sin(9 * (x - t / 2))})
    recipe = {"flux": {"name": "advection", "velocity": 0.5, "viscosity": start, "learn": ["viscosity"]}}
    recipe["estimator"] = {"name": "4d-var", "cells": 48, "iterations": 90, "starts": 3}
    found = vsrx.train(recipe, data, report=False).metrics["parameters"]["viscosity"]
    assert found["value"] == pytest.approx(viscosity, rel=0.05) and found["low"] < viscosity < found["high"]


def test_what_is_off_cannot_be_learned_from_there():
    with pytest.raises(vsrx.InputError, match="needs a start other than zero"):
        vsrx.load_recipe("fluxes/burgers", {"flux.learn": ["viscosity"]})


@pytest.mark.parametrize("noise", [0, 0.02])
def test_noise_is_told_from_jumps_and_waves(noise):
    t = np.linspace(0, 1, 2000)
    clean = np.sin(9 * t) / 4 + (t > 0.3) - (t > 0.7)
    noisy = clean + np.random.default_rng(0).normal(0, noise, len(t))
    assert noise_along(noisy) == pytest.approx(noise, rel=0.1, abs=1e-6)
    assert np.std(denoised(noisy, noise) - clean) <= 0.5 * noise
    assert noise_along(clean.round(2)) == pytest.approx(0.01 / 12**0.5)
