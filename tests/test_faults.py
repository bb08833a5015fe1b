"""Signals, kills, full disks, divergence and rivals for a folder."""

import errno
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import xarray as xr

import vsrx
from vsrx.base import archive
from vsrx.estimators.pinn import loop as training_loop
from vsrx.runs.folder import locked
from vsrx.testing import tiny_loop, tiny_recipe

CHECKPOINT = Path("run/fits/window-0-member-0/checkpoint.safetensors")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}

SIGNALLER = """
import os, vsrx
class Signaller(vsrx.Curriculum):
    def on_epoch(self, fit):
        if fit.step == 13:
            os.kill(os.getpid(), {number})
def register(add):
    add("signaller", Signaller)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_resumes(cli, tiny, tiny_run, number):
    Path("signaller.py").write_text(SIGNALLER.format(number=int(number)))
    printed = cli(f"train {tiny} --plugin signaller.py --set curricula.signaller=true", 130)
    assert f"{number.name} at step 13" in printed
    cli(shlex.join(shlex.split(printed.splitlines()[-1])[1:]))
    resumed = vsrx.Run("runs/tiny-1")
    xr.testing.assert_equal(resumed.field(), tiny_run.field())
    assert resumed.history.drop(columns="seconds").equals(tiny_run.history.drop(columns="seconds"))


@pytest.mark.parametrize("optimiser", ["soap", "adam"])
@pytest.mark.parametrize("step", [2, 12])
def test_a_guided_fit_has_the_same_bits_stopped_or_not(optimiser, step):
    class Stop(vsrx.Curriculum):
        def on_epoch(self, fit):
            if fit.step == step and fit.folder.parts[0] == "stopped":
                os.kill(os.getpid(), signal.SIGTERM)

    def train(out):
        changes = {"train.steps": 14, "validation.folds": 0, "guide": "linear", "optimiser": optimiser}
        return vsrx.train("road", out=out, set=changes, plugins=[Stop()], report=False, resume=True)

    with pytest.raises(vsrx.InterruptError):
        train("stopped")
    xr.testing.assert_equal(train("stopped").field(), train("whole").field())


KILLED = """
import os, sys, vsrx, vsrx.testing, vsrx.estimators.pinn.loop
vsrx.train(vsrx.testing.tiny_recipe(), out="warm", report=False)
vsrx.estimators.pinn.loop.SAVE_EVERY = 0
for _ in sys.stdin:
    if not (child := os.fork()):
        vsrx.train(vsrx.testing.tiny_recipe(), out="run", resume=True, set={"train.steps": 10**6})
    print(child, flush=True)
    os.wait()
    print(flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_checkpoint_opens_after_each_of_twenty_kills(tiny_run):
    moments, steps = random.Random(0), [0]
    with subprocess.Popen(
        [sys.executable, "-c", KILLED], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ONE_THREAD
    ) as parent:
        for _ in range(20):
            print(file=parent.stdin, flush=True)
            child, deadline = int(parent.stdout.readline()), time.monotonic() + 60
            try:
                while not CHECKPOINT.exists() or archive.load(CHECKPOINT)["training"]["step"] == steps[-1]:
                    assert time.monotonic() < deadline
                    time.sleep(0.05)
                time.sleep(moments.uniform(0, 0.05))
            finally:
                os.kill(child, signal.SIGKILL)
            parent.stdout.readline()
            assert vsrx.Run("run").field(t=[0.1], x=[0.5])["density"].notnull().all()
            steps.append(archive.load(CHECKPOINT)["training"]["step"])
    assert steps == sorted(set(steps))
    xr.testing.assert_equal(vsrx.Run("warm").field(), tiny_run.field())  # and a seed is bit-equal across processes


def test_another_seed_differs(tiny_run):
    assert not vsrx.train(tiny_recipe(), seed=1, report=False).field().equals(tiny_run.field())


def test_a_full_disk_keeps_the_last_checkpoint(cli, tiny, monkeypatch):
    writes = []

    def fill(file):
        writes.append(file)
        if len(writes) > 9:  # the manifest twice, the recipe, the readings and five checkpoints
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(training_loop, "SAVE_EVERY", 0)
    monkeypatch.setattr(os, "fsync", fill)
    assert "No space left" in cli(f"train {tiny} --out run", 1)
    assert archive.load(CHECKPOINT)["training"]["step"] == 3 and list(CHECKPOINT.parent.iterdir()) == [CHECKPOINT]


@pytest.mark.parametrize("poison", [float("nan"), 1e20])
def test_divergence_names_the_step_and_the_term(monkeypatch, poison):
    class Poison(vsrx.Curriculum):
        def on_epoch(self, fit):
            self.state["factor"] = torch.tensor(poison if fit.step >= 7 else 1.0)

        def weigh_residuals(self, batch):
            return self.state.get("factor")

    monkeypatch.setattr(training_loop, "SAVE_EVERY", 0)
    with pytest.raises(vsrx.TrainingError, match="step 8: the term 'physics/0'"):
        vsrx.train(tiny_recipe(), plugins=[Poison()], out="run")
    assert archive.load(CHECKPOINT)["training"]["step"] == 7


def test_two_writers_cannot_share_a_folder(cli, tiny):
    with locked(Path("run")):
        assert "another process" in cli(f"train {tiny} --out run --resume", 2)


def test_resuming_with_another_recipe_or_other_data_is_refused():
    _, sensors = vsrx.simulate(tiny_recipe())
    vsrx.train(tiny_recipe(), sensors, out="run", report=False)
    with pytest.raises(vsrx.InputError, match=re.escape("train.steps was 24, is now 30")):
        vsrx.train(tiny_recipe(), sensors, out="run", resume=True, set={"train.steps": 30})
    with pytest.raises(vsrx.InputError, match="the readings differ"):
        vsrx.train(tiny_recipe(), sensors[1:], out="run", resume=True)


def test_a_budget_in_seconds_ends_training(tmp_path):
    loop = tiny_loop(tmp_path, set={"train.steps": 10**7, "train.seconds": 1e-9})
    loop.run()
    assert loop.fit.step == 1


LIBRARY = """
import os, random, numpy, torch
def state():
    generators = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()
    return dict(os.environ), torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads(), generators
before = state()
import vsrx, vsrx.testing
vsrx.train(vsrx.testing.tiny_recipe(), out="run", set={"train.dtype": "float64"}).field()
assert state() == before, set(os.environ) ^ set(before[0])
"""


@pytest.mark.slow
def test_the_library_leaves_the_process_as_it_was(tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(home), "OMPI_COMM_WORLD_SIZE": "2"}
    done = subprocess.run([sys.executable, "-c", LIBRARY], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [path for path in home.rglob("*") if path.is_file() and ".cache" not in path.parts] == []
