"""The network and the strong residual, against nested autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import vsrx
from vsrx.base.registry import build
from vsrx.estimators.pinn.operator import huber
from vsrx.estimators.pinn.settings import Viscosity
from vsrx.geometry.backend import deepxde
from vsrx.testing import tiny_loop


def derivative(values, points):
    columns = [torch.autograd.grad(v.sum(), points, create_graph=True)[0] for v in values.unbind(-1)]
    return torch.stack(columns, -1).unbind(1)


@given(st.integers(0, 1000), st.integers(1, 3), st.booleans(), st.sampled_from([1, 3, 4]))
def test_jets_and_their_gradients_match_autograd(seed, components, periodic, length):
    settings = vsrx.Network(base=[5, 9], block=[6, 4, 7], blocks=2, steepness=2)
    network = vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1), periodic), components, settings, seed).double()
    points = torch.rand(11, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).requires_grad_()
    u = network(points)
    u_x, u_t = derivative(u, points)
    expected, fast = (u, u_x, u_t, derivative(u_x, points)[0])[:length], network.jets(points.detach(), [length] * 3)[-1]
    assert_close(tuple(fast), expected)
    parameters = list(network.parameters())
    assert_close(*(torch.autograd.grad(sum(d.sin().sum() for d in jet), parameters) for jet in (fast, expected)))


def test_a_block_adds_its_output_times_the_size_of_alpha():
    network = vsrx.StackedNetwork(
        vsrx.Domain((0, 1), (0, 1)), 1, vsrx.Network(base=[1], block=[1], blocks=1, steepness=0)
    )
    weights = [[[1.0, 0, 0]], [[2.0, 0.5]], [[0.0, 1, 1, 0]], [[3.0, 0]]]
    with torch.no_grad():
        for layer, values in zip([*network.block(0).layers, *network.block(1).layers], weights, strict=True):
            layer.copy_(torch.tensor(values))
        network.block(1).alpha.fill_(-0.1)
    first = 2 * np.tanh(0.5) + 0.5  # x = 0.75 and t = 0.25 are 0.5 and -0.5 to the network
    expected = [first, first + 0.1 * 3 * np.tanh(first - 0.5)]
    assert network.stacks(torch.tensor([[0.75, 0.25]])).flatten().tolist() == pytest.approx(expected, rel=1e-6)


def test_viscosity_follows_equation_5():
    assert Viscosity(initial=0.1).schedule(3) == pytest.approx([0.1, 0.0423, 0.0184, 0], abs=5e-5)
    assert Viscosity(initial=0.1, power=2).schedule(2) == pytest.approx([0.1, 0.075, 0])
    assert Viscosity(initial=0.1, final=0.02).schedule(0) == [0.02]
    assert [Viscosity().schedule(1, viscous) for viscous in (False, True)] == [[0.012, 0], [0, 0]]


def test_the_paper_loss_and_its_gradient_match_nested_autograd(tmp_path):
    changes = {
        "domain.x": [0, 5],
        "domain.t": [0, 2],
        "flux.free_speed": 1.5,
        "viscosity.initial": 0.1,
        "train": {
            "dtype": "float64",
            "scaled": False,
            "batch": 0,
            "data_batch": 0,
            "huber": 0,
            "early_weight": 1,
            "data_weight": 1,
            "alpha_penalty": 1,
            "points": 2500,
        },  # two chunks
        "optimiser": {"name": "adam", "rate": 1e-300},
    }
    loop = tiny_loop(tmp_path, set=changes)
    loop.begin()
    fit = loop.fit
    fit.add_anchors(fit.anchors[:7] / 2)  # and a padded third
    loop.advance()
    network, problem, expected = fit.network, fit.problem, 0
    for stack, gamma in enumerate([0.1, 0.1 * (1 - 0.5**0.5), 0]):
        network.active, points = stack + 1, (fit.anchors * torch.tensor([5, 2])).requires_grad_()
        u = network(points)
        u_x, u_t = derivative(u, points)
        residual = u_t + 1.5 * (1 - 2 * u) * u_x - gamma * derivative(u_x, points)[0]
        misfit = network(problem.points * torch.tensor([5, 2])) - problem.values
        expected = expected + (residual.square().mean() + misfit.square().mean()) / 3
    expected = expected + network.block(1).alpha ** 2 + network.block(2).alpha ** 2
    assert_close(fit.last.loss, expected.detach())
    parameters = list(network.parameters())
    assert_close(tuple(p.grad for p in parameters), torch.autograd.grad(expected, parameters))


def test_the_network_trains_in_a_plain_deepxde_model():
    dde = deepxde()
    square = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))

    def advection(points, u):
        return (
            dde.grad.jacobian(u, points, j=1) + dde.grad.jacobian(u, points, j=0) - 0.01 * dde.grad.hessian(u, points)
        )

    start = dde.icbc.IC(square, lambda p: p[:, :1], lambda _, on: on)
    data = dde.data.TimePDE(square, advection, [start], num_domain=50, num_initial=20)
    network = vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1)), 1, vsrx.Network(base=[8], block=[8], steepness=0))
    model = dde.Model(data, network)
    model.compile("adam", lr=0.02, verbose=0)
    losses, _ = model.train(iterations=80, verbose=0)
    assert sum(losses.loss_train[-1]) < 0.1 * sum(losses.loss_train[0])


def test_huber_is_square_near_zero_and_linear_far_away():
    assert huber(torch.tensor([1e-3, 100.0], dtype=torch.float64), 0.1).tolist() == pytest.approx([1e-6, 19.98], 1e-4)


@pytest.mark.parametrize("seed", [0, 3, 9])
def test_soap_solves_a_rotated_ill_conditioned_problem_that_adam_does_not(seed):
    generator = torch.Generator().manual_seed(seed)
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    stretch, target = torch.logspace(0, -2.5, 8).diag() @ rotation, torch.randn(8, 5, generator=generator)
    left = {}
    for name in ("soap", "adam"):
        weights = torch.zeros(8, 5, requires_grad=True)
        optimiser = build("optimiser", {"name": name, "rate": 0.05}).build([weights])
        for step in range(300):
            optimiser.zero_grad()
            (stretch @ (weights - target)).square().sum().backward()
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimiser.step()
        left[name] = (weights.detach() - target).norm() / target.norm()
    assert left["soap"] < 0.05 < 0.3 < left["adam"]


@given(st.floats(1e-3, 1), st.floats(1e-4, 1))
def test_a_hubers_corner_leaves_its_far_slope_alone(delta, corner):
    near, far = torch.tensor([corner / 1e3, 1e4], dtype=torch.float64, requires_grad=True)
    assert float(huber(near, delta, corner).detach()) == pytest.approx(delta / corner * (corner / 1e3) ** 2, 1e-3)
    assert float(torch.autograd.grad(huber(far, delta, corner), far)[0]) == pytest.approx(2 * delta, 1e-3)


@pytest.mark.parametrize("count", [1, 255, 256, 600])
def test_points_answer_the_same_in_any_company(count):
    network = vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1)), 2).double()
    points = torch.rand(700, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert_close(network.jets(points[:count], [4] * 4)[-1], [d[:count] for d in network.jets(points, [4] * 4)[-1]])
