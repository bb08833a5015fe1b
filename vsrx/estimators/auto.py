"""The default estimator: whichever of the two networks suits the readings."""

from typing import TYPE_CHECKING

import numpy as np

from vsrx.estimators.linear import Linear
from vsrx.estimators.pinn.estimator import Pinn
from vsrx.estimators.rehearsal.estimator import Rehearsal
from vsrx.estimators.variational.estimator import Variational

if TYPE_CHECKING:
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.estimator import Estimator
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace

SPARSE = 0.0075  # of the domain's length, which is the mean distance to the nearest of about 33 even detectors


class Auto(Pinn):
    """`rehearsal` where the start is not read and the readings are sparse, and otherwise `pinn`. It prints which.

    In a plane it is `4d-var`, unless the start and the boundary are known.
    A guide, an architecture, another residual than `scheme`, or `parameters = "network"` asks for `pinn`.
    """

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        name, reason = self.choice(problem)
        if workspace.started and (begun := workspace.load()["estimator"]) != name:
            name, reason = begun, "the fit began so"
        elif (origin := workspace.origin) and origin["estimator"] != name:
            name, reason = origin["estimator"], "it starts from one"
        note = f"The estimator is {name}, since {reason}. The key `estimator` chooses another."
        workspace.watch({"progress": 0} if self.guide else {"progress": 0, "note": note})
        others = {"rehearsal": Rehearsal(training=self.training), "4d-var": self.variational(Variational.iterations)}
        estimate = (others[name].fit_in if name in others else super().fit_in)(workspace, problem)
        estimate.notes.insert(0, note)
        return estimate

    def peer(self, problem: Problem) -> Estimator | None:
        return Linear() if self.choice(problem)[0] == "4d-var" else super().peer(problem)

    def choice(self, problem: Problem) -> tuple[str, str]:
        from vsrx.estimators.plane import decided
        from vsrx.estimators.traces import Traces

        training = self.training
        if self.guide or self.learns_parameters() or training.residual["name"] != "scheme" or training.own_architecture:
            return "pinn", "the recipe chooses parts of it"
        if problem.domain.region and (not decided(problem) or problem.flux.learn):
            return "4d-var", "the start, the boundary and the parameters in this plane are not all known"
        if problem.domain.region or Traces(problem).initial:
            return "pinn", "the readings give the start"
        gap = _gap(problem)
        reason = f"the start is not read, and the nearest reading is on average {gap:.2%} of the domain away"
        if gap > SPARSE:
            return "rehearsal", f"{reason}, which is more than {SPARSE:.2%}"
        return "pinn", f"{reason}, which is within {SPARSE:.2%}"


def _gap(problem: Problem) -> float:
    """The mean distance to a reading, as a share of the domain. A time counts as far as the fastest wave goes in it."""
    from scipy.spatial import KDTree

    sizes = [1, problem.speed * problem.domain.duration / problem.domain.length]
    return float(
        KDTree(problem.points.numpy() * sizes).query(np.random.default_rng(0).random((4000, 2)) * sizes)[0].mean()
    )
