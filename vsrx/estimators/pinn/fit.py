"""A network in training, as a curriculum's hooks see it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsrx.base.curricula import Batch
from vsrx.base.errors import nearest
from vsrx.estimators.pinn.settings import Training
from vsrx.estimators.pinn.step import Outcome, Step


class Fit:
    """Hooks may read any public attribute, and may set `multipliers`, `anchors` and, in `on_start`, `active`."""

    last: Outcome  # the latest step; there is none yet in `on_start`

    def __init__(self, recipe: Training, folder: Path, step: Step, hook: Any) -> None:
        self.recipe, self.folder, self._step, self._hook = recipe, folder, step, hook
        self.problem, self.network, self.stacks = step.loss.problem, step.loss.network, recipe.network.blocks + 1
        self.step = 0  # steps taken
        self.seconds = 0.0  # spent on them
        self.multipliers = self.problem.like.new_full((self.stacks,), recipe.train.physics_weight)  # lambda
        self.anchors = self.sample(
            recipe.train.points, self.rng("anchors")
        )  # (N, axes); added ones follow the domain's
        self.stopping: str | None = None  # why training will end after this step
        self.vetoed = False  # whether a hook has overruled that
        self.logged: dict[str, Tensor | float] = {}
        self.events: list[dict[str, Any]] = []

    @property
    def active(self) -> int:
        """How many stacks train. Locked ones cost nothing."""
        return self.network.active

    @active.setter
    def active(self, count: int) -> None:
        if self.step or not 1 <= count <= self.stacks:
            raise ValueError(f"fit.active is set in on_start, from 1 to {self.stacks}; afterwards call fit.unlock()")
        self.network.active = count

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, in steps or in seconds."""
        train = self.recipe.train
        return max(
            self.step / train.budget if train.budget else 1, self.seconds / train.seconds if train.seconds else 0
        )

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Uniform points (count, axes) of the domain, as (x, t) on the unit square or (x, y, t) on the unit cube."""
        return torch.from_numpy(self.problem.domain.sample(count, rng)).to(self.problem.like)

    @torch.no_grad()
    def residuals(self, points: Tensor) -> Batch:
        """The active stacks' residuals at candidate anchors, which the residual may move a little."""
        law, operator = self._step.loss.law(), self._step.loss.operator
        rows, axes = operator.place(points, law), points.shape[1]
        values = torch.cat([operator(self.network, law, part) for part in rows.split(4096)], 1)
        return Batch(rows[:, :axes], torch.arange(len(rows), device=rows.device), values * (rows[:, axes, None] > 0))

    def add_anchors(self, points: Tensor, keep: int | None = None) -> None:
        """Append anchors. Of all those added so far, only the newest `keep` stay."""
        base = self.recipe.train.points
        added = torch.cat([self.anchors[base:], points])
        self.anchors = torch.cat([self.anchors[:base], added[max(0, len(added) - keep) :] if keep else added])

    def gradient_norms(self) -> Tensor:
        """Eq. 7 on the latest batch: for each active stack, its physics loss's gradient in its own block."""
        return self._step.gradient_norms(self.anchors, self.last.batch.index)

    def gradients(self, *names: str) -> dict[str, Tensor]:
        """On the latest batch, the gradient of each term of the loss, or of those named, as one vector over the active
        stacks' weights. Terms are named as in the history, such as `data/0`, and have no multiplier. Each costs a
        backward pass."""
        terms = [name for name in self.last.terms() if name != "loss"]
        for name in set(names) - set(terms):
            raise ValueError(f"the loss has no term {name!r}. {nearest(name, terms)}")
        return self._step.gradients(self.anchors, names or terms)

    def unlock(self, reason: str = "") -> None:
        """Activate the next stack, if there is one. Its optimiser's state starts now."""
        if self.active < self.stacks:
            stack = self.network.active
            self.network.active += 1
            self.events.append({"step": self.step, "event": "unlock", "stack": stack, "reason": reason})
            self._hook.on_unlock(fit=self, stack=stack)

    def stop(self, reason: str) -> None:
        """End training after this step's hooks, unless one of them vetoes it."""
        self.stopping = reason

    def veto_stop(self) -> None:
        """In `on_epoch`: go on, whoever has asked or will ask to stop at this step. The budget still holds."""
        self.vetoed = True

    def log(self, name: str, value: Tensor | float) -> None:
        """Put a number in the history, from its next row on. A tensor stays on its device until then."""
        self.logged[name] = value.detach().clone() if isinstance(value, Tensor) else float(value)

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that depends only on the seed, the step and its purpose, so there is nothing to save."""
        return np.random.default_rng([self.recipe.train.seed, self.step, *purpose.encode()])
