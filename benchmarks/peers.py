"""The paper's training step in other tools, on vsrx's own first weights, points and readings.

Each function returns a callable that takes one Adam step and gives the loss before it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import vsrx
from vsrx.geometry.backend import deepxde

Stepper = Callable[[], Any]


@dataclass
class Task:
    blocks: list[list[np.ndarray]]
    gammas: list[float]
    anchors: np.ndarray
    places: np.ndarray
    readings: np.ndarray
    size: np.ndarray
    free_speed: float
    device: torch.device

    @classmethod
    def of(cls, fit: vsrx.Fit) -> Task:
        def array(tensor: torch.Tensor) -> np.ndarray:
            return tensor.detach().cpu().numpy().copy()

        problem = fit.problem
        size = np.array([problem.domain.length, problem.domain.duration], "float32")
        blocks = [[array(layer) for layer in fit.network.block(i).layers] for i in range(fit.stacks)]
        points = array(fit.anchors) * size, array(problem.points) * size
        return cls(
            blocks,
            fit.recipe.viscosity.schedule(fit.stacks - 1),
            *points,
            array(problem.values),
            size,
            problem.flux.free_speed,
            fit.anchors.device,
        )


class Plain(torch.nn.Module):
    """The stacked network as one would write it for DeepXDE, with a column for each stack."""

    regularizer = None

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.register_buffer("size", torch.tensor(task.size))
        self.alpha = torch.nn.Parameter(torch.full((len(task.blocks) - 1,), 0.1))
        self.blocks = torch.nn.ModuleList()
        for block in task.blocks:
            layers = []
            for matrix in map(torch.tensor, block):
                layers += [linear := torch.nn.Linear(matrix.shape[1] - 1, len(matrix)), torch.nn.Tanh()]
                linear.load_state_dict({"weight": matrix[:, :-1], "bias": matrix[:, -1]})
            self.blocks.append(torch.nn.Sequential(*layers[:-1]))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        z = 2 * points / self.size - 1
        stacks = [self.blocks[0](z)]
        for alpha, block in zip(self.alpha, self.blocks[1:], strict=True):
            stacks.append(stacks[-1] + alpha.abs() * block(torch.cat([z, stacks[-1]], 1)))
        return torch.cat(stacks, 1)


def in_deepxde(task: Task) -> Stepper:
    dde, network, count = deepxde(), Plain(task), len(task.blocks)

    def residuals(points: torch.Tensor, u: torch.Tensor) -> list[torch.Tensor]:
        terms = []
        for i, gamma in enumerate(task.gammas):
            r = dde.grad.jacobian(u, points, i, 1) + task.free_speed * (1 - 2 * u[:, i : i + 1]) * dde.grad.jacobian(
                u, points, i, 0
            )
            terms.append(r - gamma * dde.grad.hessian(u, points, i, 0, 0) if gamma else r)
        return [*terms, network.alpha.norm().expand(len(points), 1)]

    class Shared(dde.data.PDE):
        """Every stack is held to the same readings, so one copy of their points serves all."""

        def losses(
            self, targets: Any, u: torch.Tensor, loss: Any, points: torch.Tensor, model: Any, aux: Any = None
        ) -> list[torch.Tensor]:
            read = len(task.places)
            physics = [r[read:].square().mean() for r in residuals(points, u)]
            return [sum(physics[:-1]) / count, physics[-1], (u[:read] - torch.as_tensor(task.readings)).square().mean()]

    geometry = dde.geometry.GeometryXTime(
        dde.geometry.Interval(0, task.size[0]), dde.geometry.TimeDomain(0, task.size[1])
    )
    model = dde.Model(Shared(geometry, residuals, [], anchors=np.vstack([task.places, task.anchors])), network)
    model.compile("adam", lr=1e-3, verbose=0)
    points, first = model.data.train_x, []

    def step() -> float:
        if not first:
            first.append(float(model.outputs_losses_train(points, None, None)[1].detach().sum()))
        model.train_step(points, None, None)
        return first[0]

    return step


def nested_autograd(task: Task) -> Stepper:
    network = Plain(task).to(task.device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    anchors, places, readings = (
        torch.tensor(a, device=task.device) for a in (task.anchors, task.places, task.readings)
    )
    anchors.requires_grad_()

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        loss = (network(places) - readings).square().mean() + network.alpha.square().sum()
        for u, gamma in zip(network(anchors).T, task.gammas, strict=True):
            u_x, u_t = torch.autograd.grad(u.sum(), anchors, create_graph=True)[0].T
            r = u_t + task.free_speed * (1 - 2 * u) * u_x
            r = r - gamma * torch.autograd.grad(u_x.sum(), anchors, create_graph=True)[0][:, 0] if gamma else r
            loss = loss + r.square().mean() / len(task.gammas)
        loss.backward(inputs=list(network.parameters()))
        optimiser.step()
        return loss.detach()

    return step


def in_jax(task: Task) -> Stepper:
    """Jitted, with forward-mode derivatives of the whole batch."""
    import jax
    import jax.numpy as jnp
    import optax

    def network(weights: Any, points: Any) -> Any:
        z, stacks = 2 * points / task.size - 1, []
        for i, block in enumerate(weights["blocks"]):
            h = jnp.concatenate([z, *stacks[-1:]], 1)
            for depth, (weight, bias) in enumerate(block):
                h = (jnp.tanh(h) if depth else h) @ weight + bias
            stacks.append(stacks[-1] + jnp.abs(weights["alpha"][i - 1]) * h if i else h)
        return stacks

    def loss(weights: Any, anchors: Any, places: Any) -> Any:
        along_x, along_t = (jnp.broadcast_to(e, anchors.shape) for e in jnp.eye(2))

        def slope(points: Any, direction: Any) -> Any:
            return jax.jvp(lambda p: network(weights, p), (points,), (direction,))

        (u, u_x), (_, u_xx) = jax.jvp(lambda p: slope(p, along_x), (anchors,), (along_x,))
        u_t, total = slope(anchors, along_t)[1], 0
        for i, (gamma, fitted) in enumerate(zip(task.gammas, network(weights, places), strict=True)):
            r = u_t[i] + task.free_speed * (1 - 2 * u[i]) * u_x[i] - (gamma * u_xx[i] if gamma else 0)
            total += jnp.mean(r**2) + jnp.mean((fitted - task.readings) ** 2)
        return total / len(task.gammas) + jnp.sum(weights["alpha"] ** 2)

    adam = optax.adam(1e-3)
    blocks = [[(jnp.array(m[:, :-1].T), jnp.array(m[:, -1])) for m in block] for block in task.blocks]
    weights = {"blocks": blocks, "alpha": jnp.full(len(blocks) - 1, 0.1, "float32")}
    state, points = (weights, adam.init(weights)), (jnp.array(task.anchors), jnp.array(task.places))

    @jax.jit
    def update(weights: Any, moments: Any, *points: Any) -> Any:
        value, grads = jax.value_and_grad(loss)(weights, *points)
        changes, moments = adam.update(grads, moments)
        return (optax.apply_updates(weights, changes), moments), value

    def step() -> Any:
        nonlocal state
        state, value = update(*state, *points)
        return value

    return step
