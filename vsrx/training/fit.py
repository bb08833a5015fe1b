"""One network in training: its whole state, and what a curriculum's hooks may do with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsrx.components import Batch, Curriculum, Optimiser
from vsrx.hookspecs import Manager
from vsrx.network.stacked import StackedNetwork
from vsrx.network.viscosity import schedule
from vsrx.physics.operator import Law, Operator
from vsrx.problem.problem import Problem
from vsrx.recipe.loading import build
from vsrx.recipe.settings import Recipe
from vsrx.training.loss import Loss
from vsrx.training.model import Learned, Model
from vsrx.training.step import Outcome, Step


class Fit:
    """Hooks may read any public attribute, and may set `multipliers`, `anchors` and, in `on_start`, `active`."""

    last: Outcome  # the latest step; there is none yet in `on_start`

    def __init__(self, recipe: Recipe, problem: Problem, curricula: Mapping[str, Curriculum], folder: Path) -> None:
        self.recipe, self.problem, self.curricula, self.folder = recipe, problem, curricula, folder
        train, like = recipe.train, problem.like
        self.stacks = recipe.network.blocks + 1
        self.step = 0  # steps taken
        self.seconds = 0.0  # spent on them
        self.multipliers = like.new_full((self.stacks,), train.physics_weight)  # lambda
        self.stopping: str | None = None  # why training will end after this step
        self.vetoed = False  # whether a hook has overruled that
        self.logged: dict[str, Tensor | float] = {}
        self.events: list[dict[str, Any]] = []

        components = len(problem.flux.components)
        self.network = StackedNetwork(problem.domain, components, recipe.network, train.seed, problem.guide).to(like)
        self.network.centre.copy_(problem.centre)
        self.network.scale.copy_(problem.scale)
        self.learned = Learned(problem.flux, like)
        self.operator: Operator = build("residual", recipe.residual).bind(problem)
        self.anchors = self.sample(train.points, self.rng("anchors"))  # (N, 2); added ones follow the domain's

        viscosities = schedule(recipe.viscosity, recipe.network.blocks, problem.flux.viscosity > 0)
        reshaped = any(type(c).viscosity is not Curriculum.viscosity for c in curricula.values())
        self._schedule, self._viscous = like.new_tensor(viscosities), sum(reshaped or v > 0 for v in viscosities)
        self._step = Step(Loss(self.network, self.operator, train, list(curricula.values())), train)
        self._optimiser: Optimiser = build("optimiser", recipe.optimiser)
        self._optimisers: list[torch.optim.Optimizer] = []
        self._grads: list[Tensor] = []
        self._placed: tuple[Tensor, int, Tensor] | None = None

        manager = Manager()
        for name, curriculum in reversed(list(curricula.items())):  # pluggy calls the last one first
            curriculum.rng, curriculum.state, curriculum.parameters = self.rng(name), {}, {}
            manager.register(curriculum, name)
        self.hook = manager.hook

    # For curricula

    @property
    def active(self) -> int:
        """How many stacks train. Locked ones cost nothing."""
        return self.network.active

    @active.setter
    def active(self, count: int) -> None:
        if self._optimisers or not 1 <= count <= self.stacks:
            raise ValueError(f"fit.active is set in on_start, from 1 to {self.stacks}; afterwards call fit.unlock()")
        self.network.active = count

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, in steps or in seconds."""
        train = self.recipe.train
        return max(self.step / train.steps if train.steps else 1, self.seconds / train.seconds if train.seconds else 0)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Uniform points (count, 2) of the domain, as (x, t) on the unit square."""
        return torch.from_numpy(self.problem.domain.sample(count, rng)).to(self.problem.like)

    @torch.no_grad()
    def residuals(self, points: Tensor) -> Batch:
        """The active stacks' residuals at candidate anchors, which the residual may move a little."""
        law = self.law()
        rows = self.operator.place(points, law)
        values = torch.cat([self.operator(self.network, law, part) for part in rows.split(4096)], 1)
        return Batch(rows[:, :2], torch.arange(len(rows), device=rows.device), values * (rows[:, 2:3] > 0))

    def add_anchors(self, points: Tensor, keep: int | None = None) -> None:
        """Append anchors. Of all those added so far, only the newest `keep` stay."""
        base = self.recipe.train.points
        added = torch.cat([self.anchors[base:], points])
        self.anchors = torch.cat([self.anchors[:base], added[max(0, len(added) - keep) :] if keep else added])

    def gradient_norms(self) -> Tensor:
        """Eq. 7 on the latest batch: for each active stack, its physics loss's gradient in its own block."""
        blocks = [list(self.network.block(i).parameters()) for i in range(self.active)]
        sums = [[torch.zeros_like(p) for p in block] for block in blocks]
        rows = self.rows()
        for part, share in self._step.chunks(self.last.batch.index.clamp(max=len(rows) - 1)):
            losses, _ = self._step.loss.stack_physics(self.law(), rows[part], part, share)
            for loss, block, total in zip(losses, blocks, sums, strict=True):
                torch._foreach_add_(total, torch.autograd.grad(loss, block, retain_graph=True))
        return torch.stack([torch.nn.utils.get_total_norm(total) for total in sums])

    def unlock(self, reason: str = "") -> None:
        """Activate the next stack, if there is one. Its optimiser's state starts now."""
        if self.active < self.stacks:
            stack = self.network.active
            self.network.active += 1
            self._train(list(self.network.block(stack).parameters()))
            self.events.append({"step": self.step, "event": "unlock", "stack": stack, "reason": reason})
            self.hook.on_unlock(fit=self, stack=stack)

    def stop(self, reason: str) -> None:
        """End training after this step's hooks, unless one of them vetoes it."""
        self.stopping = reason

    def veto_stop(self) -> None:
        """In `on_epoch`: go on, whoever has asked or will ask to stop at this step. The budget still holds."""
        self.vetoed = True

    def log(self, name: str, value: Tensor | float) -> None:
        """Put a number in the history, from its next row on. A tensor stays on its device until then."""
        self.logged[name] = value.detach().clone() if isinstance(value, Tensor) else float(value)

    # For the loop

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that depends only on the seed, the step and its purpose, so there is nothing to save."""
        return np.random.default_rng([self.recipe.train.seed, self.step, *purpose.encode()])

    def law(self) -> Law:
        viscosity = self._schedule
        for curriculum in self.curricula.values():
            viscosity = curriculum.viscosity(viscosity)
        return Law(self.learned.flux(), viscosity, self._viscous)

    @torch.no_grad()
    def model(self) -> Model:
        return Model(self.network, self.learned.flux(), self.problem.guide)

    def start(self) -> None:
        self.hook.on_start(fit=self)
        blocks = [p for i in range(self.active) for p in self.network.block(i).parameters()]
        plugins = [p.requires_grad_() for c in self.curricula.values() for p in c.parameters.values()]
        self._train([*blocks, *self.learned.raw.values(), *plugins])

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring up to date all that is held fixed between resamplings."""
        train, law = self.recipe.train, self.law()
        self.operator.refresh(self.network, law, self.anchors, self.progress, self.rng("refresh"))
        self._step.refocus(law)
        self._placed = None
        if train.redraw and self.step:
            self.anchors = torch.cat([self.sample(train.points, self.rng("anchors")), self.anchors[train.points :]])

    def rows(self) -> Tensor:
        """The anchors as the residual places them, worked out again only when they have changed."""
        if not self._placed or self._placed[0] is not self.anchors or self._placed[1] != self.anchors._version:
            with torch.no_grad():
                self._placed = self.anchors, self.anchors._version, self.operator.place(self.anchors, self.law())
        return self._placed[2]

    def descend(self) -> dict[str, Tensor]:
        """The primal step. Returns its scalars by name."""
        train = self.recipe.train
        seed = (train.seed * 0x9E3779B1 + self.step) % 2**63
        self.last = self._step(self.law, self.rows(), self.multipliers, self._grads, seed)
        rising = min(1, (self.step + 1) / train.warmup) if train.warmup else 1
        falling = min(1, (1 - self.progress) / train.decay + 0.003) if train.decay else 1
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._optimiser.rate * rising * falling
            optimiser.step()
        self.step += 1
        return self.last.terms() | {"gradient": torch.nn.utils.get_total_norm(self._grads)}

    def _train(self, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
            self._grads.append(parameter.grad)
        self._optimisers.append(self._optimiser.build(parameters))

    # For checkpoints

    _SAVED = ("step", "seconds", "multipliers", "anchors", "logged", "events")

    def state(self) -> dict[str, Any]:
        last = vars(self.last) | {"batch": vars(self.last.batch)} if self.step else None
        return {name: getattr(self, name) for name in self._SAVED} | {
            "weights": self.network.state_dict(),
            "active": self.active,
            "learned": self.learned.raw,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "operator": self.operator.state,
            "odds": self._step.odds,
            "data corner": self._step.loss.data_corner,
            "rows": self.rows(),
            "last": last,
            "curricula": {
                name: {"state": c.state, "parameters": c.parameters, "rng": c.rng.bit_generator.state}
                for name, c in self.curricula.items()
            },
        }

    @torch.no_grad()
    def restore(self, saved: Mapping[str, Any]) -> None:
        """After `start`."""
        for name in self._SAVED:
            setattr(self, name, saved[name])
        self.network.load_state_dict(saved["weights"])
        for stack in range(self.active, saved["active"]):
            self._train(list(self.network.block(stack).parameters()))
        self.network.active = saved["active"]
        for optimiser, state in zip(self._optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        for name, raw in self.learned.raw.items():
            raw.copy_(saved["learned"][name])
        self.operator.state, self._step.odds = saved["operator"], saved["odds"]
        self._step.loss.data_corner.copy_(saved["data corner"])
        self._placed = self.anchors, self.anchors._version, saved["rows"]
        if last := saved["last"]:
            self.last = Outcome(**last | {"batch": Batch(**last["batch"])})
        for name, curriculum in self.curricula.items():
            own = saved["curricula"][name]
            curriculum.state, curriculum.rng.bit_generator.state = own["state"], own["rng"]
            for key, parameter in curriculum.parameters.items():
                parameter.copy_(own["parameters"][key])
