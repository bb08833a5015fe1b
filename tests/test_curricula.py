"""Each rule against values worked out by hand, and every subset together."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch

import vsrx
from vsrx.testing import check_curriculum, tiny_loop
from vsrx_causality import Causality
from vsrx_primal_dual import PrimalDual
from vsrx_rar import Rar, pick

RESIDUALS = ("strong", "scheme")


def run(folder, *plugins, **options):
    loop = tiny_loop(folder, *plugins, **options)
    loop.run()
    return loop.fit


@pytest.mark.parametrize(("relative", "expected"), [(False, [0.04, 0.01, 0]), (True, [0.008, 0.0025, 0])])
def test_the_dual_step(relative, expected):
    last = SimpleNamespace(physics=torch.tensor([4.0, 1.0]), data=torch.tensor([1.0, 3.0]))
    fit, plugin = (
        SimpleNamespace(multipliers=torch.ones(3), last=last),
        PrimalDual(start=0, rate=0.01, relative=relative),
    )
    plugin.on_start(fit)
    plugin.on_dual_step(fit)
    assert fit.multipliers.tolist() == pytest.approx(expected)


def test_temporal_weights_fall_with_the_mean_loss_of_earlier_bins():
    bins, squares = torch.tensor([0, 0, 1, 3]), torch.tensor([[0.1, 0.3, 0.4, 9.0]])
    weights = Causality(bins=4, kappa=10, relative=False).temporal_weights(bins, squares)
    assert weights[0].tolist() == pytest.approx([1, math.exp(-2), math.exp(-3), math.exp(-3)], 1e-5)
    relative = Causality(bins=4)
    torch.testing.assert_close(
        relative.temporal_weights(bins, squares), relative.temporal_weights(bins, 1e-6 * squares)
    )


def test_the_gate_opens_after_its_patience_anneals_and_stops(tmp_path):
    plugin = Causality(relative=False, epsilon=0.1, annealing=5, patience=4, every=2, shortest=0, longest=1, stop=True)
    loop = tiny_loop(tmp_path, plugin)
    loop.fit.gradient_norms = lambda: torch.full((loop.fit.active,), 9.0 if loop.fit.step == 4 else 0.01)
    loop.run()
    assert [(e["step"], e["reason"]) for e in loop.fit.events] == [
        (8, "gate"),
        (12, "gate"),
        (16, "the last stack passed the causal gate"),
    ]
    assert loop.curricula["causality"].gate(torch.tensor([1.0, 2.0]), 3) == pytest.approx(math.exp(-2.5))


def test_a_stack_that_never_settles_is_unlocked_after_its_longest_stay(tmp_path):
    fit = run(tmp_path, Causality(threshold=1, every=1, longest=0.25))
    assert [(e["step"], e["reason"]) for e in fit.events[:2]] == [(6, "longest stay"), (12, "longest stay")]


def test_gradient_norms_are_each_stacks_own_block(tmp_path):
    loop = tiny_loop(tmp_path, set={"train.batch": 0, "train.huber": 0, "train.physics_weight": 7})
    loop.begin()
    loop.advance()
    fit = loop.fit
    losses = loop.loss.operator(fit.network, loop.loss.law(), loop.step.rows(fit.anchors)).square().mean((1, 2))
    grads = [
        torch.autograd.grad(losses[i], list(fit.network.block(i).parameters()), retain_graph=True) for i in range(3)
    ]
    assert fit.gradient_norms().tolist() == pytest.approx(
        [sum(g.square().sum() for g in gs).sqrt().item() for gs in grads], 1e-4
    )


def test_locked_stacks_do_not_train(tmp_path):
    before = tiny_loop(tmp_path / "a").fit.network
    after = run(tmp_path / "b", Causality(threshold=1, longest=1, every=100)).network
    assert [torch.equal(before.block(i).layers[0], after.block(i).layers[0]) for i in range(3)] == [False, True, True]


def test_each_stack_picks_its_own_largest_without_duplicates():
    sizes = torch.tensor([[9.0, 8, 1, 2, 3], [9, 7, 6, 0, 5]])
    assert [picked.tolist() for picked in pick(sizes, 3)] == [[0, 1], [2]]


@pytest.mark.parametrize(("keep", "added"), [(0, 40), (25, 25)])
def test_rar_adds_anchors_at_each_resampling(tmp_path, keep, added):
    assert len(run(tmp_path, Rar(candidates=100, add=10, keep=keep)).anchors) == 256 + added


def test_added_anchors_draw_slices_toward_them(tmp_path):
    loop = tiny_loop(tmp_path, residual="scheme", set={"residual.slices": 12})
    loop.fit.add_anchors(torch.tensor([[0.5, 0.9]]).expand(5000, 2))
    loop.refresh()
    assert (loop.loss.operator.state["times"][1:-1] > 0.45).all()


@pytest.mark.parametrize("residual", RESIDUALS)
def test_every_subset_trains_and_changes_the_result(tmp_path, residual):
    ends = set()
    for chosen in itertools.product([0, 1], repeat=3):
        plugins = [PrimalDual(), Causality(every=2), Rar(candidates=200, add=20)]
        fit = run(
            tmp_path / str(chosen),
            *itertools.compress(plugins, chosen),
            residual=residual,
            set={"train.dtype": "float64"},
        )
        assert fit.active == 3
        ends.add(float(fit.last.loss))
    assert len(ends) == 8 and all(map(math.isfinite, ends))


@pytest.mark.parametrize(
    "plugin", [PrimalDual(), Causality(every=2, longest=0.3), Rar(candidates=200, add=20)], ids=type
)
def test_resuming_is_exact(plugin, coarsely):
    check_curriculum(plugin, set={"flux.learn": ["free_speed"], "train.data_batch": 32})


def test_the_check_catches_state_that_is_not_saved():
    class Forgetful(vsrx.Curriculum):
        def on_start(self):
            self.count = 0

        def on_epoch(self, fit):
            self.count += 1
            fit.multipliers.fill_(self.count)

    with pytest.raises(AssertionError, match="resumed fit differs"):
        check_curriculum(Forgetful(), ["strong"])


def test_hooks_fire_in_the_order_of_algorithm_1_and_of_the_recipe(tmp_path):
    calls = []

    class First(vsrx.Curriculum):
        def on_resample(self, fit):
            calls.append(f"resample {fit.step}")

        def on_dual_step(self, fit):
            calls.append(f"dual {fit.step}")

        @vsrx.hookimpl
        def on_epoch(self, fit):
            calls.append(f"first {fit.step}")

    class Second(vsrx.Curriculum):
        def on_epoch(self):
            calls.append("second")

    run(tmp_path, First(), Second(), set={"train.steps": 3, "train.resample_every": 2})
    assert calls == ["first 1", "second", "dual 2", "first 2", "second", "resample 2", "first 3", "second"]


def test_equation_6_stops_training_unless_it_is_vetoed(tmp_path):
    class Veto(vsrx.Curriculum):
        def on_epoch(self, fit):
            fit.veto_stop()

    still = {"optimiser.rate": 1e-9, "train.tolerance": 1e-6}
    assert run(tmp_path / "a", set=still).step == 11
    assert run(tmp_path / "b", Veto(), set=still).step == 24
    assert run(tmp_path / "c", set={"train.tolerance": 1e-12}).step == 24
