"""Strangers' plugins: installed with pip, loaded from a file, broken, or clashing."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT

import vsrx
from vsrx.base.registry import registry
from vsrx.cli.scaffold import KINDS
from vsrx.testing import check_curriculum, check_flux, tiny_loop, tiny_recipe

EXAMPLES = sorted((ROOT / "examples").glob("vsrx-*"))
LOCAL = """
import vsrx
class Mine(vsrx.Curriculum):
    def {hook}(self, fit): {body}
def register(add): add({name!r}, Mine)
"""


def local(hook="on_epoch", body="pass", name="mine"):
    Path("mine.py").write_text(LOCAL.format(hook=hook, body=body, name=name))
    return "--plugin mine.py"


def install(target, *packages):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("site"), *EXAMPLES)
    return folder


@pytest.fixture
def examples(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    registry.cache_clear()


def test_the_examples_train_together_and_a_run_names_them_once_they_are_gone(examples, site, cli):
    curricula = {"self-adaptive": {}, "time-marching": {}, "learned-viscosity": {}}
    run = vsrx.train(
        tiny_recipe(), set={"curricula": curricula, "train.redraw": False, "flux.name": "newell-franklin"}, out="run"
    )
    last = run.history.iloc[-1]
    assert (
        last["self-adaptive/largest"] > 1 and last["time-marching/front"] == 1 and last["learned-viscosity/first"] != 1
    )
    sys.path.remove(str(site))
    registry.cache_clear()
    assert len(vsrx.Run("run").missing_plugins()) == 4
    assert "needs the flux 'newell-franklin' (vsrx-newell-franklin 0.1.0)" in cli("report run", 2)


def test_the_examples_conform(examples):
    def make(kind, name, **options):
        return registry().find(kind, name).cls(**options)

    check_curriculum(make("curriculum", "self-adaptive"), set={"train.redraw": False})
    check_curriculum(make("curriculum", "time-marching"))
    check_curriculum(make("curriculum", "learned-viscosity"), ["strong"])
    check_curriculum(make("curriculum", "gradient-norms", every=5))
    check_flux(make("flux", "newell-franklin"), [[0.01], [1]])
    with pytest.raises(vsrx.InputError, match="needs 'viscosity gradient', which the residual 'scheme' cannot give"):
        vsrx.load_recipe("lwr", {"curricula.learned-viscosity": True})


def test_gradient_norms_are_balanced(examples, tmp_path):
    loop = tiny_loop(tmp_path, set={"curricula.gradient-norms": {"every": 1, "memory": 0}})
    loop.begin()
    loop.advance()
    norms = {name: float(gradient.norm()) for name, gradient in loop.fit.gradients().items()}
    for stack, multiplier in enumerate(loop.fit.multipliers.tolist()):
        assert multiplier * norms[f"physics/{stack}"] == pytest.approx(6 * norms[f"data/{stack}"], rel=1e-5)


def test_plugins_use_only_the_public_api_and_the_core_names_none():
    def imports(folder):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    yield from [node.module] if isinstance(node, ast.ImportFrom) else [name.name for name in node.names]

    assert not [name for folder in ("plugins", "examples") for name in imports(folder) if name.startswith("vsrx.")]
    assert not [name for name in imports("vsrx") if name.startswith("vsrx_")]


@pytest.mark.slow
def test_new_packages_install_and_pass_their_own_tests(cli, tmp_path):
    for kind in KINDS:
        cli(f"plugins new my-{kind} --kind {kind}")
    install("site", "./vsrx-my-curriculum")
    assert set(KINDS) == {entry.cls.kind for entry in registry().entries}
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(f"vsrx-my-{kind}" for kind in KINDS)],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert f"{len(KINDS) + 1} passed" in done.stdout, done.stdout
    assert "not empty" in cli("plugins new my-flux", 2) and "cannot name" in cli("plugins new ../x", 2)


def test_the_listing_has_packages_hooks_and_options(cli):
    listed = {item["name"]: item for item in json.loads(cli(f"plugins --json {local()}"))["components"]}
    assert listed["primal-dual"]["hooks"] == ["on_start", "on_dual_step"] and listed["primal-dual"]["package"] == "vsrx"
    assert listed["rar"]["options"]["add"]["type"] == "integer" and listed["mine"]["package"] == "local file"


def test_a_broken_plugin_is_named_and_stops_nothing_else(cli, monkeypatch, tmp_path):
    (info := Path("bad-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: bad\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vsrx]\na-bad-one = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.cache_clear()
    assert "'a-bad-one' failed to load" in cli("plugins")
    assert vsrx.load_recipe("lwr").flux["name"] == "greenshields"


def test_a_clash_stops_only_recipes_that_use_the_name(cli):
    assert "'rar' is claimed by rar (vsrx) and mine.py" in cli(f"train lwr {local(name='rar')}", 2)
    assert vsrx.load_recipe("paper/pd").curricula


@pytest.mark.parametrize(("hook", "meant"), [("on_epoc", "on_epoch"), ("weigh_residual", "weigh_residuals")])
def test_a_misspelt_hook_is_an_error(cli, hook, meant):
    assert f"Did you mean {meant!r}" in cli(f"train lwr {local(hook)}", 2)


def test_an_exception_in_a_hook_names_the_plugin_and_keeps_the_checkpoint(cli, tiny):
    printed = cli(f"train {tiny} --out run --set curricula.mine=true {local(body='1 / (fit.step - 5)')}", 1)
    assert "the curriculum 'mine' (local file) failed in on_epoch" in printed and "Traceback" not in printed
    assert vsrx.Run("run").stacks == 3


def test_neither_a_recipe_nor_a_run_loads_a_file(cli, tiny):
    cli(f"train {tiny} --out run --set curricula.mine=true {local()}")
    registry.cache_clear()
    Path("mine.py").write_text("open('ran', 'w')")
    assert "the curriculum 'mine' (local file local) trained this run" in cli("evaluate run")
    cli("train run/recipe.toml", 2)
    assert not Path("ran").exists()


def test_a_plugin_can_add_a_residual_and_an_optimiser():
    class Flat(vsrx.Residual):
        def bind(self, problem):
            class Level(vsrx.Operator):
                def __call__(self, network, law, rows):
                    return network.stacks(rows[:, :2])

            return Level(problem)

    class Descent(vsrx.Optimiser):
        def build(self, parameters):
            return torch.optim.SGD(parameters, momentum=0.5)

    run = vsrx.train(
        tiny_recipe(),
        plugins=[Flat(), Descent(rate=0.2)],
        set={"train": {"data_weight": 0, "batch": 0, "redraw": False}},
        report=False,
    )
    assert run.recipe.residual == {"name": "Flat"} and run.history["loss"].is_monotonic_decreasing


def test_tensorboard_gets_the_history_and_plugins_values():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = vsrx.train(tiny_recipe(), set={"curricula": {"tensorboard": {}, "causality": {}}}, report=False)
    log = events.EventAccumulator(str(next(run.folder.rglob("tensorboard")))).Reload()
    assert [event.value for event in log.Scalars("loss")] == pytest.approx(run.history["loss"].tolist())
    assert "causality/omega" in log.Tags()["scalars"]


@pytest.mark.parametrize("members", [1, 2])
def test_set_changes_an_instances_options(members):
    class Marked(vsrx.Curriculum):
        a: float = 0
        b: float = 0

        def on_epoch(self, fit):
            fit.log("sum", self.a + self.b)

    changes = {"curricula.Marked.a": 10, "members": members}
    run = vsrx.train(tiny_recipe(), plugins=[Marked(a=1, b=2)], set=changes, report=False, workers=1)
    assert run.history["sum"].eq(12).all() and run.recipe.curricula["Marked"] == {"a": 10, "b": 2}


@pytest.mark.parametrize("name", ["_viscosity", "_losses", "_on_epoch", "_weigh_data"])
def test_a_private_method_is_never_taken_for_a_hook(cli, name):
    listed = json.loads(cli(f"plugins --json {local(name)}"))
    assert listed["faults"] == [] and listed["components"][-1]["hooks"] == []


@pytest.mark.parametrize("wrong", [torch.nn.Linear(2, 1), vsrx.Curriculum, "rar", None], ids=type)
def test_what_is_no_component_is_refused_and_spoils_nothing(wrong):
    with pytest.raises(vsrx.InputError, match="is not an instance of"):
        vsrx.train(tiny_recipe(), plugins=[wrong])
    assert registry().faults() == [] and vsrx.load_recipe("lwr").flux["name"] == "greenshields"


def test_a_plugin_can_add_units():
    Path("fish.py").write_text(
        "import vsrx\n"
        "class Shoal(vsrx.Flux):\n    units = {'u': 'fish/km'}\n"
        "def register(add): add('shoal', Shoal)\n"
        "def register_units(spellings): spellings['fish'] = 'count'\n"
    )
    vsrx.load_plugin("fish.py")
    table = pd.DataFrame({"t [s]": [0, 1], "x [m]": [0, 1], "u [fish/m]": 2.0})
    assert vsrx.observations({"flux": "shoal"}, table)["u [fish/m]"].tolist() == [2, 2]
    assert vsrx.Frame.si("fish/km") == pytest.approx(1e-3)
