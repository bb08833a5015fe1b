"""The rehearsed network as an estimator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from vsrx.base import limits
from vsrx.estimators.pinn.estimator import Networked
from vsrx.estimators.variational.estimator import Variational

if TYPE_CHECKING:
    from vsrx.estimators.pinn.loss import Loss
    from vsrx.geometry.domain import Domain
    from vsrx.laws.flux import Flux
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace


class Rehearsal(Networked):
    """A stacked network from readings to field, trained on scenarios that the solver draws for these sensors.

    It gives the mean of all the fields that the readings allow, with a 90% band, and can answer new records.
    """

    width: Annotated[int, Field(ge=1, le=limits.WIDTH // 4)] = 48
    """Channels of each layer."""
    refine: bool = True
    """Whether its answer is blended with 4D-Var's. One that is in doubt is corrected in any case."""

    def loss(self, workspace: Workspace, problem: Problem) -> Loss:
        from vsrx.estimators.rehearsal.training import RehearsalLoss

        return RehearsalLoss(problem, self.training, self.width)

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        from vsrx.estimators.rehearsal.model import Rehearsed

        estimate = super().fit_in(workspace, problem)
        assert isinstance(estimate, Rehearsed)
        if self.refine or estimate.doubt:
            estimate.refine(workspace, problem, self.variational(Variational.iterations))
        return estimate

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, described: dict[str, Any], folder: Path) -> Estimate:
        from vsrx.estimators.rehearsal.model import Rehearsed

        return Rehearsed.restore(flux, domain, described)
