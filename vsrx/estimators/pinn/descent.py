"""The primal update: each stage's optimisers, their closure and their rate."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vsrx.base.registry import build
from vsrx.estimators.pinn.components import Optimiser
from vsrx.estimators.pinn.fit import Fit
from vsrx.estimators.pinn.step import Outcome, Step


class Descent:
    """There is an optimiser for each group of parameters, from when that group starts to train."""

    def __init__(self, fit: Fit, step: Step, others: list[Tensor]) -> None:
        """`others` train from the start, with the stacks that are active."""
        self.fit, self.step, self.others, stages = fit, step, others, fit.recipe.stages
        self.choices: list[Optimiser] = [
            build("optimiser", table) for table in (fit.recipe.optimiser, *(stage.optimiser for stage in stages))
        ]
        self.bounds = [0.0, *(stage.after for stage in stages), 1.0]  # of the stages, as shares of the budget
        self.stage, self.began = 0, fit.step
        self._build([fit.active])

    def update(self, gradient: Callable[[int], Outcome]) -> Outcome:
        """Take one step. `gradient` takes the step whose draws to use, and adds to each parameter's."""
        self._keep_up()
        fit, choice, outcomes = self.fit, self.choices[self.stage], []
        self.step.whole = choice.steady

        @torch.enable_grad()
        def closure() -> Any:
            torch._foreach_zero_(self.grads)
            for parameter, grad in zip(self.parameters, self.grads, strict=True):
                parameter.grad = grad  # which an optimiser's own `zero_grad` drops
            outcomes.append(gradient(self._resampled() if choice.steady else fit.step))
            return outcomes[-1].loss

        if not self.closed:
            closure()
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = choice.rate if choice.steady else self._scheduled(choice.rate)
            optimiser.step(closure) if self.closed else optimiser.step()
        return outcomes[0]

    def state(self) -> dict[str, Any]:
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"optimisers": states, "stage": self.stage, "began": self.began, "groups": self.groups}

    def restore(self, saved: dict[str, Any]) -> None:
        active, count = self.fit.active, len(saved["optimisers"])
        self.stage, self.began = saved.get("stage", 0), saved.get("began", 0)  # format 1 had neither, nor groups
        self._build(saved.get("groups") or [*range(active + 1 - count, active + 1)])
        for optimiser, state in zip(self.optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    def _keep_up(self) -> None:
        """With the stage, the stacks that have been unlocked, and a steady optimiser's loss."""
        fit = self.fit
        stage = sum(fit.progress >= bound for bound in self.bounds[1:-1])
        outdated = self.choices[stage].steady and fit.step == self._resampled()
        if stage != self.stage:
            self.stage, self.began, outdated = stage, fit.step, True
        if outdated or (self.closed and self.groups[-1] < fit.active):
            self._build([fit.active])
        for stacks in range(self.groups[-1] + 1, fit.active + 1):
            self._add(stacks)

    def _resampled(self) -> int:
        return self.fit.step - self.fit.step % self.fit.recipe.train.resample_every

    def _scheduled(self, rate: float) -> float:
        fit, train, (start, end) = self.fit, self.fit.recipe.train, self.bounds[self.stage : self.stage + 2]
        rising = min(1, (fit.step - self.began + 1) / train.warmup) if train.warmup else 1
        falling = min(1, (end - fit.progress) / (end - start) / train.decay + 0.003) if train.decay else 1
        return rate * rising * falling

    def _build(self, groups: list[int]) -> None:
        """Each group is given as how many stacks are active with it."""
        self.groups, self.optimisers = list[int](), list[torch.optim.Optimizer]()
        self.parameters, self.grads = list[Tensor](), list[Tensor]()
        for stacks in groups:
            self._add(stacks)
        closure = inspect.signature(self.optimisers[0].step, annotation_format=Format.STRING).parameters.get("closure")
        self.closed = closure is not None and closure.default is closure.empty

    def _add(self, stacks: int) -> None:
        weights = self.step.loss.weights(range(self.groups[-1] if self.groups else 0, stacks))
        parameters = weights if self.groups else [*weights, *self.others]
        self.parameters += parameters
        # A CUDA graph may hold the gradient that a parameter has.
        self.grads += [torch.zeros_like(p.requires_grad_()) if p.grad is None else p.grad for p in parameters]
        self.groups.append(stacks)
        self.optimisers.append(self.choices[self.stage].build(parameters))
