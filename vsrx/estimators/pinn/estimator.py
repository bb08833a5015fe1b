"""The PINN as an estimator."""

from __future__ import annotations

import tempfile
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vsrx.estimators.guided import Guided
from vsrx.estimators.pinn.settings import Training

if TYPE_CHECKING:
    from vsrx.estimators.pinn.loop import Loop
    from vsrx.geometry.domain import Domain
    from vsrx.laws.flux import Flux
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace


class Pinn(Guided):
    """The vanishing stacked residual PINN. The first stack takes any guide as input, and corrects it."""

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

        if not (workspace.folder / FILE).exists() and (start := self.start(problem)):
            Guide.of(start).save(workspace.folder)
        return Loop(self.training, problem, workspace, Guide.load(workspace.folder) if self.guide else None)

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, described: dict[str, Any], folder: Path) -> Estimate:
        from vsrx.estimators.pinn.model import Model

        return Model.restore(flux, domain, described, folder)

    def smooths(self) -> bool:
        return self.guide is not None

    def on_gpu(self) -> bool:
        import torch

        return self.training.train.device != "cpu" and torch.cuda.is_available()
