"""The loss, as pure tensor functions on chunks of a fixed size, so that they can be compiled and graphed.

mean over active stacks of w_i (data_weight L_data,i + lambda_i L_phy,i)  +  alpha_penalty sum of alpha_i^2
"""

from typing import Any

import torch
from torch import Tensor

from vsrx.base.curricula import Batch, Curriculum
from vsrx.base.errors import InputError
from vsrx.base.registry import build
from vsrx.estimators.pinn.guide import Guide
from vsrx.estimators.pinn.model import Learned, Model, observe
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator, huber
from vsrx.estimators.pinn.settings import Train, Training
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import Estimate
from vsrx.problem.measurement import measure
from vsrx.problem.problem import Problem

Terms = dict[str, Tensor]


def by_stack(name: str, losses: Tensor) -> Terms:
    return {f"{name}/{stack}": loss for stack, loss in enumerate(losses)}


def on_device(problem: Problem, train: Train) -> Problem:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if train.device == "auto" else train.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"train.device is {train.device!r}, but torch sees {torch.cuda.device_count()} GPUs")
    return problem.to(torch.empty(0, dtype=getattr(torch, train.dtype), device=device))


def pointwise_loss(problem: Problem, recipe: Training, guide: Guide | None) -> Loss:
    """That of a `StackedNetwork`."""
    scaled = on_device(problem, train := recipe.train)
    if guide:  # a correction must be small beside the guide's own changes
        duration = problem.domain.duration
        change = float((guide.state.diff(dim=1).movedim(0, -1) / problem.scale).square().mean().sqrt())
        scaled.time_scale = min(0.05 * duration / (guide.state.shape[1] - 1) / (change + 1e-12), duration)
        scaled.sizes, scaled.scattered, guide = scaled.ranges, True, guide.to(scaled.like)
    if not train.scaled:
        scaled.centre, scaled.scale, scaled.sizes = 0 * scaled.centre, 0 * scaled.scale + 1, 0 * scaled.sizes + 1
        scaled.time_scale = scaled.viscosity_unit = 1.0
    architecture = build("architecture", recipe.architecture)
    network = StackedNetwork(problem.domain, len(scaled.scale), recipe.network, train.seed, guide, architecture)
    network.to(scaled.like)
    network.centre.copy_(scaled.centre)
    network.scale.copy_(scaled.scale)
    operator = build("residual", recipe.residual).bind(scaled)
    return Loss(network, operator, recipe.needing(operator.steps))


class Loss:
    def __init__(self, network: Any, operator: Operator, recipe: Training) -> None:
        """The network is a `StackedNetwork`, or another that this operator takes."""
        self.network, self.operator, self.problem, self.recipe = network, operator, operator.problem, recipe
        self.curricula: dict[str, Curriculum] = {
            name: build("curriculum", table | {"name": name}) for name, table in recipe.curricula.items()
        }
        for curriculum in self.curricula.values():
            curriculum.network = network
        train, flux, like = recipe.train, self.problem.flux, self.problem.like
        self.delta, self.early, self.data_weight = train.huber, train.early_weight, train.data_weight
        self.alpha_penalty, self.tether = train.alpha_penalty, train.tether if network.guide else 0
        self.data_corner, self.learned = like.new_tensor(train.data_corner or train.huber), Learned(flux, like)

        viscosities = recipe.viscosity.schedule(recipe.network.blocks, flux.viscous)
        reshaped = any(type(c).viscosity is not Curriculum.viscosity for c in self.curricula.values())
        self._schedule, self._viscous = like.new_tensor(viscosities), sum(reshaped or v > 0 for v in viscosities)

    def weights(self, stacks: range) -> list[Tensor]:
        """Those that train. An architecture may hold others fixed."""
        return [p for stack in stacks for p in self.network.block(stack).parameters() if p.requires_grad]

    def model(self) -> Estimate:
        return Model(self.network, self.learned.flux())

    def probe(self, points: Tensor) -> Tensor:
        """The last active stack's scaled state."""
        return self.network.stacks(points)[-1]

    def law(self) -> Law:
        viscosity = self._schedule
        for curriculum in self.curricula.values():
            viscosity = curriculum.viscosity(viscosity)
        return Law(self.learned.flux(), viscosity, self._viscous)

    def over_stacks(self, losses: Tensor) -> Tensor:
        return (self.early * losses[:-1].sum() + losses[-1]) / len(losses)

    def stack_physics(self, law: Law, rows: Tensor, index: Tensor, share: Tensor) -> tuple[Tensor, Batch]:
        """Each stack's weighted physics loss. `share` (N,) is each anchor's part of the whole step's mean."""
        axes = self.problem.points.shape[1]
        batch = Batch(rows[:, :axes], index, self.operator(self.network, law, rows))
        costs = huber(batch.residuals, self.delta, self.operator.corner).mean(-1)
        for curriculum in self.curricula.values():
            weights = curriculum.weigh_residuals(batch)
            costs = costs if weights is None else costs * weights
        return (costs * (rows[:, axes] * share)).sum(-1), batch

    def extras(self, batch: Batch, share: Tensor) -> Terms:
        """One chunk's part of the curricula's own terms, and of the tether."""
        extras = {name: term for c in self.curricula.values() for name, term in c.losses(batch).items()}
        if self.tether:
            departure = self.network.stacks(batch.anchors) - self.network.guided(batch.anchors)[0]
            extras["tether"] = self.tether * self.over_stacks(departure.square().mean((1, 2)))
        return {name: term * share.sum() for name, term in extras.items()}

    def physics(
        self, law: Law, rows: Tensor, index: Tensor, share: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Terms]:
        """One chunk's part of the loss, of each stack's physics loss and of the extra terms, and its residuals."""
        losses, batch = self.stack_physics(law, rows, index, share)
        extras = self.extras(batch, share)
        total = self.over_stacks(multipliers[: len(losses)] * losses) + sum(extras.values())
        return total, losses.detach(), batch.residuals.detach(), {name: term.detach() for name, term in extras.items()}

    def misfits(self, flux: Flux, index: Tensor) -> Tensor:
        """Scaled errors (stacks, M, quantities) at some readings; zero where a quantity was not read."""
        problem, network = self.problem, self.network
        spans = problem.spans[index] if problem.averaged else None
        values = measure(lambda at: observe(network, flux, network.stacks(at), at), flux, problem.points[index], spans)
        predicted = torch.stack([values[name] for name in problem.quantities], -1)
        return (predicted - problem.values[index]) / problem.sizes * problem.known[index]

    def stack_data(self, flux: Flux, index: Tensor, share: Tensor) -> Tensor:
        """Each stack's weighted data loss."""
        misfits = self.misfits(flux, index)
        costs = huber(misfits, self.delta, self.data_corner).mean(-1)
        for curriculum in self.curricula.values():
            weights = curriculum.weigh_data(self.problem.points[index], misfits)
            costs = costs if weights is None else costs * weights
        return (costs * share).sum(-1)

    def data(self, flux: Flux, index: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The data loss with the penalty on the gains, and each stack's data loss."""
        losses = self.stack_data(flux, index, share)
        total = self.data_weight * self.over_stacks(losses)
        if self.alpha_penalty:
            for stack in range(1, self.network.active):
                total = total + self.alpha_penalty * self.network.block(stack).alpha ** 2
        return total, losses.detach()
