"""Closures, stages, each term's gradient, and runs that start from another."""

from itertools import pairwise

import pandas as pd
import pytest
import torch
from conftest import BARE, detectors
from torch.testing import assert_close

import vsrx
from vsrx.base.registry import build
from vsrx.testing import check_curriculum, check_optimiser, tiny_loop, tiny_recipe

STAGES = {"optimiser": "adam", "stages": [{"after": 0.5, "optimiser": "soap"}, {"after": 0.75, "optimiser": "l-bfgs"}]}
SQUARES = {"train": {"huber": 0, "focus": 0, "redraw": False, "resample_every": 100}}
SPARSE = {"scenario.sensors": {"initial": 0, "detectors": 3, "times": 20}, "train.steps": 2}


class Plain(vsrx.Optimiser):
    def build(self, parameters):
        return torch.optim.LBFGS(parameters, self.rate, max_iter=2)


class Entropy(vsrx.Curriculum):
    def losses(self, batch):
        return {"slope": 0.01 * self.network.jets(batch.anchors, [3] * self.network.active)[-1][1].square().mean()}


def stepped(folder, *plugins, steps=1, **options):
    (loop := tiny_loop(folder, *plugins, **options)).begin()
    for _ in range(steps):
        loop.advance()
    return loop


def test_optimisers_with_a_closure_conform_while_stacks_unlock():
    changes = {"curricula.causality": {"every": 1, "longest": 0.2}, "train.steps": 12}
    check_optimiser(Plain(rate=0.1), changes)
    check_optimiser(build("optimiser", {"name": "l-bfgs", "iterations": 2}), changes)


def test_l_bfgs_lowers_the_whole_loss_at_every_step_and_beats_adam(tmp_path):
    loop, losses = stepped(tmp_path / "a", steps=0, set=SQUARES | {"optimiser": "l-bfgs"}), []
    for _ in range(8):
        loop.advance()
        losses.append(float(loop.fit.last.loss))
    assert len(loop.fit.last.batch.index) == 256 and all(a > b for a, b in pairwise(losses))
    assert losses[-1] < stepped(tmp_path / "b", steps=24, set=SQUARES | {"optimiser": "adam"}).fit.last.loss


def test_each_stage_has_its_optimiser_and_its_own_rate(tmp_path):
    loop, seen = stepped(tmp_path, steps=0, set=STAGES | {"train.decay": 0.5}), []
    for _ in range(20):
        loop.advance()
        seen += [(type(own).__name__, own.param_groups[0]["lr"]) for own in loop.descent.optimisers]
    assert [name for name, _ in seen] == ["Adam"] * 12 + ["BatchedSoap"] * 6 + ["LBFGS"] * 2
    expected = [1e-3 / 4, 1e-3, 1e-3 * (1 / 6 + 0.003), 5e-3 / 4, 5e-3 * (1 / 3 + 0.003), 1]
    assert [seen[step][1] for step in (0, 4, 11, 12, 17, 18)] == pytest.approx(expected)


@pytest.mark.parametrize("steps", [6, 20])
def test_stages_resume_exactly(steps):
    stages = [{"after": 0.3, "optimiser": "soap"}, {"after": 0.6, "optimiser": {"name": "l-bfgs", "iterations": 1}}]
    check_curriculum(Entropy(), ["scheme"], STAGES | {"stages": stages, "train.steps": steps})


@pytest.mark.parametrize(
    ("stages", "message"),
    [([(0.5, "lbfg")], "stages.0.optimiser: unknown"), ([(0.5, "soap"), (0.4, "adam")], "must be larger")],
)
def test_bad_stages_are_refused(stages, message):
    with pytest.raises(vsrx.InputError, match=message):
        vsrx.load_recipe("tiny", {"stages": [{"after": after, "optimiser": name} for after, name in stages]})


@pytest.mark.parametrize(
    ("residual", "changes"), [("strong", {"boundaries.left": "wall"}), ("scheme", {"scenario.sensors.initial": 0})]
)
def test_the_terms_gradients_add_up_to_the_steps(tmp_path, residual, changes):
    still = {"optimiser.name": "adam", "optimiser.rate": 1e-300, "train.dtype": "float64", "train.data_batch": 50}
    fit = stepped(tmp_path, Entropy(), residual=residual, set=changes | still).fit
    whole, parts = torch.cat([p.grad.flatten() for p in fit.network.parameters()]), fit.gradients()
    total = sum(parts[name] for name in fit.last.extras)
    for stack, share in enumerate([0.1, 0.1, 1 / 3]):
        total = total + share * (6 * parts[f"data/{stack}"] + parts[f"physics/{stack}"])
    assert len(fit.last.extras) == 2 and parts["slope"].any()
    assert_close(total, whole)
    assert_close(fit.gradients("slope"), {"slope": parts["slope"]})
    with pytest.raises(ValueError, match="no term 'dat/0'"):
        fit.gradients("dat/0")


