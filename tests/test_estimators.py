"""Estimators are peers: each can be a run's answer, a baseline, a variant of a study, or another's start."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx.base.registry import registry
from vsrx.problem.measurement import readings_of
from vsrx.reports.metrics import errors
from vsrx.testing import tiny_loop, tiny_recipe

PEERS = ["pinn", "finite-volume", "linear", "kriging", "adaptive-smoothing"]
SMALL_ROAD = {
    "network": {"base": [4], "block": [4]},
    "train": {"steps": 2, "points": 64, "batch": 32},
    "domain.t": [0, 15],
    "scenario": {"grid": [16, 20], "sensors": {"detectors": 3, "times": 15}},
    "validation": {"folds": 0, "candidates": []},
    "guide": False,
}
DETECTORS = {"scenario.sensors": {"initial": 0, "detectors": 5, "times": 20}, "validation.folds": 2}


class Level(vsrx.Estimator):
    """The mean of the readings, everywhere."""

    shift: float = 0.0

    def fit(self, problem):
        level = problem.observations["density"].mean() + self.shift
        return vsrx.Pointwise(problem.flux, problem.domain, lambda points: {"density": np.full(len(points), level)})


def options(name):
    return {"name": name} | ({"cells": 200} if name == "finite-volume" else {})


def add(name, cls):
    registry().load(name, "test", "0", lambda: type("Plugin", (), {"register": lambda self, add: add(name, cls)})())


@pytest.mark.parametrize("name", PEERS)
def test_each_is_chosen_by_one_key_and_its_run_answers_as_its_estimate_did(name):
    recipe = vsrx.load_recipe("road", SMALL_ROAD | {"estimator": options(name)})
    run = vsrx.train(recipe, report=False)
    t, x = (axis[::7] for axis in run.axes())
    points = np.stack(np.meshgrid(x, t), -1).reshape(-1, 2)
    direct = recipe.build_estimator().fit(vsrx.load_problem(recipe))(points)
    np.testing.assert_allclose(run.values(points)["speed"], direct["speed"], rtol=2e-3, atol=0.02)
    assert (len(run.history) > 0) == (name == "pinn") and (run.folder / "tables/totals.csv").exists()


@pytest.mark.parametrize("name", PEERS)
def test_each_can_be_the_start_of_another(name):
    untrained = SMALL_ROAD | {"train.steps": 0}  # such a network is exactly its guide
    alone, started = (
        vsrx.train("road", set=untrained | {key: options(name)}, report=False) for key in ("estimator", "guide")
    )
    where = {"t": [3, 9, 14], "x": [0.5, 2.2, 3.9]}
    np.testing.assert_allclose(started.field(**where)["speed"], alone.field(**where)["speed"], rtol=5e-3)


def test_a_solve_takes_from_its_guide_what_sensors_do_not_give():
    changes = {"estimator": options("finite-volume"), "scenario.sensors.initial": 0, "guide.name": "level"}
    add("level", Level)
    run = vsrx.train(tiny_recipe(), set=changes | {"guide.shift": 0.1}, report=False)
    assert run.field(t=[0], x=[0.5])["density"].item() == pytest.approx(run.observations["density"].mean() + 0.1)


@pytest.mark.slow
def test_each_can_be_a_baseline_whatever_its_name(coarsely):
    add("3d-var", Level)
    changes = {"validation": {"folds": 2, "baselines": [*PEERS, "3d-var"]}, "estimator": "linear"}
    held = vsrx.train("road", set=[*SMALL_ROAD.items(), *changes.items()], report=False, workers=1).metrics["held_out"]
    assert list(held["methods"]) == ["vsrx", *PEERS, "3d-var"] and list(held["candidates"]) == ["0/0"]
    assert held["methods"]["vsrx"] == held["methods"]["linear"] != held["methods"]["kriging"]


@pytest.mark.slow
def test_each_can_be_a_variant_of_a_study(coarsely):
    variants = {name: {"set": {"estimator": options(name)}} for name in PEERS}
    design = {"recipe": "road", "seeds": [0], "set": SMALL_ROAD, "variants": variants, "quantity": "speed"}
    runs = vsrx.study(design, workers=1).runs.set_index("variant")
    assert runs["rel_l2"].nunique() == 5 and runs["rel_l2"].idxmax() == "pinn"  # which had two steps


def test_a_solve_of_the_start_and_the_ends_converges_to_the_exact_solution():
    def error(**own):
        changes = {"estimator": {"name": "finite-volume"} | own, "scenario.grid": [21, 100]}
        return vsrx.train("fluxes/sod", set=changes, report=False).metrics["truth"]["density"]["rel_l1"]

    assert error(cells=400) < 0.4 * min(error(cells=100), error(cells=400, second_order=False))


@pytest.mark.parametrize("fixed", [True, False])
def test_linear_interpolation_is_exact_on_a_plane(fixed):
    rng = np.random.default_rng(0)
    x, t = (v.ravel() for v in np.meshgrid([0, 0.3, 1], np.linspace(0, 1, 9))) if fixed else rng.uniform(size=(2, 200))
    table = pd.DataFrame({"t": t, "x": x, "density": 0.2 + 0.3 * x + 0.4 * t})
    run = vsrx.train("lwr", table, set={"estimator": "linear"}, report=False)
    assert run.field(t=[0.4], x=[0.6])["density"].item() == pytest.approx(0.54, abs=1e-5)
    assert run.field(t=[0.4], x=[0.6])["speed"].item() == pytest.approx(1.5 * 0.46, abs=1e-5)
    assert run.manifest.members == 1  # though `lwr` asks for two


def test_a_strangers_estimator_runs_and_its_run_opens_without_it():
    run = vsrx.train(tiny_recipe(), plugins=[Level(shift=0.1)], out="run")
    registry.cache_clear()
    assert vsrx.Run("run").field()["density"].mean() == pytest.approx(run.observations["density"].mean() + 0.1)


def test_a_parameter_that_the_estimator_never_moved_is_not_reported_as_learned():
    run = vsrx.train(tiny_recipe(), set={"estimator": "linear", "flux.learn": ["free_speed"]}, report=False)
    assert run.metrics["parameters"]["free_speed"]["value"] is None


@pytest.mark.parametrize("beyond", [0, 0.6])
@pytest.mark.parametrize("role", ["estimator", "guide", "baseline"])
def test_a_field_that_is_not_a_number_is_never_scored(role, beyond):
    class Leaky(vsrx.Estimator):
        def fit(self, problem):
            return vsrx.Pointwise(
                problem.flux, problem.domain, lambda p: {"density": np.where(p[:, 0] < beyond, 0.5, np.nan)}
            )

    add("leaky", Leaky)
    changes = {"validation.baselines": ["leaky"]} if role == "baseline" else {role: "leaky"}
    with pytest.raises(vsrx.TrainingError, match="density is not a number"):
        vsrx.train(tiny_recipe(), set=DETECTORS | changes, workers=1)


@given(st.lists(st.booleans(), min_size=1, max_size=9).filter(any))
def test_no_missing_prediction_leaves_a_score(missing):
    assert np.isnan(list(errors(np.where(missing, np.nan, 1), np.ones(len(missing)), 1).values())).all()


def test_the_truth_in_a_gap_is_counted_as_unanswered():
    truth, table = vsrx.simulate("road", set=SMALL_ROAD)
    record = pd.concat([table, table.assign(**{"t [min]": table["t [min]"] + 9000})])
    run = vsrx.train("road/linear", record, set={"validation.folds": 0}, report=False, workers=1)
    lost = truth.assign_coords(t=truth["t"] + 4000)
    both = run.evaluate(truth.combine_first(lost))["speed"]
    assert both == pytest.approx(run.evaluate(truth)["speed"] | {"unanswered": 0.5})
    with pytest.raises(vsrx.InputError, match="no value at any time"):
        run.evaluate(lost)


def test_the_loss_validation_and_the_report_all_average_over_a_readings_interval(tmp_path):
    class Parabola(vsrx.Estimator):
        def fit(self, problem):
            return vsrx.Pointwise(problem.flux, problem.domain, lambda points: {"density": points[:, 1] ** 2})

    x, t = (v.ravel() for v in np.meshgrid(np.linspace(0, 1, 5), [0.25, 0.75]))
    table = pd.DataFrame({"t": t, "x": x, "duration": 0.5, "density": t**2 + 0.5**2 / 12})  # the exact means
    metrics = vsrx.train("lwr", table, plugins=[Parabola()], set={"validation.folds": 2}, workers=1).metrics
    for score in (metrics["sensors"], metrics["held_out"]["methods"]["vsrx"]):
        assert score["density"]["rmse"] < 0.12 * 0.5**2 / 12  # the midpoint rule on three nodes leaves a ninth

    loop = tiny_loop(tmp_path, set={"scenario.sensors": {"averaged": True, "times": 4}, "train.dtype": "float64"})
    problem, model = loop.fit.problem, loop.model()
    misfits = loop.loss.misfits(model.flux, torch.arange(len(problem.points)))[-1] * problem.sizes
    expected = readings_of(model, model.flux, problem.observations)["density"] - problem.observations["density"]
    np.testing.assert_allclose(misfits.detach()[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "better",
    [
        {"flux": {"name": "greenshields", "free_speed": 1, "learn": []}},
        {"flux": "arz", "estimator": "linear"},
        {"estimator": "linear"},
    ],
    ids=str,
)
def test_a_candidate_may_change_the_flux_or_the_estimator(better):
    wrong = {"name": "triangular", "free_speed": 9, "wave_speed": 9, "learn": ["wave_speed"]}
    changes = {"flux": wrong, "estimator": options("finite-volume"), "validation.candidates": [{}, better]}
    scenario = {"scenario.flux.name": "greenshields", "scenario.sensors": {"initial": 60, "detectors": 15}}
    run = vsrx.train(tiny_recipe(), set=[*DETECTORS.items(), *changes.items(), *scenario.items()], workers=1)
    assert run.manifest.chosen == better and run.metrics["truth"]["density"]["rel_l1"] < 0.1
    assert list(run.metrics["parameters"]) == ([] if "flux" in better else ["wave_speed"])
    assert set(run.field()) >= set(run.flux.quantities())


def test_the_band_covers_nine_tenths_of_readings_that_it_never_saw():
    def record(places, seed):
        t, x = (v.ravel() for v in np.meshgrid(np.linspace(0, 1, 400), places))
        return pd.DataFrame(
            {"t": t, "x": x, "density": 0.3 + 0.4 * t + np.random.default_rng(seed).normal(0, 0.02, len(t))}
        )

    run = vsrx.train(
        "lwr", record(np.linspace(0, 1, 9), 0), set={"estimator": "linear", "validation.folds": 3}, workers=1
    )
    unseen = record(np.linspace(0, 1, 9)[1:] - 1 / 16, 1)
    assert run.evaluate(unseen)["density"]["coverage"] == pytest.approx(0.9, abs=0.025)
    band = run.field(t=[0.5], x=[0.4])
    assert (band["density high"] - band["density low"]).item() == pytest.approx(2 * 1.645 * 0.02 * 1.5**0.5, rel=0.1)


def test_folds_keep_the_initial_state():
    changes = {"estimator": options("finite-volume"), "validation.folds": 2, "scenario.sensors.detectors": 4}
    held = vsrx.train(tiny_recipe(), set=changes, report=False, workers=1).metrics["held_out"]
    assert held["methods"]["vsrx"]["density"]["rel_l2"] < 0.02
