"""Run folders that release 0.1.0 wrote, each with what it predicted then in expected.csv."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import vsrx


def opened(name):
    return vsrx.Run(shutil.copytree(ROOT / "tests" / "released" / "format-1" / name, name))


@pytest.mark.parametrize("name", ["guided", "kriging", "members", "stopped"])
def test_a_format_1_run_predicts_what_it_did(name):
    run = opened(name)
    for stack, expected in pd.read_csv(run.folder / "expected.csv").groupby("stack", dropna=False):
        answers = run.predict(expected[["t", "x"]], None if pd.isna(stack) else int(stack)).to_dataframe()
        assert set(answers) == set(expected) - {"stack"}
        np.testing.assert_allclose(answers, expected[list(answers)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "fits"), [("guided", 2), ("kriging", 0), ("members", 2)])
def test_a_format_1_run_opens_whole(name, fits):
    run = opened(name)
    assert len(run.history.reindex(columns=["window", "member"]).drop_duplicates()) == fits
    assert len(run.events) and len(run.observations) and run.recipe.scenario
    for quantity, score in run.evaluate().items():
        assert score == pytest.approx(run.metrics["truth"][quantity], rel=1e-4)
    assert ("held-out sensors" in run.report().read_text()) == (name != "members")


def test_a_stopped_format_1_run_goes_on_from_its_checkpoint():
    stopped = opened("stopped")
    before, expected = stopped.history, pd.read_csv("stopped/resumed.csv")
    run = vsrx.train("stopped/recipe.toml", out="stopped", resume=True)
    assert run.history["step"].tolist() == [10, 20, 24] and run.history[:1].equals(before)
    np.testing.assert_allclose(run.predict(expected[["t", "x"]])["density"], expected["density"], atol=0.01)


@pytest.mark.parametrize("name", ["guided", "kriging"])
def test_resuming_a_finished_format_1_run_changes_no_answer(name):
    expected = opened(name).field()
    found = vsrx.train(f"{name}/recipe.toml", out=name, resume=True, report=False).field(expected["t"], expected["x"])
    np.testing.assert_allclose(found.to_dataarray(), expected.to_dataarray(), rtol=1e-4, atol=1e-3)