def test_a_rehearsal_has_gradients_stages_and_further_steps(coarsely):
    class Watching(vsrx.Curriculum):
        def on_epoch(self, fit):
            fit.log("least", min(gradient.norm() for gradient in fit.gradients().values()))

    changes = SPARSE | {"estimator": {"name": "rehearsal", "width": 4, "refine": False}}
    run = vsrx.train(tiny_recipe("scheme"), plugins=[Watching()], set=changes, report=False)
    more = run.further(1, set={"optimiser": {"name": "l-bfgs", "iterations": 1}}, report=False)
    assert more.history["step"].tolist() == [2, 3] and (more.history["least"] > 0).all()


def test_a_run_trains_further_from_where_it_ended(cli):
    first = vsrx.train("tiny", out="first", set={"curricula.primal-dual": True, "members": 2}, workers=1, report=False)
    before = {path: path.read_bytes() for path in first.folder.rglob("*.*")}
    cli("further first --steps 30 --out second --workers 1")
    history, old = vsrx.Run("second").history.query("member == 1"), first.history.iloc[-1]
    assert history["step"].tolist() == [10, 20, 24, 30, 40, 50, 54]
    assert history["multiplier/2"].iloc[3] > old["multiplier/2"] > 0.5
    assert history["loss"].iloc[-1] < old["loss"]
    assert before == {path: path.read_bytes() for path in first.folder.rglob("*.*")}
    assert "cannot change network.blocks" in cli("further first --steps 3 --set network.blocks=1", 2)
    assert "`vsrx further`" in cli("train first/recipe.toml --out first --resume --set train.steps=30", 2)


def test_further_steps_keep_the_parameters_that_were_learned():
    changes = {"flux.learn": ["free_speed"], "estimator": {"name": "pinn", "parameters": "network"}}
    first = vsrx.train("tiny", set=changes, report=False)
    second = first.further(1, set={"optimiser.rate": 1e-9}, report=False)
    assert second.flux.free_speed == pytest.approx(first.flux.free_speed, rel=1e-5) != 1


def test_a_run_starts_from_anothers_weights_in_its_own_range(tiny_run):
    same = vsrx.train("tiny", start=tiny_run, seed=5, set={"train.steps": 0}, report=False)
    assert same.field().equals(tiny_run.field())
    halved = {"train.steps": 0, "scenario.initial.density.values": [0.1, 0.35, 0.15], "domain.t": [0, 0.01]}
    network = vsrx.train("tiny", start=tiny_run.folder, set=halved, report=False).estimate(0, 0).network
    assert_close(network.blocks.state_dict(), tiny_run.estimate(0, 0).network.blocks.state_dict())
    assert float(network.centre) < 0.35


def test_a_start_that_cannot_serve_is_refused(tiny_run):
    with pytest.raises(vsrx.InputError, match=r"differ in blocks\.0\.layers"):
        vsrx.train("tiny", start=tiny_run, set={"network.base": [9]})
    with pytest.raises(vsrx.InputError, match="'linear' has no network"):
        vsrx.train("tiny", start=tiny_run, set={"estimator": "linear"})
    with pytest.raises(vsrx.InputError, match="holds no network"):
        vsrx.train("tiny", **BARE | {"set": {"estimator": "linear"}}).further(5)


def test_a_guided_run_trains_further_with_its_guide_and_its_ramps():
    table = detectors(hours=(6, 8), flow=lambda t, x: 4000 + 900 * (x > 1.2)).assign(type="ML")
    ramp = table[table["sensor"] == "S2"].assign(**{"sensor": "R", "type": "OR", "x [mi]": 1.2, "flow [veh/h]": 900})
    changes = {"validation": {"folds": 0, "candidates": []}, "train.steps": 2}
    first = vsrx.train("road", pd.concat([table, ramp]), **BARE | {"set": changes})
    second = first.further(1, set={"optimiser.rate": 1e-9}, report=False)
    assert len(second.observations.sources) == len(ramp)
    assert second.field()["flow"].values == pytest.approx(first.field()["flow"].values, rel=1e-4)


def test_training_further_copies_nothing_from_outside_the_run(tmp_path):
    first, private = vsrx.train("tiny", set={"train.steps": 1}, report=False), tmp_path / "private"
    private.mkdir()
    (private / "notes.safetensors").write_text("secret")
    fit = first.workspace(0, 0).folder
    (fit / "file.safetensors").symlink_to(private / "notes.safetensors")
    (fit / "folder").symlink_to(private)
    second = first.further(1, report=False).workspace(0, 0).folder
    assert sorted(path.name for path in second.iterdir()) == ["checkpoint.safetensors", "origin.safetensors"]
