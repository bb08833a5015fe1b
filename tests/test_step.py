"""Compiled, graphed and eager steps agree."""

import os
import subprocess
import sys

import pytest
import torch
import torch._inductor.exc
from torch.testing import assert_close

import vsrx
from vsrx.base.compiling import Compiled
from vsrx.estimators.pinn.settings import Network
from vsrx.solver.solver import _compiled_step
from vsrx.testing import tiny_loop, tiny_recipe
from vsrx_causality import Causality
from vsrx_primal_dual import PrimalDual
from vsrx_rar import Rar

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton then runs its kernels in NumPy
SMALL = {
    "network": {"base": [8], "block": [8], "blocks": 1},
    "optimiser.name": "adam",
    "train.batch": 0,
    "train.dtype": "float64",
}


def stepped(folder, residual="strong", **train):
    plugins = PrimalDual(), Causality(unlock=False), Rar(candidates=100, add=30)
    loop = tiny_loop(folder, *plugins, residual=residual, set=SMALL | {"flux.learn": ["free_speed"], "train": train})
    loop.begin()
    loop.advance()
    with torch.compiler.set_stance("fail_on_recompile"):  # though RAR adds anchors
        for _ in range(11):
            loop.advance()
    return loop


@pytest.mark.slow
@pytest.mark.parametrize("residual", ["strong", "scheme"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_compiled_and_eager_steps_agree(tmp_path, device, residual):
    eager, compiled = (stepped(tmp_path / str(on), residual, compile=on, device=device) for on in (False, True))
    step = compiled.step
    assert step._physics.fast and step._data.fast if device == "cpu" else step.replays["gradient"].graph
    assert_close(compiled.fit.network.state_dict(), eager.fit.network.state_dict(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("residual", ["strong", "scheme"])
def test_the_loss_compiles_as_one_graph(tmp_path, residual):
    loop, index = stepped(tmp_path, residual, compile=False, device="cpu"), torch.arange(8)
    loss, law, share = loop.loss, loop.loss.law(), torch.ones(8, dtype=torch.float64)
    calls = {
        loss.physics: (law, loop.step.rows(loop.fit.anchors)[index], index, share, loop.fit.multipliers),
        loss.data: (law.flux, index, share),
    }
    for function, arguments in calls.items():
        assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(*arguments), function(*arguments))


def test_without_a_compiler_the_step_runs_uncompiled(tmp_path):
    torch.compiler.reset()
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        loop = stepped(tmp_path, "scheme", compile=True, device="cpu")
    assert loop.fit.step == 12 and not (loop.step._physics.fast or _compiled_step().fast)
    _compiled_step.cache_clear()


def test_without_triton_the_step_runs_uncompiled():
    def backend(graph, inputs):
        raise torch._inductor.exc.TritonMissing(None)  # as Inductor does on a GPU

    compiled = Compiled(lambda x: x.sin(), backend=backend)
    assert compiled(torch.ones(1)) == torch.ones(1).sin() and compiled.fast is None


def test_only_a_long_run_compiles(tmp_path):
    short, long = (tiny_loop(tmp_path, set={"train.steps": n, "train.device": "cpu"}) for n in (100, 10**7))
    assert (short.step.compiled, long.step.compiled) == (False, True)


@pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs a GPU, or Triton's interpreter")
@pytest.mark.parametrize(("components", "periodic", "points"), [(1, False, 1000), (3, True, 45)])
def test_the_kernels_have_the_jets_and_gradients_of_float64(components, periodic, points, monkeypatch):
    device = "cpu" if INTERPRETED else "cuda"
    if INTERPRETED:
        monkeypatch.setattr("vsrx.estimators.pinn.network._kernels_run", lambda device: True)
    settings = Network(base=[40, 40], block=[64, 50], blocks=2, steepness=3)
    network = vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1), periodic), components, settings).to(device)
    generator = torch.Generator().manual_seed(0)
    at, weights = torch.rand(points, 2, generator=generator), torch.randn(8, points, components, generator=generator)

    def results(dtype):
        network.to(dtype).fuse()
        assert network.fused == (dtype == torch.float32)
        parts = torch.stack([part for jet in network.jets(at.to(device, dtype), [4, 3, 1]) for part in jet])
        return [*parts, *torch.autograd.grad((parts * weights.to(parts)).sum(), list(network.parameters()))]

    for found, expected in zip(results(torch.float32), results(torch.float64), strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.slow
def test_the_kernels_are_right_in_the_interpreter():
    """In a process of its own, since Triton chooses when it is first imported."""
    pytest.importorskip("triton")
    test = f"{__file__}::{test_the_kernels_have_the_jets_and_gradients_of_float64.__name__}"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest", test], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


class Replacing(vsrx.Curriculum):
    """Changes a number, replaces a tensor and changes another in place, each at its own pace."""

    def on_start(self, fit):
        self.state.update(number=1, replaced=fit.anchors.new_ones(()), changed=fit.anchors.new_ones(()))

    def weigh_residuals(self, batch):
        return self.state["number"] + self.state["replaced"] * batch.anchors[:, 0] + self.state["changed"]

    def on_epoch(self, fit):
        self.state["changed"] += 1
        self.state["number"] = fit.step // 7
        if fit.step % 4 == 0:
            self.state["replaced"] = 3 * self.state["replaced"]


class Waiting(vsrx.Curriculum):
    def weigh_residuals(self, batch):
        return 1 + batch.anchors[:, 1] / float(batch.anchors.max())


def trained(folder, *plugins, **train):
    changes = SMALL | {"train": {"device": "cuda", "resample_every": 100} | train}
    loop = tiny_loop(folder / str(train), *plugins, set=changes)
    loop.run()
    return loop


@gpu
def test_a_graph_follows_unlocking_and_a_curriculum_s_state(tmp_path):
    eager, graphed = (
        trained(tmp_path, Replacing(), Causality(every=1, longest=0.4), compile=on) for on in (False, True)
    )
    assert all(replay.graph and not replay.refused for replay in graphed.step.replays.values())
    assert graphed.fit.active == 2
    assert_close(graphed.fit.network.state_dict(), eager.fit.network.state_dict(), rtol=1e-6, atol=1e-8)
    omegas = ([row["causality/omega"] for row in loop.history.rows] for loop in (graphed, eager))
    assert_close(*omegas)


@gpu
def test_a_step_that_waits_for_the_gpu_runs_without_a_graph(tmp_path):
    with pytest.warns(UserWarning, match="cannot be a CUDA graph"):
        refused = trained(tmp_path, Waiting(), compile=True)
    eager = trained(tmp_path, Waiting(), compile=False)
    assert_close(refused.fit.network.state_dict(), eager.fit.network.state_dict(), rtol=1e-6, atol=1e-8)


@gpu
def test_a_run_trained_on_a_gpu_opens_on_a_cpu():
    run = vsrx.train(tiny_recipe("scheme"), set={"train.device": "cuda"})
    assert not run.estimate(0, 0).network.scale.is_cuda and run.field()["density"].notnull().all()
