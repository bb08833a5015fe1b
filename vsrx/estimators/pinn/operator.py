"""A residual bound to a problem: it maps anchors to unreduced values."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.settings import AUTO_STEPS
from vsrx.laws.flux import Flux
from vsrx.problem.problem import Problem

GPU_CHUNK = 65_536  # points in one pass of the network


@dataclass(frozen=True)
class Law:
    """The conservation law as it stands at one step."""

    flux: Flux  # with its learned parameters as tensors
    viscosity: Tensor  # (all stacks,), added to the flux's own, in the recipe's units
    viscous: int  # from this stack on, that is known to be zero


def huber(error: Tensor, delta: float, corner: Tensor | float | None = None) -> Tensor:
    """error^2 near zero and linear beyond `delta`, so that a shock slightly out of place is not smeared to hide it.

    With a `corner`, the cost turns linear there instead, and has the same slope beyond it.
    """
    corner = delta if corner is None else corner
    return 2 * delta * ((error * error + corner**2).sqrt() - corner) if delta else error * error


def admitted(flux: Flux, u: Tensor) -> Tensor:
    """The nearest physical state, with u's own gradient, so that an unphysical one can still be corrected."""
    return flux.admit(u.detach()) + (u - u.detach())


class Operator:
    """Only `__call__` must be written. It runs inside the step, which may be compiled; the rest runs between steps."""

    cost = 1  # network passes per anchor, roughly. With none, a step takes its anchors in one chunk
    steps = AUTO_STEPS  # that it needs
    corner: float | None = None  # the size of residual at which its cost turns linear, if not `train.huber`

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.state: dict[str, Any] = {}  # tensors and JSON values, saved in checkpoints
        self.reading_weights = torch.ones_like(problem.spans)
        self.compiled = False  # whether the step is, so that work between steps is worth compiling too

    def refresh(
        self, network: StackedNetwork, law: Law, anchors: Tensor, progress: float, rng: np.random.Generator
    ) -> None:
        """Update `state`, before the first step and at each resampling."""

    def stepping(self, network: Any, generator: torch.Generator) -> AbstractContextManager[None]:
        """Open during each step, for work that all its chunks share. With one of its own, a step is no CUDA graph."""
        return nullcontext()

    def unenforced(self) -> float:
        """The share of the domain in which, until the next `refresh`, it has failed to hold the network to the law."""
        return 0.0

    def place(self, anchors: Tensor, law: Law) -> Tensor:
        """Rows (N, axes + 1 + k): each anchor as it will be used, its weight, and k numbers for `__call__`."""
        return torch.cat([anchors, torch.ones_like(anchors[:, :1])], -1)

    def __call__(self, network: StackedNetwork, law: Law, rows: Tensor) -> Tensor:
        """Residuals (active stacks, N, components) of order one."""
        raise NotImplementedError

    def losses(self, network: StackedNetwork, law: Law, generator: torch.Generator) -> dict[str, Tensor]:
        """Further physics terms by name, once a step. They are weighted by the last active stack's multiplier."""
        return {}
