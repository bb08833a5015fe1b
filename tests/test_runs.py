"""The run folder, the library's entry points and the commands."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import vsrx
from vsrx.testing import tiny_recipe


def test_a_run_folder_is_complete_and_its_report_needs_no_other_file(tiny_run):
    names = {path.name for path in tiny_run.folder.iterdir()}
    assert {
        "run.json",
        "recipe.toml",
        "observations.parquet",
        "history.csv",
        "metrics.json",
        "field.nc",
        "report.html",
    } <= names
    xr.testing.assert_equal(xr.load_dataset(tiny_run.folder / "field.nc"), tiny_run.field())
    page = (tiny_run.folder / "report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == 5
    assert vsrx.load_recipe(tiny_run.folder / "recipe.toml") == tiny_run.recipe


def test_metrics_are_plain_ratios_of_norms(tiny_run):
    truth, _ = vsrx.simulate(tiny_recipe())
    error = tiny_run.field(truth["t"], truth["x"])["density"].to_numpy() - truth["density"].to_numpy()
    expected = np.linalg.norm(error) / np.linalg.norm(truth["density"])
    assert tiny_run.metrics["truth"]["density"]["rel_l2"] == pytest.approx(expected, 1e-5)
    for form in (truth, truth.to_dataframe()):
        assert tiny_run.evaluate(form)["density"]["rel_l2"] == pytest.approx(expected, 1e-5)


def test_the_truth_does_not_reach_training():
    truth, sensors = vsrx.simulate(tiny_recipe())
    a, b = (vsrx.train(tiny_recipe(), sensors, truth=t, report=False).field() for t in (truth, 1 - truth))
    xr.testing.assert_equal(a, b)


def test_predictions_come_by_stack_and_members_are_averaged(tiny_run):
    where = pd.DataFrame({"x": [0.9, 0.1], "t": [0.2, 0.4]})
    first, last = (tiny_run.predict(where, stack)["density"] for stack in (0, 2))
    assert not np.allclose(first, last) and last.equals(tiny_run.predict(where)["density"])
    other = vsrx.train(tiny_recipe(), seed=1_000_003, report=False).predict(where)["density"]
    both = vsrx.train(tiny_recipe(), set={"members": 2}, report=False, workers=1).predict(where)["density"]
    np.testing.assert_allclose(both, (last + other) / 2, rtol=1e-6)


def test_a_run_that_misses_its_sensors_says_so(cli, tiny):
    assert "WARNING: This run does not fit its own sensors" in cli(f"train {tiny} --set train.steps=1")


def test_simulate_train_predict_evaluate_report(cli, tiny):
    cli(f"simulate {tiny} --out case")
    assert "Report: run/report.html" in cli(f"train {tiny} --data case/sensors.csv --out run --set domain.t=[0,0.5]")
    Path("points.csv").write_text("Title\nX;T\n0,75;0,5\n\n0,25;0,125\n")
    cli("predict run points.csv --out answers.csv")
    answers = pd.read_csv("answers.csv")
    assert list(answers) == ["t", "x", "density", "speed", "flow"] and answers["x"].tolist() == [0.75, 0.25]
    np.testing.assert_allclose(answers["density"], vsrx.Run("run").predict(answers)["density"], rtol=1e-6)
    scores = [json.loads(cli(f"evaluate run --truth case/truth.{kind}")) for kind in ("nc", "npz")]
    assert scores[0] == scores[1] and 0 < scores[0]["density"]["rel_l2"] < 1
    cli("report run --out again.html")
    assert Path("again.html").read_text() == Path("run/report.html").read_text()


def test_predict_heads_its_columns_as_the_training_data_did(cli, road_run):
    Path("points.csv").write_text("t [s],x [m]\n600,1000\n")
    cli(f"predict {road_run.folder} points.csv --out answers.csv")
    answers = pd.read_csv("answers.csv")
    assert {"speed [km/h]", "speed low [km/h]", "speed high [km/h]", "flow [veh/h]"} <= set(answers)
    assert answers["speed [km/h]"][0] == pytest.approx(road_run.field(t=[10], x=[1])["speed"].item(), 1e-5)


def test_bad_commands_end_with_status_2_and_lose_nothing(cli, tiny, tiny_run):
    Path("points.csv").write_text("t,x\n0,0\n0.1,7\n")
    Path("answers.csv").write_text("mine")
    assert "points.csv, row 3, column 'x': '7' is outside" in cli(
        f"predict {tiny_run.folder} points.csv --out answers.csv --force", 2
    )
    assert "being read" in cli(f"predict {tiny_run.folder} points.csv --out points.csv", 2)
    assert "never overwrites" in cli(f"train {tiny} --out {tiny_run.folder}", 2)
    assert "never overwrites" in cli(f"train {tiny} --out . --resume", 2)
    assert "not a run folder" in cli("report .", 2)
    assert "Did you mean 'lwr'" in cli("train lrw", 2)
    assert "no such file" in cli("train lwr --data absent.csv", 2)
    assert "File exists" in cli("init lwr --out answers.csv", 2)
    assert Path("answers.csv").read_text() == "mine"


def test_each_run_gets_a_folder_of_its_own(tiny):
    assert [vsrx.train(tiny, set={"train.steps": 1}, report=False).folder.name for _ in range(2)] == [
        "tiny-1",
        "tiny-2",
    ]


def test_init_copies_a_recipe_that_works_from_here(cli):
    assert "paper/causal-pd" in cli("init")
    cli("init paper/causal-pd")
    assert vsrx.load_recipe("causal-pd.toml") == vsrx.load_recipe("paper/causal-pd")


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("run.json", lambda b: b.replace(b'"format": 2', b'"format": 3'), "Upgrade vsrx"),
        ("run.json", lambda b: b[:99], "damaged"),
        ("fits/window-0-member-0/checkpoint.safetensors", lambda b: b[:-9], "damaged"),
        ("fits/window-0-member-0/checkpoint.safetensors", lambda b: b[:-1] + bytes([b[-1] ^ 1]), "checksum"),
        ("observations.parquet", lambda b: b[:50], "cannot be read"),
    ],
)
def test_a_damaged_or_newer_folder_gets_a_clear_message(cli, tiny_run, file, spoil, message):
    path = shutil.copytree(tiny_run.folder, Path("run")) / file
    path.write_bytes(spoil(path.read_bytes()))
    assert message in cli("report run", 2)


@pytest.mark.parametrize("arguments", [["--help"], ["plugins"], ["train", "lwr", "--set", "train.stpes=1"]])
def test_light_commands_load_neither_torch_nor_deepxde(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vsrx", *arguments], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "typer" in modules and not {"torch", "deepxde"} & modules


def test_the_whole_public_api_resolves():
    assert [name for name in vsrx.__all__ if not callable(getattr(vsrx, name))] == ["plots", "testing"]


def test_none_changes_nothing():
    run = vsrx.train("tiny", None, set=None, plugins=None, report=False)
    assert run.recipe == vsrx.load_recipe("tiny", None) and vsrx.inspect("tiny", set=None)[0].title == "Data"
    assert vsrx.observations("tiny", set=None).shape == vsrx.simulate("tiny", set=None)[1].shape


def test_a_run_without_its_report_has_all_its_other_files():
    whole, bare = (vsrx.train("road/linear", set={"validation.folds": 0}, report=on).folder for on in (True, False))
    differing = {p.relative_to(whole) for p in whole.rglob("*")} ^ {p.relative_to(bare) for p in bare.rglob("*")}
    assert (
        differing == {Path("report.html")}
        and (bare / "tables/totals.csv").read_text() == (whole / "tables/totals.csv").read_text()
    )
