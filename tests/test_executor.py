"""Jobs in local processes, on a cluster and inside other people's pools, with deaths at each."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import xarray as xr

import vsrx
from vsrx.base import files
from vsrx.cli.display import Progress
from vsrx.runs import executor
from vsrx.testing import tiny_recipe

MORTAL = """
import os, pathlib, signal, vsrx, vsrx.estimators.pinn.loop
class Mortal(vsrx.Curriculum):
    "Kills the first member's process at step 15, until it has done so `deaths` times."
    log: str
    deaths: int = 1
    def on_start(self, fit):
        vsrx.estimators.pinn.loop.SAVE_EVERY = 0
    def on_epoch(self, fit):
        if fit.recipe.train.seed == 0:
            with open(self.log, "a") as file:
                print(fit.step, file=file)
            if fit.step == 15 and pathlib.Path(self.log).read_text().split().count("15") <= self.deaths:
                os.kill(os.getpid(), signal.SIGKILL)
def register(add):
    add("mortal", Mortal)
"""


def train_mortally(deaths=1, **where):
    Path("mortal.py").write_text(MORTAL)
    vsrx.load_plugin("mortal.py")
    changes = {"members": 2, "curricula.mortal": {"log": str(Path("steps").absolute()), "deaths": deaths}}
    return vsrx.train(tiny_recipe(), set=changes, out="run", report=False, **where)


def steps():
    return [int(step) for step in Path("steps").read_text().split()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return vsrx.train(tiny_recipe(), set={"members": 2}, out=tmp_path_factory.mktemp("run"), report=False, workers=1)


@pytest.mark.slow
def test_a_dead_workers_job_goes_on_from_its_checkpoint(unbroken):
    rows = []
    xr.testing.assert_equal(train_mortally(workers=2, watch=rows.append).field(), unbroken.field())
    assert steps() == [*range(1, 16), *range(15, 25)]
    assert any(row.get("step") == 10 for row in rows) and rows[-1]["progress"] == 1


@pytest.mark.slow
def test_a_job_that_kills_every_worker_fails_alone(monkeypatch):
    monkeypatch.setattr(executor.Processes, "tries", 2)
    with pytest.raises(vsrx.TrainingError, match=r"every worker that took .*member-0 died"):
        train_mortally(deaths=9, workers=2)
    assert steps().count(15) == 2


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
            yield local
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_a_cluster_jobs_checkpoints_survive_its_worker(cluster, unbroken):
    scheduler, seen = cluster.scheduler_address, []

    def watch(row):
        seen.append(row.get("done") == 0 and any(Path("run").glob("fits/*/checkpoint.safetensors")))

    xr.testing.assert_equal(train_mortally(scheduler=scheduler, watch=watch).field(), unbroken.field())
    assert steps() == [*range(1, 16), *range(10, 25)]  # from the checkpoint before its last row of progress
    assert any(seen)  # and the run's own folder had one before any job ended

    design = {"recipe": "tiny", "seeds": [1, 2]}
    remote = vsrx.study(design, out="remote", scheduler=scheduler)
    assert remote.runs["rel_l2"].tolist() == vsrx.study(design, out="here", workers=1).runs["rel_l2"].tolist()
    assert vsrx.Run(remote.runs["folder"][0]).stacks == 3 and not [*Path("a").iterdir(), *Path("b").iterdir()]


IN_A_POOL = """
import multiprocessing, time, torch, vsrx, vsrx.testing

class Late(vsrx.Curriculum):
    strength: float = 1.0
    def on_epoch(self, fit):
        fit.log("strength", self.strength)

def work(steps):
    changes = {"members": 2, "train.steps": steps}
    return vsrx.train(vsrx.testing.tiny_recipe(), plugins=[Late(strength=2)], set=changes, report=False, workers=2)

if __name__ == "__main__":
    here = work(4).field()  # a class of __main__ reaches the workers, and OpenMP's threads have started
    torch.rand(999, 999).exp() @ torch.rand(999, 999)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        run = pool.apply(work, [4])
        assert run.field().equals(here) and run.history["strength"].eq(2).all()
        pool.apply_async(work, [10**6])
        time.sleep(1)
    print("done")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_training_inside_a_pool_neither_exits_nor_hangs():
    Path("pool.py").write_text(IN_A_POOL)
    done = subprocess.run([sys.executable, "pool.py"], capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


@pytest.mark.slow
def test_a_killed_parent_leaves_no_workers():
    command = [sys.executable, "-m", "vsrx", "train", "tiny", "--out=run", "--workers=2", "--set=members=2"]
    with subprocess.Popen([*command, "--set=train.steps=1000000"], stderr=subprocess.DEVNULL) as parent:
        deadline = time.monotonic() + 120
        while len(list(Path().glob("run/fits/*/checkpoint.safetensors"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    def alive():
        return [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]

    while alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(children) >= 2 and not alive() and not list(Path("run").rglob(".draft*"))


KILLED_WRITING = """
import os, pathlib, vsrx.base.files
with vsrx.base.files.replacing(pathlib.Path("out/field.csv")) as file:
    file.write(bytes(10**6))
    os.kill(os.getpid(), 9)
"""


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files with no name")
def test_a_process_that_is_killed_while_writing_leaves_no_draft():
    assert subprocess.run([sys.executable, "-c", KILLED_WRITING]).returncode == -signal.SIGKILL
    assert list(Path("out").iterdir()) == []


def test_elsewhere_drafts_have_names_and_the_next_writer_clears_them(monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    files.write(Path("run", f"{files.DRAFT}1-field.nc"), "left by a killed process")
    run = vsrx.train(tiny_recipe(), out="run", report=False)
    assert run.metrics["steps"] == 24 and not list(Path("run").rglob(".draft*"))


@pytest.mark.parametrize(
    ("changes", "workers"), [({"train.device": "cpu"}, 6), ({"estimator": "linear"}, 6), ({"train.device": "auto"}, 1)]
)
def test_only_fits_that_need_the_gpu_take_turns(monkeypatch, changes, workers):
    def refuse(capacity):
        raise vsrx.InputError(f"{capacity} workers")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("loky.cpu_count", lambda **_: 6)
    monkeypatch.setattr(executor, "Processes", refuse)
    for start in (lambda: vsrx.train("tiny", set=changes), lambda: vsrx.study({"recipe": "tiny", "set": changes})):
        with pytest.raises(vsrx.InputError, match=f"{workers} workers"):
            start()


@pytest.mark.parametrize(("start_up", "resumed_at"), [(6, 0), (40, 0), (6, 0.5)])
def test_the_time_left_is_right_from_its_first_estimate(monkeypatch, capsys, start_up, resumed_at):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    progress = Progress()
    progress({"label": "fits", "done": 0, "jobs": 1, "progress": 0})
    for second in range(1, 26):  # of a fit that takes a minute in all
        now = start_up + second
        progress({"label": "fits", "done": 0, "jobs": 1, "progress": resumed_at + second / 60})
    told = [line.rpartition(":")[2] for line in capsys.readouterr().err.splitlines() if "?" not in line]
    assert [int(seconds) for seconds in told] == [60 - 60 * resumed_at - second for second in (6, 11, 16, 21)]
