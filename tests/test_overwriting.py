"""A command replaces its own earlier output, and nobody else's file."""

import errno
import os
from pathlib import Path

import pytest

import vsrx

TABLE = "t,x,density\n0,0,0.5\n0.1,0.5,0.25\n"


@pytest.fixture(params=["predict {run} p.csv", "report {run}", "inspect tiny --data s.csv"])
def command(request, tiny_run):
    Path("p.csv").write_text("t,x\n0.1,0.5\n")
    Path("s.csv").write_text(TABLE.replace("0.25", "0.75"))
    return request.param.format(run=tiny_run.folder)


@pytest.mark.parametrize("name", ["mine.csv", "mine.html"])
def test_another_file_needs_force(cli, command, name):
    Path(name).write_text(TABLE)
    assert "--force" in cli(f"{command} --out {name}", 2)
    assert Path(name).read_text() == TABLE
    cli(f"{command} --out {name} --force")
    assert Path(name).read_text() != TABLE


def test_a_rerun_replaces_its_output_until_somebody_edits_it(cli, command):
    for _ in range(2):
        cli(f"{command} --out out/a.csv")
    Path("out/a.csv").write_text(edited := Path("out/a.csv").read_text() + "my notes\n")
    cli(f"{command} --out out/a.csv", 2)
    assert Path("out/a.csv").read_text() == edited


def test_not_even_force_replaces_an_input_or_a_folder(cli, tiny_run, command):
    Path("link.csv").symlink_to("p.csv")
    assert "being read" in cli(f"predict {tiny_run.folder} p.csv --out link.csv --force", 2)
    assert "being read" in cli("inspect tiny --data . --out s.csv --force", 2)
    assert "not a file" in cli(f"{command} --out . --force", 2)
    assert "--force" in cli(f"{command} --out {tiny_run.folder}/run.json", 2)


def test_a_full_disk_gives_one_line_and_a_run_that_resumes(cli, tiny, monkeypatch):
    def full(descriptor):
        if Path("run/metrics.json").exists() and Path("run/truth.nc").exists():  # field.nc is next
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        said = cli(f"train {tiny} --out run", 1)
    assert said.splitlines()[-1].startswith("error: cannot write run/field.nc: No space left on device")
    cli(f"train {tiny} --out run --resume")
    assert vsrx.Run("run").manifest.finished and Path("run/field.nc").exists()
