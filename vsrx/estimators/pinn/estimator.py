"""The PINN as an estimator, and what it shares with any other network that trains through the loop."""

import tempfile
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from vsrx.estimators.finite_volume import FiniteVolume
from vsrx.estimators.guided import Guided
from vsrx.estimators.pinn.settings import Training
from vsrx.estimators.variational.estimator import Variational

if TYPE_CHECKING:
    from vsrx.estimators.pinn.loop import Loop
    from vsrx.estimators.pinn.loss import Loss
    from vsrx.geometry.domain import Domain
    from vsrx.laws.flux import Flux
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.estimator import Estimator
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace

IDENTIFIED = "parameters.safetensors"
STARTS, ITERATIONS = 12, 240  # of that 4D-Var: an interval needs more of both than a field


def _plain(values: np.ndarray) -> float | tuple[float, ...]:
    return tuple(values.tolist()) if values.ndim else float(values)


class Networked(Guided):
    """Only `loss` must be written."""

    training: Training = field(default_factory=Training)

    def loss(self, workspace: Workspace, problem: Problem) -> Loss:
        raise NotImplementedError

    def learns_parameters(self) -> bool:
        """Whether its own loss does, rather than 4D-Var beforehand."""
        return False

    def fit(self, problem: Problem) -> Estimate:
        from vsrx.problem.workspace import Workspace

        with tempfile.TemporaryDirectory() as scratch:
            return self.fit_in(Workspace(Path(scratch)), problem)

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        return self.loop(workspace, problem).run()

    def loop(self, workspace: Workspace, problem: Problem) -> Loop:
        from vsrx.estimators.pinn.loop import Loop

        learned, wanted = {}, problem.flux.learn and not self.learns_parameters()
        if (workspace.folder / IDENTIFIED).exists() if workspace.started else wanted:  # it goes on as it began
            learned = self._identified(workspace, problem)
            values = {name: _plain(np.mean(found["draws"], 0)) for name, found in learned.items()}
            problem = problem.under(problem.flux.plain().with_values(values))
        return Loop(self.loss(workspace, problem), workspace, learned)

    def peer(self, problem: Problem) -> Estimator | None:
        from vsrx.estimators.plane import decided

        if self.guide:  # held-out sensors compare it with its guide
            return None
        return FiniteVolume() if decided(problem) else self.variational(Variational.iterations)

    def variational(self, iterations: int, **options: Any) -> Variational:
        """With no more iterations than the network has steps, so that a trial run is short."""
        train = self.training.train
        return Variational(seed=train.seed, guide=self.guide, iterations=min(iterations, train.budget), **options)

    def on_gpu(self) -> bool:
        import torch

        return self.training.train.device != "cpu" and torch.cuda.is_available()

    def _identified(self, workspace: Workspace, problem: Problem) -> dict[str, dict[str, Any]]:
        """A network bends to suit wrong parameters, and so stays near their start. A solution of the law cannot."""
        from vsrx.base import archive

        if not (path := workspace.folder / IDENTIFIED).exists():
            starts = None if problem.domain.region else STARTS
            archive.save(path, {"learned": self.variational(ITERATIONS, starts=starts).fit(problem).learned})
        return dict(archive.load(path)["learned"])


class Pinn(Networked):
    """The vanishing stacked residual PINN. The first stack takes any guide as input, and corrects it."""

    in_planes: ClassVar = True
    parameters: Literal["4d-var", "network"] | None = None
    """What learns the flux's parameters: 4D-Var, before the network trains, or the network's own loss, which gives no
    interval. By default the first, unless there is a guide."""

    def learns_parameters(self) -> bool:
        return self.parameters == "network" or bool(self.guide and not self.parameters)

    def loss(self, workspace: Workspace, problem: Problem) -> Loss:
        from vsrx.estimators.pinn.guide import FILE, Guide
        from vsrx.estimators.pinn.loss import pointwise_loss

        if not (workspace.folder / FILE).exists() and (start := self.start(problem)):
            Guide.of(start).save(workspace.folder)
        return pointwise_loss(problem, self.training, Guide.load(workspace.folder) if self.guide else None)

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, described: dict[str, Any], folder: Path) -> Estimate:
        from vsrx.estimators.pinn.model import Model

        return Model.restore(flux, domain, described, folder)

    def smooths(self) -> bool:
        return self.guide is not None
