import shlex
import signal
import sys
from pathlib import Path

import hypothesis
import pytest
import tomli_w
import torch

import vsrx
import vsrx.cli
from vsrx.base.registry import registry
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


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in its own folder, and leaves no plugin behind."""
    monkeypatch.chdir(tmp_path)
    yield
    registry.cache_clear()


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
