"""The rehearsal's loss, for the one loop."""

import torch
from torch import Tensor

from vsrx.base.errors import InputError
from vsrx.estimators.pinn.loss import Loss, on_device
from vsrx.estimators.pinn.settings import Training
from vsrx.estimators.rehearsal.design import Design
from vsrx.estimators.rehearsal.model import Rehearsed, Trained
from vsrx.estimators.rehearsal.network import RehearsedNetwork
from vsrx.estimators.rehearsal.residual import RehearsalResidual
from vsrx.estimators.rehearsal.scenarios import Scenarios
from vsrx.laws.flux import Flux
from vsrx.problem.problem import Problem

STEPS = 1200
PILOTS = 320  # scenarios in the search for traits, unless training is shorter still


class RehearsalLoss(Loss):
    operator: RehearsalResidual

    def __init__(self, problem: Problem, recipe: Training, width: int) -> None:
        if recipe.own_architecture:
            raise InputError("a rehearsed network has its own layers, so `architecture` needs the estimator `pinn`")
        # Only a squared error makes the answer a mean, and all anchors together cost no more than one.
        recipe = recipe.needing(STEPS).with_train(huber=0.0, batch=0, focus=0.0, compile=False)
        train = recipe.train
        scenarios = Scenarios(problem, design := Design.of(problem))
        statistics = scenarios.match(min(PILOTS, 8 + train.budget), torch.Generator().manual_seed(train.seed))
        stretch, placed = scenarios.stretches[0], on_device(problem, train)
        channels = scenarios.raster(stretch)(scenarios.problem.values[None, stretch.rows]).shape[-1]
        stacks, alpha = recipe.network.blocks + 1, recipe.network.alpha
        network = RehearsedNetwork(channels, len(problem.flux.components), width, stacks, alpha, train.seed)
        self.trained = Trained(network.to(placed.like), design, problem.flux, torch.stack(statistics.aminmax(dim=0)))
        operator = RehearsalResidual(placed, scenarios, min(train.resample_every, train.budget))
        super().__init__(network, operator, recipe)

    def model(self) -> Rehearsed:
        return self.trained.answer(self.problem.observations, self.problem.domain)

    def probe(self, points: Tensor) -> Tensor:
        values = self.model()(self.problem.domain.from_unit(points.double()).cpu().numpy())
        states = [points.new_tensor(values[name]) for name in self.problem.flux.components]
        return torch.stack(states, -1) / self.problem.scale

    def misfits(self, flux: Flux, index: Tensor) -> Tensor:
        return self.operator.misfits(self.network, flux, index)
