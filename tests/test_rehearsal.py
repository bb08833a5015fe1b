"""The rehearsed network: its inputs, its scenarios, its training through the loop, and new records."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx.estimators.auto import Auto
from vsrx.estimators.rehearsal.blend import blended
from vsrx.estimators.rehearsal.design import Design
from vsrx.estimators.rehearsal.network import tiled, untiled
from vsrx.estimators.rehearsal.raster import GAIN, Raster
from vsrx.estimators.rehearsal.scenarios import Scenarios
from vsrx.problem.estimate import Gridded
from vsrx.problem.noise import noise_of
from vsrx.problem.workspace import Workspace

PLACES, TIMES = np.array([0, 0.13, 0.3, 0.38, 0.61, 0.8, 1]), np.linspace(0, 0.4, 101)
WAVES = {"flux": {"name": "advection"}, "domain": {"x": [0, 1]}}
BRIEF = {"estimator": {"name": "rehearsal", "width": 8}, "train": {"steps": 4, "points": 300, "resample_every": 2}}


def wave(t, x, phase=0.0):
    return np.sin(7 * (x - t) + phase) + 0.5 * np.sin(12 * (x - t) + 2 * phase)


def record(phase=0.0, noise=0.02, places=PLACES, times=TIMES):
    t, x = (a.ravel() for a in np.meshgrid(times, places))
    return pd.DataFrame({"t": t, "x": x, "u": wave(t, x, phase) + np.random.default_rng(0).normal(0, noise, len(t))})


def error(field, phase=0.0):
    return float(np.sqrt(((field.u - wave(field.t, field.x, phase)) ** 2).mean()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    changes = {"estimator": {"name": "rehearsal", "width": 24, "refine": False}, "optimiser.rate": 0.015}
    changes |= {"train": {"steps": 160, "warmup": 10, "points": 4000}, "validation.peer": False}
    return vsrx.train(WAVES, record(), out=tmp_path_factory.mktemp("rehearsed") / "run", set=changes, report=False)


def test_the_network_alone_beats_interpolation_within_an_honest_band(trained):
    field, linear = trained.field(), vsrx.train(WAVES, record(), set={"estimator": "linear"}, report=False).field()
    true = wave(field.t, field.x)
    assert error(field) < 0.6 * error(linear) and not trained.peer
    assert ((field["u low"] <= true) & (true <= field["u high"])).mean() > 0.8
    assert (field["u high"] - field["u low"]).mean() < 10 * error(field)


def test_each_stack_is_nearer_than_the_first(trained):
    errors = [error(trained.field(stack=stack)) for stack in range(trained.stacks)]
    assert len(errors) == 4 and errors[-1] < errors[0]


def test_a_new_record_is_answered_without_training_as_a_run_of_its_own(trained, cli):
    record(1.0).to_csv("new.csv", index=False)
    assert "trained before" in cli(f"reconstruct {trained.folder} --data new.csv --out new")
    new, quick = vsrx.Run("new"), trained.infer(record(1.0))
    assert error(new.field(), 1.0) < 1.5 * error(trained.field()) and new.metrics["steps"] == 0
    np.testing.assert_allclose(quick.to_dataarray(), new.field().to_dataarray(), atol=1e-4)
    np.testing.assert_allclose(new.infer(record()).u, trained.field().u, atol=1e-4)


def test_a_longer_record_is_answered_in_stretches_on_its_own_clock(trained):
    field = trained.infer(record(times=5 + 0.004 * np.arange(331)))
    assert (field.t[0], field.t[-1]) == pytest.approx((5, 6.32)) and error(field) < 1.5 * error(trained.field())


def test_a_record_unlike_the_rehearsed_ones_is_noticed_and_corrected(trained):
    larger = record(times=TIMES[:41]).assign(u=lambda table: 6 * table["u"])
    new = trained.reconstruct(larger, report=False)
    assert "4D-Var's, since" in new.metrics["notes"][-1] and "band may be too narrow" in new.metrics["warnings"][-1]
    assert error(new.field() / 6) < 0.05


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (record(places=np.array([0, 0.5, 1])), {}, "no sensor at 0.5"),
        (record(), {"flux.velocity": 2}, "only domain.t and the keys under data"),
        (record().rename(columns={"t": "t [s]", "x": "x [m]"}), {}, "units"),
        (None, {}, "sensor files"),
    ],
)
def test_a_record_that_it_was_not_trained_for_is_refused(trained, data, changes, message):
    with pytest.raises(vsrx.InputError, match=message):
        trained.infer(data, set=changes)


def test_only_a_rehearsed_run_answers_new_records(tiny_run):
    with pytest.raises(vsrx.InputError, match="estimator=rehearsal"):
        tiny_run.infer(record())


@pytest.mark.parametrize(
    ("data", "changes", "name"),
    [
        (record(), {}, "rehearsal"),
        (record(places=np.linspace(0, 1, 60)), {}, "pinn"),
        (pd.concat([record(), record(noise=0, places=np.linspace(0.005, 0.995, 80), times=TIMES[:1])]), {}, "pinn"),
        (record(), {"residual": "strong"}, "pinn"),
        (record(), {"guide": "linear"}, "pinn"),
    ],
)
def test_the_rule_picks_a_rehearsal_only_for_sparse_readings_with_no_start(data, changes, name):
    estimator = vsrx.load_recipe(WAVES, changes).build_estimator()
    assert isinstance(estimator, Auto) and estimator.choice(vsrx.load_problem(WAVES, data, set=changes))[0] == name


def test_the_command_prints_its_rule_and_sets_the_result_beside_its_peer(cli):
    record().rename(columns={"u": "density"}).assign(density=lambda table: 0.4 + table["density"] / 9).to_csv(
        "loops.csv", index=False
    )
    printed = cli("train lwr --data loops.csv --out run --set train.steps=2 --set members=1")
    assert "The estimator is rehearsal, since the start is not read" in printed and "4d-var differs" in printed
    assert pd.read_csv("run/tables/peer.csv").iloc[:, 0].tolist() == ["this run", "4d-var"]


def test_given_the_start_and_both_ends_the_peer_is_the_solver():
    run = vsrx.train("tiny", set={"validation.peer": True})
    peer, solved = run.metrics["peer"], vsrx.train("tiny", set={"estimator": "finite-volume"}, report=False).metrics
    assert peer["name"] == "finite-volume" and peer["truth"] == solved["truth"] and peer["seconds"] > 0
    assert "finite-volume wins, with an L2 error" in (run.folder / "report.html").read_text()


def started(folder, changes):
    recipe = vsrx.load_recipe(WAVES | BRIEF, changes)
    return recipe.build_estimator().loop(Workspace(folder), vsrx.load_problem(recipe, record()))


CURRICULA = {"rar": {"candidates": 200, "add": 50}, "primal-dual": {}, "causality": {"every": 1, "longest": 0.2}}


@pytest.mark.parametrize("name", CURRICULA)
def test_each_curriculum_acts_on_it(tmp_path, name):
    plain, steered = (
        started(tmp_path / str(len(own)), {"curricula": own, "train.dual_every": 1})
        for own in ({}, {name: CURRICULA[name]})
    )
    before, after = (
        torch.cat([p.flatten() for p in loop.run().trained.network.parameters()]) for loop in (plain, steered)
    )
    assert not torch.equal(before, after)
    fit = steered.fit
    acted = {
        "rar": len(fit.anchors) > 300,
        "primal-dual": (fit.multipliers > 0.5).all(),
        "causality": len(fit.events) > 2,
    }
    assert acted[name]


def test_a_resumed_rehearsal_equals_the_unbroken_one(tmp_path):
    whole, first, second = (started(tmp_path / n, {"curricula": CURRICULA, "train.steps": 6}) for n in "abb")
    first.begin()
    for _ in range(3):
        first.advance()
    first.save()
    torch.testing.assert_close(whole.run().describe()["weights"], second.run().describe()["weights"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("recipe", "sensors"),
    [
        ("fluxes/dam-break", {"quantities": ["depth"]}),
        ("fluxes/river", {}),
        ("fluxes/sod", {"quantities": ["density", "pressure"]}),
        ("fluxes/burgers", {"averaged": True}),
        ("fluxes/viscous-burgers", {}),
        ("road", {}),
    ],
)
def test_it_runs_on_every_kind_of_law(recipe, sensors):
    changes = BRIEF | {
        "scenario": {"cells": 100, "grid": [11, 20], "sensors": {"initial": 0, "detectors": 4} | sensors}
    }
    changes |= {"guide": False, "validation": {"folds": 0, "candidates": []}, "flux.learn": []}
    run = vsrx.train(recipe, set=changes | {"train.steps": 2, "domain.t": _short(recipe)}, report=False)
    assert all(np.isfinite(score["rmse"]) and "coverage" in score for score in run.metrics["truth"].values())
    json.dumps(run.metrics, allow_nan=False)


def test_a_quantity_that_errors_in_the_state_leave_alone_is_in_its_band():
    flux = {"name": "triangular", "free_speed": 1.1, "wave_speed": 0.7, "jam_density": 3}
    free = record().rename(columns={"u": "density"}).assign(density=lambda table: 0.3 + table["density"] / 20)
    field = vsrx.train(WAVES | BRIEF | {"flux": flux}, free, set={"train.steps": 1}, report=False).field()
    assert ((field["speed low"].astype(float) <= 1.1) & (field["speed high"].astype(float) >= 1.1)).all()


def _short(recipe):
    start, end = vsrx.load_recipe(recipe).domain.t
    return [start, start + (end - start) / 4]


@given(st.integers(0, 1000), st.floats(0, 0.9))
def test_the_raster_is_exact_for_a_plane_whatever_is_missing(design, seed, missing):
    rng, rows = np.random.default_rng(seed), design.rows
    t, x = (torch.tensor(a.ravel()) for a in np.meshgrid(np.linspace(0, 1, 37), design.taps[design.sensed]))
    known = torch.tensor(rng.uniform(size=len(t)) >= missing) | (t == 0) | (t == 1)
    raster = Raster(design, torch.stack([x, t], -1), known[:, None])
    found = raster.series((2 * t + x).where(known, 99)[None, :, None])[0, ..., 0] / GAIN * design.reading_swing
    expected = 2 * torch.linspace(0, 1, rows)[:, None] + design.taps[raster.taps] - design.reading_level[0]
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def design():
    return Design.of(vsrx.load_problem(WAVES, record()))


def test_strips_end_at_the_sensors_and_rows_at_their_stamps(design):
    assert all(abs(design.edges - place).min() < 1e-9 for place in PLACES)
    assert (rows := 0.004 / (design.duration / (design.rows - 1))) == pytest.approx(round(rows))


@pytest.mark.parametrize("side", [1, 2])
def test_tiles_keep_every_node_in_its_place(side):
    fields = torch.arange(2 * 8 * side * 36 * side * 3).view(2, 8 * side, 36 * side, 3)
    assert torch.equal(untiled(tiles := tiled(fields, side)), fields)
    assert torch.equal(tiles[:, 1, 2, -1, 0, 0], fields[:, 5 * side - 1, 25 * side - 1])


def test_scenarios_obey_the_law_and_take_their_roughness_and_noise_from_the_readings():
    found = {}
    for name, table in {
        "smooth": record(),
        "sharp": record().assign(u=lambda t: np.sign(wave(t["t"], t["x"]))),
    }.items():
        problem, generator = vsrx.load_problem(WAVES, table), torch.Generator().manual_seed(0)
        scenarios = Scenarios(problem, design := Design.of(problem))
        scenarios.match(128, generator)
        fields = scenarios.draw(scenarios.stretches[0], 32, generator).fields[..., 0]
        shift = round(100 * design.duration / (design.rows - 1) * fields.shape[2])
        assert (fields[:, 100, shift:] - fields[:, 0, :-shift]).abs().mean() < 0.02
        found[name] = fields[:, 0].diff().abs().amax(1).median(), float(design.noise)
    assert found["sharp"][0] > 3 * found["smooth"][0]
    assert (found["smooth"][1], found["sharp"][1]) == pytest.approx((0.02, 0), abs=0.003)


@pytest.mark.parametrize("together", [True, False])
def test_the_noise_of_moving_sensors_is_found_along_their_tracks(together):
    rng = np.random.default_rng(1)
    t = np.concatenate([TIMES + rng.uniform(0, 0.004) * (not together) for _ in range(6)])
    x = t / 2 + np.repeat(np.linspace(0, 0.8, 6), len(TIMES)) + rng.uniform(0, 1e-4, len(t))
    table = pd.DataFrame({"t": t, "x": x, "u": np.sin(20 * (x - t / 2)) + rng.normal(0, 0.05, len(t))})
    assert noise_of(vsrx.load_problem(WAVES, table).observations, "u") == pytest.approx(0.05, rel=0.2)


def test_the_field_between_scattered_readings_is_not_taken_for_noise():
    t, x = np.random.default_rng(0).uniform(size=(2, 80))
    assert noise_of(vsrx.load_problem(WAVES, pd.DataFrame({"t": t, "x": x, "u": wave(t, x)})).observations, "u") == 0


@pytest.mark.parametrize(("scatter", "trusted", "mean"), [(0, True, 0), (100, True, 1), (100, False, 0)])
def test_the_blend_follows_whichever_is_surer(scatter, trusted, mean):
    problem = vsrx.load_problem(WAVES, record())
    network, solved = (
        Gridded(problem.flux, problem.domain, ["u", "u spread"], torch.tensor(own)[:, None, None].expand(2, size, size))
        for own, size in (([1, 0.1], 20), ([0.0, scatter], 13))
    )
    assert blended(network, solved, trusted)(np.array([[0.4, 0.2]]))["u"] == pytest.approx(mean, abs=1e-3)
