import shlex
import signal
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch

import vsrx
import vsrx.cli
from vsrx.base.registry import registry
from vsrx.estimators.variational.descent import Descent
from vsrx.testing import tiny_recipe

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)

ROOT = Path(__file__).parents[1]
QUICK_ROAD = {
    "train.steps": 6,
    "validation.folds": 2,
    "validation.candidates": [{"train.physics_weight": 0.01}, {"train.physics_weight": 1}],
}
QUICK_NETWORK = {
    "estimator": {"name": "network-4d-var", "starts": 4, "iterations": 120},
    "guide": False,
    "validation.folds": 0,
}
BARE = {"set": {"validation.folds": 0}, "report": False, "workers": 1}


def detectors(days=1, hours=(6, 10), stations=6, speed=60.0, flow=4000.0, seed=0):
    """Five-minute readings at stations half a mile apart, from Tuesday 5 March 2024. Values may depend on (t, x)."""
    rng, minutes = np.random.default_rng(seed), np.arange(60 * hours[0] + 2.5, 60 * hours[1], 5)
    day, minute, station = (v.ravel() for v in np.meshgrid(range(days), minutes, range(stations), indexing="ij"))
    t, x = pd.Series(pd.Timestamp("2024-03-05") + pd.to_timedelta(1440 * day + minute, "min")), station / 2
    speed, flow = ((v(t, x) if callable(v) else v) * rng.normal(1, 0.01, len(t)) for v in (speed, flow))
    columns = {"t": t, "sensor": [f"S{k}" for k in station], "x [mi]": x, "speed [mph]": speed, "flow [veh/h]": flow}
    return pd.DataFrame(columns | {"duration [s]": 300.0})


def during(t, start, end):
    """Whether times of day lie between two hours."""
    return (t.dt.hour + t.dt.minute / 60).between(start, end, "left")


def table_of(run, name):
    return pd.read_csv(run.folder / "tables" / f"{name}.csv")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in its own folder, and leaves no plugin behind."""
    monkeypatch.chdir(tmp_path)
    yield
    registry.cache_clear()


@pytest.fixture
def coarsely(monkeypatch):
    """For tests of what surrounds them, the classical estimators take few cells and few iterations by default."""
    descend = Descent.run
    monkeypatch.setattr("vsrx.estimators.finite_volume.CELLS", (200, 30))
    monkeypatch.setattr(Descent, "run", lambda self, iterations: descend(self, min(iterations, 3)))


@pytest.fixture(scope="session")
def shared():
    """Benchmark cases and agency exports, which are not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data are absent")
    return folder


@pytest.fixture
def tiny(tmp_path):
    (path := tmp_path / "tiny.toml").write_text(tomli_w.dumps(tiny_recipe()))
    return path


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    return vsrx.train(tiny_recipe(), out=tmp_path_factory.mktemp("tiny") / "run")


@pytest.fixture(scope="session")
def road_run(tmp_path_factory):
    return vsrx.train("road", out=tmp_path_factory.mktemp("road") / "run", set=QUICK_ROAD, workers=1)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, check its status, and return all that it printed."""

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["vsrx", *shlex.split(command)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as end:
            vsrx.cli.main()
        signal.signal(signal.SIGTERM, handler)
        printed = "".join(capsys.readouterr())
        assert (end.value.code or 0) == status, printed
        return printed

    return run
