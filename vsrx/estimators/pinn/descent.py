"""The primal update: an optimiser for each group of parameters, from when it starts to train, and their rate."""

import torch
from torch import Tensor

from vsrx.base.registry import build
from vsrx.estimators.pinn.fit import Fit


class Descent:
    def __init__(self, fit: Fit, others: list[Tensor]) -> None:
        """`others` train from the start, with the stacks that are active."""
        self.fit, self.choice, self.stacks = fit, build("optimiser", fit.recipe.optimiser), fit.active
        self.grads: list[Tensor] = []
        self._optimisers: list[torch.optim.Optimizer] = []
        self._add([*(p for i in range(fit.active) for p in fit.network.block(i).parameters()), *others])

    def optimisers(self) -> list[torch.optim.Optimizer]:
        for stack in range(self.stacks, self.fit.active):  # those unlocked since
            self._add(list(self.fit.network.block(stack).parameters()))
        self.stacks = self.fit.active
        return self._optimisers

    def clear(self) -> None:
        self.optimisers()
        torch._foreach_zero_(self.grads)

    def update(self) -> None:
        fit, train = self.fit, self.fit.recipe.train
        rising = min(1, (fit.step + 1) / train.warmup) if train.warmup else 1
        falling = min(1, (1 - fit.progress) / train.decay + 0.003) if train.decay else 1
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.choice.rate * rising * falling
            optimiser.step()

    def _add(self, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            parameter.requires_grad_().grad = grad = torch.zeros_like(parameter)
            self.grads.append(grad)
        self._optimisers.append(self.choice.build(parameters))
