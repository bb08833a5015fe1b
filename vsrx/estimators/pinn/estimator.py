"""The PINN as an estimator."""

from __future__ import annotations

import tempfile
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from vsrx.estimators.guided import Guided
from vsrx.estimators.pinn.settings import Training

if TYPE_CHECKING:
    from vsrx.estimators.pinn.loop import Loop
    from vsrx.geometry.domain import Domain
    from vsrx.laws.flux import Flux
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace

IDENTIFIED = "parameters.safetensors"
STARTS, ITERATIONS = 12, 240  # of that 4D-Var: an interval needs more of both than a field


def _plain(values: np.ndarray) -> float | tuple[float, ...]:
    return tuple(values.tolist()) if values.ndim else float(values)


class Pinn(Guided):
    """The vanishing stacked residual PINN. The first stack takes any guide as input, and corrects it."""

    parameters: Literal["4d-var", "network"] | None = None
    """What learns the flux's parameters: 4D-Var, before the network trains, or the network's own loss, which gives no
    interval. By default the first, unless there is a guide."""
    training: Training = field(default_factory=Training)

    def fit(self, problem: Problem) -> Estimate:
        from vsrx.problem.workspace import Workspace

        with tempfile.TemporaryDirectory() as scratch:
            return self.fit_in(Workspace(Path(scratch)), problem)

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        from vsrx.problem.estimate import Gridded

        loop = self.loop(workspace, problem)
        guide = loop.fit.network.guide
        alone = Gridded(problem.flux, problem.domain, guide.names, guide.values.cpu()) if guide else None
        return self.credited(loop.run(), alone)

    def loop(self, workspace: Workspace, problem: Problem) -> Loop:
        from vsrx.estimators.pinn.guide import FILE, Guide
        from vsrx.estimators.pinn.loop import Loop
        from vsrx.problem.problem import Problem

        if not (workspace.folder / FILE).exists() and (start := self.start(problem)):
            Guide.of(start).save(workspace.folder)
        learned = {}
        by_network = self.parameters == "network" or (self.guide and not self.parameters)
        # A fit that has begun goes on as it began.
        if (workspace.folder / IDENTIFIED).exists() if workspace.started else problem.flux.learn and not by_network:
            learned = self._identified(workspace, problem)
            values = {name: _plain(np.mean(found["draws"], 0)) for name, found in learned.items()}
            flux = problem.flux.plain().with_values(values | {"learn": ()})
            problem = Problem(flux, problem.domain, problem.observations, problem.ends)
        return Loop(self.training, problem, workspace, Guide.load(workspace.folder) if self.guide else None, learned)

    def _identified(self, workspace: Workspace, problem: Problem) -> dict[str, dict[str, Any]]:
        """A network bends to suit wrong parameters, and so stays near their start. A solution of the law cannot."""
        from vsrx.base import archive
        from vsrx.estimators.variational.estimator import Variational

        if not (path := workspace.folder / IDENTIFIED).exists():
            train = self.training.train
            search = Variational(
                seed=train.seed, guide=self.guide, iterations=min(ITERATIONS, train.steps), starts=STARTS
            )
            archive.save(path, {"learned": search.fit(problem).learned})
        return dict(archive.load(path)["learned"])

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, described: dict[str, Any], folder: Path) -> Estimate:
        from vsrx.estimators.pinn.model import Model

        return Model.restore(flux, domain, described, folder)

    def smooths(self) -> bool:
        return self.guide is not None

    def on_gpu(self) -> bool:
        import torch

        return self.training.train.device != "cpu" and torch.cuda.is_available()
