"""What a GPU needs of a step, checked without one where that can be done."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import vsrx
from vsrx.problem.workspace import Workspace
from vsrx.recipe.loading import shipped

RECIPES = ["lwr", "road", *(name for name in shipped() if name.startswith("fluxes/"))]
SMALL = {
    "network": {"base": [6], "block": [6], "blocks": 1},
    "train": {"points": 64, "batch": 32, "data_batch": 16, "resample_every": 4, "dual_every": 1, "compile": False},
    "curricula": {"rar": {"candidates": 40, "add": 5}, "primal-dual": True, "causality": {"unlock": False}},
    "scenario": {"cells": 40, "grid": [5, 5], "sensors": {"times": 60}},
}
RESIDUALS = [{"name": "strong"}, {"name": "scheme", "cells": 32}]

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def started(folder, name, residual, **changes):
    recipe = vsrx.load_recipe(name, SMALL | {"residual": residual} | changes)
    loop = recipe.build_estimator().loop(Workspace(folder), vsrx.load_problem(recipe))
    loop.begin()
    loop.advance()
    return loop


class Operations(TorchDispatchMode):
    """Records the operations that would make the host wait for a device."""

    def __init__(self):
        super().__init__()
        self.waiting = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        masked = "index" in operation.__name__ and any(
            getattr(a, "dtype", None) == torch.bool for a in torch.utils._pytree.tree_leaves(args[1:])
        )
        unsized = torch.Tag.dynamic_output_shape in operation.tags and operation is not torch.ops.aten.index.Tensor
        if masked or unsized or torch.Tag.data_dependent_output in operation.tags:
            self.waiting.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("residual", RESIDUALS, ids=lambda table: table["name"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_step_never_waits_and_makes_its_tensors_on_the_training_device(tmp_path, name, residual):
    loop = started(tmp_path, name, residual, **{"train.device": "cpu"})
    with Operations() as operations:
        loop.advance()
    assert not operations.waiting

    with torch.device("meta"):  # a tensor made with no device of its own now clashes with the rest, as on a GPU
        for _ in range(3):  # through a resampling
            loop.advance()
    assert loop.fit.last.loss.isfinite()


@gpu
@pytest.mark.parametrize("residual", RESIDUALS, ids=lambda table: table["name"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_law_s_step_replays_on_a_gpu_as_it_runs_plainly(tmp_path, name, residual):
    gradients = []
    for on in (False, True):  # at so low a rate both keep the same weights, and so draw the same anchors
        changes = {"train.device": "cuda", "train.compile": on, "optimiser": {"name": "adam", "rate": 1e-12}}
        loop = started(tmp_path / str(on), name, residual, **changes, **{"curricula.rar": False})
        for _ in range(6):  # through a resampling
            loop.advance()
        gradients.append(torch.cat([grad.flatten() for grad in loop.descent.grads]))
    replays = [loop.step.replays["gradient"], *([loop.loss.operator.replay] if residual["name"] == "scheme" else [])]
    assert loop.fit.network.fused and all(replay.graph and not replay.refused for replay in replays)
    assert (gradients[1] - gradients[0]).norm() < 1e-3 * gradients[0].norm()


@gpu
@pytest.mark.parametrize("estimator", ["pinn", "rehearsal"])
def test_sparse_readings_give_on_a_gpu_about_what_they_give_on_a_cpu(estimator):
    sparse = {"scenario.sensors": {"initial": 0, "detectors": 9}, "scenario.grid": [20, 20], "validation.peer": False}
    changes = sparse | {"estimator": estimator, "members": 1, "train.steps": 4, "train.resample_every": 2}
    errors = []
    for device in ("cpu", "cuda"):
        run = vsrx.train("lwr", out=device, set=changes | {"train.device": device, "train.compile": device == "cuda"})
        errors.append(run.metrics["truth"]["density"]["rel_l2"])
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fluxes/dam-break", "fluxes/viscous-burgers", "fluxes/triangular"])
def test_the_fine_solve_compiles_once_though_its_cells_and_speeds_change(tmp_path, name, monkeypatch):
    torch.compiler.reset()
    changes = {"train.steps": 12, "train.redraw": False, "train.device": "cpu"}
    loop = started(tmp_path, name, {"name": "scheme", "cells": 128}, **changes)
    operator = loop.loss.operator
    loop.refresh()
    expected = operator.state["snapshots"]
    step, operator.compiled = torch.compile(vsrx.Solver.step, dynamic=True, backend="aot_eager"), True
    monkeypatch.setattr("vsrx.solver.solver._compiled_step", lambda: step)
    loop.refresh()
    torch.testing.assert_close(operator.state["snapshots"], expected)
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(3):
            loop.advance()
            loop.refresh()


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"residual.name": "scheme"}, {"estimator": "finite-volume"}, {"guide": "kriging"}], ids=str
)
def test_the_default_device_makes_no_difference(changes, coarsely):
    """Importing DeepXDE makes a GPU the default device, where there is one."""
    brief = {"train.steps": 3, "validation.folds": 0, "domain.t": [0, 5], "scenario.sensors.times": 10}

    def results():
        run = vsrx.train("road", set=SMALL | brief | changes)
        vsrx.plots.mass_balance(run)
        return vsrx.Run(run.report().parent).field()

    expected = results()
    try:
        torch.set_default_device("meta")
        found, network = results(), vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1)))
        assert torch.get_default_device().type == network.block(0).layers[0].device.type == "meta"
    finally:
        torch.set_default_device(None)
    assert found.equals(expected)
