import re
import subprocess
import sys
import threading
import time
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


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, each in a folder of its own."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as local:
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, *options]
        workers = []
        for name in "ab":
            (tmp_path / name).mkdir()
            workers.append(subprocess.Popen(command, cwd=tmp_path / name, stderr=subprocess.DEVNULL))
        try:
            local.wait_for_workers(2, timeout=120)
            yield local, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_and_local_processes_agree_even_when_a_worker_is_killed(cluster, tiny):
    local, workers = cluster
    Path("fragile.py").write_text(FRAGILE.format(seed=-1))
    vsrx.load_plugin("fragile.py")
    design = {"recipe": str(tiny), "seeds": [0, 1, 2, 3], "set": {"curricula.fragile": True}}

    def kill_one_at_work():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not all(w.processing for w in list(local.scheduler.workers.values())):
            time.sleep(0.05)
        workers[0].kill()

    (killer := threading.Thread(target=kill_one_at_work)).start()
    remote = vsrx.study(design, out="remote", scheduler=local.scheduler_address)
    killer.join()
    assert remote.runs["rel_l2"].tolist() == vsrx.study(design, out="here", workers=2).runs["rel_l2"].tolist()
    assert vsrx.Run(remote.runs["folder"][0]).stacks == 3 and not [*Path("a").iterdir(), *Path("b").iterdir()]

    fits = [
        vsrx.train(tiny, set={"members": 2}, report=False, **where)
        for where in ({"workers": 1}, {"scheduler": local.scheduler_address})
    ]
    assert fits[0].field().equals(fits[1].field())


def test_a_case_without_a_truth_is_refused(tiny):
    vsrx.simulate(tiny, out="case")
    with pytest.raises(vsrx.InputError, match=re.escape("cases.c has no truth")):
        vsrx.study({"recipe": str(tiny), "cases": {"c": {"data": ["case/sensors.csv"]}}})
