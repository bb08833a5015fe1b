"""Networks of one's own: their derivatives against nested autograd, their constraints, and their runs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from test_network import derivative
from torch import nn
from torch.testing import assert_close

import vsrx
from vsrx.base.registry import build, registry
from vsrx.testing import check_architecture, tiny_loop, tiny_recipe

SMALL = vsrx.Network(base=[5, 5], block=[6, 6], blocks=2, steepness=2)
PLUGIN = """
import vsrx
from torch import nn
class Own(vsrx.Architecture):
    def block(self, inputs, hidden, outputs):
        return nn.Sequential(nn.Linear(inputs, 8), nn.LayerNorm(8), nn.Dropout(), nn.ELU(), nn.Linear(8, outputs))
def register(add): add("own", Own)
"""
ODD = """
import torch
class Odd(nn.Module):
    def forward(self, h): return h.missing
"""


class Mixed(vsrx.Architecture):
    """A module as the base, learned features and a constraint, round the fast blocks."""

    def base(self, inputs, hidden, outputs):
        return nn.Sequential(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.SiLU(), nn.LayerNorm(4), nn.Linear(4, outputs))

    def features(self, inputs):
        layer = nn.Linear(inputs, 5)
        layer.bias.requires_grad_(False)
        return nn.Sequential(layer, nn.Softplus())

    def constrain(self, u, points, domain):
        x, t = domain.from_unit(points)[:, :1], points[:, -1:]
        return 0.5 + 0.2 * x.sin() + t * u.tanh()


def shipped(name, **options):
    return build("architecture", {"name": name} | options)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    "architecture",
    [Mixed(), *(shipped("perceptron", **o) for o in ({"fourier": 3}, {"activation": "gelu"})), shipped("modified-mlp")],
    ids=["mixed", "fourier", "gelu", "modified"],
)
def test_jets_and_their_gradients_match_nested_autograd(architecture, periodic):
    network = vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1), periodic), 2, SMALL, architecture=architecture).double()
    points = torch.rand(300, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    u_x, u_t = derivative(u := network(points), points)
    expected, found = (u, u_x, u_t, derivative(u_x, points)[0]), network.jets(points.detach(), [4] * 3)[-1]
    assert_close(tuple(found), expected)
    assert_close(tuple(network.jets(points.detach(), [4, 3, 3])[-1]), expected[:3])
    weights = [p for p in network.parameters() if p.requires_grad]
    assert_close(*(torch.autograd.grad(sum(d.sin().sum() for d in jet), weights) for jet in (found, expected)))


def test_the_modified_mlp_gates_two_encodings():
    module, x = shipped("modified-mlp").block(2, [3, 3], 1), torch.rand(4, 2)
    (u, v), h = (encoding(x).tanh() for encoding in module.encodings), x
    for layer in module.hidden:
        h = (1 - layer(h).tanh()) * u + layer(h).tanh() * v
    assert_close(module(x), module.last(h))


@pytest.mark.parametrize("architecture", [Mixed(), shipped("modified-mlp", fourier=4)], ids=["mixed", "shipped"])
def test_they_conform(architecture):
    check_architecture(architecture, {"train.steps": 8})


def test_a_constraint_holds_exactly_and_only_free_weights_train(tmp_path):
    loop = tiny_loop(tmp_path, Mixed())
    layer = loop.fit.network.block(0).shared["features"][0]
    weight, bias, x = layer.weight.clone(), layer.bias.clone(), np.linspace(0, 1, 9)
    density = loop.run()(np.column_stack([x, 0 * x]))["density"]
    assert density == pytest.approx(0.5 + 0.2 * np.sin(x), abs=1e-6)
    assert torch.equal(layer.bias, bias) and not torch.equal(layer.weight, weight)


def test_one_that_cannot_be_compiled_trains_all_the_same(tmp_path):
    losses = []
    for compiled in (True, False):
        loop = tiny_loop(tmp_path / str(compiled), Mixed(), set={"train.compile": compiled, "train.steps": 2})
        losses.append(loop.run().history[-1]["loss"])
    assert losses[0] == losses[1]


def test_a_seed_fixes_the_weights_and_leaves_the_global_generator():
    before = torch.get_rng_state()
    networks = [vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1)), 1, SMALL, s, None, Mixed()) for s in (1, 1, 2)]
    a, b, c = (nn.utils.parameters_to_vector(network.block(0).parameters()) for network in networks)
    assert torch.equal(a, b) and not torch.equal(a, c) and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda inputs: nn.Linear(inputs, 3), r"maps \(7, 2\) to \(7, 3\), where \(7, 1\)"),
        (lambda inputs: nn.Sequential(nn.Softmax(0), nn.Linear(inputs, 1)), "each row by itself"),
        (lambda inputs: torch.sin, "must give a torch.nn.Module"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(module, message):
    class Odd(vsrx.Architecture):
        def block(self, inputs, hidden, outputs):
            return module(inputs)

    with pytest.raises(vsrx.InputError, match=message):
        vsrx.train(tiny_recipe(), plugins=[Odd()])


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda context, h: h.round())
    backward = staticmethod(lambda context, gradient: gradient)


@pytest.mark.parametrize("layer", [lambda h: torch.layer_norm(h, [6]), Rounded.apply, lambda h: h * h.detach()])
def test_wrong_or_missing_derivatives_are_never_trained_on(layer):
    class Layers(nn.Sequential):
        def forward(self, h):
            return self[1](layer(self[0](h)))

    class Odd(vsrx.Architecture):
        def block(self, inputs, hidden, outputs):
            return Layers(nn.Linear(inputs, 6), nn.Linear(6, outputs))

    with pytest.raises(vsrx.InputError, match="no derivatives to train on"):
        vsrx.train(tiny_recipe(), plugins=[Odd()])
    assert (
        vsrx.train(tiny_recipe("scheme"), plugins=[Odd()], set={"train.steps": 2}, report=False).metrics["steps"] == 2
    )


def test_a_failure_inside_a_module_names_its_plugin(cli):
    Path("own.py").write_text(PLUGIN.replace("nn.ELU()", "Odd()") + ODD)
    assert "the architecture 'own' (local file) failed in forward" in cli(
        "train tiny --plugin own.py --set architecture=own", 1
    )


def test_a_run_holds_no_code_and_opens_only_with_its_plugin(cli):
    Path("own.py").write_text(PLUGIN)
    cli("train tiny --plugin own.py --set architecture=own --out run")
    scores = cli("evaluate run --plugin own.py")
    assert not any(b"LayerNorm" in path.read_bytes() for path in Path("run").rglob("*.*"))
    registry.cache_clear()
    assert "needs the architecture 'own'" in cli("evaluate run", 2)
    assert cli("evaluate run --plugin own.py") == scores


def test_an_architecture_is_never_ignored():
    sparse = {"scenario.sensors": {"initial": 0, "detectors": 3}, "architecture.fourier": 2}
    recipe = vsrx.load_recipe(tiny_recipe("scheme"), sparse)
    assert recipe.build_estimator().choice(vsrx.load_problem(recipe))[0] == "pinn"
    with pytest.raises(vsrx.InputError, match="needs the estimator `pinn`"):
        vsrx.train(recipe, set={"estimator": "rehearsal"})


def test_a_traced_network_answers_any_number_of_points():
    network = vsrx.StackedNetwork(vsrx.Domain(x=(0, 1), t=(0, 1)), settings=SMALL)
    traced = torch.export.export(network, (torch.rand(8, 2),), dynamic_shapes=[{0: torch.export.Dim("N")}]).module()
    for points in (torch.rand(count, 2) for count in (1, 16, 777)):
        assert_close(traced(points), network.stacks(points)[-1])
