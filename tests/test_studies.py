import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch

import vsrx
from vsrx.studies.comparison import Comparison
from vsrx.testing import tiny_loop
from vsrx_rar import Rar

FRAGILE = """
import vsrx
class Fragile(vsrx.Curriculum):
    def on_epoch(self, fit):
        assert fit.recipe.train.seed != {seed}
def register(add):
    add("fragile", Fragile)
"""


def test_paired_differences_and_their_interval():
    errors = {"a_1": [0.01, 0.02, 0.06], "b": [0.02, 0.04, 0.09]}
    rows = [
        {"variant": v, "case": "c", "seed": s, "rel_l2": e[s], "rel_l1": 0, "steps": 1, "seconds": 1}
        for v, e in errors.items()
        for s in range(3)
    ]
    comparison = Comparison(pd.DataFrame(rows), Path())
    half = 4.302653 / np.sqrt(3)  # the differences are 1, 2 and 3
    expected = {"median L2 [%]": 4, "min": 2, "max": 9, "difference": 2, "95% from": 2 - half, "95% to": 2 + half}
    assert comparison.summary().loc[1, list(expected)].to_dict() == pytest.approx(expected)
    assert r"a\_1 & 3" in comparison.latex() and r"[\%]" in comparison.latex()


def test_variants_share_first_weights_and_points(tmp_path):
    a, b = tiny_loop(tmp_path).fit, tiny_loop(tmp_path, Rar(), residual="scheme", set={"network.blocks": 1}).fit
    assert torch.equal(a.anchors, b.anchors) and torch.equal(a.network.block(1).layers[1], b.network.block(1).layers[1])


def test_a_study_skips_what_is_done_reruns_what_changed_and_survives_a_failure(cli, tiny):
    variants = {"plain": {}, "fragile": {"set": {"curricula.fragile": True}}}
    design = {
        "recipe": tiny.name,
        "seeds": [0, 1],
        "budget": {"steps": 4},
        "variants": variants,
        "sweep": {"train.huber": [0, 0.1]},
    }
    Path("s.toml").write_text(tomli_w.dumps(design))
    Path("fragile.py").write_text(FRAGILE.format(seed=1))
    assert "'fragile' (local file) failed" in cli("study s.toml --plugin fragile.py --workers 1", 1)
    assert pd.read_csv("runs/s/summary.csv")["runs"].tolist() == [2, 2, 1, 1]
    assert all(Path("runs/s", name).stat().st_size for name in ("errors.pdf", "errors.png", "summary.tex"))

    before = {path: path.stat().st_mtime_ns for path in Path("runs/s").rglob("score.json")}
    Path("fragile.py").write_text(FRAGILE.format(seed=1000))
    cli("study s.toml --plugin fragile.py --workers 1")
    after = {path: path.stat().st_mtime_ns for path in Path("runs/s").rglob("score.json")}
    assert before.items() <= after.items() and len(after) == len(before) + 4


def test_a_case_without_a_truth_is_refused(tiny):
    vsrx.simulate(tiny, out="case")
    with pytest.raises(vsrx.InputError, match=re.escape("cases.c has no truth")):
        vsrx.study({"recipe": str(tiny), "cases": {"c": {"data": ["case/sensors.csv"]}}})


@pytest.mark.parametrize(("asked", "failed"), [(None, []), ("density", ["plain"])])
def test_a_quantity_that_the_data_do_not_determine_fails_only_those_runs(asked, failed):
    speeds = {"scenario.sensors.quantities": ["speed"], "validation.folds": 0, "scenario.grid": [20, 20]}
    variants = {"plain": {}, "known-diagram": {"set": {"flux.learn": []}}}
    design = {"recipe": "road/linear", "seeds": [0], "set": speeds, "variants": variants, "quantity": asked}
    found = vsrx.study(design, workers=1)
    assert (
        found.failures["variant"].tolist() == failed
        and found.failures["error"].astype(str).str.contains("determine density").all()
    )
    for run in found.scored.itertuples():
        assert run.rel_l2 == vsrx.Run(run.folder).metrics["truth"][asked or "speed"]["rel_l2"]
