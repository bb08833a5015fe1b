"""The loss, as pure tensor functions on chunks of a fixed size, so that they can be compiled and graphed.

mean over active stacks of w_i (data_weight L_data,i + lambda_i L_phy,i)  +  alpha_penalty sum of alpha_i^2
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vsrx.components import Batch, Curriculum
from vsrx.network.stacked import StackedNetwork
from vsrx.physics.flux import Flux
from vsrx.physics.operator import Law, Operator, huber
from vsrx.recipe.settings import Train
from vsrx.training.model import observe

Terms = dict[str, Tensor]


class Loss:
    def __init__(
        self, network: StackedNetwork, operator: Operator, settings: Train, curricula: Sequence[Curriculum]
    ) -> None:
        self.network, self.operator, self.problem, self.curricula = network, operator, operator.problem, list(curricula)
        self.delta, self.early, self.data_weight = settings.huber, settings.early_weight, settings.data_weight
        self.alpha_penalty, self.tether = settings.alpha_penalty, settings.tether if self.problem.guide else 0
        self.data_corner = self.problem.like.new_tensor(settings.data_corner or settings.huber)

    def over_stacks(self, losses: Tensor) -> Tensor:
        return (self.early * losses[:-1].sum() + losses[-1]) / len(losses)

    def stack_physics(self, law: Law, rows: Tensor, index: Tensor, share: Tensor) -> tuple[Tensor, Batch]:
        """Each stack's weighted physics loss. `share` (N,) is each anchor's part of the whole step's mean."""
        batch = Batch(rows[:, :2], index, self.operator(self.network, law, rows))
        costs = huber(batch.residuals, self.delta, self.operator.corner).mean(-1)
        for curriculum in self.curricula:
            weights = curriculum.weigh_residuals(batch)
            costs = costs if weights is None else costs * weights
        return (costs * (rows[:, 2] * share)).sum(-1), batch

    def physics(
        self, law: Law, rows: Tensor, index: Tensor, share: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Terms]:
        """One chunk's part of the loss, of each stack's physics loss and of the extra terms, and its residuals."""
        losses, batch = self.stack_physics(law, rows, index, share)
        extras = {name: term for c in self.curricula for name, term in c.losses(batch).items()}
        if self.tether:
            departure = self.network.stacks(batch.anchors) - self.network.guided(batch.anchors)[0]
            extras["tether"] = self.tether * self.over_stacks(departure.square().mean((1, 2)))
        extras = {name: term * share.sum() for name, term in extras.items()}
        total = self.over_stacks(multipliers[: len(losses)] * losses) + sum(extras.values())
        return total, losses.detach(), batch.residuals.detach(), {name: term.detach() for name, term in extras.items()}

    def misfits(self, flux: Flux, index: Tensor) -> Tensor:
        """Scaled errors (stacks, M, quantities) at some readings; zero where a quantity was not read."""
        problem, nodes = self.problem, self.problem.nodes(index)
        points = nodes.flatten(0, 1)
        values = observe(self.network, flux, problem.guide, self.network.stacks(points), points)
        if problem.averaged:
            values = flux.average({name: v.unflatten(1, nodes.shape[:2]) for name, v in values.items()}, 1)
        predicted = torch.stack([values[name] for name in problem.quantities], -1)
        return (predicted - problem.values[index]) / problem.sizes * problem.known[index]

    def data(self, flux: Flux, index: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The data loss with the penalty on the gains, and each stack's data loss."""
        misfits = self.misfits(flux, index)
        costs = huber(misfits, self.delta, self.data_corner).mean(-1)
        for curriculum in self.curricula:
            weights = curriculum.weigh_data(self.problem.points[index], misfits)
            costs = costs if weights is None else costs * weights
        losses = (costs * share).sum(-1)
        total = self.data_weight * self.over_stacks(losses)
        if self.alpha_penalty:
            for stack in range(1, self.network.active):
                total = total + self.alpha_penalty * self.network.block(stack).alpha ** 2  # type: ignore[operator]
        return total, losses.detach()
