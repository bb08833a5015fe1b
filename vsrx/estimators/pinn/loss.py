"""The loss, as pure tensor functions on chunks of a fixed size, so that they can be compiled and graphed.

mean over active stacks of w_i (data_weight L_data,i + lambda_i L_phy,i)  +  alpha_penalty sum of alpha_i^2
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vsrx.base.curricula import Batch, Curriculum
from vsrx.estimators.pinn.model import Learned, observe
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import Law, Operator, huber
from vsrx.estimators.pinn.settings import Training
from vsrx.laws.flux import Flux
from vsrx.problem.measurement import measure

Terms = dict[str, Tensor]


class Loss:
    def __init__(
        self, network: StackedNetwork, operator: Operator, recipe: Training, curricula: Sequence[Curriculum]
    ) -> None:
        self.network, self.operator, self.problem, self.curricula = network, operator, operator.problem, list(curricula)
        train, flux, like = recipe.train, self.problem.flux, self.problem.like
        self.delta, self.early, self.data_weight = train.huber, train.early_weight, train.data_weight
        self.alpha_penalty, self.tether = train.alpha_penalty, train.tether if network.guide else 0
        self.data_corner, self.learned = like.new_tensor(train.data_corner or train.huber), Learned(flux, like)

        viscosities = recipe.viscosity.schedule(recipe.network.blocks, flux.viscous)
        reshaped = any(type(c).viscosity is not Curriculum.viscosity for c in curricula)
        self._schedule, self._viscous = like.new_tensor(viscosities), sum(reshaped or v > 0 for v in viscosities)

    def law(self) -> Law:
        viscosity = self._schedule
        for curriculum in self.curricula:
            viscosity = curriculum.viscosity(viscosity)
        return Law(self.learned.flux(), viscosity, self._viscous)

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
        problem, network = self.problem, self.network
        spans = problem.spans[index] if problem.averaged else None
        values = measure(lambda at: observe(network, flux, network.stacks(at), at), flux, problem.points[index], spans)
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
